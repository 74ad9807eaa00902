"""When a snapshot is taken, by what the next attempt finds."""

import io
import json
import pickle
import zipfile
from types import SimpleNamespace

import pytest

from dayfly.trainer.agent.parameters import Thresholds
from dayfly.trainer.agent.snapshots import inotify
from dayfly.trainer.agent.snapshots.truncation import is_truncated


def samples():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as out:
        out.writestr("data.pkl", bytes(500))
    header = json.dumps({"__metadata__": {}, "w": {"data_offsets": [0, 64]}}).encode()
    yield "model.pt", archive.getvalue()
    yield "model.tmp", len(header).to_bytes(8, "little") + header + bytes(64)
    yield "state.json", json.dumps({"log": [{"loss": 1}, {"loss": 2}]}).encode()
    yield "state", pickle.dumps(bytes(500), 4)


ZIP = next(samples())[1]


def logging(machine, name="work/log.txt"):
    return lambda: machine.append(name, "a line\n")


def without_logs(files):
    return {name: text for name, text in files.items() if "log" not in name}


@pytest.mark.parametrize(("name", "data"), list(samples()), ids=["zip", "safetensors", "json", "pickle"])
def test_a_known_format_shows_every_cut_and_other_bytes_of_that_name_pass(tmp_path, name, data):
    def judged(content):
        (tmp_path / name).write_bytes(content)
        return is_truncated(tmp_path / name, len(content))

    assert all(judged(data[:end]) for end in range(9, len(data)))
    assert not any(map(judged, (data, b"step 5", b"{'step': 5}", bytes(100))))


@pytest.mark.parametrize("is_chatty", [True, False])
def test_a_log_that_is_held_open_holds_up_no_save_and_is_stored_too(run, is_chatty):
    machine = run.boot()
    machine.open("work/log.txt", "begun\n")
    for step in (500, 1000):
        machine.write({f"work/model_{step}.pth": str(step)})
        machine.rest(10, logging(machine) if is_chatty else lambda: None)
    found = run.boot().files
    assert without_logs(found) == {"work/model_500.pth": "500", "work/model_1000.pth": "1000"}
    assert found["work/log.txt"].startswith("begun\n") and not run.snapshots[-1].doubt


@pytest.mark.parametrize(("pause", "between"), [(3, 6), (3, 3), (3, 1), (0.5, 0.5), (7, 60), (15, 100)])
def test_a_pause_between_two_files_does_not_mix_two_saves(run, pause, between):
    machine = run.boot()
    rounds = 4 if pause + between > 5 else 30
    for number in range(1, rounds + 1):
        machine.rest(between, logging(machine))
        machine.write({"work/model.pt": f"{number}"})
        machine.rest(pause, logging(machine))
        if number < rounds:
            machine.write({"work/optimizer.pt": f"{number}"})
    found = run.boot().files
    assert found["work/model.pt"] == found["work/optimizer.pt"] and int(found["work/model.pt"]) >= rounds / 2


def test_processes_may_write_their_files_in_any_order(run):
    machine = run.boot()
    for number, ranks in enumerate(("012", "210", "102", "201")):
        machine.save({f"work/rank-{rank}": str(number) for rank in ranks})
        assert (run.snapshots[-1].number, run.snapshots[-1].doubt) == (number + 1, None)


def test_of_two_rests_the_longer_ends_a_save_under_new_names(run):
    machine = run.boot()
    for step in range(1, 7):
        machine.write({f"work/{step}/model": "m"})
        machine.rest(2)
        if step < 6:
            machine.write({f"work/{step}/optimizer": "o"})
            machine.rest(5)
    assert sorted(run.boot().files) == [
        f"work/{n}/{part}" for n in range(1, 6) for part in ("model", "optimizer")
    ]


def test_the_many_pauses_of_one_long_save_are_not_taken_for_its_end(run):
    machine = run.boot()
    machine.rest(300)
    for shard in range(40):
        machine.write({f"work/shard-{shard}": "s"})
        machine.rest(3)
    assert run.snapshots == ()
    machine.rest(7)
    assert [one.line.files for one in run.snapshots] == [40]


def test_a_file_that_changes_at_every_look_holds_up_no_save(run):
    machine, steps = run.boot(), iter(range(1000, 9999))

    def step():
        machine.append("output/predictions.jsonl", "row\n")
        machine.write({"work/state": str(next(steps))})

    machine.rest(30, step)
    machine.write({"checkpoints/model": "m"})
    machine.rest(10, step)
    found = run.boot().files
    assert found["checkpoints/model"] == "m"
    assert found["output/predictions.jsonl"].count("row") == int(found["work/state"]) - 999


def test_a_database_that_stays_open_holds_up_no_save(run):
    machine, versions = run.boot(), iter(range(1000, 9999))
    machine.open("work/runs.db", "0000")
    machine.write({"work/model": "m"})
    machine.rest(12, lambda: machine.write({"work/runs.db": str(next(versions))}))
    assert run.boot().files["work/model"] == "m" and not run.snapshots[-1].doubt


@pytest.mark.parametrize("stall", [3, 30, 300])
@pytest.mark.parametrize(
    ("name", "half", "is_open"),
    [("work/model", "raw", True), ("work/step-2", "raw", True), ("work/model", ZIP[:99], False)],
    ids=["overwritten", "new", "closed"],
)
def test_a_writer_that_stalls_never_costs_the_save_before(run, name, half, is_open, stall):
    run.configure(checkpoints={"keep": 1})
    machine = run.boot()
    machine.save({"work/log": "", "work/model": "whole"})
    machine.open(name, half) if is_open else machine.write({name: half})
    machine.rest(stall, logging(machine, "work/log"))
    assert without_logs(run.boot().files) == {"work/model": "whole"}


def test_a_save_that_goes_on_after_a_stall_is_taken_again_once_it_rests(run):
    machine = run.boot()
    file = machine.open("work/model", "ha")
    machine.rest(10)
    machine.append("work/model", "lf")
    file.close()
    machine.rest(10)
    assert (run.snapshots[-1].doubt, run.boot().files) == (None, {"work/model": "half"})


def test_a_habit_that_looks_like_a_stall_costs_one_save_at_most(run):
    machine = run.boot()
    machine.save({"work/model": "0"})
    for number in range(1, 5):
        machine.write({"work/model": str(number)})
        machine.open(f"work/part-{number}")
        machine.rest(30)
    assert run.boot().files["work/model"] == "4"


def test_a_large_file_is_not_taken_while_it_is_written(run):
    machine = run.boot()
    machine.open("work/model").close()
    machine.rest(12, lambda: machine.append("work/model", bytes(2**19)))
    assert run.snapshots == ()
    machine.rest(10)
    assert [one.line.bytes for one in run.snapshots] == [24 * 2**20]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["a new file at every look", "always cut short"])
def test_whatever_the_job_does_changes_are_committed_within_five_minutes(run, way):
    machine, numbers = run.boot(), iter(range(9999))
    machine.rest(60)
    if way == "always cut short":
        machine.open("work/stream.zip", ZIP[:99])
        machine.rest(300)
    else:
        machine.rest(300, lambda: machine.write({f"work/{next(numbers) // 2}": "x"}))
    assert run.snapshots


@pytest.mark.parametrize("has_inotify", [True, False])
def test_changes_among_many_idle_files_are_committed_within_30_seconds(run, monkeypatch, has_inotify):
    run.thresholds = Thresholds(small_tree_files=10, min_paths_per_scan=1)
    monkeypatch.setattr(inotify, "sys", SimpleNamespace(platform="linux" if has_inotify else "darwin"))
    made = {f"work/data/{number // 20}/{number}": "x" for number in range(600)}
    machine, data = run.boot(made), run.folder / "machine-1/work/data"
    machine.rest(1)
    machine.write({"work/data/15/310": "changed", "work/data/29/new/file": "new", "work/data/0/0": None})
    (data / "3").rename(data / "moved")
    machine.write({"work/data/3/60": "in a new folder of that name"})
    machine.rest(29)
    assert machine.snapshotter.schedule.scanner.has_inotify == has_inotify
    machine.write(
        {"work/data/moved/61": "changed", "work/data/3/60": "again", "work/data/29/new/file": "too"}
    )
    machine.rest(29)
    assert run.boot(made).files == machine.files


def test_a_doubt_may_name_a_file_that_is_not_utf_8(run):
    machine = run.boot()
    machine.open("work/caf\udce9", "half")
    machine.rest(10)
    assert run.snapshots[0].doubt == "work/caf%E9 is open for writing"


@pytest.mark.parametrize("code", [0, 1, 143])
def test_a_file_that_was_open_at_sigterm_is_in_doubt_however_the_job_then_ends(run, code):
    machine = run.boot()
    machine.save({"work/model": "whole"})
    machine.open("work/model", "to")
    machine.stop()
    machine.append("work/model", "rn")
    machine.end(code)
    later = run.boot()
    assert later.files == {"work/model": "whole"} and "work/model was open at the stop" in later.log


@pytest.mark.parametrize(("code", "found"), [(0, "two"), (3, "two"), (143, "two"), (137, "one")])
def test_a_save_in_answer_to_sigterm_counts_unless_the_job_is_then_killed(run, code, found):
    machine = run.boot()
    machine.save({"work/model": "one"})
    machine.stop()
    machine.write({"work/model": "two"})
    machine.end(code)
    assert run.boot().files == {"work/model": found}


def test_a_draft_that_was_open_at_sigterm_counts_once_it_is_renamed(run):
    machine = run.boot()
    machine.save({"work/model": "one"})
    machine.open("work/draft", "two")
    machine.stop()
    (machine.root / "work/draft").replace(machine.root / "work/model")
    machine.end(143)
    assert run.boot().files == {"work/model": "two"}


@pytest.mark.parametrize("left", [b"", pickle.dumps(bytes(500), 4)[:99]], ids=["empty", "half"])
def test_a_dump_that_raises_over_a_good_file_does_not_cost_it(run, left):
    machine = run.boot()
    machine.save({"work/state": "good"})
    machine.write({"work/state": left})
    machine.end(1)
    assert run.boot().files == {"work/state": "good"}
