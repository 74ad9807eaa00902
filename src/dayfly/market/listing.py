"""A machine's list price, a filter for such prices, and a provider's answer to that filter."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

from dayfly.market.gpus import GPUS, GpuRequest
from dayfly.market.offer import Market

Status = Literal["AVAILABLE", "OFFERED", "UNAVAILABLE"]
"""Stock was seen; it is sold there, with no promise; there is none now."""


@dataclass(frozen=True)
class Listing:
    provider: str
    instance_type: str
    gpu: str  # a name in the GPU table
    gpu_count: int
    vcpus: int | None  # None where the source gave none
    memory_gib: int | None
    region: str  # empty where the source named none
    market: Market
    usd_hour: Decimal  # the whole machine, without volume or address
    as_of: str | None
    source: str
    status: Status | None = None  # None unless the provider was asked just now
    signal: str | None = None  # such as `qty 3` or `spot 7/10`
    zones: tuple[tuple[str, Decimal], ...] = ()  # each zone with its price; only in the live view

    @property
    def usd_gpu_hour(self) -> Decimal:
        return self.usd_hour / self.gpu_count

    @property
    def is_sound(self) -> bool:
        """Whether the price can be used. A price of zero would win every ranking and defeat every budget."""
        priced = self.usd_hour.is_finite() and 0 < self.usd_hour < 1_000_000
        has_valid_date = self.as_of is None or re.fullmatch(r"\d{4}-\d\d-\d\d", self.as_of) is not None
        return priced and has_valid_date and self.gpu in GPUS and self.gpu_count > 0

    @property
    def key(self) -> tuple[str, str, int, str, Market]:
        """Identifies the machine that this is the price of."""
        return self.provider, self.instance_type, self.gpu_count, self.region, self.market


@dataclass(frozen=True)
class Wanted:
    """The filters of `dayfly gpus`. An empty one allows all."""

    gpus: tuple[GpuRequest, ...] = ()
    """Those with a count, like `H100:8`."""
    models: tuple[GpuRequest, ...] = ()
    """Those without, which allow any count."""
    regions: tuple[str, ...] = ()
    """In any case, and perhaps of other providers."""
    markets: tuple[Market, ...] = ()
    max_usd_hour: Decimal | None = None

    def has_gpu(self, gpu: str, count: int) -> bool:
        requests = [*self.gpus, *(replace(model, count=count) for model in self.models)]
        return not requests or any(request.accepts(gpu, count) for request in requests)

    def has_region(self, region: str) -> bool:
        return not self.regions or region.lower() in map(str.lower, self.regions)

    def has_market(self, market: Market) -> bool:
        return not self.markets or market in self.markets

    def accepts(self, row: Listing) -> bool:
        return (
            self.has_gpu(row.gpu, row.gpu_count)
            and self.has_region(row.region)
            and self.has_market(row.market)
            and (self.max_usd_hour is None or row.usd_hour <= self.max_usd_hour)
        )


@dataclass(frozen=True)
class Answer:
    listings: tuple[Listing, ...]
    notes: tuple[str, ...] = ()
    """What is missing from it, such as a region that did not answer. Without the provider's name."""


def today() -> str:
    return datetime.now(UTC).date().isoformat()
