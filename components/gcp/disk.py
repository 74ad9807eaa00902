"""The boot disk: its type, size and speed for a machine, and its price."""

from dataclasses import dataclass
from decimal import Decimal

from dayfly.market import cost
from dayfly.market.gpus import GPUS
from dayfly.market.offer import Offer

BALANCED, SSD, HYPERDISK = "pd-balanced", "pd-ssd", "hyperdisk-balanced"
IN_PLACE = "disk"  # the key in `Offer.place`, so that a launch gets the disk that was priced
# List prices of us-central1. Other regions charge up to about a tenth more.
_USD_GB_MONTH = {BALANCED: Decimal("0.10"), SSD: Decimal("0.17"), HYPERDISK: Decimal("0.08")}
_USD_IOPS_MONTH, _USD_MIBPS_MONTH = Decimal("0.005"), Decimal("0.04")
_FREE_IOPS, _FREE_MIBPS, _MOST_MIBPS = 3000, 140, 2400  # of a Hyperdisk
_PD_MIBPS = {BALANCED: (140, Decimal("0.28")), SSD: (240, Decimal("0.48"))}  # a base, and more for each GB
_MOST_PD_MIBPS = 1200
_MIBPS_FOR_A_GPU_GB = 6  # as much as the GPUs hold is then read or written in three minutes


@dataclass(frozen=True)
class Disk:
    kind: str
    gb: int
    provisioned_mibps: int = _FREE_MIBPS  # only a Hyperdisk has these
    provisioned_iops: int = _FREE_IOPS

    @property
    def mibps(self) -> int:
        if self.kind == HYPERDISK:
            return self.provisioned_mibps
        base, each_gb = _PD_MIBPS[self.kind]
        return min(int(base + each_gb * self.gb), _MOST_PD_MIBPS)

    @property
    def usd_hour(self) -> Decimal:
        speed = max(self.provisioned_mibps - _FREE_MIBPS, 0) * _USD_MIBPS_MONTH
        speed += max(self.provisioned_iops - _FREE_IOPS, 0) * _USD_IOPS_MONTH
        space = cost.volume_rate(_USD_GB_MONTH.get(self.kind, _USD_GB_MONTH[BALANCED]), self.gb)
        return space + speed / cost.HOURS_A_MONTH

    @property
    def place(self) -> dict[str, str]:
        return {IN_PLACE: f"{self.kind} {self.provisioned_mibps} {self.provisioned_iops}"}


def needs_hyperdisk(machine_type: str) -> bool:
    return machine_type.startswith(("a3-ultra", "a4", "g4", "n4", "c4"))


def least_gb(machine_type: str, gpu_count: int) -> int:
    """Only size makes a Persistent Disk faster. More than 500GB would pass many projects' quota."""
    return 0 if _takes_hyperdisk(machine_type) else min(60 * gpu_count, 500)


def fitting(machine_type: str, gpu: str | None, gpu_count: int, gb: int) -> Disk:
    wanted = _MIBPS_FOR_A_GPU_GB * gpu_count * (GPUS[gpu].vram_gb if gpu else 0)
    if _takes_hyperdisk(machine_type):
        # Google wants 4 IOPS for each MiB/s, and allows 500 IOPS for each GB.
        mibps = max(min(wanted, _MOST_MIBPS, gb * 500 // 4), _FREE_MIBPS)
        return Disk(HYPERDISK, gb, mibps, max(4 * mibps, _FREE_IOPS))
    balanced = Disk(BALANCED, gb)
    return balanced if balanced.mibps >= min(wanted, _MOST_PD_MIBPS) else Disk(SSD, gb)


def of(offer: Offer) -> Disk:
    gb = offer.disk_gb or 0
    if not offer.place:
        return fitting(offer.instance_type, offer.gpu, offer.gpu_count, gb)
    if IN_PLACE not in offer.place:  # an earlier release priced it
        return Disk(HYPERDISK if needs_hyperdisk(offer.instance_type) else BALANCED, gb)
    kind, mibps, iops = offer.place[IN_PLACE].split()
    return Disk(kind, gb, int(mibps), int(iops))


def _takes_hyperdisk(machine_type: str) -> bool:
    return needs_hyperdisk(machine_type) or machine_type.startswith("a3")
