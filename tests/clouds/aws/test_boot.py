"""Machines that boot their real user data. The engine tests run the real command and the real Pulumi."""

import base64
import json
import os
import re
import signal
import threading
from datetime import datetime
from decimal import Decimal

import psutil
import pytest

from dayfly.components.aws import TrainingMachine
from dayfly.plan.receipt import exit_code
from tests.clouds import fix_in_place
from tests.clouds.aws.plugin import AwsPlugin
from tests.clouds.kit.inprocess import Stack
from tests.clouds.kit.plugin import on_path
from tests.clouds.rig.lint import check_user_data
from tests.harness import dayfly, start_dayfly, wait_for

SAVES_ON_SIGTERM = (
    "trap 'echo saved > $DAYFLY_OUTPUT_DIR/last; exit' TERM; echo training; while true; do sleep 0.2; done"
)


@pytest.fixture(autouse=True)
def really_boots(aws, booter):
    aws.booter = booter


@pytest.fixture
def job_file(aws, job, workdir, tmp_path):
    def write(**changes):
        (workdir / "job.json").write_text(json.dumps(job | changes))
        return workdir / "job.json"

    with on_path(lambda: AwsPlugin(aws), tmp_path / "plugins"):
        yield write


def ends_its_own_bill(aws):
    aws.vms[-1].guest.wait()
    return aws.meter.billing() == [] and aws.seen("TerminateInstances") == []


def agrees_with_meter(aws, total_usd, hourly_usd):
    """A guest prints its time before it powers off, which takes a while on a busy computer."""
    return abs(Decimal(total_usd) - aws.meter.total()) <= Decimal(hourly_usd) * 15 / 3600


@pytest.mark.engine
@pytest.mark.slow
def test_run_fails_over_trains_and_leaves_artifacts_a_true_receipt_and_an_empty_account(
    aws, job_file, tmp_path, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", secret := "hf_do-not-show-this")
    aws.sold_out = lambda region, type, spot: region == "us-east-1"
    data = aws.minio.new_bucket()
    aws.minio.client().put_object(Bucket=data, Key="set/rows", Body=b"3 rows")
    file = job_file(
        inputs={"data": f"s3://{data}/set"},
        secrets=["HF_TOKEN"],
        run='echo "token $HF_TOKEN"; cp "$DAYFLY_INPUT_DIR/data/rows" "$DAYFLY_OUTPUT_DIR/model"',
    )

    done = dayfly("run", file, "--yes", "--json", "--output", tmp_path / "out")

    (vm,), (attempt,), cost = aws.vms, done.json["attempts"], done.json["cost"]
    assert (done.json["status"], attempt["instance_id"], attempt["region"]) == (
        "succeeded",
        vm.id,
        "us-east-2",
    )
    assert (tmp_path / "out/model").read_bytes() == b"3 rows"
    assert (aws.contents(), aws.meter.billing(), aws.denied) == ([], [], [])
    assert agrees_with_meter(aws, cost["total_usd"], cost["hourly_usd"])
    assert "token " in done.stderr
    seen = [done.stdout, done.stderr, vm.guest.console(), *check_user_data(vm.user_data)]
    assert not any(text in "".join(seen) for text in (secret, os.environ["AWS_SECRET_ACCESS_KEY"]))


@pytest.mark.engine
@pytest.mark.slow
def test_a_launcher_killed_inside_the_create_leaves_a_machine_that_saves_and_ends_its_own_bill(
    aws, job, job_file, home, monkeypatch
):
    created, killed = threading.Event(), threading.Event()

    def hang(plugin, id):
        created.set()
        killed.wait()
        raise TimeoutError

    monkeypatch.setattr(AwsPlugin, "instance", hang)
    file = job_file(run=SAVES_ON_SIGTERM, limits={"duration": "80s"})
    with start_dayfly("run", file, "--yes", "--stack", "orphan") as launcher:
        wait_for(lambda: created.is_set() or launcher.poll() is not None)
        assert created.is_set(), launcher.stderr.read()
        engines = {os.getpgid(child.pid) for child in psutil.Process(launcher.pid).children(recursive=True)}
        for group in (launcher.pid, *engines - {launcher.pid}):
            os.killpg(group, signal.SIGKILL)
        killed.set()

    assert ends_its_own_bill(aws)
    (vm,) = aws.vms
    state = b"".join(file.read_bytes() for file in (home / "state").rglob("*") if file.is_file())
    assert b"aws:ec2/instance:Instance" in state and vm.id.encode() not in state
    packed = max(vm.user_data.split(b'"'), key=len)
    assert packed[:200] not in state and base64.b64encode(vm.user_data)[:200] not in state

    receipt = dayfly("watch", "orphan", "--storage", job["storage"]["url"], "--json", expect=4).json
    assert (receipt["reason"], receipt["attempts"][0]["instance_id"]) == ("max_run_duration_reached", vm.id)
    assert [artifact["path"] for artifact in receipt["artifacts"]] == ["last"]
    off_at = int(re.search(r"dayfly powers off at (\d+)", vm.guest.console())[1])
    assert datetime.fromisoformat(receipt["attempts"][0]["ended_at"]).timestamp() >= off_at
    assert agrees_with_meter(aws, receipt["cost"]["total_usd"], receipt["cost"]["hourly_usd"])
    assert aws.contents() == []


@pytest.mark.engine
@pytest.mark.slow
def test_setup_makes_one_bucket_however_often_it_runs(aws, job_file):
    first, second = (dayfly("setup", "aws", "--region", "eu-north-1", "--yes", "--json").json for _ in "12")
    assert first == second and first["region"] == "eu-north-1"
    assert [call.request.path for call in aws.seen("PUT")] == [first["url"].removeprefix("s3:/")]


@pytest.mark.slow
def test_inputs_are_staged_on_the_instances_nvme_disk(aws, rehearse, booter, tmp_path):
    booter.nspawn_options.append("--tmpfs=/opt/dlami/nvme")
    (tmp_path / "rows").write_text("3 rows")
    run = rehearse(inputs={"rows": str(tmp_path / "rows")}, run='df --output=target "$DAYFLY_INPUT_DIR/rows"')
    assert run.watch().status == "succeeded"
    assert "/opt/dlami/nvme" in run.log().splitlines()


def test_a_failed_job_keeps_its_outputs_and_ends_its_own_bill(aws, rehearse):
    run = rehearse(run="echo half > $DAYFLY_OUTPUT_DIR/partial; exit 3")
    run.engine.up()  # `launch` would itself tear down a job that had already ended
    assert ends_its_own_bill(aws)
    receipt = run.watch()
    assert (receipt.reason, receipt.exit_code, exit_code(receipt)) == ("job_failed", 3, 1)
    assert ([artifact.path for artifact in receipt.artifacts], aws.contents()) == (["partial"], [])


@pytest.mark.slow
def test_a_failed_install_ends_its_own_bill_and_the_receipt_says_why(
    aws, rehearse, booter, mirror, monkeypatch
):
    booter.cold(mirror, monkeypatch)
    monkeypatch.setenv("DAYFLY_UV_SHA256", "0" * 64)
    run = rehearse()
    run.launch()
    assert ends_its_own_bill(aws)
    receipt = run.watch()
    assert receipt.reason == "setup_failed" and "could not install uv" in receipt.detail
    assert agrees_with_meter(aws, receipt.cost.total_usd, receipt.cost.hourly_usd)
    assert aws.contents() == []


@pytest.mark.slow
def test_a_spot_notice_lets_the_job_save_and_the_next_machine_resumes(aws, rehearse):
    script = """
        if [ "$DAYFLY_RESUMED" ]; then mv step "$DAYFLY_OUTPUT_DIR"; exit; fi
        trap 'echo 7 >step; exit' TERM
        echo training
        while true; do sleep 0.2; done
    """
    run = rehearse(market="spot", run=script)
    run.launch()
    imds = aws.vms[0].imds
    wait_for(lambda: "training" in run.log() and imds.seen("GET", "instance-action"))
    assert run.status().status == "running"
    imds.announce_reclaim()
    assert ends_its_own_bill(aws)
    receipt = run.watch()
    assert [attempt.reason for attempt in receipt.attempts] == ["provider_reclaimed", None]
    assert (receipt.status, [artifact.path for artifact in receipt.artifacts]) == ("succeeded", ["step"])
    assert aws.contents() == []


@pytest.mark.slow
def test_a_training_machine_whose_script_hangs_ends_its_own_bill_at_its_deadline(aws, workdir):
    args = {"gpu": "L4", "regions": "us-east-1", "script": "echo I am $(id -un); sleep 600", "duration": "5s"}
    stack = Stack(lambda: AwsPlugin(aws))
    stack.up(lambda: TrainingMachine("box", args))
    assert ends_its_own_bill(aws)
    assert re.search("I am root.*the deadline has passed", aws.vms[0].guest.console(), re.DOTALL)
    check_user_data(aws.vms[0].user_data)
    stack.destroy()
    assert aws.contents() == []


@pytest.mark.slow
def test_a_held_machine_takes_a_command_and_a_retry(aws, rehearse):
    fix_in_place.check(rehearse(**fix_in_place.JOB), aws.meter.billing)
