"""`run --from`, `rerun`, `run:` inputs and a receipt's advice, through the command, with no engine."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from dayfly import stacks
from dayfly.errors import UsageError
from dayfly.plan.receipt import exit_code
from dayfly.record import stores
from dayfly.record.formats import AttemptRequest, Heartbeat, Held, Result, now
from dayfly.record.run_record import CLOSED, HEARTBEAT, REQUEST, RESULT, attempt_key
from dayfly.record.store import Store
from dayfly.stacks.runs import earlier, loop
from tests.cli.test_commands import cli as cli
from tests.harness import InProcess, Rehearsal, log_of, wait_for
from tests.trainer.machine import OLD

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workdir")]
COUNT = "mkdir -p out; echo $(( $(cat out/step-1 2>/dev/null || echo 0) + 1 )) >next; mv next out/step-1\n"


@pytest.fixture(autouse=True)
def engines(monkeypatch):
    made = {}
    monkeypatch.setattr(loop, "stack_of", lambda record, _: made.setdefault(record.url, InProcess(record)))


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text if isinstance(text, str) else json.dumps({"provider": "local"} | text))


def advised(printed, start):
    (line,) = (line for line in printed.out.splitlines() if line.startswith(start))
    return shlex.split(line.partition(": dayfly ")[2])


def artifacts(receipt):
    return {one["path"]: Path(one["url"]).read_text() for one in receipt["artifacts"]}


def test_a_late_crash_is_fixed_with_the_command_on_its_receipt(cli, tmp_path):
    crash = f"{COUNT}pwd >first; echo patched >>lr.txt; rm notes.txt; exit 3"
    write({"job.json": {"run": "bash train.sh"}, "train.sh": crash, "lr.txt": "1", "notes.txt": "old"})
    flags = ("--set", "env.SIZE=a b", "--storage", tmp_path / "store")
    failed = cli("run", "job.json", *flags, "--stack", "old", "-y", expect=1)
    command = advised(failed, "Fix it")
    assert command == ["run", "job.json", *map(str, flags), "--from", "old"] and "--hold" in failed.out
    refused = cli("resume", "old", expect=2).out
    assert "stored code, not the folder as it is now" in refused and shlex.join(command) in refused

    fixed = f'{COUNT}[ "$(cat first)" = "$PWD" ]; echo $SIZE $(cat lr.txt notes.txt; ls out) >found'
    write({"train.sh": fixed, "lr.txt": "2 ", "notes.txt": "new ", "out/step-1": "70", "out/step-9": "90"})
    printed = cli(*command, "-y", "--json")
    found = artifacts(printed.json)
    assert (found["workdir/found"], found["workdir/out/step-1"]) == ("a b 2 new step-1\n", "2\n")
    assert (
        "the snapshot: lr.txt, notes.txt" in printed.err
        and "like these: out/step-1, out/step-9" in printed.err
    )


def test_an_unchanged_upload_stays_older_than_the_snapshot_and_an_edit_is_newer():
    write({"job.json": {"run": "echo job >saved"}, "uploaded": "home", "edited": "1"})
    first = stacks.run("job.json")
    write({"job.json": {"run": "[ uploaded -ot saved ]; [ edited -nt uploaded ]"}, "edited": "2"})
    assert stacks.run("job.json", from_run=first.run_id).status == "succeeded"


def test_a_run_that_nobody_has_torn_down_goes_on_under_its_name_and_at_its_paths(cli):
    write({"job.json": {"run": f"{COUNT}pwd >>paths"}})
    cli("up", "job.json", "--stack", "tune", "-y")
    old = stores.find("tune")
    wait_for(lambda: old.state().attempts[-1].result)
    receipt = stacks.run("job.json", stack="tune", from_run="tune").model_dump()
    first, second = artifacts(receipt)["workdir/paths"].split()
    assert (receipt["run_id"], first) == ("tune-2", second) and old.has(CLOSED)


def test_new_code_that_fails_on_the_snapshot_is_not_started_with_less(cli):
    write({"job.json": {"run": f"{COUNT}echo weights >$DAYFLY_CHECKPOINT_DIR/w"}})
    cli("run", "job.json", "--stack", "old", "-y")
    picky = """run=python -c 'import os; os.mkdir("out")'"""
    receipt = cli("run", "job.json", "--from", "old", "--set", picky, "-y", "--json", expect=1).json
    assert receipt["reason"] == "job_failed" and "falling back" not in log_of(stores.find(receipt["run_id"]))
    assert "It keeps 1." in cli("up", "job.json", "--from", "old", "--snapshot", 7, expect=2).err
    assert "Add `--from RUN`" in cli("up", "job.json", "--snapshot", 1, expect=2).err


def test_a_limit_is_raised_and_a_rerun_needs_no_folder(cli):
    job = {
        "run": "cat $DAYFLY_INPUT_DIR/data; sleep $PAUSE",
        "env": {"PAUSE": 600},
        "inputs": {"data": "row"},
    }
    write({"project/job.json": job, "project/row": "from the input"})
    trial = ("--trial", "--set", "trial.duration=3s")
    stopped = cli("run", "project/job.json", *trial, "--stack", "old", "-y", expect=4)
    command = advised(stopped, "Run it again")
    assert command == ["rerun", "old", "--set", "limits.duration=6s", "--set", "trial.duration=6s"]
    shutil.rmtree("project")
    more = ("--set", "env.PAUSE=0", "--set", "limits.duration=5m", "--set", "trial.duration=5m")
    assert "from the input" in cli(*command, *more, "-y").out


def test_a_runs_artifacts_are_an_input_that_stays_in_the_store_and_outlasts_the_run(cli, minio, monkeypatch):
    storage = {"url": f"s3://{minio.new_bucket()}/team", "endpoint": minio.endpoint}
    make = "mkdir rows; for n in 7 8; do echo $n >rows/$n; done; echo w >$DAYFLY_OUTPUT_DIR/weights"
    inputs = {"all": "run:base", "rows": "run:base/workdir/rows/", "one": "run:base/workdir/rows/7"}
    use = "cd $DAYFLY_INPUT_DIR; echo found $(cat all/weights one rows/8; ls rows | wc -l); cd -"
    write({"base.json": {"run": make, "storage": storage}})
    write({"use.json": {"run": f"{use}; {COUNT}cat out/*", "storage": storage, "inputs": inputs}})
    cli("run", "base.json", "--stack", "base", "-y")
    assert cli("preview", "use.json", "--json").json["inputs"]["rows"]["files"] == 2

    read, stream, get = [], Store.between, Store.get
    monkeypatch.setattr(
        Store, "between", lambda store, key, *span: read.append(key) or stream(store, key, *span)
    )
    monkeypatch.setattr(Store, "get", lambda store, key: read.append(key) or get(store, key))
    assert "found w 7 8 2" in cli("run", "use.json", "--from", "base", "--stack", "use", "-y").out
    cli("rm", "base", "-y")
    assert "found w 7 8 2" in cli("rerun", "use", "-y").out
    assert not [key for key in read if key.endswith(("/weights", "/7", "/8"))]


def test_only_a_successful_runs_artifacts_are_an_input(cli):
    write({"job.json": {"run": "true"}})
    Rehearsal({"provider": "local", "run": "true"}, name="open")
    request = OLD.read(attempt_key(1, REQUEST), AttemptRequest)
    for name, ending in {
        "empty": {"status": "succeeded"},
        "failed": {"status": "failed", "reason": "job_failed"},
    }.items():
        record = Rehearsal("job.json", name=name).record
        record.write(attempt_key(1, REQUEST), request)
        record.write(attempt_key(1, RESULT), Result(finished_at=now(), **ending))
    for setting, says in {
        "inputs.m=run:emty": "input `m`: there is no run `emty`",
        "inputs.m=run:open": "has not ended",
        "inputs.m=run:failed": "ended as failed (job_failed)",
        "inputs.m=run:empty": "no artifacts at all",
        "inputs.m=run://empty": "like `run:ID`",
        "storage=run:empty": "only an input can be `run:`",
    }.items():
        assert says in cli("run", "job.json", "--set", setting, "-y", expect=2).err
    assert "only an input" in cli("run", "job.json", "--storage", "run:empty", expect=2).err


def test_a_held_run_says_so_and_is_not_gone_on_from():
    write({"job.json": {"run": "true"}})
    job = Rehearsal("job.json", name="held")
    held = Held(until=now(), reason="job_failed", detail="run exited with code 3", exit_code=3)
    job.record.write(attempt_key(1, REQUEST), OLD.read(attempt_key(1, REQUEST), AttemptRequest))
    job.record.write(attempt_key(1, HEARTBEAT), Heartbeat(at=now(), phase="running", held=held))
    receipt = job.status()
    assert (receipt.status, receipt.exit_code, receipt.held_until) == ("held", 3, held.until)
    assert exit_code(receipt) == 1
    with pytest.raises(UsageError, match="dayfly retry held"):
        earlier.snapshots_of(job.record, None)
