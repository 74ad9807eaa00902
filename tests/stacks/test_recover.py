"""A kept volume on `local`, from the failed upload to the last delete."""

import shutil
from pathlib import Path

import pytest

from dayfly.errors import StillBillingError, UsageError
from dayfly.plan.receipt import exit_code
from dayfly.record.run_record import CLOSED
from tests.harness import Rehearsal, dayfly, wait_for
from tests.trainer.test_agent import command_of, processes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workdir", "impatient_agent")]
JOB = {
    "provider": "local",
    "options": {"local": {"rate": 360}},
    "run": """echo precious >$DAYFLY_OUTPUT_DIR/model; echo '{"loss": 0.5}' >$DAYFLY_METRICS_FILE""",
}


def hibernated(**changes):
    """A run whose upload failed for a cause that has since passed."""
    run = Rehearsal(JOB | changes)
    run.record.store.put(
        obstacle := run.record.key("attempts/1/artifacts"), b"a file where the folder must go"
    )
    run.before = run.watch()
    run.record.store.delete(obstacle)
    (leftover,) = run.before.leftovers
    assert (run.before.reason, exit_code(run.before), leftover.kept) == ("upload_failed", 5, True)
    run.volume = Path(leftover.id)
    assert run.volume.name == run.record.run_id and leftover.daily_usd == 0
    return run


def assert_recovered(run, receipt, home, status="succeeded"):
    assert (receipt.status, receipt.leftovers, len(receipt.attempts)) == (status, (), 1)
    assert [Path(artifact.url).read_text() for artifact in receipt.artifacts] == ["precious\n"]
    assert receipt.metrics == {"loss": 0.5} and run.record.has(CLOSED)
    assert not [*home.glob("machines/*"), *home.glob("jobs/*"), *home.glob("kept/*")]


def test_a_volume_outlasts_destroy_and_reap_until_a_helper_has_stored_what_it_holds(home):
    run = hibernated()
    assert run.destroy().leftovers == run.before.leftovers
    assert [line.verdict for line in (*run.reap(dry_run=True), *run.reap())] == ["kept", "kept"]
    receipt = run.recover()
    assert_recovered(run, receipt, home)
    helper = {item.kind: item.usd for item in receipt.cost.items}["recovery"]
    assert receipt.cost.total_usd == run.before.cost.total_usd + helper
    with pytest.raises(UsageError, match="no kept volume"):
        run.recover()


def test_a_failed_recovery_leaves_the_volume_and_a_verified_copy_then_serves(home, tmp_path):
    run = hibernated(run=JOB["run"] + "; exit 3")
    shutil.copytree(run.volume / "output", tmp_path / "good")
    (run.volume / "output" / "model").write_text("precioub\n")
    with pytest.raises(StillBillingError, match="output/model"):
        run.recover()
    shutil.copytree(run.volume / "output", tmp_path / "bad")
    (tmp_path / "empty").mkdir()
    for copy, problem in (
        ("bad", "not what the job wrote"),
        ("empty", "is missing"),
        ("none", "not a folder"),
    ):
        with pytest.raises(UsageError, match=problem):
            run.recover(tmp_path / copy)
    assert list(home.glob("machines/*")) == [run.volume.resolve()] and run.status().artifacts == ()
    receipt = run.recover(tmp_path / "good")
    assert_recovered(run, receipt, home, "failed")
    assert (receipt.reason, receipt.exit_code) == ("job_failed", 3)


@pytest.mark.parametrize("by_copy", [False, True])
def test_a_recovery_stores_the_workdirs_files_and_the_checkpoints_too(
    workdir, tmp_path, monkeypatch, by_copy
):
    (workdir / "code").write_text("uploaded")
    monkeypatch.setenv("TOKEN", "s3cr3t-value")
    script = "; mkdir out; echo w >out/w; echo $TOKEN >key; echo c >$DAYFLY_CHECKPOINT_DIR/c; exit 1"
    run = hibernated(run=JOB["run"] + script, setup="echo made >by-setup", secrets="TOKEN")
    for name in ("output", "checkpoints", "work") if by_copy else ():
        shutil.copytree(run.volume / name, tmp_path / "copy" / name)
    receipt = run.recover(tmp_path / "copy" if by_copy else None)
    found = {artifact.path: Path(artifact.url).read_text() for artifact in receipt.artifacts}
    assert found == {"model": "precious\n", "workdir/out/w": "w\n"}
    dayfly("fetch", run.record.run_id, tmp_path / "saved", "--checkpoints")
    assert (tmp_path / "saved" / "c").read_text() == "c\n"


@pytest.mark.parametrize("fate", ["killed", "hangs"])
def test_the_volume_of_an_agent_that_dies_or_hangs_is_kept(home, fate):
    run = Rehearsal(JOB | {"run": JOB["run"] + "; echo ready; sleep 600"})
    run.launch()
    wait_for(lambda: "ready" in run.log())
    (agent,) = (process for process in processes(home) if "dayfly.trainer.agent" in command_of(process))
    if fate == "killed":
        agent.kill()
    else:
        agent.suspend()
        (home / "machines" / run.request.name / "deadline").write_text("1")
    wait_for(lambda: not processes(home))
    assert [leftover.kept for leftover in run.watch().leftovers] == [True]
    receipt = run.recover()
    assert [Path(artifact.url).read_text() for artifact in receipt.artifacts] == ["precious\n"]
    assert not [*home.glob("machines/*"), *home.glob("kept/*")]


def test_a_copy_that_changes_after_it_is_verified_does_not_cost_the_volume(home, tmp_path):
    run = hibernated()
    shutil.copytree(run.volume / "output", tmp_path / "copy")
    run.heard.busy = lambda text: text.startswith("storing") and (tmp_path / "copy/model").write_text("torn")
    with pytest.raises(StillBillingError, match="changed after it was verified"):
        run.recover(tmp_path / "copy")
    assert run.status().artifacts == ()
    assert_recovered(run, run.recover(), home)


def test_a_volume_whose_upload_finished_just_after_it_was_marked_needs_no_helper(home):
    run = Rehearsal(JOB)
    run.launch()
    wait_for(lambda: run.record.state().attempts[0].result)
    (home / "machines" / run.request.name / "keep").touch()
    assert [leftover.kept for leftover in run.watch().leftovers] == [True]
    assert_recovered(run, run.recover(), home)
    assert len(run.record.requests()) == 1


def test_a_kept_volume_with_no_record_goes_only_when_discarded(home):
    run = hibernated()
    shutil.rmtree(home / "storage")
    assert [(line.verdict, line.id) for line in run.reap()] == [("kept", str(run.volume))]
    assert [line.verdict for line in run.reap(discard=True)] == ["removed"]
    assert not [*home.glob("machines/*"), *home.glob("kept/*")]


@pytest.mark.engine
def test_the_recover_command_runs_its_helper_on_the_real_engine(home):
    run = hibernated()
    assert "dayfly recover" in dayfly("status", run.record.run_id, expect=5).stdout
    assert "--yes" in dayfly("recover", run.record.run_id, expect=2).stderr
    dayfly("recover", run.record.run_id, "--yes", "--output", "out")
    assert_recovered(run, run.status(), home)
    assert Path("out/model").read_text() == "precious\n"
    assert not list(home.glob("state/.pulumi/stacks/*/*.json"))
