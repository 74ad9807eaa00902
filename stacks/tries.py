"""The two ends of a try: writing its intent, and seeing its machine gone."""

import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from dayfly.components import registry
from dayfly.components.contract import Inventory
from dayfly.components.nodes import Together, as_one
from dayfly.errors import DayflyError, ProviderError
from dayfly.market.cost import usd
from dayfly.plan.decide import Launch, time_to_save
from dayfly.plan.ending import Sighting, by_node, holds_outputs, joined
from dayfly.plan.receipt import kept_volume
from dayfly.record.formats import End, Intent, Leftover, Reason, Stamp
from dayfly.record.run_record import CLAIM, END, INTENT, SEEN, STOP, RunRecord, in_slot
from dayfly.record.store import Store
from dayfly.stacks.concluding import end_of
from dayfly.stacks.reporter import Clock, Reporter

SILENCE = timedelta(seconds=60)  # for an agent that is asked to stop, unless it shows that it is saving
REMOVAL_LIMIT = timedelta(minutes=30)  # some providers refuse a delete while they provision
ERROR_LIMIT = timedelta(seconds=60)
MARKING = timedelta(seconds=200)  # for an agent that is cut off from the store to mark its volume
OVERTAKEN = "changed during this update"  # how an `Attempt` tells the launcher so, through the engine
_PROVIDERS = "providers"


def machine_name(record: RunRecord, slot: int) -> str:
    """Short and plain enough for every provider."""
    return f"dayfly-{hashlib.sha256(record.url.encode()).hexdigest()[:12]}-{slot}"


def tags_of(record: RunRecord, intent: Intent) -> dict[str, str]:
    return record.run.spec.tags | {
        "dayfly-installation": record.store.installation,
        "dayfly-run": record.run_id,
        "dayfly-attempt": str(intent.number),
        "dayfly-machine": intent.name,
        "dayfly-deadline": str(int(intent.deadline.timestamp())),
    }


def inventory_of(intent: Intent) -> Inventory:
    inventory = registry.provider(intent.offer.provider).inventory()
    return Together(inventory) if intent.offer.nodes > 1 else inventory


def begin(record: RunRecord, launch: Launch, clock: Clock, kept: Intent | None = None) -> Intent | None:
    """Write the intent. None if another command got there first. `kept` is the node that a helper is for."""
    now = clock.set_by(record).now()
    if launch.offer.gpu:
        record.store.put(f"{_PROVIDERS}/{launch.offer.provider}", b"")
    work_seconds, life_seconds = time_to_save(launch.seconds)
    intent = Intent(
        slot=launch.slot,
        number=launch.number,
        offer=launch.offer,
        name=machine_name(record, launch.slot),
        created_at=now,
        start_by=now + timedelta(seconds=record.run.spec.limits.queue if launch.offer.queues else 0),
        work_seconds=work_seconds,
        life_seconds=life_seconds,
        limit=launch.limit,
        max_hourly_usd=launch.max_hourly_usd,
        recovers=kept.slot if kept else None,
        recovers_node=kept.node if kept else 0,
    )
    return intent if record.write_once(in_slot(launch.slot, INTENT), intent) else None


def providers_used(store: Store) -> set[str]:
    """Those that rented a GPU for this storage. They outlast the records, so that `reap` skips none."""
    return {meta["path"].rpartition("/")[2] for meta in store.objects(_PROVIDERS)}


def pass_over(record: RunRecord, launch: Launch, clock: Clock, reason: Reason, detail: str) -> None:
    """A try that ends before its provider is asked for anything."""
    if intent := begin(record, launch, clock):
        status, now = "failed" if reason == "setup_failed" else "refused", clock.now()
        times = {"machine": None, "ended_at": now, "removed_at": now, "untouched": True}
        end = End.model_validate({"status": status, "reason": reason, "detail": detail} | times)
        record.write_once(in_slot(intent.slot, END), end)


def asked_for(record: RunRecord) -> list[Intent]:
    """The tries that may have left something at their provider, newest first."""
    ends = ((intent, record.read(in_slot(intent.slot, END), End)) for intent in reversed(record.intents()))
    return [intent for intent, end in ends if not (end and end.untouched)]


def settle(
    record: RunRecord,
    intent: Intent,
    clock: Clock,
    reporter: Reporter,
    *,
    discard: bool = False,
    failure: tuple[Reason | None, str] | None = None,
    seen_alive: datetime | None = None,
) -> Leftover | None:
    """Let the agent save, remove the machine, and write how the try ended. Safe to repeat.

    `failure` says why its create failed: with a reason it was refused, and another offer may do.
    `seen_alive` bills a machine that then went without a trace for at least that long.
    """
    inventory, started = inventory_of(intent), clock.now()
    try:
        seen = [
            _let_save(record, node, inventory_of(node), clock, reporter, started) for node in intent.nodes
        ]
        if len(seen) > 1:  # some may have ended while the others saved
            seen = [look(node, inventory_of(node), clock) for node in intent.nodes]
        before = as_one(intent, seen)
        after, billed_until = before, clock.now()
        if before and before.state != "gone":
            reporter.busy("removing the machine" + "s" * (len(seen) > 1))
            kept = _before_removal(record, intent, seen, clock, discard)
            keep_as = record.run_id if kept else None
            after, billed_until = remove(intent, inventory, clock, discard, keep_as, kept)
    except ProviderError as error:
        attempt = record.read_try(intent)
        ids = (
            one.machine.instance_id if one.machine else one.intent.name for one in attempt.nodes or [attempt]
        )
        return Leftover(provider=intent.offer.provider, kind="instance", id=", ".join(ids), why=str(error))
    attempt, ends, volumes = record.read_try(intent), [], []
    for (one, now_seen), first_seen in zip(by_node(attempt, after), seen, strict=True):
        # That the try was alive says nothing of a node that had finished.
        alive = None if attempt.nodes and one.result else seen_alive
        removed = _as_removed(first_seen, now_seen, billed_until)
        ends.append(end_of(record, one, inventory_of(one.intent), removed, alive, clock))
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
    _write_end(record, intent, attempt.end, end)
    if not volumes:
        return None
    daily = sum((volume.daily_usd or 0 for volume in volumes), usd(0))
    return volumes[0].model_copy(update={"id": ", ".join(one.id for one in volumes), "daily_usd": daily})


def _before_removal(
    record: RunRecord, intent: Intent, seen: Sequence[Sighting | None], clock: Clock, discard: bool
) -> list[Intent]:
    """Notes which machines still bill, and gives those whose volumes must be kept."""
    can_keep, kept = registry.provider(intent.offer.provider).traits.keeps_volumes and not discard, []
    for node, sighting in zip(intent.nodes, seen, strict=True):
        if sighting and sighting.state != "gone":
            if can_keep and holds_outputs(record.read_try(node), sighting):
                kept.append(node)
            if sighting.started_at and not sighting.ended_at and sighting.state != "kept":
                with contextlib.suppress(DayflyError):
                    record.write(in_slot(node.slot, SEEN, node.node), Stamp(at=clock.now()))
    return kept


def _as_removed(before: Sighting | None, after: Sighting | None, billed_until: datetime) -> Sighting | None:
    if before and before.started_at and before.state not in ("gone", "kept") and not before.ended_at:
        dated = after and after.state != "kept" and after.ended_at  # a hung machine's last sign is no end
        before = replace(before, ended_at=dated or billed_until)
    return replace(before, state="kept") if before and after and after.state == "kept" else before


def _write_end(record: RunRecord, intent: Intent, written: End | None, end: End) -> None:
    if written is None:
        record.write_once(in_slot(intent.slot, END), end)
    elif written != end:  # a create landed after the try was given up, or its volume was kept
        record.write(in_slot(intent.slot, END), end)


def _let_save(
    record: RunRecord,
    intent: Intent,
    inventory: Inventory,
    clock: Clock,
    reporter: Reporter,
    started: datetime,
) -> Sighting | None:
    """For one node. All are asked at once, so all have their time from `started`."""
    last_beat, beats = None, set()
    give_up, can_keep = started + SILENCE, registry.provider(intent.offer.provider).traits.keeps_volumes
    while True:
        sighting = look(intent, inventory, clock)
        attempt = record.read_try(intent)
        if attempt.result or attempt.end or sighting is None or sighting.state != "running":
            return sighting
        record.stamp(in_slot(intent.slot, STOP))
        if attempt.heartbeat and attempt.heartbeat.phase == "saving" and attempt.heartbeat != last_beat:
            give_up, last_beat = clock.now() + SILENCE, attempt.heartbeat
        # An agent that claims from now on reads the request before it runs anything.
        beats.add(attempt.heartbeat.at if attempt.heartbeat else None)
        may_mark = can_keep and attempt.heartbeat and len(beats) == 1 and clock.now() < started + MARKING
        if (clock.now() >= give_up and not may_mark) or not record.has(
            in_slot(intent.slot, CLAIM, intent.node)
        ):
            return sighting
        reporter.busy("waiting for the job to stop and its outputs to be stored")
        clock.sleep(min(poll_seconds(intent), 2))


def look(intent: Intent, inventory: Inventory, clock: Clock) -> Sighting | None:
    for _ in range(2):
        with contextlib.suppress(ProviderError):
            return inventory.look(intent)
        clock.sleep(min(poll_seconds(intent), 2))
    return inventory.look(intent)


def remove(
    intent: Intent,
    inventory: Inventory,
    clock: Clock,
    discard: bool = False,
    keep_as: str | None = None,
    kept: Sequence[Intent] = (),
) -> tuple[Sighting | None, datetime]:
    """Returns once all that bills is gone, or only a kept volume is left. `keep_as` is the run's id.

    `kept` names the nodes whose volumes are kept, if not all. The time is that of the call which took the
    machine itself away.
    """
    started = worked = told_at = clock.now()
    is_billing = True
    while True:
        try:
            if keep_as:
                for node in kept or intent.nodes:
                    inventory.keep(node, keep_as)
                keep_as = None
            try:
                inventory.remove(intent, discard)
            finally:
                told_at = clock.now() if is_billing else told_at
            sighting = inventory.look(intent)
            is_billing = bool(sighting and sighting.started_at and not sighting.ended_at)
        except ProviderError:
            if clock.now() - worked > ERROR_LIMIT:
                raise
        else:
            if sighting is None or sighting.state == "gone" or (sighting.state == "kept" and not discard):
                return sighting, told_at
            worked = clock.now()
            if worked - started > REMOVAL_LIMIT:
                raise ProviderError(f"it is still {sighting.state} after it was told to go")
        clock.sleep(min(poll_seconds(intent), 2))


def poll_seconds(intent: Intent) -> float:
    return registry.provider(intent.offer.provider).traits.poll_seconds
