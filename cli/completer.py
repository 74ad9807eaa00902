"""The words that a shell offers on Tab. This uses no network, and only `--set` loads the spec's models."""

import os
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import get_args, get_origin

import click
from click.shell_completion import CompletionItem, ShellComplete, split_arg_string

from dayfly import components
from dayfly.market.gpus import GPUS
from dayfly.record import recent_runs

Source = Callable[[click.Context, str], Iterable[str]]
_SPECS = (".yaml", ".yml", ".toml", ".json")
_CURSOR = "\x1f"


def candidates(completer: ShellComplete) -> list[str]:
    # _CURSOR keeps the word at the cursor in the list, even if it is empty or in an open quote.
    line = os.environ.get("_DAYFLY_LINE", "")
    _, *before, word = split_arg_string(line + _CURSOR)
    word = word.removesuffix(_CURSOR)
    for command in getattr(completer.cli, "commands", {}).values():
        for parameter in command.params:
            if source := _source(command, parameter):
                parameter.type = _CompletedType(source)
    flag = word[: word.find("=") + 1] if word.startswith("--") else ""
    found = [flag + item.value for item in completer.get_completions(before, word)]
    found = [one for one in dict.fromkeys(found) if one.isprintable()]
    if (tail := os.environ.get("_DAYFLY_WORD")) is None:
        return found
    # Bash replaces only what follows the last `:` or `=`, and quotes nothing.
    in_quotes = line.removesuffix(tail).endswith(("'", '"'))
    kept = len(word) - len(tail if in_quotes else re.sub(r"\\(.)", r"\1", tail))
    special = r'(["$`\\])' if in_quotes else r"([^\w/.,:=+@%~-])"
    if in_quotes and line.removesuffix(tail).endswith("'"):
        return [one[kept:].replace("'", r"'\''") for one in found]
    return [re.sub(special, r"\\\1", one[kept:]) for one in found]


class _CompletedType(click.types.StringParamType):
    def __init__(self, source: Source) -> None:
        self.source = source

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        found = self.source(ctx, incomplete)
        return [CompletionItem(one) for one in found if one.lower().startswith(incomplete.lower())]


def _source(command: click.Command, parameter: click.Parameter) -> Source | None:
    """Chosen by the parameter's name, so that a new command needs no change here."""
    takes_job = any(one.name == "settings" for one in command.params)
    by_name: dict[str | None, Source] = {
        "provider": _comma_list(lambda: [*providers(), "any"] if takes_job else providers()),
        "gpu": _comma_list(lambda: [name.replace(" ", "-") for name in GPUS]),
        "market": _comma_list(lambda: ["on-demand", "spot", "flex-start"]),
        "job": _jobs,
        "jobs": _jobs,
        "target": lambda context, word: [*providers(), *_jobs(context, word)],
        "run": lambda context, _: recent_runs.known(context.params.get("storage")),
        "from_run": lambda context, _: recent_runs.known(context.params.get("storage")),
        "settings": _keys,
        "grids": _keys,
    }
    if getattr(parameter, "is_flag", False) or isinstance(parameter.type, click.Choice):
        return None
    if parameter.name in by_name:
        return by_name[parameter.name]
    metavar = (parameter.metavar or str(parameter.name).upper()).strip("[].")
    if metavar in ("DIR", "URL", "FOLDER"):
        return lambda _, word: _paths(word, lambda path: False)
    if metavar in ("FILE", "PATH") or isinstance(parameter.type, click.Path):
        return lambda _, word: _paths(word, lambda path: True)
    return _jobs if metavar == "JOB" else None


def providers() -> list[str]:
    """Lists the folders, because the registry would import every provider's models."""
    return [module.name for module in pkgutil.iter_modules(components.__path__) if module.ispkg]


def _comma_list(names: Callable[[], list[str]]) -> Source:
    return lambda _, word: [word[: word.rfind(",") + 1] + name for name in names()]


def _jobs(_context: click.Context, word: str) -> Iterator[str]:
    if match := re.fullmatch(r"(.+\.py):\w*", word):
        from dayfly.spec import decorator

        yield from (f"{match[1]}:{name}" for name in decorator.jobs_in(Path(match[1]).expanduser()))
    else:
        yield from _paths(word, _is_job)


def _is_job(path: Path) -> bool:
    if path.suffix == ".py":
        with path.open("rb") as file:
            return b"training_job" in file.read(2**20)
    return path.suffix.lower() in _SPECS and not path.name.startswith(("Pulumi.", "dayfly-policy."))


def _paths(word: str, wanted: Callable[[Path], bool]) -> Iterator[str]:
    folder, start = word[: word.rfind("/") + 1], word[word.rfind("/") + 1 :]
    for path in sorted(Path(folder or ".").expanduser().glob("*")):
        if path.name.startswith(start) and (start or not path.name.startswith((".", "__pycache__"))):
            if path.is_dir():
                yield f"{folder}{path.name}/"
            elif path.is_file() and os.access(path, os.R_OK) and wanted(path):
                yield folder + path.name


def _keys(_context: click.Context, word: str) -> Iterator[str]:
    from dayfly.spec.model import JobSpec
    from dayfly.spec.section import Section

    def sections(annotation: object) -> list[type[Section]]:
        if isinstance(annotation, type) and issubclass(annotation, Section):
            return [annotation]
        return [found for inner in get_args(annotation) for found in sections(inner)]

    for name, field in JobSpec.model_fields.items():
        if get_origin(field.annotation) is dict:
            yield f"{name}."
        elif not (inner := sections(field.annotation)):
            yield f"{name}="
        elif "." not in word:
            yield f"{name}."
        else:
            yield from (f"{name}.{key}=" for section in inner for key in section.model_fields)
