"""Searches Vast's market. An *ask* is Vast's word for some GPUs of one host that are for rent."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import ROUND_CEILING, Decimal
from typing import Any

from dayfly.components.vast import api
from dayfly.components.vast.options import VastOptions
from dayfly.components.vast.wire import Ask
from dayfly.market.gpus import GPUS
from dayfly.market.offer import Market
from dayfly.plan import cuda

_SAME_NAME = "L4,A10,A40,L40,L40S,H100 NVL,H200,H200 NVL,B200,B300,RTX 3090,RTX 4090,RTX 5090,RTX PRO 4500"
NAMES: dict[str, tuple[str, ...]] = {
    **{gpu: (gpu,) for gpu in _SAME_NAME.split(",")},
    **{gpu: (gpu,) for gpu in ("RTX A4000", "RTX A5000", "RTX A6000")},
    **dict.fromkeys(("A100-40GB", "A100-80GB"), ("A100 SXM4", "A100 PCIE")),
    "T4": ("Tesla T4",),
    "V100": ("Tesla V100",),
    "A10G": ("A10g",),
    "H100": ("H100 SXM",),
    "H100 PCIe": ("H100 PCIE",),
    "RTX 4000 Ada": ("RTX 4000Ada",),
    "RTX 6000 Ada": ("RTX 6000Ada",),
    "RTX PRO 6000": ("RTX PRO 6000 S", "RTX PRO 6000 WS"),
}
"""Vast's names for each of our GPUs."""

_RENTABLE = {"rentable": {"eq": True}, "rented": {"eq": False}, "external": {"eq": False}}
_TRUSTED = {"verified": {"eq": True}, "cpu_arch": {"eq": "amd64"}}
_HOURS_A_MONTH = 720
_LEAST_BID = Decimal("0.001")
BID_STEP = Decimal("0.0001")
Query = Mapping[str, Any]


@dataclass(frozen=True)
class Filter:
    """A part of a search, and what to tell the user if no host passes it."""

    query: Query
    description: str
    remedy: str


def filters(options: VastOptions, disk_gb: int, seconds: int, regions: Iterable[str] = ()) -> list[Filter]:
    price, setting = float(options.bandwidth_price), "`options.vast.{}`".format
    least = options.cuda or cuda.text(cuda.DEFAULT)
    found = [
        Filter({"disk_space": {"gte": disk_gb}}, f"has {disk_gb}GB of disk", "Lower `disk`."),
        Filter(
            {"cuda_max_good": {"gte": float(least)}},
            f"has a driver for CUDA {least}",
            f"Lower {setting('cuda')}, if the job's packages allow it.",
        ),
        Filter(
            {"reliability": {"gte": float(options.reliability)}},
            f"has a reliability of {options.reliability}",
            f"Lower {setting('reliability')}.",
        ),
        Filter(
            {"inet_up_cost": {"lte": price}, "inet_down_cost": {"lte": price}},
            f"charges at most ${options.bandwidth_price} a GB for traffic",
            f"Raise {setting('bandwidth_price')}.",
        ),
        Filter(
            {"inet_down": {"gte": options.download_mbps}},
            f"downloads at {options.download_mbps} Mbit/s",
            f"Lower {setting('download_mbps')}.",
        ),
        Filter({"duration": {"gte": seconds}}, "is for rent that long", "Lower `limits.duration`."),
    ]
    if options.datacenter:
        remedy = f"Remove {setting('datacenter')}."
        found.append(Filter({"datacenter": {"eq": True}}, "is in a data centre", remedy))
    if allowed := countries(regions):
        where = {"geolocation": {"in": allowed}}
        found.insert(0, Filter(where, f"is in {' or '.join(allowed)}", "Add to `regions`, or remove it."))
    return found


def gpu_query(gpus: Iterable[str], count: int) -> Query:
    """Takes our names for GPUs. Vast has one name for both A100s, so their memory tells them apart."""
    sold = [gpu for gpu in gpus if gpu in NAMES]
    memory = {"gte": min((_least_mb(gpu) for gpu in sold), default=0)}
    if sold == ["A100-40GB"]:
        memory["lt"] = _least_mb("A100-80GB")
    names = sorted({name for gpu in sold for name in NAMES[gpu]})
    return {"gpu_name": {"in": names}, "num_gpus": {"eq": count}, "gpu_ram": memory}


def memory_query(memory_gb: int | None) -> Query:
    return {"cpu_ram": {"gte": memory_gb * 1024}} if memory_gb else {}


def cheapest_asks(queries: Iterable[Query], market: Market, disk_gb: int, limit: int) -> list[Ask]:
    """The cheapest first. Each row counts against a daily quota."""
    query: dict[str, Any] = {field: test for part in queries for field, test in part.items()}
    kind, price = ("bid", "min_bid") if market == "spot" else ("ondemand", "dph_total")
    shape = {"type": kind, "order": [[price, "asc"]], "limit": limit, "allocated_storage": disk_gb}
    return api.asks(_RENTABLE | _TRUSTED | query | shape)


def gpu_of(ask: Ask) -> str | None:
    fitting = [gpu for gpu, names in NAMES.items() if ask.gpu_name in names and ask.gpu_ram >= _least_mb(gpu)]
    return max(fitting, key=_least_mb, default=None)


def countries(regions: Iterable[str]) -> list[str]:
    """`regions` may also hold those of other providers."""
    return [region.upper() for region in regions if re.fullmatch("[A-Za-z]{2}", region)]


def country_of(geolocation: str | None) -> str:
    """It comes as `Region, CC`."""
    return (geolocation or "").rpartition(",")[2].strip()


def rates(ask: Ask, market: Market, disk_gb: int, bid_margin: Decimal) -> dict[str, Decimal]:
    bid = max(ask.min_bid * (1 + bid_margin), _LEAST_BID).quantize(BID_STEP, ROUND_CEILING)
    compute = bid if market == "spot" else ask.dph_base
    return {"compute": rounded(compute), "volume": rounded(ask.storage_cost * disk_gb / _HOURS_A_MONTH)}


def total(rates: Mapping[str, Decimal]) -> Decimal:
    return sum(rates.values(), Decimal(0))


def rounded(price: Decimal) -> Decimal:
    """Vast's numbers are floats, such as 0.30000000000000004."""
    return Decimal(f"{price:.6f}".rstrip("0"))


def _least_mb(gpu: str) -> int:
    return GPUS[gpu].vram_gb * 1024 * 9 // 10  # hosts report up to 7% less than the nominal size
