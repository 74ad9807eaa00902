"""Adds up the total and the worst case, for a preview and for a receipt."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

from dayfly.market import cost
from dayfly.market.offer import Offer
from dayfly.record.formats import Cost, CostItem
from dayfly.spec.model import Limits


def cost_of(
    offers: Sequence[Offer], limits: Limits, current: Offer, spent: Mapping[str, Decimal] | None = None
) -> Cost:
    """The worst case is that of the most expensive offer that the run may fall back on."""
    worst = [cost.worst_case(offer, limits.duration, limits.budget) for offer in offers]
    items = {kind: cost.usd(0) for kind in current.rates} | dict(spent or {})
    return Cost(
        total_usd=cost.usd(sum(items.values())),
        hourly_usd=cost.usd(current.hourly_usd),
        worst_case_usd="unbounded" if None in worst else max(filter(None, worst), default=cost.usd(0)),
        items=tuple(CostItem(kind=kind, usd=amount) for kind, amount in items.items()),
    )
