"""Cost arithmetic. Money is Decimal throughout, and is rounded once, per item."""

import math
from decimal import ROUND_HALF_UP, Context, Decimal

from dayfly.market.offer import Offer

HOUR = 3600
HOURS_A_MONTH = 730
GB = 2**30
MILLION = 10**6
_STEP = Decimal("0.0001")


def usd(amount: Decimal | int) -> Decimal:
    return Decimal(amount).quantize(_STEP, ROUND_HALF_UP)


def unit_usd(amount: Decimal) -> Decimal:
    """Rounds to four places like all money, or to three significant digits if the amount is very small."""
    places = max(4, 2 - amount.adjusted()) if amount else 4
    return amount.quantize(Decimal(10) ** -places, ROUND_HALF_UP, Context(prec=80))


def volume_rate(usd_gb_month: Decimal, size_gb: int) -> Decimal:
    return usd_gb_month * size_gb / HOURS_A_MONTH


def billed_seconds(offer: Offer, seconds: float) -> int:
    """Rounds up to at least one billing increment, since a very short life is recorded as 0 seconds."""
    increments = max(math.ceil(seconds / offer.increment_seconds), 1)
    return max(increments * offer.increment_seconds, offer.minimum_seconds)


def charges(
    offer: Offer, seconds: float, volume_seconds: float = 0, egress_bytes: int = 0, staged: bool = False
) -> dict[str, Decimal]:
    """What one machine costs, by kind. Its volume may bill for longer than it ran."""
    volume = offer if offer.volume_minimum else offer.model_copy(update={"minimum_seconds": 0})
    billed = {"volume": billed_seconds(volume, max(seconds, volume_seconds))}
    items = {
        kind: usd(rate * billed.get(kind, billed_seconds(offer, seconds)) / HOUR)
        for kind, rate in offer.rates.items()
    }
    if offer.egress_usd_gb or offer.staging_usd:
        items["egress"] = usd(offer.egress_usd_gb * egress_bytes / GB + offer.staging_usd * staged)
    return items


def affordable_seconds(offer: Offer, budget: Decimal) -> int | None:
    """How long the budget can pay for this machine, or None if the machine is free."""
    if not offer.hourly_usd:
        return None
    seconds = int(budget * HOUR / offer.hourly_usd)
    seconds -= seconds % offer.increment_seconds
    return seconds if seconds >= offer.minimum_seconds else 0


def worst_case(offer: Offer, duration: int, budget: Decimal | None) -> Decimal | None:
    """The most that machine time can cost under these limits; None if nothing bounds it."""
    if not offer.ends_itself:
        return None
    whole = usd(offer.hourly_usd * billed_seconds(offer, duration) / HOUR)
    return whole if budget is None else min(whole, usd(budget))
