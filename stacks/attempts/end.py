"""Ending an attempt: lets the agent save, removes the machine, and records how and when it ended."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from dayfly.components.contract import Inventory
from dayfly.components.nodes import combined_status
from dayfly.errors import ProviderError, RecordError
from dayfly.market.cost import usd
from dayfly.plan.attempt_end import MachineStatus, by_node, conclude, holds_outputs, joined, machine_of
from dayfly.plan.bounds import bounded, merged
from dayfly.plan.receipt import kept_volume
from dayfly.record.formats import AttemptRequest, End, Leftover, MachineInfo, Quote, Reason, Seen
from dayfly.record.run_record import CLAIM, END, QUOTE, STOP, Attempt, RunRecord, attempt_key
from dayfly.stacks.attempts import notify
from dayfly.stacks.attempts.inventory import inventory_of, look, poll_seconds, remove_machine
from dayfly.stacks.attempts.sightings import Sightings
from dayfly.stacks.reporter import Clock, Reporter

HEARTBEAT_WAIT = timedelta(seconds=60)  # how long a stopping agent gets, unless it shows that it is saving
_TAGGING_TIME = timedelta(seconds=200)  # for an agent that cannot reach the store to tag its volume as kept
_SHUTDOWN_TIME = timedelta(seconds=90)  # what systemd gives its units


def end_attempt(
    record: RunRecord,
    request: AttemptRequest,
    clock: Clock,
    reporter: Reporter,
    *,
    discard: bool = False,
    failure: tuple[Reason | None, str] | None = None,
) -> Leftover | None:
    """Lets the agent save, removes the machine, and writes how the attempt ended. Safe to repeat.

    Returns what is left, if anything. `failure` says why the create failed; if it has a reason, the provider
    refused and another offer may do.
    """
    sightings, started = Sightings(record, clock), clock.now()
    inventory = sightings.inventory(request)
    notify.mark_watched(record, request)
    try:
        seen = [
            _let_save(record, node, sightings.inventory(node), clock, reporter, started)
            for node in request.nodes
        ]
        # Machines may have ended while the others saved, or while one posted.
        if notify.let_machines_post(record, request, seen, clock) or len(seen) > 1:
            seen = [look(node, sightings.inventory(node), clock) for node in request.nodes]
        before = combined_status(request, seen)
        after, billed_until = before, clock.now()
        if before and before.is_there:
            reporter.busy("removing the machines" if len(seen) > 1 else "removing the machine")
            kept = _before_removal(record, request, seen, sightings, discard)
            keep_as = record.run_id if kept else None
            after, billed_until = remove_machine(request, inventory, clock, discard, keep_as, kept)
    except ProviderError as error:
        attempt = record.read_attempt(request)
        ids = (
            one.machine.instance_id if one.machine else one.request.name for one in attempt.nodes or [attempt]
        )
        return Leftover(provider=request.offer.provider, kind="instance", id=", ".join(ids), why=str(error))
    attempt, ends, volumes = record.read_attempt(request), [], []
    for (one, now_seen), first_seen in zip(by_node(attempt, after), seen, strict=True):
        removed = _as_removed(first_seen, now_seen, billed_until)
        is_refused = bool(failure and failure[0])
        ends.append(_end_of(record, one, removed, sightings.of(one.request), is_refused, clock))
        if now_seen and now_seen.state == "kept":
            name = now_seen.volume or now_seen.name
            volumes.append(kept_volume(replace(one, end=ends[-1]), name, now_seen.detail))
    end = joined(attempt, ends)
    if failure and attempt.end is None and attempt.result is None and not (attempt.nodes and volumes):
        reason, detail = failure
        status = "failed" if reason is None else "interrupted" if end.machine else "refused"
        if had := sum(one.machine is not None for one in end.nodes):
            detail = f"{had} of {len(ends)} nodes had started, and were removed: {detail}"
        end = end.model_copy(update={"status": status, "reason": reason, "detail": detail})
    _write_end(record, request, attempt.end, end)
    if not volumes:
        return None
    daily = sum((volume.daily_usd or 0 for volume in volumes), usd(0))
    return volumes[0].model_copy(update={"id": ", ".join(one.id for one in volumes), "daily_usd": daily})


def narrow_end(record: RunRecord, request: AttemptRequest, clock: Clock) -> bool:
    """Asks the provider again about an end that is in doubt. Returns whether that changed it."""
    attempt, sightings = record.read_attempt(request), Sightings(record, clock)
    if not (attempt.end and attempt.end.unseen_seconds):
        return False
    observed = sightings.inventory(request).status_of(request)
    if observed and observed.state != "gone":
        return False
    nodes = by_node(attempt, observed)
    ends = [_end_of(record, one, seen, sightings.of(one.request), False, clock) for one, seen in nodes]
    _write_end(record, request, attempt.end, end := joined(attempt, ends))
    return end != attempt.end


def _let_save(
    record: RunRecord,
    request: AttemptRequest,
    inventory: Inventory,
    clock: Clock,
    reporter: Reporter,
    started: datetime,
) -> MachineStatus | None:
    """Waits for one node. The stop request reaches all nodes at once, so time counts from `started`."""
    last_beat, beats, give_up = None, set(), started + HEARTBEAT_WAIT
    while True:
        observed = look(request, inventory, clock)
        attempt = record.read_attempt(request)
        if attempt.result or attempt.end or observed is None or observed.state != "running":
            return observed
        record.stamp(attempt_key(request.attempt_id, STOP))
        if attempt.heartbeat and attempt.heartbeat.phase == "saving" and attempt.heartbeat != last_beat:
            give_up, last_beat = clock.now() + HEARTBEAT_WAIT, attempt.heartbeat
        # An agent that has not claimed the attempt yet will see the stop before it runs anything.
        beats.add(attempt.heartbeat.at if attempt.heartbeat else None)
        may_be_tagging = attempt.heartbeat and len(beats) == 1 and clock.now() < started + _TAGGING_TIME
        if (clock.now() >= give_up and not may_be_tagging) or not record.has(
            attempt_key(request.attempt_id, CLAIM, request.node)
        ):
            return observed
        reporter.busy("waiting for the job to stop and its outputs to be stored")
        clock.sleep(min(poll_seconds(request), 2))


def _before_removal(
    record: RunRecord,
    request: AttemptRequest,
    seen: Sequence[MachineStatus | None],
    sightings: Sightings,
    discard: bool,
) -> list[AttemptRequest]:
    """Saves what was seen, in case this command dies. Gives the nodes whose volumes must be kept."""
    kept = []
    for node, observed in zip(request.nodes, seen, strict=True):
        if observed and observed.is_there:
            if not discard and holds_outputs(record.read_attempt(node), observed):
                kept.append(node)
            sightings.save(node)
    return kept


def _as_removed(
    before: MachineStatus | None, after: MachineStatus | None, billed_until: datetime
) -> MachineStatus | None:
    if before and before.started_at and before.state not in ("gone", "kept") and not before.ended_at:
        # A kept volume only shows the last activity of a machine that may then have hung, and billed.
        reported = after and after.state != "kept" and after.ended_at
        before = replace(before, ended_at=reported or billed_until)
    return replace(before, state="kept") if before and after and after.state == "kept" else before


def _write_end(record: RunRecord, request: AttemptRequest, written: End | None, end: End) -> None:
    if written is None:
        record.write_once(attempt_key(request.attempt_id, END), end)
    elif written != end:  # a create succeeded late, a volume was kept, or the provider has told more
        record.write(attempt_key(request.attempt_id, END), end)


def _end_of(
    record: RunRecord,
    attempt: Attempt,
    observed: MachineStatus | None,
    seen: Seen,
    is_refused: bool,
    clock: Clock,
) -> End:
    written, attempt = attempt.end, _as_quoted(record, attempt, observed)
    seen = _with_logs(record, attempt, observed, seen, clock)
    end = conclude(attempt, observed, clock.now(), record.state([]).cancelled, seen.ended_at or seen.at)
    if observed and observed.state == "kept":  # the volume has billed until now
        end = end.model_copy(update={"removed_at": max(end.removed_at, clock.now()), "volume_kept": True})
    if written and not written.seen and written.machine == end.machine:
        return end  # an earlier release wrote it, or the provider was never asked
    end = bounded(attempt, end, seen, clock.now())
    if written and written.machine and written.seen:
        is_back = bool(written.seen.gone_by and seen.at and seen.at > written.seen.gone_by)
        end = end.model_copy(update={"recreated": written.recreated + is_back})
    if end.machine is None and _never_ran(attempt, observed, is_refused, clock.now()):
        return end.model_copy(update={"unseen_seconds": 0})
    return end


def _with_logs(
    record: RunRecord, attempt: Attempt, observed: MachineStatus | None, seen: Seen, clock: Clock
) -> Seen:
    """Adds what its written end has, and asks the provider's log and the store about what is in doubt."""
    request, written = attempt.request, attempt.end
    machine = seen.machine or machine_of(attempt, observed)
    seen = merged(written.seen, seen) if written and written.seen else seen
    if machine and not seen.ended_at and (written is None or (written.seen and written.unseen_seconds)):
        seen = merged(seen, _logged_end(request, machine, observed, clock))
    if machine and not machine.start_is_exact and written is None:
        claimed_at = record.store.modified(record.key(attempt_key(request.attempt_id, CLAIM, request.node)))
        seen = merged(seen, Seen(started_by=claimed_at and claimed_at.replace(microsecond=0)))
    return seen


def _never_ran(attempt: Attempt, observed: MachineStatus | None, is_refused: bool, now: datetime) -> bool:
    """For an attempt whose machine nobody has seen: whether it is certain that there was none."""
    if attempt.end:
        return not attempt.end.unseen_seconds
    if (now - attempt.request.created_at).total_seconds() < inventory_of(attempt.request).remembers_seconds:
        return True
    if observed and observed.state == "pending":
        return True
    return is_refused and not (observed and observed.cause)


def _as_quoted(record: RunRecord, attempt: Attempt, observed: MachineStatus | None) -> Attempt:
    """Adds the price that the create agreed to, if no other price is known."""
    note, request = machine_of(attempt, observed), attempt.request
    if note and not (note.rates or attempt.end or (observed and observed.rates)):
        with contextlib.suppress(RecordError):
            if quote := record.read(attempt_key(request.attempt_id, QUOTE, request.node), Quote):
                return replace(attempt, machine=note.model_copy(update={"rates": quote.rates}))
    return attempt


def _logged_end(
    request: AttemptRequest, machine: MachineInfo, observed: MachineStatus | None, clock: Clock
) -> Seen:
    """What the provider's log says of the machine's end. A failure to read it must not fail a teardown."""
    with contextlib.suppress(ProviderError):
        at = inventory_of(request).ended_at(request, machine.instance_id)
        if at and machine.started_at <= at <= clock.now():
            is_own_word = observed is not None and observed.cause == "itself"  # from before it powered off
            return Seen(at=at, stopped_by=at + _SHUTDOWN_TIME) if is_own_word else Seen(ended_at=at)
    return Seen()
