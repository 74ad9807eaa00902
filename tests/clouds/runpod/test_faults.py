"""Refused creates, lost answers, wrong prices and pods that go by themselves."""

import math
from decimal import Decimal

import httpx
import pytest

from dayfly.components.runpod import api
from dayfly.components.runpod.provider import PROVIDER
from dayfly.errors import ProviderError, UsageError
from dayfly.plan.receipt import exit_code
from dayfly.record.formats import Result
from dayfly.record.run_record import RESULT, attempt_key
from dayfly.stacks.engine.driver import PulumiFailure
from dayfly.stacks.reporter import Clock
from tests.clouds.runpod.catalog import A40

pytestmark = pytest.mark.usefixtures("skipping_clock")
NO_WAIT = {"queue": "0s"}


def creates(cloud):
    return [request.json()["dataCenterIds"][0] for request in cloud.server.seen("POST", "/pods$")]


def agrees(receipt, cloud):
    """Within what the test itself takes on a busy machine."""
    return abs(receipt.cost.total_usd - cloud.meter.total()) <= receipt.cost.hourly_usd * 20 / 3600


def strangers_pod(cloud, name):
    body = {"name": name, "image": "ubuntu", "gpu": {"id": A40}, "env": {"HF_TOKEN": "their-secret"}}
    answer = httpx.post(f"{cloud.url}/v2/pods", json=body, headers={"Authorization": f"Bearer {cloud.key}"})
    cloud.server.requests.pop()
    return cloud.live[answer.json()["id"]]


def test_a_sold_out_data_centre_gives_way_to_the_next(cloud, rehearse):
    cloud.sold_out = {"US-KS-2"}
    (attempt,) = rehearse().launch().attempts
    assert (creates(cloud), attempt.number, attempt.region) == (["US-KS-2", "EU-RO-1"], 1, "EU-RO-1")


@pytest.mark.parametrize(
    ("status", "detail", "reason", "code"),
    [
        (400, "wording that nobody has seen", "capacity_unavailable", 3),
        (500, "create pod: There are no instances currently available", "capacity_unavailable", 3),
        (422, "This machine does not have the resources to deploy your pod", "capacity_unavailable", 3),
        (429, "rate limit exceeded for the minute window", "capacity_unavailable", 3),
        (400, "this would exceed your spend limit", "quota_exceeded", 3),
        (402, "insufficient balance", "quota_exceeded", 3),
        (403, "access denied", "quota_exceeded", 3),
        (401, "invalid bearer token", "credentials_rejected", 2),
        (422, "Request validation failed.", None, 2),
    ],
)
@pytest.mark.slow
def test_a_run_that_is_always_refused_says_why_and_costs_nothing(
    cloud, rehearse, status, detail, reason, code
):
    cloud.fault("POST", "/pods$", status, detail, times=math.inf)
    receipt = rehearse(gpu="A40", limits=NO_WAIT).watch()
    assert (receipt.reason, exit_code(receipt), receipt.cost.total_usd) == (reason, code, 0)
    assert detail in receipt.detail


@pytest.mark.parametrize(("status", "body"), [(500, ""), (None, ""), (201, {"id": "only"})])
def test_a_create_whose_answer_is_lost_is_found_and_removed_and_never_resent(cloud, rehearse, status, body):
    run = rehearse()
    strangers_pod(cloud, "dayfly-of-someone-else")
    cloud.server.fault("POST", "/pods$", status, body, after=True)
    receipt = run.launch()
    assert (receipt.status, creates(cloud)) == ("provisioning", ["US-KS-2", "EU-RO-1"])
    assert [attempt.instance_id for attempt in receipt.attempts] == [pod.id for pod in cloud.ever[1:]]
    assert set(cloud.contents()) == {run.request.name, "dayfly-of-someone-else"}


def test_an_answer_that_is_not_understood_is_never_gone_and_brings_no_second_pod(cloud, rehearse):
    run = rehearse()
    run.launch()
    for status, body in [
        (200, {"success": False}),
        (200, {"pods": None}),
        (200, ""),
        (200, "<html>maintenance</html>"),
        (200, {"pods": [{"id": "a", "env": {"HF_TOKEN": "their-secret"}}]}),
        (200, {"pods": [], "pagination": {"hasNextPage": True}}),
        (200, {"pods": [], "pagination": {"hasNextPage": True, "nextCursor": "again"}}),
        (404, {"title": "Not Found", "status": 404, "detail": "resource not found"}),
        (502, ["unexpected"]),
    ]:
        fault = cloud.server.fault("GET", "/pods$", status, body, times=math.inf)
        with pytest.raises(ProviderError) as caught:
            PROVIDER.inventory().status_of(run.request)
        assert "their-secret" not in str(caught.value)
        fault.clear()
    cloud.fault("GET", "/pods$", 404, times=math.inf)
    assert (exit_code(run.destroy()), len(creates(cloud))) == (5, 1)


def test_a_complaint_does_not_repeat_the_startup_script(cloud, rehearse):
    cloud.fault("POST", "/pods$", 422, f"env: '{'H4sI' * 900}' is too long", times=math.inf)
    assert "env: '...' is too long" in rehearse().watch().detail


def test_another_accounts_key_cannot_declare_a_run_clean(cloud, rehearse, monkeypatch):
    run = rehearse()
    run.launch()
    monkeypatch.setenv("RUNPOD_API_KEY", cloud.new_key(owner="another account"))
    (leftover,) = run.destroy().leftovers
    assert "DAYFLY_RUNPOD_SAME_ACCOUNT=1" in leftover.why and cloud.meter.billing()
    monkeypatch.setenv("RUNPOD_API_KEY", cloud.new_key())
    monkeypatch.setenv("DAYFLY_RUNPOD_SAME_ACCOUNT", "1")
    assert (run.destroy().leftovers, cloud.contents()) == ((), [])


def test_a_renamed_pod_on_any_page_is_found(cloud, rehearse):
    run = rehearse()
    run.launch()
    cloud.only().request["name"] = "renamed"
    for name, id in (("first", "0"), ("last", "z")):
        pod = cloud.live.pop(strangers_pod(cloud, name).id)
        pod.id, cloud.live[id] = id, pod
    cloud.largest_page = 1
    assert (run.destroy().leftovers, cloud.contents()) == ((), ["first", "last"])


@pytest.mark.parametrize("status", [404, 409, 500])
def test_an_error_for_deleting_a_pod_that_went_meanwhile_counts_as_gone(cloud, rehearse, status):
    run = rehearse()
    run.launch()
    fault = cloud.fault("DELETE", "/pods/", status, after=True)
    PROVIDER.inventory().remove(run.request)
    assert (fault.hits, run.destroy().leftovers) == (1, ())


def test_a_delete_that_is_refused_or_does_nothing_is_not_believed(cloud, rehearse):
    run = rehearse()
    run.launch()
    refusal = cloud.fault("DELETE", "/pods/", 409, "pod is locked", times=math.inf)
    (leftover,) = run.destroy().leftovers
    assert (leftover.id, "locked" in leftover.why) == (cloud.only().id, True)
    refusal.clear()
    idle = cloud.fault("DELETE", "/pods/", 204, times=2)
    receipt = run.destroy()
    assert (receipt.leftovers, idle.hits, cloud.contents()) == ((), 2, []) and agrees(receipt, cloud)


def test_the_minutes_rate_limit_is_waited_out_but_a_create_is_not_resent(cloud, rehearse, monkeypatch):
    run = rehearse(gpu="A40")
    run.launch()
    waits = []
    monkeypatch.setattr(api.Api, "_pause", waits.append)
    for method, seconds in (("GET", 40), ("DELETE", 7), ("POST", 5)):
        cloud.fault(method, "/pods", 429, headers={"Retry-After": seconds})
    PROVIDER.inventory().remove(run.request)
    with pytest.raises(ProviderError, match="429"):
        api.Api.launcher().call("POST", "pods", json=cloud.only().request)
    cloud.fault("GET", "/pods", 429, headers={"Retry-After": 3000})
    with pytest.raises(ProviderError, match="(?s)429.* 3000 s"):
        PROVIDER.inventory().status_of(run.request)
    assert (waits, cloud.contents()) == ([40, 7], [])


def test_pulumi_destroy_ends_the_bill_even_if_the_list_cannot_be_read(cloud, rehearse):
    run = rehearse()
    run.launch()
    cloud.fault("GET", "/pods$", 500, times=math.inf)
    with pytest.raises(PulumiFailure):
        run.engine.destroy()
    assert cloud.meter.billing() == []


def test_a_price_that_rose_since_the_preview_makes_no_pod(cloud, rehearse):
    cloud.gpu_types[A40]["price"]["secure"] = 0.98
    run = rehearse(gpu="A40", limits={"price": "1.00"} | NO_WAIT)
    cloud.gpu_types[A40]["price"]["secure"] = 1.52
    receipt = run.watch()
    assert (receipt.reason, exit_code(receipt), creates(cloud)) == ("price_limit", 3, [])


def test_a_pod_that_costs_more_than_was_quoted_goes_at_once_and_is_on_the_receipt(cloud, rehearse):
    cloud.gpu_types[A40]["price"]["secure"], cloud.charges[A40] = 0.98, 1.52
    run = rehearse(gpu="A40", limits={"price": "1.00"} | NO_WAIT)
    cloud.fault("DELETE", "/pods/[0-9a-f]+$", 503, times=20)  # so that it has cost something
    receipt = run.watch()
    (attempt,) = receipt.attempts
    seconds = (attempt.ended_at - attempt.started_at).seconds
    assert (receipt.reason, cloud.contents(), 20 <= seconds < 120) == ("price_limit", [], True)
    assert receipt.cost.items[0].usd == round(Decimal("1.52") * seconds / 3600, 4)


def test_eight_gpus_cost_what_runpod_charges(cloud, rehearse):
    run = rehearse(gpu="H100:8", disk="2TB")
    run.launch()
    Clock().sleep(3600)
    receipt = run.destroy()
    assert [(item.kind, round(item.usd)) for item in receipt.cost.items] == [("compute", 35), ("volume", 1)]
    assert agrees(receipt, cloud) and abs(receipt.cost.items[1].usd - cloud.meter.total("volume")) < 0.002


def test_a_pod_outside_the_allowed_regions_is_removed_at_once(cloud, rehearse):
    cloud.sold_out, cloud.strays = {"EU-RO-1"}, True
    receipt = rehearse(regions=["EU-RO-1"], limits=NO_WAIT).watch()
    assert (receipt.reason, cloud.only().status) == ("capacity_unavailable", "TERMINATED")
    assert "in US-KS-2" in receipt.detail


def test_a_pod_that_sticks_on_its_image_bills_until_it_is_removed(cloud, rehearse):
    cloud.pulling = True
    run = rehearse(limits={"attempts": 1})
    run.launch()
    Clock().sleep(1500)
    receipt = run.watch()
    assert (receipt.reason, cloud.contents()) == ("boot_timeout", [])
    assert agrees(receipt, cloud) and receipt.cost.total_usd > 1


def test_a_pod_that_stopped_itself_is_billed_only_for_its_volume_disk_and_is_swept(cloud, rehearse):
    run = rehearse(disk="730GB", limits={"attempts": 1})
    run.launch()
    Clock().sleep(600)
    run.record.write(attempt_key(1, RESULT), Result(status="succeeded", finished_at=Clock().now()))
    cloud.stop(cloud.only())
    Clock().sleep(36000)
    (found,) = PROVIDER.inventory().find_all(run.record.store.installation, [])
    assert (found.name, found.offer.hourly_usd) == (run.request.name, Decimal("0.20"))
    run.stack.resources.clear()
    assert agrees(run.watch(), cloud) and cloud.contents() == []
    assert cloud.meter.total("volume") > 2


def test_reap_stops_pods_that_have_no_record_and_no_others(cloud, rehearse):
    runs = [rehearse(limits={"duration": "10m"}) for _ in range(2)]
    for run in runs:
        run.launch()
    runs[0].record.store.delete_under("")
    strangers_pod(cloud, "dayfly-of-someone-else")
    # With no record, nothing tells what is on their volume disks.
    assert [(line.verdict, round(line.hourly_usd)) for line in runs[0].reap()] == [("kept", 0)] * 2
    assert [pod.status for pod in cloud.ever[:2]] == ["EXITED"] * 2
    assert [line.verdict for line in runs[0].reap(discard=True)] == ["removed"] * 2
    assert cloud.contents() == ["dayfly-of-someone-else"]


def test_find_all_tells_a_missing_or_wrong_key_from_an_outage(cloud, monkeypatch):
    for key in ("", "rpa_revoked"):
        monkeypatch.setenv("RUNPOD_API_KEY", key)
        with pytest.raises(UsageError, match="RUNPOD_API_KEY"):
            PROVIDER.inventory().find_all("0" * 12, [])
