"""What the providers that rent out containers, not VMs, have in common."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator

from dayfly.components import pricing
from dayfly.components.model import JobRequest, Options
from dayfly.plan import cuda
from dayfly.spec.model import Scalar
from dayfly.spec.section import Section, Word

if TYPE_CHECKING:
    from dayfly.cloud_init.render import Guest

ROOT = "/var/lib/dayfly"  # the machine's folder, which holds the job's
_DISK_GB = 40  # the default image, the agent, and an environment with torch


def _cuda_version(text: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]\.[0-9]", text):
        raise ValueError(f"`{text[:50]}` is not a CUDA version. Write it like `12.8`.")
    return text


class ContainerOptions(Section):
    cuda: Annotated[Scalar, AfterValidator(_cuda_version)] | None = None
    """The oldest CUDA version that the host's driver may have. Default: what the job and its image need."""
    host_image: Word = "nvidia/cuda:12.8.1-base-ubuntu24.04"
    """The container of a job that has no `image`. The job then runs in a virtual environment there."""


def image(job: JobRequest[Any]) -> str:
    chosen: str = job.spec.image or job.options.host_image
    return chosen


def cuda_floor(job: JobRequest[Any], is_recovery: bool = False) -> str:
    """NVIDIA's runtime may refuse to start an image on a driver that is older than the image's CUDA."""
    if job.options.cuda:
        return str(job.options.cuda)
    starts_host_image = is_recovery or not job.spec.image
    of_host_image = cuda.of_image(job.options.host_image) if starts_host_image else None
    return cuda.text(max(cuda.floor(job.spec), of_host_image or (0, 0)))


def too_old(job: JobRequest[Any]) -> frozenset[str]:
    return cuda.too_old(job.spec, cuda.parse(cuda_floor(job)))


def with_cuda(job: JobRequest[Options], is_recovery: bool = False) -> JobRequest[Options]:
    """The job with its option `cuda` filled in."""
    return replace(job, options=job.options.model_copy(update={"cuda": cuda_floor(job, is_recovery)}))


def disk_gb(job: JobRequest[Any]) -> int:
    return pricing.disk_gb(job, _DISK_GB)


def with_root(guest: "Guest", is_recovery: bool) -> "Guest":
    """A recovery finds the kept files at the paths that they had, so its own go elsewhere."""
    variables = {**guest.variables, "kept_folder": ROOT if is_recovery else ""}
    return replace(guest, variables=variables, root=f"{ROOT}-helper" if is_recovery else ROOT)
