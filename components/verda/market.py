"""Verda's prices and stock, for `dayfly gpus`."""

from collections.abc import Iterator

from pydantic import BaseModel

from dayfly.components.contract import LivePrices
from dayfly.components.failures import login_as_usage
from dayfly.components.verda.api import Api
from dayfly.components.verda.availability import gpu_of, is_usable
from dayfly.components.verda.options import MARKETS, NAME
from dayfly.components.verda.wire import InstanceType, Memory, Stock
from dayfly.market.listing import Answer, Listing, Wanted, today


class VerdaPrices(LivePrices):
    def stock(self, wanted: Wanted) -> Answer:
        with login_as_usage():
            return Answer(tuple(_listings(Api.launcher(), wanted)))


class _Cpu(BaseModel):
    number_of_cores: int | None = None


class _Type(InstanceType):
    cpu: _Cpu = _Cpu()
    memory: Memory = Memory()


def _listings(api: Api, wanted: Wanted) -> Iterator[Listing]:
    types = api.every("instance-types", _Type, currency="usd")
    for market in filter(wanted.has_market, MARKETS):
        spot = market == "spot"
        places = api.every("instance-availability", Stock, is_spot=spot)
        free = {place.location_code: place.availabilities for place in places}
        for kind in filter(is_usable, types):
            # A location with nothing free may be missing from the stock.
            for region in sorted({*free, *(local.location_code for local in kind.location_prices or ())}):
                if price := kind.price(region, spot):
                    yield Listing(
                        provider=NAME,
                        instance_type=kind.instance_type,
                        gpu=gpu_of(kind) or "",
                        gpu_count=kind.gpu.number_of_gpus,
                        vcpus=kind.cpu.number_of_cores,
                        memory_gib=kind.memory.size_in_gigabytes or None,
                        region=region,
                        market=market,
                        usd_hour=price,
                        as_of=today(),
                        source="GET /v1/instance-types",
                        status="AVAILABLE" if kind.instance_type in free.get(region, ()) else "UNAVAILABLE",
                    )
