"""Pods that really boot, and how each ends its bill with no launcher."""

import pytest

from dayfly.record.run_record import CLAIM, attempt_key
from tests.harness import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def cloud(cloud, booter):
    cloud.booter = booter
    return cloud


def ended(cloud):
    wait_for(lambda: not cloud.meter.billing())
    return cloud.only()


@pytest.mark.parametrize(
    ("may", "machine_key", "ended_by", "status"),
    [
        (set(), True, None, "TERMINATED"),
        ({"graphql", "stop"}, False, "its own key: graphql", "TERMINATED"),
        ({"stop"}, False, "its own key: stop", "EXITED"),
    ],
)
def test_a_pod_that_may_not_delete_itself_falls_back(
    cloud, rehearse, monkeypatch, may, machine_key, ended_by, status
):
    cloud.pod_key_may, key = may, cloud.new_key(["pods:write"])
    cloud.booter.missing = ["/usr/bin/curl"] if may else []
    if machine_key:
        monkeypatch.setenv("DAYFLY_MACHINE_RUNPOD_API_KEY", key)
    run = rehearse(run="env; ps -eww -o args")
    run.launch()
    pod = ended(cloud)
    assert (pod.ended_by, pod.status, pod.starts) == (ended_by, status, 1)
    assert "DAYFLY_RUN_ID=" in run.log()
    assert [text for text in (key, pod.key) if text in run.log() + pod.guest.console()] == []
    assert (run.watch().status, cloud.contents()) == ("succeeded", [])


def test_a_restarted_pod_does_not_run_its_job_again_and_ends_its_bill(cloud, rehearse):
    cloud.pod_key_may = set()
    run = rehearse(run="echo the job ran")
    run.launch()
    wait_for(lambda: cloud.server.seen("POST", "/action$"))
    assert (cloud.only().starts, bool(cloud.meter.billing())) == (1, True)  # refused, it does not exit
    with cloud.lock:
        cloud.restart(cloud.only())
        cloud.pod_key_may = {"delete"}
    assert "has already run" in ended(cloud).guest.console()
    assert (run.watch().status, run.log().count("the job ran")) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("change", "said"), [("late", "the deadline passed before this start"), ("elsewhere", "in US-KS-2")]
)
def test_a_pod_that_starts_too_late_or_in_the_wrong_place_fetches_nothing(cloud, rehearse, change, said):
    cloud.pulling = True
    run = rehearse(regions=["EU-RO-1"])
    run.launch()
    pod = cloud.only()
    if change == "late":
        pod.request["env"]["DAYFLY_POD_DEADLINE"] = str(int(pod.created) - 1000)
    else:
        pod.hosts = cloud.hosts[1]
    cloud.start(pod)
    assert said in ended(cloud).guest.console()
    assert not run.record.has(attempt_key(1, CLAIM))
