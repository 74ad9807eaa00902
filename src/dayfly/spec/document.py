"""YAML, TOML, JSON and Python files as plain data in which every value is still text, with line numbers."""

import bisect
import json
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, time
from numbers import Number
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from dayfly.errors import UsageError
from dayfly.spec import decorator
from dayfly.spec.text import KeyPath, folded, key_path, paste_hint, read_bytes, read_text, storable

_KEY = re.compile(r"""(?m)(?:^|[{,.\[])[ \t]*+("[^"\n]{1,999}"|'[^'\n]{1,999}'|[\w-]++)(?=[ \t]*+[:=.\]])""")


@dataclass
class Document:
    name: str
    data: dict[str, Any]
    line_of: Callable[[KeyPath], int | None] = lambda path: None
    overridden: list[KeyPath] = field(default_factory=list)
    script: tuple[Path, str] | None = None  # and the decorated function in it

    def __post_init__(self) -> None:
        """Folds the top-level keys, since some are looked up before any model has folded them."""
        typed: dict[str, str] = {}
        for key in self.data:
            name = key.lower() if key.lower().startswith("x-") else folded(key)
            if (first := typed.setdefault(name, key)) != key:
                what = f"`{key}` is given twice, first as `{first}`"
                raise UsageError(what, "Keep one.", self.where((key,)))
        self.data = {name: self.data[key] for name, key in typed.items()}

    @property
    def own_keys(self) -> dict[str, Any]:
        """The data without `x-` keys, which hold YAML anchors, and `$schema`, which is for editors."""
        return {key: value for key, value in self.data.items() if not key.startswith(("x-", "$schema"))}

    def where(self, path: KeyPath) -> str:
        if any(path[: len(given)] == given[: len(path)] for given in self.overridden) and path:
            return "command line"
        for length in range(len(path), 0, -1):
            if line := self.line_of(path[:length]):
                return f"{self.name}:{line}"
        return self.name

    def error(self, path: KeyPath, what: str, hint: str | None = None) -> UsageError:
        label = ".".join(str(key) for key in path)
        return UsageError(f"{label}: {what}" if label else what, hint, self.where(path))

    def override(self, dotted: str, value: object) -> None:
        path, section = key_path(dotted), self.data

        def as_typed(depth: int) -> str:
            same = (key for key in section if key_path(".".join((*path[:depth], key)))[-1] == path[depth])
            return next(same, path[depth])

        for depth in range(len(path) - 1):
            key = as_typed(depth)
            child = section.get(key)
            # Only a location has a short form, which is its url.
            section[key] = {"url": child} if isinstance(child, str) else child or {}
            section = section[key]
            if not isinstance(section, dict):
                raise UsageError(f"cannot set `{dotted}`: `{key}` has no keys", f"Set `{key}` as a whole.")
        section[as_typed(len(path) - 1)] = as_text(value, dotted)
        self.overridden.append(path)
        if path == ("workdir",):
            self.locate_function()

    def locate_function(self) -> None:
        if self.script:
            self.data["function"] = decorator.located(*self.script, self.data.get("workdir"))


def read(
    path: Path,
    if_missing: str = "`dayfly init` writes one.",
    if_shapeless: str = "A whole spec is `provider: local` and `run: python train.py`.",
) -> Document:
    path, function = decorator.split(path)
    name = str(path)
    if path.suffix.lower() == ".py":
        return _of_script(path, function)
    text = read_text(path, "Give a YAML, TOML or JSON file.", if_missing)
    parse = {".toml": _toml, ".json": _json}.get(path.suffix.lower())
    try:
        if parse:
            tree, line_of = as_text(parse(text, name), name), _line_finder(text)
        else:
            from dayfly.spec import yaml_text  # slow to import, and most commands read no file

            tree, lines = yaml_text.parse(text, name)
            line_of = _by_folded_keys(lines)
    except RecursionError:
        raise UsageError("the file is nested too deeply", "A spec has at most four levels.", name) from None
    if not isinstance(tree, dict):
        what = "the file is empty" if tree is None else "the file does not hold keys and values"
        raise UsageError(what, if_shapeless, name)
    return _without_pasted_shell(Document(name, tree, line_of))


def _without_pasted_shell(document: Document) -> Document:
    """Refuses pasted no-break spaces and curly quotes, on which bash would fail once a machine bills."""
    for key in ("setup", "run"):
        given = document.data.get(key)
        for script in given if isinstance(given, list) else [given]:
            if isinstance(script, str) and "<<" not in script:  # a here-document may hold any text
                bare = re.sub(r"""(?m)'[^']*'|"[^"]*"|(^|\s)#.*""", "", script)
                if odd := re.search("[\xa0\u201c\u201d\u2018]|(?<= )[\u2013\u2014](?=[\\w-])", bare):
                    what = f"the script has a {unicodedata.name(odd[0]).lower()} outside quotes"
                    raise document.error((key,), what, "Type the plain character, or put quotes around it.")
    return document


def _of_script(path: Path, picked: str | None) -> Document:
    data, lines, function = decorator.parse(read_bytes(path, "Give a Python script."), path, picked)
    document = Document(str(path), data, _by_folded_keys(lines), script=(path, function))
    document.locate_function()
    return document


def _by_folded_keys(lines: dict[KeyPath, int]) -> Callable[[KeyPath], int | None]:
    loose = {tuple(map(folded, path)): line for path, line in lines.items()}
    return lambda path: lines.get(path) or loose.get(tuple(map(folded, path)))


def as_text(value: object, where: str) -> Any:
    """The same tree, with its numbers, dates and booleans as text."""
    if isinstance(value, Mapping):
        return {as_text(key, where): as_text(item, where) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_text(item, where) for item in value]
    if value is None:
        return None
    if isinstance(value, bool):
        return str(value).lower()
    require_scalar(value, where)
    return storable(str(value) if not isinstance(value, PurePath) else value.as_posix(), where)


def require_scalar(value: object, where: str) -> None:
    """The text of any other object would reach the job as nonsense."""
    if not isinstance(value, str | Number | date | time | PurePath | UUID | None):
        what = f"a value of type `{type(value).__name__}` is not plain data"
        raise UsageError(what, "Give text, a number, a list or a dict.", where)


def _toml(text: str, name: str) -> object:
    import tomllib

    try:
        return tomllib.loads(text, parse_float=str)
    except ValueError as error:
        line = re.search(r"at line (\d+)", str(error))
        doubled = "overwrite" in str(error) or "twice" in str(error)
        hint = "A key is given twice; keep one." if doubled else "Check the quotes and brackets there."
        hint = (line and paste_hint(text, int(line[1]))) or hint
        raise UsageError(f"not valid TOML: {error}", hint, f"{name}:{line[1]}" if line else name) from None


def _json(text: str, name: str) -> object:
    def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
        seen: dict[str, object] = {}
        for key, value in pairs:
            if key in seen:
                line = _line_finder(text)((key, key))
                raise UsageError(f"`{key}` is given twice", "Keep one.", f"{name}:{line}" if line else name)
            seen[key] = value
        return seen

    if not text.strip():
        return None
    try:
        return json.loads(text, object_pairs_hook=unique, parse_float=str, parse_int=str, parse_constant=str)
    except json.JSONDecodeError as error:
        rules = "JSON needs double quotes, and has no comments or trailing commas."
        hint = paste_hint(text, error.lineno) or rules
        raise UsageError(f"not valid JSON: {error.msg}", hint, f"{name}:{error.lineno}") from None


def _line_finder(text: str) -> Callable[[KeyPath], int | None]:
    """The JSON and TOML parsers keep no positions, so look for each key in turn."""
    places: dict[str, list[int]] = {}
    for match in _KEY.finditer(text):
        places.setdefault(folded(match[1].strip("\"'")), []).append(match.start(1))
    breaks = [match.start() for match in re.finditer("\n", text)]

    def line_of(path: KeyPath) -> int | None:
        position = -1
        for key in path:
            found = places.get(folded(key), [])
            if (index := bisect.bisect(found, position)) == len(found):
                return None
            position = found[index]
        return bisect.bisect(breaks, position) + 1

    return line_of
