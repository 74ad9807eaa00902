"""A run's receipt; lists of runs, and of what was reaped."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dayfly.cli.github import step_outputs
from dayfly.cli.options import flags
from dayfly.cli.terminal import say
from dayfly.cli.views.show import answer, counted, table, titled_table
from dayfly.market.cost import format_range, format_usd, usd
from dayfly.record import formats
from dayfly.record.formats import GpuUse, Receipt
from dayfly.spec.units import format_bytes, format_duration

if TYPE_CHECKING:
    from dayfly.stacks.commands.reap import Line

_LISTED_ARTIFACTS = 10


def print_receipt(receipt: Receipt, advice: str | None = None) -> None:
    rows = [("status", receipt.status + (f" ({receipt.reason})" if receipt.reason else ""))]
    rows += [("", line) for line in (receipt.detail or "").splitlines()]
    for attempt in receipt.attempts:
        seconds = ((attempt.ended_at or formats.now()) - attempt.started_at).total_seconds()
        lived = format_duration(max(seconds, 0))
        place = (attempt.provider, attempt.region, attempt.instance_type, attempt.market)
        where = " ".join(dict.fromkeys(place))
        ending = f", {attempt.reason}" if attempt.reason else ""
        if attempt.nodes > 1:
            where += f", {attempt.nodes} nodes"
        rows.append((f"attempt {attempt.number}", f"{where}, id {attempt.instance_id}, {lived}{ending}"))
        if attempt.fault and attempt.fault != receipt.detail:
            rows.append(("", attempt.fault))
    for passed in receipt.passed_over:
        again = f", {passed.times} times" if passed.times > 1 else ""
        rows.append(("passed over", f"{passed.offer}: {passed.reason or 'the create failed'}{again}"))
    items = " + ".join(f"{item.kind} ${format_usd(item.usd)}" for item in receipt.cost.items)
    priced = (
        f"${format_usd(receipt.cost.total_usd)} at ${format_usd(receipt.cost.hourly_usd)} an hour ({items})"
    )
    rows.append(("cost", priced if items else "unknown"))
    if between := receipt.cost_range:
        rows.append(("", f"between ${format_range(between, ' and $')}: not every start or end is known"))
    if receipt.gpus:
        rows.append(("gpus", _gpu_use(receipt.gpus)))
    if receipt.metrics:
        rows.append(("metrics", ", ".join(f"{name} {value:.6g}" for name, value in receipt.metrics.items())))
    for artifact in receipt.artifacts[:_LISTED_ARTIFACTS]:
        digest = (artifact.sha256 or "")[:12]
        rows.append(("artifact", f"{artifact.path}, {format_bytes(artifact.bytes)}, sha256 {digest}"))
    if (more := len(receipt.artifacts) - _LISTED_ARTIFACTS) > 0:
        rows.append(("", f"and {more} more"))
    for one in receipt.snapshots:
        size = f"{counted(one.files, 'file')}, {format_bytes(one.bytes)}"
        about = f"{one.number}: {one.time:%Y-%m-%d %H:%M:%S} UTC, {size}"
        rows.append(("snapshot", f"{about}; in doubt: {one.doubt}" if one.doubt else about))
    for item in receipt.leftovers:
        daily = "" if item.daily_usd is None else f", ${format_usd(item.daily_usd)} a day"
        rows.append(("LEFTOVER", f"{item.provider} {item.kind} {item.id}{daily}: {item.why}"))
    if receipt.git:
        rows.append(("git", receipt.git.commit[:12] + (", with changes" if receipt.git.dirty else "")))
    if receipt.launched_by:
        rows.append(("user", receipt.launched_by))
    rows.append(("record", receipt.record))
    text = f"Receipt {receipt.run_id}\n{table(rows, '  ')}"
    answer(receipt.model_dump(mode="json"), text)
    step_outputs.receipt(receipt, f"{text}\n{advice}" if advice else text)
    if advice:
        say(advice, err=flags.json)


def print_runs(receipts: Sequence[Receipt], if_none: str = "No runs.") -> None:
    rows = [
        {
            "RUN": found.run_id,
            "STATUS": f"{found.status}, LEFTOVERS" if found.leftovers else found.status,
            "PROVIDER": found.attempts[-1].provider if found.attempts else "-",
            "CREATED (UTC)": f"{found.created_at:%Y-%m-%d %H:%M}",
            "USD": _cost(found),
            "REASON": found.reason or "",
        }
        for found in receipts
    ]
    text = titled_table(rows) if rows else if_none
    answer([found.model_dump(mode="json") for found in receipts] if flags.json else None, text)
    step_outputs.report("dayfly: runs", text)


def _cost(receipt: Receipt) -> str:
    return format_range(ends, "-") if (ends := receipt.cost_range) else format_usd(receipt.cost.total_usd)


def print_reaped(lines: Sequence["Line"]) -> None:
    header = ("", "KIND", "ID", "RUN", "PROVIDER", "USD/H", "WHY")
    rows = [
        (
            one.verdict,
            one.kind,
            one.id,
            one.run_id or "-",
            one.provider or "-",
            format_usd(one.hourly_usd),
            one.why,
        )
        for one in lines
    ]
    leaks = usd(sum(line.hourly_usd for line in lines if line.verdict == "would remove"))
    text = table([header, *rows]) if rows else "Nothing to reap."
    total = f"\nReaping would stop ${format_usd(leaks)} an hour." if leaks else ""
    answer([line.model_dump(mode="json") for line in lines], text + total)
    step_outputs.report("dayfly reap", text + total)


def _gpu_use(use: GpuUse) -> str:
    mean, peak = use.mean_utilization_percent, use.peak_memory_bytes
    memory = "unknown" if peak is None else format_bytes(peak)
    memory += f" of {format_bytes(use.memory_bytes)}" if use.memory_bytes and peak is not None else ""
    return f"mean utilization {'unknown' if mean is None else f'{mean:.0f}%'}, peak memory {memory}"
