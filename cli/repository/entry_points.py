"""Finds the commands that may start a repository's training, and ranks them."""

import ast
import re
import shlex
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from dayfly.cli.repository.shell_scripts import source_of
from dayfly.record.ignore_rules import IgnoreRules

_DEPTH = 4
_CODE = (".py", ".sh", ".ipynb")
_NOT_THE_JOB = re.compile(
    r"(^|/)(tests?|docs?|third.?party|vendor|external)/|(^|/)(test_|conftest|setup\.|noxfile|__init__)"
)
# The better name first. Any other script comes last.
_NAMES = ("train", r"(.*[_-])?((pre)?train|fine.?tun|sft).*", "main", "__main__", "run|fit|cli", "run[_-].*")
_CHORE = re.compile(
    r"(^|[/_-])(utils?|helpers?|prep(are)?|preprocess\w*|split|delete|clean\w*|convert|download|export|merge"
    r"|upload|plot|visuali[sz]e|eval\w*|infer\w*|predict|generate|sample|serve|demo|bench\w*|data(sets?)?)"
    r"($|[/_-])"
)
_TRAINS = re.compile(
    rb"(?m)^[^#\n]*(Trainer\(|\.(fit|backward|train|learn)\(|[oO]ptimi[sz]er|\boptim\.|optax|value_and_grad)"
)
_FRAMEWORK = re.compile(rb"(?m)^[ \t]*(import|from) +(torch|jax|tensorflow|keras|transformers|lightning)")
# A call that a module makes when it is imported.
_CONFIGURES = re.compile(r"(logg\w+|warnings|sys\.path|os\.environ|matplotlib)\..*|.*(seed|load_dotenv)")


class EntryPoint(NamedTuple):
    command: str
    file: str | None = None
    import_path: tuple[str, ...] = ()


def code_in(folder: Path) -> list[str]:
    """The scripts, modules and notebooks near the top of the folder that are not ignored."""
    rules = IgnoreRules(folder)

    def visit(parent: Path, depth: int) -> Iterator[Path]:
        for path in sorted(parent.glob("[!.]*")):
            if path.suffix in _CODE and path.is_file():
                if depth == 1 or not rules.reason(path, False):
                    yield path
            elif depth < _DEPTH and path.is_dir() and not rules.reason(path, True):
                yield from visit(path, depth + 1)

    return [path.relative_to(folder).as_posix() for path in visit(folder, 1)]


def ranked(folder: Path, code: list[str], programs: Mapping[str, str]) -> list[EntryPoint]:
    """The likeliest first. `programs` are the console scripts that the job will have."""
    # A program that the project declares beats a file of as good a name, unless that is at the top.
    found = [
        (_order(name, _rank(name) < 2, min(_rank(name), 3), 0.5), EntryPoint(shlex.quote(name)))
        for name in programs
    ]
    training = {name for name in code if name.endswith(".py") and _TRAINS.search(source_of(folder / name))}
    modules = {Path(name).stem.encode() for name in training}
    for name in code:
        path = Path(name)
        if _NOT_THE_JOB.search(name) or path.suffix == ".ipynb":
            continue
        rank, is_shell = _rank(path.stem), path.suffix == ".sh"
        source = source_of(folder / name)
        if b"dayfly.stacks" in source or (is_shell and rank >= len(_NAMES) - 1):
            continue
        does_nothing = not is_shell and not _runs(source)
        if does_nothing and (rank == len(_NAMES) or len(path.parts) > 1):
            continue
        entry = (
            EntryPoint(f"bash {shlex.quote(name)}", name) if is_shell else _of_python(folder, path, source)
        )
        imports = b" ".join(re.findall(rb"(?m)^[ \t]*(?:from|import) .*", source))
        trains = name in training or not modules.isdisjoint(re.findall(rb"\w+", imports))
        stem, depth = name.removesuffix(path.suffix), len(path.parts) - 1
        order = _order(stem, trains or (is_shell and rank < 2), rank, depth, does_nothing)
        found.append(((*order, not _FRAMEWORK.search(source) and rank > 0, is_shell), entry))
    return [entry for _, entry in sorted(found)]


def _order(name: str, trains: bool, rank: int, depth: float, does_nothing: bool = False) -> tuple[float, ...]:
    """A script named `train` is believed. For any other, what it does counts for more than its name."""
    says_so = rank == 0 or (trains and re.match("(pre)?train|fine.?tun", Path(name).name.lower()))
    is_chore = bool(_CHORE.search(name.lower())) and not says_so
    return does_nothing, name.startswith("example"), is_chore, rank > 0 and not trains, rank, depth


def _rank(name: str) -> int:
    return next((at for at, pattern in enumerate(_NAMES) if re.fullmatch(pattern, name.lower())), len(_NAMES))


def _runs(source: bytes) -> bool:
    """Whether it does more than define things."""
    if re.search(rb"(?m)^if.*__main__", source):
        return True
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError):  # it may be for a newer Python
        return True
    calls = (node.value if isinstance(node, ast.Expr) else getattr(node, "exc", None) for node in body)
    has_steps = any(isinstance(node, ast.For | ast.While | ast.With) for node in body)
    return has_steps or any(
        isinstance(call, ast.Call) and not _CONFIGURES.fullmatch(ast.unparse(call.func)) for call in calls
    )


def _of_python(folder: Path, path: Path, source: bytes) -> EntryPoint:
    """A module of a package is run with -m, which its relative imports need."""
    name, beside = path.as_posix(), folder / path.parent
    # Only uv installs the dependencies that a script lists in itself.
    has_own_packages = re.search(rb"(?m)^(\xef\xbb\xbf)?# /// script\s*$", source)
    direct = f"{'uv run' if has_own_packages else 'python'} {shlex.quote(name)}"
    if path.parent == Path():
        return EntryPoint(direct, name)
    imported = {word.decode() for word in re.findall(rb"(?m)^\s*(?:from|import) +(\w+|\.)", source)}
    siblings = imported - {".", *path.parts}
    imports_sibling = any(
        (beside / f"{one}.py").is_file() or (beside / one / "__init__.py").is_file() for one in siblings
    )
    is_in_package = "." in imported or path.stem == "__main__" or (beside / "__init__.py").is_file()
    parts = [*path.parent.parts, *([] if path.stem == "__main__" else [path.stem])]
    if parts[0] == "src" and len(path.parts) > 2 and "src" not in imported:
        parts = parts[1:]
    is_in_package = is_in_package and not has_own_packages
    if is_in_package and ("." in imported or not imports_sibling) and all(map(str.isidentifier, parts)):
        return EntryPoint(f"python -m {'.'.join(parts)}", name)
    # Python puts the script's own folder on the path, and not the one that it runs in.
    imports_top = any((folder / one).is_dir() or (folder / f"{one}.py").is_file() for one in imported)
    return EntryPoint(direct, name, (".",) if imports_top else ())
