"""The uploads that killed sweeps have left under `<storage>/sweeps/NAME/ID/`."""

import collections
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from dayfly.errors import UsageError
from dayfly.plan.sweep import TAG
from dayfly.record import bench, formats, run_ids
from dayfly.record.formats import Receipt
from dayfly.record.store import Store
from dayfly.report.cost.daily import last_billed

# A live sweep has no open run while it uploads, or between two runs.
LEAST_QUIET = timedelta(days=1)


@dataclass(frozen=True)
class Upload:
    store: Store
    sweep: str
    prefix: str
    created_at: datetime
    bytes: int

    @property
    def url(self) -> str:
        return self.store.url(self.prefix)


def find(store: Store, receipts: Iterable[Receipt], before: datetime) -> list[Upload]:
    """The uploads of sweeps with no activity since `before`. `receipts` are those of this store."""
    before = min(before, formats.now() - LEAST_QUIET)
    objects = collections.defaultdict(list)
    for meta in store.objects("sweeps"):
        if len(parts := meta["path"].split("/")) > 3:
            objects[parts[1], "/".join(parts[:3])].append(meta)
    if not objects:
        return []
    recent = (_owner(one.tags) for one in receipts if last_billed(one) > before)
    active = {*recent, *_with_open_runs(store)}
    return [
        Upload(store, sweep, prefix, at, sum(meta["size"] for meta in listed))
        for (sweep, prefix), listed in objects.items()
        if sweep not in active and (at := max(meta["last_modified"] for meta in listed)) <= before
    ]


def remove(upload: Upload) -> None:
    """Looks again, since a sweep on a sleeping laptop may have gone on while the user was being asked."""
    if upload.sweep in _with_open_runs(upload.store):
        raise UsageError(f"the sweep `{upload.sweep}` has an open run")
    upload.store.delete_under(upload.prefix)


def _with_open_runs(store: Store) -> set[str | None]:
    return {_owner(record.run.spec.tags) for record in run_ids.open_runs(store)}


def _owner(tags: Mapping[str, str]) -> str | None:
    return tags.get(TAG, tags.get(bench.TAG))
