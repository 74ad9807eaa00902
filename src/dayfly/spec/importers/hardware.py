"""GPUs, sizes and clouds, from the other tools' ranges to dayfly's choices."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dayfly.market import catalog
from dayfly.market.gpus import GPUS, Gpu, named
from dayfly.spec.importers.draft import Draft
from dayfly.spec.importers.source import Node

BY_GPU = "dayfly chooses a machine by its GPUs; `dayfly gpus` shows what comes with them."
NO_PORTS = "A job's machine opens no ports."
_SIZES = {"k": 2**-20, "m": 2**-10, "g": 1, "t": 2**10, "p": 2**20}
_COUNTS = (1, 2, 4, 8)
# The instance types that come with a GPU, a TPU, Trainium, Inferentia or Gaudi.
_ACCELERATED = re.compile(r"^((p|gr?|trn|inf|dl)\d\w*[.-]|a[2-9]x?-|ct\d|standard_n|\d+x?[a-z]+\d)|[gt]pu")


@dataclass(frozen=True)
class Span:
    low: float = 0
    high: float = math.inf

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high


@dataclass(frozen=True)
class Wanted:
    names: Sequence[str] = ()
    vendor: str | None = None
    memory: Span = Span()
    count: Span = Span(1, 1)
    total_memory: Span = Span()


def gigabytes(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)\s*(?:([kmgtp])i?b?)?", text.lower())
    if not match:
        raise ValueError(f"`{text}` is not a size. Write it like `200GB`.")
    return float(match[1]) * _SIZES[match[2] or "g"]


def add_gpus(draft: Draft, node: Node, wanted: Wanted) -> None:
    low = max(math.ceil(wanted.count.low), 1)
    counts = [low, *(count for count in _COUNTS if count > low and count in wanted.count)]
    unknown = [name for name in wanted.names if not named(name)]
    if unknown:
        draft.lacks(node, f"dayfly does not know {', '.join(unknown)}")
    found = [f"{model}:{count}" for count in counts for model in _models(wanted, count)]
    if not found and not unknown:
        draft.lacks(node, "dayfly knows no GPU that fits this")
    if draft.accepts(node, "gpu", found):
        draft.add("gpu", *found)
    else:
        draft.unavailable.append((node, "dayfly cannot rent this"))


def add_instance_type(draft: Draft, node: Node, clouds: Mapping[str, str], has_gpu: bool) -> None:
    name = node.text().strip().lower()
    rows = (row for cloud in dict.fromkeys(clouds.values()) for row in catalog.shipped(cloud))
    row = next((row for row in rows if row.instance_type.lower() == name), None)
    if row is None and not has_gpu and _ACCELERATED.search(name):
        draft.lacks(node, f"dayfly does not know the accelerator of {name}")
        return
    if has_gpu or row is None:
        node.drop(BY_GPU)
        return
    draft.add("gpu", f"{row.gpu}:{row.gpu_count}")
    draft.add("provider", row.provider)
    node.changed(f"It became the cheapest machine on {row.provider} with {row.gpu_count} x {row.gpu}.")


def add_cloud(draft: Draft, node: Node, name: str, clouds: Mapping[str, str]) -> bool:
    if provider := clouds.get(name.strip().lower()):
        draft.add("provider", provider)
    else:
        node.drop(f"dayfly does not run on {name}. Check `provider` and `regions`.")
    return provider is not None


def region_of(node: Node, zone: str) -> str:
    node.changed("dayfly chooses the zone, within this one's region.")
    return re.sub(r"(?<=[0-9])-?[a-z]$", "", zone)


def _models(wanted: Wanted, count: int) -> list[str]:
    def fits(gpu: Gpu) -> bool:
        has_memory = gpu.vram_gb in wanted.memory and gpu.vram_gb * count in wanted.total_memory
        return has_memory and wanted.vendor in (None, gpu.vendor)

    if not wanted.names:
        if wanted.vendor or min(wanted.memory.high, wanted.total_memory.high) < math.inf:
            return [gpu.name for gpu in GPUS.values() if fits(gpu)]
        smallest = min(gpu.vram_gb for gpu in GPUS.values())
        return [f"{math.ceil(max(wanted.memory.low, wanted.total_memory.low / count, smallest))}GB+"]
    found = []
    for name in filter(None, map(named, wanted.names)):
        family = [gpu for gpu in GPUS.values() if name in (gpu.name, gpu.name.partition("-")[0])]
        found += [name] if all(map(fits, family)) else [gpu.name for gpu in family if fits(gpu)]
    return found
