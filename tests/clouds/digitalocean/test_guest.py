"""Droplets that really boot, with nobody watching: each must end its own bill, or say that it cannot."""

import math

import pytest

from dayfly.plan.receipt import exit_code
from tests.clouds import fix_in_place
from tests.clouds.digitalocean.disks import DF
from tests.clouds.digitalocean.keys import new_public_key
from tests.clouds.rig.mirror import Registry
from tests.harness import wait_for

pytestmark = pytest.mark.slow
DOWNLOAD = "mkdir -p ~/.cache/huggingface; echo weights >~/.cache/huggingface/model"
# An image whose Docker is running before our script, and which has already pulled something.
RUNNING_DOCKER = {
    "/etc/systemd/system/docker.service": (
        "[Unit]\nBefore=cloud-final.service\n[Service]\nType=oneshot\nRemainAfterExit=yes\n"
        "ExecStart=sh -c 'echo start >>/var/lib/docker/log'\n"
        "ExecStop=sh -c 'echo stop >>/var/lib/docker/log'\n"
    ),
    "/etc/systemd/system/multi-user.target.d/docker.conf": "[Unit]\nWants=docker.service\n",
    "/var/lib/docker/log": "",
    "/var/lib/containerd/layer": "pulled",
}


@pytest.fixture
def cloud(cloud, booter):
    cloud.booter = booter
    return cloud


def ends_its_own_bill(cloud, run):
    run.launch()
    wait_for(lambda: not cloud.droplets.live)
    with cloud.api.lock:  # waits for the call to delete the volume too
        deletes = cloud.server.seen("DELETE", f"/droplets/{cloud.droplets.only().id}")
    assert {request.headers["Authorization"] for request in deletes} == {f"Bearer {cloud.machine_token}"}


def test_a_failed_job_stores_its_outputs_and_outlasts_an_api_outage(cloud, rehearse):
    cloud.booter.amd()
    run = rehearse(
        {"ssh_public_key": (key := new_public_key()), "ssh_cidr": "198.51.100.7/32"},
        gpu="MI325X",
        run='cp /root/.ssh/authorized_keys "$DAYFLY_OUTPUT_DIR"; env; exit 7',
    )
    outage = cloud.fault("DELETE", r"/droplets/\d\d+", 503, times=2)
    ends_its_own_bill(cloud, run)
    assert (outage.hits, cloud.meter.billing()) == (2, [])
    receipt, guest = run.watch(), cloud.booter.guests[0]
    assert (receipt.reason, receipt.exit_code, exit_code(receipt), cloud.contents()) == (
        "job_failed",
        7,
        1,
        {},
    )
    assert [artifact.path for artifact in receipt.artifacts] == ["authorized_keys"]
    assert key in guest.read("/root/.ssh/authorized_keys").decode()
    assert "DAYFLY_RUN_ID" in run.log()
    assert cloud.machine_token not in run.log() + guest.console()


def test_a_failed_install_ends_the_bill(cloud, rehearse, monkeypatch):
    del cloud.booter.env["DAYFLY_AGENT_PYTHON"]
    cloud.server.route("GET", "/uv.tar.gz", lambda request: (404, b""))
    monkeypatch.setenv("DAYFLY_UV_URL", f"{cloud.url}/uv.tar.gz")
    run = rehearse()
    ends_its_own_bill(cloud, run)
    assert "could not install uv" in cloud.booter.guests[0].console()
    assert (run.watch().reason, cloud.contents()) == ("setup_failed", {})


def test_the_deadline_ends_a_droplet_whose_agent_hangs(cloud, rehearse):
    cloud.booter.files["/usr/local/bin/hang"] = "#!/bin/sh\nexec sleep infinity\n"
    cloud.booter.env["DAYFLY_AGENT_PYTHON"] = "/usr/local/bin/hang"
    ends_its_own_bill(cloud, rehearse(limits={"duration": "1s"}))
    assert "the deadline has passed" in cloud.booter.guests[0].console()


def test_the_job_runs_on_the_volume_and_the_gpu_goes_even_if_the_volume_cannot(cloud, rehearse):
    script = 'echo trained >"$DAYFLY_OUTPUT_DIR/model"; touch "$DAYFLY_SCRATCH_DIR/big"'
    cloud.booter.files["/usr/local/bin/df"] = DF % {"boot": 500, "nvme": 500, "volume": 1000}
    run = rehearse(disk="1TB", run=script)
    cloud.fault("DELETE", r"/droplets/\d\d+/destroy_with", 403, times=math.inf)
    ends_its_own_bill(cloud, run)
    volume = cloud.volumes.disks.folder(run.request.name)
    assert (volume / "output/model").read_text() == "trained\n"
    assert (volume / "scratch/big").exists()  # the local disk is the smaller one
    assert len(cloud.meter.billing()) == 1
    assert (run.watch().status, cloud.contents()) == ("succeeded", {})


def test_caches_and_a_running_docker_move_to_a_volume_that_is_the_largest_disk(cloud, rehearse):
    cloud.booter.files |= RUNNING_DOCKER
    cloud.booter.files["/usr/local/bin/df"] = DF % {"boot": 500, "nvme": 500, "volume": 2000}
    run = rehearse(disk="2TB", run=f"{DOWNLOAD}; systemctl is-active docker")
    ends_its_own_bill(cloud, run)
    moved = cloud.volumes.disks.folder(run.request.name) / "dayfly-moved"
    assert (moved / "root/.cache/huggingface/model").read_text() == "weights\n"
    assert (moved / "var/lib/containerd/layer").read_text() == "pulled"
    assert (moved / "var/lib/docker/log").read_text().split() == ["start", "stop", "start"]
    receipt = run.watch()
    assert (receipt.status, receipt.artifacts, receipt.snapshots) == ("succeeded", (), ())


@pytest.mark.parametrize(("boot", "folder"), [(720, "/srv/nvme/dayfly-moved"), (2046, "")])
def test_caches_stay_off_the_volume_where_a_local_disk_is_large_enough(cloud, rehearse, boot, folder):
    cloud.booter.files["/usr/local/bin/df"] = DF % {"boot": boot, "nvme": 5000, "volume": 2000}
    ends_its_own_bill(cloud, rehearse(disk="2TB", run=DOWNLOAD))
    assert cloud.booter.guests[0].read(f"{folder}/root/.cache/huggingface/model") == b"weights\n"


def test_what_a_container_writes_lands_on_the_large_disk(cloud, rehearse, monkeypatch):
    cloud.booter.amd()
    cloud.booter.allow_docker()
    cloud.booter.files["/usr/local/bin/df"] = DF % {"boot": 720, "nvme": 720, "volume": 2000}
    with Registry() as registry:
        monkeypatch.setenv("DOCKER_AUTH_CONFIG", registry.auth_config)
        image = {"image": registry.image, "secrets": ["DOCKER_AUTH_CONFIG"]}
        run = rehearse(gpu="MI325X", disk="2TB", run="echo weights >/downloaded", **image)
        ends_its_own_bill(cloud, run)
    assert run.watch().status == "succeeded"
    assert list(cloud.volumes.disks.folder(run.request.name).glob("*/var/lib/docker/vfs/dir/*/downloaded"))


def test_a_volume_that_does_not_mount_ends_the_bill(cloud, rehearse):
    cloud.booter.files["/usr/local/sbin/mount"] = "#!/bin/sh\n"
    ends_its_own_bill(cloud, rehearse(disk="1TB"))
    assert "could not prepare the machine" in cloud.booter.guests[0].console()


def test_without_a_token_it_powers_off_and_bills_until_watched(cloud, rehearse, workdir, monkeypatch):
    monkeypatch.delenv("DAYFLY_MACHINE_DIGITALOCEAN_TOKEN")
    (workdir / "rows.txt").write_text("one\n")
    run = rehearse(inputs={"data": "rows.txt"}, run='cat "$DAYFLY_INPUT_DIR/data"')
    run.launch()
    wait_for(lambda: cloud.droplets.only().status == "off")
    assert len(cloud.meter.billing()) == 2
    guest = cloud.booter.guests[0]
    assert "-L DOSCRATCH" in guest.read("/var/log/mounts").decode()
    assert guest.read("/srv/nvme/dayfly-inputs/data") == b"one\n"
    assert (run.watch().status, cloud.contents()) == ("succeeded", {})


def test_with_a_revoked_token_it_powers_off(cloud, rehearse):
    run = rehearse()
    cloud.fault("DELETE", r"/droplets/\d\d+", 401, "Unable to authenticate you", times=2)
    run.launch()
    wait_for(lambda: cloud.droplets.only().status == "off")
    assert "answered the delete with 401" in cloud.booter.guests[0].console()


def test_a_held_machine_takes_a_command_and_a_retry(cloud, rehearse):
    fix_in_place.check(rehearse(**fix_in_place.JOB), cloud.meter.billing)
