"""The parts of Verda's answers that dayfly reads. Verda adds fields and statuses, so neither is closed."""

from decimal import Decimal
from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field

# An id or address that is not there yet has been seen as null and as {}.
Later = Annotated[str | None, BeforeValidator(lambda value: value or None)]


class Token(BaseModel):
    access_token: str = Field(pattern=r"^[!-~]+$", repr=False)
    refresh_token: str | None = Field(None, repr=False)
    expires_in: float


class Named(BaseModel):
    """A startup script or an ssh key."""

    id: str
    name: str


class Tag(BaseModel):
    key: str
    value: str | None = None


class Resource(BaseModel):
    id: str
    status: str
    location: str = ""
    tags: list[Tag] | None = None

    @property
    def tag_values(self) -> dict[str, str]:
        return {tag.key: tag.value or "" for tag in self.tags or ()}


class Instance(Resource):
    hostname: str
    instance_type: str
    created_at: AwareDatetime
    price_per_hour: Decimal | None = None
    is_spot: bool = False
    ip: Later = None
    os_volume_id: Later = None


class Holder(BaseModel):
    id: str


class Volume(Resource):
    name: str
    size: int
    instance_id: Later = None
    instances: list[Holder] | None = None
    base_hourly_cost: Decimal | None = None
    deleted_at: AwareDatetime | None = None
    is_permanently_deleted: bool | None = None

    @property
    def holders(self) -> set[str]:
        return set(filter(None, [self.instance_id, *(holder.id for holder in self.instances or ())]))


class Event(BaseModel):
    object_id: str
    project_id: str
    action_code: str
    timestamp: AwareDatetime
    error_message: str | None = None
    properties: dict[str, Any] | None = None


class Prices(BaseModel):
    price_per_hour: Decimal | None = None
    spot_price: Decimal | None = None


class LocalPrices(Prices):
    location_code: str


class Gpus(BaseModel):
    number_of_gpus: int = 0


class Memory(BaseModel):
    size_in_gigabytes: int = 0


class InstanceType(Prices):
    instance_type: str
    gpu: Gpus
    memory: Memory = Memory()
    gpu_memory: Memory = Memory()  # of all its GPUs together
    location_prices: list[LocalPrices] | None = None

    def price(self, location: str, spot: bool) -> Decimal | None:
        """For the whole instance. The top-level pair is deprecated, and has been seen to differ."""
        local = (prices for prices in self.location_prices or () if prices.location_code == location)
        prices: Prices = next(local, self)
        return (prices.spot_price if spot else prices.price_per_hour) or None


class Stock(BaseModel):
    location_code: str
    availabilities: list[str]


class Image(BaseModel):
    image_type: str


class VolumePrice(BaseModel):
    price_per_month_per_gb: Decimal


class VolumeType(BaseModel):
    type: str
    price: VolumePrice


class Balance(BaseModel):
    amount: Decimal
    currency: str
