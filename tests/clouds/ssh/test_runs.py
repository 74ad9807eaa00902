"""Whole runs, with the real agent."""

import json

import pytest

from dayfly.components import machine_keys
from dayfly.plan.receipt import exit_code
from dayfly.record import stores
from dayfly.record.store import Store
from tests.clouds import fix_in_place
from tests.clouds.rig import tools as rig_tools
from tests.clouds.rig.mirror import Mirror
from tests.harness import Rehearsal, dayfly, log_of, wait_for

pytestmark = pytest.mark.slow


def stored(run, artifact):
    return Store(run.plan.storage).get(artifact.url.removeprefix(f"{run.plan.storage.url}/"))


class TestOnABareHost:
    @pytest.fixture
    def mirror(self, monkeypatch):
        if why := rig_tools.why_not():
            pytest.skip(f"the mirror is built with the boot rig, and {why}")
        with Mirror() as server:
            for name, value in server.settings.items():
                monkeypatch.setenv(name, value)
            yield server

    @pytest.fixture
    def host_env(self, mirror):
        return mirror.guest_env

    @pytest.mark.engine
    def test_the_commands_take_a_job_from_install_to_a_clean_host(
        self, job, sshd, minio, workdir, monkeypatch
    ):
        theirs = minio.new_bucket()
        minio.client().put_object(Bucket=theirs, Key="set/rows", Body=b"private rows\n")
        key_id, secret = minio.new_user(theirs, actions=["s3:GetObject", "s3:ListBucket"])
        for name, value in zip(
            (machine_keys.ID, machine_keys.SECRET, "DATA_ID", "DATA_SECRET"),
            (*minio.new_user(job["storage"]["url"].split("/")[2]), key_id, secret),
            strict=True,
        ):
            monkeypatch.setenv(name, value)
        names = {"access_key_id_env": "DATA_ID", "secret_access_key_env": "DATA_SECRET"}
        job["inputs"] = {"data": {"url": f"s3://{theirs}/set", "credentials": names}}
        job["run"] = """
            cp "$DAYFLY_INPUT_DIR/data/rows" "$DAYFLY_OUTPUT_DIR"
            env >"$DAYFLY_OUTPUT_DIR/env"; cp "${DAYFLY_METRICS_FILE%/*}/boot.json" "$DAYFLY_OUTPUT_DIR"
            python -V; pip -V; cat "$DAYFLY_OUTPUT_DIR/boot.json"
            until [ -e ~/go ]; do sleep 0.1; done; cat ~/go; rm ~/go"""
        (workdir / "job.json").write_text(json.dumps(job))
        preview = dayfly("preview", "job.json").stdout
        assert "temporary keys" in preview and "DATA_SECRET" in preview and sshd.files() == []

        run_id = dayfly("up", "job.json", "--yes", "--json").json["run_id"]
        assert dayfly("ssh", run_id, "--", "echo $USER").stdout == "trainer\n"
        (sshd.home / "go").write_text(secret)
        receipt = dayfly("watch", run_id, "--json").json
        assert (receipt["status"], receipt["leftovers"]) == ("succeeded", [])
        assert float(receipt["cost"]["total_usd"]) > 0
        assert sshd.files() == [] and sshd.processes() == []

        dayfly("fetch", run_id, workdir / "out")
        assert (workdir / "out/rows").read_text() == "private rows\n"
        env, log = (workdir / "out/env").read_text(), log_of(stores.find(run_id))
        access = json.loads((workdir / "out/boot.json").read_text())["access"]
        assert "Python 3.12" in log and "secrets_key" in log and "SSH_CONNECTION" not in env
        for hidden in (secret, access["secret"], access["token"]):
            assert hidden not in env + log + preview


def test_a_job_goes_on_at_the_same_paths_after_a_reboot(job, sshd):
    job["run"] = """if [ "$DAYFLY_RESUMED" ]; then cp "$(cat where)" "$DAYFLY_OUTPUT_DIR"; exit; fi
        trap 'echo 7 >step; realpath step >where; exit' TERM; echo started; sleep 600 & wait"""
    run = Rehearsal(job)
    (first,) = run.launch().attempts
    wait_for(lambda: "started" in run.log())
    sshd.run(f"kill -TERM {first.instance_id.rpartition(':')[2]}")  # as a shutdown does
    wait_for(lambda: not sshd.processes())
    assert not {"startup.sh", "boot.json"} & {file.name for file in (sshd.home / run.request.name).iterdir()}
    sshd.reboot()
    receipt = run.watch()
    assert [attempt.reason for attempt in receipt.attempts] == ["provider_reclaimed", None]
    assert stored(run, receipt.artifacts[0]) == b"7\n" and sshd.files() == []


class TestWhenOutputsCannotBeStored:
    @pytest.mark.parametrize("power_cut", [False, True], ids=["the agent gives up", "the host loses power"])
    def test_the_folder_is_kept_until_they_are_recovered(
        self, job, sshd, minio, monkeypatch, agent_timeouts, power_cut
    ):
        sshd.share_connection()
        job["run"] = 'echo precious >"$DAYFLY_OUTPUT_DIR/model"'
        with monkeypatch.context() as broken:
            key_id, secret = minio.new_user("*", no_writes_to="*/artifacts/*")
            broken.setenv(machine_keys.ID, key_id)
            broken.setenv(machine_keys.SECRET, secret)
            if not power_cut:
                agent_timeouts(failing_upload=1)
            run = Rehearsal(job)
            run.launch()
        kept = run.request
        if power_cut:
            wait_for(lambda: "AccessDenied" in run.log())
            sshd.reboot()
        receipt = run.watch()
        assert (receipt.reason, exit_code(receipt)) == ("upload_failed", 5)
        assert [leftover.id for leftover in run.destroy().leftovers] == [f"gpubox:{sshd.home / kept.name}"]
        left = {file.name for file in (sshd.home / kept.name).iterdir()}
        assert "output" in left and not left & {"startup.sh", "boot.json"} and sshd.processes() == []

        agent_timeouts()
        receipt = run.recover()
        assert (receipt.status, receipt.leftovers) == ("succeeded", ())
        assert stored(run, receipt.artifacts[0]) == b"precious\n" and sshd.files() == []


def test_a_held_machine_takes_a_command_and_a_retry(job, sshd):
    fix_in_place.check(Rehearsal(job | fix_in_place.JOB), sshd.processes)
