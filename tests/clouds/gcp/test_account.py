"""A run's service account and its grants, under Google's limits."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from dayfly.components.gcp import access, offers
from dayfly.errors import EngineError
from dayfly.plan.receipt import exit_code
from dayfly.record.run_record import CANCEL
from dayfly.stacks.attempts.inventory import inventory_of
from tests.clouds.gcp.emulator.discovery import error_body
from tests.clouds.gcp.jobs import after_vms, assert_settled, beat

ZONES = {f"us-central1-{letter}" for letter in "abc"}


def reclaim(cloud, run):
    beat(run)
    cloud.compute.created[-1].preempt()
    cloud.clock.advance(160)


def can_work(cloud, run):
    """Whether the newest VM may write its record and delete itself."""
    vm, bucket = cloud.compute.created[-1], "projects/_/buckets/records"
    email, key = vm.request["serviceAccounts"][0]["email"], f"{bucket}/objects/team/{run.record.key('x')}"
    return (
        vm.status == "RUNNING"
        and cloud.iam.allows(email, "storage.objects.create", key, bucket)
        and cloud.iam.allows(email, "compute.instances.delete", vm.path)
    )


@pytest.mark.slow
def test_refusals_reclaims_and_nodes_share_one_account_and_pile_up_no_firewall_rules(cloud, open_run):
    cloud.compute.sold_out, cloud.compute.quotas["FIREWALLS"] = set(ZONES), 5
    after_vms(cloud, 4, cloud.compute.sold_out.clear)
    (run := open_run(market="spot", nodes=2)).launch()
    assert len(cloud.compute.created) == 6 and can_work(cloud, run)
    for vm in cloud.compute.vms.values():
        vm.preempt()
    reclaim(cloud, run)
    run.launch()
    assert can_work(cloud, run)
    assert (len(cloud.iam.created), len(cloud.api.seen("PUT", "/iam$"))) == (1, 1)
    assert_settled(cloud, run.destroy())


def test_reap_leaves_the_account_to_a_run_that_waits_for_its_next_machine(cloud, open_run):
    (run := open_run(market="spot")).launch()
    reclaim(cloud, run)
    assert [line.verdict for line in run.reap()] == ["left"]
    run.launch()
    assert can_work(cloud, run) and len(cloud.iam.created) == 1


def test_the_clean_up_of_an_earlier_attempt_never_takes_the_account_of_a_live_one(cloud, open_run):
    cloud.compute.sold_out = {"us-central1-a"}
    (run := open_run()).launch()
    refused, _ = run.record.requests()
    inventory_of(refused).remove_free_resources(refused)
    assert can_work(cloud, run)


@pytest.mark.parametrize("market", ["on-demand", "flex-start"])
@pytest.mark.parametrize("unknown", [403, 404])
def test_a_new_account_is_awaited_until_every_api_knows_it(cloud, open_run, market, unknown):
    cloud.iam.account_delay, cloud.iam.unknown_account = {"iam": 5, "storage": 20, "compute": 70}, unknown
    (run := open_run(market=market, limits={"queue": "0s"} if market == "flex-start" else {})).launch()
    assert can_work(cloud, run) and len(cloud.iam.created) == 1
    assert_settled(cloud, run.destroy())


def test_a_mistyped_account_of_the_users_own_is_no_lack_of_capacity(cloud, open_run):
    receipt = open_run(options={"service_account": "typo@research-1234.iam.gserviceaccount.com"}).watch()
    assert exit_code(receipt) == 2 and "typo@" in receipt.detail


@pytest.mark.slow
def test_more_runs_than_a_minute_allows_all_start_and_short_ones_keep_their_time(cloud, open_run):
    runs = [open_run(limits={"duration": "3m" if number == 5 else "1h"}) for number in range(7)]
    for run in runs:
        run.launch()
        assert can_work(cloud, run)
        assert cloud.clock() - run.request.created_at.timestamp() < run.request.life_seconds / 3
    assert len(cloud.iam.created) == 7


@pytest.mark.slow
def test_runs_that_change_one_policy_at_once_all_get_and_lose_their_grants(cloud, one_clock):
    def come(number):
        grant = access.Grant("record", "records", "roles/storage.objectUser", f'resource.name == "{number}"')
        access.grant("records", emails[number], [grant], math.inf)

    emails = [f"dayfly-{number:012}@{cloud.project}.iam.gserviceaccount.com" for number in range(12)]
    cloud.iam.accounts |= {email: {} for email in emails}
    with ThreadPoolExecutor(len(emails)) as pool:
        list(pool.map(come, range(len(emails))))
        assert len(cloud.iam.members()) == len(emails)
        list(pool.map(lambda email: access.revoke("records", email), emails))
    assert cloud.iam.members() == []


def test_a_full_project_is_a_quota_error_at_once_that_says_what_to_do(cloud, open_run):
    cloud.iam.accounts |= {f"other-{number}": {"email": f"other-{number}"} for number in range(100)}
    receipt = open_run().watch()
    assert (exit_code(receipt), receipt.reason) == (3, "quota_exceeded")
    assert "options.gcp.service_account" in receipt.detail
    assert sum(one.times for one in receipt.passed_over) == 1 and cloud.compute.created == []


def test_a_cancel_ends_the_wait_for_an_account(cloud, open_run):
    cloud.iam.accounts_a_minute, run = 0, open_run()

    def cancel(_request):
        run.record.stamp(CANCEL)

    cloud.api.fault("POST", "/serviceAccounts$", 500, when=cancel)
    assert run.watch().status == "cancelled"
    assert len(cloud.api.seen("POST", "/serviceAccounts$")) <= 3 and cloud.contents() == []


@pytest.mark.parametrize(
    "call", [("POST", "/serviceAccounts$"), ("PUT", "/iam$"), ("DELETE", "/serviceAccounts/")]
)
@pytest.mark.parametrize("unknown", [403, 404])
def test_a_write_whose_answer_is_lost_is_made_once(cloud, open_run, call, unknown):
    cloud.iam.unknown_account, lost = unknown, cloud.api.fault(*call, None, after=True)
    (run := open_run()).launch()
    assert can_work(cloud, run) and len(run.record.requests()) == 1
    assert_settled(cloud, run.destroy())
    assert lost.hits == 1


@pytest.mark.parametrize("path", ["/serviceAccounts/", "/firewalls/"])
def test_a_rate_limit_does_not_fail_a_teardown(cloud, open_run, path):
    (run := open_run()).launch()
    cloud.api.fault("DELETE", path, 429, error_body(429, "rateLimitExceeded", "Slow down"), times=8)
    assert_settled(cloud, run.destroy())


@pytest.mark.parametrize("roles", [["Admin"], ["Admin", "User"]], ids=["may list", "may not list"])
def test_an_account_that_may_not_be_deleted_is_not_taken_for_absent(cloud, open_run, roles):
    (run := open_run()).launch()
    lost = {f"roles/iam.serviceAccount{role}" for role in roles}
    cloud.iam.launcher_roles -= lost
    (leftover,) = run.destroy().leftovers
    assert "iam.serviceAccounts.delete" in leftover.why and cloud.iam.accounts
    cloud.iam.launcher_roles |= lost
    assert run.destroy().leftovers == () and cloud.contents() == []


def test_reap_removes_the_account_of_a_launcher_that_was_killed_before_it_had_a_vm(cloud, open_run):
    cloud.compute.sold_out, run = set(ZONES), open_run()
    with pytest.raises(EngineError):
        run.engine.up()
    run.stack.resources.clear()
    assert cloud.iam.accounts
    cloud.clock.advance(3600)
    run.reap()
    assert cloud.contents() == []


@pytest.fixture
def earlier_run(cloud, open_run, monkeypatch):
    """A live run with the offers that the first release froze, and so with that release's resources."""

    def as_released(job, found=offers.offers):
        names = ("project", "network", "buckets", "own_account", "firewall")
        return [one.model_copy(update={"place": {n: one.place[n] for n in names}}) for one in found(job)]

    monkeypatch.setattr(offers, "offers", as_released)
    (run := open_run(market="spot", gpu="H100:8")).launch()
    assert [one.inputs["accountId"] for one in run.stack.of_type("gcp:serviceaccount/account:Account")] == [
        run.request.name
    ]
    return run


def test_a_run_of_an_earlier_release_keeps_its_accounts_and_its_kind_of_disk_to_the_end(cloud, earlier_run):
    earlier_run.engine.up()
    assert can_work(cloud, earlier_run)
    reclaim(cloud, earlier_run)
    earlier_run.launch()
    assert can_work(cloud, earlier_run)
    assert [disk["type"].rpartition("/")[2] for disk in cloud.compute.disks.values()] == ["pd-balanced"]
    earlier_run.destroy()
    assert cloud.contents() == []


@pytest.mark.parametrize("is_earlier", [False, True])
@pytest.mark.parametrize("left", ["vm", "disk"])
def test_without_a_record_either_kind_of_account_goes_with_what_is_left(
    cloud, open_run, request, is_earlier, left
):
    run = request.getfixturevalue("earlier_run") if is_earlier else open_run()
    run.launch()
    (vm,) = cloud.compute.created
    if left == "disk":
        vm.resource["disks"][0]["autoDelete"] = False
        vm.delete()
        cloud.clock.advance(1)
    inventory = inventory_of(run.request)
    (found,) = inventory.find_all(run.record.store.installation, [run.request.offer])
    by_tags = run.request.model_copy(update={"offer": found.offer})
    inventory.remove(by_tags)
    cloud.clock.advance(1)
    inventory.remove_free_resources(by_tags)
    assert cloud.contents() == []
