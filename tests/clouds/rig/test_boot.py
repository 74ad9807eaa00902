"""The boot path under real cloud-init and systemd, with a guest.sh that only powers off."""

import re

import pytest

from dayfly.cloud_init.downloads import PYTHON_VERSION
from tests import minio as minio_server
from tests.clouds.rig import pins, tools
from tests.clouds.rig.launch import Launch
from tests.tools import ROOT

pytestmark = pytest.mark.usefixtures("workdir")
ENDED = b"end of the bill\n"
SAVES_ON_SIGTERM = """
trap 'sleep 1; echo saved >$DAYFLY_OUTPUT_DIR/model; exit' TERM
echo training
while true; do sleep 0.1 & wait; done
"""


def test_a_warm_machine_runs_the_job_stores_its_outputs_and_ends_its_bill(booter, minio, tmp_path):
    (tmp_path / "rows").write_text("some rows")
    job = {
        "inputs": {"data": str(tmp_path / "rows")},
        "setup": 'echo "$TOKEN $DAYFLY_INPUT_DIR $DAYFLY_SCRATCH_DIR $(which python)"',
        "run": "cp $DAYFLY_INPUT_DIR/data $DAYFLY_OUTPUT_DIR",
    }
    scratch = "scratch_dir() { mount -t tmpfs tmpfs /mnt && echo /mnt; }"
    run = Launch(minio, job, secrets={"TOKEN": "hush-hush"}, guest_sh=scratch)
    guest = run.with_cloud_init(booter)
    guest.wait()
    assert (run.result.status, run.artifact("data")) == ("succeeded", b"some rows"), run.log()
    assert " /mnt/dayfly-inputs /mnt/dayfly-scratch /var/lib/dayfly/venv/bin/python\n" in run.log()
    assert guest.read("/root/bill") == ENDED
    logged = run.log() + guest.console() + guest.read("/var/log/cloud-init.log").decode()
    assert [s for s in ("hush-hush", minio_server.SECRET_KEY, run.boot.secrets_key) if s in logged] == []


@pytest.mark.slow
def test_inputs_stay_on_the_os_volume_when_the_scratch_disk_is_too_small(booter, minio, tmp_path):
    (tmp_path / "rows").write_bytes(bytes(2**20))
    job = {"inputs": {"data": str(tmp_path / "rows")}, "run": "wc -c $DAYFLY_INPUT_DIR/data"}
    run = Launch(minio, job, guest_sh="scratch_dir() { mount -t tmpfs -o size=64k tmpfs /mnt && echo /mnt; }")
    run.with_cloud_init(booter).wait()
    assert "1048576 /var/lib/dayfly/inputs/data" in run.log()


@pytest.mark.slow
def test_a_cold_machine_installs_everything_and_gives_the_job_its_own_python(
    booter, minio, mirror, monkeypatch
):
    booter.cold(mirror, monkeypatch)
    mirror.publish("extra", "1.0")
    monkeypatch.setenv("DAYFLY_UV_URL", f"{mirror.url}/files/moved {mirror.url}/files/uv.tar.gz")
    mirror.fault("GET", "uv.tar.gz", 503)
    check = (
        "import extra, importlib.util as u, platform as p; print(p.python_version(), u.find_spec('obstore'))"
    )
    run = Launch(minio, {"python": "3.11", "setup": "pip install extra", "run": f'python -c "{check}"'})
    guest = run.with_cloud_init(booter)
    guest.wait()
    assert run.result.status == "succeeded", run.log()
    assert f"{tools.PYTHONS[1]} None\n" in run.log()
    assert PYTHON_VERSION in guest.read("/var/lib/dayfly/runtime/venv/pyvenv.cfg").decode()
    assert guest.read("/root/bill") == ENDED


@pytest.mark.slow
def test_a_cold_machine_installs_the_recipe_for_the_job_alone(booter, minio, mirror, monkeypatch):
    booter.cold(mirror, monkeypatch)
    wanted = (ROOT / "trainer/recipes/requirements.txt").read_text().split()
    for pin in wanted:
        mirror.publish(*pin.split("=="))
    setup = "pip freeze; echo agent:; ls /var/lib/dayfly/runtime/venv/lib/*/site-packages; exit 7"
    run = Launch(minio, {"recipe": {"kind": "sft", "model": "m", "dataset": "d"}, "setup": setup})
    run.with_startup_script(booter).wait()
    assert (run.result.reason, run.result.exit_code) == ("setup_failed", 7), run.log()
    job, agent = run.log().split("agent:")
    assert job.split()[-len(wanted) :] == wanted
    assert "obstore" in agent
    assert "torch" not in agent


@pytest.mark.slow
@pytest.mark.parametrize(
    ("swapped", "complaint"), [("uv.tar.gz", "expected SHA-256"), ("pycparser", "Hash mismatch")]
)
def test_a_download_with_another_hash_is_not_used_and_the_bill_ends(
    booter, minio, mirror, monkeypatch, swapped, complaint
):
    booter.cold(mirror, monkeypatch)
    if swapped == "pycparser":
        mirror.publish(*next(p for p in pins.REQUIREMENTS.read_text().split() if swapped in p).split("=="))
    else:
        mirror.files[swapped] += b"\0"
    run = Launch(minio, {"run": "true"})
    guest = run.with_cloud_init(booter)
    guest.wait()
    assert complaint in guest.console()
    assert "dayfly: could not install" in guest.console()
    assert (guest.read("/root/bill"), run.result) == (ENDED, None)


@pytest.mark.slow
def test_a_machine_that_cannot_be_prepared_ends_its_bill(booter, minio):
    run = Launch(minio, {"run": "true"}, guest_sh="prepare_machine() { false; }")
    guest = run.with_cloud_init(booter)
    guest.wait()
    assert "dayfly: could not prepare the machine" in guest.console()
    assert (guest.read("/root/bill"), run.result) == (ENDED, None)


@pytest.mark.slow
def test_the_deadline_ends_the_bill_while_the_install_hangs(booter, minio):
    booter.files["/usr/local/bin/hang"] = "#!/bin/sh\ntrap '' TERM\necho hanging\nsleep 1000"
    booter.env["DAYFLY_AGENT_PYTHON"] = "/usr/local/bin/hang"
    guest = Launch(minio, {"run": "true"}, life=8).with_cloud_init(booter)
    guest.wait()
    assert guest.console().index("hanging") < guest.console().index("dayfly: the deadline has passed")
    assert guest.read("/root/bill") == ENDED
    assert "timed out" not in guest.console()


@pytest.mark.slow
def test_the_job_runs_once_through_a_second_start_a_restart_and_a_second_boot(booter, minio):
    run = Launch(minio, {"run": "echo $$ >>/root/runs; echo training; sleep 600"})
    guest = run.with_startup_script(booter)
    run.wait_for("training")
    guest.run("bash /var/lib/rig/startup-script; bash /etc/dayfly/bootstrap.sh; ! systemctl restart dayfly")
    guest.run('kill -0 "$(cat /root/runs)"; test ! -e /root/bill')
    guest.kill()

    guest = run.with_startup_script(booter)
    guest.wait()
    assert "this attempt has already run" in guest.console()
    assert len(guest.read("/root/runs").split()) == 1
    # A startup script that comes during the power-off cannot start the unit, and so ends the bill again.
    assert guest.read("/root/bill").startswith(ENDED)


@pytest.mark.slow
def test_a_killed_bootstrap_still_ends_the_bill(booter, minio):
    run = Launch(minio, {"run": "echo training; sleep 600"})
    guest = run.with_cloud_init(booter)
    run.wait_for("training")
    guest.run("systemctl kill --kill-whom=main --signal=KILL dayfly")
    guest.wait()
    assert guest.read("/root/bill") == ENDED


@pytest.mark.slow
def test_the_bill_ends_even_if_systemd_refuses_the_unit(booter, minio):
    refuses = '#!/bin/sh\n[ "$1" != enable ] && exec /usr/bin/systemctl "$@"'
    booter.files["/usr/local/bin/systemctl"] = refuses
    run = Launch(minio, {"run": "cat /proc/self/cgroup; echo files $(ulimit -Sn) $(ulimit -Hn)"})
    guest = run.with_cloud_init(booter)
    guest.wait()
    assert "cloud-final.service" in run.log()
    assert re.search(r"files (\d+) \1\n", run.log())
    assert guest.read("/root/bill") == ENDED


@pytest.mark.slow
def test_the_power_button_lets_the_job_save(booter, minio):
    run = Launch(minio, {"run": SAVES_ON_SIGTERM})
    guest = run.with_startup_script(booter)
    run.wait_for("training")
    guest.shutdown()
    guest.wait()
    assert (run.result.reason, run.artifact("model")) == ("provider_reclaimed", b"saved\n")
    assert "timed out" not in guest.console()


@pytest.mark.parametrize(
    ("gpus", "complaint"), [([], "no nvidia driver answered"), ([{}], "sees 1 of this machine's 2 GPUs")]
)
@pytest.mark.slow
def test_a_machine_without_its_gpus_runs_no_job(booter, minio, gpus, complaint):
    booter.gpus, booter.env["DAYFLY_DRIVER_SECONDS"] = gpus, "0"
    run = Launch(minio, {"run": "echo training"}, gpu_count=2)
    run.with_cloud_init(booter).wait()
    assert run.result.reason == "gpu_unhealthy"
    assert complaint in run.log()
    assert "training" not in run.log()
