"""Builds a comparison from bench results, receipts and the user's questionnaire."""

import collections
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from dayfly.errors import UsageError, suggest
from dayfly.market.cost import MILLION, unit_usd
from dayfly.record.bench import BenchResult, Machine
from dayfly.record.formats import Receipt
from dayfly.report import bench_series
from dayfly.report.attempt_times import attempt_times
from dayfly.report.bench_series import Series, WorkloadResults
from dayfly.report.compare import caveats, scores
from dayfly.report.compare.model import TITLES, Baseline, Comparison, Costs, Criterion, Point, Row, Score
from dayfly.report.compare.suggested_spec import spec_lines
from dayfly.report.reliability import Reliability
from dayfly.spec.questionnaire import Answers


@dataclass(frozen=True)
class Options:
    providers: Sequence[str] = ()  # none: all
    workload: str | None = None
    baseline: str | None = None  # samples a minute, a provider or a row's label
    samples_per_epoch: int | None = None
    weights: Mapping[Criterion, float] = field(default_factory=scores.weights)
    answers: Mapping[str, Answers] = field(default_factory=dict)
    host_options: Mapping[str, str] = field(default_factory=dict)  # see `spec_lines`


def compare(
    results: Sequence[BenchResult], receipts: Sequence[Receipt], reliability: Reliability, options: Options
) -> Comparison:
    weights = dict(options.weights)
    if options.providers:
        results = [one for one in results if one.machine.provider in options.providers]
        reliability = reliability.only(options.providers)
    if not (workloads := bench_series.by_workload(results)):
        hint = "`dayfly bench --provider A,B --gpu X` measures it."
        none = f"There is no measured throughput to compare. {hint}"
        notes = (none, *caveats.left_out(results, None, workloads, ()))
        return Comparison(workload=None, weights=weights, reliability=reliability, notes=notes)
    chosen = bench_series.best_for_comparing(_named(workloads, options.workload))
    named = _labelled(list(chosen.machines.values()))
    baseline = _baseline(named, options.baseline)
    epoch = options.samples_per_epoch or _epoch(chosen)
    scored = _scored(list(named.values()), receipts, reliability, options.answers)
    unknown = {one.criterion for row in scored for one in row if one.value is None}
    counted = tuple(name for name in TITLES if weights[name] and name not in unknown)
    rows = []
    for (label, series), own in zip(named.items(), scored, strict=True):
        machine, speed = series.newest.machine, 60 * series.samples_per_second
        rework = _rework_share(reliability, machine)
        row = Row(
            label=label,
            machine=machine,
            software=series.newest.software,
            samples_per_minute=speed,
            spread=series.spread,
            costs=unit_costs(machine.hourly_usd, speed, baseline.samples_per_minute, rework, epoch),
            scores=own,
            total=scores.total(own, weights, counted) if counted else None,
            total_range=scores.total_range(own, weights),
            history=_history(series),
        )
        rows.append(row)
    rows.sort(key=lambda row: (-(row.total or 0), row.costs.million_samples, row.label))
    primary = fallback = spec = None
    if counted:
        primary = rows[0]
        fallback = next((row for row in rows if row.machine.provider != primary.machine.provider), None)
        spec = spec_lines(primary.machine, fallback.machine if fallback else None, options.host_options)
    return Comparison(
        workload=chosen.name,
        settings=chosen.settings,
        baseline=baseline,
        samples_per_epoch=epoch,
        weights=weights,
        counted=counted,
        rows=tuple(rows),
        primary=primary.label if primary else None,
        fallback=fallback.label if fallback else None,
        spec=spec,
        reliability=reliability,
        notes=(
            *caveats.on_scores(rows, weights, counted),
            *caveats.on_rows(rows),
            *caveats.on_code(chosen),
            *caveats.left_out(results, chosen, workloads, options.providers),
        ),
    )


def unit_costs(
    hourly_usd: Decimal, samples_per_minute: float, baseline: float, rework: float | None, epoch: int | None
) -> Costs:
    """`rework` is the share of work that is redone, and `epoch` the samples in an epoch."""
    sample = hourly_usd / 60 / Decimal(str(samples_per_minute))
    redone = sample * (1 + Decimal(str(rework or 0)))
    minute = Decimal(str(baseline))
    return Costs(
        baseline_minute=unit_usd(sample * minute),
        baseline_minute_with_rework=None if rework is None else unit_usd(redone * minute),
        million_samples=unit_usd(redone * MILLION),
        epoch=None if epoch is None else unit_usd(redone * epoch),
        rework_share=rework,
    )


def _rework_share(past: Reliability, machine: Machine) -> float | None:
    """The share of work that is redone. A few minutes of bench without a failure do not show that it is 0."""
    market = past.of(machine.provider, machine.market)
    is_known = market and (market.failures or market.instance_hours >= scores.DAY_HOURS)
    return past.rework_share(machine.provider, machine.market) if is_known else None


def _named(workloads: list[WorkloadResults], name: str | None) -> list[WorkloadResults]:
    if name is None:
        return workloads
    for spelling in (name, name.lower(), bench_series.OWN + name):
        if found := [one for one in workloads if one.name == spelling]:
            return found
    hint = suggest(name, [one.name for one in workloads])
    raise UsageError(f"no throughput is stored for `{name}`", hint, "--workload")


def _labelled(every: list[Series]) -> dict[str, Series]:
    """Labels each series. If two of the user's own machines share a label, adds their host or device."""
    times = collections.Counter(series.newest.machine.label for series in every)
    found: dict[str, Series] = {}
    for series in every:
        machine = series.newest.machine
        more = (machine.region != machine.provider and machine.region, machine.device)
        parts = (machine.label, *more) if times[machine.label] > 1 else (machine.label,)
        label = ", ".join(part for part in parts if part)
        found[f"{label} ({len(found) + 1})" if label in found else label] = series
    return found


def _baseline(named: Mapping[str, Series], given: str | None) -> Baseline:
    """The baseline for speedups. If several rows match the request, it is the slowest."""
    word = (given or "").strip().lower()
    with contextlib.suppress(ValueError):
        if not 1e-9 < (number := float(word)) < 1e18:
            raise UsageError(f"`{given}` is not a speed", "Give samples a minute, above 0.", "--baseline")
        return Baseline(label=None, samples_per_minute=number)
    meant = [label for label in named if label.lower() == word] or [
        label for label, series in named.items() if word in ("", series.newest.machine.provider)
    ]
    if not meant:
        hint = f"Give samples a minute, with no separators, or one of: {'; '.join(named)}."
        raise UsageError(f"`{given}` is not among the machines that are compared", hint, "--baseline")
    label = min(meant, key=lambda label: named[label].samples_per_second)
    return Baseline(label=label, samples_per_minute=60 * named[label].samples_per_second)


def _epoch(chosen: WorkloadResults) -> int | None:
    readings = (one for series in chosen.machines.values() for one in series.readings)
    told = [one for one in readings if one.workload.samples_per_epoch]
    return max(told, key=lambda one: one.result.at).workload.samples_per_epoch if told else None


def _history(series: Series) -> tuple[Point, ...]:
    counted = series.counted
    return tuple(
        Point(
            run_id=one.result.run_id,
            at=one.result.at,
            samples_per_minute=60 * one.rate.median,
            spread=one.rate.spread,
            hourly_usd=one.result.machine.hourly_usd,
            counted=any(one is other for other in counted),
        )
        for one in series.readings
    )


def _scored(
    every: list[Series], receipts: Sequence[Receipt], past: Reliability, answers: Mapping[str, Answers]
) -> list[tuple[Score, ...]]:
    machines = [series.newest.machine for series in every]
    speeds = [60 * series.samples_per_second for series in every]
    answers = {one.provider: answers[one.provider] for one in machines if one.provider in answers}
    paid = _prices(receipts)

    def steadiness(one: Machine) -> scores.Part:
        gpus = one.gpu_count if one.gpu else 0
        prices = paid[one.provider, one.region, one.instance_type, one.market, gpus]
        return scores.steadiness(prices, past.rework_share(one.provider, one.market))

    columns: dict[Criterion, list[scores.Part]] = {
        "throughput": [scores.throughput(speed, max(speeds)) for speed in speeds],
        "reliability": [scores.reliability(past.of(one.provider, one.market)) for one in machines],
        "availability": [scores.availability(past.regions(one.provider, one.market)) for one in machines],
        "compliance": [scores.answered("compliance", one.provider, answers) for one in machines],
        "integration": [scores.answered("integration", one.provider, answers) for one in machines],
        "predictability": scores.means(
            list(map(steadiness, machines)),
            [scores.answered("contract", one.provider, answers) for one in machines],
        ),
    }
    return [
        tuple(Score(criterion=name, **parts[row]._asdict()) for name, parts in columns.items())
        for row in range(len(every))
    ]


def _prices(receipts: Sequence[Receipt]) -> dict[object, list[Decimal]]:
    """The hourly prices paid for each machine. Some providers use one type name for every GPU count."""
    found: dict[object, list[Decimal]] = collections.defaultdict(list)
    attempts = (attempt for receipt in receipts for attempt in attempt_times(receipt) if attempt.machines)
    for attempt in attempts:
        line, first = attempt.line, attempt.machines[0]
        gpus = first.gpu_count if first.gpu else 0
        found[line.provider, line.region, line.instance_type, line.market, gpus].append(first.hourly_usd)
    return found
