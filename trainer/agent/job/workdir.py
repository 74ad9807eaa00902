"""The uploaded files in the workdir: as launched, and after each `retry`."""

import contextlib
import os
import zipfile
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path

from dayfly.record import bundle, files, revisions
from dayfly.record.formats import File
from dayfly.record.revisions import Checksum, Listing, Revision
from dayfly.trainer.agent.machine import Machine
from dayfly.trainer.agent.retries import Retries
from dayfly.trainer.agent.snapshots.restore import remove
from dayfly.trainer.agent.telemetry.journal import Journal


class Workdir:
    def __init__(self, machine: Machine, journal: Journal) -> None:
        self.machine, self.journal, self._retries = machine, journal, Retries(machine, journal.say)
        self.revisions: list[Revision] = []
        self._checksums: dict[str, Checksum] = {}

    @property
    def listing(self) -> Listing:
        return Listing(files=self._checksums)

    def unpack(self) -> None:
        """Leaves nothing in it but the uploaded files."""
        remove(self.machine.work)
        self._checksums = {}
        run = self.journal.record.run
        self._add(run.workdir, (), run.code_time or run.created_at)
        self._date(self._checksums.keys() & run.newer_files, run.created_at)
        for revision in self.revisions:
            self._add(revision.patch, revision.deleted, revision.created_at)

    def revise(self, revision: Revision) -> None:
        self.revisions.append(revision)
        self._add(revision.patch, revision.deleted, None)

    def _date(self, paths: Iterable[str], sent_at: datetime) -> None:
        seconds = min(sent_at.timestamp(), self.machine.clock.wall())
        for path in paths:
            os.utime(self.machine.work / path, (seconds, seconds))

    def _add(self, file: File, deleted: Sequence[str], sent_at: datetime | None) -> None:
        record, work = self.journal.record, self.machine.work
        archive = self._retries.through_outage(
            lambda: files.fetch_file(
                record.store, record.key(file.path), file, self.machine.root, self.journal.fetching
            )
        )
        with zipfile.ZipFile(archive) as source:
            added = {entry.filename: revisions.checksum_of_entry(entry) for entry in source.infolist()}
        for path in (*deleted, *added) if self._checksums else ():
            remove(files.place_in(work, path))
            with contextlib.suppress(OSError):  # its folders, if that leaves them empty
                for folder in Path(path).parents[:-1] if self._checksums.pop(path, None) else ():
                    (work / folder).rmdir()
        bundle.unpack(archive, work)
        archive.unlink()
        if sent_at:  # or a script that takes its newest checkpoint would prefer an uploaded one to its own
            self._date(added, sent_at)
        self._checksums |= added
