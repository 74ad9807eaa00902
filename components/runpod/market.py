"""RunPod's prices and stock, for `dayfly gpus`."""

from collections.abc import Iterator
from dataclasses import replace

from dayfly.components.contract import LivePrices
from dayfly.components.failures import login_as_usage
from dayfly.components.runpod.api import Api
from dayfly.components.runpod.offers import GPU_NAMES
from dayfly.components.runpod.options import NAME, gpu_counts
from dayfly.components.runpod.wire import GpuType
from dayfly.market.listing import Answer, Listing, Wanted, today
from dayfly.plan import cuda


class RunPodPrices(LivePrices):
    def stock(self, wanted: Wanted) -> Answer:
        """Counts only the hosts whose driver a job accepts by default."""
        return Answer(
            tuple(
                replace(
                    row,
                    region=region,
                    status="UNAVAILABLE" if level == "NONE" else "AVAILABLE",
                    signal=None if level == "NONE" else f"stock {level.lower()}",
                )
                for tier in ("secure", "community")
                for count in gpu_counts(wanted)
                for gpu, row in sold(tier, count, cuda.text(cuda.DEFAULT))
                for region, level in _levels(gpu).items()
            )
        )

    def prices(self, wanted: Wanted) -> Answer:
        """The catalog has one GPU of the secure tier, whose price is the same in every data centre."""
        return Answer(tuple(row for _, row in sold("secure", 1, None)))


def _levels(gpu: GpuType) -> dict[str, str]:
    levels = {centre.id: centre.availability for centre in gpu.data_centers or ()}
    if not levels or (gpu.availability != "NONE" and set(levels.values()) == {"NONE"}):
        levels[""] = gpu.availability  # a community host may be in no data centre
    return levels


def sold(tier: str, count: int, least_cuda: str | None) -> Iterator[tuple[GpuType, Listing]]:
    with login_as_usage(401, 403):
        types = Api.launcher().gpu_types(tier, count, least_cuda)
    for gpu in types:
        price, most = gpu.price_in(tier), gpu.max_count.get(tier) or 0
        if gpu.id in GPU_NAMES and price and count <= most:
            row = Listing(
                provider=NAME,
                instance_type=gpu.id if tier == "secure" else f"{gpu.id} ({tier})",
                gpu=GPU_NAMES[gpu.id],
                gpu_count=count,
                vcpus=None,
                memory_gib=None,
                region="",
                market="on-demand",
                usd_hour=price * count,
                as_of=today(),
                source="GET /v2/catalog/gpus",
            )
            yield gpu, row
