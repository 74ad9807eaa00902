"""Which CUDA a job needs of its host's driver, as far as its spec tells. Pure."""

import re
from dataclasses import dataclass

from dayfly.errors import NoOfferError
from dayfly.market.gpus import GPUS
from dayfly.spec.model import JobSpec

Version = tuple[int, int]
TORCH_CUDA = {"2.13.0": (13, 0)}  # of the default build of the torch in recipes/requirements.txt
DEFAULT: Version = (13, 0)  # of the build that `pip install torch` takes today
_WITHOUT_VOLTA: Version = (13, 0)
_IN_IMAGE_NAME = r"(?<![a-z])cuda[-_:]?(1\d)\.(\d)\b", r"(?<![a-z])cu(1\d)(\d)\d?\b"
_INSTALLER = r"\b(pip3?|uvx?|conda|(micro)?mamba|poetry|pixi)\b"
# These packages pin a torch of their own, and a requirements file or a project may name any.
_REPLACES_TORCH = r"torch|vllm|sglang|\s(-r|-e|--requirement|\.)|\b(uv (run|sync)|poetry|pixi)\b"


@dataclass(frozen=True)
class CudaVersion:
    version: Version
    source: str
    may_bring_libraries: bool = False  # with which a data-centre GPU runs it on an older driver


def cuda_of(spec: JobSpec, installs_torch: bool) -> CudaVersion | None:
    """The version that the job is known to need."""
    if spec.health.cuda:
        return CudaVersion(parse(spec.health.cuda), "`health.cuda`")
    if spec.image:
        version, is_bare = of_image(spec.image), re.search(r"(^|/)pytorch/pytorch:.*-runtime", spec.image)
        return version and CudaVersion(version, "the image", not is_bare)
    sets_index = any(re.match("UV_.*(TORCH|INDEX)", name) for name in (*spec.env, *spec.secrets))
    own_choice = sets_index or "torch" in (spec.setup or "")
    if spec.runs_our_code and installs_torch and not own_choice:
        ((torch, pinned),) = TORCH_CUDA.items()
        return CudaVersion(pinned, f"the recipe's torch {torch}")
    return None


def floor(spec: JobSpec) -> Version:
    """The oldest driver to rent. A newer one runs every older build, so in doubt it is the newer."""
    known = cuda_of(spec, installs_torch=True)
    if known is None:
        return DEFAULT
    if spec.image and not spec.health.cuda and _may_add_torch(spec, spec.image):
        return max(known.version, DEFAULT)
    return known.version


def _may_add_torch(spec: JobSpec, image: str) -> bool:
    """Whether the job may install torch's default build, whatever CUDA its image has."""
    lines = f"{spec.setup}\n{spec.run}".replace("\\\n", " ").splitlines()
    installs = "\n".join(line for line in lines if re.search(_INSTALLER, line))
    if "torch" not in image:
        return bool(installs) or spec.runs_our_code
    return bool(re.search(_REPLACES_TORCH, installs))


def too_old(spec: JobSpec, least: Version) -> frozenset[str]:
    """The GPUs for which that CUDA has no code. Raises NoOfferError if the job takes no other."""
    old = {name for name, gpu in GPUS.items() if gpu.architecture == "Volta" and least >= _WITHOUT_VOLTA}
    known = cuda_of(spec, installs_torch=True)
    if known is None or known.version < _WITHOUT_VOLTA:  # a job that names such a GPU knows what to install
        old -= {request.name for request in spec.gpu_requests}
    wanted = {name for request in spec.gpu_requests for name in request.models}
    if wanted and wanted <= old:
        what = f"the job needs CUDA {text(least)}, which does not run on {' or '.join(sorted(wanted))}"
        raise NoOfferError(what, "Ask for a newer `gpu`, or use a build for CUDA 12.")
    return frozenset(old)


def of_image(name: str) -> Version | None:
    found = (match for pattern in _IN_IMAGE_NAME for match in re.findall(pattern, name))
    return max(((int(major), int(minor)) for major, minor in found), default=None)


def parse(text: str) -> Version:
    major, _, minor = text.partition(".")
    return int(major), int(minor or 0)


def text(version: Version) -> str:
    return f"{version[0]}.{version[1]}"
