"""`run --from`: this computer's spec and code, on one snapshot of an ended run."""

import functools
import hashlib
import tempfile
import zipfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from dayfly.errors import RecordError, StoreError, UsageError
from dayfly.record import revisions, stores
from dayfly.record.copies import Copier
from dayfly.record.files import Progress
from dayfly.record.run_record import RunRecord
from dayfly.record.snapshots import index, new_code, trees
from dayfly.record.snapshots.index import INHERITED, Index
from dayfly.spec.load import Job
from dayfly.spec.model import JobSpec
from dayfly.stacks.prepare.inputs import chosen_storage
from dayfly.stacks.prepare.plan import Plan, make_plan
from dayfly.stacks.prepare.upload import Contents
from dayfly.stacks.reporter import Reporter
from dayfly.stacks.runs import earlier

_MOST_NAMED = 5


def plan_job(
    job: Job, storage: str | None, run: str | None, snapshot: int | None, reporter: Reporter
) -> Plan:
    """The plan for a launch, on the snapshot of `run` if that is given."""
    if run is None:
        if snapshot is not None:
            raise UsageError("a snapshot is given, but no run to take it from", "Add `--from RUN`.")
        return make_plan(job, storage)
    old = stores.find_near(run, stores.resolve(chosen_storage(job, storage) or stores.local_default()))
    earlier.tear_down_if_ended(old, reporter)
    kept = earlier.snapshots_of(old, snapshot)
    earlier.require_same_recipe(job, old, kept)
    return make_plan(job, storage, lambda spec: ContinuedContents(spec, old, kept))


class ContinuedContents(Contents):
    """Takes only the best snapshot, so that new code which fails on it cannot succeed on an older one."""

    def __init__(self, spec: JobSpec, old: RunRecord, kept: Index) -> None:
        super().__init__(spec)
        self.old, self.resumed_from, self.origin = old, old.url, old.run.origin or old.url
        self.snapshot, self.count = kept.best_first[0], kept.count
        each = revisions.entries_of(old, self.snapshot)
        every = [entry for entries in each for entry in entries]
        merge = new_code.merge(_checksums(old), self.workdir, every, spec)
        self.entries = [list(filter(merge.keeps, entries)) for entries in each]
        fresh = {name: path for name, path in self.workdir.files.items() if name not in merge.stale}
        size = self.workdir.bytes - sum(self.workdir.files[name].stat().st_size for name in merge.stale)
        self.workdir = replace(self.workdir, files=fresh, bytes=size)
        self.code_time = old.run.code_time or old.run.created_at
        self.newer_files = tuple(sorted(merge.edited & fresh.keys()))

        self.notes += (f"it goes on from snapshot {self.snapshot.number} of the run {old.run_id}",)
        if (newest := kept.snapshots[-1]) != self.snapshot:
            self.notes += (f"snapshot {newest.number} is newer, but may hold half a save: {newest.doubt}",)
        if yours := {entry.path.partition("/")[2] for entry in every if not merge.keeps(entry)}:
            self.notes += (f"changed here since, so not taken from the snapshot: {_named(yours)}",)
        if merge.stale:
            self.notes += (new_code.note_on_stale(merge.stale),)

    @property
    def restored(self) -> set[str]:
        return trees.workdir_paths(entry for entries in self.entries for entry in entries)

    @functools.cached_property
    def fingerprint(self) -> str:
        parts = self.fingerprint_with(self.spec), self.old.url, str(self.snapshot.number)
        return hashlib.sha256("\0".join(parts).encode()).hexdigest()

    def upload_inputs(self, record: RunRecord, progress: Progress) -> None:
        try:
            copied = tuple(map(Copier(self.old, record, progress).tree, self.entries))
        except RecordError as error:  # as a StoreError, the record that was begun is removed
            what = f"snapshot {self.snapshot.number} of `{self.old.run_id}` is damaged: {error}"
            raise StoreError(what, "Choose another with --snapshot.") from None
        changes = {"attempt_id": INHERITED, "trees": copied, "state": "kept", "doubt": None}
        only = self.snapshot.model_copy(update=changes)
        index.commit(record, INHERITED, Index(snapshots=(only,), count=self.count, is_required=True))
        super().upload_inputs(record, progress)


def _checksums(old: RunRecord) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as scratch:
        revisions.write_latest_code(old, path := Path(scratch, "code.zip"))
        with zipfile.ZipFile(path) as archive:
            return {entry.filename: entry.CRC for entry in archive.infolist()}


def _named(paths: Collection[str]) -> str:
    more = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(sorted(paths)[:_MOST_NAMED]) + more
