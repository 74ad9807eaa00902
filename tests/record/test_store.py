import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dayfly.errors import RecordError, StoreError, UsageError
from dayfly.record import files, inputs, stores
from dayfly.record.files import ETag
from dayfly.record.formats import File
from dayfly.record.run_record import RunRecord
from dayfly.record.store import PART_BYTES, Store, is_refusal
from dayfly.spec.model import Location
from tests import minio as minio_server
from tests.clouds.kit.server import Server


def ignore(_count):
    pass


def test_reading_an_empty_store_finds_nothing_and_writes_nothing(store, tmp_path):
    assert (store.get("a"), store.head("a"), store.folders("runs"), list(store.objects(""))) == (
        None,
        None,
        [],
        [],
    )
    store.delete("a")
    assert list(tmp_path.iterdir()) == []


def test_objects_are_listed_and_deleted_by_whole_folder(store):
    for key in ("runs/a/1", "runs/a/x/2", "runs/a-2/1"):
        store.put(key, key.encode())
    assert sorted(store.folders("runs")) == ["a", "a-2"]
    store.delete_under("runs/a")
    assert [meta["path"] for meta in store.objects("runs")] == ["runs/a-2/1"]
    assert store.folders("runs") == ["a-2"]


def test_of_many_who_claim_at_once_exactly_one_wins(store):
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: store.claim("claim", bytes([n])), range(8)))
    assert won.count(True) == 1
    assert store.claim("claim", bytes([won.index(True)]))


@pytest.mark.parametrize(
    ("path", "size"),
    [
        ("empty", 0),
        ("a/large.bin", 2 * PART_BYTES + 1),
        *((name, 3) for name in ("run#1", "new\nline", "50%25", "é ü+?&=*", "back\\slash", "..a", "é" * 125)),
    ],
)
def test_any_file_comes_back_the_same(store, tmp_path, path, size):
    source = tmp_path / "source"
    source.write_bytes(random.Random(0).randbytes(size))
    key = files.key_of("out", path)
    file = files.store_file(store, key, source, path, ignore)
    assert files.fetch_file(store, key, file, tmp_path / "to", ignore) == tmp_path / "to" / path
    assert (tmp_path / "to" / path).read_bytes() == source.read_bytes()


@pytest.mark.parametrize("size", [0, 3, PART_BYTES, PART_BYTES + 1, 2 * PART_BYTES])
def test_an_upload_is_read_back_unless_the_stores_etag_proves_it(store, request, tmp_path, size):
    data, moved = random.Random(0).randbytes(size), []
    (tmp_path / "f").write_bytes(data)
    file = files.store_file(store, "k", tmp_path / "f", "f", moved.append)
    assert (file.bytes, file.sha256) == (size, hashlib.sha256(data).hexdigest())
    assert sum(moved) == size * (1 if request.node.callspec.params["store"] == "s3" else 2)


@pytest.mark.parametrize("has_digests", [True, False])
@pytest.mark.parametrize("kept", [b"good", b"bad!", b"go"])
def test_an_upload_counts_only_if_the_store_holds_its_bytes(tmp_path, has_digests, kept):
    (tmp_path / "f").write_bytes(b"good")
    with Server() as server:
        etag = f'"{hashlib.md5(kept).hexdigest()}"' if has_digests else '"1"'
        server.route("PUT", "/b/k", lambda _: (200, b"", {"ETag": etag}))
        server.route("GET", "/b/k", lambda _: kept)
        store = Store(Location(url="s3://b", endpoint=server.url))
        if kept == b"good":
            assert files.store_file(store, "k", tmp_path / "f", "f", ignore).bytes == 4
            assert [one.method for one in server.requests] == ["PUT"] + ["GET"] * (not has_digests)
        else:
            with pytest.raises(StoreError, match="s3://b/k") as raised:
                files.store_file(store, "k", tmp_path / "f", "f", ignore)
            assert raised.value.__cause__ is None  # no request failed


@given(st.lists(st.binary(max_size=12), min_size=1).filter(lambda pieces: len(b"".join(pieces)) > 5))
def test_an_etag_goes_by_the_parts_however_the_bytes_come(pieces):
    etag, data = ETag(5), b"".join(pieces)
    for piece in pieces:
        etag.update(piece)
    parts = [hashlib.md5(data[at : at + 5]).digest() for at in range(0, len(data), 5)]
    for order in (parts, parts[::-1], parts[:-1]):
        digest = hashlib.md5(b"".join(order)).hexdigest()
        assert etag.matches(f'"{digest}-{len(order)}"') == (order == parts)


@pytest.mark.parametrize("size", [3, 3 * PART_BYTES])
def test_a_file_that_cannot_be_read_is_not_taken_for_a_failing_store(store, size):
    def pieces():
        yield bytes(size // 2)
        raise OSError(5, "Input/output error")

    with pytest.raises(OSError, match="Input/output"):
        store.write("k", pieces(), size)
    assert store.head("k") is None


@pytest.mark.parametrize(
    ("size", "in_one_request"), [(0, True), (3, True), (3, False), (PART_BYTES + 1, False)]
)
def test_a_copy_is_whole_and_outlives_its_source(store, monkeypatch, size, in_one_request):
    if not in_one_request:
        monkeypatch.setattr("dayfly.record.store._MAX_COPY_BYTES", 0)
    data = random.Random(0).randbytes(size)
    store.put("old/a%23 b", data)
    store.copy("old/a%23 b", "new/a%23 b")
    store.put("old/a%23 b", b"changed")
    assert store.get("new/a%23 b") == data
    with pytest.raises(RecordError) as raised:
        store.copy("old/none", "new/none")
    assert raised.value.where == store.url("old/none")


@pytest.mark.slow
def test_s3_copies_an_object_that_is_too_large_for_one_request_by_itself(minio, monkeypatch):
    store = Store(Location(url=f"s3://{minio.new_bucket()}/my team", endpoint=minio.endpoint))
    store.put("old/a%23 é", data := random.Random(0).randbytes(PART_BYTES + 1))
    monkeypatch.setattr("dayfly.record.store._MAX_COPY_BYTES", 0)
    monkeypatch.setattr("dayfly.record.multipart.COPY_PART_BYTES", PART_BYTES)
    monkeypatch.setattr(store, "write", lambda *_: pytest.fail("the bytes came through this computer"))
    store.copy("old/a%23 é", "new/a%23 é")
    assert store.get("new/a%23 é") == data


def test_a_service_that_cannot_copy_gets_the_bytes_from_here(volumes):
    store = Store(Location(**volumes.new_volume()))
    store.put("a", b"data")
    refusal = volumes.fault("PUT", "", 400, when=lambda request: "x-amz-copy-source" in request.headers)
    store.copy("a", "b")
    assert (store.get("b"), refusal.hits) == (b"data", 1)


@given(*[st.text("a./%#25\n", min_size=1, max_size=5)] * 2)
def test_two_paths_never_share_a_key(one, other):
    assert (files.key_of("p", one) == files.key_of("p", other)) == (one == other)
    assert not {"", ".", ".."} & set(files.key_of("p", one).split("/"))


@pytest.mark.parametrize("stored", [b"bad!", b"good and more", b"go"])
def test_a_damaged_object_is_refused_and_the_file_in_its_place_is_kept(store, tmp_path, stored):
    (folder := tmp_path / "to").mkdir()
    (folder / "f").write_bytes(b"good")
    file = files.describe(folder / "f", "f")
    store.put("k", stored)
    with pytest.raises(RecordError, match="SHA-256") as raised:
        files.fetch_file(store, "k", file, folder, ignore)
    assert raised.value.where == store.url("k")
    assert [(path.name, path.read_bytes()) for path in folder.iterdir()] == [("f", b"good")]


@pytest.mark.parametrize("path", ["../x", "a/../../x", "{outside}/x", "link/x", "", "a\0"])
def test_a_name_from_a_machine_cannot_leave_the_folder(store, tmp_path, path):
    folder, outside = tmp_path / "out" / "to", tmp_path / "out"
    folder.mkdir(parents=True)
    (folder / "link").symlink_to(outside)
    store.put("k", b"x")
    with pytest.raises(RecordError, match="outside"):
        files.fetch_file(store, "k", File(path=path.format(outside=outside), bytes=1), folder, ignore)
    assert list(outside.iterdir()) == [folder]


def test_a_link_in_a_files_place_is_replaced_and_not_followed(store, tmp_path):
    (tmp_path / "to").mkdir()
    (tmp_path / "victim").write_text("mine")
    (tmp_path / "to" / "f").symlink_to(tmp_path / "victim")
    store.put("k", b"x")
    files.fetch_file(store, "k", File(path="f", bytes=1), tmp_path / "to", ignore)
    assert ((tmp_path / "victim").read_text(), (tmp_path / "to" / "f").read_text()) == ("mine", "x")


def test_a_refusal_is_an_error_and_never_a_missing_object(minio, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    store = Store(Location(url=f"s3://{minio.new_bucket()}", endpoint=minio.endpoint))
    for read in (store.get, store.head):
        with pytest.raises(StoreError) as raised:
            read("a")
        assert is_refusal(raised.value) and "credentials" in raised.value.hint


def test_a_missing_bucket_is_named(minio):
    with pytest.raises(StoreError, match="NoSuchBucket"):
        Store(Location(url="s3://not-there", endpoint=minio.endpoint)).put("a", b"")


def test_a_profile_serves_when_there_are_no_keys_in_the_environment(minio, monkeypatch, tmp_path):
    location = Location(url=f"s3://{minio.new_bucket()}", endpoint=minio.endpoint)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(UsageError, match="AWS_ACCESS_KEY_ID") as raised:
        Store(location).get("a")
    assert raised.value.where == location.url
    keys = f"aws_access_key_id={minio_server.ACCESS_KEY}\naws_secret_access_key={minio_server.SECRET_KEY}"
    (tmp_path / "credentials").write_text(f"[work]\n{keys}")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert Store(location).claim("a", b"x")


def test_inputs_are_staged_from_folders_files_and_buckets(store, minio, tmp_path):
    bucket = minio.new_bucket()
    for key in ("set/", "set/a", "set/deep/", "set/deep/b c", "set-2/no", "one.bin"):
        minio.client().put_object(Bucket=bucket, Key=key, Body=b"" if key.endswith("/") else key.encode())
    (tmp_path / "data" / "sub").mkdir(parents=True)
    (tmp_path / "data" / "sub" / "x#1").write_text("local")
    sources = {
        "set": Location(url=f"s3://{bucket}/set", endpoint=minio.endpoint),
        "one": Location(url=f"s3://{bucket}/one.bin", endpoint=minio.endpoint),
        "folder": Location(url=str(tmp_path / "data")),
        "file": Location(url=str(tmp_path / "data" / "sub" / "x#1")),
    }
    record, staged = RunRecord(store, "run"), tmp_path / "staged"
    inputs.upload(record, tuple(inputs.list_files(*item) for item in sources.items()), ignore)
    inputs.stage(record, staged, ignore)
    assert {
        str(path.relative_to(staged)): path.read_text() for path in staged.rglob("*") if path.is_file()
    } == {
        "set/a": "set/a",
        "set/deep/b c": "set/deep/b c",
        "one": "one.bin",
        "folder/sub/x#1": "local",
        "file": "local",
    }
    with pytest.raises(UsageError, match=f"`typo`.*s3://{bucket}/se"):
        inputs.list_files("typo", Location(url=f"s3://{bucket}/se", endpoint=minio.endpoint))


def test_a_run_is_found_by_id_or_url_in_a_store_that_was_used_before(store):
    store.put("runs/tune-1/run.json", b"{}")
    stores.remember(store)
    for name in ("tune-1", store.url("runs/tune-1/")):
        assert stores.find(name).store.location == store.location
    with pytest.raises(stores.NoSuchRunError) as raised:
        stores.find("tune1")
    assert "`tune-1`" in raised.value.hint
    with pytest.raises(UsageError, match=r"\.\./tune-1") as raised:
        stores.find("../tune-1")
    assert not isinstance(raised.value, stores.NoSuchRunError)  # no store was searched


@pytest.mark.slow
def test_a_service_without_conditional_puts_can_still_be_claimed():
    objects = {}

    def put(request, key):
        if "If-None-Match" in request.headers:
            return 501, "<Error><Code>NotImplemented</Code></Error>"
        objects[key] = request.body
        return 200, b"", {"ETag": "1"}

    with Server() as server:
        server.route("PUT", "/b/{key}", put)
        server.route("GET", "/b/{key}", lambda _, key: objects.get(key) or (404, b""))
        store = Store(Location(url="s3://b", endpoint=server.url))
        assert store.claim("k", b"first") and not store.claim("k", b"second")
