"""Creates one pod. A request that may have made one is never sent again."""

import contextlib
import re
from typing import Any

from dayfly.cloud_init.wrap import START_COMMAND
from dayfly.components import container
from dayfly.components.failures import Refused
from dayfly.components.model import JobRequest
from dayfly.components.runpod import offers
from dayfly.components.runpod.api import Api
from dayfly.components.runpod.options import ANYWHERE, RunPodOptions
from dayfly.components.runpod.stop_time import StopTime
from dayfly.components.runpod.wire import Pod
from dayfly.errors import DayflyError, ProviderError, Refusal
from dayfly.market.cost import format_excess, usd
from dayfly.record.formats import AttemptRequest

BOOTSTRAP = {"entrypoint": START_COMMAND[:1], "cmd": START_COMMAND[1:]}
_NO_CAPACITY = (
    r"no (longer any )?instances|not have the resources|not enough (free gpus|resources)"
    r"|(no|out of|insufficient) capacity"
)


def create_body(job: JobRequest[RunPodOptions], request: AttemptRequest) -> dict[str, Any]:
    """All but the variables and `stopAt`. Never `queue`, with which a pod may start to bill weeks later."""
    options, offer = job.options, request.offer
    gpu = {
        "id": offer.instance_type,
        "count": offer.gpu_count,
        "minCudaVersion": options.cuda,
        "minRamPerGpu": max(options.min_ram_per_gpu or 0, -(-(offer.memory_gb or 0) // offer.gpu_count)),
        "minVcpuCountPerGpu": options.min_vcpus_per_gpu,
    }
    body = {
        "name": request.name,
        "image": container.image(job),
        "registry": options.registry,
        "gpu": {key: value for key, value in gpu.items() if value},
        "cloud": options.tier.upper(),
        "dataCenterIds": None if offer.region == ANYWHERE else [offer.region],
        "disk": offer.disk_gb,
        "mounts": {"persistent": {"size": offer.disk_gb, "path": container.ROOT}},
        **BOOTSTRAP,
    }
    return {key: value for key, value in body.items() if value}


def create(body: dict[str, Any], request: AttemptRequest, regions: list[str], stop_time: StopTime) -> str:
    """The pod's id. RunPod takes no price cap, and takes a data centre only as a preference."""
    launcher = Api.launcher()
    _require_price(body, request)
    try:
        pod = stop_time.send(lambda field: launcher.read(Pod, "POST", "pods", json=body | field))
    except Refused as error:
        error.code = _refusal(error)
        raise
    try:
        _require_place(pod, body["cloud"], regions)
        stop_time.require(pod, is_started=True)
    except DayflyError:
        launcher.delete_pod(pod.id)
        raise
    return pod.id


def _require_place(pod: Pod, cloud: str, regions: list[str]) -> None:
    if (regions and pod.data_center_id not in (None, *regions)) or pod.cloud not in (None, cloud):
        where = f"in {pod.data_center_id} on the {pod.cloud} tier"
        what = f"RunPod placed the pod elsewhere, {where}; it was removed"
        raise ProviderError(what, code="capacity_unavailable")


def lacks_capacity(error: Refused) -> bool:
    """It is a plain 400, in words that RunPod does not promise to keep, and has also come as a 500."""
    return error.status == 400 or bool(re.search(_NO_CAPACITY, error.message, re.IGNORECASE))


def _refusal(error: Refused) -> Refusal | None:
    if error.status == 401:
        return "credentials_rejected"
    if error.status == 429:
        return "capacity_unavailable"
    if re.search("spend(ing)? limit|quota", error.message, re.IGNORECASE):
        return "quota_exceeded"
    if lacks_capacity(error):
        return "capacity_unavailable"
    # 403 means that the account has no access to that GPU's pool.
    return "quota_exceeded" if error.status in (402, 403) else None


def _require_price(body: dict[str, Any], request: AttemptRequest) -> None:
    offer, cap, shapes = request.offer, request.max_hourly_usd, []
    with contextlib.suppress(ProviderError):  # the pod's own price is checked too
        shapes = list(offers.on_sale(body["cloud"].lower(), offer.gpu_count, None)) if cap else []
    for shape in shapes:
        hourly = shape.usd_gpu_hour * shape.count + offer.rates["volume"]
        if cap and shape.gpu_id == offer.instance_type and usd(hourly) > usd(cap):
            price, limit = format_excess(hourly, cap)
            what = f"RunPod's price has risen to ${price} an hour all in, over ${limit}"
            raise ProviderError(what, code="price_limit")
