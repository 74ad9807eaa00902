"""Decides whether a throughput fell by more than noise, against earlier runs of the workload and machine.

A run counts once, by the logarithm of its median: its repeats share a host, and say little of the next one.
The floor is the lower end of Student's prediction interval for one more run. A short history cannot tell its
own noise, so a prior of a few percent counts as two more runs.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from dayfly.record.bench import BenchResult, Repeats, Workload

WINDOW = 20  # runs
FALSE_ALARMS = 0.01  # for one check, over all that it compares
LEAST_DROP = 0.05
_PRIOR_NOISE, _PRIOR_RUNS = 0.03, 2
_MEDIAN_ERROR = math.sqrt(math.pi / 2)  # against the mean's, of normal values
_LIKE = {"provider", "instance_type", "gpu", "gpu_count", "nodes", "device", "threads"}
Outcome = Literal["ok", "slower", "faster", "no_history", "missing"]
Unit = Literal["samples_per_second", "steps_per_second"]


@dataclass(frozen=True)
class Verdict:
    run_id: str
    workload: str
    outcome: Outcome
    unit: Unit
    value: float | None = None
    runs: int = 0
    usual: float | None = None  # the history's geometric mean
    floor: float | None = None
    changed: tuple[str, ...] = ()  # software, since the newest of those runs

    @property
    def fails(self) -> bool:
        return self.outcome in ("slower", "missing")


def check(results: Sequence[BenchResult], stored: Sequence[BenchResult]) -> list[Verdict]:
    """One verdict for each workload of each result. `stored` is oldest first."""
    measured = [(result, workload) for result in results for workload in result.workloads]
    own = {result.run_id for result in results}
    earlier = [one for one in stored if one.run_id not in own and one.baseline and one.status == "succeeded"]
    return [_verdict(result, work, earlier, FALSE_ALARMS / len(measured)) for result, work in measured]


def _verdict(result: BenchResult, workload: Workload, earlier: Sequence[BenchResult], risk: float) -> Verdict:
    unit: Unit = "samples_per_second" if workload.samples_per_second else "steps_per_second"
    if not (rate := getattr(workload, unit)):
        return Verdict(result.run_id, workload.name, "missing", unit)
    history: list[Repeats] = []
    software, machine = result.software, result.machine.model_dump(include=_LIKE)
    for one in earlier:
        same = one.workload(workload.name)
        if not (same and same.settings == workload.settings and getattr(same, unit)):
            continue
        if one.machine.model_dump(include=_LIKE) == machine:
            history = [*([] if one.accepted else history[1 - WINDOW :]), getattr(same, unit)]
            software = one.software
    if not history:
        return Verdict(result.run_id, workload.name, "no_history", unit, rate.median)
    usual, floor = bounds(history, rate, risk)
    changed = tuple(
        f"{name} {software.get(name, 'none')} to {result.software.get(name, 'none')}"
        for name in sorted(software | result.software)
        if software.get(name) != result.software.get(name)
    )
    value = rate.median
    outcome: Outcome = "slower" if value < floor else "faster" if value * floor > usual**2 else "ok"
    return Verdict(result.run_id, workload.name, outcome, unit, value, len(history), usual, floor, changed)


def bounds(history: Sequence[Repeats], new: Repeats, risk: float = FALSE_ALARMS) -> tuple[float, float]:
    """The usual rate, and the floor that an unchanged run falls below with a probability of `risk`."""
    logs = [math.log(run.median) for run in history]
    mean = statistics.fmean(logs)
    freedom = _PRIOR_RUNS + len(logs) - 1
    squares = _PRIOR_RUNS * _PRIOR_NOISE**2 + sum((one - mean) ** 2 for one in logs)
    between = student_t(1 - risk, freedom) * math.sqrt(squares / freedom)
    margin = max(between, _jitter([*history, new], risk)) * math.sqrt(1 + 1 / len(logs))
    usual = math.exp(mean)
    return usual, usual * min(math.exp(-margin), 1 - LEAST_DROP)


def _jitter(runs: Sequence[Repeats], risk: float) -> float:
    """The margin for the spread of repeats. It comes from the median run, so one outlier cannot widen it."""
    errors = [_MEDIAN_ERROR * run.spread / math.sqrt(len(run.values)) for run in runs if run.spread]
    freedom = min(sum(len(run.values) - 1 for run in runs), 30)
    return student_t(1 - risk, freedom) * statistics.median(errors) if errors else 0


def student_t(chance: float, freedom: int) -> float:
    """The quantile for a probability above 0.5, found by bisection on the angle atan(t / sqrt(freedom))."""
    low, high = 0.0, math.pi / 2
    for _ in range(40):
        angle = (low + high) / 2
        low, high = (angle, high) if _within(angle, freedom) < 2 * chance - 1 else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _within(angle: float, freedom: int) -> float:
    """P(|T| < t), which is a finite series for whole degrees of freedom."""
    is_odd = freedom % 2
    total, term = 0.0, math.cos(angle) ** is_odd
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if is_odd else math.sin(angle) * total
