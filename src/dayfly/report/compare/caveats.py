"""What a reader must know before trusting a comparison."""

import collections
from collections.abc import Iterator, Mapping, Sequence

from dayfly.record.bench import BenchResult
from dayfly.report.bench_series import OWN, WorkloadResults, settings_of
from dayfly.report.compare.model import TITLES, Criterion, Row

_LISTED = 5


def on_scores(
    rows: list[Row], weights: Mapping[Criterion, float], counted: Sequence[Criterion]
) -> Iterator[str]:
    if not counted:
        yield "No score that has weight is known for every machine, so there is no total and no primary."
        return
    if left := [title for name, title in TITLES.items() if weights[name] and name not in counted]:
        share = sum(weights[name] for name in counted)
        yield f"The totals rest on {share:.0%} of the weights. Unknown for some or all: {', '.join(left)}."
    yield from _held_back(rows, weights)
    first, *others = rows
    if rivals := [row.label for row in others if left and row.total_range[1] > first.total_range[0]]:
        yield f"With the scores that are left out, another could come first: {_some(rivals)}."
    if all(row.machine.provider == first.machine.provider for row in others):
        yield "There is no fallback, as only one provider has results for this workload."
    cheapest = min(rows, key=lambda row: row.costs.million_samples)
    if cheapest is not first:
        yield f"The price level is in no score. The cheapest per sample is {cheapest.label}."


def _held_back(rows: list[Row], weights: Mapping[Criterion, float]) -> Iterator[str]:
    lacking = collections.defaultdict(list)
    for name, title in TITLES.items():
        bare = [row.label for row in rows for one in row.scores if (one.criterion, one.value) == (name, None)]
        if weights[name] and 0 < len(bare) < len(rows):
            lacking[_some(bare)].append(title)
    for labels, titles in lacking.items():
        yield f"No total counts {', '.join(titles)}, as evidence is missing only for: {labels}."


def on_rows(rows: list[Row]) -> Iterator[str]:
    if free := [row.label for row in rows if not row.machine.hourly_usd]:
        yield f"Booked at $0 an hour: {_some(free)}. `options.PROVIDER.rate` gives your own machine a price."
    if bare := [row.label for row in rows if row.costs.rework_share is None]:
        yield f"Rework is unknown, and so not in the costs, for: {_some(bare)}."
    versions: dict[str, set[str]] = collections.defaultdict(set)
    for name, version in (item for row in rows for item in row.software.items()):
        versions[name].add(version)
    mixed = [f"{name} {' and '.join(sorted(found))}" for name, found in versions.items() if len(found) > 1]
    if mixed:
        yield f"The software differs between machines: {_some(mixed)}."


def on_code(chosen: WorkloadResults) -> Iterator[str]:
    """Warns if the results come from different commits, since equal settings do not mean equal code."""
    commits = {one.result.commit for series in chosen.machines.values() for one in series.counted}
    if chosen.name.startswith(OWN) and len(commits) > 1:
        names = sorted((commit or "unknown")[:12] for commit in commits)
        yield f"The job's code differs between the results that count. Commits: {_some(names)}."


def left_out(
    results: Sequence[BenchResult],
    chosen: WorkloadResults | None,
    workloads: list[WorkloadResults],
    providers: Sequence[str],
) -> Iterator[str]:
    compared = [series.newest.machine for series in chosen.machines.values()] if chosen else []
    labels = {one.label for one in compared}
    why = dict.fromkeys(sorted(set(providers) - {one.machine.provider for one in results}), "no results")
    unlike: list[str] = []
    for result in sorted(results, key=lambda one: one.at):
        own = result.workload(chosen.name) if chosen else next(iter(result.workloads), None)
        if result.status != "succeeded":
            reason = f"its run ended as {result.reason or result.status}"
        elif own and chosen and own.samples_per_second:
            changed = settings_of(result, own).items() ^ chosen.settings.items()
            reason = f"ran with another {', '.join(sorted({key for key, _ in changed}))}"
            if changed and result.machine.label in labels:
                unlike.append(f"{result.run_id} ({reason})")
        else:
            reason = "reported no samples" if own else "did not run this workload"
        if result.machine.label not in labels:
            why[result.machine.label] = reason
    if why:
        yield f"Not compared: {_some([f'{label} ({reason})' for label, reason in why.items()])}."
    if unlike:
        yield f"Results of these machines that do not count: {_some(unlike[::-1])}."
    if chosen and (others := sorted({one.name for one in workloads} - {chosen.name})):
        yield f"--workload shows another: {_some(others)}."


def _some(items: Sequence[str]) -> str:
    listed = "; ".join(items[:_LISTED])
    return f"{listed}; and {len(items) - _LISTED} more" if len(items) > _LISTED else listed
