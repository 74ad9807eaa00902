"""Keeps copies of a running job's files current."""

import contextlib
import hashlib
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dayfly.home import write_private
from dayfly.record import fetched_files, files
from dayfly.record.fetch import Download
from dayfly.record.snapshots.trees import Entry, Part
from dayfly.record.snapshots.writer import LOOSE_FILES
from dayfly.record.store import PART_BYTES


@dataclass
class Mirror(Download):
    """A download that is repeated. It replaces a copy of its own without a backup, unless that was edited.

    `ledger` is a file that lists those copies, so that a later command knows them too.
    """

    ledger: Path = field(kw_only=True)
    current: dict[Path, Entry] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._own: dict[str, str] = {}
        with contextlib.suppress(OSError, ValueError, TypeError):  # the only loss is a needless backup
            self._own = dict(json.loads(self.ledger.read_bytes()))

    def update(self, entries: Sequence[Entry]) -> None:
        """Fetches those that have changed. `written` and `backups` are then those of this call."""
        top = self.folder.absolute()
        by_place = {top / entry.path: entry for entry in entries}
        self.written, self.backups, self.problems = [], [], []
        changed = [entry for place, entry in by_place.items() if not self._is_current(place, entry)]
        if not changed:
            return
        try:
            with fetched_files.remembered(self.folder, (entry.path for entry in changed)):
                self.fetch(changed)
        finally:
            for place in filter(by_place.__contains__, self.written):
                entry = self.current[place] = by_place[place]
                self._own[str(place)] = _fingerprint(place) if entry.kind == "link" else entry.sha256
            if self.written:
                write_private(self.ledger, json.dumps(self._own))

    def _is_current(self, place: Path, entry: Entry) -> bool:
        had = self.current.get(place)
        return bool(had and (had.sha256, had.leads_to) == (entry.sha256, entry.leads_to) and place.exists())

    def _pack(self, pack: Part, entries: list[Entry]) -> None:
        if len(entries) > LOOSE_FILES:
            super()._pack(pack, entries)
        else:
            files.in_parallel(entries, lambda entry: entry.bytes, self._file)

    def _take(self, entry: Entry, content: memoryview | None) -> None:
        if not (entry.kind == "file" and self._append(entry)):
            super()._take(entry, content)

    def _append(self, entry: Entry) -> bool:
        """Adds what a file has gained to the same file here, since a reader may have that open."""
        target = files.place_in(self.folder, entry.path)
        with files.writing(target):
            about = target.lstat() if os.path.lexists(target) else None
            if not (about and stat.S_ISREG(about.st_mode) and about.st_size < entry.bytes):
                return False
            if not (about.st_size or str(target) in self._own) or not os.access(target, os.W_OK):
                return False
            with (
                target.open("r+b") as file,
                tempfile.SpooledTemporaryFile(PART_BYTES, dir=str(target.parent)) as tail,
            ):
                digest = hashlib.file_digest(file, "sha256")
                for piece in self._pieces(entry, file.tell()):
                    digest.update(piece)
                    tail.write(piece)
                    self.progress(len(piece))
                if digest.hexdigest() != entry.sha256:
                    return False
                tail.seek(0)
                shutil.copyfileobj(tail, file)
        self.written.append(target)
        return True

    def _pieces(self, entry: Entry, skip: int = 0) -> Iterator[memoryview]:
        for part in entry.parts:
            if skip < part.bytes:
                start = part.offset or 0
                yield from self.record.store.between(part.key(self.record), start + skip, start + part.bytes)
            skip = max(skip - part.bytes, 0)

    def _make_way(self, target: Path) -> None:
        with contextlib.suppress(OSError):
            if str(target) in self._own and self._own[str(target)] == _fingerprint(target):
                return
        super()._make_way(target)


def _fingerprint(path: Path) -> str:
    return f"-> {path.readlink()}" if path.is_symlink() else files.describe(path, "").sha256 or ""
