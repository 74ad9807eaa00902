"""RunPod's own stop time, and what happens when RunPod does not take it."""

import math
from datetime import datetime

import httpx
import pytest

from dayfly.plan.receipt import exit_code
from dayfly.stacks.reporter import Clock
from tests.clouds.runpod.catalog import A40
from tests.harness import Rehearsal

pytestmark = pytest.mark.usefixtures("skipping_clock")
MACHINE_KEY = "DAYFLY_MACHINE_RUNPOD_API_KEY"


@pytest.mark.parametrize("limits", [{"duration": "10m"}, {"duration": "10h", "budget": "1.00"}])
def test_a_pod_that_cannot_end_its_bill_is_stopped_within_the_worst_case(cloud, rehearse, limits):
    cloud.pulling = True
    run = rehearse(limits=limits | {"attempts": 1})
    worst = run.launch().cost.worst_case_usd
    pod = cloud.only()
    assert datetime.fromisoformat(pod.request["stopAt"]) == run.request.deadline.replace(microsecond=0)
    Clock().sleep(7200)
    cloud.catch_up()
    until_stopped = sum(item.usd(pod.stops) for item in cloud.meter.items if item.stopped)
    assert (pod.status, pod.ended_by) == ("EXITED", "stopAt")
    assert worst * 9 / 10 < until_stopped <= worst + run.request.offer.hourly_usd / 3600
    assert (run.watch().leftovers, cloud.contents()) == ((), [])


@pytest.mark.parametrize("stop_at", ["refused", "dropped"])
def test_no_pod_is_left_without_a_stop_time(cloud, rehearse, stop_at):
    cloud.stop_at = stop_at
    receipt = rehearse().launch()
    assert (receipt.reason, exit_code(receipt), cloud.contents()) == ("credentials_rejected", 2, [])
    assert MACHINE_KEY in receipt.detail and len(cloud.server.seen("POST", "/pods$")) == 1


@pytest.mark.parametrize("stop_at", ["refused", "dropped"])
@pytest.mark.parametrize("by", ["a machine key", "the user"])
def test_a_pod_may_do_without_a_stop_time(cloud, job, monkeypatch, stop_at, by):
    cloud.stop_at = stop_at
    if by == "a machine key":
        monkeypatch.setenv(MACHINE_KEY, cloud.new_key(["pods:write"]))
    Rehearsal(job, allow_unattended=by == "the user").launch()
    assert (cloud.only().status, cloud.only().starts) == ("RUNNING", 1)


def test_another_accounts_machine_key_does_not_stand_in_for_a_stop_time(cloud, rehearse, monkeypatch):
    cloud.stop_at = "refused"
    monkeypatch.setenv(MACHINE_KEY, cloud.new_key(["pods:write"], owner="another account"))
    assert (rehearse().launch().reason, cloud.contents()) == ("credentials_rejected", [])


def test_a_pod_whose_stop_time_cannot_be_read_back_is_removed(cloud, rehearse):
    cloud.stop_at = "dropped"
    run = rehearse(limits={"queue": "0s"})
    cloud.fault("GET", "/pods/[0-9a-f]+$", 500, times=math.inf)
    assert (run.launch().status, [pod.status for pod in cloud.ever]) == ("failed", ["TERMINATED"] * 3)


@pytest.mark.parametrize(
    ("at", "status"),
    [
        ("2h", 422),
        ("2999-01-01T00:00:00", 422),
        ("2001-01-01T00:00:00Z", 400),
        ("2999-01-01T00:00:00+02:00", 201),
    ],
)
def test_the_emulator_takes_only_a_future_time_with_an_offset(cloud, at, status):
    body = {"name": "mine", "image": "ubuntu", "gpu": {"id": A40}, "stopAt": at}
    answer = httpx.post(f"{cloud.url}/v2/pods", json=body, headers={"Authorization": f"Bearer {cloud.key}"})
    assert answer.status_code == status
