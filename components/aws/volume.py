"""The gp3 root volume: how fast it is for a machine, and what it costs."""

from decimal import Decimal

from dayfly.market import cost
from dayfly.market.listing import Listing

USD_GB_MONTH = {
    "ap-northeast-1": Decimal("0.096"),
    "eu-central-1": Decimal("0.0952"),
    "eu-north-1": Decimal("0.0836"),
    "eu-west-1": Decimal("0.088"),
    "eu-west-2": Decimal("0.0928"),
    "us-east-1": Decimal("0.08"),
    "us-east-2": Decimal("0.08"),
    "us-west-2": Decimal("0.08"),
}
FREE_MIBPS, FREE_IOPS = 125, 3000
# By the least number of vCPUs. Each is within the link to EBS of every GPU type of that size.
_MIBPS = {0: FREE_MIBPS, 8: 250, 16: 500, 32: 1000, 96: 2000}
_P_TYPE_MIBPS = 1000
_BURST_MIBPS = 400  # the smallest types reach this for half an hour a day, which fills a large disk
_LARGE_DISK_GB = 200


def throughput(row: Listing, disk_gb: int) -> int:
    """In MiB/s."""
    return max(
        *(mibps for vcpus, mibps in _MIBPS.items() if vcpus <= (row.vcpus or 0)),
        _P_TYPE_MIBPS if row.instance_type.startswith("p") else 0,
        _BURST_MIBPS if disk_gb > _LARGE_DISK_GB else 0,
    )


def iops_for(mibps: int) -> int:
    """gp3 allows a quarter of a MiB/s for each IOPS."""
    return max(FREE_IOPS, 4 * mibps)


def hourly_usd(region: str, size_gb: int, mibps: int = FREE_MIBPS, iops: int | None = None) -> Decimal:
    """A MiB/s over the free ones costs as much as half a GB, and an IOPS as a sixteenth."""
    usd_gb = USD_GB_MONTH.get(region, USD_GB_MONTH["us-east-1"])
    more_mibps, more_iops = max(mibps - FREE_MIBPS, 0), max((iops or iops_for(mibps)) - FREE_IOPS, 0)
    return usd_gb * (size_gb + Decimal(more_mibps) / 2 + Decimal(more_iops) / 16) / cost.HOURS_A_MONTH
