"""EC2's GPU instances at their all-in prices."""

import functools
import re
from decimal import ROUND_DOWN, Decimal

from dayfly.components import pricing, tags
from dayfly.components.aws import access, api, market, volume
from dayfly.components.aws.options import KEPT_VOLUME, REGIONAL, AwsOptions, place_of
from dayfly.components.aws.storage import internet_usd_gb
from dayfly.components.model import JobRequest
from dayfly.errors import NoOfferError, ProviderError, UsageError, suggest
from dayfly.market.listing import Listing
from dayfly.market.offer import BID_HEADROOM, Offer
from dayfly.record.formats import AttemptRequest
from dayfly.spec.model import Location

DISK_GB = 100  # the Deep Learning image, with room for a job's packages
IPV4_USD_HOUR = Decimal("0.005")
MAX_TAGS = 43  # AWS allows 50, and seven are ours
_TAG_TEXT = r"[\w .:/=+@-]"  # IAM's alphabet, which is smaller than EC2's
_RECOVERY_DISK_GB = 10
# On-demand list prices of the smallest x86-64 types that have 2 GiB, for the agent's upload buffers.
_RECOVERY_TYPES = ["t3a.small", "t3.small"]
_RECOVERY_USD_HOUR = {
    "ap-northeast-1": ("0.0245", "0.0272"),
    "eu-central-1": ("0.0216", "0.024"),
    "eu-north-1": (None, "0.0216"),
    "eu-west-1": ("0.0204", "0.0228"),
    "eu-west-2": ("0.0212", "0.0236"),
    "us-east-1": ("0.0188", "0.0208"),
    "us-east-2": ("0.0188", "0.0208"),
    "us-west-2": ("0.0188", "0.0208"),
}


def offers(job: JobRequest[AwsOptions]) -> list[Offer]:
    _check(job)
    options, listed = job.options, market.planning_rows(job.spec, job.options.login, job.offline)
    rows = pricing.matching_rows("aws", job.spec, listed)
    if options.instance_type:
        types = sorted({row.instance_type for row in rows})
        rows = [row for row in rows if row.instance_type == options.instance_type]
        if not rows:
            what = f"aws has no price for a {options.instance_type} that fits `gpu`, `regions` and `market`"
            raise NoOfferError(what, suggest(options.instance_type, types, any_number=True))
    on_demand = {(row.instance_type, row.region): row.usd_hour for row in listed if row.market == "on-demand"}
    return [_offer(job, row, on_demand.get((row.instance_type, row.region))) for row in rows]


def _offer(job: JobRequest[AwsOptions], row: Listing, on_demand: Decimal | None) -> Offer:
    disk_gb = pricing.disk_gb(job, DISK_GB)
    mibps = volume.throughput(row, disk_gb)
    others = {"volume": volume.hourly_usd(row.region, disk_gb, mibps)}
    others |= {"ipv4": IPV4_USD_HOUR} if job.options.public_ip else {}
    is_spot, price, others_usd = row.market == "spot", job.spec.limits.price, sum(others.values())
    return Offer(
        provider="aws",
        region=row.region,
        instance_type=row.instance_type,
        market=row.market,
        gpu=row.gpu,
        gpu_count=row.gpu_count,
        disk_gb=disk_gb,
        disk_mibps=mibps,
        rates={"compute": row.usd_hour} | others,
        egress_usd_gb=_egress(row.region, job.storage),
        ingress_usd_gb=_from_bucket(row.region, job.storage),
        staging_usd=pricing.staging_usd(job, functools.partial(_from_bucket, row.region)),
        minimum_seconds=60,
        on_demand_usd=on_demand + others_usd if is_spot and on_demand else None,
        bid_usd=_wanted_bid(row, on_demand, price) + others_usd if is_spot else None,
        price_date=row.as_of,
        place=place_of(job.options.login),
    ).bidding_at_most(price and price / job.spec.nodes)


def _wanted_bid(row: Listing, on_demand: Decimal | None, limit: Decimal | None) -> Decimal:
    """Headroom over the costliest zone, since EC2 picks the zone. Spot costs no more than on-demand."""
    with_headroom = max((usd for _, usd in row.zones), default=row.usd_hour) * BID_HEADROOM
    if on_demand is None or on_demand < row.usd_hour:
        return limit or with_headroom
    is_todays = bool(row.zones)
    return min(with_headroom, on_demand) if is_todays and not limit else on_demand


def spot_bid(request: AttemptRequest) -> str:
    """What the approved price leaves for the instance. With no bid, EC2 may charge as for on-demand."""
    bid = request.offer.at_most(request.max_hourly_usd).rates["compute"]
    return str(bid.quantize(Decimal("0.000000001")).quantize(Decimal("0.000001"), ROUND_DOWN))


def _egress(region: str, storage: Location) -> Decimal:
    """The first tier's list price. Some pairs of regions are cheaper."""
    if not access.is_s3(storage):
        return internet_usd_gb(region)
    asia = region.startswith("ap-")
    return Decimal(0 if region == (storage.region or "us-east-1") else "0.09" if asia else "0.02")


def _from_bucket(region: str, bucket: Location) -> Decimal:
    """The sending region sets the price. What another vendor charges is not known."""
    if not access.is_s3(bucket):
        return Decimal(0)
    return _egress(bucket.region or "us-east-1", bucket.model_copy(update={"region": region}))


def _check(job: JobRequest[AwsOptions]) -> None:
    spec, options = job.spec, job.options
    access.check_reach(job)
    for name in REGIONAL:
        if getattr(options, name) and len({*spec.regions} & {*market.REGIONS}) != 1:
            hint = "Name that region alone in `regions`."
            raise UsageError(f"options.aws.{name} exists in one region", hint)
    if options.kms_key and (region := options.kms_key.split(":")[3]) not in spec.regions:
        raise UsageError(f"options.aws.kms_key is in {region}", "Use a key of the region in `regions`.")
    if options.reservation and spec.market != "on-demand":
        raise UsageError("a spot instance cannot use a reservation", "Remove `market`.")
    if len(spec.tags) > MAX_TAGS:
        hint = "Remove some from `tags`."
        raise UsageError(f"aws has room for {MAX_TAGS} tags, not {len(spec.tags)}", hint)
    seen = set()
    for key, value in spec.tags.items():
        fits = re.fullmatch(f"{_TAG_TEXT}{{1,128}}", key) and re.fullmatch(f"{_TAG_TEXT}{{0,256}}", value)
        if not fits or key.lower().startswith(("aws:", "dayfly-")) or key.lower() in seen:
            raise UsageError(
                f"aws cannot take the tag `{key}`",
                "Use letters, digits, spaces and `_.:/=+@-`: up to 128 in a key and 256 in a value. "
                "Keys must differ in more than case, and not start with `aws:` or `dayfly-`.",
            )
        seen.add(key.lower())


def recovery_price(region: str, instance_type: str) -> Decimal | None:
    listed = dict(zip(_RECOVERY_TYPES, _RECOVERY_USD_HOUR.get(region, ()), strict=False)).get(instance_type)
    return Decimal(listed) if listed else None


def recovery_offers(job: JobRequest[AwsOptions], kept: AttemptRequest) -> list[Offer]:
    """The small machines with which `dayfly recover` reads a kept volume."""
    region = api.Region.of(kept.offer)
    volumes = api.volumes(region, tags.MACHINE, kept.name)
    if not volumes:
        raise ProviderError(f"{kept.name} has no volume in {region}")
    id, zone = volumes[0]["VolumeId"], volumes[0]["AvailabilityZone"]
    if users := [attachment["InstanceId"] for attachment in volumes[0]["Attachments"]]:
        raise ProviderError(f"{id} is attached to {users[0]}", "Detach it, and try again.")
    wanted = [{"Name": "location", "Values": [zone]}, {"Name": "instance-type", "Values": _RECOVERY_TYPES}]
    sold = api.call(
        "ec2", region, "describe_instance_type_offerings", LocationType="availability-zone", Filters=wanted
    )["InstanceTypeOfferings"]
    others = {"volume": volume.hourly_usd(region.name, _RECOVERY_DISK_GB)}
    others |= {"ipv4": IPV4_USD_HOUR} if job.options.public_ip else {}
    found = [
        Offer(
            provider="aws",
            region=region.name,
            zone=zone,
            instance_type=one["InstanceType"],
            disk_gb=_RECOVERY_DISK_GB,
            rates={"compute": compute} | others,
            egress_usd_gb=kept.offer.egress_usd_gb,
            minimum_seconds=60,
            place=kept.offer.place | {KEPT_VOLUME: id},
        )
        for one in sold
        if (compute := recovery_price(region.name, one["InstanceType"]))
    ]
    if not found:
        hint = f"Attach {id} to a machine of your own, and use `dayfly recover RUN --from PATH`."
        raise NoOfferError(f"aws has no {' or '.join(_RECOVERY_TYPES)} in {zone}", hint)
    return found
