"""A run's receipt, as it stands at any moment, and the exit code that goes with it."""

import collections
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal

from dayfly.errors import RecordError
from dayfly.market import cost
from dayfly.plan import failover
from dayfly.plan.attempt_end import conclude, joined, machine_of
from dayfly.plan.bounds import bounded, shortest
from dayfly.plan.decide import Nothing, after_ends, charges_of, costliest, priced
from dayfly.plan.total_cost import cost_of
from dayfly.plan.usage import gpu_use, usage_of
from dayfly.record import artifacts, revisions
from dayfly.record.formats import AttemptLine, End, Held, Leftover, PassedOver, Receipt, Seen, Usage
from dayfly.record.run_record import Attempt, RunRecord, RunState
from dayfly.record.snapshots import index


def receipt_of(
    record: RunRecord, state: RunState, now: datetime, leftovers: Sequence[Leftover] = ()
) -> Receipt:
    """The receipt without snapshots. It reads nothing from the store; `record` only gives the URLs."""
    run = state.run
    spent: dict[str, Decimal] = collections.defaultdict(Decimal)
    lines: list[AttemptLine] = []
    usage: list[Usage] = []
    ends: list[tuple[Attempt, End]] = []
    current = run.offers[0]
    for attempt in state.attempts:
        end = attempt.end or _end_so_far(attempt, now)
        ends.append((attempt, end))
        charges = charges_of(attempt, end)
        usage += usage_of(attempt, end)
        for kind, amount in charges.items():
            spent[kind] += amount
        if end.machine is None:
            continue
        current = priced(attempt, end)
        lines.append(
            AttemptLine(
                **current.model_dump(include={"provider", "region", "instance_type", "market"}),
                **end.machine.model_dump(include={"instance_id", "started_at"}),
                number=len(lines) + 1,
                nodes=current.nodes,
                ended_at=end.ended_at if attempt.end else None,
                reason=end.reason if attempt.end or attempt.result else None,
                usd=sum(charges.values(), cost.usd(0)),
                fault=end.detail if end.reason == "gpu_unhealthy" else None,
            )
        )
    for recovery in state.recoveries:
        end = recovery.end or _end_so_far(recovery, now)
        ends.append((recovery, end))
        usage += usage_of(recovery, end)
        if charges := charges_of(recovery, end):
            spent["recovery"] += sum(charges.values())
    last = state.attempts[-1] if state.attempts else None
    if last and not last.end and last.result and last.result.keep_volume and not leftovers:
        keeping = (one for one in last.nodes or [last] if one.result and one.result.keep_volume)
        leftovers = [kept_volume(one, one.request.name) for one in keeping]
    latest = (last.result or last.heartbeat) if last else None
    held = _held(last) if last else None
    verdict = Nothing("held", held.reason, held.detail) if held else _verdict(state, now)
    outcome = held or (last.result if last else None)
    return Receipt(
        run_id=run.run_id,
        status=verdict.status,
        reason=verdict.reason,
        exit_code=outcome.exit_code if outcome else None,
        attempts=tuple(lines),
        cost=cost_of(run.offers, run.spec, run.policies, current, spent).model_copy(update=_range_of(ends)),
        artifacts=artifacts.listed(record, artifacts.in_results(state.attempts)),
        leftovers=tuple(leftovers),
        name=run.spec.name,
        created_at=run.created_at,
        detail=verdict.detail,
        metrics=latest.metrics if latest else {},
        tags=run.spec.tags,
        record=record.url,
        passed_over=_passed_over(state),
        usage=tuple(usage),
        gpus=gpu_use(state.attempts),
        held_until=held.until if held else None,
        launched_by=run.launched_by,
        git=run.git,
    )


def full_receipt(
    record: RunRecord, state: RunState, now: datetime, leftovers: Sequence[Leftover] = ()
) -> Receipt:
    receipt = receipt_of(record, state, now, leftovers)
    if not (receipt.attempts or state.run.resumed_from):
        return receipt
    more: dict[str, object] = {}
    with contextlib.suppress(RecordError):
        more["git"] = revisions.latest(record).git
    with contextlib.suppress(RecordError):  # what a machine wrote must never block its teardown
        kept = index.read(record)
        more["snapshots"] = tuple(one.line for one in kept.snapshots)
        more["detail"] = "\n".join(filter(None, [receipt.detail, *kept.notes])) or None
        more["artifacts"] = artifacts.listed(record, artifacts.of_run(record, state, kept))
    return receipt.model_copy(update=more)


def kept_volume(attempt: Attempt, name: str, detail: str | None = None) -> Leftover:
    offer = priced(attempt, attempt.end) if attempt.end else attempt.request.offer
    stored = attempt.recovered or (attempt.result and attempt.result.reason != "upload_failed")
    why = "though its outputs are stored" if stored else "as it holds outputs that were not stored"
    return Leftover(
        provider=offer.provider,
        kind="volume",
        id=name,
        why="; ".join(filter(None, [f"kept, {why}", detail])),
        kept=True,
        daily_usd=cost.usd(offer.rates.get("volume", 0) * 24),
    )


def current_receipt(record: RunRecord, now: datetime, brief: bool = False) -> Receipt:
    """The receipt from the record, without asking a provider. `brief`, for polling, reads no snapshots."""
    if written := record.final_receipt():
        return as_of(written, now)
    return (receipt_of if brief else full_receipt)(record, record.state(), now)


def as_of(written: Receipt, now: datetime) -> Receipt:
    """A stored receipt's upper end goes on rising, for as long as its leftovers may bill."""
    if not (written.leftovers and written.usage and written.cost.max_usd is not None):
        return written
    hourly = sum(
        written.cost.hourly_usd if one.kind == "instance" else (one.daily_usd or Decimal(0)) / 24
        for one in written.leftovers
    )
    seconds = max(int((now - max(used.ended_at for used in written.usage)).total_seconds()), 0)
    most = cost.usd(written.cost.max_usd + Decimal(hourly) * seconds / cost.HOUR)
    return written.model_copy(update={"cost": written.cost.model_copy(update={"max_usd": most})})


def exit_code(receipt: Receipt) -> int:
    """What a command that followed this run exits with."""
    if receipt.leftovers:
        return 5
    if receipt.status not in ("failed", "held"):
        return {"cancelled": 130, "interrupted": 1}.get(receipt.status, 0)
    limits = ("max_run_duration_reached", "budget_exceeded", "gpu_idle", "stalled")
    # The other two fail a run only when limits.attempts is used up.
    if receipt.reason in (*limits, "provider_reclaimed", "machine_lost"):
        return 4
    if receipt.reason in ("capacity_unavailable", "quota_exceeded", "price_limit"):
        return 4 if receipt.attempts else 3
    return 1 if receipt.attempts else 2


def _range_of(ends: Sequence[tuple[Attempt, End]]) -> dict[str, Decimal]:
    if any(end.machine for _, end in ends) and not any(end.seen for _, end in ends):
        return {}  # an earlier release ended them, and did not record what it had not seen
    return {
        key: sum((amount for one in ends for amount in charges_of(*bound(*one)).values()), cost.usd(0))
        for key, bound in (("min_usd", shortest), ("max_usd", costliest))
    }


def _passed_over(state: RunState) -> tuple[PassedOver, ...]:
    found: dict[tuple[str, str | None], PassedOver] = {}
    for attempt in state.attempts:
        if (end := attempt.end) and failover.is_false_start(end) and end.status != "abandoned":
            key = str(attempt.request.offer), end.reason
            times = found[key].times + 1 if key in found else 1
            found[key] = PassedOver(offer=key[0], reason=end.reason, detail=end.detail, times=times)
    return tuple(found.values())


def _end_so_far(attempt: Attempt, now: datetime) -> End:
    """Without its status from the provider, a machine is billed for as long as it could be alive."""
    request = attempt.request
    if attempt.nodes:
        return joined(attempt, [_end_so_far(one, now) for one in attempt.nodes])
    end = conclude(attempt, None, now)
    if not (request.offer.ends_itself and attempt.result):
        until = min(now, request.deadline) if request.offer.ends_itself else now
        end = end.model_copy(update={"ended_at": until, "removed_at": until})
    return bounded(attempt, end, Seen(gone_by=now), now)


def _held(last: Attempt) -> Held | None:
    return last.heartbeat.held if last.heartbeat and not (last.end or last.result) else None


def _verdict(state: RunState, now: datetime) -> Nothing:
    attempts = state.attempts
    if attempts and attempts[-1].end is None:
        last = attempts[-1]
        if last.result is None:
            if last.heartbeat:
                return Nothing("running")
            is_queued = last.request.offer.queues and not machine_of(last, None)
            return Nothing("queued" if is_queued else "provisioning")
        attempts = (*attempts[:-1], replace(last, end=conclude(last, None, now)))
    decision = after_ends(RunState(state.run, attempts, state.cancelled))
    if isinstance(decision, Nothing):
        return decision
    earlier = [attempt.end for attempt in attempts if attempt.end and attempt.end.machine]
    return Nothing("interrupted", earlier[-1].reason) if earlier else Nothing("queued")
