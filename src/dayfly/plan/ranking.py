"""Ranks offers by what the whole job would cost on each."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING

from dayfly.market import cost
from dayfly.market.offer import Offer
from dayfly.plan.budget import sending_usd
from dayfly.spec.model import JobSpec

if TYPE_CHECKING:
    from dayfly.plan.speeds import Speeds

MAX_OFFERS = 12
FALLBACK_HEADROOM = Decimal("1.25")  # without limits.price, how much more expensive a fallback may be


def expected_seconds(spec: JobSpec, offers: Iterable[Offer]) -> int:
    """One length for all offers. If each were cut to what the budget buys, all would cost the same."""
    seconds = min(spec.estimate.duration or spec.limits.duration, spec.limits.duration)
    if (budget := spec.limits.budget) is None:
        return seconds
    paid_for = [cost.affordable_seconds(one.budgeted, budget - traffic_usd(spec, one)) for one in offers]
    return seconds if None in paid_for else min(seconds, max(filter(None, paid_for), default=seconds))


def all_in(spec: JobSpec, offer: Offer, seconds: int) -> Decimal:
    """Machine time in the provider's increments, the inputs' way in and the outputs' way out."""
    return cost.machine_usd(offer, seconds) + traffic_usd(spec, offer)


def traffic_usd(spec: JobSpec, offer: Offer) -> Decimal:
    """What one attempt is expected to pay for its inputs and outputs."""
    staging = cost.traffic_usd(offer.each, staged=True) * offer.nodes
    return staging + cost.usd(sending_usd(offer, spec, spec.estimate.outputs * cost.GB))


def estimate(spec: JobSpec, offer: Offer, seconds: int) -> Decimal:
    """What the run would pay. On an offer that is too dear for the whole job, it stops at its budget."""
    whole, budget = all_in(spec, offer, seconds), spec.limits.budget
    return whole if budget is None else min(whole, cost.usd_down(budget))


def per_million(spec: JobSpec, offer: Offer, seconds: int, speeds: Speeds | None) -> Decimal | None:
    """USD for a million samples, all in. The job is as much work as the slowest does in `seconds`."""
    if speeds is None or (rate := speeds.of(offer)) is None:
        return None
    samples = speeds.slowest * seconds
    needed = samples / rate * (1 + (speeds.rework_share(offer) or 0))
    return all_in(spec, offer, round(needed) or 1) * cost.MILLION / Decimal(str(samples))


def _sort_key(
    spec: JobSpec, offer: Offer, seconds: int, speeds: Speeds | None
) -> tuple[bool, Decimal, float]:
    """Measured offers go first, since the speed of the others is unknown."""
    if speeds is None or (usd := per_million(spec, offer, seconds, speeds)) is None:
        return True, all_in(spec, offer, seconds), 0
    return False, usd, -(speeds.of(offer) or 0)


def ranked(spec: JobSpec, offers: Sequence[Offer], speeds: Speeds | None = None) -> list[Offer]:
    """Market by market, cheapest first, without fallbacks that cost far more. Equals keep their order."""
    seconds, chosen = expected_seconds(spec, offers), []
    for market in spec.markets:
        found = [offer for offer in offers if offer.market == market]
        found.sort(key=lambda offer: (_sort_key(spec, offer, seconds, speeds), offer.hourly_usd))
        chosen += _with_fallbacks(spec, found) if found else []
    return _spot_first(spec, chosen, seconds, speeds)


def _with_fallbacks(spec: JobSpec, found: Sequence[Offer]) -> list[Offer]:
    """The same GPUs beside the store stay at any price, since a user's quota is most likely there."""
    best = found[0]
    kept = [
        one for one in found if spec.limits.price or one.hourly_usd <= best.hourly_usd * FALLBACK_HEADROOM
    ]
    kind = best.provider, best.gpu, best.gpu_count
    same = (one for one in found if (one.provider, one.gpu, one.gpu_count) == kind)
    beside_store = next((one for one in same if not one.bills_traffic), best)
    if beside_store in kept[:MAX_OFFERS]:
        return kept[:MAX_OFFERS]
    return [*kept[: MAX_OFFERS - 1], beside_store]


def _spot_first(spec: JobSpec, offers: Sequence[Offer], seconds: int, speeds: Speeds | None) -> list[Offer]:
    """By cost, with spot before on-demand unless it costs more."""
    on_demand = [
        (all_in(spec, one, seconds), _sort_key(spec, one, seconds, speeds))
        for one in offers
        if one.market == "on-demand"
    ]

    def order(offer: Offer) -> tuple[bool, tuple[bool, Decimal, float]]:
        usd, key = all_in(spec, offer, seconds), _sort_key(spec, offer, seconds, speeds)
        is_beaten = any(other_usd < usd and other_key < key for other_usd, other_key in on_demand)
        return offer.market != "spot" or is_beaten, key

    return sorted(offers, key=order)


def costly_spot(offers: Sequence[Offer], others: Iterable[Offer]) -> list[str]:
    """A note if a spot offer costs more than the cheapest on-demand one among `others`."""
    on_demand = (one for one in others if one.market == "on-demand")
    if (best := min(on_demand, key=lambda one: one.hourly_usd, default=None)) is None:
        return []
    return [
        f"{'this spot offer' if one == offers[0] else 'a spot fallback'} costs more than on-demand: "
        f"{one} costs ${cost.format_usd(cost.usd(one.hourly_usd), beside=best.hourly_usd)} an hour, "
        f"and {best} ${cost.format_usd(cost.usd(best.hourly_usd), beside=one.hourly_usd)}"
        for one in offers
        if one.market == "spot" and one.hourly_usd > best.hourly_usd
    ][:1]


def in_order(
    spec: JobSpec, by_provider: Sequence[Sequence[Offer]], speeds: Speeds | None = None
) -> tuple[Offer, ...]:
    """The order in which a run tries them. A provider that the user named stays, whatever it costs."""
    if spec.provider == ("any",):
        return tuple(ranked(spec, [offer for offers in by_provider for offer in offers], speeds))
    chosen = [offer for offers in by_provider for offer in ranked(spec, offers, speeds)]
    if spec.placement != "in-order":
        chosen = _spot_first(spec, chosen, expected_seconds(spec, chosen), speeds)
    return tuple(chosen)
