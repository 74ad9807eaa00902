"""Whether the project's quotas leave room for an offer."""

from collections.abc import Iterator

from dayfly.components.gcp import api, disk
from dayfly.components.gcp.api import Json
from dayfly.components.gcp.instance import BACKSTOP_SECONDS
from dayfly.components.gcp.options import GcpOptions
from dayfly.components.model import JobRequest
from dayfly.errors import NoOfferError, ProviderError
from dayfly.market.offer import Offer

# Newer GPUs have a quota for each family, which only the Cloud Quotas API reports.
_METRICS = {"L4": "L4", "A100-40GB": "A100", "A100-80GB": "A100_80GB", "H100": "H100"}
_PAGE = "https://console.cloud.google.com/iam-admin/quotas?project={}"
Quotas = dict[str, Json]  # by metric
Answers = Iterator[tuple[bool | None, str, str | None]]  # findings, less their topic
_FAMILIES = {
    "a3-highgpu": "NVIDIA_H100",
    "a3-megagpu": "NVIDIA_H100_MEGA",
    "a3-ultragpu": "NVIDIA_H200",
    "a4-highgpu": "NVIDIA_B200",
    "g4-standard": "NVIDIA_RTX_PRO_6000",
}


def of(path: str) -> Quotas:
    return {quota["metric"]: quota for quota in api.call("compute", "GET", path).get("quotas", ())}


def require_global_limit(everywhere: Quotas, offer: Offer) -> None:
    """Only the limit counts here: the use may be that of our own last attempt, on its way out."""
    quota, wanted = _global(everywhere, offer), offer.gpu_count * offer.nodes
    if quota and 0 <= quota["limit"] < wanted:
        _, detail, remedy = _judge(offer.place["project"], quota, "over all regions", wanted)
        raise NoOfferError(detail, remedy)


def _global(everywhere: Quotas, offer: Offer | None) -> Json | None:
    applies = offer is None or offer.instance_type.startswith(("g2-", "a2-"))
    return everywhere.get("GPUS_ALL_REGIONS") if applies else None


def _judge(project: str, quota: Json, where: str, wanted: int) -> tuple[bool, str, str]:
    detail = f"{quota['metric']} {where}: {quota['usage']:g} of {quota['limit']:g} in use, {wanted} needed"
    enough = quota["limit"] < 0 or quota["limit"] - quota["usage"] >= wanted
    return enough, detail, f"Ask for more {quota['metric']} at {_PAGE.format(project)}"


def answers(
    project: str, everywhere: Quotas, job: JobRequest[GcpOptions] | None, offer: Offer | None
) -> Answers:
    page, wanted = _PAGE.format(project), offer.gpu_count * offer.nodes if offer else 1
    if quota := _global(everywhere, offer):
        yield _judge(project, quota, "over all regions", wanted)
    region = offer.region if offer else "us-central1"
    regional = of(f"projects/{project}/regions/{region}")
    if job is None or offer is None:
        metrics = [f"{kind}NVIDIA_{gpu}_GPUS" for gpu in _METRICS.values() for kind in ("", "PREEMPTIBLE_")]
        limits = {name: regional.get(name, {}).get("limit") for name in metrics}
        some = ", ".join(f"{name} {limit:g}" for name, limit in limits.items() if limit)
        yield bool(some) or None, f"in {region}: {some or 'none for GPUs'}", f"Ask for some at {page}"
        return
    boot = disk.of(offer)
    if boot.kind != disk.HYPERDISK and (quota := regional.get("SSD_TOTAL_GB")):
        yield _judge(project, quota, f"in {region}", boot.gb * offer.nodes)
    metric, is_temporary = f"NVIDIA_{_METRICS.get(offer.gpu or '')}_GPUS", _is_temporary(job, offer)
    if is_temporary and regional.get(f"PREEMPTIBLE_{metric}", {}).get("limit"):
        metric = f"PREEMPTIBLE_{metric}"
    if metric in regional and not offer.instance_type.startswith("a3-mega"):  # a family of its own
        yield _judge(project, regional[metric], f"in {region}", wanted)
    elif found := _of_family(project, offer, is_temporary):
        name, limit = found
        detail = f"{name} in {region}: a limit of {limit}, {wanted} needed; its use is not reported"
        yield limit < 0 or limit >= wanted, detail, f"Ask for more {name} at {page}"
    else:
        remedy = f"Look it up at {page}, or run `gcloud services enable cloudquotas.googleapis.com`."
        yield None, f"Google's API does not report the {offer.gpu} quota", remedy


def _is_temporary(job: JobRequest[GcpOptions], offer: Offer) -> bool:
    """Such a VM draws on the standard quota until the project has a preemptible one, and then only on that.

    An on-demand VM is one too, since Google deletes it at its limit.
    """
    ends_soon = job.spec.limits.duration + BACKSTOP_SECONDS <= 7 * 86400
    return offer.market != "on-demand" or (ends_soon and not job.options.reservation)


def _of_family(project: str, offer: Offer, is_temporary: bool) -> tuple[str, int] | None:
    """The quota's name and limit, from the Cloud Quotas API. None if that is off or has no answer."""
    family = _FAMILIES.get(offer.instance_type.rpartition("-")[0])
    if family is None:
        return None
    name = f"PREEMPTIBLE_{family}_GPUS"
    if preemptible := _read(project, name, offer.region, family) if is_temporary else None:
        return name, preemptible
    standard = _read(project, "GPUS_PER_GPU_FAMILY", offer.region, family)
    if standard or offer.market == "on-demand":
        return None if standard is None else (f"GPUS_PER_GPU_FAMILY for {family}", standard)
    return None if preemptible is None else (name, 0)


def _read(project: str, metric: str, region: str, family: str) -> int | None:
    service = f"projects/{project}/locations/global/services/compute.googleapis.com"
    name = f"{metric.replace('_', '-')}-per-project-region"
    try:
        quota = api.call("cloudquotas", "GET", f"{service}/quotaInfos/{name}")
    except ProviderError:
        return None
    ours = {"region": region, "gpu_family": family}
    for row in quota.get("dimensionsInfos", ()):  # the most specific comes first
        locations = row.get("applicableLocations", [region])
        if row.get("dimensions", {}).items() <= ours.items() and region in locations:
            return int(row.get("details", {}).get("value", 0))  # Google's JSON leaves out a zero
    return None
