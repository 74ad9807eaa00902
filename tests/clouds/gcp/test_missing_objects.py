"""A machine may not list, and Cloud Storage may then answer 403 for an object that is only missing."""

import itertools
import math

import pytest

from dayfly.errors import StoreError
from dayfly.record.run_record import RUN, RunRecord, attempt_key
from dayfly.record.snapshots import index
from dayfly.record.store import Store

DENIED = "<Error><Code>AccessDenied</Code><Message>Access denied.</Message></Error>"


@pytest.fixture(params=[404, 403])
def record(request, cloud, open_run, monkeypatch):
    """A run's record, as its machine sees it."""
    cloud.storage.hides_missing = request.param == 403
    (run := open_run()).launch()
    monkeypatch.setenv("DAYFLY_METADATA_URL", cloud.compute.created[0].metadata_server.url)
    return RunRecord(Store(run.record.store.location, {"kind": "identity"}), run.record.run_id)


def test_a_missing_object_is_missing_to_every_call(record):
    store, key = record.store, record.key("absent")
    assert (store.get(key), store.head(key), store.delete(key)) == (None, None, None)
    assert index.read(record) == index.Index()
    assert store.claim(key, b"mine") and not store.claim(key, b"another's")


def test_lost_rights_are_an_error_and_never_no_snapshot(cloud, record):
    assert record.run and not record.has("absent")
    cloud.iam.grant_delay = math.inf
    for call in (record.store.get, record.store.head, record.store.delete):
        with pytest.raises(StoreError):
            call(record.key("absent"))
    with pytest.raises(StoreError):
        index.read(record)
    cloud.iam.grant_delay = 0
    assert not record.has("absent")


@pytest.mark.parametrize("refusals", [1, 2, 3, 5])
def test_rights_that_are_gone_for_a_few_requests_hide_no_object(cloud, record, refusals):
    assert not record.has("absent")
    record.store.put(key := record.key(attempt_key(1, index.NAMES[0])), b"saved")
    cloud.gcs.fault("*", "", 403, DENIED, times=refusals)
    with pytest.raises(StoreError):
        record.store.get(key)


def test_a_grant_that_has_reached_only_some_servers_hides_no_object(cloud, record):
    record.store.put(key := record.key("saved"), b"saved")
    turns = itertools.cycle([True, False, True, True, False, False, True])
    cloud.gcs.fault("*", "", 403, DENIED, times=math.inf, when=lambda _: next(turns))
    for _ in range(14):
        try:
            assert record.store.get(key) == b"saved"
        except StoreError as error:
            assert "AccessDenied" in error.what


def test_an_object_that_can_be_seen_but_not_read_is_not_missing(cloud, record):
    """As with a key of its own that the machine may not use."""
    record.store.put(key := record.key("saved"), b"saved")
    cloud.gcs.fault("GET", "saved", 403, DENIED, times=math.inf)
    with pytest.raises(StoreError):
        record.store.get(key)


@pytest.mark.parametrize("record", [404], indirect=True)
def test_where_missing_objects_answer_404_a_403_is_always_a_refusal(cloud, record):
    cloud.gcs.fault("*", "saved", 403, DENIED, times=math.inf)
    with pytest.raises(StoreError):
        record.store.get(record.key("saved"))


def test_a_machine_whose_run_has_lost_its_first_object_can_still_tell(record):
    record.store.delete(record.key(RUN))
    assert not record.has(RUN)
