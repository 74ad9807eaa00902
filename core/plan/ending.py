"""Whether a try is over, and how, from the record and from what the provider reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal

from dayfly.market.cost import usd
from dayfly.record.formats import End, MachineNote, Reason
from dayfly.record.nodes import gravest
from dayfly.record.run_record import Try

BOOT_LIMIT = timedelta(minutes=20)
SILENCE_LIMIT = timedelta(minutes=30)
_FOLLOW_LIMIT = timedelta(minutes=3)  # of silence from a node, once the job has failed on another
_ROUNDING_USD = Decimal("0.001")


@dataclass(frozen=True)
class Sighting:
    """A provider's word on one of our machines."""

    id: str
    name: str
    state: Literal["pending", "running", "stopped", "kept", "gone"]
    """`pending` is queued and unbilled. `stopped` runs no more, but something of it (perhaps only the
    volume) is still there. `kept` is a volume that holds unsaved outputs. `gone` bills nothing."""
    started_at: datetime | None = None
    """When its bill began; None if it never did, or if only its volume is left."""
    ended_at: datetime | None = None
    """When the bill for compute ended; None while it runs on, as for a stopped machine on some clouds."""
    cause: Literal["reclaimed", "deadline", "itself", "broken"] | None = None
    detail: str | None = None
    address: str | None = None
    port: int = 22
    rates: dict[str, Decimal] | None = None
    """What it really costs an hour, by kind, where the provider says so. It may differ from the offer."""
    volume: str | None = None
    """What the provider calls a kept volume."""
    unmarked: bool = False
    """It stopped by itself, and may have wanted its volume kept but had no way to mark it."""
    nodes: tuple["Sighting | None", ...] = ()
    """Providers leave it empty; see `components/nodes.py`."""


def by_node(attempt: Try, sighting: Sighting | None) -> list[tuple[Try, Sighting | None]]:
    """Each machine of the try, with the word on it."""
    if not attempt.nodes:
        return [(attempt, sighting)]
    return [(one, sighting.nodes[node] if sighting else None) for node, one in enumerate(attempt.nodes)]


def machine_of(attempt: Try, sighting: Sighting | None) -> MachineNote | None:
    if attempt.end and attempt.end.machine:
        return attempt.end.machine
    note = _noted(attempt, sighting)
    quoted = attempt.intent.offer.rates
    if note and not note.rates and sighting and sighting.rates and quoted | sighting.rates != quoted:
        return note.model_copy(update={"rates": sighting.rates})
    return note


def _noted(attempt: Try, sighting: Sighting | None) -> MachineNote | None:
    if attempt.machine:
        return attempt.machine
    if sighting and sighting.started_at:
        return MachineNote(instance_id=sighting.id, started_at=sighting.started_at.replace(microsecond=0))
    if attempt.heartbeat or attempt.result:  # it ran and went before any launcher saw it
        return MachineNote(instance_id=attempt.intent.name, started_at=attempt.intent.created_at)
    return None


def is_over(attempt: Try, sighting: Sighting | None, now: datetime) -> bool:
    if attempt.nodes and not (attempt.end or attempt.result):
        return _has_lost_a_node(attempt, sighting, now)
    if attempt.end or attempt.result or sighting is None or sighting.state not in ("pending", "running"):
        return True
    if attempt.given_up or _too_dear(attempt, sighting) or is_silent(attempt, now):
        return True
    if sighting.state == "pending":
        return now > attempt.intent.start_by + timedelta(minutes=2)
    # The slack leaves the machine, which goes by the store's clock, the first word.
    return now > attempt.intent.deadline + timedelta(minutes=1) or _boot_overdue(attempt, sighting, now)


def _has_lost_a_node(attempt: Try, sighting: Sighting | None, now: datetime) -> bool:
    """A node that has stored its result may go. The others end by themselves, unless one is unwell."""
    results = [one.result for one in attempt.nodes if one.result]
    if any(result.status == "interrupted" for result in results):
        return True
    failed_at = min((result.finished_at for result in results if result.status == "failed"), default=now)
    return any(
        is_over(one, seen, now) or (one.heartbeat and now > max(failed_at, one.heartbeat.at) + _FOLLOW_LIMIT)
        for one, seen in by_node(attempt, sighting)
        if not one.result
    )


def is_silent(attempt: Try, now: datetime) -> bool:
    return attempt.heartbeat is not None and now > attempt.heartbeat.at + SILENCE_LIMIT


def holds_outputs(attempt: Try, sighting: Sighting) -> bool:
    """Whether its volume must outlive the machine, where the provider can do that."""
    if attempt.nodes:
        return any(seen and holds_outputs(one, seen) for one, seen in by_node(attempt, sighting))
    if attempt.intent.recovers is not None or sighting.state == "kept":
        return attempt.intent.recovers is None
    if attempt.result:
        return attempt.result.keep_volume
    if attempt.heartbeat is None or sighting.cause == "reclaimed":
        return False
    is_at_work = attempt.heartbeat.holds_files or attempt.heartbeat.phase == "saving"
    return sighting.unmarked or (sighting.state == "running" and is_at_work)


def leaves_volume(attempt: Try, sighting: Sighting | None, now: datetime) -> bool:
    """Whether it is over, and a machine that has stopped has left outputs on its volume."""
    return is_over(attempt, sighting, now) and any(
        seen and (seen.state == "kept" or seen.unmarked) and holds_outputs(one, seen)
        for one, seen in by_node(attempt, sighting)
    )


def joined(attempt: Try, ends: Sequence[End]) -> End:
    """The end of a try, from those of its nodes. One that did not get them all is no attempt."""
    if len(ends) == 1:
        return ends[0]
    machines = [end.machine for end in ends if end.machine]
    whole: dict[str, object] = {
        "ended_at": max(end.ended_at for end in ends),
        "removed_at": max(end.removed_at for end in ends),
        "unseen_seconds": max(end.unseen_seconds for end in ends),
        "volume_kept": any(end.volume_kept for end in ends),
        "nodes": tuple(ends),
    }
    if attempt.end:  # a create that landed late has run nothing
        is_same = tuple(ends) == attempt.end.nodes or attempt.end.untouched
        return attempt.end if is_same else attempt.end.model_copy(update=whole)
    cause = gravest(ends)
    if len(machines) == len(ends):
        start = min(machine.started_at for machine in machines)
        whole["machine"] = MachineNote(instance_id=machines[0].instance_id, started_at=start)
    else:
        whole["machine"] = None
        if cause.reason != "upload_failed":
            cause = gravest([end for end in ends if end.machine is None])
    node = ends.index(cause)
    if cause.machine and cause.reason and not attempt.nodes[node].result:
        whole["detail"] = f"node {node}: {cause.detail or cause.reason.replace('_', ' ')}"
    return cause.model_copy(update=whole | {"lone_volume": False})


def conclude(
    attempt: Try,
    sighting: Sighting | None,
    now: datetime,
    cancelled: bool = False,
    seen_alive: datetime | None = None,
) -> End:
    """The end of a try, if whatever is left of its machine goes now."""
    if attempt.nodes:
        return joined(attempt, [conclude(*one, now, cancelled) for one in by_node(attempt, sighting)])
    something_left = sighting is not None and sighting.state != "gone"
    lone_volume = sighting is not None and sighting.state == "stopped" and not sighting.started_at
    if sighting and lone_volume:
        # Only a volume, which says nothing about when its machine went.
        sighting = replace(sighting, state="gone", ended_at=None) if sighting.cause else None
    machine = machine_of(attempt, sighting)
    if attempt.end and attempt.end.machine == machine:
        return attempt.end
    if machine is None:
        unborn = End(status="abandoned", machine=None, ended_at=now, removed_at=now, lone_volume=lone_volume)
        if sighting and not cancelled:  # it waited in the provider's queue in vain
            refusal = {"status": "refused", "reason": "capacity_unavailable", "detail": sighting.detail}
            return unborn.model_copy(update=refusal)
        return unborn
    signs = filter(
        None, [_ended_at(attempt, sighting, now), None if sighting and sighting.ended_at else seen_alive]
    )
    ended_at = max(min(max(signs, default=machine.started_at), now), machine.started_at)
    removed_at = max(now, ended_at) if something_left else ended_at
    times: dict[str, object] = {
        "machine": machine,
        "ended_at": ended_at.replace(microsecond=0),
        "removed_at": removed_at,
    }
    if attempt.end and not attempt.result:  # its create landed after the try was given up
        return attempt.end.model_copy(update=times)
    if not ((sighting and sighting.ended_at) or something_left or attempt.heartbeat or attempt.result):
        latest = min(now, attempt.intent.deadline, machine.started_at + BOOT_LIMIT)
        times["unseen_seconds"] = max(int((latest - ended_at).total_seconds()), 0)
    result, kept = attempt.result, sighting is not None and sighting.state == "kept"
    dear = sighting and not kept and not cancelled and _too_dear(attempt, sighting)
    if dear and (result is None or result.status == "interrupted"):
        return End.model_validate(times | {"status": "interrupted", "reason": "price_limit", "detail": dear})
    if result and not (kept and result.status == "interrupted"):
        return End.model_validate(times | result.model_dump(include={"status", "reason", "detail"}))
    status, reason = _without_result(attempt, sighting, ended_at, cancelled)
    detail = sighting.detail if sighting else None
    return End.model_validate(times | {"status": status, "reason": reason, "detail": detail})


def _ended_at(attempt: Try, sighting: Sighting | None, now: datetime) -> datetime | None:
    if sighting and (sighting.ended_at or sighting.state not in ("gone", "kept")):
        return sighting.ended_at or now
    # It went unseen, so its last sign of life has to do.
    signs = [attempt.result.finished_at] if attempt.result else []
    return max([*signs, attempt.heartbeat.at] if attempt.heartbeat else signs, default=None)


def _without_result(
    attempt: Try, sighting: Sighting | None, ended_at: datetime, cancelled: bool
) -> tuple[str, Reason | None]:
    intent, cause = attempt.intent, sighting.cause if sighting else None
    if sighting and sighting.state == "kept":
        return "failed", "upload_failed"
    if cause == "reclaimed":
        return "interrupted", "provider_reclaimed"
    if cause == "deadline" or ended_at >= intent.start_by + timedelta(seconds=intent.work_seconds):
        return "failed", intent.limit
    if cause == "itself" and not attempt.heartbeat and not cancelled:
        return "failed", "setup_failed"
    if cancelled:
        return "cancelled", None
    if sighting and _boot_overdue(attempt, sighting, ended_at):
        return "failed", "boot_timeout"
    if sighting and sighting.state == "running":
        return "interrupted", "machine_lost"
    if cause is None and intent.offer.market != "on-demand" and attempt.heartbeat:
        return "interrupted", "provider_reclaimed"
    if sighting is None and not attempt.heartbeat and intent.offer.market == "on-demand":
        return "failed", "setup_failed"  # only a failed boot removes such a machine before it reports
    return "interrupted", "machine_lost"


def _too_dear(attempt: Try, sighting: Sighting) -> str | None:
    intent = attempt.intent
    hourly = sum((intent.offer.rates | (sighting.rates or {})).values(), Decimal(0))
    if intent.max_hourly_usd is None or hourly <= intent.max_hourly_usd + _ROUNDING_USD:
        return None
    return f"it costs ${usd(hourly)} an hour, and at most ${usd(intent.max_hourly_usd)} was approved"


def _boot_overdue(attempt: Try, sighting: Sighting, now: datetime) -> bool:
    return not attempt.heartbeat and now > (sighting.started_at or attempt.intent.start_by) + BOOT_LIMIT
