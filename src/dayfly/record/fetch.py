"""Downloads a run's files from its record. Their names come from a machine, so they are not trusted."""

import abc
import contextlib
import filecmp
import itertools
import os
import stat
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from dayfly.errors import DayflyError, RecordError
from dayfly.record import files
from dayfly.record.files import Progress
from dayfly.record.formats import File
from dayfly.record.run_record import RunRecord
from dayfly.record.snapshots.trees import CHECKPOINTS, Entry, Part
from dayfly.record.store import PART_BYTES, pieces_of


@dataclass
class Transfer(abc.ABC):
    """Reads files from a record, however they are stored. A subclass verifies and writes them."""

    record: RunRecord
    problems: list[RecordError] = field(default_factory=list, kw_only=True)

    def get(self, entries: Sequence[Entry]) -> Self:
        """Transfers the files. A bad one goes into `problems`, and does not stop the rest."""
        packs: dict[Part, list[Entry]] = {}
        loose = []
        for entry in (entry for entry in entries if entry.kind in ("file", "zip")):
            if len(entry.parts) == 1 and not entry.is_one_object:
                packs.setdefault(entry.parts[0]._replace(bytes=0, offset=None), []).append(entry)
            else:
                loose.append(entry)
        files.in_parallel(list(packs), lambda _: PART_BYTES - 1, lambda pack: self._pack(pack, packs[pack]))
        files.in_parallel(loose, lambda entry: entry.bytes, self._file)
        return self

    def _pack(self, pack: Part, entries: list[Entry]) -> None:
        data = self.record.store.get(pack.key(self.record)) or b""
        for entry in entries:
            self._file(entry, memoryview(data)[entry.parts[0].offset :][: entry.bytes])

    def _file(self, entry: Entry, content: memoryview | None = None) -> None:
        try:
            if not (entry.sha256 and entry.parts):
                raise RecordError(f"the record has no SHA-256 for {entry.path!r}")
            self._take(entry, content)
        except RecordError as error:
            self.problems.append(error)

    def _take(self, entry: Entry, content: memoryview | None) -> None:
        try:
            self._write(entry, self._pieces(entry) if content is None else iter([content]))
        except RecordError:  # it may have been damaged on the way
            self._write(entry, self._pieces(entry))

    def _pieces(self, entry: Entry) -> Iterator[memoryview]:
        for part in entry.parts:
            pieces = self.record.store.stream(part.key(self.record), part.bytes <= PART_BYTES)
            yield from pieces if part.offset is None else [next(pieces)[part.offset :][: part.bytes]]

    @abc.abstractmethod
    def _write(self, entry: Entry, pieces: Iterator[memoryview]) -> None:
        """Raises RecordError, and writes nothing, if the pieces are not the entry's bytes."""


@dataclass
class Download(Transfer):
    """A download into one folder. Without `overwrite`, a file there that differs is renamed to `NAME.~1~`."""

    folder: Path
    progress: Progress = lambda count: None
    overwrite: bool = False
    written: list[Path] = field(default_factory=list)
    backups: list[Path] = field(default_factory=list)

    def fetch(self, entries: Sequence[Entry]) -> "Download":
        self.get(entries).finish(entries)
        self.check()
        return self

    def fetch_all_or_nothing(self, entries: Sequence[Entry]) -> "Download":
        """As `fetch`, but no file in the folder changes unless all have arrived."""
        if entries:
            with files.writing(self.folder), self._drafts(entries) as drafts:
                for draft in drafts.written:
                    self._move_in(draft, draft.relative_to(drafts.folder.absolute()).as_posix())
            self.finish(entries)
        return self

    def finish(self, entries: Sequence[Entry]) -> None:
        """Creates the links, after the files. A link that would lead out of the folder is left out."""
        plain = list(self.written)
        for entry in (entry for entry in entries if entry.kind == "link"):
            if files.leads_out(self.folder, entry.path) or files.leads_out(self.folder, entry.leads_to):
                continue
            place, real = self.folder.absolute() / entry.path, self.folder.absolute() / entry.leads_to
            with files.writing(place):
                if real.exists() and real.resolve().is_relative_to(self.folder.resolve()):
                    target = os.path.relpath(real, place.parent)
                    if not (place.is_symlink() and str(place.readlink()) == target):
                        place.parent.mkdir(parents=True, exist_ok=True)
                        self._make_way(place)
                        place.unlink(missing_ok=True)
                        place.symlink_to(target)
                    self.written.append(place)
        set_folder_times(plain, self.folder.absolute())
        self.written.sort()

    @contextlib.contextmanager
    def _drafts(self, entries: Sequence[Entry]) -> Iterator["Download"]:
        """Fetches all the entries into a temporary folder inside this one, or raises."""
        with files.writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=".dayfly-") as scratch:
            drafts = Download(self.record, Path(scratch), self.progress).get(entries)
            drafts.check()
            yield drafts

    def _move_in(self, draft: Path, path: str) -> None:
        target = files.place_in(self.folder, path)
        if not (target.is_file() and filecmp.cmp(draft, target, shallow=False)):
            target.parent.mkdir(parents=True, exist_ok=True)
            self._make_way(target)
            draft.replace(target)
        self.written.append(target)

    def check(self) -> None:
        if self.problems:
            count = len(self.problems)
            listed = "\n".join(str(problem) for problem in self.problems[:10])
            raise RecordError(f"{count} of {count + len(self.written)} files were not fetched", listed)

    def _take(self, entry: Entry, content: memoryview | None) -> None:
        if entry.kind == "zip":
            self._unpack(entry)
        else:
            super()._take(entry, content)

    def _write(self, entry: Entry, pieces: Iterator[memoryview]) -> None:
        file = File.model_construct(**{name: getattr(entry, name) for name in File.model_fields})
        target = files.place_in(self.folder, entry.path)
        with files.writing(target):
            if not _is_up_to_date(target, entry):
                where = self.record.store.url(entry.parts[0].key(self.record))
                files.write_file(target, file, pieces, self.progress, where, self._make_way)
                if entry.modified_ns:
                    os.utime(target, ns=(entry.modified_ns, entry.modified_ns))
        self.written.append(target)

    def _unpack(self, entry: Entry) -> None:
        """Unpacks a zip of format 1 into the checkpoint folder, which may be the download's own folder."""
        base = f"{CHECKPOINTS}/" if entry.path.startswith(f"{CHECKPOINTS}/") else ""
        with self._drafts([entry._replace(path="zip", kind="file")]) as drafts:
            try:
                with zipfile.ZipFile(drafts.written[0]) as archive:
                    for member in archive.infolist():
                        found = Path(archive.extract(member, drafts.folder / "files"))
                        executable = bool(member.external_attr >> 16 & stat.S_IXUSR)
                        digest = files.describe(found, "").sha256 or ""
                        file = entry._replace(bytes=member.file_size, sha256=digest, executable=executable)
                        pieces = (memoryview(piece) for piece in pieces_of(found, lambda count: None))
                        self._write(file._replace(path=base + member.filename), pieces)
                        found.unlink()
            except zipfile.BadZipFile as error:
                raise RecordError(f"its archive cannot be read: {error}") from None

    def _make_way(self, target: Path) -> None:
        if target.is_dir() and not target.is_symlink():
            raise DayflyError(f"cannot write {target}: it is a folder", "Choose another folder.")
        if not self.overwrite and os.path.lexists(target):
            names = (target.with_name(f"{target.name}.~{number}~") for number in itertools.count(1))
            self.backups.append(target.rename(next(name for name in names if not os.path.lexists(name))))


def set_folder_times(written: Iterable[Path], top: Path) -> None:
    """Gives each folder below `top` its newest file's time, by which scripts find their last checkpoint."""
    times: dict[Path, int] = {}
    with contextlib.suppress(OSError):
        for path in (path for path in written if path.parent != top):
            times[path.parent] = max(times.get(path.parent, 0), path.stat().st_mtime_ns)
        for folder, at in times.items():
            os.utime(folder, ns=(at, at))


def _is_up_to_date(target: Path, entry: Entry) -> bool:
    with contextlib.suppress(OSError):
        about = target.lstat()
        has_same_size = stat.S_ISREG(about.st_mode) and about.st_size == entry.bytes
        return has_same_size and files.describe(target, "").sha256 == entry.sha256
    return False
