"""Holds and retries on `local`, under the real bootstrap and agent."""

import os
import signal
import zipfile
from datetime import timedelta

import pytest

from dayfly.errors import DayflyError, UsageError
from dayfly.record import revisions
from dayfly.record.run_record import attempt_key
from dayfly.record.snapshots import index
from dayfly.stacks.attempts.inventory import inventory_of
from dayfly.stacks.commands import retry
from tests.harness import Heard, Rehearsal, executed, retried, until_held, wait_for
from tests.trainer.test_agent import artifacts, local
from tests.trainer.test_snapshots import stored

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workdir")]


def held(run, hold="1h", limits=(), **more):
    job = local(run, limits={"hold": hold, **dict(limits)}, **more)
    job.launch()
    until_held(job.record)
    return job


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink() if text is None else (folder / name).write_text(text)


def is_running(job):
    status = inventory_of(job.request).status_of(job.request)
    return status is not None and status.state == "running"


def test_a_retry_sends_only_the_changes_and_the_job_finds_what_it_had_written(workdir, tmp_path):
    first = (
        "mkdir out; echo 10 >out/step; echo a >$DAYFLY_OUTPUT_DIR/early; echo job >config; rm junk; exit 3"
    )
    write(workdir, {"train.sh": first, "same": "", "old/gone": "", "config": "1", "junk": "", "kind": ""})
    job = held("mkdir made; bash -e train.sh", setup="echo setup ran; echo x >>by-setup")
    assert set(stored(job)) >= {"work/out/step", "output/early"}
    second = 'mkdir out; echo "$DAYFLY_RESUMED" $(cat out/step config by-setup kind/file; ls) >out/seen'
    write(
        workdir, {"train.sh": second, "old/gone": None, "config": "2\n", "kind": None, "kind/file": "new\n"}
    )
    changes = retried(job.record, job.key)
    assert (set(changes.patch.files), changes.deleted) == (
        {"train.sh", "config", "kind/file"},
        ("kind", "old/gone"),
    )
    receipt = job.watch()
    assert (receipt.status, len(receipt.attempts), job.log().count("setup ran")) == ("succeeded", 1, 1)
    assert artifacts(receipt) == {
        "early": "a\n",
        "workdir/out/step": "10\n",
        "workdir/out/seen": "1 10 2 x new by-setup config kind made out same train.sh\n",
    }
    revisions.write_latest_code(job.record, tmp_path / "code.zip")
    with zipfile.ZipFile(tmp_path / "code.zip") as code:
        assert set(code.namelist()) == {"train.sh", "same", "config", "junk", "kind/file"}
        assert code.read("train.sh").decode() == second


def test_setup_runs_again_in_a_clean_workdir_if_it_failed_or_a_file_that_it_names_has_changed(workdir):
    write(workdir, {"needs.txt": "", "train.sh": "echo 10 >clone/step; exit 1"})
    job = held("bash -e train.sh", setup="mkdir clone; grep . needs.txt >clone/has")
    assert until_held(job.record).reason == "setup_failed"
    write(workdir, {"needs.txt": "torch"})
    retried(job.record, job.key)
    assert until_held(job.record, retries=1).reason == "job_failed"
    write(workdir, {"needs.txt": ""})
    assert retried(job.record, job.key).setup_because == "needs.txt has changed"
    assert until_held(job.record, retries=2).reason == "setup_failed"
    write(workdir, {"needs.txt": "jax", "train.sh": "cat clone/* >seen"})
    retried(job.record, job.key)
    assert artifacts(job.watch()) == {"workdir/seen": "jax\n10\n", "workdir/clone/step": "10\n"}


def test_a_retry_whose_setup_fails_loses_nothing_of_the_first_try():
    job = held("echo 10 >step; echo a >$DAYFLY_OUTPUT_DIR/early; exit 1")
    retried(job.record, job.key, {"setup": "exit 9"})
    until_held(job.record, retries=1)
    receipt = job.destroy()
    assert (receipt.status, receipt.reason, receipt.exit_code) == ("failed", "setup_failed", 9)
    assert artifacts(receipt) == {"early": "a\n", "workdir/step": "10\n"}


def test_a_fresh_retry_starts_from_nothing():
    report = """echo '{"accuracy": 0.99}' >>$DAYFLY_METRICS_FILE"""
    job = held(f"{report}; echo nan >step; echo nan >$DAYFLY_CHECKPOINT_DIR/last; exit 1")
    look = 'seen=$(ls; ls $DAYFLY_CHECKPOINT_DIR); echo "[$seen$DAYFLY_RESUMED]" >seen'
    retried(job.record, job.key, {"run": look}, is_fresh=True)
    receipt = job.watch()
    assert (artifacts(receipt), receipt.metrics) == ({"workdir/seen": "[]\n"}, {})
    assert len(index.read(job.record).snapshots) == 1


def test_a_retry_reads_the_spec_again_under_the_launchs_flags_and_takes_a_new_secret(workdir, monkeypatch):
    def spec(run, more="limits: {hold: 1h}"):
        text = f"provider: local\nsecrets: [TOKEN]\nenv: {{A: {len(run)}, B: file}}\nrun: {run}\n{more}"
        (workdir / "job.yaml").write_text(text)

    monkeypatch.setenv("TOKEN", "the-wrong-token")
    spec("exit 1")
    job = Rehearsal(workdir / "job.yaml", overrides={"env.B": "flag"})
    job.launch()
    until_held(job.record)
    spec("exit 1", "limits: {hold: 1h, budget: 9}")
    with pytest.raises(UsageError, match=r"job.yaml:5: limits: a retry cannot change this"):
        retried(job.record, job.key)
    spec(run := "echo $A $B ${#TOKEN} $TOKEN the-wrong-${X:-token}")
    with pytest.raises(UsageError, match="a retry cannot change `gpu`"):
        retried(job.record, job.key, {"gpu": "H100"})
    monkeypatch.setenv("TOKEN", "a-good-one")
    retried(job.record, job.key)
    assert job.watch().status == "succeeded"
    assert f"\n{len(run)} flag 10 *** ***\n" in job.log()


def test_a_changed_input_is_refused_and_a_touched_one_is_not(tmp_path):
    (data := tmp_path / "rows").write_text("1")
    job = held("exit 1", inputs={"data": str(data)})
    data.write_text("2")
    os.utime(data, (0, 0))
    with pytest.raises(UsageError, match="the input `data` has changed"):
        retried(job.record, job.key)
    data.write_text("1")
    first, second = (retry.changes_of(job.record, job.key, {}) for _ in range(2))
    retry.send(job.record, job.key, first, False, False, Heard())
    with pytest.raises(DayflyError, match="not held any more"):
        retry.send(job.record, job.key, second, False, False, Heard())
    job.destroy()


def test_the_machine_after_a_reclaim_runs_the_retried_code(workdir):
    write(workdir, {"train.sh": "exit 1"})
    job = held("bash train.sh")
    write(workdir, {"train.sh": 'echo "$WORD $DAYFLY_ATTEMPT"; [ $DAYFLY_ATTEMPT = 2 ] || sleep 600'})
    retried(job.record, job.key, {"env.WORD": "fixed"})
    wait_for(lambda: "fixed 1" in job.log())
    with pytest.raises(UsageError, match="has not failed"):
        retried(job.record, job.key)
    job.record.stamp(attempt_key(1, "stop.json"))
    assert job.watch().status == "succeeded"
    assert "fixed 2" in job.log()


def test_a_snapshot_from_before_a_retry_never_brings_back_the_code_that_the_job_had_edited(workdir):
    write(workdir, {"train.sh": "echo old; exit 1"})
    job = held("echo >>train.sh; bash train.sh")
    write(workdir, {"train.sh": "echo new"})
    retried(job.record, job.key, {"setup": "echo installing; [ $DAYFLY_ATTEMPT = 2 ] || sleep 600"})
    wait_for(lambda: "installing" in job.log())
    assert revisions.entries_of(job.record, index.read(job.record).snapshots[-1]) == [[]]
    job.record.stamp(attempt_key(1, "stop.json"))
    assert job.watch().status == "succeeded" and "\nnew\n" in job.log()


def test_a_file_that_holds_a_secret_stays_here_though_this_shell_has_another_or_none(workdir, monkeypatch):
    write(workdir, {"settings.yaml": "login: the-first-token"})
    monkeypatch.setenv("TOKEN", "the-first-token")
    job = held("exit 1", secrets=["TOKEN"])
    monkeypatch.setenv("TOKEN", "the-second-token")
    assert not retried(job.record, job.key).patch.files
    until_held(job.record, retries=1)
    monkeypatch.delenv("TOKEN")
    assert not retry.changes_of(job.record, job.key, {}).patch.files
    job.destroy()


def test_a_hold_ends_with_the_runs_time():
    job = held("exit 1", hold="10h", limits={"duration": "1h"})
    assert until_held(job.record).until <= job.request.start_by + timedelta(seconds=job.request.work_seconds)
    job.destroy()


def test_a_held_machine_ends_itself_with_the_jobs_failure_and_its_files():
    job = local("echo a >$DAYFLY_OUTPUT_DIR/early; exit 3", limits={"hold": "1s"})
    job.launch()
    wait_for(lambda: "the hold has ended" in job.log() and not is_running(job))
    receipt = job.status()
    assert (receipt.status, receipt.reason, receipt.exit_code) == ("failed", "job_failed", 3)
    assert artifacts(receipt) == {"early": "a\n"}
    with pytest.raises(UsageError, match=r"has no machine(.|\n)*--from"):
        retried(job.record, job.key)


def test_a_machine_that_is_lost_in_its_hold_is_not_replaced_and_loses_nothing():
    job = held("echo 10 >step; exit 3")
    assert executed(job.record, job.key, "true")[2] == 0
    os.killpg(int(job.status().attempts[0].instance_id), signal.SIGKILL)
    receipt = job.watch()
    assert (receipt.status, receipt.reason, len(receipt.attempts)) == ("failed", "job_failed", 1)
    assert artifacts(receipt) == {"workdir/step": "10\n"}


def test_a_stalled_job_is_held_and_its_retry_is_watched_anew():
    job = held("sleep 600", limits={"stall": "1s"})
    retried(job.record, job.key)
    assert until_held(job.record, retries=1).reason == "stalled"
    assert job.destroy().reason == "stalled"


def test_nodes_are_held_and_retried_together(workdir):
    own = "echo $DAYFLY_NODE_RANK >step-$DAYFLY_NODE_RANK; "
    write(workdir, {"needs": "", "train.sh": own + "[ $DAYFLY_NODE_RANK = 1 ] && exit 3; sleep 600"})
    job = held("bash train.sh", nodes=2, setup="[ $DAYFLY_NODE_RANK = 0 ] || grep . needs")
    write(workdir, {"needs": "torch"})
    retried(job.record, job.key)
    assert until_held(job.record, retries=1).exit_code == 3
    assert executed(job.record, job.key, "cat", "step-1", node=1) == (b"1\n", b"", 0)
    write(workdir, {"train.sh": "cat step-1 >$DAYFLY_OUTPUT_DIR/seen || true"})
    retried(job.record, job.key)
    receipt = job.watch()
    assert (receipt.status, artifacts(receipt)["node-1/seen"]) == ("succeeded", "1\n")
