"""What a bench shows: a column of figures for each run, why any is missing, and the check's verdicts."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import TypeVar

from dayfly.cli.github import step_outputs
from dayfly.cli.options import flags
from dayfly.cli.terminal import printable, say
from dayfly.cli.views import reliability, show, sweep
from dayfly.errors import DayflyError
from dayfly.market.cost import format_usd
from dayfly.plan.sweep import Row
from dayfly.record.bench import BenchResult, Repeats
from dayfly.record.formats import FINAL
from dayfly.record.store import Store
from dayfly.report.bench_regression import Verdict
from dayfly.report.compare.scores import figure
from dayfly.spec.units import format_bytes, format_duration
from dayfly.stacks import history
from dayfly.stacks.commands.bench.run import Outcome
from dayfly.stacks.commands.sweep.plan import SweepPlan
from dayfly.stacks.prepare import past_runs

T = TypeVar("T")
MISSING = "missing"
_TITLES = {
    "steps_per_second": "steps/s",
    "samples_per_second": "samples/s",
    "gpu_utilization_percent": "GPU utilization",
    "peak_memory_bytes": "peak GPU memory",
    "all_reduce": "all-reduce",
    "first_step_seconds": "time to first step",
}
_SHARED = ("python", "torch", "cuda", "rocm", "nccl", "packages", "image")  # the provider picks the driver


def plan_rows(plan: SweepPlan) -> list[tuple[str, str]]:
    """The rows that a bench adds to a sweep's plan."""
    spec = plan.points[0].plan.spec
    settings, longest = spec.bench, format_duration(spec.limits.duration)
    if settings.kind == "canary":
        saving = f"a job that saves every {format_duration(settings.saves_every)}"
        work = f"{saving if spec.is_built_in_bench else spec.name}, for {longest} of machine time"
        whole = sum(point.claim.most + point.claim.margin for point in plan.points)
        rows = [("canary", work)]
        if plan.budget and plan.budget < whole:
            needed = format_usd(Decimal(whole), "up")
            rows.append(("note", f"--budget may end it sooner: the full time needs a budget of ${needed}"))
        return rows
    work = f"{spec.name}, for {format_duration(settings.duration)} after {settings.warmup} steps"
    if spec.is_built_in_bench:
        work = f"{' and '.join(settings.workloads)}, {settings.repeats} times"
    if settings.kind == "interrupt":
        work += ", then a forced reclaim"
    return [("work", f"{work}; at most {longest} of machine time a run")]


def print_results(plan: SweepPlan, outcome: Outcome) -> None:
    rows, kind = outcome.rows, plan.points[0].plan.spec.bench.kind
    results = {result.run_id: result for result in outcome.results}
    parts = [f"Bench {plan.name}\n{_table(plan, rows, results)}", "\n".join(_remarks(outcome.results))]
    document = sweep.document_header(plan) | {
        "kind": kind,
        "total_usd": str(sweep.total_usd(rows)),
        "runs": [_run(row, results.get(row.run_id or "")) for row in rows],
        "check": None if outcome.verdicts is None else list(map(dataclasses.asdict, outcome.verdicts)),
    }
    if kind == "canary":
        document["reliability"], text = _reliability(plan)
        parts.append(text)
    if outcome.verdicts is not None:
        parts.append("\n".join(["Check", *(f"  {line}" for line in _check(outcome.verdicts))]))
    text, closing = "\n\n".join(filter(None, parts)), sweep.summary(plan, rows)
    step_outputs.report("dayfly bench", f"{text}\n{closing}")
    show.answer(document, f"{text}\n")
    lines = [f"{closing} {sweep.COST_NOTICE}", *sweep.trouble_advice(rows)]
    if any(row.receipt and row.status not in (*FINAL, "unknown") for row in rows):
        lines.append("Relaunch and finish the runs: dayfly watch --all; or from cron, with --once")
    elif any(result.status == "succeeded" for result in outcome.results):
        lines.append("Rank all stored results by cost: dayfly compare")
    for line in lines:
        say(printable(line), err=flags.json)


def _run(row: Row, result: BenchResult | None) -> dict[str, object]:
    return {
        "values": dict(row.values),
        "run_id": row.run_id,
        "status": row.status,
        "reason": row.reason,
        "usd": str(row.usd),
        "result": result and result.model_dump(mode="json"),
        "receipt": row.receipt and row.receipt.model_dump(mode="json"),
    }


def _reliability(plan: SweepPlan) -> tuple[object, str]:
    """The reliability of the canary and all earlier runs in its store, as JSON and as text."""
    try:
        past = history.read([Store(plan.points[0].plan.storage)], show.Notes())
        found = past_runs.reliability_of(past.runs)
    except DayflyError as error:  # the runs must still be shown
        return None, f"The records could not be read: {error.what}"
    return found.model_dump(mode="json"), reliability.text(found)


def _table(plan: SweepPlan, rows: Sequence[Row], results: dict[str, BenchResult]) -> str:
    columns = []
    for point, row in zip(plan.points, rows, strict=True):
        result = results.get(row.run_id or "")
        head = {"run": row.run_id or point.name, **row.values, "status": sweep.status_of(row)}
        if row.receipt:
            head |= {"attempts": str(len(row.receipt.attempts)), "cost": f"${format_usd(row.usd)}"}
        columns.append(head | (dict(_figures(result)) if result else {}))
    titles = dict.fromkeys(title for column in sorted(columns, key=len, reverse=True) for title in column)
    return show.table([(title, *(one.get(title, MISSING) for one in columns)) for title in titles], "  ")


def _figures(result: BenchResult) -> Iterator[tuple[str, str]]:
    machine, reduced, recovery = result.machine, result.all_reduce, result.recovery
    yield "machine", machine.label
    yield "region", machine.region
    yield "device", machine.device or MISSING
    yield "price", f"${format_usd(machine.hourly_usd)} an hour"
    for one in result.workloads:
        yield f"{one.name} steps/s", _repeats(one.steps_per_second, figure)
        yield f"{one.name} samples/s", _repeats(one.samples_per_second, figure)
        yield f"{one.name} GPU utilization", _shown(one.gpu_utilization_percent, "{:.0f}%".format)
        yield f"{one.name} peak GPU memory", _shown(one.peak_memory_bytes, format_bytes)
    yield "all-reduce", _shown(reduced, lambda one: f"{one.backend}, {one.ranks} ranks")
    latency = reduced.latency_seconds if reduced else None
    yield "all-reduce latency", _repeats(latency, lambda seconds: f"{seconds * 1e6:,.0f} us")
    yield "all-reduce bandwidth", _repeats(reduced.bus_bytes_per_second if reduced else None, _rate)
    for name, moved in (("disk", result.disk), ("store", result.store)):
        yield f"{name} write", _repeats(moved.write_bytes_per_second if moved else None, _rate)
        yield f"{name} read", _repeats(moved.read_bytes_per_second if moved else None, _rate)
    yield "time to first step", _shown(result.first_step_seconds, _seconds)
    yield "time to recover", _shown(recovery.seconds if recovery else None, _seconds)
    steps = _shown(recovery.lost_steps if recovery else None, lambda count: show.counted(count, "step"))
    lost = recovery.lost_seconds if recovery else None
    yield "work lost", _shown(lost, lambda seconds: f"{_seconds(seconds)}, {steps}")
    yield from sorted(result.software.items())


def _remarks(results: Sequence[BenchResult]) -> Iterator[str]:
    if results:
        yield "Rates are medians, +- the standard deviation of their repeats."
    runs = collections.defaultdict(list)
    for result in results:
        by_reason = collections.defaultdict(list)
        for name, why in result.missing.items():
            by_reason[why].append(_TITLES.get(name, name))
        for why, titles in by_reason.items():
            runs[", ".join(titles), " ".join(why.split())].append(result.run_id)
    for (what, why), ids in runs.items():
        yield f"Missing{'' if len(ids) == len(results) else ' in ' + ', '.join(ids)}: {what}: {why}."
    known = [result.software for result in results if "python" in result.software]
    if unlike := [name for name in _SHARED if len({software.get(name) for software in known}) > 1]:
        yield f"WARNING: the runs differ in {', '.join(unlike)}, and that may be part of any gap."


def _check(verdicts: Sequence[Verdict]) -> Iterator[str]:
    if not verdicts:
        yield "FAILED: there is no throughput to check"
    for one in verdicts:
        subject, unit = f"{one.run_id} {one.workload}", _TITLES[one.unit]
        if one.value is None:
            yield f"FAILED: {subject}: its throughput is missing"
        elif one.usual is None or one.floor is None:
            yield f"unchecked: {subject}: {figure(one.value)} {unit}; no earlier result is like it"
        else:
            word = {"slower": "SLOWER", "faster": "faster"}.get(one.outcome, "ok")
            usual = f"{figure(one.usual)} in {show.counted(one.runs, 'run')}"
            changed = f"; changed: {', '.join(one.changed)}" if one.changed else ""
            yield (
                f"{word}: {subject}: {figure(one.value)} {unit}, {one.value / one.usual - 1:+.1%} "
                f"on {usual}; noise reaches down to {figure(one.floor)}{changed}"
            )
    if any(one.outcome in ("slower", "faster") for one in verdicts):
        yield "If the change is intended, run this again with --accept instead of --check."


def _shown(value: T | None, text: Callable[[T], str]) -> str:
    return MISSING if value is None else text(value)


def _repeats(repeats: Repeats | None, text: Callable[[float], str]) -> str:
    if repeats is None:
        return MISSING
    return text(repeats.median) + (", once" if repeats.spread is None else f" +-{repeats.spread:.1%}")


def _rate(value: float) -> str:
    return f"{format_bytes(value)}/s"


def _seconds(value: float) -> str:
    return f"{value:.1f} s"
