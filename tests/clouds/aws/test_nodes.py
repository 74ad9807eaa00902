"""Jobs of several instances, with the receipt held against the account's meter."""

from decimal import Decimal

import pytest

from dayfly.components.aws.provider import PROVIDER
from dayfly.plan.receipt import exit_code
from dayfly.stacks.prepare.providers import job_request
from tests.clouds.aws.ec2 import QUOTA_CODES
from tests.clouds.aws.terraform import Terraform
from tests.clouds.aws.test_machine import group_of
from tests.clouds.gcp.test_nodes import report

pytestmark = pytest.mark.usefixtures("skipping_clock")
ONE_OFFER = {"instance_type": "g6.xlarge"}


def assert_settled(aws, receipt):
    assert (aws.contents(), aws.denied, receipt.leftovers) == ([], [], ())
    assert abs(receipt.cost.total_usd - aws.meter.total()) <= receipt.cost.hourly_usd * 15 / 3600


def test_nodes_share_a_zone_and_a_group_that_admits_only_itself_and_a_reclaim_restarts_all(aws, rehearse):
    run = rehearse(ONE_OFFER, nodes=2, market="spot", limits={"price": 1})
    run.launch()
    first, second = aws.seen("RunInstances")
    assert second.params["Placement.AvailabilityZone"] == aws.vms[0].instance.availability_zone
    assert first.params["InstanceMarketOptions.SpotOptions.MaxPrice"] == "0.484041"  # its half of the limit
    (group,) = {group_of(vm) for vm in aws.vms}
    (rule,) = group.ingress_rules
    assert (rule.ip_protocol, rule.ip_range, rule.source_group["GroupId"]) == ("-1", {}, group.id)

    report(run, 1)
    aws.reclaim(aws.vms[1])
    report(run, 0, status="failed", reason="job_failed", exit_code=1)
    assert [one.reason for one in run.launch().attempts] == ["provider_reclaimed", None]
    assert [vm.state for vm in aws.vms] == ["terminated"] * 2 + ["running"] * 2
    assert_settled(aws, run.destroy())


@pytest.mark.slow
def test_a_quota_for_one_node_of_two_fails_the_check_and_a_launch_is_rolled_back(aws, rehearse):
    aws.quotas[QUOTA_CODES["g", False]] = 4
    run = rehearse(ONE_OFFER, nodes=2)
    quota = PROVIDER.check(job_request(run.plan.spec, "aws"), run.plan.offers[0])[-1]
    assert quota.ok is False and "the job needs 8" in quota.detail
    receipt = run.watch()
    assert (receipt.reason, exit_code(receipt), receipt.attempts) == ("quota_exceeded", 3, ())
    assert len(aws.vms) == 1 and receipt.cost.total_usd > Decimal("0.01")
    assert_settled(aws, receipt)


@pytest.mark.slow
def test_without_a_record_reap_takes_the_group_with_the_last_node(aws, rehearse, skipping_clock):
    (run := rehearse(ONE_OFFER, nodes=2, limits={"duration": "1h"})).launch()
    run.record.store.delete_under(run.record.key(""))
    assert [line.verdict for line in run.reap()] == ["kept"]
    assert [line.verdict for line in run.reap(discard=True)] == ["removed"]
    assert (aws.contents(), aws.denied) == ([], [])


@pytest.mark.slow
def test_the_real_provider_makes_a_group_that_admits_only_its_members(aws, rehearse, tmp_path):
    (run := rehearse(ONE_OFFER, nodes=2)).launch()
    declared = list(run.stack.resources)
    run.destroy()
    applied = Terraform(tmp_path, aws, declared).run("apply")
    assert (applied.returncode, aws.denied) == (0, []), applied.stderr
    (group,) = {group_of(vm) for vm in aws.vms[2:]}
    assert [(rule.ip_protocol, rule.source_group["GroupId"]) for rule in group.ingress_rules] == [
        ("-1", group.id)
    ]
