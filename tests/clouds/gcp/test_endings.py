"""Every way in which a try can end, with the receipt held against the cloud's meter."""

import math
from decimal import Decimal

import pytest

from dayfly.errors import ProviderError
from dayfly.plan.receipt import exit_code
from dayfly.stacks.attempts.inventory import inventory_of
from dayfly.stacks.commands import rm
from tests.clouds.gcp.emulator.discovery import error_body
from tests.clouds.gcp.jobs import after_vms, assert_settled, beat

ZONES = {f"us-central1-{letter}" for letter in "abcf"}
INSERT, INSTANCE = r"/instances$", r"/instances/[^/]+$"


def running(cloud, run, seconds=0):
    run.launch()
    cloud.clock.advance(seconds)
    beat(run)
    return cloud.compute.created[-1]


def test_a_sold_out_zone_costs_one_request_and_the_next_is_tried(cloud, open_run):
    cloud.compute.sold_out = {"us-central1-a", "us-central1-b"}
    run = open_run()
    assert [attempt.number for attempt in run.launch().attempts] == [1]
    assert [vm.zone[-1] for vm in cloud.compute.created] == ["a", "b", "c"]
    assert_settled(cloud, run.destroy())


@pytest.mark.parametrize("stays", [False, True], ids=["deleted", "stopped"])
def test_vms_that_are_preempted_as_they_start_only_cost_their_zone_its_turn(cloud, open_run, stays):
    cloud.compute.preempts_at_start = dict.fromkeys(ZONES, stays)
    after_vms(cloud, 3, cloud.compute.preempts_at_start.clear)
    run = open_run(market="spot", limits={"attempts": 1})
    receipt = run.launch()
    assert {one.reason for one in receipt.passed_over} == {"capacity_unavailable"}
    assert (receipt.status, len(cloud.compute.created), len(cloud.compute.disks)) == ("provisioning", 4, 1)
    assert_settled(cloud, run.destroy())


@pytest.mark.parametrize("market", ["on-demand", "flex-start"])
@pytest.mark.parametrize("status", [429, 403])
def test_a_rate_limit_on_creates_is_outlasted(cloud, open_run, market, status):
    body = error_body(status, "rateLimitExceeded", "Rate Limit Exceeded")
    cloud.clock.after(45, cloud.api.fault("POST", INSERT, status, body, times=math.inf).clear)
    run = open_run(market=market)
    assert (run.launch().status, len(cloud.compute.created)) == ("provisioning", 1)
    assert_settled(cloud, run.destroy())


@pytest.mark.parametrize("market", ["on-demand", "flex-start"])
def test_no_capacity_anywhere_is_exit_3_and_free(cloud, open_run, market):
    cloud.compute.sold_out = ZONES
    receipt = open_run(gpu="A100-40GB", market=market, limits={"queue": "0s"}).watch()
    assert (exit_code(receipt), receipt.reason, len(cloud.compute.created)) == (3, "capacity_unavailable", 2)
    assert_settled(cloud, receipt)


def test_a_regional_quota_rules_out_the_whole_region(cloud, open_run):
    cloud.compute.quotas["NVIDIA_L4_GPUS"] = 0
    receipt = open_run(regions=["us-central1", "europe-west4"]).watch()
    assert (exit_code(receipt), receipt.reason) == (3, "quota_exceeded")
    assert [vm.zone for vm in cloud.compute.created] == ["us-central1-a", "europe-west4-a"]
    assert_settled(cloud, receipt)


def test_a_refusal_that_no_other_offer_would_mend_ends_the_run(cloud, open_run):
    body = error_body(412, "conditionNotMet", "Constraint vmExternalIpAccess violated")
    cloud.api.fault("POST", INSERT, 412, body, times=math.inf)
    receipt = open_run().watch()
    assert (exit_code(receipt), len(cloud.api.seen("POST", INSERT))) == (2, 3)
    assert "vmExternalIpAccess" in receipt.detail
    assert_settled(cloud, receipt)


@pytest.mark.parametrize("market", ["on-demand", "flex-start"])
@pytest.mark.parametrize("status", [500, None], ids=["error", "no answer"])
def test_a_create_that_worked_but_seemed_to_fail_is_found_and_removed(cloud, open_run, market, status):
    cloud.api.fault("POST", INSERT, status, error_body(500, "backendError", "Internal error"), after=True)
    run = open_run(market=market)
    run.launch()
    assert (len(cloud.compute.created), len(cloud.compute.disks)) == (2, 1)
    assert_settled(cloud, run.destroy(), seconds=60)


@pytest.mark.parametrize("refusals", [0, 2, math.inf])
def test_a_queued_request_outlives_a_refusal_of_its_right_to_end_itself(cloud, open_run, refusals):
    cloud.compute.sold_out = set(ZONES)
    if refusals:
        cloud.api.fault(
            "POST", "setIamPolicy", 400, error_body(400, "resourceNotReady", "Not ready"), times=refusals
        )
    run = open_run(market="flex-start", limits={"duration": "1h"})
    assert run.launch().status == "queued"
    (vm,) = cloud.compute.created
    assert (vm.path in dict(cloud.iam.members())) == (refusals < math.inf)
    cloud.compute.restock()
    cloud.clock.advance(60)
    assert vm.status == "RUNNING"
    cloud.clock.advance(3901)
    assert cloud.meter.billing() == []


@pytest.mark.parametrize(("market", "status"), [("on-demand", 403), ("flex-start", 403), ("flex-start", 400)])
def test_a_machine_that_cannot_be_given_the_right_to_end_itself_is_removed(cloud, open_run, market, status):
    cloud.api.fault("POST", "setIamPolicy", status, error_body(status, "forbidden", "Denied"), times=math.inf)
    receipt = open_run(market=market).launch()
    assert (receipt.status, len(receipt.attempts)) == ("failed", 3)
    assert_settled(cloud, receipt)


@pytest.mark.parametrize("market", ["on-demand", "spot", "flex-start"])
def test_google_deletes_a_hung_machine_at_the_limit_with_no_launcher(cloud, open_run, market):
    run = open_run(market=market, limits={"duration": "2h"})
    running(cloud, run)
    cloud.clock.advance(2 * 3600 + (301 if market == "flex-start" else 61))
    assert cloud.meter.billing() == []
    cloud.clock.advance(86400)
    receipt = run.watch()
    assert (exit_code(receipt), receipt.reason) == (4, "max_run_duration_reached")
    assert_settled(cloud, receipt)


@pytest.mark.parametrize(
    ("market", "event", "reason"),
    [
        ("spot", lambda vm: vm.preempt(), "provider_reclaimed"),
        ("flex-start", lambda vm: vm.interrupt("terminateOnHostMaintenance"), "provider_reclaimed"),
        ("on-demand", lambda vm: vm.interrupt("hostError"), "machine_lost"),
        ("on-demand", lambda vm: vm.delete(), "machine_lost"),
    ],
    ids=["preempted", "maintenance", "host error", "deleted by someone"],
)
def test_an_early_end_is_named_priced_and_followed_by_a_new_attempt(cloud, open_run, market, event, reason):
    run = open_run(market=market, disk="4000GB")
    event(running(cloud, run, 3600))
    cloud.clock.advance(5 * 3600)  # a stopped VM's disk bills meanwhile
    first, _ = run.launch().attempts
    assert (first.reason, len(cloud.compute.vms)) == (reason, 1)
    cloud.clock.advance(600)
    assert_settled(cloud, run.destroy())


def test_a_queued_request_is_free_and_its_limit_counts_from_the_start(cloud, open_run):
    cloud.compute.sold_out = set(ZONES)
    run = open_run(gpu="H100:8", market="flex-start", limits={"duration": "10m"})
    receipt = run.launch()
    cloud.clock.advance(14 * 60)
    assert (receipt.status, run.status().status, run.status().cost.total_usd) == ("queued", "queued", 0)
    assert cloud.meter.items == []
    cloud.compute.restock()
    cloud.clock.advance(590)
    beat(run)
    receipt = run.watch()
    assert (receipt.reason, len(cloud.compute.created)) == ("max_run_duration_reached", 1)
    assert 600 <= cloud.meter.items[1].seconds(0) <= 725
    assert_settled(cloud, receipt)


def test_the_whole_wait_for_capacity_is_limits_queue(cloud, open_run):
    cloud.compute.sold_out, began = ZONES, cloud.clock()
    receipt = open_run(market="flex-start", limits={"queue": "90s"}).watch()
    assert (exit_code(receipt), receipt.reason, receipt.cost.total_usd) == (3, "capacity_unavailable", 0)
    assert 90 <= cloud.clock() - began < 180
    assert "does not have enough resources" in receipt.detail
    assert_settled(cloud, receipt)


@pytest.mark.parametrize("way", ["dayfly destroy", "pulumi destroy", "the state is lost"])
def test_teardown_withdraws_a_queued_request(cloud, open_run, way):
    cloud.compute.sold_out = set(ZONES)
    run = open_run(market="flex-start")
    run.launch()
    assert [vm.status for vm in cloud.compute.vms.values()] == ["PENDING"]
    if way == "the state is lost":
        run.stack.resources.clear()
    run.engine.destroy() if way == "pulumi destroy" else run.destroy()
    cloud.compute.restock()
    cloud.clock.advance(3600)
    assert (run.status().status, run.status().cost.total_usd, cloud.meter.items) == ("cancelled", 0, [])
    assert cloud.contents() == []


def test_a_slow_deletion_is_waited_for_and_paid_for(cloud, open_run):
    run = open_run()
    running(cloud, run, 100)
    cloud.latency = 200
    assert_settled(cloud, run.destroy())
    assert len(cloud.api.seen("DELETE", INSTANCE)) == 1


def test_a_disk_that_outlives_its_vm_is_removed_despite_two_conflicts(cloud, open_run):
    run = open_run()
    running(cloud, run, 100).resource["disks"][0]["autoDelete"] = False
    conflict = cloud.api.fault("DELETE", "/disks/", 409, error_body(409, "conflict", "In use"), times=2)
    assert_settled(cloud, run.destroy())
    assert conflict.hits == 2


def test_a_refused_delete_is_exit_5_until_it_works(cloud, open_run):
    run = open_run()
    running(cloud, run)
    refusal = cloud.api.fault("DELETE", INSTANCE, 403, error_body(403, "forbidden", "No"), times=math.inf)
    receipt = run.destroy()
    assert (exit_code(receipt), [left.id for left in receipt.leftovers]) == (5, [run.request.name])
    refusal.clear()
    assert_settled(cloud, run.destroy())


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (404, error_body(404, "notFound", "The resource 'projects/research-1234' was not found")),
        (404, "<html>Not Found</html>"),
        (403, error_body(403, "forbidden", "Required 'compute.instances.get' permission")),
        (200, {}),
        (200, "<html>Log in to the hotel's network</html>"),
    ],
)
def test_an_odd_answer_is_never_taken_for_gone(cloud, open_run, status, body):
    run = open_run()
    run.launch()
    cloud.api.fault("GET", INSTANCE, status, body, times=math.inf)
    with pytest.raises(ProviderError):
        inventory_of(run.request).status_of(run.request)


def test_a_grant_is_revoked_while_another_run_changes_the_policy(cloud, open_run):
    run = open_run()
    run.launch()
    cloud.api.fault("PUT", "/iam$", 412, error_body(412, "conditionNotMet", "Stale etag"), times=2)
    assert_settled(cloud, run.destroy())


def test_a_grant_that_cannot_be_revoked_is_reported_and_its_account_goes_all_the_same(cloud, open_run):
    run = open_run()
    run.launch()
    run.stack.resources.clear()
    fault = cloud.api.fault("PUT", "/iam$", 403, error_body(403, "forbidden", "Denied"), times=math.inf)
    (leftover,) = run.destroy().leftovers
    ((_, member),) = cloud.contents()
    assert member.startswith("deleted:") and "Denied" in leftover.why
    fault.clear()
    assert run.destroy().leftovers == () and cloud.contents() == []


def test_a_deleted_runs_machine_is_not_billed_to_a_new_run_of_its_name(cloud, open_run):
    old = open_run(name="again")
    running(cloud, old, 600)
    old.destroy()
    name = old.request.name
    rm.remove(old.record)
    cloud.clock.advance(60)
    cloud.api.fault("POST", INSERT, 400, error_body(400, "invalid", "No"), times=math.inf)
    new = open_run(name="again")
    receipt = new.watch()
    assert (new.record.requests()[0].name, receipt.attempts, receipt.cost.total_usd) == (name, (), Decimal(0))
