import contextlib
from decimal import Decimal
from typing import TYPE_CHECKING

import click

from dayfly.cli import options
from dayfly.cli.billing import may_bill
from dayfly.cli.terminal import confirm, printable, say, waiting
from dayfly.cli.words import after_dashes

if TYPE_CHECKING:
    from dayfly.plan.sweep import Goal


@click.command()
@click.argument("job")
@after_dashes("[-- ARGS]", "The job's own arguments go after `--`.")
@options.repeated_option("--grid", "grids", "KEY=A,B", "A key to vary, like env.LR=1e-4,3e-4.", required=True)
@click.option(
    "--parallel", metavar="N", type=click.IntRange(1, 32), default=1, help="Runs at a time. Default: 1."
)
@options.budget_option
@click.option(
    "--egress",
    type=options.GIGABYTES,
    help="What each run should send to the store. It sets estimate.outputs.",
)
@click.option("--metric", metavar="NAME", help="The metric to rank by. Default: eval_loss, or else loss.")
@click.option(
    "--goal",
    type=click.Choice(["min", "max"]),
    default="min",
    help="Whether the lowest or highest metric wins. Default: min.",
)
@click.option("--dry-run", is_flag=True, help="Check and price every point, and create nothing.")
@options.job_options
@options.trial_option
@options.csv_option
@options.unattended_option
@options.yes_option
def sweep(
    job: str,
    words: tuple[str, ...],
    grids: tuple[str, ...],
    parallel: int,
    budget: Decimal | None,
    egress: int | None,
    metric: str | None,
    goal: "Goal",
    dry_run: bool,
    overrides: dict[str, object],
    stack: str | None,
    storage: str | None,
    as_csv: bool,
    allow_unattended: bool,
    yes: bool,
) -> int:
    """Run a job over a grid, under one budget, and rank the runs.

    With several grids, it runs every combination. --stack names the sweep, and its runs are NAME-1 and so on.
    Ctrl-C tears all runs down and starts no more.
    """
    from dayfly.cli.views.sweep import Board, plan_text, print_dry_run, print_results
    from dayfly.plan.sweep import exit_code
    from dayfly.stacks.commands.sweep.plan import plan_sweep
    from dayfly.stacks.commands.sweep.run import Sweep

    with waiting("looking for offers"):
        plan = plan_sweep(
            job,
            grids,
            options.with_env_files(options.with_args(overrides, words), job),
            name=stack,
            storage=storage,
            parallel=parallel,
            budget=budget,
            egress_gb=egress,
            allow_unattended=allow_unattended,
            preflight=not dry_run,
            policy=options.flags.policy,
        )
    if dry_run:
        print_dry_run(plan, as_csv)
        return 0
    to_stderr = options.flags.json or as_csv
    say(printable(plan_text(plan)), err=to_stderr)
    confirm("Launch it?", yes)
    with Board(plan, metric, to_stderr) as board:
        rows = Sweep(plan, board).run()
    with may_bill("dayfly reap") if exit_code(rows) == 5 else contextlib.nullcontext():
        print_results(plan, rows, metric, goal, as_csv)
    return exit_code(rows)
