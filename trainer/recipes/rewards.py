"""Scores answers with the built-in rewards and the user's functions, which are called as TRL calls them."""

import asyncio
import copy
import importlib.machinery
import importlib.util
import inspect
import json
import math
import re
import reprlib
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from types import ModuleType
from typing import Any

from dayfly.data.rows import Row
from dayfly.errors import DayflyError, suggest
from dayfly.spec.text import folded

Scores = list[float | None]  # None where a reward does not apply
_RETURN = "Return a list with a finite number for each completion, or None where the reward does not apply."
Test = Callable[[str, Row], bool]
_NUMBER = re.compile(r"[-+]?([1-9]\d{0,2}(,\d{3})+|[1-9]\d*|0)(\.\d+)?", re.ASCII)  # `007` is a code
_TAG = re.compile(r"<[^<>\s]+>")


@dataclass(frozen=True)
class Reply:
    row: Row
    text: str
    tokens: list[int]


class Rewards:
    def __init__(self, given: Sequence[Mapping[str, Any]]) -> None:
        """Imports the user's files."""
        self._given: dict[str, Mapping[str, Any]] = {}
        seen, modules = Counter[str](), dict[Path, ModuleType]()
        for reward in given:
            kind = next(key for key in ("function", "exact_match", "regex", "format") if reward[key])
            name = reward["function"].rpartition(":")[2] if reward["function"] else kind
            seen[name] += 1
            self._given[f"{name}_{seen[name]}" if seen[name] > 1 else name] = reward
        self._functions = {r["function"]: _loaded(r["function"], modules) for r in given if r["function"]}
        self._runner = asyncio.Runner()  # one loop for the run, since a client may be bound to it
        self.logged: dict[str, float] = {}  # by the functions, in the last call

    def check(self, row: Row) -> Row:
        if not row.answer.strip() and any(reward["exact_match"] for reward in self._given.values()):
            hint = "Give it an `answer`, or name that column: `dataset_columns: {completion: NAME}`."
            raise DayflyError("the row has no answer for `exact_match`", hint, row.where)
        return row

    def score(self, replies: Sequence[Reply], columns: Collection[str], state: object) -> dict[str, Scores]:
        """The scores, by the name of each reward."""
        found: dict[str, Scores] = {}
        self.logged = {}
        for name, reward in self._given.items():
            if not reward["function"]:
                test = _built_in(reward)
                found[name] = [float(test(reply.text, reply.row)) for reply in replies]
            elif replies:
                arguments = _lists(replies, columns) | {"trainer_state": state}
                arguments |= {"log_metric": self._log, "log_extra": lambda *_, **__: None}
                found[name] = _checked(reward["function"], self._call(reward["function"], arguments), replies)
        return found

    def total(self, scores: Mapping[str, float | None]) -> float | None:
        """The total reward of one answer."""
        parts = [self._given[name]["weight"] * one for name, one in scores.items() if one is not None]
        return math.fsum(parts) if parts else None

    def _log(self, name: str, value: float) -> None:
        if math.isfinite(value):
            self.logged[str(name)] = float(value)

    def _call(self, name: str, arguments: dict[str, Any]) -> object:
        function = self._functions[name]
        taken = _taken(name, function, arguments)
        try:
            result = function(**taken)
            return self._runner.run(result) if inspect.iscoroutine(result) else result
        except (Exception, SystemExit) as error:
            raise _failure(f"the reward `{name}` failed", error) from None


def _lists(replies: Sequence[Reply], columns: Collection[str]) -> dict[str, Any]:
    """The arguments as new lists, since a function may change them."""
    rows = [reply.row for reply in replies]
    lists: dict[str, list[Any]] = {
        **{name: [row.columns.get(name) for row in rows] for name in columns},
        "prompts": [list(row.messages) if row.is_chat else row.messages[-1]["content"] for row in rows],
        "completions": [
            [{"role": "assistant", "content": one.text}] if one.row.is_chat else one.text for one in replies
        ],
        "completion_ids": [reply.tokens for reply in replies],
    }
    return {name: [copy.deepcopy(item) for item in items] for name, items in lists.items()}


def _taken(name: str, function: Callable[..., object], offered: dict[str, Any]) -> dict[str, Any]:
    """The arguments for a function. Without `**kwargs`, it gets only those that it names."""
    taken, takes_all = {}, False
    for one in inspect.signature(function).parameters.values():
        takes_all |= one.kind is one.VAR_KEYWORD
        if one.kind in (one.VAR_KEYWORD, one.VAR_POSITIONAL):
            continue
        if folded(one.name) in offered:
            taken[one.name] = offered[folded(one.name)]
        elif one.default is one.empty:
            what = f"the reward `{name}` takes `{one.name}`, which is not a column of the dataset"
            raise DayflyError(what, suggest(one.name, offered))
    return offered | taken if takes_all else taken


def _checked(name: str, result: Any, replies: Sequence[Reply]) -> Scores:
    values = result.tolist() if hasattr(result, "tolist") else result
    if not isinstance(values, list | tuple):
        raise DayflyError(f"the reward `{name}` returned {reprlib.repr(values)}, not a list", _RETURN)
    if len(values) != len(replies):
        what = f"the reward `{name}` returned a list of {len(values)} for {len(replies)} completions"
        raise DayflyError(what, _RETURN)
    for value, reply in zip(values, replies, strict=True):
        try:
            is_good = value is None or math.isfinite(value)
        except (TypeError, ValueError, OverflowError):
            is_good = False
        if not is_good:
            what = f"the reward `{name}` gave {reprlib.repr(value)} for the completion {reply.text[:200]!r}"
            raise DayflyError(what, _RETURN, reply.row.where)
    return [None if value is None else float(value) for value in values]


def _loaded(name: str, modules: dict[Path, ModuleType]) -> Callable[..., object]:
    file, _, attribute = name.rpartition(":")
    if (path := Path(file).resolve()) not in modules:
        try:
            modules[path] = _imported(path)
        except (Exception, SystemExit) as error:
            hint = "Install what it needs in `setup`." if isinstance(error, ImportError) else ""
            raise _failure(f"cannot import {file}", error, hint) from None
    if not callable(function := getattr(modules[path], attribute, None)):
        known = [key for key, value in vars(modules[path]).items() if callable(value)]
        raise DayflyError(f"{file} has no function `{attribute}`", suggest(attribute, known))
    found: Callable[..., object] = function
    return found


def _imported(path: Path) -> ModuleType:
    """Imports a user's file. Its folder goes last on the path, so a `datasets.py` there shadows nothing."""
    sys.path += [folder for folder in (str(path.parent), str(Path.cwd())) if folder not in sys.path]
    found = None if "." in path.stem or path.stem in sys.modules else importlib.util.find_spec(path.stem)
    # Its own name, if that is free: worker processes find its functions by it.
    name = path.stem if found and found.origin == str(path) else f"_reward_{len(sys.modules)}"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _failure(what: str, error: BaseException, hint: str = "") -> DayflyError:
    """An error that shows the traceback without dayfly's own frames."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = (__file__, "<frozen ", str(Path(asyncio.__file__).parent))
    theirs = traceback.format_list([frame for frame in frames if not frame.filename.startswith(ours)])
    return DayflyError(f"{what}: {type(error).__name__}: {error}", ("".join(theirs) + hint).rstrip())


def _built_in(reward: Mapping[str, Any]) -> Test:
    """A reward that needs no code. It says whether an answer to a row passes."""
    if reward["exact_match"]:
        return _exact_match(reward["extract"])
    if reward["format"] == "json":
        return _is_json
    found = re.compile(reward["regex"]).search if reward["regex"] else _template(reward["format"]).fullmatch
    return lambda text, _: bool(found(text.strip()))


def _exact_match(extract: str | None) -> Test:
    def part(text: str) -> str | None:
        if not extract:
            return text
        found = [match[min(match.re.groups, 1)] for match in re.finditer(extract, text)]
        return found[-1] if found else None

    def test(text: str, row: Row) -> bool:
        given = part(text)
        return given is not None and _value(given) == _value(part(row.answer) or row.answer)

    return test


def _value(text: str) -> str | Decimal:
    text = " ".join(text.split())
    return Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else text


def _is_json(text: str, _: Row) -> bool:
    try:
        return isinstance(json.loads(text, parse_constant=int), dict | list)  # `int` refuses NaN
    except (ValueError, RecursionError):
        return False


def _template(template: str) -> re.Pattern[str]:
    """`...` is any text that is not blank and has none of the template's tags."""
    tags = "|".join(map(re.escape, _TAG.findall(template))) or "(?!)"
    first, *rest = (
        r"\s*+".join(map(re.escape, _TAG.sub(r" \g<0> ", fixed).split())) for fixed in template.split("...")
    )
    gaps = [rf"\s*+(?:(?!{tags}).)+?{fixed}" for fixed in rest]
    # No gap is tried again, so the time grows only with the answer's length.
    return re.compile(first + "".join(f"(?>{gap})" for gap in gaps[:-1]) + "".join(gaps[-1:]), re.DOTALL)
