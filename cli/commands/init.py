from pathlib import Path

import click

from dayfly.cli.options import list_option, repeated_option
from dayfly.cli.terminal import printable, say
from dayfly.cli.words import after_dashes
from dayfly.errors import UsageError


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path))
@after_dashes("[-- COMMAND]", "A command goes after `--`, like `{command} -- python train.py`.")
@click.option(
    "--ci",
    type=click.Choice(["github"], case_sensitive=False),
    help="Write workflows that preview, run and clean up the jobs in DIR.",
)
@repeated_option("--job", "jobs", "FILE", "With --ci: this job instead of those in DIR.")
@list_option("--provider", "NAME", "With --ci: also prepare for these providers.")
@click.option(
    "--action",
    metavar="OWNER/REPO@REF",
    help="With --ci: your copy of dayfly on GitHub, or ./PATH of one in the repository.",
)
def init(
    folder: Path,
    words: tuple[str, ...],
    ci: str | None,
    jobs: tuple[str, ...],
    provider: list[str],
    action: str | None,
) -> None:
    """Write a job for the code in a folder, or else an example. Never overwrites.

    It finds the entry point, unless COMMAND is given, and the requirements. It adds a Pulumi project too.
    """
    if ci and words:
        raise UsageError(
            "--ci writes workflows, and takes no command", "Run `dayfly init` twice, first without --ci."
        )
    if ci:
        from dayfly.cli.github.init import add_workflows

        for line in add_workflows(folder, jobs, [name.lower() for name in provider], action):
            say(printable(line))
    elif jobs or provider or action:
        raise UsageError("--job, --provider and --action are for workflows", "Add `--ci github`.")
    else:
        from dayfly.cli.repository.init import add_job

        say(printable("\n".join(add_job(folder, words))))
