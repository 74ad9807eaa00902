"""The words after `--` on a command line. They are the user's own, and never dayfly's arguments or flags."""

import contextlib
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from dayfly.cli.click_errors import explained
from dayfly.errors import UsageError

C = TypeVar("C", bound=Callable[..., Any])


def after_dashes(metavar: str, hint: str) -> Callable[[C], C]:
    """Passes them to a command as the tuple `words`. Put it below the command's other arguments.

    `hint` is for a user who seems to have forgotten the `--`. In it, `{command}` is such as `dayfly run`.
    """
    return click.argument("words", cls=_Words, nargs=-1, metavar=metavar, hint=hint)


def split_at_dashes(arguments: Sequence[str]) -> tuple[list[str], tuple[str, ...]]:
    at = arguments.index("--") if "--" in arguments else len(arguments)
    return list(arguments[:at]), tuple(arguments[at + 1 :])


def _is_job(word: str) -> bool:
    """Scripts write `-- JOB`, so that no file's name is taken for a flag. No command starts with these."""
    with contextlib.suppress(OSError):  # no such script, or a command that is too long for a name
        if script := re.fullmatch(r"(?i)(.+\.py)(:\w+)?", word):
            return b"training_job" in Path(script[1]).read_bytes()
        if word.lower().endswith((".yaml", ".yml", ".toml", ".json")) and (
            " " not in word or Path(word).is_file()
        ):
            return True
        return bool(word) and Path(word).is_dir() and not shutil.which(word)
    return False


class _Words(click.Argument):
    def __init__(self, names: Sequence[str], hint: str, **settings: Any) -> None:
        super().__init__(names, **settings)
        self._hint = hint

    def make_metavar(self, ctx: click.Context, *_: object, **__: object) -> str:
        return str(self.metavar)

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        """Hides the words from Click's parser, which would drop the `--` and fill other arguments."""
        parse_own = parser.parse_args

        def parse(args: list[str]) -> tuple[dict[str, object], list[str], list[click.Parameter]]:
            own, words = split_at_dashes(args)
            hint = self._hint.format(command=ctx.command_path)
            try:
                values, extra, order = parse_own(list(own))
                names = (one.name for one in ctx.command.params if isinstance(one, click.Argument))
                given = (values.get(name) for name in names)
                if words and _is_job(words[0]) and not any(isinstance(v, str | tuple) and v for v in given):
                    (values, extra, order), words = parse_own(list(args)), ()
            except click.NoSuchOption as error:
                if "--" in args:
                    raise
                known = explained(error)
                raise UsageError(known.what, f"{known.hint} {hint}") from None
            if extra and not ctx.resilient_parsing:
                raise UsageError(f"unexpected argument `{extra[0]}`", hint)
            return values | {str(self.name): words}, extra, [*order, self]

        parser.parse_args = parse
