"""What is in stock now where there is a credential, and otherwise the catalog's prices."""

from decimal import Decimal

from dayfly.components import pricing
from dayfly.components.model import JobRequest
from dayfly.components.verda import availability, credentials, launch
from dayfly.components.verda.availability import Availability, gpu_of, is_arm, is_confidential, is_usable
from dayfly.components.verda.options import MARKETS, NAME, VerdaOptions
from dayfly.components.verda.wire import InstanceType
from dayfly.errors import NoOfferError, UsageError, suggest
from dayfly.market.cost import format_usd, volume_rate
from dayfly.market.gpus import GPUS
from dayfly.market.listing import today
from dayfly.market.offer import Offer
from dayfly.plan import cuda
from dayfly.record.formats import AttemptRequest
from dayfly.spec.model import JobSpec

IMAGE_GB, MIN_DISK_GB = 100, 50
_LISTED_USD_GB_MONTH = Decimal("0.20")


def offers(job: JobRequest[VerdaOptions]) -> list[Offer]:
    disk_gb = pricing.disk_gb(job, IMAGE_GB)
    if disk_gb < MIN_DISK_GB:
        what = f"Verda's images need a disk of at least {MIN_DISK_GB}GB"
        raise UsageError(what, "Raise `disk`, or leave it out.")
    if job.offline or credentials.launcher() is None:
        return _from_catalog(job, disk_gb)
    with availability.live() as available:
        return _live(available, job, disk_gb, launch.machines_end_themselves(available.api))


def _live(
    available: Availability, job: JobRequest[VerdaOptions], disk_gb: int, ends_itself: bool
) -> list[Offer]:
    spec, chosen, wanted = job.spec, job.options.host_image, " or ".join(job.spec.gpu)
    least = cuda.floor(spec)
    too_old = cuda.too_old(spec, least)
    kinds = [kind for kind in _fitting(available.types, spec) if gpu_of(kind) not in too_old]
    _check_type(job, [kind.instance_type for kind in kinds])
    kinds = [kind for kind in kinds if job.options.instance_type in (None, kind.instance_type)]
    stock = [
        (kind, market, region, price)
        for kind in kinds
        for market in MARKETS
        for region, price in available.in_stock(kind, market).items()
    ]
    in_market = [row for row in stock if row[1] in spec.markets]
    if not stock:
        others = in_stock_now(available) or "no GPU at all"
        hint = f"In stock now: {others}. Try later, or list several in `gpu`."
        raise NoOfferError(f"verda has {wanted} in stock in no location", hint)
    if not in_market:
        raise NoOfferError(f"verda has no {spec.market} {wanted} in stock", f"It has one {stock[0][1]}.")
    allowed = [row for row in in_market if not spec.regions or row[2] in spec.regions]
    if not allowed:
        hint = f"It is in stock in {', '.join(sorted({row[2] for row in in_market}))}; see `regions`."
        raise NoOfferError(f"verda has no {wanted} in stock in {', '.join(spec.regions)}", hint)
    stocked = {kind.instance_type: kind for kind, *_ in allowed}
    images = {name: available.image(kind, chosen, least) for name, kind in stocked.items()}
    if not any(images.values()):
        raise _no_image(f"verda has {', '.join(images)} in stock, but not with", chosen, least)
    return [
        Offer(
            provider=NAME,
            region=region,
            instance_type=kind.instance_type,
            market=market,
            gpu=gpu_of(kind),
            gpu_count=kind.gpu.number_of_gpus,
            disk_gb=disk_gb,
            memory_gb=kind.memory.size_in_gigabytes or None,
            rates={"compute": price, "volume": volume_rate(available.volume_usd_gb_month, disk_gb)},
            ends_itself=ends_itself,
            price_date=today(),
            place={"image": image},
        )
        for kind, market, region, price in allowed
        if (image := images[kind.instance_type])
    ]


def _no_image(what: str, chosen: str | None, least: cuda.Version) -> NoOfferError:
    hint = "Set `options.verda.host_image` to an image that Verda's console offers for that type"
    if chosen:
        return NoOfferError(f"{what} the host_image `{chosen}`", f"{hint}.")
    what += f" any Docker image for CUDA {cuda.text(least)} that dayfly knows"
    return NoOfferError(what, f"{hint}, or `health.cuda` if the job runs on an older CUDA.")


def in_stock_now(available: Availability) -> str:
    """Each GPU and count that a job could have, at its lowest price."""
    least: dict[str, tuple[Decimal, str]] = {}
    for kind in filter(is_usable, available.types):
        for market in MARKETS:
            for price in available.in_stock(kind, market).values():
                shape = f"{gpu_of(kind)}:{kind.gpu.number_of_gpus}"
                least[shape] = min(least.get(shape, (price, market)), (price, market))
    ranked = sorted(least.items(), key=lambda item: item[1])
    return ", ".join(f"{shape} (${format_usd(price)} {market})" for shape, (price, market) in ranked)


def _fitting(types: list[InstanceType], spec: JobSpec) -> list[InstanceType]:
    def fits(kind: InstanceType) -> bool:
        gpu, count = gpu_of(kind) or "", kind.gpu.number_of_gpus
        if gpu in GPUS:
            return any(request.accepts(gpu, count) for request in spec.gpu_requests)
        by_size = (r for r in spec.gpu_requests if r.name is None and r.count == count)
        return is_arm(kind) and any(availability.vram_gb(kind) >= request.min_vram_gb for request in by_size)

    wanted, fitting = " or ".join(spec.gpu), list(filter(fits, types))
    if usable := list(filter(is_usable, fitting)):
        return usable
    if fitting:
        why = "has an ARM processor" if is_arm(fitting[0]) else "is for confidential computing"
        what = f"verda sells {wanted} only as {fitting[0].instance_type}, which {why}"
        raise NoOfferError(what, "dayfly does not run on those. Ask for another `gpu`.")
    shapes = {(gpu_of(kind) or "", kind.gpu.number_of_gpus) for kind in filter(is_usable, types)}
    raise pricing.not_sold(NAME, spec, shapes)


def _check_type(job: JobRequest[VerdaOptions], fitting: list[str]) -> None:
    name = job.options.instance_type
    if name and name not in fitting:
        hint = suggest(name, fitting, any_number=True)
        raise UsageError(f"the instance_type `{name}` does not fit this job's `gpu`", hint)


def _from_catalog(job: JobRequest[VerdaOptions], disk_gb: int) -> list[Offer]:
    least = cuda.floor(job.spec)
    too_old = cuda.too_old(job.spec, least)
    rows = [row for row in pricing.matching_rows(NAME, job.spec) if row.gpu not in too_old]
    _check_type(job, [row.instance_type for row in rows])
    return [
        Offer(
            provider=NAME,
            region=row.region,
            instance_type=row.instance_type,
            market=row.market,
            gpu=row.gpu,
            gpu_count=row.gpu_count,
            disk_gb=disk_gb,
            rates={"compute": row.usd_hour, "volume": volume_rate(_LISTED_USD_GB_MONTH, disk_gb)},
            ends_itself=credentials.machine() is not None,
            price_date=row.as_of,
            place={"image": image},
        )
        for row in rows
        if job.options.instance_type in (None, row.instance_type)
        if (
            image := job.options.host_image or next(iter(availability.preferred_images(row.gpu, least)), None)
        )
    ]


def recovery_offers(job: JobRequest[VerdaOptions], kept: AttemptRequest) -> list[Offer]:
    """A recovery machine boots the kept volume, so it must be in that location. It needs no GPU."""
    region = kept.offer.region
    with availability.live() as available:
        found = [
            Offer(
                provider=NAME,
                region=region,
                instance_type=kind.instance_type,
                gpu=gpu_of(kind),
                gpu_count=kind.gpu.number_of_gpus,
                rates={"compute": price},
                ends_itself=credentials.machine() is not None,
                price_date=today(),
                place={key: value for key, value in kept.offer.place.items() if key != "image"},
            )
            for kind in available.types
            if not is_arm(kind) and not is_confidential(kind)
            if (price := available.in_stock(kind, "on-demand").get(region))
        ]
    if not found:
        raise NoOfferError(f"verda has no machine in stock in {region}, where the volume is", "Try later.")
    return found
