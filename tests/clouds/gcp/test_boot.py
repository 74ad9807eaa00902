"""Machines that really boot. No launcher watches them until they have ended their own bill."""

import math

import pytest

from dayfly.components.gcp import machine
from dayfly.plan.receipt import exit_code
from tests.clouds import fix_in_place
from tests.clouds.gcp.emulator.discovery import error_body
from tests.clouds.gcp.jobs import DEEP_LEARNING, assert_settled, job
from tests.clouds.gcp.plugin import Google
from tests.harness import Rehearsal, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def launch(booter, cloud):
    def launch(**changes):
        run = Rehearsal(job(**changes), lambda: Google(cloud))
        receipt = run.launch()
        assert cloud.compute.created, (run.heard.notes, receipt.model_dump_json())
        return run, cloud.compute.created[-1]

    return launch


def finish(cloud, run):
    wait_for(lambda: not cloud.meter.billing())
    receipt = run.watch()
    assert_settled(cloud, receipt)
    return receipt


def test_a_failed_job_keeps_its_outputs_and_deletes_its_machine(booter, cloud, launch):
    script = 'echo half > "$DAYFLY_OUTPUT_DIR/result"; exit 7'
    run, _ = launch(run=script, options={"host_image": DEEP_LEARNING})
    receipt = finish(cloud, run)
    assert (exit_code(receipt), receipt.reason, receipt.exit_code) == (1, "job_failed", 7)
    assert [artifact.path for artifact in receipt.artifacts] == ["result"]


def test_a_failed_install_deletes_the_machine(booter, cloud, launch):
    booter.env["DAYFLY_AGENT_PYTHON"] = "/bin/false"
    receipt = finish(cloud, launch()[0])
    assert (exit_code(receipt), receipt.reason) == (1, "setup_failed")


def test_the_machine_ends_an_endless_job_before_google_has_to(booter, cloud, launch):
    run, _ = launch(run="sleep 9999", limits={"duration": "20s"})
    receipt = finish(cloud, run)
    assert (exit_code(receipt), receipt.reason) == (4, "max_run_duration_reached")
    assert not any(
        "deferred" in operation["operationType"] for operation in cloud.compute.operations.values()
    )


def test_the_machine_waits_for_rights_that_arrive_late(booter, cloud, launch):
    cloud.iam.grant_delay = math.inf
    run, _ = launch(run="echo trained")
    wait_for(lambda: any(request.status == 403 for request in cloud.gcs.requests))
    cloud.api.fault("DELETE", "/instances/", 403, error_body(403, "forbidden", "Not yet"))
    cloud.iam.grant_delay = 0
    assert finish(cloud, run).status == "succeeded"


def test_a_machine_that_may_not_delete_itself_powers_off_and_destroy_takes_its_disk(
    booter, cloud, launch, monkeypatch
):
    monkeypatch.setattr(machine, "PATIENCE_SECONDS", 1)
    run, vm = launch()
    cloud.iam.forget(vm.path)  # as if the launcher had died before the grant
    wait_for(lambda: vm.status == "TERMINATED")
    assert cloud.meter.billing() == [vm.disk_path]
    receipt = run.destroy()
    assert receipt.status == "succeeded"
    assert_settled(cloud, receipt)


def test_a_spot_notice_saves_the_checkpoint_for_the_next_attempt(booter, cloud, launch):
    script = """
        if [ "$DAYFLY_ATTEMPT" = 2 ]; then exec cp "$DAYFLY_CHECKPOINT_DIR/step" "$DAYFLY_OUTPUT_DIR"; fi
        trap 'echo 41 > "$DAYFLY_CHECKPOINT_DIR/step"; exit 1' TERM
        echo training
        sleep 999 & wait
    """
    cloud.storage.hides_missing = True
    run, vm = launch(run=script, market="spot")
    wait_for(lambda: "training" in run.log())
    vm.preempt()
    wait_for(lambda: not cloud.meter.billing())
    run.launch()
    receipt = finish(cloud, run)
    assert (receipt.status, receipt.attempts[0].reason) == ("succeeded", "provider_reclaimed")
    stored = cloud.storage.buckets["records"].objects[receipt.artifacts[0].url.removeprefix("gs://records/")]
    assert stored.data == b"41\n"


def test_inputs_are_staged_to_the_local_ssds(booter, cloud, launch):
    """The guest has no block devices, so the programs that would format them only note their arguments."""
    for program in ("mdadm", "mkfs.ext4", "mount"):
        real = 'case $1 in /dev/md/*) ;; *) exec /bin/mount "$@"; esac\n' * (program == "mount")
        booter.files[f"/usr/local/sbin/{program}"] = (
            f'#!/bin/sh\n{real}echo {program} "$@" >>/var/log/disks\n'
        )
    names = " ".join(f"google-local-nvme-ssd-{name}" for name in ("0", "1", "1-part1"))
    booter.files["/etc/tmpfiles.d/ssd.conf"] = "".join(
        f"f /dev/disk/by-id/{name}\n" for name in names.split()
    )
    cloud.storage.add_bucket("sets", {"text/a": b"the input\n"})
    script = 'realpath "$DAYFLY_INPUT_DIR"; cat "$DAYFLY_INPUT_DIR/data/a" /var/log/disks'
    run, _ = launch(gpu="H100", market="spot", run=script, inputs={"data": "gs://sets/text"})
    assert finish(cloud, run).status == "succeeded", run.log()
    for expected in ("/mnt/dayfly-scratch/", "the input", "--raid-devices=2 ", "mount /dev/md/dayfly"):
        assert expected in run.log()


def test_a_held_machine_takes_a_command_and_a_retry(booter, cloud, launch):
    fix_in_place.check(launch(**fix_in_place.JOB)[0], cloud.meter.billing)
