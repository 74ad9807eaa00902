"""The monthly cost of storing what runs have left behind."""

import collections
from collections.abc import Iterable
from decimal import Decimal
from urllib.parse import urlsplit

from pydantic import BaseModel

from dayfly.market.cost import GB, HOURS_A_MONTH, usd
from dayfly.record.formats import Receipt, Sizes
from dayfly.report.cost.showback import known_sum
from dayfly.spec.model import Location

# USD a GB-month, by the service's domain: list prices of the standard class in its cheapest US regions.
_PRICES = {
    "amazonaws.com": Decimal("0.023"),
    "googleapis.com": Decimal("0.020"),
    "digitaloceanspaces.com": Decimal("0.020"),
}
_DEFAULT_DOMAINS = {"s3": "amazonaws.com", "gs": "googleapis.com"}


class Kept(BaseModel, frozen=True):
    kind: str
    runs: int | None  # how many runs keep something of this kind
    bytes: int | None
    monthly_usd: Decimal | None
    partial: tuple[str, ...]


def store_price(location: Location) -> Decimal | None:
    """USD per GB-month, if known. A folder has none: it may be a laptop's disk or a paid file system."""
    endpoint = location.endpoint
    host = urlsplit(endpoint).hostname if endpoint else _DEFAULT_DOMAINS.get(location.scheme)
    return _PRICES.get(".".join((host or "").split(".")[-2:]))


def monthly(size: int, price: Decimal | None) -> Decimal | None:
    if price is None:
        return None if size else Decimal(0)
    return price * size / GB


def kept(runs: Iterable[tuple[Receipt, Decimal | None]]) -> list[Kept]:
    """What is stored, by kind. `runs` pairs each receipt with the price of its store."""
    found: dict[str, list[tuple[int | None, Decimal | None]]] = collections.defaultdict(list)
    volumes: list[list[Decimal | None]] = []
    for receipt, price in runs:
        for kind in Sizes.model_fields:
            size = getattr(receipt.stored_bytes, kind, None)
            if size is None and kind == "artifacts":
                size = sum(artifact.bytes for artifact in receipt.artifacts)
            found[kind].append((size, None if size is None else monthly(size, price)))
        if daily := [item.daily_usd for item in receipt.leftovers if item.kind == "volume"]:
            volumes.append(daily)
    a_day, is_short = known_sum(amount for daily in volumes for amount in daily)
    on_volumes = Kept(
        kind="volumes",
        runs=len(volumes),
        bytes=None if volumes else 0,
        monthly_usd=None if a_day is None else usd(a_day * HOURS_A_MONTH / 24),
        partial=("monthly_usd",) if is_short else (),
    )
    return [*(_stored(kind, found[kind]) for kind in Sizes.model_fields), on_volumes]


def _stored(kind: str, found: list[tuple[int | None, Decimal | None]]) -> Kept:
    size, lacks_sizes = known_sum(size for size, _ in found)
    amount, lacks_prices = known_sum(amount for _, amount in found)
    return Kept(
        kind=kind,
        runs=None if size is None else sum(bool(one) for one, _ in found),
        bytes=None if size is None else int(size),
        monthly_usd=None if amount is None else usd(amount),
        partial=(("runs", "bytes") if lacks_sizes else ()) + (("monthly_usd",) if lacks_prices else ()),
    )
