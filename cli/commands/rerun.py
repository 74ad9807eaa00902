import click

from dayfly.cli import earlier_run, options
from dayfly.cli.terminal import waiting


@click.command()
@click.argument("run")
@options.job_options
@options.output_option
@options.replace_option
@options.unattended_option
@options.yes_option
def rerun(
    run: str,
    overrides: dict[str, object],
    stack: str | None,
    storage: str | None,
    output: str | None,
    replace: bool,
    allow_unattended: bool,
    yes: bool,
) -> int:
    """Run an ended run again from the start.

    The new run has the old one's stored spec, code and inputs, even if their folder is gone. --storage says
    where to find RUN; `--set storage=URL` records the new run elsewhere.
    """
    from dayfly.cli.launch import launch
    from dayfly.stacks.commands.resume import plan_rerun

    old, overrides = earlier_run.find(run, storage, overrides)
    with waiting("looking for offers"):
        plan = plan_rerun(old, overrides, options.flags.policy)
    earlier_run.say_whose_code(old, plan, None)
    return launch(plan, stack, replace, allow_unattended, yes, follow=True, output=output)
