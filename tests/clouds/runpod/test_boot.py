"""Pods that really boot, and how each ends its bill with no launcher."""

import pytest

from dayfly.record.run_record import CLAIM, attempt_key
from tests.clouds import fix_in_place, kept_containers
from tests.harness import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def cloud(cloud, booter):
    cloud.booter, cloud.image_user = booter, "65534"
    return cloud


def ended(cloud):
    wait_for(lambda: cloud.only().status != "RUNNING")
    with cloud.lock:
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
    assert "was restarted" in ended(cloud).guest.console()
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


def test_runpod_stops_a_pod_whose_key_it_refuses(cloud, rehearse):
    cloud.pod_key_may, cloud.has_graphql = set(), False
    run = rehearse()
    run.launch()
    wait_for(lambda: len(cloud.server.seen("POST", "/graphql")) == 2)
    pod, clock = cloud.only(), cloud.clock
    assert (pod.status, [request.status for request in cloud.server.seen("DELETE", pod.id)]) == (
        "RUNNING",
        [403],
    )
    cloud.clock = lambda: pod.stops
    cloud.catch_up()
    cloud.clock = cloud.meter.clock = clock
    assert (pod.status, pod.ended_by, pod.guest.running) == ("EXITED", "stopAt", False)
    assert (run.watch().status, cloud.contents()) == ("succeeded", [])


def test_outputs_that_could_not_be_stored_are_kept_and_recovered_with_new_keys(
    cloud, rehearse, minio, runpod_bucket, monkeypatch, agent_timeouts
):
    agent_timeouts(failing_upload=2)
    revoke = kept_containers.new_machine_keys(minio, runpod_bucket[0], monkeypatch)
    run = rehearse(run=kept_containers.JOB)
    kept_containers.finish_cut_off(run, lambda: cloud.only().guest, revoke)
    wait_for(lambda: cloud.only().status != "RUNNING")
    assert cloud.only().ended_by == "its own key: stop"
    kept_containers.assert_kept(cloud, run.watch())

    kept_containers.new_machine_keys(minio, runpod_bucket[0], monkeypatch)
    kept_containers.assert_recovered(cloud, run, run.recover())
    assert cloud.only().starts == 2 and len(cloud.server.seen("DELETE", cloud.only().id)) == 1


def test_a_held_machine_takes_a_command_and_a_retry(cloud, rehearse, volumes):
    fix_in_place.check(rehearse(storage=volumes.new_volume(), **fix_in_place.JOB), cloud.meter.billing)
