import itertools
from typing import TYPE_CHECKING

import click

from dayfly.cli.options import run_argument
from dayfly.cli.terminal import waiting

if TYPE_CHECKING:
    from dayfly.record.run_record import RunRecord


@click.command()
@run_argument
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the run ends.")
def logs(record: "RunRecord", follow: bool) -> None:
    """Print a run's output."""
    from dayfly.cli.views import show
    from dayfly.stacks import history

    chunks = filter(None, history.logs(record, follow))
    with waiting("waiting for the job's first output"):
        first = next(chunks, b"")
    show.log(itertools.chain([first], chunks))
