"""How each attempt's paid time was used. The receipt keeps it, so `dayfly cost` reads only receipts."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from dayfly.market import cost
from dayfly.plan.decide import charges_of, priced, seconds_of
from dayfly.record.formats import Activity, End, GpuUse, Usage
from dayfly.record.run_record import Attempt


def usage_of(attempt: Attempt, end: End) -> list[Usage]:
    """A line for each machine, and one for a volume that outlived it. They add up to the attempt's cost."""
    if not end.nodes:
        return _of_machine(attempt, end, _activity(attempt))
    first, found = _activity(attempt.nodes[0]), []
    for one, own_end in zip(attempt.nodes, end.nodes, strict=True):
        # All nodes save together, and start again together.
        seen = _activity(one)
        seen = seen and seen.model_copy(update={"saved_at": first.saved_at if first else None})
        found += _of_machine(one, own_end.model_copy(update={"status": end.status}), seen)
    return found


def gpu_use(attempts: Sequence[Attempt]) -> GpuUse | None:
    """Over all attempts and nodes. Each reading of each GPU counts the same."""
    seen = (_activity(one) for attempt in attempts for one in attempt.nodes or [attempt])
    if not (uses := [activity.gpus for activity in seen if activity and activity.gpus]):
        return None
    means = [(use.mean_utilization_percent, use.readings) for use in uses]
    readings = sum(count for mean, count in means if mean is not None)
    total = sum(mean * count for mean, count in means if mean is not None)
    fullest = max(uses, key=lambda use: -1 if use.peak_memory_bytes is None else use.peak_memory_bytes)
    whole = {
        "mean_utilization_percent": round(total / readings, 1) if readings else None,
        "readings": min(readings, 2**53 - 1),  # the machines report the counts, so they are capped
    }
    return fullest.model_copy(update=whole)


def _activity(attempt: Attempt) -> Activity | None:
    reports = [report for report in (attempt.result, attempt.heartbeat) if report]
    return next((report.activity for report in reports if report.activity), None if reports else Activity())


def _of_machine(attempt: Attempt, end: End, seen: Activity | None) -> list[Usage]:
    offer, whole = priced(attempt, end), sum(charges_of(attempt, end).values(), cost.usd(0))
    found: list[Usage] = []
    if end.machine:
        is_recovery = attempt.request.recovers is not None
        brief = end.model_copy(update={"removed_at": end.ended_at})
        boot, idle, redone = (
            (0, 0, 0) if is_recovery else _unproductive(attempt, end, end.machine.started_at, seen)
        )
        saved: Decimal | None = cost.usd(0)
        if offer.market != "on-demand":
            hours = Decimal(cost.billed_seconds(offer, seconds_of(end))) / cost.HOUR
            listed = offer.on_demand_usd
            saved = None if listed is None else cost.usd((listed - offer.hourly_usd) * hours)
        found.append(
            Usage(
                kind="recovery" if is_recovery else "attempt",
                provider=offer.provider,
                gpu=offer.gpu,
                gpu_count=offer.gpu_count,
                started_at=end.machine.started_at,
                ended_at=end.ended_at,
                usd=sum(charges_of(attempt, brief).values(), cost.usd(0)),
                hourly_usd=cost.usd(offer.hourly_usd),
                boot_seconds=boot,
                idle_seconds=idle,
                redone_seconds=redone,
                spot_saved_usd=saved,
            )
        )
    if rest := whole - sum(one.usd for one in found):
        found.append(
            Usage(
                kind="volume",
                provider=offer.provider,
                gpu=offer.gpu,
                gpu_count=0,
                started_at=end.ended_at if end.machine else attempt.request.created_at,
                ended_at=end.removed_at,
                usd=rest,
                hourly_usd=cost.usd(offer.rates.get("volume", 0)),
                boot_seconds=0,
                idle_seconds=0,
                redone_seconds=0,
                spot_saved_usd=cost.usd(0),
            )
        )
    return found


def _unproductive(
    attempt: Attempt, end: End, start: datetime, seen: Activity | None
) -> tuple[int | None, int | None, int | None]:
    """Seconds of boot, idleness and lost work. The machine's timestamps are clamped to its billed time."""
    if seen is None:
        return None, None, None
    life = max(seconds_of(end), 0)

    def second(at: datetime | None, earliest: int, latest: int) -> int:
        return latest if at is None else min(max(int((at - start).total_seconds()), earliest), latest)

    began = second(seen.began_at, 0, life)
    ended = second(seen.ended_at, began, life)
    unused = min(seen.idle_seconds or 0, ended - began)
    redone = 0
    if end.status == "interrupted" and (attempt.end or attempt.result):  # else it is still at work
        unsaved = ended - (second(seen.saved_at, began, ended) if seen.saved_at else began)
        redone = min(max(unsaved - seen.unsaved_idle_seconds, 0), ended - began - unused)
    is_unmeasured = seen.idle_seconds is None and attempt.request.offer.gpu_count and ended > began
    return began, None if is_unmeasured else unused + life - ended, redone
