"""`image:` under Debian's Docker, which the boot installs in the guest. The GPUs are stand-ins."""

import json

import pytest

from dayfly.record.mailbox import Exec
from dayfly.stacks.commands.requests import replies
from dayfly.stacks.reporter import Reporter
from tests import tools
from tests.clouds.rig.launch import Launch
from tests.clouds.rig.mirror import Registry
from tests.harness import executed, retried, until_held, wait_for
from tests.trainer.test_snapshots import stored

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workdir")]
AWKWARD = "a 'b' \"c\" $d `e` {{ f }} g=h é\n\n"
CAP_IPC_LOCK = 14
RDMA = ["/dev/gdrdrv", "/dev/infiniband/rdma_cm", "/dev/infiniband/uverbs0"]
# Docker runs this for --gpus, with the container's state as its input.
NVIDIA_HOOK = """#!/usr/bin/python3
import json, shutil, sys
shutil.copy(json.load(sys.stdin)["bundle"] + "/config.json", "/root/hook-saw.json")
"""


@pytest.fixture
def registry(booter):
    booter.allow_docker()
    booter.files["/usr/bin/nvidia-container-runtime-hook"] = NVIDIA_HOOK
    with Registry() as registry:
        yield registry


def launch(minio, registry, job, **more):
    secrets = {"DOCKER_AUTH_CONFIG": registry.auth_config, "TOKEN": "hush-hush"}
    return Launch(minio, {"image": registry.image, **job}, secrets=secrets, **more)


def test_setup_and_run_share_a_container_with_the_gpus_and_docker_sees_no_secret(
    booter, minio, registry, workdir, tmp_path
):
    booter.nspawn_options += [*(f"--bind=/dev/null:{path}" for path in RDMA), "--capability=CAP_IPC_LOCK"]
    (workdir / "code").write_text("code ")
    (tmp_path / "rows").write_text("rows ")
    script = """
cat code $DAYFLY_INPUT_DIR/data /installed >$DAYFLY_OUTPUT_DIR/files
printf '%s|' "$AWKWARD" "${EMPTY-unset}" "$FROM_IMAGE" "${#TOKEN}" "${#BIG}" >$DAYFLY_OUTPUT_DIR/env
{ ulimit -n; cat /proc/self/status; ls /dev/gdrdrv /dev/infiniband/*; } >$DAYFLY_OUTPUT_DIR/rights
echo "native kernels off: $TORCH_DISABLE_NATIVE_JIT"
echo '{"loss": 0.5}' >>$DAYFLY_METRICS_FILE
[ ! -e /var/lib/dayfly/boot.json ]
echo "training with $TOKEN" >&2
until [ -e go ]; do sleep 0.1; done
exit 3
"""
    job = {
        "env": {"AWKWARD": AWKWARD, "EMPTY": "", "BIG": "x" * 100_000, "DOCKER_HOST": "nonsense://"},
        "inputs": {"data": str(tmp_path / "rows")},
        "setup": "echo setup >/installed",
        "run": script,
    }
    run = launch(minio, registry, job)
    guest = run.with_cloud_init(booter)
    run.wait_for("training with")
    visible = guest.run("docker inspect dayfly-job; ps -eww -o args; touch /var/lib/dayfly/work/go")
    guest.wait()
    assert (run.result.reason, run.result.exit_code, run.result.metrics) == ("job_failed", 3, {"loss": 0.5})
    assert run.artifact("files") == b"code rows setup\n"
    assert run.artifact("env").decode() == f"{AWKWARD}||yes|9|100000|"
    assert "installing docker.io" in run.log()
    assert "no C compiler" in run.log() and "native kernels off: 1" in run.log()  # the image has no apt
    assert "NVIDIA_VISIBLE_DEVICES=all" in json.loads(guest.read("/root/hook-saw.json"))["process"]["env"]
    rights = run.artifact("rights").decode().split()
    assert (int(rights[0]) > 4096, rights[-3:]) == (True, RDMA)
    assert int(rights[rights.index("CapEff:") + 1], 16) >> CAP_IPC_LOCK & 1
    assert "container_init.sh" in visible
    assert "hush-hush" not in visible + run.log() + guest.console()


def test_a_container_takes_commands_as_it_runs_and_while_it_is_held_and_then_a_retry(
    booter, minio, registry, workdir
):
    (workdir / "train.sh").write_text("echo ready; until [ -e go ]; do sleep 0.1; done; exit 3")
    job = {"setup": "echo once >>/installed", "run": "bash train.sh", "limits": {"hold": "1h"}}
    run = launch(minio, registry, job | {"workdir": str(workdir), "gpu": "L4"})
    guest = run.with_cloud_init(booter)
    run.wait_for("ready")
    look = 'echo "$FROM_IMAGE $TOKEN [$0] $(cat /installed)"; ls >&2; exit 7'
    seen = b"yes *** [] once\n", b"train.sh\n", 7
    assert executed(run.record, run.key, "bash", "-c", look, "") == seen
    endless = replies(
        run.record,
        run.request,
        run.key,
        Exec(argv=("bash", "-c", "while echo endless; do sleep 1; done"), node=0),
        Reporter(),
    )
    assert any(reply.stdout for reply in endless)
    endless.close()
    wait_for(lambda: "echo endless" not in guest.run("ps -eww -o args"))
    guest.run("touch /var/lib/dayfly/work/go")
    until_held(run.record)
    assert executed(run.record, run.key, "cat", "/installed") == (b"once\n", b"", 0)
    (workdir / "train.sh").write_text("cat /installed go >$DAYFLY_OUTPUT_DIR/seen")
    retried(run.record, run.key)
    guest.wait()
    assert (run.result.status, run.artifact("seen")) == ("succeeded", b"once\n")


def test_a_shutdown_reaches_a_trainer_deep_in_an_amd_container_and_waits_for_it(
    booter, minio, registry, workdir
):
    booter.amd()
    (workdir / "train.sh").write_text(
        "trap 'sleep 3; ls /dev/kfd /dev/dri/* >$DAYFLY_OUTPUT_DIR/model; exit' TERM\n"
        "echo training; while true; do sleep 0.1 & wait; done"
    )
    run = launch(minio, registry, {"run": "bash train.sh; echo not reached"}, gpu="MI300X")
    guest = run.with_startup_script(booter)
    run.wait_for("training")
    guest.shutdown()
    guest.wait()
    assert run.result.reason == "provider_reclaimed"
    assert run.artifact("model") == b"/dev/dri/renderD128\n/dev/kfd\n"
    assert "not reached" not in run.log()


def test_a_container_is_snapshotted_while_it_runs_and_falls_back(booter, minio, registry):
    script = """
        echo "resumed ${DAYFLY_RESUMED:-no}"; echo s >$DAYFLY_SCRATCH_DIR/s
        if [ "$DAYFLY_RESUMED" ]; then [ ! -e torn ]; exit; fi
        echo w >whole; until [ -e /var/lib/dayfly/inputs/go ]; do echo line >>log; sleep 0.1; done
        echo t >torn; echo ready; sleep 600"""
    run = launch(minio, registry, {"run": script})
    guest = run.with_cloud_init(booter)
    run.wait_for("stored snapshot 1")
    guest.run("touch /var/lib/dayfly/inputs/go")
    run.wait_for("ready")
    guest.shutdown()
    guest.wait()
    assert set(stored(run)) == {"work/whole", "work/log", "work/torn"}
    run.next_attempt().with_cloud_init(booter).wait()
    assert run.result.status == "succeeded" and run.log().count("resumed 1") == 2, run.log()


def test_the_container_ends_when_the_agent_is_killed(booter, minio, registry):
    stays_on = "end_bill() { echo staying on; sleep 1000; }"
    run = launch(minio, registry, {"run": "trap '' TERM; echo training; sleep 1000"}, guest_sh=stays_on)
    guest = run.with_cloud_init(booter)
    run.wait_for("training")
    assert guest.run("docker ps --quiet")
    agent = int(guest.run("pgrep -P $(systemctl show -P MainPID dayfly) -f dayfly.trainer.agent"))
    guest.run(f"kill -KILL {agent}")
    guest.wait_for("staying on")
    wait_for(lambda: not guest.run("docker ps --quiet"))


def test_a_recipe_is_installed_in_the_image(booter, minio, registry, mirror):
    wanted = (tools.ROOT / "trainer/recipes/requirements.txt").read_text().split()
    for pin in wanted:
        mirror.publish(*pin.split("=="))
    booter.env["DAYFLY_INDEX_URL"] = mirror.settings["DAYFLY_INDEX_URL"]
    job = {"recipe": {"kind": "sft", "model": "m", "dataset": "d"}, "setup": "python3 -m pip freeze; exit 7"}
    with Registry(python=True) as with_python:
        run = launch(minio, with_python, job)
        run.with_cloud_init(booter).wait()
    assert (run.result.reason, run.result.exit_code) == ("setup_failed", 7), run.log()
    assert set(wanted) <= set(run.log().splitlines())


def test_an_image_without_bash_is_named_as_the_fault(booter, minio, registry):
    with Registry(programs=["cat", "ls"]) as bare:
        run = launch(minio, bare, {"setup": "true", "run": "true"})
        run.with_cloud_init(booter).wait()
    assert run.result.reason == "setup_failed"
    assert "the image has no bash" in run.log()


def test_a_host_image_without_nvidias_hook_is_named_as_the_fault(booter, minio, registry):
    del booter.files["/usr/bin/nvidia-container-runtime-hook"]
    run = launch(minio, registry, {"run": "true"})
    run.with_cloud_init(booter).wait()
    assert run.result.reason == "setup_failed"
    assert "could not install nvidia-container-toolkit" in run.log()
