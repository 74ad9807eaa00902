"""Snapshots under the real bootstrap and agent, on `local`, with real signals."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from dayfly.errors import RecordError
from dayfly.record.run_record import RESULT, attempt_key
from dayfly.record.snapshots import index, trees
from tests.harness import dayfly, wait_for
from tests.trainer.machine import tree
from tests.trainer.test_agent import artifacts, local, processes, shorten_life

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workdir")]
REPORT = """
cd $DAYFLY_CHECKPOINT_DIR
if [ $DAYFLY_ATTEMPT = 2 ]; then { grep -R . || :; } | sort >$DAYFLY_OUTPUT_DIR/found; exit; fi
"""


def reclaim(job, notice):
    leader = int(job.status().attempts[-1].instance_id)
    os.kill(leader, signal.SIGTERM) if notice else os.killpg(leader, signal.SIGKILL)


def stored(job):
    """The files of the snapshot that the next attempt would get."""
    each = (
        trees.read(job.record, tree) for one in index.read(job.record).best_first[:1] for tree in one.trees
    )
    return {entry.path: entry for entries in each for entry in entries}


def until_stored(job, path):
    def is_stored():
        with contextlib.suppress(RecordError):  # it was pruned between two reads
            return path in stored(job)

    wait_for(is_stored)


def launched(script, **more):
    job = local(REPORT + script, **more)
    job.launch()
    return job


def test_what_a_script_writes_in_its_workdir_is_delivered_and_can_be_chosen(workdir, tmp_path):
    (workdir / ".gitignore").write_text("out/\n")
    script = "mkdir out; echo m >out/model.pt; echo p >plot.png; echo s >$DAYFLY_SCRATCH_DIR/s"
    job = local(script, setup="echo made >by-setup")
    assert artifacts(job.watch()) == {"workdir/out/model.pt": "m\n", "workdir/plot.png": "p\n"}
    assert artifacts(local(script, outputs="*.png").watch()) == {"workdir/plot.png": "p\n"}
    dayfly("rm", job.record.run_id, "--checkpoints-only", "--yes")
    dayfly("fetch", job.record.run_id, tmp_path / "o")
    assert tree(tmp_path / "o") == {"workdir/out/model.pt": "m\n", "workdir/plot.png": "p\n"}
    assert (job.status().snapshots, job.status().stored_bytes.checkpoints) == ((), 0)


def test_with_an_empty_output_folder_the_checkpoint_folder_is_delivered_each_file_with_an_address():
    job = local("cd $DAYFLY_CHECKPOINT_DIR; for n in $(seq 300); do echo $n >$n; done")
    assert artifacts(job.watch()) == {f"checkpoints/{n}": f"{n}\n" for n in range(1, 301)}


def test_a_file_that_a_cancel_catches_in_its_rewrite_is_delivered_as_it_was(tmp_path):
    job = local(f"""
        echo whole | tee $DAYFLY_OUTPUT_DIR/best >$'caf\\xe9'; until [ -e {tmp_path}/go ]; do sleep 0.1; done
        echo later >later
        exec 3>$DAYFLY_OUTPUT_DIR/best 4>$'caf\\xe9'; echo to >&3; echo ready; sleep 600""")
    job.launch()
    until_stored(job, "output/best")
    (tmp_path / "go").touch()
    wait_for(lambda: "ready" in job.log())
    assert artifacts(job.destroy()) == {
        "best": "whole\n",
        "workdir/caf%E9": "whole\n",
        "workdir/later": "later\n",
    }


def test_what_is_written_through_a_memory_map_is_not_missed(workdir, tmp_path):
    (workdir / "fill.py").write_text(f"""
import mmap, os, time
with open("rows", "w+b") as file:
    file.write(b"0"); file.flush()
    rows = mmap.mmap(file.fileno(), 1)
rows[:] = b"1"
while not os.path.exists("{tmp_path}/go"):
    time.sleep(0.1)
rows[:] = b"2"
""")
    job = local("python fill.py")
    job.launch()
    wait_for(lambda: index.read(job.record).snapshots)
    (tmp_path / "go").touch()
    assert artifacts(job.watch()) == {"workdir/rows": "2"}


def test_a_damaged_result_does_not_hide_the_artifacts(tmp_path):
    job = local("echo m >$DAYFLY_OUTPUT_DIR/model; echo w >w")
    job.watch()
    job.record.store.put(job.record.key(attempt_key(1, RESULT)), b"{")
    dayfly("fetch", job.record.run_id, tmp_path / "o")
    assert tree(tmp_path / "o") == {"model": "m\n", "workdir/w": "w\n"}


def test_after_a_lost_machine_all_is_back_at_the_same_paths(tmp_path, home, short_save_pause):
    job = local("""
        out=$DAYFLY_OUTPUT_DIR
        echo "${DAYFLY_RESUMED:-no} $(pwd -P) $out $DAYFLY_CHECKPOINT_DIR" >>$out/lives
        [ $DAYFLY_ATTEMPT = 1 ] || { cat best.pt $DAYFLY_CHECKPOINT_DIR/latest/w >$out/found; exit; }
        echo best >best.pt; cd $DAYFLY_CHECKPOINT_DIR
        mkdir step-1; echo one >step-1/w; head -c 50000 /dev/zero >step-1/pad; ln -s $PWD/step-1 latest
        sleep 600""")
    job.launch()
    until_stored(job, "checkpoints/latest")
    wait_for(lambda: job.record.state().attempts[0].heartbeat.sent_bytes > 50_000)
    dayfly("fetch", job.record.run_id, tmp_path / "during", "--checkpoints")
    assert (tmp_path / "during" / "latest" / "w").read_text() == "one\n"
    reclaim(job, notice=False)
    receipt = job.watch()
    assert [attempt.reason for attempt in receipt.attempts] == ["machine_lost", None]
    found = artifacts(receipt)
    first, second = (line.split() for line in found["lives"].splitlines())
    assert (first[0], second[0], first[1:]) == ("no", "1", second[1:])
    assert found["found"] == "best\none\n" and not [*home.glob("machines/*"), *home.glob("jobs/*")]


def test_a_run_that_ends_with_its_machine_lost_delivers_its_last_snapshot():
    job = local("echo m >$DAYFLY_OUTPUT_DIR/model; echo w >w; sleep 600", limits={"attempts": 1})
    job.launch()
    until_stored(job, "work/w")
    reclaim(job, notice=False)
    assert artifacts(job.watch()) == {"model": "m\n", "workdir/w": "w\n"}


def test_rows_and_their_count_stay_in_step_while_the_job_never_rests(workdir):
    (workdir / "predict.py").write_text("""
import json, os, time
done = json.load(open("state.json")) if os.path.exists("state.json") else 0
print("from", done)
while done < 100:
    with open(os.environ["DAYFLY_OUTPUT_DIR"] + "/predictions.jsonl", "a") as rows:
        print(done, file=rows)
    with open("state.json", "w") as state:
        json.dump(done := done + 1, state)
    time.sleep(0 if os.environ.get("DAYFLY_RESUMED") else 1 if done < 99 else 600)
""")
    job = local("python predict.py")
    job.launch()
    until_stored(job, "work/state.json")
    reclaim(job, notice=False)
    assert artifacts(job.watch())["predictions.jsonl"].split() == list(map(str, range(100)))
    assert job.log().count("from 0\n") == 1


@pytest.mark.parametrize(
    "first",
    [
        "git clone -q ORIGIN repo",
        "[ -d repo ] || git clone -q ORIGIN repo; git -C repo status",
        "mkdir logs",
        "mkdir $DAYFLY_OUTPUT_DIR/samples",
    ],
)
@pytest.mark.parametrize("saves", [True, False])
def test_a_run_that_begins_by_making_a_folder_survives_a_reclaim(tmp_path, first, saves):
    (origin := tmp_path / "origin").mkdir()
    (origin / "train.py").touch()
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm first"):
        subprocess.run(["git", *command.split()], cwd=origin, check=True)
    job = local(f"""{first.replace("ORIGIN", str(origin))}
        echo $DAYFLY_ATTEMPT >$DAYFLY_OUTPUT_DIR/$DAYFLY_ATTEMPT; cd $DAYFLY_CHECKPOINT_DIR
        if [ $DAYFLY_ATTEMPT = 2 ]; then ls >$DAYFLY_OUTPUT_DIR/found; exit; fi
        {"echo w >step-1" if saves else ""}
        echo ready; sleep 600""")
    job.launch()
    wait_for(lambda: "ready" in job.log())
    reclaim(job, notice=True)
    receipt = job.watch()
    assert receipt.status == "succeeded", job.log()
    assert ("started again from snapshot 1 without" in (receipt.detail or "")) == ("git" in first)
    outputs = {path: text for path, text in artifacts(receipt).items() if not path.startswith("workdir/")}
    assert outputs == {"1": "1\n", "2": "2\n", "found": "step-1\n" if saves else ""}


@pytest.mark.parametrize("is_curable", [True, False])
def test_a_job_that_fails_on_its_restore_falls_back_on_the_same_machine(tmp_path, is_curable):
    job = local(f"""
        if [ $DAYFLY_ATTEMPT = 2 ]; then
            echo "a traceback, on $(ls)" | tee $DAYFLY_OUTPUT_DIR/said
            [ ! -e 2 ] && {str(is_curable).lower()} || exit 7
            exit
        fi
        echo 1 >1; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo 2 >2; echo ready; sleep 600""")
    job.launch()
    until_stored(job, "work/1")
    (tmp_path / "go").touch()
    wait_for(lambda: "ready" in job.log())
    reclaim(job, notice=True)
    receipt = job.watch()
    assert "exited with code 7 on snapshot 2; falling back to snapshot 1" in job.log()
    assert (len(receipt.attempts), receipt.exit_code) == (2, 0 if is_curable else 7)
    if is_curable:
        assert artifacts(receipt) == {"said": "a traceback, on 1\n", "workdir/1": "1\n"}
    else:
        assert artifacts(receipt) == {
            "said": "a traceback, on 1\n2\n",
            "workdir/1": "1\n",
            "workdir/2": "2\n",
        }
        assert [one.number for one in receipt.snapshots] == [1, 2, 3]


@pytest.mark.parametrize(
    ("second_save", "found"),
    [
        ("exec 3>model; echo tor >&3; trap 'echo n >&3; exit 0' TERM", "one"),
        ("trap 'echo two >model; echo two >optimizer; exit 3' TERM", "two"),
        (
            "(trap 'echo two >model; echo tw >optimizer; kill -KILL $BASHPID' TERM;"
            "echo ready; sleep 600 || :); :",
            "one",
        ),
        (
            "exec 3>model; (until [ -e ${DAYFLY_METRICS_FILE%/*}/reclaimed ]; do sleep 0.1; done;"
            "echo two | tee optimizer >&3) & exec 3>&-",
            "two",
        ),
    ],
    ids=[
        "torn by sigterm",
        "saved on sigterm",
        "killed while it saves on sigterm",
        "sigterm waits for a save",
    ],
)
def test_after_a_reclaim_notice_the_successor_finds_the_newest_whole_save(tmp_path, second_save, found):
    job = launched(f"""
        echo one | tee model >optimizer
        until [ -e {tmp_path}/go ]; do sleep 0.1; done
        {second_save}
        echo ready; sleep 600 & wait""")
    until_stored(job, "checkpoints/model")
    (tmp_path / "go").touch()
    wait_for(lambda: "ready" in job.log())
    reclaim(job, notice=True)
    assert artifacts(job.watch()) == {"found": f"model:{found}\noptimizer:{found}\n"}, job.log()
    assert ("may hold half a save" in job.log()) == (found == "one")


def test_a_save_that_outlasts_the_grace_period_is_passed_over():
    job = launched("""
        trap 'exec 3>step-2; echo two >&3; sleep 600' TERM; echo one >step-1; sleep 600 & wait""")
    until_stored(job, "checkpoints/step-1")
    reclaim(job, notice=True)
    assert artifacts(job.watch()) == {"found": "step-1:one\n"}
    assert "checkpoints/step-2 was open at the stop" in job.log()


def test_a_reclaim_during_setup_is_a_reclaim():
    job = local("true", setup="[ $DAYFLY_ATTEMPT = 2 ] || { echo ready; sleep 600; }")
    job.launch()
    wait_for(lambda: "ready" in job.log())
    reclaim(job, notice=True)
    receipt = job.watch()
    assert (receipt.status, [one.reason for one in receipt.attempts]) == (
        "succeeded",
        ["provider_reclaimed", None],
    )


def test_with_no_whole_snapshot_the_job_does_not_start_afresh_and_the_store_is_untouched(home):
    job = launched("echo precious >model; sleep 600")
    until_stored(job, "checkpoints/model")
    reclaim(job, notice=False)
    wait_for(lambda: not processes(home))
    before = index.read(job.record)
    path = Path(job.record.store.url(stored(job)["checkpoints/model"].parts[0].key(job.record)))
    path.write_text("rotten")
    receipt = job.watch()
    assert receipt.reason == "setup_failed" and "model" in receipt.detail
    assert index.read(job.record) == before and path.read_text() == "rotten"


def test_a_recovery_stores_the_kept_volumes_checkpoints(tmp_path, monkeypatch):
    shorten_life(monkeypatch, 8, 15)
    job = local("cd $DAYFLY_CHECKPOINT_DIR; for n in 1 2 3; do echo $n >step-$n; done")
    obstacle = job.record.key(attempt_key(1, "checkpoints"))
    job.record.store.put(obstacle, b"a file where the folder must go")
    assert job.watch().reason == "upload_failed"
    job.record.store.delete(obstacle)
    receipt = job.recover()
    assert receipt.leftovers == () and artifacts(receipt) == {
        f"checkpoints/step-{n}": f"{n}\n" for n in "123"
    }
