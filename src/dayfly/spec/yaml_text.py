"""Parses YAML without guessing types: `on`, `3.10` and `010` stay the text that was typed."""

import contextlib
import re
import warnings
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent, NodeEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from dayfly.errors import UsageError
from dayfly.spec.text import CURLY_QUOTES, KeyPath, folded, paste_hint, storable

MAX_VALUES = 10_000
MAX_DEPTH = 32
MAX_EXPANDED_CHARACTERS = 2 * 2**20
_TEXT_SECTIONS = ("env", "tags")
_IN_CURLY_QUOTES = f"[{CURLY_QUOTES}][^{CURLY_QUOTES}]*[{CURLY_QUOTES}]"
_NO_BREAK = "\xa0\u2007\u202f"
_ODD = f"\t{_NO_BREAK}"
_BLANK = f"[ {_ODD}]"
_LEAD = re.compile(rf"(?:-{_BLANK}+)*(?:[\w$.\"' -]+{_BLANK}*:{_BLANK}+)?")
_OPENS_BLOCK = re.compile(r"[|>][-+1-9]{0,2}(?: +#.*)?")
# Quoted text, or an odd blank that stands beside YAML's own punctuation.
_INSIDE = re.compile(rf"""("[^"]*"|'[^']*')|(?<=[,:{{\[])[{_ODD}]|[{_ODD}](?=[#}}\]]|\t)""")


def parse(text: str, name: str) -> tuple[Any, dict[KeyPath, int]]:
    """The data, and the line of each key. Tabs pass if their width makes no difference to the result."""
    if "\t" not in text:
        return _parse(_spaced(text, 1) if _has_no_break(text) else text, name)
    found, problems = [], []
    if not _has_no_break(text):
        with contextlib.suppress(_SyntaxError):
            return _parse(text, name)
    for version in dict.fromkeys(_spaced(text, width) for width in (4, 2, 8)):
        try:
            found.append(_parse(version, name))
        except _SyntaxError as problem:
            problems.append(problem)
    if not found:
        raise problems[0]
    if any(data != found[0][0] for data, _ in found):
        line = text.count("\n", 0, tab.start()) + 1 if (tab := re.search(r"(?m)^ *\t", text)) else 1
        what = "tabs and spaces are mixed, and the meaning depends on a tab's width"
        raise UsageError(what, "Indent with spaces.", f"{name}:{line}")
    return found[0]


def _has_no_break(text: str) -> bool:
    """Finds a misplaced no-break space, which the parser would silently make part of a key or a value."""
    return bool(re.search(f"(?m)(^|[-:, \t])[{_NO_BREAK}]|[{_NO_BREAK}]([#: \t]|$)", text))


def _spaced(text: str, tab: int) -> str:
    """The text with plain spaces, where a tab is `tab` columns wide. A `|` block's text stays as it is."""

    def plain(blanks: str) -> str:
        return re.sub(f"[{_ODD}]", " ", blanks.expandtabs(tab))

    lines: list[str] = []
    opener: int | None = None  # the column of the key whose block this is
    margin: str | None = None
    for line in text.split("\n"):
        rest = line.lstrip(f" {_ODD}")
        indent = line[: len(line) - len(rest)]
        if opener is not None and rest and len(plain(indent)) > opener:
            margin = margin or indent
            cut = len(margin if line.startswith(margin) else indent)
            lines.append(plain(line[:cut]) + line[cut:])
        elif not rest:
            lines.append("")
        else:
            lead = _LEAD.match(rest[:200])[0]  # type: ignore[index]
            value = _INSIDE.sub(lambda found: found[1] or " ", rest[len(lead) :]).rstrip(f" {_ODD}")
            lines.append(plain(indent + lead) + value)
            opener, margin = (len(plain(indent)) if _OPENS_BLOCK.fullmatch(value) else None), None
    return "\n".join(lines)


class _SyntaxError(UsageError):
    pass


def _parse(text: str, name: str) -> tuple[Any, dict[KeyPath, int]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            _refuse_excess(text, name)
            documents = [node for node in YAML(typ="safe", pure=True).compose_all(text) if node.value]
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line
        where = f"{name}:{line + 1}"
        raise _SyntaxError(f"not valid YAML: {error.problem}", _hint(text, line), where) from None
    except YAMLError as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        what = "not valid YAML: it holds a control character"
        raise UsageError(what, "Remove it.", f"{name}:{line}") from None
    if len(documents) > 1:
        where = f"{name}:{documents[1].start_mark.line + 1}"
        raise UsageError("a second YAML document starts here", "Keep one job in a file.", where)
    reader = _Reader(name)
    return (reader.value(documents[0], ()) if documents else None), reader.lines


def _refuse_excess(text: str, name: str) -> None:
    """Checks the limits during parsing, since a file that exceeds them would take many seconds to finish."""
    depth = values = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
        values += isinstance(event, NodeEvent)
        if values > MAX_VALUES or depth > MAX_DEPTH:
            what = f"over the limit of {MAX_VALUES:,} values" if depth <= MAX_DEPTH else "nested too deeply"
            where = f"{name}:{event.start_mark.line + 1}"
            raise UsageError(f"the file is {what}", "Move data to files in the workdir.", where)


def _hint(text: str, line: int) -> str:
    near = "".join(text.splitlines(keepends=True)[max(line - 1, 0) : line + 1])
    if "\t" in near:
        return "YAML does not allow tabs there. Use spaces."
    plain = "Check the indentation, and put quotes around a value that contains `: ` or starts with a symbol."
    return paste_hint(text, line + 1) or plain


class _Reader:
    def __init__(self, name: str) -> None:
        self.name = name
        self.lines: dict[KeyPath, int] = {}
        self.values = self.characters = 0

    def value(self, node: Node, path: KeyPath) -> Any:
        self._count(node, path)
        if isinstance(node, MappingNode):
            return self._mapping(node, path)
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self.lines[(*path, index)] = item.start_mark.line + 1
            return [self.value(item, (*path, index)) for index, item in enumerate(node.value)]
        tag = str(node.tag)
        if not tag.startswith("tag:yaml.org") or re.search("python|binary", tag):
            raise UsageError(f"`{tag}` is read as a YAML tag", "Put quotes around the value.", self._at(node))
        is_text = len(path) > 1 and (folded(path[0]) in _TEXT_SECTIONS or folded(path[0]).startswith("x_"))
        return None if tag.endswith(":null") and not is_text else self._text(node, is_text)

    def _text(self, node: Node, is_exact: bool = False) -> str:
        """Without the curly quotes that a word processor made of straight ones."""
        text = storable(node.value, self._at(node))
        if getattr(node, "style", None) or not re.fullmatch(_IN_CURLY_QUOTES, text):
            return text
        if is_exact:
            hint = "Type straight ones. If they are a part of the value, put straight ones around them."
            raise UsageError("the value is in curly quotes", hint, self._at(node))
        return text[1:-1]

    def _mapping(self, node: MappingNode, path: KeyPath) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, item in node.value:
            if not isinstance(key, ScalarNode):
                raise UsageError("a key must be plain text", "Put quotes around `{{ }}`.", self._at(key))
            self._count(key, path)
            if str(key.tag).endswith(":merge"):
                for source in item.value if isinstance(item, SequenceNode) else [item]:
                    if not isinstance(source, MappingNode):
                        raise UsageError("`<<` needs keys and values to merge", None, self._at(key))
                    merged = self.value(source, path) | merged
                continue
            name = self._text(key)
            if name in own:
                hint = f"Keep one; the first is on line {self.lines[(*path, name)]}."
                raise UsageError(f"`{name}` is given twice", hint, self._at(key))
            self.lines[(*path, name)] = key.start_mark.line + 1
            own[name] = self.value(item, (*path, name))
        return merged | own

    def _count(self, node: Node, path: KeyPath) -> None:
        self.values += 1
        self.characters += len(node.value) if isinstance(node, ScalarNode) else 0
        if self.values > MAX_VALUES or self.characters > MAX_EXPANDED_CHARACTERS or len(path) > MAX_DEPTH:
            what = f"with its aliases expanded, the file is over the limit of {MAX_VALUES:,} values or 2 MB"
            raise UsageError(what, "Use fewer aliases, and none that contains itself.", self._at(node))

    def _at(self, node: Node) -> str:
        return f"{self.name}:{node.start_mark.line + 1}"
