"""Runs a bench, and compares its results with earlier ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dayfly.errors import DayflyError
from dayfly.plan import sweep
from dayfly.plan.sweep import Row
from dayfly.record import bench
from dayfly.record.bench import BenchResult
from dayfly.record.formats import Receipt
from dayfly.record.run_record import RunRecord
from dayfly.record.store import Store
from dayfly.report import bench_regression
from dayfly.report.bench_regression import Verdict
from dayfly.stacks.commands.sweep.plan import SweepPlan
from dayfly.stacks.commands.sweep.run import Sweep, SweepReporter
from dayfly.stacks.reporter import Reporter
from dayfly.stacks.runs.loop import Lifecycle


@dataclass(frozen=True)
class Outcome:
    rows: Sequence[Row]
    results: Sequence[BenchResult] = ()
    verdicts: Sequence[Verdict] | None = None  # None: no check was asked for
    is_complete: bool = True  # false if results or the history could not be read

    @property
    def exit_code(self) -> int:
        fails = not self.is_complete or any(verdict.fails for verdict in self.verdicts or ())
        return sweep.exit_code(self.rows) or int(fails)


class Detached(Lifecycle):
    """Returns as soon as the run has a machine. The run keeps its share of the budget as its own limit."""

    def watch(self) -> Receipt:
        return self.launch()


def run(
    plan: SweepPlan,
    reporter: SweepReporter,
    check: bool = False,
    lifecycle_of: Callable[[RunRecord, Reporter], Lifecycle] = Lifecycle,
) -> Outcome:
    rows, first = Sweep(plan, reporter, lifecycle_of).run(), plan.points[0].plan
    if first.spec.bench.kind == "canary":
        return Outcome(rows)
    store, results = Store(first.storage), []
    try:
        for row in rows:
            if row.run_id and (result := bench.read(store, bench.key_of(row.run_id))):
                results.append(result)
        results, verdicts = _checked(store, results, reporter) if check else (results, None)
    except DayflyError as error:  # the rows must still be shown, as one may name something that bills
        reporter.note(str(error))
        return Outcome(rows, results, () if check else None, is_complete=False)
    measured = {result.run_id for result in results}
    is_complete = all(row.run_id in measured for row in rows if row.status == "succeeded")
    return Outcome(rows, results, verdicts, is_complete)


def _checked(
    store: Store, results: Sequence[BenchResult], reporter: Reporter
) -> tuple[list[BenchResult], list[Verdict]]:
    """A run that fails is kept out of the history, or a regression would soon pass for noise."""
    stored = bench.results(store, lambda error: reporter.note(f"skipped {error}"))
    verdicts = bench_regression.check([result for result in results if result.status == "succeeded"], stored)
    failed = {verdict.run_id for verdict in verdicts if verdict.fails}
    updated = [one.model_copy(update={"baseline": False}) if one.run_id in failed else one for one in results]
    for result in updated:
        if result.run_id in failed:
            bench.write(store, result)
    return updated, verdicts
