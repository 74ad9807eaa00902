"""What sets a RunPod network volume apart. test_store.py also runs on one."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import boto3
import httpx
import pytest
from botocore.exceptions import ClientError

from dayfly.errors import RecordError, StoreError, UsageError
from dayfly.record import inputs, network_volume, stores
from dayfly.record import store as store_module
from dayfly.record.connect import connect, download
from dayfly.record.store import PART_BYTES, Store, is_refusal
from dayfly.spec.model import Location
from tests.clouds.runpod.volumes import DATA_CENTER, error


@pytest.fixture
def store(volumes, monkeypatch):
    monkeypatch.setattr(network_volume, "_PAUSES", (0, 0))
    monkeypatch.setattr(network_volume, "_LISTING_PAUSES", (0, 0, 0))
    return Store(Location(**volumes.new_volume()))


def paths(store):
    return [meta["path"] for meta in store.objects("")]


def test_the_front_refuses_what_runpod_lacks_and_what_obstore_alone_would_need(volumes, store):
    key_id, secret = volumes.new_key()
    s3 = boto3.client("s3", DATA_CENTER, None, True, None, store.location.endpoint, key_id, secret)
    at = {"Bucket": store.location.bucket, "Key": "dayfly/a"}
    store.put("a", b"first")
    s3.put_object(**at, Body=b"second", IfNoneMatch="*")
    assert s3.get_object(**at)["Body"].read() == b"second"
    assert httpx.get(s3.generate_presigned_url("get_object", at)).status_code == 403
    with pytest.raises(ClientError, match="NotImplemented"):
        s3.delete_objects(Bucket=at["Bucket"], Delete={"Objects": [{"Key": at["Key"]}]})
    with pytest.raises(Exception, match="Invalid last modified"):
        connect(store.location.model_dump(), {}).get("a")
    assert download(store.location.model_dump(), {}, "a") == b"second"


def test_the_address_gives_the_region_with_no_request():
    location = Location(url="s3://abc123", endpoint="https://s3api-us-ks-2.runpod.io/", region="us-east-1")
    assert stores.resolve(location).region == "US-KS-2"
    with pytest.raises(UsageError, match="`kms_key`") as raised:
        stores.resolve(location.model_copy(update={"kms_key": "k"}))
    assert raised.value.where == location.url


@pytest.mark.parametrize(
    "missing", [error(404, "NoSuchKey"), error(400, "InvalidArgument", "object not found")]
)
def test_both_ways_to_say_missing_are_understood(volumes, store, missing):
    volumes.missing = missing
    assert (store.get("a"), store.head("a")) == (None, None)
    with pytest.raises(FileNotFoundError):  # on any other error a booting machine bills on, and asks again
        download(store.location.model_dump(), {}, "a")


@pytest.mark.parametrize(
    "answer",
    [error(403, "AccessDenied"), error(400, "InvalidArgument"), error(404, "NoSuchBucket"), error(524, "")],
)
def test_no_other_answer_means_missing(volumes, store, answer):
    volumes.fault("GET", "", answer.status, answer.body, times=math.inf)
    for read in (store.get, store.head, store.folders):
        with pytest.raises(StoreError):
            read("a")


def test_a_page_from_a_proxy_is_not_an_empty_listing(volumes, store):
    volumes.fault("GET", "", 200, "<html>maintenance</html>", times=math.inf)
    with pytest.raises(StoreError, match="not a listing"):
        store.folders("runs")


def test_a_wrong_or_missing_key_says_so(store, monkeypatch):
    monkeypatch.setenv("RUNPOD_S3_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StoreError, match="SignatureDoesNotMatch") as raised:
        store.get("a")
    assert is_refusal(raised.value) and "credentials" in raised.value.hint
    monkeypatch.delenv("RUNPOD_S3_ACCESS_KEY_ID")
    with pytest.raises(UsageError, match="RUNPOD_S3_ACCESS_KEY_ID"):
        store.get("a")


def test_a_dropped_or_cut_answer_is_asked_for_again(volumes, store):
    store.put("a", b"whole")
    volumes.fault("GET", "", None)
    volumes.fault("GET", "", 200, b"wh", headers={"Content-Length": 5, "Connection": "close"})
    assert store.get("a") == b"whole"


def test_an_object_that_is_far_too_large_is_not_read(store, monkeypatch):
    store.put("a", b"12345")
    monkeypatch.setattr(store_module, "MAX_OBJECT_BYTES", 4)
    with pytest.raises(RecordError) as raised:
        store.get("a")
    assert raised.value.where == store.url("a")


def test_a_listing_waits_out_a_repeated_token_but_not_for_ever(volumes, store):
    for key in "abcde":
        store.put(key, b"")
    volumes.page, volumes.hashing = 2, 3
    assert paths(store) == list("abcde")
    volumes.hashing = math.inf
    with pytest.raises(StoreError) as raised:
        paths(store)
    assert isinstance(raised.value.__cause__, network_volume.StuckListingError)


@pytest.mark.slow
def test_a_file_over_the_limit_of_one_put_goes_in_parts_and_a_full_volume_is_named(volumes, store, tmp_path):
    volumes.largest_put = PART_BYTES + 1
    (tmp_path / "model").write_bytes(bytes(PART_BYTES + 5))
    store.upload("model", tmp_path / "model")
    assert store.head("model")["size"] == PART_BYTES + 5
    volumes.room = 0
    with pytest.raises(StoreError, match=r"no space left(.|\n)*has room"):
        store.put("more", b"x")


def test_a_folder_on_the_volume_is_an_input_without_its_empty_folders(store):
    for key in ("set/a b", "set/deep/c", "set/emptied/d"):
        store.put(key, key.encode())
    store.delete("set/emptied/d")
    found = inputs.list_files("data", store.location / "set")
    assert [(file.path, file.bytes) for file in found.files] == [("a b", 7), ("deep/c", 10)]


@pytest.mark.parametrize("refuses", [False, True])
def test_a_writer_whose_put_is_slow_is_not_overtaken(volumes, store, refuses):
    """With a read, a put and a read back, both of these would win."""
    volumes.refuses_conditions = refuses
    held, bids = threading.Event(), threading.Semaphore(0)

    def before_put(key):
        if key.endswith("/claim") and not held.is_set():
            held.set()
            assert all(bids.acquire(timeout=60) for _ in range(2))  # the other has had a whole turn
        elif held.is_set():
            bids.release()

    volumes.before_put = before_put
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(store.claim, "attempt/claim", b"slow")
        assert held.wait(60)
        assert (store.claim("attempt/claim", b"quick"), slow.result()) == (False, True)
    assert (store.get("attempt/claim"), paths(store)) == (b"slow", ["attempt/claim"])


def test_the_bid_of_a_dead_writer_holds_others_up_only_until_it_is_stale(store, monkeypatch):
    store.put("claim.bid-dead", b"")
    listed = store._volume._entries

    def a_minute_later_at_the_third_look(folder, deep):
        looks.append(folder)
        for meta in listed(folder, deep):
            age = timedelta(seconds=61 if len(looks) > 2 and meta["path"].endswith("dead") else 0)
            yield meta | {"last_modified": meta["last_modified"] - age}

    looks = []
    monkeypatch.setattr(store._volume, "_entries", a_minute_later_at_the_third_look)
    assert (store.claim("claim", b"mine"), len(looks)) == (True, 3)


def test_a_volume_that_does_not_list_the_bid_gives_no_winner(volumes, store, monkeypatch):
    monkeypatch.setattr(network_volume, "STALE_BID", timedelta(seconds=0.1))
    volumes.fault("GET", f"/{store.location.bucket}$", 200, "<ListBucketResult/>", times=math.inf)
    with pytest.raises(StoreError, match="does not list"):
        store.claim("claim", b"mine")
    assert store.get("claim") is None
