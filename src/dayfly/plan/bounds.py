"""The shortest and the longest time for which an attempt can have been billed, from what was seen of it."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal

from dayfly.market.cost import GB
from dayfly.plan.attempt_end import BOOT_LIMIT, MachineStatus, machine_of
from dayfly.record.formats import AttemptRequest, End, Heartbeat, MachineInfo, Seen
from dayfly.record.run_record import Attempt

_SELF_REMOVAL_TIME = timedelta(minutes=1)  # from its deadline, for a machine to end its own bill
_UNREPORTED_BYTES = GB  # the most that the agent is taken to send between two heartbeats


def seen_in(
    request: AttemptRequest, observed: MachineStatus | None, asked_at: datetime, answered_at: datetime
) -> Seen:
    """What one answer of the provider proves. It was true at some moment between the two times."""
    if observed is None:
        return Seen(stopped_by=answered_at, gone_by=answered_at)
    machine, ended_at = machine_of(Attempt(request), observed), observed.ended_at
    if observed.state == "pending":
        return Seen()
    if observed.state == "running" or (observed.state == "stopped" and machine and not ended_at):
        return Seen(machine=machine, at=asked_at)
    is_gone = observed.state == "gone"
    return Seen(
        machine=machine,
        at=None if observed.end_is_exact else ended_at,
        ended_at=ended_at if observed.end_is_exact else None,
        stopped_by=answered_at,
        left_at=None if is_gone else asked_at,
        gone_by=answered_at if is_gone else None,
    )


def merged(*each: Seen) -> Seen:
    """An absence counts only if nothing was seen after it, since a create can succeed late."""
    machine = next((one.machine for one in reversed(each) if one.machine), None)
    at, left_at = _last(one.at for one in each), _last(one.left_at for one in each)
    alive_at = _last([at, machine.started_at if machine else None])
    return Seen(
        machine=machine,
        started_by=_first(one.started_by for one in each),
        at=at,
        ended_at=_last(one.ended_at for one in each),
        stopped_by=_first((one.stopped_by for one in each), since=alive_at),
        left_at=left_at,
        gone_by=_first((one.gone_by for one in each), since=_last([alive_at, left_at])),
    )


def bounded(attempt: Attempt, end: End, seen: Seen, now: datetime) -> End:
    """One machine's end, with the bounds that the evidence sets, and with its times moved inside them."""
    request, result = attempt.request, attempt.result
    machine = _best_known(end.machine, seen.machine)
    start = machine.started_at if machine else request.created_at
    earliest, latest = _end_between(attempt, start, seen, now)
    gone_by = seen.gone_by
    if gone_by and result and not (result.keep_volume or seen.left_at):
        gone_by = latest  # the machine took its volume with it
    bounds = Seen(
        started_by=seen.started_by,
        at=earliest,
        ended_at=seen.ended_at,
        stopped_by=latest,
        left_at=seen.left_at,
        gone_by=gone_by,
    )
    if machine is None:
        unseen = max(_seconds(latest - start), 1)
        return end.model_copy(update={"seen": bounds, "unseen_seconds": _if_paid(request, unseen)})
    ended_at = _within(end.ended_at, earliest, latest)
    removed_at = _within(end.removed_at, max(ended_at, seen.left_at or ended_at), gone_by or now)
    times = {"machine": machine, "ended_at": ended_at, "removed_at": removed_at, "seen": bounds}
    return end.model_copy(update=times | {"unseen_seconds": _if_paid(request, _seconds(latest - ended_at))})


def longest(attempt: Attempt, end: End) -> tuple[Attempt, End]:
    """The attempt as it was if it cost the most that it can have."""
    if end.nodes:
        return _of_nodes(attempt, end, map(longest, attempt.nodes, end.nodes))
    request, unseen = attempt.request, timedelta(seconds=end.unseen_seconds)
    gone_by = max(end.removed_at, (end.seen and end.seen.gone_by) or end.removed_at)
    if end.machine is None and not unseen:
        return attempt, end.model_copy(update={"removed_at": gone_by})
    machine = end.machine or MachineInfo(instance_id=request.name, started_at=request.created_at)
    ended_at = (end.ended_at if end.machine else machine.started_at) + unseen
    if end.recreated:  # each machine is billed for the provider's minimum
        ended_at += timedelta(seconds=request.offer.minimum_seconds * (end.recreated + 1))
    # Some providers make the volume before the machine, and do not report when.
    head_start = (
        timedelta(0) if request.offer.queues or not end.seen else machine.started_at - request.created_at
    )
    removed_at = max(gone_by, ended_at) + max(head_start, timedelta(0))
    if end.seen and not attempt.result and (beat := attempt.heartbeat):
        attempt = replace(attempt, heartbeat=_with_unreported_bytes(beat))
    times = {"machine": machine, "ended_at": ended_at, "removed_at": removed_at, "unseen_seconds": 0}
    return attempt, end.model_copy(update=times)


def shortest(attempt: Attempt, end: End) -> tuple[Attempt, End]:
    """The attempt as it was if it cost the least that it can have."""
    if end.nodes:
        return _of_nodes(attempt, end, map(shortest, attempt.nodes, end.nodes))
    if end.seen is None:
        return attempt, end
    if end.machine is None:  # its volume, if any, was made at some time during the launch
        removed_at = (end.seen.left_at or end.removed_at) - BOOT_LIMIT
        has_billed = end.lone_volume and removed_at > attempt.request.created_at
        return attempt, end.model_copy(update={"removed_at": removed_at, "lone_volume": has_billed})
    report, ended_at, start = attempt.result or attempt.heartbeat, end.seen.at, end.machine.started_at
    assert ended_at
    began_at = report.activity.began_at if report and report.activity else None
    if not end.machine.start_is_exact:
        start = _within(end.seen.started_by or began_at or ended_at, start, ended_at)
    if end.recreated:  # nobody knows how much of the time between was billed
        start = ended_at
    if attempt.heartbeat and attempt.heartbeat.phase == "staging" and not began_at:
        attempt = replace(attempt, heartbeat=None)  # its inputs may not have been sent
    if attempt.request.recovers is not None:  # the size of a kept volume's copy is only known at its most
        offer = attempt.request.offer.model_copy(update={"staging_usd": Decimal(0)})
        attempt = replace(attempt, request=attempt.request.model_copy(update={"offer": offer}))
    machine = end.machine.model_copy(update={"started_at": start})
    times = {"machine": machine, "ended_at": ended_at, "removed_at": _last([ended_at, end.seen.left_at])}
    return attempt, end.model_copy(update=times)


def _end_between(attempt: Attempt, start: datetime, seen: Seen, now: datetime) -> tuple[datetime, datetime]:
    if seen.ended_at:
        reported = _within(seen.ended_at.replace(microsecond=0), start, now)
        return reported, reported
    beat, result = attempt.heartbeat, attempt.result
    signs = [seen.at, beat.at if beat else None, result.finished_at if result else None]
    latest = max(seen.stopped_by or now, start)
    earliest = _within(_last(signs) or start, start, latest).replace(microsecond=0)
    lag = timedelta(seconds=attempt.request.offer.stop_lag_seconds)
    overdue = attempt.request.deadline + lag + _SELF_REMOVAL_TIME
    if attempt.request.offer.ends_itself and earliest <= overdue:  # otherwise the deadline has failed
        latest = min(latest, overdue)
    return earliest, latest


def _best_known(recorded: MachineInfo | None, seen: MachineInfo | None) -> MachineInfo | None:
    if recorded and seen and seen.start_is_exact and not recorded.start_is_exact:
        return seen.model_copy(update={"rates": seen.rates or recorded.rates})
    return recorded or seen


def _with_unreported_bytes(beat: Heartbeat) -> Heartbeat:
    is_uploading = beat.holds_files or beat.phase == "saving"
    return (
        beat.model_copy(update={"sent_bytes": beat.sent_bytes + _UNREPORTED_BYTES}) if is_uploading else beat
    )


def _of_nodes(attempt: Attempt, end: End, each: Iterable[tuple[Attempt, End]]) -> tuple[Attempt, End]:
    attempts, ends = zip(*each, strict=True)
    return replace(attempt, nodes=attempts), end.model_copy(update={"nodes": ends})


def _if_paid(request: AttemptRequest, seconds: int) -> int:
    """A free machine has no bill to doubt, so a crash that nobody saw does not use up its time limit."""
    return seconds if request.offer.hourly_usd else 0


def _seconds(span: timedelta) -> int:
    return int(span.total_seconds())


def _within(at: datetime, earliest: datetime, latest: datetime) -> datetime:
    return max(min(at, latest), earliest)


def _first(times: Iterable[datetime | None], since: datetime | None = None) -> datetime | None:
    return min((at for at in times if at and at >= (since or at)), default=None)


def _last(times: Iterable[datetime | None]) -> datetime | None:
    return max(filter(None, times), default=None)
