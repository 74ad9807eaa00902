"""The smoke test on AWS, with the parts that are the same on every cloud."""

import signal
import subprocess

import pytest

from tests.clouds import kept_disks, smoke
from tests.clouds.aws.plugin import AwsPlugin
from tests.clouds.kit.plugin import on_path
from tests.clouds.rig.mirror import Registry
from tests.harness import wait_for

pytestmark = [pytest.mark.engine, pytest.mark.slow]
# Like NVIDIA's toolkit, it puts the driver's programs into the container.
NVIDIA_HOOK = """#!/usr/bin/python3
import json, pathlib, sys
config = json.loads(pathlib.Path(json.load(sys.stdin)["bundle"], "config.json").read_text())
program = pathlib.Path(config["root"]["path"], "usr/bin/nvidia-smi")
program.write_text("#!/usr/bin/bash\\necho GPU 0: NVIDIA H200")
program.chmod(0o755)
"""


@pytest.fixture(autouse=True)
def plugin(aws, tmp_path):
    with on_path(lambda: AwsPlugin(aws), tmp_path / "plugins"):
        yield


def test_it_passes_and_leaves_an_empty_account(aws, job, booter, tmp_path):
    aws.booter = booter
    kept_disks.fit(booter, aws, tmp_path / "bay")
    report = smoke.run("aws", job)
    smoke.assert_passed(report, "aws", aws)
    assert "the machine cannot write outside its run's record" in report.marked("ok")
    assert aws.contents() == []


def test_an_image_and_the_quickstart_run_and_a_recipe_on_the_cpu_is_a_failure(aws, job, booter, monkeypatch):
    aws.booter = booter
    smoke.with_the_model(booter)
    booter.allow_docker()
    booter.files["/usr/bin/nvidia-container-runtime-hook"] = NVIDIA_HOOK
    with Registry() as registry:
        monkeypatch.setenv("DOCKER_AUTH_CONFIG", registry.auth_config)
        flags = ["--image", registry.image, "--set", "secrets=[DOCKER_AUTH_CONFIG, SMOKE_SECRET]"]
        report = smoke.run("aws", job, *flags, parts=("image", "quickstart"))
    assert (report.marked("FAIL"), report.code) == ({"the recipe runs on the GPU"}, 1)
    assert {"a job in an `image` sees the GPU", "its held-out loss falls"} <= report.marked("ok")
    assert aws.contents() == []


def test_an_interrupt_removes_the_machine_and_still_gives_a_report(aws, job):
    with subprocess.Popen(smoke.command("aws", job), stdout=subprocess.PIPE, text=True) as process:
        wait_for(aws.meter.billing)
        process.send_signal(signal.SIGTERM)
        report = smoke.Report(process.communicate()[0], process.returncode)
    assert (report.marked("FAIL"), report.code) == ({"the test ran to its end"}, 1)
    assert "nothing is left" in report.marked("ok") and aws.contents() == []


def test_a_refusal_is_reported_without_the_accounts_names(aws, job):
    aws.launcher_policy = {"Version": "2012-10-17", "Statement": []}
    report = smoke.run("aws", job)
    assert report.code == 1 and "the test ran to its end" in report.marked("FAIL")
    assert "123456789012" not in report.text and job["storage"]["url"].split("/")[2] not in report.text
    assert aws.meter.total() == 0
