"""Instances that really boot, with nobody watching."""

import json
import re
from decimal import Decimal

import pytest

from dayfly.plan.receipt import exit_code
from tests import minio as minio_server
from tests.clouds import fix_in_place
from tests.clouds.kept_disks import JOB, assert_hibernated
from tests.clouds.rig.mirror import Registry
from tests.harness import dayfly, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def cloud(cloud, booter):
    cloud.booter = booter
    return cloud


def deleters(cloud):
    return {cloud.front.client_of(request) for request in cloud.server.seen("PUT", "instances")}


def is_off(cloud):
    return wait_for(lambda: cloud.instances.last.status in ("offline", "discontinued"))


@pytest.mark.engine
def test_the_real_command_trains_and_leaves_an_empty_project(cloud, job, workdir, home, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_the-secret-value")
    script = 'env; echo "$DAYFLY_GPU_COUNT" >"$DAYFLY_OUTPUT_DIR/gpus.txt"'
    (workdir / "job.json").write_text(json.dumps(job | {"run": script, "secrets": ["HF_TOKEN"]}))
    outage = cloud.fault("PUT", "instances", 503)

    dayfly("up", "job.json", "--yes", "--stack", "tune")
    state = "".join(path.read_text(errors="replace") for path in home.rglob("*.json"))
    wait_for(lambda: not cloud.contents())
    done = dayfly("watch", "tune", "--json", "--output", workdir / "out")

    receipt, instance = done.json, cloud.instances.last
    assert (outage.hits, deleters(cloud), cloud.meter.billing()) == (1, {cloud.machine[0]}, [])
    assert (receipt["status"], receipt["leftovers"]) == ("succeeded", [])
    assert (workdir / "out/gpus.txt").read_text() == "1\n"
    assert abs(Decimal(receipt["cost"]["total_usd"]) - cloud.meter.total()) <= instance.price * 3 / 3600
    assert all(f"dayfly/verda:{kind}" in state for kind in ("Instance", "OsVolume", "StartupScript"))
    assert "DAYFLY_RUN_ID" in done.stderr
    private = [
        cloud.launcher[1],
        cloud.machine[1],
        "hf_the-secret",
        max(instance.script.split(), key=len)[:60],
    ]
    assert [text for text in private if text in state + done.stderr + instance.guest.console()] == []


@pytest.mark.parametrize("ends_itself", [True, False])
def test_outputs_that_could_not_be_stored_are_kept_and_recovered(
    cloud, rehearse, minio, verda_bucket, monkeypatch, request, agent_timeouts, ends_itself
):
    if not ends_itself:
        request.getfixturevalue("no_machine_credential")
    user, secret = minio.new_user(verda_bucket)
    monkeypatch.setenv("DAYFLY_MACHINE_S3_ACCESS_KEY_ID", user)
    monkeypatch.setenv("DAYFLY_MACHINE_S3_SECRET_ACCESS_KEY", secret)
    agent_timeouts(failing_upload=2)
    script = 'echo ready; until [ -e /run/go ]; do sleep 0.1; done; echo weights >>"$DAYFLY_OUTPUT_DIR/model"'
    run = rehearse(run=script)
    run.launch()
    wait_for(lambda: "ready" in run.log())
    admin = minio._admin(minio_server.ACCESS_KEY, minio_server.SECRET_KEY)
    admin.policy_unset(user, user=user)
    cloud.instances.last.guest.run("touch /run/go")
    is_off(cloud)
    assert len(cloud.meter.billing()) == (1 if ends_itself else 2)

    receipt = run.watch()
    assert (receipt.reason, exit_code(receipt), receipt.artifacts) == ("upload_failed", 5, ())
    assert cloud.contents() == {"volumes": [f"{run.record.run_id}-kept-{run.request.name}"]}
    admin.policy_set(user, user=user)
    if ends_itself:  # the first bootstrap stays awake on the helper, since it cannot ask about its instance
        name = run.request.name
        cloud.fault(
            "GET",
            "instances",
            500,
            times=1000,
            when=lambda r: name in r.query_string and cloud.front.client_of(r) == cloud.machine[0],
        )

    receipt = run.recover()
    helper = cloud.instances.last
    assert ("a call to Verda failed" if ends_itself else "has booted before") in helper.guest.console()
    assert (helper.request["instance_type"], receipt.status) == ("CPU.4V.16G", "succeeded")
    assert run.record.store.get(run.record.key("attempts/1/artifacts/model")) == b"weights\n"
    assert (receipt.leftovers, cloud.contents(), cloud.meter.billing()) == ((), {}, [])
    assert "recovery" in [item.kind for item in receipt.cost.items]
    assert abs(receipt.cost.total_usd - cloud.meter.total()) < Decimal("0.02")


def test_outputs_outlive_an_eviction_during_their_upload(cloud, rehearse, minio, verda_bucket, monkeypatch):
    user, secret = minio.new_user(verda_bucket)
    monkeypatch.setenv("DAYFLY_MACHINE_S3_ACCESS_KEY_ID", user)
    monkeypatch.setenv("DAYFLY_MACHINE_S3_SECRET_ACCESS_KEY", secret)
    run = rehearse(market="spot", run=f"echo ready; until [ -e /run/go ]; do sleep 0.1; done; {JOB}")
    run.launch()
    wait_for(lambda: "ready" in run.log())
    admin, instance = minio._admin(minio_server.ACCESS_KEY, minio_server.SECRET_KEY), cloud.instances.last
    admin.policy_unset(user, user=user)
    instance.guest.run("touch /run/go")
    instance.guest.run("until [ -e /var/lib/dayfly/manifest.json ]; do sleep 0.1; done")
    wait_for(lambda: instance.volume["name"].endswith("-saving"))
    cloud.instances.evict(instance)
    assert cloud.meter.billing() == []

    assert_hibernated(cloud, run.watch())
    admin.policy_set(user, user=user)
    assert (run.recover().status, cloud.contents()) == ("succeeded", {})
    assert run.record.store.get(run.record.key("attempts/1/artifacts/model")) == b"weights\n"


@pytest.mark.parametrize("works", [True, False])
def test_a_job_starts_only_once_all_but_ssh_is_closed(cloud, rehearse, works):
    """The guest shares the tests' network, so its interface and its iptables are stand-ins."""
    links = "lo UNKNOWN\\neth0@if7 UP\\ndocker0 DOWN\\n"
    cloud.booter.files["/usr/local/sbin/ip"] = (
        f'#!/bin/sh\n[ "$1" = -brief ] || exec /bin/ip "$@"\nprintf "{links}"\n'
    )
    for tool in ("iptables", "ip6tables"):
        note = f'echo {tool} "$@" >>/run/rules' if works else "exit 1"
        cloud.booter.files[f"/usr/local/sbin/{tool}"] = f"#!/bin/sh\n{note}\n"
    run = rehearse(run="echo trained; cat /run/rules")
    assert (run.watch().reason, cloud.contents()) == (None if works else "setup_failed", {})
    rules = re.findall(r"iptables -w -t mangle -A PREROUTING (.*)", run.log())
    assert ("trained" in run.log(), {rule.split()[1] for rule in rules}) == (
        works,
        {"eth0"} if works else set(),
    )
    if works:
        assert "-i eth0 -p tcp --dport 22 -j ACCEPT" in rules and rules[-1] == "-i eth0 -j DROP"


def test_the_deadline_deletes_an_instance_whose_agent_hangs(cloud, rehearse):
    cloud.booter.files["/usr/local/bin/hang"] = "#!/bin/sh\nexec sleep infinity\n"
    cloud.booter.env["DAYFLY_AGENT_PYTHON"] = "/usr/local/bin/hang"
    rehearse().launch()
    guest = cloud.instances.last.guest
    guest.wait_for("dayfly job")
    guest.run("until cd /var/lib/dayfly; do sleep 0.1; done; echo 0 >deadline")
    wait_for(lambda: not cloud.contents())
    assert "the deadline has passed" in guest.console() and deleters(cloud) == {cloud.machine[0]}


def test_a_failed_boot_with_a_deleted_credential_powers_off(cloud, rehearse):
    cloud.booter.env["DAYFLY_AGENT_PYTHON"] = "/bin/false"
    cloud.fault("POST", "token", 401, times=1000, when=lambda r: r.headers["User-Agent"] == "dayfly")
    run = rehearse()
    run.launch()
    is_off(cloud)
    assert "rejected the machine's credential" in cloud.instances.last.guest.console()
    assert (run.watch().reason, cloud.contents()) == ("setup_failed", {})


def test_an_image_job_runs_in_its_container(cloud, rehearse, monkeypatch):
    cloud.booter.allow_docker()
    cloud.booter.files["/usr/bin/nvidia-container-runtime-hook"] = "#!/bin/sh\n"
    with Registry() as registry:
        monkeypatch.setenv("DOCKER_AUTH_CONFIG", registry.auth_config)
        run = rehearse(image=registry.image, secrets=["DOCKER_AUTH_CONFIG"], run='[ -n "$FROM_IMAGE" ]')
        assert (run.watch().status, cloud.contents()) == ("succeeded", {})
    assert cloud.instances.last.volume["size"] == 150


def test_a_held_machine_takes_a_command_and_a_retry(cloud, rehearse):
    fix_in_place.check(rehearse(**fix_in_place.JOB), cloud.meter.billing)
