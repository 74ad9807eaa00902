import tempfile
from decimal import Decimal
from pathlib import Path

import click

from dayfly.cli import options
from dayfly.cli.terminal import confirm, printable, say, waiting
from dayfly.errors import UsageError

_EXCLUSIVE = (
    *(("--canary", other) for other in ("--interrupt", "--check", "--accept", "--no-baseline")),
    ("--accept", "--check"),
    ("--accept", "--no-baseline"),
    ("--detach", "--check"),
    ("--detach", "--interrupt"),
    ("--detach", "--parallel"),
)
_MIN_CANARY_SECONDS = 20


@click.command()
@click.argument("job", required=False)
@options.budget_option
@click.option("--interrupt", is_flag=True, help="Also force a reclaim, and time the recovery.")
@click.option("--canary", type=options.SECONDS, help="Run a checkpointing job on spot this long, like 72h.")
@click.option("--check", is_flag=True, help="Exit 1 if throughput is below its history, beyond noise.")
@click.option("--accept", is_flag=True, help="Restart the history of --check from these results.")
@click.option("--no-baseline", is_flag=True, help="Keep these results out of the history of --check.")
@options.repeated_option("--grid", "grids", "KEY=A,B", "Also vary a key, like regions=a,b.")
@click.option("--parallel", metavar="N", type=click.IntRange(1, 32), help="Runs at a time. Default: all.")
@click.option("--detach", is_flag=True, help="Launch and return. `watch --all` finishes the runs.")
@click.option("--dry-run", is_flag=True, help="Check and price every run, and create nothing.")
@options.job_options
@options.unattended_option
@options.yes_option
def bench(
    job: str | None,
    budget: Decimal | None,
    interrupt: bool,
    canary: int | None,
    check: bool,
    accept: bool,
    no_baseline: bool,
    grids: tuple[str, ...],
    parallel: int | None,
    detach: bool,
    dry_run: bool,
    overrides: dict[str, object],
    stack: str | None,
    storage: str | None,
    allow_unattended: bool,
    yes: bool,
) -> int:
    """Measure the same work on each provider and GPU.

    It trains an MLP and a small transformer. If JOB is given, it times the steps that JOB reports instead.
    Ctrl-C tears all runs down. `dayfly compare` ranks the stored results.
    """
    from dayfly.cli.views import sweep
    from dayfly.cli.views.bench import plan_rows, print_results
    from dayfly.stacks.commands.bench import run
    from dayfly.stacks.commands.bench.plan import Request, built_in, plan_bench
    from dayfly.stacks.runs.loop import Lifecycle

    context = click.get_current_context()
    given = {name for one in context.command.params if context.params.get(str(one.name)) for name in one.opts}
    if pair := next(filter(given.issuperset, _EXCLUSIVE), None):
        raise options.clash(*pair)
    if canary is not None and canary < _MIN_CANARY_SECONDS:
        raise UsageError(f"{canary}s is too short to start a job", "Give a time like `72h`.", "--canary")
    with tempfile.TemporaryDirectory(prefix="dayfly-bench-") as empty, waiting("looking for offers"):
        source = built_in(Path(empty)) if job is None else job
        overrides = options.with_env_files(overrides, source)
        history = "restart" if accept else "skip" if no_baseline else None
        plan = plan_bench(
            Request(job, overrides, grids, interrupt, canary, history, detach),
            source,
            name=stack,
            storage=storage,
            parallel=parallel,
            budget=budget,
            allow_unattended=allow_unattended,
            preflight=not dry_run,
            policy=options.flags.policy,
        )
    if dry_run:
        sweep.print_dry_run(plan, False, plan_rows(plan))
        return 0
    say(printable(sweep.plan_text(plan, plan_rows(plan))), err=options.flags.json)
    confirm("Launch it?", yes)
    with sweep.Board(plan, None, options.flags.json) as board:
        outcome = run.run(plan, board, check, run.Detached if detach else Lifecycle)
    print_results(plan, outcome)
    return outcome.exit_code
