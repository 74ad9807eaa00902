"""Adds up the total and the worst case, for a preview and for a receipt."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal

from dayfly.market import cost
from dayfly.market.offer import Offer
from dayfly.plan import ranking
from dayfly.plan.budget import longest_life, sending_usd, time_to_save
from dayfly.record.formats import Cost, CostItem
from dayfly.spec.model import JobSpec
from dayfly.spec.policy import Policy

_GB_A_GPU_HOUR = 75  # a save of 10 GB every 10 minutes, and a quarter more
_USUAL_DISK_GB = 100


def cost_of(
    offers: Sequence[Offer],
    spec: JobSpec,
    policies: Sequence[Policy],
    current: Offer,
    spent: Mapping[str, Decimal] | None = None,
) -> Cost:
    items = {kind: cost.usd(0) for kind in current.rates} | dict(spent or {})
    is_bounded = all(offer.ends_itself for offer in offers)
    return Cost(
        total_usd=cost.usd(sum(items.values())),
        hourly_usd=cost.usd(current.hourly_usd),
        worst_case_usd=worst_case(spec, offers, policies) if is_bounded else "unbounded",
        items=tuple(CostItem(kind=kind, usd=amount) for kind, amount in items.items()),
    )


def worst_case(spec: JobSpec, offers: Sequence[Offer], policies: Sequence[Policy] = ()) -> Decimal:
    """The most that a run may spend, on the dearest of its offers. Its attempts get this as their budget."""
    whole = max(_most_on(spec, offer) for offer in offers)
    if (budget := stated_budget(spec, policies)) is None:
        return whole
    if spec.limits.budget is None:  # a policy cuts the allowances, and refuses a job that needs more
        life = time_to_save(spec.limits.duration)[1]
        return max(min(whole, budget), *(ranking.all_in(spec, offer.budgeted, life) for offer in offers))
    own = cost.usd_down(spec.limits.budget)
    return own if any(offer.bills_traffic for offer in offers) else min(whole, own)


def binding_budget(spec: JobSpec, offers: Sequence[Offer], policies: Sequence[Policy]) -> Decimal | None:
    """The job's or a policy's budget, if that is what bounds the run."""
    budget = stated_budget(spec, policies)
    return budget if budget is not None and budget <= worst_case(spec, offers, policies) else None


def stated_budget(spec: JobSpec, policies: Sequence[Policy]) -> Decimal | None:
    budgets = filter(None, (spec.limits.budget, *(policy.rules.max_budget for policy in policies)))
    return min(map(cost.usd_down, budgets), default=None)


def allowance_gb(spec: JobSpec, offer: Offer) -> int:
    """What a run with no budget may send. An output may go twice: in a snapshot, and as an artifact."""
    snapshots = math.ceil(_GB_A_GPU_HOUR * max(offer.gpu_count, 1) * spec.limits.duration / cost.HOUR)
    return (snapshots + 2 * _disk_gb(offer)) * offer.nodes + spec.estimate.outputs


def _most_on(spec: JobSpec, offer: Offer) -> Decimal:
    limits, life = spec.limits, longest_life(offer, spec.limits.duration)
    # A rented machine may pass its quote.
    dearest = offer.at_most(offer.bid_usd or limits.price) if offer.gpu else offer
    unrounded = dearest.hourly_usd * cost.billed_seconds(offer, life) / cost.HOUR
    start = cost.traffic_usd(offer.each, fetched=_disk_gb(offer) * cost.GB, staged=True) * offer.nodes
    sent = sending_usd(offer, spec, allowance_gb(spec, offer) * cost.GB)
    return (
        max(cost.machine_usd(dearest, life), cost.usd(unrounded)) + limits.attempts * start + cost.usd(sent)
    )


def _disk_gb(offer: Offer) -> int:
    return offer.disk_gb or _USUAL_DISK_GB
