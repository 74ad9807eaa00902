import itertools
import sys
from typing import TYPE_CHECKING

import click

from dayfly.cli.options import run_argument
from dayfly.cli.terminal import waiting

if TYPE_CHECKING:
    from dayfly.record.run_record import RunRecord


@click.command()
@run_argument
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the run ends.")
@click.option("--raw", is_flag=True, help="If redirected, keep escape codes and redrawn progress bars.")
def logs(record: "RunRecord", follow: bool, raw: bool) -> None:
    """Print a run's output."""
    from dayfly.cli.views import plain_log, show
    from dayfly.stacks import history

    chunks = history.logs(record, follow)
    with waiting("waiting for the job's first output"):
        first = next(filter(None, chunks), b"")
    every = itertools.chain([first], chunks)
    show.log(every if raw or sys.stdout.isatty() else plain_log.plain(every, shows_frames=follow))
