"""Listing and reading records."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import timedelta

from dayfly.errors import DayflyError
from dayfly.plan.ending import BOOT_LIMIT
from dayfly.plan.receipt import full_receipt, standing
from dayfly.record import formats, sizes
from dayfly.record.formats import FINAL, Receipt
from dayfly.record.logs import LogReader
from dayfly.record.run_record import RECEIPT, RunRecord
from dayfly.record.store import Store
from dayfly.stacks.reporter import Reporter

SILENCE = timedelta(minutes=3)


@dataclass
class History:
    runs: list[tuple[RunRecord, Receipt]] = field(default_factory=list)  # newest first
    skipped: int = 0


def read(stores: list[Store], reporter: Reporter, measure: bool = False) -> History:
    """One bad record, or one bad store of several, is a note. `measure`: the sizes of open runs too."""
    found, now = History(), formats.now()

    def slowly(record: RunRecord) -> Receipt | DayflyError:
        try:
            if receipt := record.final_receipt():
                return receipt
            state = record.state()
            stored = sizes.measure(record, state) if measure else None
            return full_receipt(record, state, now).model_copy(update={"stored_bytes": stored})
        except DayflyError as error:
            return error

    unread: list[RunRecord] = []
    for store in stores:
        try:
            records = [RunRecord(store, run_id) for run_id in store.folders("runs")]
        except DayflyError as error:
            if len(stores) == 1:
                raise
            found.skipped += 1
            reporter.note(f"skipped {store.location.url}: {error.what}")
            continue
        for record in records:
            if receipt := _from_folder(record):
                found.runs.append((record, receipt))
            else:
                unread.append(record)
    with ThreadPoolExecutor(16) as pool:
        for record, answer in zip(unread, pool.map(slowly, unread), strict=True):
            if isinstance(answer, Receipt):
                found.runs.append((record, answer))
            else:
                found.skipped += 1
                reporter.note(f"skipped {record.run_id}: {answer}")
    found.runs.sort(key=lambda run: run[1].created_at.timestamp(), reverse=True)
    return found


def receipts(stores: list[Store], reporter: Reporter) -> list[Receipt]:
    return [receipt for _, receipt in read(stores, reporter).runs]


def _from_folder(record: RunRecord) -> Receipt | None:
    """Several times quicker than through the store. Whatever is amiss is left for that way to explain."""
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
        for intent in record.intents():
            yield from reader.new(intent.slot)
        if not more:
            return
        time.sleep(0.5 if record.store.location.scheme == "file" else 2)


def _is_writing(record: RunRecord) -> bool:
    """By the record alone: an agent that has gone silent is not waited for."""
    now = formats.now()
    if standing(record, now, brief=True).status in FINAL:
        return False
    last = (record.state().tries or [None])[-1]
    if last and last.end:
        return now < last.end.removed_at + SILENCE
    if last and last.heartbeat:
        return now < last.heartbeat.at + SILENCE
    return now < (last.intent.start_by if last else record.run.created_at) + BOOT_LIMIT
