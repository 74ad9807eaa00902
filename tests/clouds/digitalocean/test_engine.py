"""The real command and the real engine, with Droplets that really boot."""

import json
import os
import signal
import subprocess
from decimal import Decimal

import pytest

from tests.clouds.kit.guests import NoBoot
from tests.clouds.kit.plugin import on_path
from tests.harness import dayfly, start_dayfly, wait_for

pytestmark = [pytest.mark.engine, pytest.mark.slow]
# The launcher cannot see the second in which a Droplet deleted itself.
TOLERANCE = Decimal("4.41") / 3600 * 15


@pytest.fixture
def cloud(cloud, booter, tmp_path):
    cloud.booter = booter
    with on_path(cloud.plugin, tmp_path / "plugins"):
        yield cloud


def write(workdir, job):
    (workdir / "job.json").write_text(json.dumps(job))
    return workdir / "job.json"


def test_from_an_empty_account_to_artifacts_and_an_empty_account(cloud, job, workdir, monkeypatch):
    dayfly("setup", "digitalocean", "--yes")
    (bucket,) = cloud.buckets
    key = cloud.spaces_keys.issue("machines", [{"bucket": bucket, "permission": "readwrite"}])
    monkeypatch.setenv("DAYFLY_MACHINE_S3_ACCESS_KEY_ID", key["access_key"])
    monkeypatch.setenv("DAYFLY_MACHINE_S3_SECRET_ACCESS_KEY", key["secret_key"])
    monkeypatch.setenv("HF_TOKEN", "hf_the-secret-value")
    cloud.droplets.sold_out = {("gpu-h100x1-80gb", "ams3")}
    del job["storage"]
    script = 'echo "using $HF_TOKEN"; echo "$DAYFLY_GPU_COUNT" >"$DAYFLY_OUTPUT_DIR/gpus.txt"'
    file = write(workdir, job | {"run": script, "secrets": ["HF_TOKEN"]})
    dayfly("check", file)

    done = dayfly("run", file, "--yes", "--json", "--output", workdir / "out")

    receipt = done.json
    assert (receipt["status"], receipt["leftovers"]) == ("succeeded", [])
    assert [(a["region"], a["instance_id"]) for a in receipt["attempts"]] == [
        ("nyc2", str(cloud.droplets.only().id))
    ]
    assert receipt["artifacts"][0]["url"].startswith(f"s3://{bucket}/")
    assert (workdir / "out/gpus.txt").read_text() == "1\n"
    assert (cloud.contents(), cloud.meter.billing()) == ({}, [])
    assert abs(Decimal(receipt["cost"]["total_usd"]) - cloud.meter.total()) <= TOLERANCE
    assert "using " in done.stderr
    assert "hf_the-secret-value" not in done.stderr


def test_a_droplet_outlives_its_launcher_only_until_the_deadline(cloud, job, workdir, home):
    script = 'echo partial >"$DAYFLY_OUTPUT_DIR/model"; sleep 3600'
    file = write(workdir, job | {"run": script, "limits": {"duration": "100s"}})
    launcher = start_dayfly("run", file, "--yes", "--stack", "orphan")
    wait_for(lambda: cloud.droplets.ever or launcher.poll() is not None)
    os.killpg(launcher.pid, signal.SIGKILL)
    launcher.communicate()
    user_data = cloud.droplets.only().user_data

    wait_for(lambda: cloud.meter.billing() == [], seconds=300)

    (delete,) = cloud.server.seen("DELETE", f"/droplets/{cloud.droplets.only().id}")
    assert delete.headers["Authorization"] == f"Bearer {cloud.machine_token}"
    state = "".join(path.read_text(errors="replace") for path in home.rglob("*.json"))
    assert "digitalocean:index/firewall:Firewall" in state
    private = [cloud.token, cloud.machine_token, max(user_data.split(), key=len)[:60]]
    assert [text for text in private if text in state] == []
    receipt = dayfly("watch", "orphan", "--json", expect=4).json
    assert (receipt["reason"], receipt["leftovers"]) == ("max_run_duration_reached", [])
    assert [artifact["path"] for artifact in receipt["artifacts"]] == ["model"]
    assert cloud.contents() == {}
    assert abs(Decimal(receipt["cost"]["total_usd"]) - cloud.meter.total()) <= TOLERANCE


def test_plain_pulumi_changes_nothing_twice_and_destroys_a_droplet_that_is_gone(
    cloud, job, workdir, tmp_path
):
    cloud.booter = NoBoot()
    dayfly("init", workdir)
    (tmp_path / "code").mkdir()
    write(workdir, job | {"disk": "1TB", "workdir": str(tmp_path / "code")})
    env = os.environ | {"PULUMI_BACKEND_URL": tmp_path.as_uri(), "PULUMI_CONFIG_PASSPHRASE": "test"}

    def pulumi(*arguments):
        done = subprocess.run(["pulumi", *arguments], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    pulumi("stack", "init", "plain")
    pulumi("up", "--yes", "--skip-preview", "--config", "job=job.json", "--config", "wait=false")
    pulumi("up", "--yes", "--skip-preview")
    assert (
        sum(1 for request in cloud.server.seen("POST") if request.json()) == 5
    )  # the empty ones try the token
    cloud.droplets.destroy(cloud.droplets.only())
    pulumi("destroy", "--yes", "--skip-preview")
    assert (cloud.contents(), cloud.meter.billing()) == ({}, [])
