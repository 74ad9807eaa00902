"""When a price is too old to trust."""

from datetime import date

from dayfly.market.listing import today

STALE_DAYS = 30
REMEDY = "`dayfly gpus --refresh` fetches today's prices."


def flag(price_date: str | None) -> str | None:
    """The warning to show beside a stale price, or None if the price is fresh."""
    try:
        days = (date.fromisoformat(today()) - date.fromisoformat(price_date or "")).days
    except ValueError:
        return "price date unknown"
    return f"stale: {days} days old" if days > STALE_DAYS else None
