import click

from dayfly.cli import earlier_run, options
from dayfly.cli.terminal import waiting


@click.command()
@click.argument("run")
@options.snapshot_option
@options.job_options
@options.output_option
@options.replace_option
@options.unattended_option
@options.yes_option
def resume(
    run: str,
    snapshot: int | None,
    overrides: dict[str, object],
    stack: str | None,
    storage: str | None,
    output: str | None,
    replace: bool,
    allow_unattended: bool,
    yes: bool,
) -> int:
    """Start a new run from an ended run's newest snapshot.

    The new run has the old one's stored spec, code and inputs, and its limits start afresh. For the code as
    it is now, use `run --from`. --storage says where to find RUN; `--set storage=URL` records the new run
    elsewhere.
    """
    from dayfly.cli.launch import launch
    from dayfly.stacks.commands.resume import plan_resume
    from dayfly.stacks.runs.earlier import snapshots_of

    old, overrides = earlier_run.find(run, storage, overrides)
    with waiting("looking for offers"):
        plan = plan_resume(old, overrides, options.flags.policy, snapshot)
    earlier_run.say_whose_code(old, plan, snapshots_of(old, snapshot).best_first[0].number)
    return launch(plan, stack, replace, allow_unattended, yes, follow=True, output=output)
