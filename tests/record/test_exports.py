"""The URL of an artifact holds its bytes, for another job or any other reader."""

import hashlib
import random
from pathlib import Path

import pytest

from dayfly.errors import RecordError, StoreError, UsageError
from dayfly.record import exports, formats, sizes
from dayfly.record.snapshots import index, trees
from dayfly.record.snapshots.index import Index, Snapshot
from dayfly.record.snapshots.trees import Entry, Part
from dayfly.record.store import PART_BYTES, Store
from dayfly.stacks.commands import rm
from tests.harness import Rehearsal

pytestmark = pytest.mark.usefixtures("workdir")
ODD = "a b #x 100% é中"
PLAIN = {"model/weights": b"weights", "model/sub dir/é.json": b"{}", "model/empty": b"", "model-2": b"other"}
OUTPUTS = PLAIN | {f"{ODD}/{ODD}.txt": b"odd", f"{ODD}/%41": b"not A"}
WORK = {"out/a": b"same", "out/deep/b": b"same", f"out/{ODD}": b"x", "out/empty": b""}


def storage_in(request, kind):
    if kind == "folder":
        return {"url": str(request.getfixturevalue("tmp_path") / "my store #1")}
    minio = request.getfixturevalue("minio")
    return {"url": f"s3://{minio.new_bucket()}/team", "endpoint": minio.endpoint}


def finished(job):
    run = Rehearsal({"provider": "local", **job})
    run.launch()
    run.watch()
    return run.record


def url_of(record, path):
    url = exports.locate(record, path).url
    exports.export(record, path)
    assert exports.locate(record, path).url == url
    return url


def under(folder, tree):
    return {path.removeprefix(folder): data for path, data in tree.items() if path.startswith(folder)}


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_each_kind_of_url_feeds_another_job(request, kind, tmp_path):
    storage, seed, got = storage_in(request, kind), tmp_path / "seed", tmp_path / "got"
    for area, tree in {"output": OUTPUTS, "work": WORK}.items():
        for path, data in tree.items():
            (seed / area / path).parent.mkdir(parents=True, exist_ok=True)
            (seed / area / path).write_bytes(data)
    first = finished(
        {"storage": storage, "run": f"cp -r {seed}/output/. $DAYFLY_OUTPUT_DIR; cp -r {seed}/work/. ."}
    )
    save = (
        "cd $DAYFLY_CHECKPOINT_DIR; mkdir step-1; printf w >step-1/w; printf o >step-1/o; ln -s step-1 last"
    )
    failed = finished({"storage": storage, "run": f"{save}; exit 3"})
    step = {"w": b"w", "o": b"o"}
    cases = {  # the run, the path, whether it needs an export, and what arrives
        "file": (first, "model/weights", False, b"weights"),
        "empty": (first, "model/empty", False, b""),
        "odd-file": (first, f"{ODD}/{ODD}.txt", False, b"odd"),
        "folder": (first, "model/", False, under("model/", PLAIN)),
        "odd-folder": (first, ODD, True, under(f"{ODD}/", OUTPUTS)),
        "work-file": (first, f"workdir/out/{ODD}", False, b"x"),
        "work-folder": (first, "workdir/out", True, under("out/", WORK)),
        "all": (first, ".", True, OUTPUTS | {f"workdir/{path}": data for path, data in WORK.items()}),
        "link": (failed, "checkpoints/last", True, step),
        "saves": (
            failed,
            "checkpoints",
            True,
            {f"{f}/{n}": step[n] for f in ("step-1", "last") for n in step},
        ),
    }
    needs = {name: exports.locate(record, path).needs_export for name, (record, path, *_) in cases.items()}
    assert needs == {name: case[2] for name, case in cases.items()}
    assert not list(first.store.objects(first.key("exports")))
    urls = {name: url_of(record, path) for name, (record, path, *_) in cases.items()}
    assert urls["work-folder"] == f"{first.url}/exports/workdir/out"
    with pytest.raises(UsageError, match=r"no artifact `model/weight`\nDid you mean `model/weights`"):
        exports.locate(first, "model/weight")
    with pytest.raises(UsageError, match=r"no artifact `zzz`, and ended as failed.*\nIt has `checkpoints/`"):
        exports.locate(failed, "zzz")

    sizes.delete_unused(first, first.state())
    rm.free(rm.target(failed, True), checkpoints_only=True)
    finished({"storage": storage, "inputs": urls, "run": f"cp -rL $DAYFLY_INPUT_DIR/. {got}"})
    arrived = {one.name: contents(one) if one.is_dir() else one.read_bytes() for one in got.iterdir()}
    assert arrived == {name: case[3] for name, case in cases.items()}

    exported = sum(map(len, cases["all"][3].values()))
    assert (
        sizes.measure(first, first.state()).artifacts
        == first.final_receipt().stored_bytes.artifacts + exported
    )
    rm.remove(first)
    assert not list(first.store.objects(first.key("")))


@pytest.fixture(params=["folder", "s3"])
def record(request):
    """An open run without a machine. `commit` gives it files."""
    opened = Rehearsal({"provider": "local", "run": "true", "storage": storage_in(request, request.param)})
    return opened.record


def stored(record, path, *pieces, name=None, attempt_id=1):
    """An output in one object under its own name, or a file of a snapshot in several."""
    parts = [trees.new_part(attempt_id, path, len(piece)) for piece in pieces]
    if len(pieces) == 1:
        parts = [Part(attempt_id, "artifacts", name or path, len(pieces[0]))]
    for part, piece in zip(parts, pieces, strict=True):
        record.store.put(part.key(record), piece)
    whole = b"".join(pieces)
    return Entry(f"output/{path}", "file", len(whole), hashlib.sha256(whole).hexdigest(), tuple(parts))


def commit(record, *entries):
    tree = trees.write(record, trees.new_part(1, trees.LIST, 0), entries, trees.encode(entries))
    snapshot = Snapshot(number=1, time=formats.now(), attempt_id=1, save=1, trees=(tree,))
    index.commit(record, index.INHERITED, Index(snapshots=(snapshot,)))


def at(record, url):
    """What another tool finds under a folder's URL."""
    if record.store.location.scheme == "file":
        return contents(Path(url))
    store = Store(record.store.location.model_copy(update={"url": url}))
    return {meta["path"]: store.get(meta["path"]) for meta in store.objects("")}


def test_a_prefix_is_given_only_if_it_holds_exactly_the_folder(record):
    commit(
        record,
        stored(record, "exact/a", b"1"),
        stored(record, "exact-not/a", b"2"),
        stored(record, "stale/a", b"3"),
        stored(record, "two/a", b"4"),
        stored(record, "two/b", b"5", attempt_id=2),
        stored(record, "renamed/a", b"6", name="renamed/b"),
    )
    stored(record, "stale/deleted", b"7")
    stored(record, "two/b", b"8")
    exact = exports.Located(f"{record.url}/attempts/1/artifacts/exact", needs_export=False)
    assert [exports.locate(record, path) for path in ("exact", "exact/", "./exact")] == [exact] * 3
    assert at(record, url_of(record, "stale")) == {"a": b"3"}
    assert at(record, url_of(record, "two")) == {"a": b"4", "b": b"5"}
    assert at(record, url_of(record, "renamed")) == {"a": b"6"}


def test_files_that_share_an_object_get_their_own(record):
    pack = stored(record, "pack", b"abc").parts[0]

    def packed(path, offset, data):
        part = pack._replace(bytes=len(data), offset=offset)
        return Entry(f"output/{path}", "file", len(data), hashlib.sha256(data).hexdigest(), (part,))

    commit(record, packed("m/a", 0, b"a"), packed(f"m/{ODD}", 1, b"bc"), packed("m/empty", 3, b""))
    assert url_of(record, f"m/{ODD}") == f"{record.url}/exports/m/{ODD}"
    assert at(record, f"{record.url}/exports") == {f"m/{ODD}": b"bc"}
    assert at(record, url_of(record, "m")) == {"a": b"a", ODD: b"bc", "empty": b""}


def test_an_export_follows_the_runs_files_and_repeating_it_moves_nothing(record, monkeypatch):
    commit(record, *(stored(record, f"m/{name}", b"o", b"ld") for name in ("a", "b", "c", "d/e")))
    url = url_of(record, "m")
    commit(record, *(stored(record, f"m/{name}", b"n", b"ew") for name in ("a", "b/c", "d")))
    exports.export(record, "m/b/c")
    assert at(record, url_of(record, "m")) == dict.fromkeys(("a", "b/c", "d"), b"new")
    record.store.put(record.key("exports/m/a"), b"bad")
    assert at(record, url_of(record, "m"))["a"] == b"new"
    for method in ("put", "copy", "write"):
        monkeypatch.delattr(Store, method)
    assert url_of(record, "m") == url


def test_an_interrupted_export_is_completed_without_writing_a_file_twice(record, monkeypatch):
    commit(record, stored(record, "m/a", b"1", b"2"), stored(record, "m/b", b"3", b"4"))
    put, broken, written = Store.put, {"b"}, []

    def flaky(store, key, data):
        if key.rpartition("/")[2] in broken:
            raise StoreError("no room")
        written.append(key.rpartition("/")[2])
        return put(store, key, data)

    monkeypatch.setattr(Store, "put", flaky)
    with pytest.raises(StoreError):
        exports.export(record, "m")
    broken.clear()
    if record.store.location.scheme == "file":
        Path(record.url, "exports/m/b#1").write_text("what a killed write leaves")
    assert at(record, url_of(record, "m")) == {"a": b"12", "b": b"34"}
    assert written.count("a") == 1


def test_large_files_are_joined_and_a_damaged_file_is_never_exported(record):
    head = random.Random(0).randbytes(PART_BYTES + 1)
    big, small = stored(record, "bad/big", head, b"tail"), stored(record, "bad/%", b"1")
    lost = stored(record, "bad/lost", head, b"tail")
    commit(record, stored(record, "good/log", head, b"tail"), big, small, lost)
    assert at(record, url_of(record, "good")) == {"log": head + b"tail"}
    record.store.put(big.parts[1].key(record), b"fail")
    record.store.put(small.parts[0].key(record), b"2")
    record.store.delete(lost.parts[1].key(record))
    with pytest.raises(RecordError, match=r"(?s)3 of 3 files.*SHA-256"):
        exports.export(record, "bad")
    assert at(record, f"{record.url}/exports/bad") == {}
    assert not record.store.unfinished_uploads(record.key("exports"))


def test_a_name_that_the_store_cannot_hold_is_refused(record):
    names = ["../../run.json", "line\nbreak"] + (["take#2"] if record.store.location.scheme == "file" else [])
    for name in names:
        commit(record, stored(record, f"m/{name}", b"1"))
        for action in (exports.locate, exports.export):
            with pytest.raises(UsageError, match=r"(?s)cannot hold a file named.*dayfly fetch"):
                action(record, "m")


def test_a_missing_path_names_the_nearest_and_says_that_the_run_has_not_ended(record):
    with pytest.raises(UsageError, match=r"has not ended\nIt has no artifacts"):
        exports.locate(record, ".")
    commit(record, stored(record, "deep/down/model.pt", b"1"))
    for path in ("model.pt", "/deep/down/model.pt", "deep/down/mod"):
        with pytest.raises(UsageError, match=r"Did you mean .*`deep/down/model\.pt`"):
            exports.locate(record, path)
    with pytest.raises(UsageError, match="no artifact"):
        exports.locate(record, "")
