"""Pods: today's prices and stock where there is a key, and otherwise the shipped prices."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from dayfly.components import container
from dayfly.components.failures import login_as_usage, outage_as_no_offer
from dayfly.components.model import JobRequest
from dayfly.components.runpod import api
from dayfly.components.runpod.api import Api
from dayfly.components.runpod.options import ANYWHERE, MOST_GPUS, NAME, STOP_LAG_SECONDS, RunPodOptions
from dayfly.errors import NoOfferError, UnpricedError, UsageError
from dayfly.market import catalog, cost
from dayfly.market.listing import today
from dayfly.market.offer import Offer
from dayfly.spec.model import JobSpec

# A pod has two disks of the job's `disk`, since a job may fill either: the container's, and a volume disk
# for its folders. Each costs $0.10 while the pod runs. Once it stops, only the second bills, at $0.20.
DISK_USD_GB_MONTH = Decimal("0.20")
_SMALLEST_VOLUME_GB = 10
GPU_NAMES = {
    "Tesla V100-PCIE-16GB": "V100",
    "Tesla V100-SXM2-16GB": "V100",
    "NVIDIA L4": "L4",
    "NVIDIA A40": "A40",
    "NVIDIA L40": "L40",
    "NVIDIA L40S": "L40S",
    "NVIDIA A100 80GB PCIe": "A100-80GB",
    "NVIDIA A100-SXM4-80GB": "A100-80GB",
    "NVIDIA H100 80GB HBM3": "H100",
    "NVIDIA H100 PCIe": "H100 PCIe",
    "NVIDIA H100 NVL": "H100 NVL",
    "NVIDIA H200": "H200",
    "NVIDIA H200 NVL": "H200 NVL",
    "NVIDIA B200": "B200",
    "NVIDIA B300 SXM6 AC": "B300",
    "NVIDIA GeForce RTX 3090": "RTX 3090",
    "NVIDIA GeForce RTX 4090": "RTX 4090",
    "NVIDIA GeForce RTX 5090": "RTX 5090",
    "NVIDIA RTX A4000": "RTX A4000",
    "NVIDIA RTX A5000": "RTX A5000",
    "NVIDIA RTX A6000": "RTX A6000",
    "NVIDIA RTX 4000 Ada Generation": "RTX 4000 Ada",
    "NVIDIA RTX 6000 Ada Generation": "RTX 6000 Ada",
    "NVIDIA RTX PRO 4500 Blackwell": "RTX PRO 4500",
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": "RTX PRO 6000",
    "NVIDIA RTX PRO 6000 Blackwell Workstation Edition": "RTX PRO 6000",
}
_LIKELIEST_FIRST = {"HIGH": 0, "MEDIUM": 1}


@dataclass(frozen=True)
class Shape:
    """A GPU type and a count."""

    gpu_id: str
    count: int
    usd_gpu_hour: Decimal
    most: int
    regions: tuple[str, ...]  # those with stock
    price_date: str | None


def offers(job: JobRequest[RunPodOptions]) -> list[Offer]:
    spec, options = job.spec, container.with_cuda(job).options
    wanted, cloud = " or ".join(spec.gpu), f"runpod's {options.tier} tier"
    is_live = not job.offline and api.launch_key()
    shapes = _live(job, options.cuda) if is_live else _listed(job)
    fitting = _fitting(job, shapes)
    if not fitting:
        names = ", ".join(sorted({GPU_NAMES[shape.gpu_id] for shape in shapes})) or "no GPU that dayfly knows"
        if is_live:
            raise NoOfferError(f"{cloud} does not sell {wanted}", f"It has {names}.")
        if job.offline:
            raise UnpricedError(NAME, f"dayfly ships no runpod price for {wanted}")
        hint = f"There is one for {names}. Set {api.LAUNCH_KEY} to see all that is for sale."
        raise NoOfferError(f"dayfly ships no runpod price for {wanted}", hint)
    if all(shape.count > shape.most for shape in fitting):
        most = max(shape.most for shape in fitting)
        raise NoOfferError(f"{cloud} has no pod as large as {wanted}", f"The largest has {most} GPUs.")
    in_stock = [(shape, region) for shape in fitting if shape.count <= shape.most for region in shape.regions]
    if not in_stock:
        if any(shape.regions for shape in _fitting(job, _live(job, None))):
            hint = "Hosts with an older driver have it: lower `options.runpod.cuda` if the job allows."
            raise NoOfferError(f"{cloud} has no {wanted} in stock with CUDA {options.cuda} or newer", hint)
        hint = "Try later, another `gpu`, or the other `options.runpod.tier`."
        raise NoOfferError(f"{cloud} has no {wanted} in stock", hint)
    allowed = [pair for pair in in_stock if not spec.regions or pair[1] in allowed_regions(spec)]
    if not allowed:
        named = ", ".join(sorted({region for _, region in in_stock} - {ANYWHERE}))
        unnamed = "RunPod does not say where these hosts are: remove `regions`."
        hint = f"It is in {named}." if named else unnamed
        raise NoOfferError(f"{cloud} has no {wanted} in stock in {', '.join(spec.regions)}", hint)
    return [_offer(job, shape, region) for shape, region in allowed]


def allowed_regions(spec: JobSpec) -> list[str]:
    return list(dict.fromkeys(region.upper() for region in spec.regions))


def rates(compute: Decimal, disk_gb: int) -> dict[str, Decimal]:
    """Traffic is free."""
    return {"compute": compute, "volume": cost.volume_rate(DISK_USD_GB_MONTH, disk_gb)}


def _counts(spec: JobSpec) -> list[int]:
    return sorted({request.count for request in spec.gpu_requests})


def _fitting(job: JobRequest[RunPodOptions], shapes: list[Shape]) -> list[Shape]:
    requests, too_old = job.spec.gpu_requests, container.too_old(job)
    usable = [shape for shape in shapes if GPU_NAMES[shape.gpu_id] not in too_old]
    return [s for s in usable if any(r.accepts(GPU_NAMES[s.gpu_id], s.count) for r in requests)]


def _live(job: JobRequest[RunPodOptions], cuda: str | None) -> list[Shape]:
    with outage_as_no_offer(), login_as_usage(401, 403):
        return [shape for count in _counts(job.spec) for shape in on_sale(job.options.tier, count, cuda)]


def on_sale(tier: str, count: int, cuda: str | None) -> Iterator[Shape]:
    for gpu in Api.launcher().gpu_types(tier, count, cuda):
        price = gpu.price_in(tier)
        if gpu.id not in GPU_NAMES or not price:
            continue
        stocked = [centre for centre in gpu.data_centers or () if centre.availability != "NONE"]
        stocked.sort(key=lambda centre: (_LIKELIEST_FIRST.get(centre.availability, 2), centre.id))
        regions = tuple(centre.id for centre in stocked)
        if not regions and gpu.availability != "NONE":  # a community host may be in no data centre
            regions = (ANYWHERE,)
        yield Shape(gpu.id, count, price, gpu.max_count.get(tier) or 0, regions, today())


def _listed(job: JobRequest[RunPodOptions]) -> list[Shape]:
    if job.options.tier != "secure":
        if job.offline:
            raise UnpricedError(NAME, "dayfly ships no prices for runpod's community tier")
        raise UsageError(f"the community tier's prices need {api.LAUNCH_KEY}, which is not set", api.NEW_KEY)
    regions = tuple(allowed_regions(job.spec)) or (ANYWHERE,)
    return [
        Shape(row.instance_type, count, row.usd_hour / row.gpu_count, MOST_GPUS, regions, row.as_of)
        for row in catalog.listings(NAME)
        for count in _counts(job.spec)
    ]


def _offer(job: JobRequest[RunPodOptions], shape: Shape, region: str) -> Offer:
    disk_gb = max(container.disk_gb(job), _SMALLEST_VOLUME_GB)
    return Offer(
        provider=NAME,
        region=region,
        instance_type=shape.gpu_id,
        gpu=GPU_NAMES[shape.gpu_id],
        gpu_count=shape.count,
        disk_gb=disk_gb,
        rates=rates(shape.usd_gpu_hour * shape.count, disk_gb),
        stop_lag_seconds=STOP_LAG_SECONDS,
        price_date=shape.price_date,
    )
