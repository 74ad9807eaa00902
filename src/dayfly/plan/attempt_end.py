"""Whether an attempt is over, and how it ended, from the record and from what the provider reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal

from dayfly.market.cost import format_excess
from dayfly.record.formats import End, MachineInfo, Reason
from dayfly.record.nodes import gravest
from dayfly.record.run_record import Attempt

BOOT_LIMIT = timedelta(minutes=20)
SILENCE_LIMIT = timedelta(minutes=30)
_FOLLOW_LIMIT = timedelta(minutes=3)  # of silence from a node, once the job has failed on another
_ROUNDING_USD = Decimal("0.001")


@dataclass(frozen=True)
class MachineStatus:
    """What a provider reports about one of our machines."""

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
    untagged: bool = False
    """It stopped by itself, and may have wanted its volume kept but had no way to tag it."""
    volume_left: bool = False
    """It runs no more, and `Inventory.keep` could still keep its volume, if only out of a free trash."""
    start_is_exact: bool = True
    """False if the bill for compute may have begun later than `started_at`."""
    end_is_exact: bool = True
    """False if `ended_at` is only the machine's last sign of life."""
    nodes: tuple["MachineStatus | None", ...] = ()
    """Providers leave it empty; see `components/nodes.py`."""

    @property
    def is_there(self) -> bool:
        return self.state != "gone" or self.volume_left


def by_node(attempt: Attempt, observed: MachineStatus | None) -> list[tuple[Attempt, MachineStatus | None]]:
    """Each of the attempt's machines, with its status."""
    if not attempt.nodes:
        return [(attempt, observed)]
    return [(one, observed.nodes[node] if observed else None) for node, one in enumerate(attempt.nodes)]


def machine_of(attempt: Attempt, observed: MachineStatus | None) -> MachineInfo | None:
    if attempt.end and attempt.end.machine:
        return attempt.end.machine
    note = _recorded_machine(attempt, observed)
    quoted = attempt.request.offer.rates
    if note and not note.rates and observed and observed.rates and quoted | observed.rates != quoted:
        return note.model_copy(update={"rates": observed.rates})
    return note


def _recorded_machine(attempt: Attempt, observed: MachineStatus | None) -> MachineInfo | None:
    if attempt.machine:
        return attempt.machine
    if observed and observed.started_at:
        start = observed.started_at.replace(microsecond=0)
        return MachineInfo(instance_id=observed.id, started_at=start, start_is_exact=observed.start_is_exact)
    if attempt.heartbeat or attempt.result:  # it ran and went before any launcher saw it
        request = attempt.request
        return MachineInfo(instance_id=request.name, started_at=request.created_at, start_is_exact=False)
    return None


def is_over(attempt: Attempt, observed: MachineStatus | None, now: datetime) -> bool:
    if attempt.nodes and not (attempt.end or attempt.result):
        return _has_lost_a_node(attempt, observed, now)
    if attempt.end or attempt.result or observed is None or observed.state not in ("pending", "running"):
        return True
    if attempt.given_up or _price_excess(attempt, observed) or is_silent(attempt, now):
        return True
    if observed.state == "pending":
        return now > attempt.request.start_by + timedelta(minutes=2)
    # The extra minute lets the machine, which goes by the store's clock, end itself first.
    return now > attempt.request.deadline + timedelta(minutes=1) or _boot_overdue(attempt, observed, now)


def _has_lost_a_node(attempt: Attempt, observed: MachineStatus | None, now: datetime) -> bool:
    """Whether a node was interrupted, is gone without a result, or hangs after another has failed."""
    results = [one.result for one in attempt.nodes if one.result]
    if any(result.status == "interrupted" for result in results):
        return True
    failed_at = min((result.finished_at for result in results if result.status == "failed"), default=now)
    return any(
        is_over(one, seen, now) or (one.heartbeat and now > max(failed_at, one.heartbeat.at) + _FOLLOW_LIMIT)
        for one, seen in by_node(attempt, observed)
        if not one.result
    )


def is_silent(attempt: Attempt, now: datetime) -> bool:
    return attempt.heartbeat is not None and now > attempt.heartbeat.at + SILENCE_LIMIT


def holds_outputs(attempt: Attempt, observed: MachineStatus) -> bool:
    """Whether its volume must outlive the machine, where the provider can do that."""
    if attempt.nodes:
        return any(seen and holds_outputs(one, seen) for one, seen in by_node(attempt, observed))
    if attempt.request.recovers is not None or observed.state == "kept":
        return attempt.request.recovers is None
    if attempt.result:
        return attempt.result.keep_volume
    if (beat := attempt.heartbeat) and observed.volume_left:  # however the machine went, if its job had ended
        return observed.untagged or (beat.phase == "saving" and not beat.can_resume)
    if attempt.heartbeat is None or observed.cause == "reclaimed":
        return False
    is_at_work = attempt.heartbeat.holds_files or attempt.heartbeat.phase == "saving"
    return observed.untagged or (observed.state == "running" and is_at_work)


def leaves_volume(attempt: Attempt, observed: MachineStatus | None, now: datetime) -> bool:
    """Whether it is over, and a machine that has stopped has left outputs on its volume."""
    return is_over(attempt, observed, now) and any(
        seen and (seen.state == "kept" or seen.untagged or seen.volume_left) and holds_outputs(one, seen)
        for one, seen in by_node(attempt, observed)
    )


def joined(attempt: Attempt, ends: Sequence[End]) -> End:
    """An attempt's end, from those of its nodes. It has a `machine` only if it got all of them."""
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
    if attempt.end:  # a create that succeeded late has run nothing
        is_same = tuple(ends) == attempt.end.nodes or attempt.end.untouched
        return attempt.end if is_same else attempt.end.model_copy(update=whole)
    cause = gravest(ends)
    if len(machines) == len(ends):
        start = min(machine.started_at for machine in machines)
        whole["machine"] = MachineInfo(instance_id=machines[0].instance_id, started_at=start)
    else:
        whole["machine"] = None
        if cause.reason != "upload_failed":
            cause = gravest([end for end in ends if end.machine is None])
    node = ends.index(cause)
    if cause.machine and cause.reason and not attempt.nodes[node].result:
        whole["detail"] = f"node {node}: {cause.detail or cause.reason.replace('_', ' ')}"
    return cause.model_copy(update=whole | {"lone_volume": False})


def conclude(
    attempt: Attempt,
    observed: MachineStatus | None,
    now: datetime,
    cancelled: bool = False,
    seen_alive: datetime | None = None,
) -> End:
    """The attempt's end, if whatever is left of its machine goes now. `bounds` adds what is in doubt."""
    if attempt.nodes:
        return joined(attempt, [conclude(*one, now, cancelled) for one in by_node(attempt, observed)])
    something_left = observed is not None and observed.state != "gone"
    lone_volume = observed is not None and observed.state == "stopped" and not observed.started_at
    if observed and lone_volume:
        # Only a volume, which says nothing about when its machine went.
        observed = replace(observed, state="gone", ended_at=None) if observed.cause else None
    machine = machine_of(attempt, observed)
    if attempt.end and attempt.end.machine == machine:
        return attempt.end
    if machine is None:
        never_started = End(
            status="abandoned", machine=None, ended_at=now, removed_at=now, lone_volume=lone_volume
        )
        if observed and not cancelled:  # it waited in the provider's queue in vain
            refusal = {"status": "refused", "reason": "capacity_unavailable", "detail": observed.detail}
            return never_started.model_copy(update=refusal)
        return never_started
    signs = filter(
        None, [_ended_at(attempt, observed, now), None if observed and observed.ended_at else seen_alive]
    )
    ended_at = max(min(max(signs, default=machine.started_at), now), machine.started_at)
    removed_at = max(now, ended_at) if something_left else ended_at
    times: dict[str, object] = {
        "machine": machine,
        "ended_at": ended_at.replace(microsecond=0),
        "removed_at": removed_at,
    }
    if attempt.end and not attempt.result:  # its create succeeded after the attempt was given up
        return attempt.end.model_copy(update=times)
    result, kept = attempt.result, observed is not None and observed.state == "kept"
    if not (result or kept) and attempt.heartbeat and (held := attempt.heartbeat.held):
        return End.model_validate(times | {"status": "failed", "reason": held.reason, "detail": held.detail})
    excess = observed and not kept and not cancelled and _price_excess(attempt, observed)
    if excess and (result is None or result.status == "interrupted"):
        return End.model_validate(
            times | {"status": "interrupted", "reason": "price_limit", "detail": excess}
        )
    if result and not (kept and result.status == "interrupted"):
        return End.model_validate(times | result.model_dump(include={"status", "reason", "detail"}))
    status, reason = _without_result(attempt, observed, ended_at, cancelled)
    detail = observed.detail if observed else None
    return End.model_validate(times | {"status": status, "reason": reason, "detail": detail})


def _ended_at(attempt: Attempt, observed: MachineStatus | None, now: datetime) -> datetime | None:
    if observed and (observed.ended_at or observed.state not in ("gone", "kept")):
        return observed.ended_at or now
    # Nobody saw it end, so its last sign of life counts as its end.
    signs = [attempt.result.finished_at] if attempt.result else []
    return max([*signs, attempt.heartbeat.at] if attempt.heartbeat else signs, default=None)


def _without_result(
    attempt: Attempt, observed: MachineStatus | None, ended_at: datetime, cancelled: bool
) -> tuple[str, Reason | None]:
    request, cause = attempt.request, observed.cause if observed else None
    if observed and observed.state == "kept":
        return "failed", "upload_failed"
    if cause == "reclaimed":
        return "interrupted", "provider_reclaimed"
    if cause == "deadline" or ended_at >= request.start_by + timedelta(seconds=request.work_seconds):
        return "failed", request.limit
    if cause == "itself" and not attempt.heartbeat and not cancelled:
        return "failed", "setup_failed"
    if cancelled:
        return "cancelled", None
    if observed and _boot_overdue(attempt, observed, ended_at):
        return "failed", "boot_timeout"
    if observed and observed.state == "running":
        return "interrupted", "machine_lost"
    if cause is None and request.offer.market != "on-demand" and attempt.heartbeat:
        return "interrupted", "provider_reclaimed"
    if observed is None and not attempt.heartbeat and request.offer.market == "on-demand":
        return "failed", "setup_failed"  # only a failed boot removes such a machine before it reports
    return "interrupted", "machine_lost"


def _price_excess(attempt: Attempt, observed: MachineStatus) -> str | None:
    """Says by how much the machine costs more than was approved, if it does."""
    request = attempt.request
    hourly = sum((request.offer.rates | (observed.rates or {})).values(), Decimal(0))
    if request.max_hourly_usd is None or hourly <= request.max_hourly_usd + _ROUNDING_USD:
        return None
    price, limit = format_excess(hourly, request.max_hourly_usd)
    return f"it costs ${price} an hour, and at most ${limit} was approved"


def _boot_overdue(attempt: Attempt, observed: MachineStatus, now: datetime) -> bool:
    return not attempt.heartbeat and now > (observed.started_at or attempt.request.start_by) + BOOT_LIMIT
