"""`dayfly resume`."""

import click

from dayfly.cli import jobs
from dayfly.cli.options import (
    flags,
    job_options,
    output_option,
    printable,
    replace_option,
    say,
    snapshot_option,
    unattended_option,
    with_env_files,
    yes_option,
)
from dayfly.cli.runs import find_run
from dayfly.cli.waiting import waiting


@click.command()
@click.argument("run")
@snapshot_option
@job_options
@output_option
@replace_option
@unattended_option
@yes_option
def resume(
    run: str,
    snapshot: int | None,
    overrides: dict[str, object],
    stack: str | None,
    storage: str | None,
    output: str | None,
    replace: bool,
    allow_unattended: bool,  # as in `run`
    yes: bool,
) -> int:
    """Start a new run from an ended run's newest snapshot.

    It is followed like `run`. It has that run's spec, code and inputs, and its limits start afresh.
    --storage says where to find RUN; `--set storage=URL` records the new run elsewhere.
    """
    from dayfly.cli import driving
    from dayfly.stacks import resuming

    old = find_run(run, storage)
    overrides = with_env_files(overrides, old.run.spec)
    with waiting("looking for offers"):
        plan = resuming.plan(old, overrides, flags.policy, snapshot)
    newest = resuming.snapshots_of(old, snapshot).best_first[0]
    say(printable(f"Resuming {old.run_id} from snapshot {newest.number}"), err=flags.json)
    return driving.launch(jobs.approved(plan, yes), stack, replace, follow=True, output=output)
