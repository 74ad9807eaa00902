"""Launches and teardowns that go wrong. Each ends with an empty account, or says what is left."""

import itertools
import math
from datetime import timedelta
from decimal import Decimal

import pytest

from dayfly.components.aws import api
from dayfly.components.aws.inventory import AwsInventory
from dayfly.components.aws.provider import PROVIDER
from dayfly.errors import ProviderError
from dayfly.plan.receipt import exit_code
from dayfly.record.formats import Heartbeat, now
from dayfly.record.run_record import HEARTBEAT, attempt_key
from dayfly.stacks.attempts.follow import Follower
from dayfly.stacks.reporter import Clock
from tests.clouds.aws.ec2 import QUOTA_CODES
from tests.clouds.aws.plugin import AwsPlugin

pytestmark = pytest.mark.usefixtures("skipping_clock")
TWO_REGIONS = {"regions": ["us-east-1", "us-east-2"], "limits": {"price": "0.9"}}
ONE_OFFER = {"options": {"instance_type": "g6.xlarge"}}


def look(run):
    return PROVIDER.inventory().status_of(run.request)


def report_running(run):
    run.record.write(attempt_key(run.request.attempt_id, HEARTBEAT), Heartbeat(at=now(), phase="running"))


def test_without_capacity_the_next_region_is_tried_after_three_requests(aws, rehearse):
    aws.sold_out = lambda region, type, spot: region == "us-east-1"
    run = rehearse(**TWO_REGIONS)
    (attempt,) = run.launch().attempts
    assert (attempt.number, attempt.region) == (1, "us-east-2")
    assert [call.region for call in aws.seen("RunInstances")] == ["us-east-1"] * 3 + ["us-east-2"]
    run.destroy()
    assert aws.contents() == []


def test_spot_falls_back_to_on_demand_when_its_quota_is_zero(aws, rehearse):
    aws.quotas[QUOTA_CODES["g", True]] = 0
    (attempt,) = rehearse(market="spot-or-on-demand", **ONE_OFFER).launch().attempts
    assert attempt.market == "on-demand" and not aws.vms[0].spot


@pytest.mark.parametrize(
    ("trouble", "market", "reason"),
    [
        ({"sold_out": lambda *_: True}, "on-demand", "capacity_unavailable"),
        ({"quotas": dict.fromkeys(QUOTA_CODES.values(), 0)}, "on-demand", "quota_exceeded"),
    ],
)
def test_a_run_that_gets_no_machine_says_why_and_costs_nothing(aws, rehearse, trouble, market, reason):
    vars(aws).update(trouble)
    receipt = rehearse(market=market, limits={"price": 1, "queue": "0s"}, **ONE_OFFER).watch()
    assert (receipt.reason, exit_code(receipt), receipt.cost.total_usd) == (reason, 3, 0)
    assert (aws.contents(), aws.meter.items) == ([], [])


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        ("api error Unsupported: Your requested instance type is not supported", "capacity_unavailable"),
        ("api error AuthFailure: AWS was not able to validate the credentials", "credentials_rejected"),
        ("api error UnsupportedOperation: Modifying 'instanceInitiatedShutdownBehavior'", None),
        ("last error: Server.InsufficientInstanceCapacity: Insufficient capacity.", "capacity_unavailable"),
        ("last error: Client.InternalError: Client error on launch", None),
        ("api error MaxSpotInstanceCountExceeded: Max spot instance count exceeded", "quota_exceeded"),
        ("last error: Server.SpotInstanceTermination: Spot instance termination", "capacity_unavailable"),
        ("last error: Server.InternalError: Internal error on launch", "capacity_unavailable"),
        ("last error: Client.VolumeLimitExceeded: Volume limit exceeded", "quota_exceeded"),
        ("api error Unavailable: The server is overloaded", "capacity_unavailable"),
        ("operation error IAM: CreateRole, api error Throttling: Rate exceeded", "capacity_unavailable"),
        ("IAM: CreateRole, StatusCode: 500, RequestID: 0, ServiceFailure: Failed", "capacity_unavailable"),
        ("api error RequestLimitExceeded: Slow\napi error AuthFailure: Invalid", "credentials_rejected"),
    ],
)
def test_only_errors_that_another_offer_could_avoid_are_refusals(text, refusal):
    assert PROVIDER.refusal(text) == refusal


@pytest.mark.parametrize(
    ("action", "service", "code", "status", "times"),
    [
        ("RunInstances", "ec2", "InternalError", 500, 3),
        ("RunInstances", "ec2", "RequestLimitExceeded", 503, 3),
        ("GetParameter", "ssm", "ThrottlingException", 400, 1),
    ],
)
def test_a_busy_aws_is_asked_again_even_for_the_only_offer(
    aws, rehearse, action, service, code, status, times
):
    run = rehearse(limits={"queue": "10m"}, **ONE_OFFER)
    aws.fail(action, code, status, service=service, times=times)
    receipt = run.launch()
    assert (receipt.status, [one.reason for one in receipt.passed_over]) == (
        "provisioning",
        ["capacity_unavailable"],
    )


def test_a_busy_aws_does_not_fail_the_check_before_a_launch(aws, rehearse):
    run = rehearse(market="spot")
    run.launch()
    aws.reclaim(aws.vms[0])
    fault = aws.fail("DescribeVpcs", "RequestLimitExceeded", 503)
    assert (len(run.launch().attempts), fault.hits) == (2, 1)


def test_a_spot_instance_that_is_taken_as_it_starts_is_followed_by_another(aws, rehearse, monkeypatch):
    describe = AwsPlugin.instance

    def taken(plugin, id):
        aws.reclaim(aws.vms[0])
        return describe(plugin, id)

    monkeypatch.setattr(AwsPlugin, "instance", taken)
    receipt = rehearse(market="spot").launch()
    assert (receipt.status, receipt.attempts[-1].instance_id) == ("provisioning", aws.vms[1].id)


def test_a_missing_right_ends_the_run_after_three_tries(aws, rehearse):
    fault = aws.fail("RunInstances", "UnauthorizedOperation", 403, times=math.inf)
    receipt = rehearse().watch()
    assert (receipt.status, exit_code(receipt), fault.hits, aws.contents()) == ("failed", 2, 3, [])
    assert "UnauthorizedOperation" in receipt.detail


def test_a_create_that_works_but_answers_with_errors_is_found_removed_and_on_the_receipt(aws, rehearse):
    aws.fail("RunInstances", "InternalError", 500, after=True, times=math.inf)
    receipt = rehearse().watch()
    assert [attempt.instance_id for attempt in receipt.attempts] == [vm.id for vm in aws.vms] != []
    assert receipt.cost.total_usd > 0 and aws.contents() == []


def test_an_instance_that_never_starts_costs_nothing(aws, rehearse, monkeypatch):
    describe = AwsPlugin.instance

    def without_the_key(plugin, id):
        with aws.lock:
            aws.ec2.terminate(aws.ec2.vm(id), "Client.InternalError")
        return describe(plugin, id)

    monkeypatch.setattr(AwsPlugin, "instance", without_the_key)
    receipt = rehearse().watch()
    assert (receipt.attempts, receipt.cost.total_usd, aws.contents()) == ((), 0, [])
    assert "Client.InternalError" in receipt.detail


@pytest.mark.parametrize("market", ["on-demand", "spot"])
def test_plain_destroy_removes_an_instance_that_a_killed_engine_never_recorded(aws, rehearse, market):
    run = rehearse(market=market)
    run.launch()
    run.stack.resources = [r for r in run.stack.resources if not r.type.endswith((":Instance", ":Outcome"))]
    run.engine.destroy()
    assert aws.contents() == []
    actions = [call.action for call in aws.calls]
    assert actions.index("TerminateInstances") < actions.index("DeleteRolePolicy")


def test_teardown_waits_for_an_instance_that_is_slow_to_go(aws, rehearse):
    run = rehearse()
    run.launch()
    aws.shutdown_requests = 20
    aws.fail("TerminateInstances", "RequestLimitExceeded", 503, times=2)
    aws.fail("DeleteSecurityGroup", "DependencyViolation", times=2)
    assert (run.destroy().leftovers, aws.contents()) == ((), [])


def test_a_volume_that_outlives_its_instance_is_removed_though_twice_in_use(aws, rehearse):
    run = rehearse()
    run.launch()
    (vm,) = aws.vms
    vm.instance.block_device_mapping["/dev/sda1"].delete_on_termination = False
    vm.guest.poweroff()
    aws.ec2.forget(vm)
    fault = aws.fail("DeleteVolume", "VolumeInUse", 409, times=2)
    assert (run.destroy().leftovers, fault.hits, aws.contents()) == ((), 2, [])


def test_a_volume_that_is_left_alone_is_not_billed_as_a_gpu(aws, rehearse):
    run = rehearse()
    run.launch()
    report_running(run)
    aws.vms[0].instance.block_device_mapping["/dev/sda1"].delete_on_termination = False
    aws.vms[0].guest.poweroff()
    Clock().sleep(3 * 3600)
    usd = {item.kind: item.usd for item in run.destroy().cost.items}
    assert (usd["compute"], round(usd["volume"], 3)) == (Decimal("0.0134"), Decimal("0.033"))


def test_an_instance_that_is_slow_to_shut_down_is_not_billed_meanwhile(aws, rehearse):
    run = rehearse()
    run.launch()
    report_running(run)
    aws.shutdown_requests = 10
    aws.vms[0].guest.poweroff()
    Clock().sleep(600)
    assert aws.vms[0].state == "shutting-down"
    usd = {item.kind: item.usd for item in run.destroy().cost.items}
    assert usd["compute"] == Decimal("0.0134")


def test_an_instance_that_cannot_be_terminated_is_a_leftover_until_it_can(aws, rehearse):
    run = rehearse()
    run.launch()
    (vm,) = aws.vms
    vm.instance.disable_api_termination = True
    receipt = run.destroy()
    assert (exit_code(receipt), receipt.leftovers[0].id) == (5, vm.id)
    assert "OperationNotPermitted" in receipt.leftovers[0].why
    vm.instance.disable_api_termination = False
    assert (run.destroy().leftovers, aws.contents()) == ((), [])


def test_an_answer_that_is_not_ec2s_never_means_gone(aws, rehearse):
    run = rehearse()
    run.launch()
    answers = [(200, "<html><body>Sign in</body></html>"), (200, "not xml"), (200, ""), (404, ""), (None, "")]
    for action in (b"DescribeInstances", b"DescribeVolumes"):
        for status, body in answers:
            aws.server.fault("POST", "", status, body, when=lambda request, a=action: a in request.body)
            with pytest.raises(ProviderError):
                look(run)


def test_a_reclaim_is_named_and_the_next_attempt_follows(aws, rehearse):
    run = rehearse(market="spot")
    run.launch()
    aws.reclaim(aws.vms[0])
    first, second = run.launch().attempts
    assert (first.reason, second.instance_id) == ("provider_reclaimed", aws.vms[1].id)
    run.destroy()
    assert aws.contents() == []


def test_a_machine_that_ends_itself_before_it_reports_has_its_console_on_the_receipt(aws, rehearse):
    run = rehearse()
    run.launch()
    (vm,) = aws.vms
    vm.guest.console = lambda: "[ 9.1] dayfly[512]: dayfly: could not install uv\r\n[ 9.2] Power down\r\n"
    vm.guest.poweroff()
    receipt = run.watch()
    assert (receipt.reason, receipt.detail) == ("setup_failed", "dayfly: could not install uv")
    assert (len(aws.vms), aws.contents()) == (1, [])


@pytest.mark.parametrize(("clock_error", "seconds"), [(0, 600), (10**6, 0), (-(10**6), 0)])
def test_an_unwatched_machine_is_billed_until_the_time_on_its_console(aws, rehearse, clock_error, seconds):
    run = rehearse()
    (attempt,) = run.launch().attempts
    at = int(attempt.started_at.timestamp()) + 600 + clock_error
    Clock().sleep(600)
    lines = ["dayfly: could not install uv", f"dayfly powers off at {at}"]
    aws.vms[0].guest.console = lambda: "".join(f"[ 9.1] dayfly[512]: {line}\r\n" for line in lines)
    aws.vms[0].guest.poweroff()
    Clock().sleep(1800)
    receipt = run.watch()
    assert (receipt.attempts[0].ended_at - attempt.started_at).total_seconds() == seconds
    assert (receipt.reason, receipt.detail) == ("setup_failed", lines[0])


def test_a_watched_machine_that_ends_itself_in_silence_is_billed_while_it_was_seen(aws, rehearse):
    run = rehearse()
    (attempt,) = run.launch().attempts

    def while_following(_text):
        if (Clock().now() - attempt.started_at).total_seconds() > 600:
            aws.vms[0].guest.poweroff()
        Clock().sleep(60)

    run.heard.busy = while_following
    (attempt,) = run.watch().attempts
    assert (attempt.ended_at - attempt.started_at).total_seconds() >= 600


def test_a_late_heartbeat_has_the_provider_asked_before_its_next_poll(aws, rehearse):
    run, naps = rehearse(market="spot"), []
    run.launch()
    report_running(run)

    def after_the_first_look(beat):
        aws.reclaim(aws.vms[0])
        naps.append(beat)

    run.heard.heartbeat = after_the_first_look
    Follower(run.record, Clock(), run.heard).follow(run.request, lambda: False)
    assert 1 <= len(naps) <= 3  # each is 2 s on this clock, and the poll comes after 10


@pytest.mark.parametrize("latency", [0.1, 0.8, 3])
def test_a_slow_store_does_not_make_a_steady_heartbeat_look_late(rehearse, monkeypatch, latency):
    run, began, looks = rehearse(), now(), []
    run.launch()

    class Slow(Clock):
        seconds = 0

        def now(self):
            return began + timedelta(seconds=self.seconds)

        def sleep(self, seconds):
            self.seconds += seconds + latency
            beat = Heartbeat(at=began + timedelta(seconds=self.seconds // 3 * 3), phase="running")
            run.record.write(attempt_key(run.request.attempt_id, HEARTBEAT), beat)

    clock, observed = Slow(), look(run)
    monkeypatch.setattr(AwsInventory, "status_of", lambda *_: looks.append(clock.seconds) or observed)
    Follower(run.record, clock, run.heard).follow(run.request, lambda: clock.seconds > 60)
    assert min(later - earlier for earlier, later in itertools.pairwise(looks)) >= 10


def test_a_stopped_instance_is_removed_with_its_volume(aws, rehearse):
    run = rehearse(limits={"attempts": 1})
    run.launch()
    report_running(run)
    aws.vms[0].instance.stop()
    assert (run.watch().reason, aws.contents()) == ("machine_lost", [])


def test_a_terminated_namesake_of_an_earlier_run_is_not_taken_for_this_one(aws, rehearse):
    run = rehearse()
    run.launch()
    run.destroy()
    assert look(run).state == "gone"
    assert PROVIDER.inventory().status_of(run.request.model_copy(update={"life_seconds": 99})) is None


def test_the_receipt_of_a_machine_with_a_large_disk_agrees_with_the_meter(aws, rehearse):
    run = rehearse(disk="2000GB")
    run.launch()
    items = run.destroy().cost.items
    assert {item.kind: item.usd for item in items} == {
        kind: round(aws.meter.total(kind), 4) for kind in ("compute", "volume", "ipv4")
    }


def test_another_accounts_empty_answer_is_not_taken_for_clean(aws, rehearse, monkeypatch, skipping_clock):
    run = rehearse()
    run.launch()
    real = api.call

    def as_stranger(service, region, operation, **params):
        if service == "sts":
            return {"Account": "999999999999"}
        return {key: [] for key in real(service, region, operation, **params)}

    with monkeypatch.context() as patch:
        patch.setattr(api, "call", as_stranger)
        (leftover,) = run.destroy().leftovers
    assert "this run is in the AWS account" in leftover.why and aws.meter.billing()
    assert run.destroy().leftovers == () and aws.contents() == []


def test_a_wrong_login_in_our_own_call_is_a_refusal(aws, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(api.AwsError) as raised:
        api.call("sts", "us-east-1", "get_caller_identity")
    assert (raised.value.vendor_code, raised.value.code) == ("InvalidClientTokenId", "credentials_rejected")
