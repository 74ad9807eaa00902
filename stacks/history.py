"""Listing and reading records."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import timedelta

from dayfly.errors import DayflyError
from dayfly.plan.attempt_end import BOOT_LIMIT
from dayfly.plan.receipt import as_of, current_receipt, full_receipt
from dayfly.record import formats, sizes
from dayfly.record.formats import FINAL, Receipt
from dayfly.record.logs import LogReader
from dayfly.record.run_record import CLOSED, RECEIPT, RunRecord
from dayfly.record.store import Store
from dayfly.stacks.reporter import Reporter

_LOG_SILENCE = timedelta(minutes=3)
_CLOCK_SLACK_SECONDS = 60


@dataclass
class History:
    runs: list[tuple[RunRecord, Receipt]] = field(default_factory=list)  # newest first
    open: set[RunRecord] = field(default_factory=set)  # not torn down yet, or with leftovers
    skipped: int = 0
    unread: int = 0  # closed runs that `read_newest` had no need to read


def read(stores: list[Store], reporter: Reporter, measure: bool = False) -> History:
    """Skips a bad record, or one bad store of several, with a note. `measure` adds open runs' sizes."""
    found = History()
    _add(found, _records(found, stores, reporter), reporter, measure)
    return found


def read_newest(stores: list[Store], reporter: Reporter, count: int) -> History:
    """At least the newest `count` runs and every open one. A run that closed before they began is older."""
    found = History()
    closed_at = {record: _closed_at(record) for record in _records(found, stores, reporter)}
    closed = sorted((one for one in closed_at if closed_at[one]), key=closed_at.__getitem__, reverse=True)
    _add(found, [one for one in closed_at if not closed_at[one]], reporter)
    done = 0
    while done < len(closed):
        began = found.runs[count - 1][1].created_at.timestamp() if len(found.runs) >= count else 0
        batch = closed[done : done + max(count, done)]  # doubling, as in a copied store all times are new
        if not (batch := [one for one in batch if closed_at[one] >= began - _CLOCK_SLACK_SECONDS]):
            break
        _add(found, batch, reporter)
        done += len(batch)
    found.unread = len(closed) - done
    return found


def _closed_at(record: RunRecord) -> float:
    """0 if the run is open. Also 0 in a bucket, where asking would cost as much as reading the receipt."""
    if record.store.location.scheme != "file":
        return 0
    try:
        return os.stat(f"{record.store.location.url}/{record.key(CLOSED)}").st_mtime  # noqa: PTH116
    except OSError:
        return 0


def _records(found: History, stores: list[Store], reporter: Reporter) -> list[RunRecord]:
    records = []
    for store in stores:
        try:
            records += [RunRecord(store, run_id) for run_id in store.folders("runs")]
        except DayflyError as error:
            if len(stores) == 1:
                raise
            found.skipped += 1
            reporter.note(f"skipped {store.location.url}: {error.what}")
    return records


def _add(found: History, records: list[RunRecord], reporter: Reporter, measure: bool = False) -> None:
    now = formats.now()

    def read_one(record: RunRecord) -> tuple[Receipt, bool] | DayflyError:
        try:
            if receipt := record.final_receipt():
                return receipt, True
            state = record.state()
            stored = sizes.measure(record, state) if measure else None
            return full_receipt(record, state, now).model_copy(update={"stored_bytes": stored}), False
        except DayflyError as error:
            return error

    def add(record: RunRecord, receipt: Receipt, is_stored: bool) -> None:
        found.runs.append((record, as_of(receipt, now) if is_stored else receipt))
        if not is_stored or receipt.leftovers or receipt.status not in FINAL:
            found.open.add(record)

    unread: list[RunRecord] = []
    for record in records:
        if receipt := _from_folder(record):
            add(record, receipt, True)
        else:
            unread.append(record)
    with ThreadPoolExecutor(16) as pool:
        for record, answer in zip(unread, pool.map(read_one, unread), strict=True):
            if isinstance(answer, DayflyError):
                found.skipped += 1
                reporter.note(f"skipped {record.run_id}: {answer}")
            else:
                add(record, *answer)
    found.runs.sort(key=lambda run: run[1].created_at.timestamp(), reverse=True)


def _from_folder(record: RunRecord) -> Receipt | None:
    """Several times quicker than the store's client. On any error gives None, for the client to report it."""
    if record.store.location.scheme != "file":
        return None
    try:
        with open(f"{record.store.location.url}/{record.key(RECEIPT)}", "rb", 0) as file:  # noqa: PTH123
            receipt = Receipt.model_validate_json(file.read())
    except (OSError, ValueError):
        return None
    return receipt if receipt.format <= Receipt.model_fields["format"].default else None


def logs(record: RunRecord, follow: bool) -> Iterator[bytes]:
    reader = LogReader(record)
    while True:
        more = follow and _is_writing(record)
        for request in record.requests():
            yield from reader.new(request.attempt_id)
        if not more:
            return
        yield b""  # lets the reader show what it has held back
        time.sleep(0.5 if record.store.location.scheme == "file" else 2)


def _is_writing(record: RunRecord) -> bool:
    """Judged from the record, so an agent that has been silent for long counts as done."""
    now = formats.now()
    if current_receipt(record, now, brief=True).status in FINAL:
        return False
    last = (record.state().attempts or [None])[-1]
    if last and last.end:
        return now < last.end.removed_at + _LOG_SILENCE
    if last and last.heartbeat:
        return now < last.heartbeat.at + _LOG_SILENCE
    return now < (last.request.start_by if last else record.run.created_at) + BOOT_LIMIT
