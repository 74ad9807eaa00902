"""A job's `options.vast`, and the constants that the rest of this folder shares."""

from decimal import Decimal

from pydantic import Field

from dayfly.components.container import ContainerOptions
from dayfly.market.offer import Market
from dayfly.spec.units import Usd

NAME = "vast"
IMAGE_LOGIN = "DOCKER_AUTH_CONFIG"  # the secret with which a host pulls a private image
MARKETS: tuple[Market, ...] = ("on-demand", "spot")


class VastOptions(ContainerOptions):
    reliability: Decimal = Field(default=Decimal("0.98"), ge=0, le=1)
    """The least of Vast's score for a host, from 0 to 1."""
    bandwidth_price: Usd = Decimal("0.02")
    """The most that a host may charge for a GB of traffic, in either direction."""
    download_mbps: int = Field(default=200, ge=0)
    """The least speed of a host's link, which decides how long the image takes to load."""
    datacenter: bool = False
    """Whether to keep to hosts that Vast lists as data centres."""
    bid_margin: Decimal = Field(default=Decimal("0.1"), ge=0, le=10)
    """On `spot`, how far above the lowest winning bid to bid: 0.1 is a tenth."""
