"""Click's errors as ours."""

import click

from dayfly.errors import DayflyError
from dayfly.typos import nearest


def explained(error: click.ClickException) -> DayflyError:
    context: click.Context | None = getattr(error, "ctx", None)
    command = context.command_path if context else "dayfly"
    what = error.format_message()
    # Click would suggest any name that looks similar, such as --storage for --stage.
    if context and isinstance(error, click.NoSuchOption):
        flags = [name for one in context.command.get_params(context) for name in one.opts if name[:2] == "--"]
        what = error.message + _suggestion(error.option_name, flags)
    elif context and (typed := getattr(error, "command_name", None)):  # Click 8.4 and later
        what = error.message + _suggestion(typed, list(getattr(context.command, "commands", ())))
    return DayflyError(what, f"`{command} --help` lists its arguments and flags.")


def _suggestion(typed: str, known: list[str]) -> str:
    return f" Did you mean '{meant}'?" if (meant := nearest(typed, known)) else ""
