"""Run ids: a run takes its stack's name, and later runs of that stack take NAME-2, NAME-3 and so on."""

import itertools
import re
import secrets
import unicodedata

from dayfly.errors import UsageError
from dayfly.record.run_record import CLOSED, RUN, RunRecord
from dayfly.record.store import Store

_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,89}"


def check_name(name: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise UsageError(f"`{name}` cannot name a run", "Use up to 90 letters, digits, `-`, `_` and `.`.")
    return name


def random_name(job_name: str) -> str:
    plain = unicodedata.normalize("NFKD", job_name).encode("ascii", "ignore").decode().lower()
    return f"{re.sub(r'[^a-z0-9]+', '-', plain)[:40].strip('-') or 'job'}-{secrets.token_hex(3)}"


def open_run(store: Store, name: str) -> RunRecord | None:
    # The open run's id is stored under its name. Counting up would not find it, as `rm` leaves gaps.
    pointer = store.get(_pointer(name))
    record = RunRecord(store, pointer.decode()) if pointer else None
    return record if record and record.has(RUN) and not record.has(CLOSED) else None


def open_runs(store: Store) -> list[RunRecord]:
    found = (open_run(store, meta["path"].partition("/")[2]) for meta in store.objects("names"))
    return sorted(filter(None, found), key=lambda record: record.run_id)


def next_run(store: Store, name: str) -> RunRecord:
    ids = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(record for run_id in ids if not (record := RunRecord(store, run_id)).has(RUN))


def set_open_run(record: RunRecord, name: str) -> None:
    record.store.put(_pointer(name), record.run_id.encode())


def close(record: RunRecord) -> None:
    record.stamp(CLOSED)
    pointer = _pointer(record.run.owner.name)
    if record.store.get(pointer) == record.run_id.encode():
        record.store.delete(pointer)


def _pointer(name: str) -> str:
    return f"names/{name}"
