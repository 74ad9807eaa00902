"""The commands and the Python API on the real Pulumi engine."""

import base64
import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

import dayfly.stacks as api
from dayfly.record import stores
from dayfly.stacks.engine import install
from dayfly.stacks.reporter import Reporter
from dayfly.stacks.runs.loop import stack_of
from tests import minio as minio_server
from tests.harness import SAVE_ON_TERM, Heard, dayfly, log_of, start_dayfly, wait_for

pytestmark = pytest.mark.engine
SAVES = f"{SAVE_ON_TERM}; echo ready; sleep 600 & wait"


@pytest.fixture
def job(workdir):
    def write(run, **more):
        (workdir / "job.json").write_text(json.dumps({"provider": "local", "run": run, **more}))
        return "job.json"

    return write


def ready(home, run_id):
    wait_for((home / "storage" / "runs" / run_id / "run.json").exists)
    wait_for(lambda: "ready" in log_of(stores.find(run_id)))


def assert_clean(home):
    assert [
        *home.glob("machines/*"),
        *home.glob("state/.pulumi/stacks/*/*.json"),
        *home.glob("stacks/*/*"),
    ] == []


def test_a_failing_job_on_s3_exits_1_and_a_failed_fetch_does_not_hold_up_its_teardown(
    job, minio, home, workdir
):
    storage = {"url": f"s3://{minio.new_bucket()}/team", "endpoint": minio.endpoint}
    spec = job("echo boom; echo half >$DAYFLY_OUTPUT_DIR/model; exit 3", storage=storage)
    done = dayfly("run", spec, "--yes", "--json", "--output", workdir / spec / "impossible", expect=1)
    assert (done.json["status"], done.json["reason"], done.json["exit_code"]) == ("failed", "job_failed", 3)
    assert "cannot write" in done.stderr
    assert done.stderr.index("boom") < done.stderr.index("removing the machine")
    assert_clean(home)
    assert not (home.parent / "pulumi" / "credentials.json").exists()
    elsewhere = os.environ | {"DAYFLY_HOME": str(workdir / "other"), "AWS_ENDPOINT_URL": minio.endpoint}
    dayfly("fetch", done.json["record"], "out", env=elsewhere)
    assert (workdir / "out" / "model").read_text() == "half\n"


@pytest.mark.slow
def test_ctrl_c_cancels_saves_and_tears_down(job, home):
    launcher = start_dayfly("run", job(SAVES), "--yes", "--json", "--stack", "c")
    ready(home, "c")
    os.killpg(launcher.pid, signal.SIGINT)
    receipt = json.loads(launcher.communicate()[0])
    assert (launcher.returncode, receipt["status"], receipt["artifacts"][0]["path"]) == (
        130,
        "cancelled",
        "saved",
    )
    assert_clean(home)


@pytest.mark.slow
def test_up_returns_watch_detaches_and_the_state_holds_no_secret(job, home, monkeypatch, minio):
    monkeypatch.setenv("TOKEN", "s3cr3t-value")
    storage = {"url": f"s3://{minio.new_bucket()}", "endpoint": minio.endpoint}
    receipt = dayfly(
        "up", job(f"echo $TOKEN; {SAVES}", secrets="TOKEN", storage=storage), "--yes", "--json"
    ).json
    watcher = start_dayfly("watch", receipt["run_id"])
    assert "***\n" in iter(watcher.stdout.readline, "ready\n")
    os.killpg(watcher.pid, signal.SIGINT)
    assert "Detached" in watcher.communicate()[0]
    leader = int(receipt["attempts"][0]["instance_id"])
    assert os.getsid(leader) == os.getpgid(leader) == leader

    key = json.loads(next(home.glob("machines/*/boot.json")).read_text())["secrets_key"]
    state = b"".join(path.read_bytes() for path in (home / "state").rglob("*") if path.is_file())
    decoded = b"".join(
        base64.b64decode(text[: len(text) // 4 * 4]) for text in re.findall(rb"[A-Za-z0-9+/]{16,}", state)
    )
    assert b"StartupScript" in state
    for secret in ("s3cr3t-value", key, minio_server.SECRET_KEY):
        assert secret.encode() not in state + decoded
    assert dayfly("destroy", receipt["run_id"], "--json").json["status"] == "cancelled"
    assert_clean(home)


@pytest.mark.slow
def test_after_launcher_and_engine_are_killed_mid_create_one_destroy_cleans_up(job, home):
    launcher = start_dayfly("run", job(SAVES), "--yes", "--stack", "k")
    wait_for(lambda: list(home.glob("machines/*")))
    stack = stack_of(stores.find("k"), Reporter())
    assert stack.is_busy()
    for process in [psutil.Process(launcher.pid), *psutil.Process(launcher.pid).children()]:
        process.kill()
    launcher.communicate()
    wait_for(lambda: not stack.is_busy())
    assert list(home.glob("state/.pulumi/locks/**/*.json"))
    assert dayfly("destroy", "k", "--json").json["leftovers"] == []
    assert_clean(home)


@pytest.mark.slow
def test_an_engine_killed_inside_a_write_of_its_state_needs_no_mending_by_hand(job, home):
    dayfly("up", job(SAVES), "--yes", "--stack", "k")
    stack, sidecars = stack_of(stores.find("k"), Reporter()), [*home.glob("state/.pulumi/stacks/*/*.attrs")]
    assert len(sidecars) == 2  # of the state and of its backup
    locks = home / "state/.pulumi/locks/organization" / stack.owner.project / "k"
    locks.mkdir(parents=True, exist_ok=True)
    (locks / "one.json.18f5ab1a7b42a57f.tmp").touch()
    dead = {"pid": 2**22 + 1, "username": "me", "hostname": socket.gethostname()}
    (locks / "two.json.18f5ab1a7b42a580.tmp").write_text(json.dumps(dead))
    for command in (stack.requests, lambda: dayfly("destroy", "k")):
        for file in sidecars:
            file.write_bytes(b"")
        assert command()
    assert_clean(home)


@pytest.mark.slow
def test_the_users_backend_and_passphrase_are_honoured_also_by_another_home(job, home, tmp_path, monkeypatch):
    monkeypatch.setenv("PULUMI_BACKEND_URL", f"file://{tmp_path}/backend")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "theirs")
    record = dayfly("up", job(SAVES), "--yes", "--json").json["record"]
    assert list(tmp_path.glob("backend/.pulumi/stacks/*/*.json")) and not (home / "passphrase").exists()
    dayfly("destroy", record, env=os.environ | {"DAYFLY_HOME": str(tmp_path / "other")})
    assert not [*tmp_path.glob("backend/.pulumi/stacks/*/*.json"), *home.glob("machines/*")]


@pytest.mark.slow
def test_run_from_python_goes_on_after_a_lost_machine(workdir, home):
    run = "[ $DAYFLY_ATTEMPT = 2 ] || { echo ready; sleep 600; }; echo $LR >$DAYFLY_OUTPUT_DIR/lr"

    class Saboteur(Heard):
        def log(self, data):
            os.killpg(int(stores.find("py").state().attempts[0].machine.instance_id), signal.SIGKILL)

    job = {"provider": "local", "run": run}
    receipt = api.run(job, overrides={"env.LR": 0.1}, stack="py", output="out", reporter=Saboteur())
    assert [attempt.reason for attempt in receipt.attempts] == ["machine_lost", None]
    assert (workdir / "out" / "lr").read_text() == "0.1\n"
    assert_clean(home)


def test_a_named_engine_that_is_missing_is_an_error_before_anything_is_created(job, home, monkeypatch):
    monkeypatch.setenv("DAYFLY_PULUMI", "/no/pulumi")
    assert "DAYFLY_PULUMI" in dayfly("run", job("true"), "--yes", expect=2).stderr
    assert not home.exists()


@pytest.mark.slow
def test_the_engine_comes_from_conda_forge_when_the_official_installer_fails(tmp_path, monkeypatch):
    real = install.find().resolve()

    def unreachable(_folder):
        raise OSError("no route")

    def from_conda(_packages, folder, dependencies):
        install.link(real, folder / "bin")

    monkeypatch.setattr(install, "_official", unreachable)
    monkeypatch.setattr(install.conda, "install", from_conda)
    binary = install.install(tmp_path / "engine", Reporter())
    assert subprocess.check_output([binary, "version"]) == subprocess.check_output([real, "version"])
    assert Path(binary.parent, "pulumi-language-python").exists()
