"""What Verda sells today: types, stock, images and prices."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal

from dayfly.components.failures import accepting, login_as_usage, outage_as_no_offer
from dayfly.components.verda.api import Api
from dayfly.components.verda.wire import Image, InstanceType, Stock, VolumeType
from dayfly.errors import ProviderError
from dayfly.market.gpus import GPUS
from dayfly.market.offer import Market
from dayfly.plan.cuda import Version

IMAGES = {
    f"{ubuntu}.cuda{major}.{minor}.docker": (major, minor)
    for ubuntu in ("24.04", "26.04")
    for major, minor in ((13, 0), (13, 2), (13, 4), (12, 9))
}
V100_IMAGES = ("24.04.cuda12.9-v100.docker",)  # the open driver of the others does not know it
_GPUS = {"A6000": "RTX A6000", "RTX6000ADA": "RTX 6000 Ada", "RTXPRO6000": "RTX PRO 6000"}


class Availability:
    """Reads each of Verda's lists when it is first needed, and only once."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self._stock: dict[Market, list[Stock]] = {}

    @functools.cached_property
    def types(self) -> list[InstanceType]:
        return self.api.every("instance-types", InstanceType, currency="usd")

    @functools.cached_property
    def volume_usd_gb_month(self) -> Decimal:
        for kind in self.api.every("volume-types", VolumeType, currency="usd"):
            if kind.type == "NVMe":
                return kind.price.price_per_month_per_gb
        raise ProviderError("Verda lists no price for NVMe volumes")

    def in_stock(self, kind: InstanceType, market: Market) -> dict[str, Decimal]:
        """Its price in each location that has one free."""
        spot = market == "spot"
        if market not in self._stock:
            self._stock[market] = self.api.every("instance-availability", Stock, is_spot=spot)
        return {
            place.location_code: price
            for place in self._stock[market]
            if kind.instance_type in place.availabilities and (price := kind.price(place.location_code, spot))
        }

    def image(self, kind: InstanceType, chosen: str | None, cuda: Version) -> str | None:
        """A type's `supported_os` also names retired images, so only this list is believed."""
        names: set[str] = set()
        with accepting(404):
            listed = self.api.every("images", Image, instance_type=kind.instance_type)
            names = {image.image_type for image in listed}
        wanted = [chosen] if chosen else preferred_images(gpu_of(kind), cuda)
        return next((name for name in wanted if name in names), None)


def preferred_images(gpu: str | None, cuda: Version) -> Sequence[str]:
    """An older minor version comes last: it runs the job, unless that compiles newer PTX."""
    if gpu == "V100":
        return V100_IMAGES
    fitting = (name for name, (major, _) in IMAGES.items() if major >= cuda[0])
    return sorted(fitting, key=lambda name: IMAGES[name] < cuda)


def gpu_of(kind: InstanceType) -> str | None:
    """By the type's name, which is steadier than its `model`. It need not be a GPU that dayfly knows."""
    named = re.match(r"\d+([A-Z0-9]+)\.", kind.instance_type)
    if not named or not kind.gpu.number_of_gpus:
        return None
    return f"A100-{vram_gb(kind)}GB" if named[1] == "A100" else _GPUS.get(named[1], named[1])


def vram_gb(kind: InstanceType) -> int:
    return kind.gpu_memory.size_in_gigabytes // max(kind.gpu.number_of_gpus, 1)


def is_arm(kind: InstanceType) -> bool:
    """The API has no field for it. Grace Hopper and Grace Blackwell have an ARM processor."""
    return bool(re.match(r"\d+G[BH]\d", kind.instance_type))


def is_confidential(kind: InstanceType) -> bool:
    return "CC" in kind.instance_type.split(".")


def is_usable(kind: InstanceType) -> bool:
    return gpu_of(kind) in GPUS and not is_arm(kind) and not is_confidential(kind)


@contextlib.contextmanager
def live() -> Iterator[Availability]:
    with outage_as_no_offer(), login_as_usage():
        yield Availability(Api.launcher())
