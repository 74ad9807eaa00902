from typing import TYPE_CHECKING

import click

from dayfly.cli.earlier_run import from_options, plan_of
from dayfly.cli.options import job_argument, output_option, replace_option, unattended_option, yes_option

if TYPE_CHECKING:
    from dayfly.spec.load import Job


@click.command()
@job_argument
@from_options
@output_option
@replace_option
@unattended_option
@yes_option
def run(
    job: "Job",
    stack: str | None,
    storage: str | None,
    from_run: str | None,
    snapshot: int | None,
    output: str | None,
    replace: bool,
    allow_unattended: bool,
    yes: bool,
) -> int:
    """Launch a job, follow it, tear it down and print the receipt.

    Ctrl-C cancels the job, saves what it can and tears down.
    """
    from dayfly.cli.launch import launch

    plan = plan_of(job, storage, from_run, snapshot)
    return launch(plan, stack, replace, allow_unattended, yes, follow=True, output=output)
