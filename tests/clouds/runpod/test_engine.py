"""The real command and the real engine, with a network volume as the store."""

import json
import math
import os
from decimal import Decimal

import pytest

from tests.harness import dayfly

pytestmark = [pytest.mark.engine, pytest.mark.slow]
SCRIPT = """
echo "using $HF_TOKEN"
cp "$DAYFLY_INPUT_DIR/data/rows" "$DAYFLY_OUTPUT_DIR/rows #1"
head -c 9000000 /dev/zero >"$DAYFLY_OUTPUT_DIR/model"
mkdir "$DAYFLY_CHECKPOINT_DIR/step-1" && echo weights >"$DAYFLY_CHECKPOINT_DIR/step-1/w"
"""


@pytest.fixture
def job(job, volumes, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_the-secret-value")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/rows").write_text("1,2")
    volumes.largest_put = 8_500_000
    more = {"storage": volumes.new_volume(), "inputs": {"data": str(tmp_path / "data")}}
    return job | more | {"run": SCRIPT, "secrets": ["HF_TOKEN"]}


def test_a_pod_trains_stores_on_a_volume_and_removes_itself(cloud, booter, volumes, job, workdir, home):
    cloud.booter, cloud.sold_out = booter, {"EU-RO-1"}
    (file := workdir / "job.json").write_text(json.dumps(job))
    assert "opens every volume" in " ".join(dayfly("preview", file).stdout.split())

    done = dayfly("run", file, "--yes", "--json", "--output", workdir / "out")

    receipt, pod = done.json, cloud.only()
    assert (receipt["status"], receipt["leftovers"]) == ("succeeded", [])
    assert [(a["region"], a["instance_id"]) for a in receipt["attempts"]] == [("US-KS-2", pod.id)]
    assert ((workdir / "out/rows #1").read_text(), (workdir / "out/model").stat().st_size) == ("1,2", 9000000)
    assert (cloud.contents(), cloud.meter.billing(), pod.starts) == ([], [], 1)
    # The launcher cannot see the second in which a pod deleted itself.
    assert abs(Decimal(receipt["cost"]["total_usd"]) - cloud.meter.total()) <= Decimal("4.4") / 3600 * 15
    assert "using " in done.stderr and "hf_the-secret-value" not in done.stderr
    kept = "".join(path.read_text(errors="replace") for path in home.rglob("*") if path.is_file())
    private = [
        cloud.key,
        os.environ["DAYFLY_MACHINE_S3_SECRET_ACCESS_KEY"],
        pod.request["env"]["DAYFLY_BOOT_0"],
    ]
    assert [text for text in private if text[:60] in kept] == []
    assert {request.status for request in volumes.requests} <= {200, 204, 206, 400}


def test_another_provider_keeps_its_record_on_a_volume(job, workdir):
    del job["gpu"]
    (file := workdir / "job.json").write_text(json.dumps(job | {"provider": "local"}))
    receipt = dayfly("run", file, "--yes", "--json").json
    assert [artifact["path"] for artifact in receipt["artifacts"]] == ["model", "rows #1"]
    dayfly("rm", receipt["run_id"], "--yes")
    listed = dayfly("ls")
    assert receipt["run_id"] not in listed.stdout + listed.stderr


def test_an_errors_code_crosses_the_engine_unseen(cloud, job, workdir):
    cloud.fault("POST", "/pods$", 402, "Insufficient balance", times=math.inf)
    (file := workdir / "job.json").write_text(json.dumps(job | {"regions": ["EU-RO-1"]}))
    done = dayfly("run", file, "--yes", "--json", "--debug", expect=3)
    assert done.json["reason"] == "quota_exceeded"
    assert "Insufficient balance" in done.stderr and "dayfly-code" not in done.stdout + done.stderr
