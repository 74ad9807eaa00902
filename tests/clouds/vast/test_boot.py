"""Containers that really start, on an image without curl."""

import json
import shutil
import threading
from decimal import Decimal

import pytest

from tests.clouds import fix_in_place, kept_containers
from tests.harness import dayfly, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def cloud(booter, cloud):
    cloud.booter, cloud.image_user = booter, "nobody"
    booter.missing = ["/usr/bin/curl"]
    return cloud


@pytest.mark.engine
def test_the_real_command_takes_a_job_to_its_artifacts_and_an_empty_account(
    cloud, job, workdir, home, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", "hf_the-secret-value")
    script = 'echo "using $HF_TOKEN"; env >$DAYFLY_OUTPUT_DIR/env'
    file = workdir / "job.json"
    file.write_text(json.dumps(job | {"image": "pytorch/pytorch", "run": script, "secrets": ["HF_TOKEN"]}))

    dayfly("up", file, "--yes", "--stack", "tune")

    instance = cloud.only()
    state = "".join(path.read_text(errors="replace") for path in home.rglob("*.json"))
    assert "dayfly/vast:Instance" in state
    private = [cloud.key, instance.key, instance.body["env"]["DAYFLY_BOOT_1"][:60], "hf_the-secret-value"]
    assert [text for text in private if text in state] == []
    wait_for(lambda: cloud.meter.billing() == [])  # with no launcher alive
    (delete,) = cloud.server.seen("DELETE")
    assert delete.headers["Authorization"] == f"Bearer {instance.key}"

    done = dayfly("watch", "tune", "--json")

    assert (done.json["status"], done.json["leftovers"]) == ("succeeded", [])
    assert abs(Decimal(done.json["cost"]["total_usd"]) - cloud.meter.total()) <= Decimal("2.01") / 3600 * 15
    assert "using " in done.stderr and "hf_the-secret-value" not in done.stderr
    dayfly("fetch", "tune", workdir / "out")
    env = (workdir / "out/env").read_text()
    assert "DAYFLY_GPU_COUNT=1" in env
    assert [text for text in (instance.key, "CONTAINER_ID", "VAST_", "DAYFLY_BOOT") if text in env] == []


def test_an_instance_that_may_not_destroy_itself_stops_and_a_restart_runs_no_job(cloud, rehearse):
    cloud.instance_keys_destroy = False
    run = rehearse(run="echo training")
    run.launch()
    instance = cloud.only()
    wait_for(lambda: instance.intended_status == "stopped")
    assert cloud.meter.billing() == [str(instance.id)]  # its disk

    cloud.instance_keys_destroy = True
    cloud.server.fault("DELETE", "/instances/", 429, "API requests too frequent")
    cloud.start(instance)
    wait_for(lambda: cloud.meter.billing() == [])

    assert "was restarted" in instance.guests[1].console()
    assert (run.watch().status, run.log().count("training")) == ("succeeded", 1)


def test_a_container_that_dies_in_the_job_is_restarted_only_to_end_its_bill(cloud, rehearse):
    run = rehearse(run="echo training; sleep 1000", limits={"attempts": 1})
    run.launch()
    wait_for(lambda: "training" in run.log())
    cloud.crash(cloud.only())
    wait_for(lambda: cloud.meter.billing() == [])
    assert (run.watch().reason, run.log().count("training")) == ("machine_lost", 1)


@pytest.fixture
def rsync(cloud, booter, tmp_path):
    """Vast's copy. Like rsync it goes by name, and it pauses before the outputs."""
    (bay := tmp_path / "bay").mkdir()
    booter.nspawn_options.append(f"--bind-ro={bay}:/mnt/bay")

    def copy(source, source_path, destination, path):
        shutil.copytree(source.guests[-1].machine / f"disk{source_path}", bay / "files", symlinks=True)
        names = sorted(entry.name for entry in (bay / "files").iterdir())

        def send():
            guest = destination.guests[-1]
            wait_for(lambda: (guest.machine / "disk/var/lib/dayfly-helper/started").exists())
            for name in names:
                if name == "output":
                    wait_for(lambda: (guest.machine / "disk/var/lib/dayfly-helper/copied").exists())
                guest.run(f"mkdir -p {path}; cp -a /mnt/bay/files/{name} {path}")

        threading.Thread(target=send, daemon=True).start()

    cloud.on_copy = copy


@pytest.mark.usefixtures("rsync")
def test_outputs_that_could_not_be_stored_are_kept_and_recovered_with_new_keys(
    cloud, rehearse, minio, bucket, monkeypatch, agent_timeouts
):
    agent_timeouts(failing_upload=2)
    revoke = kept_containers.new_machine_keys(minio, bucket, monkeypatch)
    run = rehearse(run=kept_containers.JOB, market="spot")
    kept_containers.finish_cut_off(run, lambda: cloud.only().guests[-1], revoke)
    wait_for(lambda: cloud.only().intended_status == "stopped")
    kept_containers.assert_kept(cloud, run.watch())

    cloud.only().ask["rented"] = True  # by someone else
    kept_containers.new_machine_keys(minio, bucket, monkeypatch)
    kept_containers.assert_recovered(cloud, run, run.recover())


def test_an_instance_outbid_in_its_upload_stops_again_if_its_bid_wins(
    cloud, rehearse, minio, bucket, monkeypatch
):
    revoke = kept_containers.new_machine_keys(minio, bucket, monkeypatch)
    run = rehearse(run=kept_containers.JOB, market="spot")
    kept_containers.finish_cut_off(run, lambda: cloud.only().guests[-1], revoke)
    wait_for(lambda: cloud.only().body["label"].endswith(":saving"))
    cloud.outbid(cloud.only())
    cloud.start(cloud.only())
    wait_for(lambda: cloud.only().actual_status != "running")
    kept_containers.assert_kept(cloud, run.watch())


def test_an_instance_that_the_launcher_kept_does_not_destroy_itself_if_it_is_started(cloud, rehearse):
    run = rehearse(run="echo training; sleep 1000")
    run.launch()
    wait_for(lambda: "training" in run.log())
    cloud.stop(instance := cloud.only())
    kept_containers.assert_kept(cloud, run.watch())
    cloud.start(instance)
    wait_for(lambda: instance.actual_status != "running")
    assert list(cloud.live) == [instance.id]


def test_a_held_machine_takes_a_command_and_a_retry(cloud, rehearse):
    fix_in_place.check(rehearse(**fix_in_place.JOB), cloud.meter.billing)
