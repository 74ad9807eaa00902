"""A volume that is as fast as its machine, and what that costs."""

from decimal import Decimal

import pytest
from moto.ec2.models.instance_types import INSTANCE_TYPES

from dayfly.components.aws import volume
from dayfly.components.aws.provider import PROVIDER
from dayfly.market import catalog


def test_no_machine_pays_for_more_throughput_than_it_can_use_and_large_ones_get_most():
    for row in catalog.listings("aws"):
        link = INSTANCE_TYPES[row.instance_type]["EbsInfo"]["EbsOptimizedInfo"]
        mibps = volume.throughput(row, 300)
        assert mibps * 2**20 <= link["MaximumThroughputInMBps"] * 10**6, row.instance_type
        assert mibps >= min(link["BaselineThroughputInMBps"], 2000) / 2, row.instance_type


@pytest.mark.parametrize(
    ("gpu", "disk", "mibps", "iops"),
    [("L4", 100, 125, 3000), ("L4", 300, 400, 3000), ("H100", 100, 1000, 4000), ("H100:8", 100, 2000, 8000)],
)
def test_the_preview_the_receipt_and_reap_agree_with_the_meter(aws, rehearse, gpu, disk, mibps, iops):
    run = rehearse(gpu=gpu, disk=f"{disk}GB", regions=["us-east-1"], limits={"duration": "10h"})
    run.launch()
    made = aws.ec2.backend("us-east-1").get_volume(aws.vms[0].volume)
    assert (made.throughput, made.iops) == (mibps, iops)
    assert f"{mibps} MiB/s" in run.plan.terms.resources["volume"]
    metered = sum(item.hourly for item in aws.meter.items)
    (found,) = PROVIDER.inventory().find_all(run.record.store.installation, [])
    assert run.plan.cost.hourly_usd == round(metered, 4) == round(found.offer.hourly_usd, 4)
    assert run.plan.cost.worst_case_usd >= 10 * metered - Decimal("0.001")
    assert run.destroy().cost.hourly_usd == round(metered, 4)


def test_a_run_that_was_priced_without_throughput_gets_none(aws, rehearse, monkeypatch):
    offers = PROVIDER.offers
    before = {"disk_mibps": None}
    monkeypatch.setattr(
        PROVIDER, "offers", lambda job: [one.model_copy(update=before) for one in offers(job)]
    )
    rehearse(gpu="H100:8", regions=["us-east-1"]).launch()
    assert aws.ec2.backend("us-east-1").get_volume(aws.vms[0].volume).throughput == 125
