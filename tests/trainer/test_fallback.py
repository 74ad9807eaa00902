"""What a job that fails on its restore is started from next."""

import pytest

from dayfly.record.snapshots import index
from dayfly.trainer.agent.snapshots.starts import SOON_SECONDS

UPLOADED = {"work/code.py": "original", "work/data.zip": "packed"}


def saved(run, *saves):
    machine = run.boot(UPLOADED)
    for files in saves:
        machine.save(files)
    return run.boot(UPLOADED)


def test_the_snapshot_before_comes_back_whole_over_what_setup_left(run):
    first = {"work/out/1": "weights 1", "output/rows": "1"}
    second = {"work/out/2": "weights 2", "output/rows": "2", "work/code.py": "patched", "work/data.zip": None}
    machine = saved(run, first, second)
    assert machine.files["work/code.py"] == "patched" and "work/data.zip" not in machine.files
    machine.write({"work/lock": "1", "work/.git/HEAD": "x", "checkpoints/pid": "7"})
    assert machine.fail() == "snapshot 1"
    assert machine.files == UPLOADED | first
    machine.save({"work/out/2": "weights 2, a"})
    assert run.snapshots[0].number == 1 and len(run.snapshots) == 2
    assert run.boot(UPLOADED).files["work/out/2"] == "weights 2, a"


def test_failed_tries_push_no_snapshot_out_and_the_first_failures_files_are_delivered(run):
    machine = saved(run, {"work/model": "weights 1"}, {"work/model": "weights 2"})
    before = run.snapshots
    for number, following in enumerate(("snapshot 1", None)):
        for config in "abc":
            machine.save({"work/config": config, "output/error.txt": f"failure {number} in a long traceback"})
        assert machine.fail() == following
    assert [one for one in run.snapshots if one.state != "failed"] == list(before)
    assert (
        machine.files["output/error.txt"].startswith("failure 0")
        and machine.files["work/model"] == "weights 2"
    )
    assert run.boot(UPLOADED).files == UPLOADED | {"work/model": "weights 2"}


def test_reclaims_before_the_next_save_push_no_snapshot_out(run):
    machine = saved(run, {"work/model": "weights 1"}, {"work/model": "weights 2"})
    for attempt in range(6):
        machine.save({f"work/v{attempt}": "c"})
        machine = run.boot(UPLOADED)
    assert [one.number for one in run.snapshots][:2] == [1, 2]
    while machine.files["work/model"] != "weights 1":
        assert machine.fail()


def test_a_first_real_save_outlasts_a_doubt_after_a_restore_that_had_none(run):
    machine = saved(run, {"work/config": "c"})
    machine.save({"work/model": "the first weights"})
    machine.open("work/model", "to")
    machine.stop()
    machine.end(143)
    assert run.boot().files["work/model"] == "the first weights"


@pytest.mark.parametrize("how", ["has saved", "has run for long"])
def test_a_later_failure_is_the_jobs_own(run, how):
    machine = saved(run, {"work/1": "weights 1"}, {"work/2": "weights 2"})
    if how == "has saved":
        machine.write({"work/3": "weights 3"})
    else:
        run.now += SOON_SECONDS + 1
    assert machine.fail() is None and not machine.snapshots.has_failed


def test_only_a_first_and_only_save_is_given_up_and_the_receipt_says_so(run):
    machine = saved(run, {"work/step/shard": "no metadata"})
    assert machine.fail() == "nothing"
    assert machine.files == UPLOADED and not machine.snapshots.is_resumed
    machine.end()
    assert "started again from nothing" in index.read(run.record).notes[0]


def test_with_one_snapshot_kept_of_many_training_does_not_start_again(run):
    run.configure(checkpoints={"keep": 1})
    assert saved(run, {"work/model": "weights 1"}, {"work/model": "weights 2"}).fail() is None


def test_a_path_in_the_way_costs_the_workdirs_part_but_no_checkpoint_or_output(run):
    both = {"work/repo/file": "cloned", "output/samples/early": "sample"}
    machine = saved(run, both | {"checkpoints/w": "weights 1"}, {"checkpoints/w": "weights 2"})
    tries = [machine.fail(b"mkdir: cannot create directory: File exists") for _ in range(4)]
    assert tries == [
        "snapshot 1",
        "snapshot 2 without its files in the workdir",
        "snapshot 1 without its files in the workdir",
        "snapshot 2 without its files in the workdir and the output folder",
    ]
    assert machine.files == UPLOADED | {"checkpoints/w": "weights 2"}
    machine.save({"checkpoints/w": "weights 3"})
    assert run.boot().files == {"checkpoints/w": "weights 3", "output/samples/early": "sample"}


@pytest.mark.parametrize(
    ("said", "following"), [(b"CUDA error", None), (b"'x' already exists", "snapshot 2")]
)
def test_checkpoints_in_the_workdir_are_dropped_only_for_a_path_in_the_way(run, said, following):
    machine = saved(run, {"work/x/model": "weights 1", "output/log": "l"}, {"work/x/model": "weights 2"})
    assert machine.fail(said) == "snapshot 1"
    assert (machine.fail(said) or "").partition(" without")[0] == (following or "")
