"""Beginning an attempt: its request is written to the record before anything is created."""

import hashlib
from datetime import datetime, timedelta

from dayfly.plan.budget import time_to_save
from dayfly.plan.decide import Launch
from dayfly.record import launches
from dayfly.record.formats import AttemptRequest, End, Reason
from dayfly.record.run_record import END, REQUEST, RunRecord, attempt_key
from dayfly.record.store import Store
from dayfly.stacks.reporter import Clock

_PROVIDERS = "providers"


def machine_name(record: RunRecord, attempt_id: int) -> str:
    """Short and plain enough for every provider."""
    return f"dayfly-{hashlib.sha256(record.url.encode()).hexdigest()[:12]}-{attempt_id}"


def begin_attempt(
    record: RunRecord, launch: Launch, clock: Clock, kept: AttemptRequest | None = None
) -> AttemptRequest | None:
    """None if another command began it first. `kept` is the node whose volume a recovery machine reads."""
    now = clock.set_by(record).now()
    if launch.offer.gpu:
        record.store.put(f"{_PROVIDERS}/{launch.offer.provider}", b"")
    request = request_of(record, launch, now, kept)
    if not record.write_once(attempt_key(launch.attempt_id, REQUEST), request):
        return None
    launches.remember(record, request)
    return request


def request_of(
    record: RunRecord, launch: Launch, now: datetime, kept: AttemptRequest | None = None
) -> AttemptRequest:
    work_seconds, life_seconds = time_to_save(launch.seconds)
    return AttemptRequest(
        attempt_id=launch.attempt_id,
        number=launch.number,
        offer=launch.offer,
        name=machine_name(record, launch.attempt_id),
        created_at=now,
        start_by=now + timedelta(seconds=record.run.spec.limits.queue if launch.offer.queues else 0),
        work_seconds=work_seconds,
        life_seconds=life_seconds,
        limit=launch.limit,
        max_hourly_usd=launch.max_hourly_usd,
        budget_usd=launch.budget_usd,
        recovers=kept.attempt_id if kept else None,
        recovers_node=kept.node if kept else 0,
    )


def providers_used(store: Store) -> set[str]:
    """The providers that ever rented a GPU for this storage. `reap` checks them even after `dayfly rm`."""
    return {meta["path"].rpartition("/")[2] for meta in store.objects(_PROVIDERS)}


def pass_over(record: RunRecord, launch: Launch, clock: Clock, reason: Reason | None, detail: str) -> None:
    """Records an attempt that ends before its provider is asked for anything."""
    if request := begin_attempt(record, launch, clock):
        status, now = "failed" if reason in (None, "setup_failed") else "refused", clock.now()
        times = {"machine": None, "ended_at": now, "removed_at": now, "untouched": True}
        end = End.model_validate({"status": status, "reason": reason, "detail": detail} | times)
        record.write_once(attempt_key(request.attempt_id, END), end)
