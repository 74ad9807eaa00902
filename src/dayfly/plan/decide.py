"""What a run's stack should hold right now. Pure, so that `pulumi up` can be the reconciler."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal

from dayfly.market import cost
from dayfly.market.offer import Offer
from dayfly.plan import failover
from dayfly.plan.attempt_end import BOOT_LIMIT, MachineStatus, conclude, is_over, leaves_volume
from dayfly.plan.bounds import longest
from dayfly.plan.budget import longest_life, seconds_within, sending_usd
from dayfly.plan.total_cost import binding_budget, stated_budget, worst_case
from dayfly.record.formats import AttemptRequest, End, Limit, Reason, Status
from dayfly.record.run_record import Attempt, RunState
from dayfly.spec.model import JobSpec
from dayfly.spec.policy import Policy

SHORTEST_RELAUNCH = 120  # seconds; with less left, a new machine would only boot and then overrun
_BID_SHARE = Decimal("0.75")  # of a budget that also pays for traffic, since snapshots get a quarter


@dataclass(frozen=True)
class Launch:
    attempt_id: int
    number: int
    offer: Offer
    seconds: int  # of machine time that the limits leave
    limit: Limit  # the limit that gives `seconds`
    max_hourly_usd: Decimal
    not_before: datetime | None = None  # the offer had no capacity a moment ago
    budget_usd: Decimal | None = None  # only where traffic costs money; otherwise `seconds` holds to it


@dataclass(frozen=True)
class KeepMachine:
    request: AttemptRequest


@dataclass(frozen=True)
class KeepVolume:
    request: AttemptRequest


@dataclass(frozen=True)
class Nothing:
    status: Status
    reason: Reason | None = None
    detail: str | None = None


Decision = Launch | KeepMachine | KeepVolume | Nothing


def decide(state: RunState, observed: MachineStatus | None, now: datetime) -> Decision:
    """`observed` is that of the last attempt, and must have been read before `state` was."""
    if state.attempts:
        last = state.attempts[-1]
        if leaves_volume(last, observed, now):
            return KeepVolume(last.request)
        if not state.cancelled and not is_over(last, observed, now):
            return KeepMachine(last.request)
        last = replace(last, end=conclude(last, observed, now, state.cancelled))
        state = replace(state, attempts=(*state.attempts[:-1], last))
    return after_ends(state)


def after_ends(state: RunState) -> Launch | Nothing:
    """The decision once no machine is left."""
    run, limits = state.run, state.run.spec.limits
    ends = [(attempt, attempt.end) for attempt in state.attempts if attempt.end]
    last = ends[-1][1] if ends else None
    if ends and ends[-1][0].recovered and (result := ends[-1][0].result):
        status = "failed" if result.status == "interrupted" else result.status
        return Nothing(status, result.reason, result.detail)
    if last and (last.status == "succeeded" or last.status == "failed") and not failover.is_false_start(last):
        return Nothing(last.status, last.reason, last.detail)
    if state.cancelled or (last and last.status == "cancelled"):
        return Nothing("cancelled")
    used = [(attempt, end) for attempt, end in ends if end.machine]
    if len(used) >= limits.attempts:
        final = used[-1][1]
        all_used = f"all {limits.attempts} attempts are used (limits.attempts)"
        return Nothing("failed", final.reason, final.detail if failover.is_false_start(final) else all_used)
    # A budget counts all that a machine may have billed unseen. The duration counts only a little of it,
    # or a run that was reclaimed in the evening would have no time left when its user looks in the morning.
    most = min(int(BOOT_LIMIT.total_seconds()), limits.duration // 10)
    likely = [(attempt, _with_unseen_at_most(end, most)) for attempt, end in ends]
    seconds_left = limits.duration - sum(
        seconds_of(end) + end.unseen_seconds for _, end in likely if end.machine
    )
    seconds_left -= sum(_rolled_back_seconds(attempt, end) for attempt, end in likely)
    if seconds_left <= 0:
        return Nothing("failed", "max_run_duration_reached")
    approved = limits.price or max(offer.hourly_usd for offer in run.offers)
    budget = binding_budget(run.spec, run.offers, run.policies)
    left = worst_case(run.spec, run.offers, run.policies) - _most_spent(likely)
    stated = stated_budget(run.spec, run.policies)
    if stated is not None and (rest := stated - _most_spent(ends)) < left:
        left, budget = rest, stated
    found, limit = failover.candidates(state), None
    for candidate in found:
        offer = candidate.offer
        attempt_id, number = len(state.attempts) + 1, len(used) + 1
        most_hourly = offer.bid_usd or approved
        launch = Launch(attempt_id, number, offer, seconds_left, "max_run_duration_reached", most_hourly)
        launch = _within(launch, run.spec, left)
        # Without a budget, it is the billing minimums of earlier attempts that have used up the time.
        if launch.seconds < seconds_left and budget is not None:
            launch = replace(launch, limit="budget_exceeded")
        if launch.seconds > (SHORTEST_RELAUNCH if used and offer.gpu else 0):
            return replace(launch, not_before=candidate.not_before)
        limit = launch.limit
    if limit or last is None:
        return Nothing("failed", limit or "budget_exceeded")
    last = next(end for _, end in reversed(ends) if end.status != "abandoned")
    return Nothing("failed", last.reason, last.detail)


def first_bid(spec: JobSpec, offers: Sequence[Offer], policies: Sequence[Policy], offer: Offer) -> Decimal:
    """What a run's first machine may cost an hour on an offer that bids. A budget may lower the bid."""
    bid = offer.bid_usd or offer.hourly_usd
    launch = Launch(1, 1, offer, spec.limits.duration, "max_run_duration_reached", bid)
    return _within(launch, spec, worst_case(spec, offers, policies)).max_hourly_usd


def _with_unseen_at_most(end: End, seconds: int) -> End:
    nodes = tuple(_with_unseen_at_most(one, seconds) for one in end.nodes)
    return end.model_copy(update={"unseen_seconds": min(end.unseen_seconds, seconds), "nodes": nodes})


def _most_spent(ends: list[tuple[Attempt, End]]) -> Decimal:
    return sum((usd for one in ends for usd in charges_of(*costliest(*one)).values()), Decimal(0))


def costliest(attempt: Attempt, end: End) -> tuple[Attempt, End]:
    """The attempt at its longest, and at its bid, since nobody saw how the price moved."""
    attempt, end = longest(attempt, end)
    if end.nodes:
        return attempt, end.model_copy(update={"nodes": tuple(map(_at_bid, attempt.nodes, end.nodes))})
    return attempt, _at_bid(attempt, end)


def _at_bid(attempt: Attempt, end: End) -> End:
    request = attempt.request
    if not (request.offer.bid_usd and end.machine):
        return end
    rates = request.offer.at_most(request.max_hourly_usd).rates
    return end.model_copy(update={"machine": end.machine.model_copy(update={"rates": rates})})


def _within(launch: Launch, spec: JobSpec, left: Decimal) -> Launch:
    """Fits the launch into what is left of the worst case, which is at most the budget."""
    offer = launch.offer
    seconds = seconds_within(offer.budgeted, launch.seconds, left)
    # The deadline is fixed now, so a price above the quote must fit too.
    for_time = left - offer.staging_usd - sending_usd(offer, spec, spec.estimate.outputs * cost.GB)
    if offer.bid_usd and offer.bills_traffic and spec.limits.budget:
        for_time *= _BID_SHARE
    affordable = for_time * cost.HOUR / cost.billed_seconds(offer, longest_life(offer, seconds))
    return replace(
        launch,
        seconds=seconds,
        max_hourly_usd=max(min(launch.max_hourly_usd, affordable), offer.budgeted.hourly_usd),
        budget_usd=left if offer.bills_traffic else None,
    )


def seconds_of(end: End) -> int:
    return int((end.ended_at - end.machine.started_at).total_seconds()) if end.machine else 0


def _rolled_back_seconds(attempt: Attempt, end: End) -> int:
    """What a launch that gave no whole machine may have been billed for, so that the worst case holds."""
    billed = (one for one in end.nodes or [end] if one.machine or one.unseen_seconds)
    lives = (seconds_of(one) + one.unseen_seconds for one in billed if not end.machine)
    return max((cost.billed_seconds(attempt.request.offer, seconds) for seconds in lives), default=0)


def charges_of(attempt: Attempt, end: End) -> dict[str, Decimal]:
    if end.nodes:
        each = list(map(charges_of, attempt.nodes, end.nodes))
        kinds = dict.fromkeys(kind for items in each for kind in items)
        return {kind: sum((items[kind] for items in each if kind in items), cost.usd(0)) for kind in kinds}
    if end.machine is None:
        lived = (end.removed_at - attempt.request.created_at).total_seconds()
        items = cost.charges(attempt.request.offer, 0, lived) if end.lone_volume else {}
        return {kind: amount for kind, amount in items.items() if kind == "volume"}
    volume_seconds = (end.removed_at - end.machine.started_at).total_seconds()
    latest = attempt.result or attempt.heartbeat
    sent, fetched = (latest.sent_bytes, latest.fetched_bytes) if latest else (0, 0)
    offer = priced(attempt, end)
    beat = attempt.heartbeat
    staged = bool(beat and (beat.moved_bytes or end.reason != "gpu_unhealthy"))  # the checks come first
    return cost.charges(offer, seconds_of(end), volume_seconds, sent, staged, fetched)


def priced(attempt: Attempt, end: End) -> Offer:
    """The attempt's offer, at what its machine really cost."""
    offer, rates = attempt.request.offer, end.machine.rates if end.machine else None
    return offer.model_copy(update={"rates": offer.rates | rates}) if rates else offer
