"""`fetch --only` and `--follow`, on the snapshots that the agent takes."""

import os

import pytest

from dayfly.cli.downloads import fetch_to, follow_to
from dayfly.errors import DayflyError, StoreError, UsageError
from dayfly.record import artifacts, fetched_files
from dayfly.record.mirror import Mirror
from dayfly.record.selection import Selection
from dayfly.record.store import Store
from dayfly.stacks.commands import fetch
from dayfly.stacks.reporter import Clock
from tests.trainer.machine import tree

EVENTS = "runs/events.out.tfevents.1"


@pytest.fixture
def follow(run, tmp_path, monkeypatch):
    """Follows while `job` goes on by one `yield` in each pause. The run ends with it."""

    def follow(job, *patterns):
        receipt = type("Receipt", (), {"status": "running"})

        def pause(*_):
            assert receipt.status == "running" or next(spare)
            receipt.status = next(job, "succeeded") or "running"

        spare = iter([True] * 5)
        monkeypatch.setattr(fetch, "current_receipt", lambda *_, **__: receipt)
        monkeypatch.setattr(Clock, "sleep", pause)
        return follow_to(run.record, tmp_path / "here", False, False, Selection(patterns))

    return follow


def change(machine, files=None, **appended):
    machine.write(files or {})
    for area, content in appended.items():
        machine.append(f"{area}/{EVENTS}", content)
    machine.rest(22)


def test_what_is_followed_is_never_uploaded_unless_the_user_edits_it(run, follow, tmp_path, monkeypatch):
    machine, here, fetch_all = run.boot(), tmp_path / "here", Mirror.fetch

    def left_out():
        return fetched_files.unchanged(here, fetched_files.inside(tmp_path).get(here, ()), lambda *_: False)

    def fetch_and_look(mirror, entries):
        fetch_all(mirror, entries)
        assert left_out() == [here]  # as a kill would leave it

    def job():
        monkeypatch.setattr(Mirror, "fetch", fetch_and_look)
        machine.write({f"output/{EVENTS}": "head"})
        for event in (b"first", b"second"):
            change(machine, output=event)
            yield
            assert left_out() == [here]
        (here / EVENTS).write_text("mine")
        yield

    follow(job())
    assert left_out() == []


def test_only_takes_what_matches_in_any_folder_and_names_what_does_not(run, tmp_path, capsys):
    areas = {f"{area}/{EVENTS}": area for area in ("work", "output", "checkpoints")}
    run.boot().save(areas | {"output/model.pt": "m", "work/runs/big.bin": "b"})
    fetch_to(run.record, tmp_path / "here", only=Selection(["runs/", "!*.bin", "*.png"]))
    wanted = {EVENTS: "output", f"workdir/{EVENTS}": "work", f"checkpoints/{EVENTS}": "checkpoints"}
    assert tree(tmp_path / "here") == wanted
    assert "no file matches `*.png`." in capsys.readouterr().out
    with pytest.raises(DayflyError, match="no file matches `logs/`"):
        fetch_to(run.record, tmp_path / "here", only=Selection(["logs/"]))


@pytest.mark.parametrize("pattern", ["", " ", "#runs", "!", "a\\"])
def test_a_pattern_that_git_would_skip_is_refused(pattern):
    with pytest.raises(UsageError, match="is not a pattern"):
        Selection([pattern])


@pytest.mark.parametrize("size", [100, 2**20])
def test_an_open_file_gains_the_new_bytes_and_only_those_are_downloaded(
    run, follow, tmp_path, monkeypatch, size
):
    machine, between, ranges = run.boot(), Store.between, []

    def counted(store, key, first, end):
        ranges.extend([end - first] if "tfevents" in key else [])
        return between(store, key, first, end)

    def job():
        change(machine, {f"checkpoints/{EVENTS}": os.urandom(size), "output/model.pt": "m"})
        monkeypatch.setattr(Store, "between", counted)
        yield
        with (tmp_path / "here" / "checkpoints" / EVENTS).open("rb") as reader:
            assert len(reader.read()) == size
            for event in (b"second", b"third"):
                change(machine, checkpoints=event)
                ranges.clear()
                yield
                assert (reader.read(), ranges) == (event, [len(event)])

    assert follow(job(), "*tfevents*") == [tmp_path / "here" / "checkpoints" / EVENTS]
    assert len(tree(tmp_path / "here")) == 1


def test_only_a_file_of_the_users_gets_a_backup_also_after_ctrl_c(run, follow, tmp_path):
    machine, here = run.boot(), tmp_path / "here"
    here.mkdir()
    (here / "a").write_text("mine")

    def job(*texts):
        for text in texts:
            change(machine, {f"output/{name}": text for name in "abc"})
            yield

    def interrupted():
        yield from job("first", "2nd")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        follow(interrupted())
    (here / "b").write_text("edited")
    follow(job("the third"))
    assert tree(here) == dict.fromkeys("abc", "the third") | {"a.~1~": "mine", "b.~1~": "edited"}


def test_a_pruned_snapshot_and_an_outage_are_waited_out(run, follow, tmp_path, monkeypatch, capsys):
    machine, delivered = run.boot(), artifacts.delivered

    def pruning(*arguments):
        monkeypatch.setattr(artifacts, "delivered", delivered)
        found = delivered(*arguments)
        for text in "bcd":
            change(machine, {"output/state": text})
        return found

    def down(*_):
        raise StoreError("the store is down")

    def job():
        change(machine, {"output/state": "a"})
        monkeypatch.setattr(artifacts, "delivered", pruning)
        yield
        assert tree(tmp_path / "here") == {}
        with monkeypatch.context() as outage:
            outage.setattr(Store, "get", down)
            yield from [None] * 20

    follow(job())
    assert tree(tmp_path / "here") == {"state": "d"}
    assert capsys.readouterr().out.count("trying again") == 1


def test_damage_in_a_run_that_has_ended_is_an_error(run, follow, tmp_path):
    run.boot().save({"output/state": "good"})
    run.objects[0].write_text("evil")
    with pytest.raises(DayflyError, match="1 of 1 files were not fetched"):
        follow(iter(()))
    assert tree(tmp_path / "here") == {}
