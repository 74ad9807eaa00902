"""Inputs that are another run's artifacts: `run:ID` or `run:ID/path`.

A plan pins one as `run:URL#path`, with its record's URL, since a stack's name moves on to its next run.
"""

import tempfile
from pathlib import Path

from dayfly.errors import RecordError, StoreError, UsageError
from dayfly.record import exports, stores
from dayfly.record.copies import InputFolder
from dayfly.record.fetch import Download
from dayfly.record.files import Progress
from dayfly.record.formats import File, Input
from dayfly.record.run_record import RunRecord
from dayfly.record.snapshots.trees import Entry
from dayfly.record.store import Store
from dayfly.spec.model import Location


def pinned(name: str, source: Location, storage: Location) -> Location:
    run, path = source.run_and_path
    if "/" in run:
        return source
    try:
        record = stores.find_near(run, storage)
    except UsageError as error:
        raise UsageError(f"input `{name}`: {error.what}", error.hint) from None
    return record.store.location.model_copy(update={"url": f"run:{record.url}#{path}", "kms_key": None})


def listed(name: str, source: Location) -> Input:
    _, entries, single = _chosen(name, source)
    return Input(name=name, source=source, single=single, files=_described(entries))


def content(name: str, source: Location, path: str) -> bytes:
    """Of one small file."""
    record, entries, _ = _chosen(name, source)
    with tempfile.TemporaryDirectory() as folder:
        Download(record, Path(folder), lambda _: None).fetch([one for one in entries if one.path == path])
        return Path(folder, path).read_bytes()


def copy(item: Input, record: RunRecord, progress: Progress) -> None:
    """Raises StoreError, on which a launch removes the record that it has begun."""
    assert item.source
    try:
        earlier, entries, _ = _chosen(item.name, item.source)
        if _described(entries) != item.files:
            raise RecordError(f"the artifacts of `{earlier.run_id}` have changed since the plan")
        InputFolder(record, item.name).fill(earlier, entries, progress)
    except (RecordError, UsageError) as error:
        raise StoreError(f"cannot copy input `{item.name}`: {error}") from None


def _chosen(name: str, source: Location) -> tuple[RunRecord, list[Entry], bool]:
    """The run, its files under the paths that the job will see, and whether the input is one file."""
    url, path = source.run_and_path
    place, _, run_id = url.rpartition("/runs/")
    record = RunRecord(Store(stores.resolve(source.model_copy(update={"url": place}))), run_id)
    try:
        _require_success(record)
        top, entries = exports.chosen(record, path or ".")
    except UsageError as error:
        raise UsageError(f"input `{name}`: {error.what}", error.hint) from None
    if any(entry.kind == "zip" for entry in entries):
        what = f"input `{name}`: the files of `{run_id}` are in an earlier release's archive"
        raise UsageError(what, _by_hand(record))
    if entries[0].path == top:
        return record, [entries[0]._replace(path=name)], True
    return record, [one._replace(path=one.path.removeprefix(f"{top}/")) for one in entries], False


def _require_success(record: RunRecord) -> None:
    name, status = record.run_id, exports.ending(record, record.state())
    if status is None:
        raise UsageError(f"the run `{name}` has not ended", f"`dayfly watch {name}` waits for it.")
    if status != "succeeded":
        raise UsageError(
            f"the run `{name}` ended as {status}, so its files may be unfinished", _by_hand(record)
        )


def _by_hand(record: RunRecord) -> str:
    return f"To use them, run `dayfly fetch {record.run_id} DIR`, and give that folder as the input."


def _described(entries: list[Entry]) -> tuple[File, ...]:
    return tuple(File(path=e.path, bytes=e.bytes, sha256=e.sha256, executable=e.executable) for e in entries)
