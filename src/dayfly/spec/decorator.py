"""The job that `@dayfly.training_job(...)` describes, read from a script without running it."""

import ast
import importlib.util
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dayfly.errors import UsageError, suggest
from dayfly.spec.text import KeyPath, folded, paste_hint, read_bytes, storable

_EXAMPLE = 'Write `@dayfly.training_job(gpu="L4")` above the function to run, and `import dayfly`.'
_LITERALS = "The script is not run here. Write text, numbers, lists and dicts in place, or use --set."
Function = ast.FunctionDef | ast.AsyncFunctionDef
_Place = ast.expr | ast.stmt | ast.keyword  # a node that has a line number


def split(path: Path) -> tuple[Path, str | None]:
    """The file and the function of `train.py:main`."""
    match = re.fullmatch(r"(.+\.py):(\w*)", path.name, re.IGNORECASE)
    return (path.with_name(match[1]), match[2]) if match else (path, None)


def parse(data: bytes, script: Path, picked: str | None) -> tuple[dict[str, Any], dict[KeyPath, int], str]:
    """The spec as text, the line of each key, and the function's name."""
    reader = _Reader(data, str(script))
    decorated = reader.decorated()
    if picked is None and len(decorated) > 1:
        what = f"several functions are jobs: {', '.join(decorated)}"
        hint = f"Pick one, like `{script}:{next(iter(decorated))}`."
        raise reader.error(list(decorated.values())[1][1], what, hint)
    if picked is not None and picked not in decorated:
        raise UsageError(f"no function `{picked}` is a job", suggest(picked, decorated), str(script))
    function, call = decorated[picked or next(iter(decorated))]
    reader.check_callable(function)
    spec = reader.arguments(call)
    if spec.get("name") is None and len(decorated) > 1:
        spec["name"] = f"{script.stem}-{function.name}"
    reader.lines[("function",)] = function.lineno
    return spec, reader.lines, function.name


def jobs_in(script: Path) -> list[str]:
    try:
        return list(_Reader(read_bytes(script, _EXAMPLE), str(script)).decorated())
    except UsageError:
        return []


def tree_of(script: Path) -> ast.Module:
    return _Reader(read_bytes(script, "Give a Python file."), str(script)).tree


def located(script: Path, function: str, workdir: object) -> str:
    """The value of the spec's `function`. Refuses a script outside the workdir, which is not uploaded."""
    folder = script.absolute().parent
    root = (folder / Path(workdir if isinstance(workdir, str) else ".").expanduser()).resolve()
    inside = Path(os.path.relpath(folder.resolve() / script.name, root))
    if ".." not in inside.parts:
        return f"{inside.as_posix()}:{function}"
    hint = "Set `workdir` to the script's folder, or to one above it."
    raise UsageError(f"the script is outside the workdir, {root}", hint, str(script))


class _Reader:
    def __init__(self, data: bytes, name: str) -> None:
        self.name, self.text = name, _source(data, name)
        self.rows = self.text.encode().split(b"\n")
        self.lines: dict[KeyPath, int] = {}
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(self.text, name)
        except SyntaxError as error:
            hint = paste_hint(self.text, error.lineno or 1) or "Mend the script."
            raise UsageError(f"not valid Python: {error.msg}", hint, f"{name}:{error.lineno or 1}") from None
        except (RecursionError, MemoryError, ValueError):
            raise UsageError("Python cannot parse this file", "Move its data to other files.", name) from None

    def error(self, node: _Place, what: str, hint: str) -> UsageError:
        return UsageError(what, hint, f"{self.name}:{node.lineno}")

    def decorated(self) -> dict[str, tuple[Function, ast.expr]]:
        names, found = self._spellings(), dict[str, tuple[Function, ast.expr]]()
        for node in ast.walk(self.tree):
            for call in getattr(node, "decorator_list", ()):
                if (called := _dotted(call.func if isinstance(call, ast.Call) else call)) not in names:
                    if called in ("dayfly.training_job", "training_job"):
                        raise self.error(call, f"`{called}` is not imported from dayfly", _EXAMPLE)
                    continue
                if not isinstance(node, Function) or node not in self.tree.body:
                    hint = "Put it on a function that is in no class, function, `if` or `try`."
                    raise self.error(call, "a job must be a function at the top level of the script", hint)
                if node.name in found:
                    raise self.error(call, f"`{node.name}` is made a job twice", "Keep one.")
                found[node.name] = node, call
        if not found:
            hint = f"{_EXAMPLE} Or run the script as it is: `dayfly run -- python {self.name}`."
            raise UsageError("no function has @dayfly.training_job", hint, self.name)
        return found

    def _spellings(self) -> set[str]:
        """The names under which the script has imported the decorator."""
        names = set()
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                for one in node.names:
                    if one.name == "dayfly" or (one.name.startswith("dayfly.") and not one.asname):
                        names.add(f"{one.asname or 'dayfly'}.training_job")
            elif isinstance(node, ast.ImportFrom) and node.module == "dayfly" and not node.level:
                wanted = (one for one in node.names if one.name in ("training_job", "*"))
                names |= {one.asname or "training_job" for one in wanted}
        return names

    def check_callable(self, function: Function) -> None:
        name, given = function.name, function.args
        for later in self.tree.body[self.tree.body.index(function) + 1 :]:
            if isinstance(later, Function | ast.ClassDef) and later.name == name:
                raise self.error(later, f"`{name}` is defined again, which replaces the job", "Rename one.")
        if len(function.decorator_list) > 1:  # click's or Hydra's changes how it is called
            return
        if isinstance(function, ast.AsyncFunctionDef):
            hint = f"Make a plain function the job, and call `asyncio.run({name}())` in it."
            raise self.error(function, f"`{name}` is async", hint)
        if _yields(function):
            hint = "Make a plain function the job, and loop over this one in it."
            raise self.error(function, f"`{name}` is a generator, so calling it would run nothing", hint)
        positional = [*given.posonlyargs, *given.args]
        required = positional[: len(positional) - len(given.defaults)]
        defaults = zip(given.kwonlyargs, given.kw_defaults, strict=True)
        required += [one for one, default in defaults if not default]
        if required:
            what = f"`{name}` is called with no arguments, but needs `{required[0].arg}`"
            raise self.error(function, what, "Give it a default, or read it from a variable in `env`.")

    def arguments(self, call: ast.expr) -> dict[str, Any]:
        if not isinstance(call, ast.Call):
            return {}
        if call.args:
            raise self.error(call.args[0], "training_job takes only keyword arguments", 'Write `gpu="L4"`.')
        for keyword in call.keywords:
            if folded(keyword.arg) in ("run", "recipe", "function"):
                what = f"`{keyword.arg}` cannot be given: the function is what runs"
                raise self.error(keyword, what, "Remove it. Commands that come first go in `setup`.")
        return self._keys([(one.arg, one, one.value) for one in call.keywords], ())

    def _keys(self, pairs: Iterable[tuple[Any, _Place, ast.expr]], path: KeyPath) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, at, value in pairs:
            if not isinstance(key, str):
                raise self.error(at, "a key is not written out, as with `**`", _LITERALS)
            if key in found:
                raise self.error(at, f"`{key}` is given twice", "Keep one.")
            self.lines[(*path, key)] = at.lineno
            found[key] = self._value(value, (*path, key))
        return found

    def _value(self, node: ast.expr, path: KeyPath) -> Any:
        match node:
            case ast.Constant(None):
                return None
            case ast.Constant(str(text)):
                return storable(text, f"{self.name}:{node.lineno}")
            case ast.Constant(bool(truth)):
                return str(truth).lower()
            case ast.Constant(int() | float()):  # as typed, so that 3.10 is not 3.1
                typed = self.rows[node.lineno - 1][node.col_offset : node.end_col_offset]
                return typed.decode().replace("_", "")
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as number):
                return f"-{self._value(number, path)}"
            case ast.List(items) | ast.Tuple(items):
                self.lines |= {(*path, index): item.lineno for index, item in enumerate(items)}
                return [self._value(item, (*path, index)) for index, item in enumerate(items)]
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                entries = [(key and self._value(key, path), key or one, one) for key, one in pairs]
                return self._keys(entries, path)
            case ast.Call(ast.Name("dict"), [], keywords):
                return self._keys([(one.arg, one, one.value) for one in keywords], path)
        raise self.error(node, f"{'.'.join(map(str, path))}: the value is not a literal", _LITERALS)


def _source(data: bytes, name: str) -> str:
    """Decodes the script by Python's own rules, since the machine will run it by them."""
    if b"\0" in data[:8]:
        raise UsageError("Python cannot run a script in UTF-16 or UTF-32", "Save the file as UTF-8.", name)
    try:
        return importlib.util.decode_source(data)
    except (SyntaxError, UnicodeError, LookupError) as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UsageError("Python cannot decode this script", "Save it as UTF-8.", f"{name}:{line}") from None


def _dotted(node: ast.expr) -> str | None:
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name(module), name):
            return f"{module}.{name}"
    return None


def _yields(function: Function) -> bool:
    waiting: list[ast.AST] = list(function.body)
    while waiting:
        if isinstance(node := waiting.pop(), ast.Yield | ast.YieldFrom):
            return True
        if not isinstance(node, Function | ast.Lambda):
            waiting += ast.iter_child_nodes(node)
    return False
