"""A task file that tracks which keys were read, so that the unused ones can be reported."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from dayfly.errors import UsageError
from dayfly.spec.document import Document
from dayfly.spec.text import KeyPath, folded

T = TypeVar("T")
Kind = Literal["dropped", "changed"]
TRUE, FALSE = ("true", "yes", "on"), ("false", "no", "off")


@dataclass(frozen=True)
class Note:
    """A remark on one key of the task. Its text never repeats a value that could be a secret."""

    kind: Kind
    key: str
    line: int | None
    why: str

    def __str__(self) -> str:
        place = f"{self.key} (line {self.line})" if self.line else self.key
        return f"{place}: {self.why}" if place else self.why


class Source:
    def __init__(self, document: Document, text: str) -> None:
        self.document, self.lines = document, text.split("\n")
        self.used: set[KeyPath] = set()
        self.noted: list[Note] = []
        self.root = Node(self, (), document.data)

    def notes(self) -> tuple[Note, ...]:
        above = {path[:length] for path in self.used for length in range(len(path))} | {()}
        for node in self._unread(self.root, above):
            node.drop("dayfly has no such setting.")
        return tuple(sorted(dict.fromkeys(self.noted), key=lambda note: (not note.line, note.line or 0)))

    def _unread(self, node: "Node", above: set[KeyPath]) -> Iterator["Node"]:
        if node.path in self.used:
            return
        if node.path not in above:
            yield node
            return
        for child in node.children():
            yield from self._unread(child, above)


@dataclass(frozen=True)
class Node:
    """A place in the file. It counts as used once its value is read, or it is dropped with a reason."""

    source: Source
    path: KeyPath
    value: Any

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "Node":
        key = next((typed for typed in self._keys() if folded(typed) == key), key)
        child = Node(self.source, (*self.path, key), self._keys().get(key))
        if key in self._keys() and child.value in (None, [], {}):
            child.use()
            return Node(self.source, child.path, None)
        return child

    @property
    def key(self) -> str:
        return str(self.path[-1])

    @property
    def has_keys(self) -> bool:
        return isinstance(self.value, dict)

    @property
    def line(self) -> int | None:
        paths = (self.path[:length] for length in range(len(self.path), 0, -1))
        return next(filter(None, map(self.source.document.line_of, paths)), None)

    @property
    def is_unquoted(self) -> bool:
        line = "".join(self.source.lines[self.line - 1 : self.line]) if self.line else ""
        after = rf"[\"']?\s*:\s*+(&\S+\s+)?(?![\"'|>]){re.escape(self.value)}"
        return bool(re.search(re.escape(self.key) + after, line))

    def children(self) -> list["Node"]:
        pairs = self.value.items() if self.has_keys else enumerate(self.value)
        return [Node(self.source, (*self.path, key), value) for key, value in pairs]

    def entries(self) -> list["Node"]:
        return self.children() if self._keys() else []

    def items(self) -> list["Node"]:
        """The items of a list. Any other value counts as a list of one."""
        return self.children() if isinstance(self.value, list) else [self] if self else []

    def text(self) -> str:
        if isinstance(self.value, dict | list):
            raise self.error("expected text, not a list or keys", "Put quotes around text that has `: `.")
        self.use()
        return str(self.value or "")

    def parsed(self, parse: Callable[[str], T]) -> T:
        return self.parsed_from(self.text().strip(), parse)

    def parsed_from(self, text: str, parse: Callable[[str], T]) -> T:
        try:
            return parse(text)
        except ValueError as error:
            what, _, hint = str(error).partition(". ")
            raise self.error(what.rstrip("."), hint or None) from None

    def flag(self) -> bool:
        return bool(self) and self.choice(dict.fromkeys(TRUE, True) | dict.fromkeys(FALSE, False))

    def choice(self, known: Mapping[str, T]) -> T:
        if (word := self.text().strip().lower()) not in known:
            raise self.error(f"`{word}` is not a choice", f"Choose from: {', '.join(known)}.")
        return known[word]

    def use(self) -> None:
        self.source.used.add(self.path)

    def drop(self, why: str) -> None:
        self.use()
        self._note("dropped", why)

    def drop_each(self, reasons: Mapping[str, str]) -> None:
        """Drops keys with their reasons. A key of `reasons` may list several, separated by spaces."""
        for keys, why in reasons.items():
            for node in filter(None, map(self.__getitem__, keys.split())):
                node.drop(why)

    def changed(self, how: str) -> None:
        self._note("changed", how)

    def error(self, what: str, hint: str | None = None) -> UsageError:
        return self.source.document.error(self.path, what, hint)

    def _note(self, kind: Kind, why: str) -> None:
        self.source.noted.append(Note(kind, ".".join(map(str, self.path)), self.line, why))

    def _keys(self) -> dict[str, Any]:
        if self and not self.has_keys:
            raise self.error("expected keys and values", "Write it like `{key: value}`.")
        return self.value or {}
