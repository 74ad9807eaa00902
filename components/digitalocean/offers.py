"""GPU Droplets: today's prices and stock where there is a token, and otherwise the catalog's."""

import math
from dataclasses import replace
from decimal import Decimal
from uuid import UUID

from dayfly.components import pricing
from dayfly.components.digitalocean import api, scopes
from dayfly.components.digitalocean.api import Api
from dayfly.components.digitalocean.options import KEPT_VOLUME, NAME, DigitalOceanOptions
from dayfly.components.digitalocean.wire import Account, Size, Vpc
from dayfly.components.failures import accepting, login_as_usage, outage_as_no_offer
from dayfly.components.model import JobRequest
from dayfly.errors import NoOfferError, UsageError
from dayfly.market.cost import GB, HOUR
from dayfly.market.gpus import GPUS
from dayfly.market.listing import Listing, today
from dayfly.market.offer import Offer
from dayfly.record.formats import AttemptRequest

IMAGE_GB = 100
MAX_VOLUME_GB = 16384
VOLUME_USD_GB_HOUR = Decimal("0.10") / 672  # DigitalOcean's month is 28 days
_LEAST_SECONDS, _LEAST_USD = 60, Decimal("0.01")  # of any Droplet's bill
_RECOVERY_MB = 2048
# Where the catalog names no region, the one that has sold this GPU.
_USUAL_REGION = {"L40S": "tor1", "RTX 4000 Ada": "tor1", "RTX 6000 Ada": "tor1", "MI300X": "atl1"}


def offers(job: JobRequest[DigitalOceanOptions]) -> list[Offer]:
    rows = _fitting(job)
    place: dict[str, str]
    if job.offline or api.launch_token() is None:
        sizes, place, vpc_region, date = _listed_sizes(rows), {}, None, None
        ends_itself = api.machine_token() is not None
    else:
        sizes, place, vpc_region, ends_itself = _live(job)
        date = today()
    by_slug = {row.instance_type: row for row in rows}
    fitting = [size for size in sizes if size.slug in by_slug and size.available]
    on_sale = [(size, region) for size in fitting for region in size.regions or ()]
    wanted = " or ".join(by_slug)
    if not on_sale:
        hint = "It is sold out, or not open to this team yet. Try later, or another `gpu`."
        raise NoOfferError(f"digitalocean has {wanted} in no region now", hint)
    allowed = {region for _, region in on_sale if not job.spec.regions or region in job.spec.regions}
    if vpc_region:
        allowed &= {vpc_region}
    if not allowed:
        asked = f"{vpc_region}, the region of the VPC" if vpc_region else ", ".join(job.spec.regions)
        hint = f"It is in {', '.join(sorted({region for _, region in on_sale}))}."
        raise NoOfferError(f"digitalocean has no {wanted} in {asked}", hint)
    return [
        _offer(job, by_slug[size.slug], size, region, place, date, ends_itself)
        for size, region in on_sale
        if region in allowed
    ]


def recovery_offers(kept: AttemptRequest, volume_id: str) -> list[Offer]:
    """Every plan in the volume's region will do. Those with a GPU cost the most, and so come last."""
    region = kept.offer.region
    with login_as_usage(401, 403):
        launcher = Api.launcher()
        sizes = launcher.every("sizes", "sizes", Size)
        token = scopes.of_machine_token(launcher.one("account", "account", Account), scopes.DELETING)
    token.require()
    found = [
        Offer(
            provider=NAME,
            region=region,
            instance_type=size.slug,
            disk_gb=size.disk,
            rates={"compute": size.price_hourly},
            minimum_seconds=max(_LEAST_SECONDS, math.ceil(_LEAST_USD * HOUR / size.price_hourly)),
            ends_itself=bool(token.ok),
            price_date=today(),
            place=kept.offer.place | {KEPT_VOLUME: volume_id},
        )
        for size in sizes
        if size.available and region in (size.regions or ()) and not size.slug.endswith("-spot")
        if size.memory >= _RECOVERY_MB and size.price_hourly
    ]
    if not found:
        hint = f"Attach {kept.name} to a Droplet of your own, and use `dayfly recover RUN --from PATH`."
        raise NoOfferError(f"digitalocean has no on-demand Droplet in {region}, where the volume is", hint)
    return found


def host_image(options: DigitalOceanOptions, offer: Offer) -> str:
    """The vendor's images have the driver. Those named for the H100 serve every NVIDIA plan."""
    if KEPT_VOLUME in offer.place:
        return "ubuntu-24-04-x64"
    if options.host_image:
        return options.host_image
    if GPUS[offer.gpu or ""].vendor == "amd":
        return "gpu-amd-base"
    return "gpu-h100x1-base" if offer.gpu_count == 1 else "gpu-h100x8-base"


def _fitting(job: JobRequest[DigitalOceanOptions]) -> list[Listing]:
    # The catalog knows fewer regions than the API may offer.
    rows = pricing.matching_rows(NAME, job.spec.model_copy(update={"regions": ()}))
    slug = job.options.instance_type
    if slug and all(row.instance_type != slug for row in rows):
        fitting = ", ".join(dict.fromkeys(f"`{row.instance_type}`" for row in rows))
        hint = f"These fit: {fitting}." if fitting else "Remove it."
        raise UsageError(f"the instance_type `{slug}` does not fit this job's `gpu` and `market`", hint)
    return [row for row in rows if slug in (None, row.instance_type)]


def _listed_sizes(rows: list[Listing]) -> list[Size]:
    return [
        Size(
            slug=row.instance_type,
            available=True,
            regions=list(filter(None, [row.region or _USUAL_REGION.get(row.gpu)])),
            price_hourly=row.usd_hour,
            disk=2046 if row.gpu_count == 8 else 720 if GPUS[row.gpu].vram_gb >= 80 else 500,
        )
        for row in rows
    ]


def _live(job: JobRequest[DigitalOceanOptions]) -> tuple[list[Size], dict[str, str], str | None, bool]:
    with outage_as_no_offer(), login_as_usage(401, 403):
        launcher, vpc = Api.launcher(), job.options.vpc
        sizes = launcher.every("sizes", "sizes", Size)
        account = launcher.one("account", "account", Account)
        place = {"team": account.team.uuid, "team_name": account.team.name} if account.team else {}
        # A preview only reads. The check before a launch tries the other scopes, and names what is missing.
        needed = scopes.DELETING | scopes.MACHINE_VOLUME
        token = scopes.of_machine_token(account, {s: call for s, call in needed.items() if call[0] == "GET"})
        return sizes, place, _region_of(launcher, vpc) if vpc else None, bool(token.ok)


def _region_of(launcher: Api, vpc: UUID) -> str:
    with accepting(404):
        return launcher.one(f"vpcs/{vpc}", "vpc", Vpc).region
    raise UsageError(f"this team has no VPC {vpc}", "Check `options.digitalocean.vpc`.")


def _offer(
    job: JobRequest[DigitalOceanOptions],
    row: Listing,
    size: Size,
    region: str,
    place: dict[str, str],
    date: str | None,
    ends_itself: bool,
) -> Offer:
    volume_gb = _volume_gb(job, size)
    return Offer(
        provider=NAME,
        region=region,
        instance_type=size.slug,
        market=row.market,
        gpu=row.gpu,
        gpu_count=row.gpu_count,
        disk_gb=volume_gb,
        # The boot disk and the address are in the Droplet's price, and so is more egress than a job sends.
        rates={"compute": size.price_hourly, "volume": volume_gb * VOLUME_USD_GB_HOUR},
        minimum_seconds=_LEAST_SECONDS,
        volume_minimum=False,
        ends_itself=ends_itself,
        price_date=date or row.as_of,
        place=place,
    )


def _volume_gb(job: JobRequest[DigitalOceanOptions], size: Size) -> int:
    """The boot disk dies with the Droplet, so the job's folders are on a volume that is at least as large."""
    needed = pricing.disk_gb(job, IMAGE_GB)
    scratch = sum(disk.size.amount for disk in size.disk_info or () if disk.type == "scratch")
    if needed <= size.disk or (
        job.spec.disk is None
        and job.input_bytes * 1.2 <= scratch * GB
        and pricing.disk_gb(replace(job, inputs=()), IMAGE_GB) <= size.disk
    ):
        return size.disk
    if needed > MAX_VOLUME_GB:
        what = f"this job needs a disk of {needed}GB, and digitalocean's largest is {MAX_VOLUME_GB}GB"
        raise NoOfferError(what, "Lower `disk`, or stream the inputs from their bucket.")
    return needed
