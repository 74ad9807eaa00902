"""What a job that fails on its restore is started from next."""

import pytest

from dayfly.record.snapshots import index
from dayfly.trainer.agent.snapshots.fallback import PROBATION_SECONDS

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
    assert run.boot(UPLOADED).files["work/model"] == "weights 2"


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
        run.clock.now += PROBATION_SECONDS + 1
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


def test_saves_count_beside_a_larger_dataset(run):
    machine = saved(run, {"work/data": "d" * 10**6}, {"work/1": "1" * 10**5}, {"work/2": "2" * 10**5})
    machine.save({"work/config": "c"})
    machine.save({"work/3": "3" * 10**5, "work/1": None})
    assert machine.fail() is None and not machine.snapshots.has_failed


@pytest.mark.parametrize(("left", "found"), [("1 2 3", "1 2 3"), ("", "1 2")])
def test_a_later_run_goes_on_from_a_failed_try_unless_that_deleted_its_work(run, left, found):
    machine = saved(run, {"work/rows": "1"}, {"work/rows": "1 2", "work/weights": "the largest file"})
    machine.write({"work/rows": left} | ({} if left else {"work/weights": None}))
    while machine.fail():
        pass
    assert run.boot().files["work/rows"] == found


def test_pauses_within_a_long_save_do_not_push_out_the_save_before(run):
    machine = run.boot()
    machine.save({"work/1/all": "whole"})
    run.clock.now += 600
    for shard in "abc":
        machine.save({f"work/2/{shard}": "part"})
    machine = run.boot()
    assert machine.fail() == "snapshot 1"


def test_a_mkdir_in_the_way_costs_nothing(run):
    machine = saved(run, {"work/out/model": "weights 1"}, {"work/out/model": "weights 2"})
    said = "mkdir: cannot create directory \u2018out\u2019: File exists".encode()
    assert machine.fail(said) == "snapshot 2, with `mkdir` as `mkdir -p`"
    assert machine.files["work/out/model"] == "weights 2"


def test_only_the_paths_that_are_in_the_way_are_dropped_and_no_output_is_lost(run):
    first = {"work/repo/file": "cloned", "output/samples/early": "sample", "output/rows": "1"}
    machine = saved(run, first | {"work/w": "weights 1"}, {"work/w": "weights 2"})
    cloning = b"fatal: destination path 'repo' already exists and is not an empty directory."
    making = b"FileExistsError: [Errno 17] File exists: '/var/lib/dayfly/output/samples'"
    assert [machine.fail(said) for said in (cloning, cloning, making)] == [
        "snapshot 1",
        "snapshot 2 without work/repo",
        "snapshot 2 without output/samples, work/repo",
    ]
    assert machine.files == UPLOADED | {"work/w": "weights 2", "output/rows": "1"}
    machine.save({"work/w": "weights 3"})
    assert run.boot().files == {"work/w": "weights 3", "output/rows": "1", "output/samples/early": "sample"}


@pytest.mark.parametrize(
    ("said", "more", "following"),
    [
        (b"'x' already exists, skipping download\nConnectionError", {}, None),
        (b"patch failed", {"checkpoints/c": "c"}, "snapshot 2 without the workdir's files"),
        (b"fatal: not a git repository", {}, "snapshot 2 without the workdir's files, which leaves nothing"),
    ],
)
def test_the_workdir_is_dropped_whole_only_for_a_reason(run, said, more, following):
    machine = saved(run, {"work/x/model": "weights 1"} | more, {"work/x/model": "weights 2"})
    assert [machine.fail(said), machine.fail(said)] == ["snapshot 1", following]
