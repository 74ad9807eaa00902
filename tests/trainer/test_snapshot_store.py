"""What a snapshot holds, and how it is stored, pruned and put back."""

import os
import random
import shutil
from pathlib import Path

import pytest

from dayfly.errors import RecordError, StoreError
from dayfly.record import artifacts, sizes
from dayfly.record.run_record import attempt_key
from dayfly.record.snapshots import index, trees, writer
from dayfly.record.snapshots.ledger import SupersededError
from dayfly.record.snapshots.trees import Entry
from dayfly.record.store import Store
from dayfly.trainer.agent.parameters import Thresholds
from tests.trainer.machine import tree

MB = 2**20


class Dead(BaseException):
    """The machine has lost its power."""


def damage(run, text):
    (path,) = (path for path in run.objects if path.read_text() == text)
    path.write_text("x" * len(text))
    return path


def interpose(monkeypatch, count, action):
    """Runs `action` before each of the store's writes and deletes, with how far it is past that number."""
    calls = iter(range(1000))
    for name, method in (("put", Store.put), ("delete", Store.delete)):

        def counted(*arguments, real=method):
            action(next(calls) - count)
            real(*arguments)

        monkeypatch.setattr(Store, name, counted)


def test_names_mean_nothing_and_what_the_job_deletes_goes(run):
    names = ["tmp/ckpt.pt", "model_tmp.pt", "weights.new", "a.lock", "x~", "raw\udcff", "raw%FF", "é #?\n"]
    names += [f"fold{fold}_epoch{fold + 3}.pt" for fold in range(5)] + ["d" * 250 + "/" + "e" * 250]
    files = {f"{area}/{name}": area + ascii(name) for area in trees.AREAS for name in names}
    machine = run.boot()
    machine.save(files | {"checkpoints/step-1/w": "much larger than the next"})
    machine.save({"checkpoints/step-1/w": None, "checkpoints/step-2/w": "less"})
    assert run.boot().files == files | {"checkpoints/step-2/w": "less"}


def test_modes_times_empty_folders_and_links_come_back(run, tmp_path):
    (tmp_path / "elsewhere").write_text("not the job's")
    machine = run.boot()
    machine.write({"work/1/tool": "t", "work/2/w": "w"})
    (machine.root / "work/1/tool").chmod(0o700)
    (machine.root / "work/empty").mkdir()
    links = {"work/last": "->2", "work/dead": "->gone", "work/data": f"->{tmp_path}/elsewhere"}
    machine.save(links | {"output/best": f"->{machine.root}/work/1", "output/far": f"->{tmp_path}/elsewhere"})
    later = run.boot()
    assert later.files == machine.files | {"output/best": "->../work/1", "output/far": "not the job's"}
    assert (later.root / "work/empty").is_dir()
    for name in ("work/1/tool", "work/2/w"):
        was, now = ((one.root / name).stat() for one in (machine, later))
        assert (was.st_mode, was.st_mtime_ns) == (now.st_mode, now.st_mtime_ns)


def test_a_rewrite_that_keeps_its_size_and_time_is_seen(run):
    machine = run.boot()
    machine.save({"work/model": "one"})
    path = machine.root / "work/model"
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text("two")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    machine.end()
    assert run.boot().files == {"work/model": "two"}


def test_the_order_of_times_survives_a_clock_that_is_ten_minutes_ahead(run):
    run.clock.epoch += 10 * 86400 + 600
    machine = run.boot()
    for step in "12":
        machine.save({f"work/{step}/w": step})
    later = run.boot()
    (later.root / "work/3").mkdir()
    assert [p.name for p in sorted(later.volume.work.iterdir(), key=lambda p: p.stat().st_mtime)] == [*"123"]


def test_of_the_workdir_only_what_run_did_is_stored(run):
    made = {f"work/{name}": f"by setup {name}" for name in ("same", "changed", "deleted")}
    run.boot(made).save({"work/changed": "by run", "work/deleted": None})
    assert run.stored == ["by run"]
    assert run.boot(made).files == {"work/same": "by setup same", "work/changed": "by run"}


def test_environments_caches_and_credentials_are_left_out_of_the_workdir_and_named(run):
    out = ["env/pyvenv.cfg", "env/lib/x", "a/__pycache__/x", "repo/.git/HEAD", ".env", "hf/CACHEDIR.TAG"]
    kept = {"work/repo/train.py": "t", "work/.gitignore": "*", "output/.env": "asked for"}
    machine = run.boot(secrets=["s3cr3t-value"])
    machine.save(kept | {f"work/{name}": "no" for name in out} | {"work/key.json": '{"k": "s3cr3t-value"}'})
    assert run.boot().files == kept
    for text in ("(an environment): work/env", "work/repo/.git", "work/.env", "secret): work/key.json"):
        assert text in machine.log


@pytest.mark.parametrize(
    ("patterns", "kept"),
    [
        (["out/", "*.png"], ["out/a", "out/big", "x/a.png"]),
        (["./out", "!big"], ["out/a"]),
        (["!x/b"], ["out/a", "out/big", "x/a.png"]),
        ([], []),
    ],
)
def test_outputs_chooses_among_the_workdirs_files(run, patterns, kept):
    run.configure(outputs=patterns)
    machine = run.boot({"work/code.py": "c"})
    machine.save(
        {f"work/{name}": name for name in ("out/a", "out/big", "x/a.png", "x/b")} | {"output/o": "o"}
    )
    assert sorted(run.boot().files) == ["output/o", *(f"work/{name}" for name in kept)]
    assert "(not in `outputs`)" in machine.log and "work/x/b" in machine.log and "code.py" not in machine.log


def test_a_large_workdir_part_is_stored_with_a_warning_that_names_its_largest_folders(run):
    run.thresholds = Thresholds(large_workdir_bytes=100)
    machine = run.boot()
    machine.save({"work/data/a/1": "d" * 80, "work/out/m": "m" * 20, "checkpoints/c": "c" * 500})
    assert "WARNING" not in machine.log
    machine.save({"work/data/b/2": "e" * 70})
    assert all(text in machine.log for text in ("WARNING", "data (150 B), out (20 B).", "`outputs`"))
    assert run.boot().files == machine.files


def test_past_the_limit_on_files_the_fullest_folder_is_named_and_the_rest_is_kept(run):
    run.thresholds = Thresholds(max_files=50)
    machine = run.boot()
    kept = {"work/out/model": "m", "work/out/config": "c", "work/z": "z"}
    machine.save(kept | {f"work/out/images/{number % 5}/{number}": "i" for number in range(80)})
    assert all(text in machine.log for text in ("WARNING", "50 files", "work/out/images."))
    assert run.boot().files == kept


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_newest_snapshots_are_kept_over_all_attempts_and_the_rest_deleted(run, count):
    run.configure(checkpoints={"keep": count})
    for steps in ((18, 19), (20,), (), (21,)):
        machine = run.boot()
        for step in steps:
            machine.save({"work/model": f"w{step}"})
    assert run.stored == ["w19", "w20", "w21"][-count:]
    assert [one.number for one in run.snapshots] == [2, 3, 4][-count:]


def test_a_growing_log_does_not_push_out_the_save_before(run):
    machine = run.boot()
    for text in ("one", "two"):
        machine.save({"work/model": text})
        machine.rest(100, lambda: machine.append("work/log", "line\n"))
    assert len(run.snapshots) == 2 and {"one", "two"} <= set(run.stored)


def sent(run, action):
    before = set(run.objects)
    action()
    return sum(path.stat().st_size for path in set(run.objects) - before)


def test_unchanged_bytes_are_sent_once_even_when_rewritten_copied_or_restored(run):
    base, machine = "b" * 1000, run.boot()
    machine.save({"work/1/base": base, "work/1/w": "1"})
    assert sent(run, lambda: machine.save({"work/1/base": base, "work/2/base": base, "work/2/w": "2"})) == 1
    machine = run.boot()
    assert sent(run, lambda: machine.save({"output/base": base, "work/3/w": "3"})) == 1


def test_a_log_is_sent_by_its_new_bytes_and_in_few_parts(run):
    machine, dice = run.boot(), random.Random(0)
    machine.save({"work/log": dice.randbytes(2 * MB)})
    before = machine.journal.sent_bytes
    for _ in range(32):
        machine.append("work/log", dice.randbytes(1000))
        machine.rest(30)
    (entry,) = trees.read(run.record, run.snapshots[-1].trees[0])
    assert machine.journal.sent_bytes - before < 200_000 and len(entry.parts) <= 7
    assert run.boot().files == machine.files


def test_a_longer_file_that_differs_in_its_middle_is_no_append(run):
    machine = run.boot()
    machine.save({"work/table": "a" * 2 * MB})
    machine.write({"work/table": "a" * MB + "b" + "a" * 2 * MB})
    machine.rest(30)
    assert run.boot().files == machine.files


def test_very_many_small_files_share_objects_and_only_changed_ones_are_sent_again(run):
    machine = run.boot()
    machine.save({f"work/{number // 50}/{number}": f"{number}" for number in range(writer.LOOSE_FILES + 1)})
    assert len(run.objects) == 1
    assert sent(run, lambda: machine.save({"work/0/7": "seven"})) == 5
    assert run.boot().files == machine.files


@pytest.mark.parametrize("what", ["o2", "its list"])
def test_a_damaged_snapshot_falls_back_whole(run, what):
    machine = run.boot()
    for text in "12":
        machine.save({"work/model": f"m{text}", "output/optimizer": f"o{text}"})
    if what == "o2":
        damage(run, what)
    else:
        run.record.store.put(trees.list_of(run.snapshots[-1].trees[0]).key(run.record), b"?")
    machine = run.boot()
    assert machine.files == {"work/model": "m1", "output/optimizer": "o1"}
    assert "passed over snapshot 2, which is damaged" in machine.log
    machine.save({"work/model": "m2", "output/optimizer": "o2"})
    assert run.boot().files == machine.files


@pytest.mark.parametrize("fault", ["all damaged", "both indexes damaged", "store down"])
def test_a_failed_restore_changes_nothing(run, monkeypatch, fault):
    run.boot().save({"work/model": "precious"})
    if fault == "all damaged":
        damage(run, "precious")
    elif fault == "store down":
        monkeypatch.setattr(Store, "stream", lambda *_: (_ for _ in ()).throw(StoreError("down")))
    for name in index.NAMES * (fault == "both indexes damaged"):
        run.record.store.put(run.record.key(attempt_key(1, name)), b"{")
    before = tree(Path(run.record.url, "attempts"))
    with pytest.raises(StoreError if fault == "store down" else RecordError):
        run.boot()
    after = tree(Path(run.record.url, "attempts"))
    assert after.pop("2/intent.json") and after == before


def test_a_restore_waits_for_a_store_that_is_down_for_minutes(run, monkeypatch):
    run.boot().save({"work/model": "precious"})
    back_at, real = run.clock.now + 600, Store.stream

    def stream(*arguments):
        if run.clock.now < back_at:
            raise StoreError("down")
        return real(*arguments)

    monkeypatch.setattr(Store, "stream", stream)
    assert run.boot().files == {"work/model": "precious"}


def test_one_damaged_index_costs_nothing(run):
    run.boot().save({"work/model": "one"})
    run.record.store.put(run.record.key(attempt_key(1, index.NAMES[0])), b"{")
    assert run.boot().files == {"work/model": "one"}


@pytest.mark.parametrize("moment", range(8))
def test_a_machine_that_dies_at_any_write_leaves_a_whole_snapshot(run, monkeypatch, moment):
    run.configure(checkpoints={"keep": 1})
    machine = run.boot()
    machine.save({"work/model": "m1", "work/optimizer": "o1"})

    def die(late):
        if late >= 0:
            raise Dead

    with monkeypatch.context() as patch, pytest.raises(Dead):
        interpose(patch, moment, die)
        machine.save({"work/model": "m2", "work/optimizer": "o2"})
    version = "1" if moment <= 3 else "2"
    assert run.boot().files == {"work/model": f"m{version}", "work/optimizer": f"o{version}"}
    sizes.delete_unused(run.record, run.record.state())
    assert run.stored == [f"m{version}", f"o{version}"]


@pytest.mark.parametrize("moment", range(5))
def test_a_late_writer_at_any_point_cannot_damage_its_successor(run, monkeypatch, moment):
    run.configure(checkpoints={"keep": 1})
    zombie, successors = run.boot(), []
    zombie.save({"work/model": "1"})
    interpose(monkeypatch, moment, lambda late: late == 0 and successors.append(run.boot()))
    with pytest.raises(SupersededError):
        for text in "234":
            zombie.save({"work/model": text})
    (successor,) = successors
    assert successor.files == {"work/model": "1" if moment <= 2 else "2"} == run.boot().files


@pytest.mark.parametrize("has_room", [True, False])
def test_a_file_that_is_overwritten_during_its_upload_is_stored_as_it_was_or_not_at_all(
    run, monkeypatch, has_room
):
    if not has_room:
        run.thresholds = Thresholds(spare_disk_bytes=2**60)
    machine, real, later = run.boot(), Store.write, [{"work/model": "torn"}]
    machine.save({"work/model": "one"})

    def write(*arguments):
        machine.write(later.pop() if later else {})
        return real(*arguments)

    monkeypatch.setattr(Store, "write", write)
    machine.write({"work/model": "two"})
    while later:
        machine.rest(0.25)
    assert run.boot().files == {"work/model": "two" if has_room else "one"} and "torn" not in run.stored


def test_a_save_that_is_deleted_during_its_upload_is_stored_whole(run, monkeypatch):
    run.thresholds = Thresholds(spare_disk_bytes=2**60)  # so that nothing is copied
    machine, files = run.boot(), {f"work/step-1/{number}": str(number) for number in range(40)}
    interpose(monkeypatch, 0, lambda late: late == 0 and shutil.rmtree(machine.root / "work/step-1"))
    machine.save(files)
    assert run.boot().files == files


def test_a_commit_whose_answer_is_lost_deletes_nothing_that_it_names(run, monkeypatch):
    machine = run.boot()

    def fail(late):
        if 0 <= late < 3:
            raise StoreError("timed out")

    interpose(monkeypatch, 3, fail)
    machine.save({"work/model": "one"})
    assert run.boot().files == {"work/model": "one"}


@pytest.mark.parametrize("checkpoints", [True, False])
def test_fetching_follows_a_run_that_prunes_meanwhile(run, tmp_path, monkeypatch, checkpoints):
    run.configure(checkpoints={"keep": 1})
    machine, real, later = run.boot(), Store.stream, [{"checkpoints/model": "two"}]
    machine.save({"checkpoints/model": "one"})

    def stream(*arguments):
        if later:
            machine.save(later.pop())
        return real(*arguments)

    monkeypatch.setattr(Store, "stream", stream)
    artifacts.download(run.record, tmp_path / "out", checkpoints=checkpoints)
    assert tree(tmp_path / "out") == {"model" if checkpoints else "checkpoints/model": "two"}


def test_a_lost_machines_last_snapshot_is_delivered_with_its_links(run, tmp_path):
    files = {"output/workdir": "mine", "work/out/2/w": "w", "work/out/last": "->2", "checkpoints/c": "c"}
    run.boot().save(files | {"output/model": "->../work/out/2", "output/loop": "->."})
    artifacts.download(run.record, tmp_path / "out")
    wanted = {"workdir": "mine", "model/w": "w", "workdir_/out/2/w": "w", "workdir_/out/last": "->2"}
    assert tree(tmp_path / "out") == wanted


def test_a_file_that_the_user_has_edited_survives_a_fetch(run, tmp_path):
    run.boot().save({"output/same": "s", "output/notes": "the job's", "checkpoints/notes": "saved"})
    out = tmp_path / "out"
    for edit in ("first", "second"):
        artifacts.download(run.record, out)
        (out / "notes").write_text(edit)
    artifacts.download(run.record, out, checkpoints=True)
    assert tree(out) == {"same": "s", "notes": "saved", "notes.~1~": "first", "notes.~2~": "second"}
    artifacts.download(run.record, out, overwrite=True)
    assert tree(out)["notes"] == "the job's" and len(tree(out)) == 4


def test_names_in_a_snapshot_never_lead_out_of_the_folder(run, tmp_path):
    run.boot().save({"checkpoints/w": "one"})
    (good,) = run.snapshots
    (file,) = trees.read(run.record, good.trees[0])
    (tmp_path / "outside").write_text("mine")
    os.utime(tmp_path / "outside", (1, 1))
    links = [
        Entry("checkpoints/a", "link", target="../outside", leads_to="checkpoints/../outside"),
        Entry("checkpoints/../c", "link", target="w", leads_to="checkpoints/w"),
    ]

    def forged(number, *entries):
        listed = trees.write(run.record, trees.new_part(1, "list", 0), entries, trees.encode(entries))
        return good.model_copy(update={"number": number, "trees": (listed,)})

    odd = forged(2, file, *links), forged(3, file._replace(path="checkpoints/../../outside"))
    index.commit(run.record, 1, index.Index(snapshots=(good, *odd)))
    artifacts.download(run.record, tmp_path / "out", checkpoints=True)
    assert tree(tmp_path / "out") == {"w": "one"} and not (tmp_path / "c").exists()
    assert run.boot().files == {"checkpoints/w": "one"} and (tmp_path / "outside").stat().st_mtime == 1
