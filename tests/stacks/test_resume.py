import re
import shutil
from pathlib import Path

import pytest

from dayfly.errors import UsageError
from dayfly.record.run_record import RUN, RunRecord
from dayfly.record.snapshots import index, trees
from dayfly.record.store import Store
from dayfly.spec.model import Hooks, Location
from dayfly.stacks.commands import resume, rm
from dayfly.stacks.runs import start
from dayfly.stacks.runs.loop import Lifecycle
from tests.harness import Heard, InProcess, Rehearsal, dayfly, log_of, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workdir")]
SCRIPT = """
cd $DAYFLY_CHECKPOINT_DIR
if [ -z "$(ls)" ]; then
    echo one >step-1
    until grep -qs "stored snapshot" $(dirname $DAYFLY_METRICS_FILE)/spool.log; do sleep 0.1; done
    echo two >step-2; exit 1
fi
cat * $DAYFLY_INPUT_DIR/data/row >$DAYFLY_OUTPUT_DIR/found; echo "$LR" >>$DAYFLY_OUTPUT_DIR/found
"""


@pytest.fixture(scope="module")
def failed_once():
    return {}


@pytest.fixture
def old(failed_once, tmp_path_factory, tmp_path, workdir):
    """A failed run with two snapshots, whose folders are gone and whose record has been moved."""
    if not failed_once:
        folder = tmp_path_factory.mktemp("original")
        for name, text in (("code/train.sh", SCRIPT), ("data/row", "input\n")):
            (folder / name).parent.mkdir()
            (folder / name).write_text(text)
        spec = {
            "provider": "local",
            "run": "bash train.sh",
            "env": {"LR": "3.10"},
            "limits": {"budget": "0.5"},
        }
        places = {
            "workdir": folder / "code",
            "inputs": {"data": folder / "data"},
            "storage": folder / "store",
        }
        assert Rehearsal(spec | places, name="old").watch().reason == "job_failed"
        for name in ("code", "data"):
            shutil.rmtree(folder / name)
        failed_once["store"] = folder / "store"
    return RunRecord(
        Store(Location(url=str(shutil.copytree(failed_once["store"], tmp_path / "store")))), "old"
    )


def opened(old, **overrides):
    return start.open_run(resume.plan_resume(old, overrides).preflight(), None, False, Heard())


def contents(record):
    return {path: path.read_bytes() for path in Path(record.url).rglob("*") if path.is_file()}


@pytest.mark.engine
def test_the_command_prices_asks_and_goes_on_with_the_old_code_inputs_and_checkpoints(old, tmp_path):
    before, changes = contents(old), ("--set", "options.local.rate=2", "--set", "limits.budget=7")
    refused = dayfly("resume", old.url, *changes, expect=2)
    assert all(text in refused.stdout for text in ("from snapshot 2", "$2.00 an hour", "budget $7"))
    assert "--yes" in refused.stderr and old.store.folders("runs") == ["old"]
    receipt = dayfly(
        "resume", old.url, *changes, "--stack", "new", "-o", tmp_path / "out", "-y", "--json"
    ).json
    assert (receipt["run_id"], receipt["status"], len(receipt["attempts"])) == ("new", "succeeded", 1)
    assert (tmp_path / "out" / "found").read_text() == "one\ntwo\ninput\n3.10\n"
    assert contents(old) == before and RunRecord(old.store, "new").run.resumed_from == old.url
    assert "has succeeded" in dayfly("resume", "new", "-y", expect=2).stderr


def test_an_older_snapshot_can_be_fetched_and_resumed(old, tmp_path):
    assert re.search("snapshot +1: ", dayfly("status", old.url).stdout)
    assert "It keeps 1, 2." in dayfly("fetch", old.url, tmp_path / "out", "--snapshot", 3, expect=2).stderr
    fetched = dayfly("fetch", old.url, tmp_path / "out", "--snapshot", 1, "--json").json["files"]
    assert fetched == [str(tmp_path / "out" / "checkpoints" / "step-1")]
    new = start.open_run(resume.plan_resume(old, {}, snapshot=1).preflight(), None, False, Heard())
    (artifact,) = Lifecycle(new, Heard(), InProcess(new)).watch().artifacts
    assert Path(artifact.url).read_text() == "one\ninput\n3.10\n"


def test_a_new_run_in_a_bucket_needs_nothing_of_the_old_record(old, minio):
    bucket = f"s3://{minio.new_bucket()}"
    new = opened(old, **{"storage": bucket, "storage.endpoint": minio.endpoint})
    rm.remove(old)
    (artifact,) = Lifecycle(new, Heard(), InProcess(new)).watch().artifacts
    assert new.store.get(artifact.url.removeprefix(f"{bucket}/")) == b"one\ntwo\ninput\n3.10\n", log_of(new)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_damaged_snapshot_is_left_behind_and_with_none_whole_no_run_is_opened(old, tmp_path, elsewhere):
    overrides = {"storage": tmp_path / "other"} if elsewhere else {}
    first, second = (trees.read(old, one.trees[0])[-1].parts[0].key(old) for one in index.read(old).snapshots)
    old.store.put(second, b"?")
    new = opened(old, **overrides)
    old.store.delete(first)
    dayfly("fetch", new.url, tmp_path / "out", "--checkpoints")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["step-1"]
    with pytest.raises(UsageError, match="none of its snapshots is whole"):
        opened(old, **overrides)
    assert set(new.store.folders("runs")) - {"old"} == {new.run_id}


@pytest.mark.parametrize(
    ("overrides", "says"),
    [
        ({"workdir": "."}, "keeps its `workdir`"),
        ({"inputs.data": "x"}, "keeps its `inputs`"),
        ({"limits.budgte": "5"}, "Did you mean `budget`"),
        ({"provider": ["locl"]}, "Did you mean `local`"),
        ({"provider": ["aws"], "gpu": ["L4"]}, "cannot reach a folder here"),
    ],
)
def test_a_change_that_cannot_work_is_refused(old, overrides, says):
    with pytest.raises(UsageError, match=says):
        resume.plan_resume(old, overrides)


def test_a_hook_that_this_computer_never_approved_is_not_taken_over(old):
    spec = old.run.spec.model_copy(update={"hooks": Hooks(before_launch="echo from the record")})
    old.write(RUN, old.run.model_copy(update={"spec": spec}))
    changed = RunRecord(old.store, old.run_id)
    with pytest.raises(UsageError, match="before_launch hook"):
        resume.plan_resume(changed, {})
    assert resume.plan_resume(changed, {"hooks.before_launch": "true"}).spec.hooks.before_launch == "true"


def test_a_run_must_be_over_and_have_a_snapshot():
    job = Rehearsal({"provider": "local", "run": "echo ready; sleep 600"})
    job.launch()
    wait_for(lambda: "ready" in job.log())
    with pytest.raises(UsageError, match=r"is still open \(running\)"):
        resume.plan_resume(job.record, {})
    job.destroy()
    with pytest.raises(UsageError, match="has no snapshot"):
        resume.plan_resume(job.record, {})
