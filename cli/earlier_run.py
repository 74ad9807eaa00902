"""What the commands that start from an ended run share: `resume`, `rerun`, and `run` and `up` with --from."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from dayfly.cli import options
from dayfly.cli.terminal import printable, say, waiting

if TYPE_CHECKING:
    from dayfly.record.run_record import RunRecord
    from dayfly.spec.load import Job
    from dayfly.stacks.prepare.plan import Plan
    from dayfly.stacks.reporter import Reporter


def from_options(command: Callable[..., Any]) -> Callable[..., Any]:
    text = "Start on this ended run's newest snapshot."
    return click.option("--from", "from_run", metavar="RUN", help=text)(options.snapshot_option(command))


def plan_of(job: "Job", storage: str | None, run: str | None, snapshot: int | None) -> "Plan":
    from dayfly.stacks.runs.from_run import plan_job

    with waiting("looking for offers"):
        return plan_job(job, storage, run, snapshot, _notes())


def find(
    run: str, storage: str | None, overrides: dict[str, object]
) -> "tuple[RunRecord, dict[str, object]]":
    """The run, torn down if it has ended, and the overrides with those of --env-file."""
    from dayfly.record import revisions
    from dayfly.stacks.runs.earlier import tear_down_if_ended

    old = options.find_run(run, storage)
    tear_down_if_ended(old, _notes())
    return old, options.with_env_files(overrides, revisions.latest(old).spec)


def say_whose_code(old: "RunRecord", plan: "Plan", snapshot: int | None) -> None:
    from dayfly.cli.views import commands
    from dayfly.record import revisions

    run = revisions.latest(old)
    commit = f" (commit {run.git.commit[:12]}{', with changes' if run.git.dirty else ''})" if run.git else ""
    new = run.model_copy(update={key: getattr(plan.contents, key) for key in ("spec", "source", "env_files")})
    again = commands.run(old, commands.name_of(old) if snapshot else None, frozen=new)
    verb, start = ("Resuming", f"snapshot {snapshot}") if snapshot else ("Rerunning", "the start")
    lines = (
        f"{verb} {old.run_id} from {start}",
        f"This runs that run's stored code{commit}, not the folder as it is now.",
        f"For your code as it is now: {again}",
    )
    for line in lines:
        say(printable(line), err=options.flags.json)


def _notes() -> "Reporter":
    from dayfly.stacks.reporter import Reporter

    class Notes(Reporter):
        def note(self, text: str) -> None:
            say(printable(f"dayfly: {text}"), err=True)

    return Notes()
