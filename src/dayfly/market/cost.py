"""Cost arithmetic. Money is Decimal throughout, and is rounded once, per item."""

import bisect
import math
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Context, Decimal
from typing import Literal

from dayfly.market.offer import Offer

HOUR = 3600
HOURS_A_MONTH = 730
GB = 2**30
MILLION = 10**6
_STEP = Decimal("0.0001")
_CENT = Decimal("0.01")
Rounding = Literal["nearest", "up", "down"]
_MODES = {"nearest": ROUND_HALF_UP, "up": ROUND_CEILING, "down": ROUND_FLOOR}


def usd(amount: Decimal | int) -> Decimal:
    return Decimal(amount).quantize(_STEP, ROUND_HALF_UP)


def usd_down(amount: Decimal) -> Decimal:
    return amount.quantize(_STEP, ROUND_FLOOR)


def unit_usd(amount: Decimal) -> Decimal:
    """Rounds to four places like all money, or to three significant digits if the amount is very small."""
    places = max(4, 2 - amount.adjusted()) if amount else 4
    return amount.quantize(Decimal(10) ** -places, ROUND_HALF_UP, Context(prec=80))


def format_usd(amount: Decimal, rounding: Rounding = "nearest", beside: Decimal | None = None) -> str:
    """An amount for people to read, without the `$`: to the cent from $1 up, and as `unit_usd` below that.

    Round an upper bound up and a lower bound down. `beside` is an amount that the text compares it with: if
    cents could not tell the two apart, the further digits stay.
    """
    given = -int(amount.as_tuple().exponent)  # so 0.5 is 0.50, not 0.5000
    places = max(2, min(given, max(4, 2 - amount.adjusted()) if amount else 4))
    mode, context = _MODES[rounding], Context(prec=80)
    shown = amount.quantize(Decimal(10) ** -places, mode, context)
    is_close = beside is not None and 0 < abs(amount - beside) < 2 * _CENT
    if abs(shown) >= 1 and not is_close:
        shown = amount.quantize(_CENT, mode, context)
    return f"{shown:,f}"


def format_range(ends: tuple[Decimal, Decimal], between: str) -> str:
    return f"{format_usd(ends[0], 'down')}{between}{format_usd(ends[1], 'up')}"


def format_excess(amount: Decimal, limit: Decimal) -> tuple[str, str]:
    """A price or a worst case, and the limit that it is over. They never look equal."""
    amount, limit = usd(amount), usd(limit)
    return format_usd(amount, "up", beside=limit), format_usd(limit, "up", beside=amount)


def volume_rate(usd_gb_month: Decimal, size_gb: int) -> Decimal:
    return usd_gb_month * size_gb / HOURS_A_MONTH


def billed_seconds(offer: Offer, seconds: float) -> int:
    """Rounds up to at least one billing increment, since a very short life is recorded as 0 seconds."""
    increments = max(math.ceil(seconds / offer.increment_seconds), 1)
    return max(increments * offer.increment_seconds, offer.minimum_seconds)


def charges(
    offer: Offer,
    seconds: float,
    volume_seconds: float = 0,
    egress_bytes: int = 0,
    staged: bool = False,
    ingress_bytes: int = 0,
) -> dict[str, Decimal]:
    """What one machine costs, by kind. Its volume may bill for longer than it ran."""
    volume = offer if offer.volume_minimum else offer.model_copy(update={"minimum_seconds": 0})
    billed = {"volume": billed_seconds(volume, max(seconds, volume_seconds))}
    items = {
        kind: usd(rate * billed.get(kind, billed_seconds(offer, seconds)) / HOUR)
        for kind, rate in offer.rates.items()
    }
    if offer.bills_traffic or offer.staging_usd:
        items["egress"] = traffic_usd(offer, egress_bytes, ingress_bytes, staged)
    return items


def traffic_usd(
    offer: Offer, sent: int = 0, fetched: int = 0, staged: bool = False, more_usd: Decimal = Decimal(0)
) -> Decimal:
    moved = (offer.egress_usd_gb * sent + offer.ingress_usd_gb * fetched) / GB
    return usd(moved + (offer.staging_usd if staged else 0) + more_usd)


def machine_usd(offer: Offer, seconds: float) -> Decimal:
    """What that much time costs on all of the offer's nodes, rounded as on a receipt."""
    return sum(charges(offer.each, seconds).values(), usd(0)) * offer.nodes


def affordable_seconds(offer: Offer, budget: Decimal) -> int | None:
    """How long the budget can pay for this machine, or None if the machine is free."""
    if not offer.hourly_usd:
        return None
    step = offer.increment_seconds
    seconds = max(int(budget * HOUR / offer.hourly_usd), 0) // step * step
    if seconds and machine_usd(offer, seconds) > budget:  # each item is rounded, perhaps up
        lives = range(step, seconds, step)
        seconds = step * bisect.bisect_right(lives, budget, key=lambda life: machine_usd(offer, life))
    seconds -= offer.stop_lag_seconds
    return seconds if seconds >= offer.minimum_seconds else 0
