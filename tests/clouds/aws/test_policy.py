"""A policy holds through failover and relaunches, also where its file is not."""

import pytest

from dayfly.plan.policy import PolicyError
from dayfly.spec.policy import NAME
from dayfly.stacks.commands.setup import Setup

pytestmark = pytest.mark.usefixtures("skipping_clock")


@pytest.mark.slow
def test_a_relaunch_with_no_policy_file_fails_sooner_than_leave_the_allowed_regions(aws, rehearse, workdir):
    (workdir / NAME).write_text("regions: [us-east-1]")
    run = rehearse(market="spot", regions=[], limits={"queue": "0s", "price": "0.45"})
    run.launch()
    (workdir / NAME).unlink()
    aws.sold_out = lambda region, type, spot: region == "us-east-1"
    aws.reclaim(aws.vms[0])
    assert run.watch().reason == "capacity_unavailable"
    assert {call.region for call in aws.seen("RunInstances")} == {"us-east-1"} and aws.contents() == []


def test_setup_makes_no_bucket_that_no_job_could_use(aws, workdir):
    (workdir / NAME).write_text("regions: [eu-north-1]")
    with pytest.raises(PolicyError, match="(?s)us-east-2.*--region"):
        Setup("aws", None, "us-east-2", None)
    assert Setup("aws", None, "eu-north-1", None).location.region == "eu-north-1"
