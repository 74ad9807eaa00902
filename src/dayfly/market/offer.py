"""A machine that a provider sells, or several identical ones, with volume and address in the price."""

from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field

Market = Literal["on-demand", "spot", "flex-start"]
BID_HEADROOM = Decimal("1.25")


class Offer(BaseModel, frozen=True, defer_build=True):
    provider: str
    region: str
    zone: str | None = None
    instance_type: str
    market: Market = "on-demand"
    gpu: str | None = None
    gpu_count: int = 0
    """Of one machine, like `disk_gb`."""
    nodes: int = Field(default=1, ge=1, exclude_if=lambda nodes: nodes == 1)
    """How many machines. `rates`, `staging_usd`, `on_demand_usd` and `bid_usd` are for all together."""
    disk_gb: int | None = None
    disk_mibps: int | None = Field(default=None, exclude_if=lambda mibps: mibps is None)
    """The volume's throughput, where that is ordered and is part of its rate."""
    memory_gb: int | None = Field(default=None, exclude_if=lambda gb: not gb)
    """The least host memory of one machine. A marketplace is asked for that much."""
    rates: dict[str, Decimal]
    """USD an hour by kind: `compute`, `volume`, `ipv4`."""
    egress_usd_gb: Decimal = Decimal(0)
    """What the machine pays for each GB that it sends to this run's store."""
    ingress_usd_gb: Decimal = Field(default=Decimal(0), exclude_if=lambda usd: not usd)
    """What each GB costs that the machine fetches from this run's store, such as a snapshot."""
    staging_usd: Decimal = Decimal(0)
    """What the inputs' buckets charge for sending them to this machine, on each attempt."""
    increment_seconds: int = 1
    minimum_seconds: int = 0
    volume_minimum: bool = True
    """Whether `minimum_seconds` holds for the volume too."""
    ends_itself: bool = True
    """Whether the machine can end its own bill with no launcher alive."""
    stop_lag_seconds: int = Field(default=0, exclude_if=lambda seconds: not seconds)
    """How long past its deadline it may bill, where it is the provider that stops it."""
    queues: bool = False
    """Whether the provider holds the request, unbilled, until it has capacity."""
    on_demand_usd: Decimal | None = None
    """For spot: what the same machine is listed at on demand, all in, an hour."""
    bid_usd: Decimal | None = Field(default=None, exclude_if=lambda usd: usd is None)
    """Where the price moves while the machine runs: the most that it may cost, all in, an hour."""
    price_date: str | None = None
    place: dict[str, str] = {}
    """What else the provider needs to find the machine again, such as a project or a folder."""

    @property
    def hourly_usd(self) -> Decimal:
        return sum(self.rates.values(), Decimal(0))

    @property
    def bills_traffic(self) -> bool:
        return bool(self.egress_usd_gb or self.ingress_usd_gb)

    def at_most(self, hourly_usd: Decimal | None) -> "Offer":
        """The offer with its compute as dear as that price allows, and never below the quote."""
        if hourly_usd is None or hourly_usd <= self.hourly_usd:
            return self
        compute = self.rates.get("compute", 0) + hourly_usd - self.hourly_usd
        return self.model_copy(update={"rates": self.rates | {"compute": compute}})

    def bidding_at_most(self, hourly_usd: Decimal | None) -> "Offer":
        if self.bid_usd is None or hourly_usd is None:
            return self
        return self.model_copy(update={"bid_usd": max(min(self.bid_usd, hourly_usd), self.hourly_usd)})

    @property
    def budgeted(self) -> "Offer":
        """The offer at the price for which a budget buys its time, so that a bid keeps some headroom."""
        return self.at_most(self.bid_usd and min(self.bid_usd, self.hourly_usd * BID_HEADROOM))

    @property
    def each(self) -> "Offer":
        """The offer for a single one of its machines."""
        return self.times(1)

    def times(self, nodes: int) -> "Offer":
        def scaled(usd: Decimal) -> Decimal:
            return usd * nodes / self.nodes

        if nodes == self.nodes:
            return self
        changes = {
            "nodes": nodes,
            "rates": {kind: scaled(rate) for kind, rate in self.rates.items()},
            "staging_usd": scaled(self.staging_usd),
            "on_demand_usd": self.on_demand_usd and scaled(self.on_demand_usd),
            "bid_usd": self.bid_usd and scaled(self.bid_usd),
        }
        return self.model_copy(update=changes)

    def __str__(self) -> str:
        if self.nodes > 1:
            return f"{self.nodes} nodes of {self.each}"
        gpus = f" ({self.gpu_count}x {self.gpu})" if self.gpu else ""
        if self.instance_type == self.provider:  # it has only the one machine
            return f"{self.provider}{gpus}"
        return f"{self.provider} {self.instance_type}{gpus} in {self.zone or self.region}, {self.market}"
