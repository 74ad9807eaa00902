"""`dayfly X` is the function X in the module X.py here. Python reserves `import`, so that one is `import_`.

`dayfly --help` loads every module in this folder. To keep that quick, a command imports anything heavy inside
its function. A new command also needs its name in `SECTIONS`.
"""

import functools
import importlib
import keyword
from collections.abc import Iterator, Mapping

import click

from dayfly.cli.options import debug_option

# `dayfly --help` groups the commands by purpose, in the order in which a new user needs them.
SECTIONS = {
    "Write a job": ("init", "import", "validate", "rows", "gpus"),
    "Run it": ("preview", "run", "up", "watch", "sweep"),
    "Fix it and go on": ("retry", "exec", "resume", "rerun"),
    "Look at runs": ("ls", "status", "logs", "fetch", "try", "ssh", "cost"),
    "Clean up": ("destroy", "reap", "recover", "rm"),
    "Get a cloud ready, or choose one": ("setup", "check", "bench", "compare"),
    "For other tools": ("comment", "completion", "schema", "policy-pack", "engine"),
}
_NAMES = [name for names in SECTIONS.values() for name in names]


class Overview(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, names in SECTIONS.items():
            rows = [(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)


class Commands(Mapping[str, click.Command]):
    """Imports a command's module when the command is first looked up."""

    def __getitem__(self, name: str) -> click.Command:
        if name not in _NAMES:
            raise KeyError(name)
        return _load(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)


@functools.cache
def _load(name: str) -> click.Command:
    identifier = f"{name}_" if keyword.iskeyword(name) else name.replace("-", "_")
    command: click.Command = getattr(importlib.import_module(f"{__name__}.{identifier}"), identifier)
    return debug_option(command)
