"""What each `retry` changed of a run's spec and code. `run.json` and its archive stay as launched."""

import itertools
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from pydantic import AwareDatetime

from dayfly.record import files
from dayfly.record.formats import EnvFiles, File, FrozenRun, Git, Stored
from dayfly.record.run_record import RunRecord
from dayfly.record.snapshots import trees
from dayfly.record.snapshots.index import Snapshot
from dayfly.record.snapshots.trees import WORK, Entry
from dayfly.spec.model import JobSpec
from dayfly.spec.source import RETRY_KEYS

LISTING = "code.json"


class Checksum(NamedTuple):
    """What a zip's directory says of a file, so that the machine lists its code without reading it."""

    bytes: int
    crc: int
    is_executable: bool


class Listing(Stored):
    """The uploaded files that a held machine has."""

    files: dict[str, Checksum]


class Revision(Stored):
    number: int
    created_at: AwareDatetime
    spec: JobSpec
    patch: File  # a zip of the files that are new or changed
    sent: tuple[str, ...] = ()  # their names
    deleted: tuple[str, ...] = ()
    snapshots: int = 0  # how many the run had taken before it
    overridden: tuple[str, ...] = ()  # the keys that came from flags, as in `Source`
    env_files: EnvFiles | None = None
    git: Git | None = None

    def applied_to(self, run: FrozenRun) -> FrozenRun:
        spec = run.spec.model_copy(update={key: getattr(self.spec, key) for key in RETRY_KEYS})
        source = run.source and run.source.model_copy(update={"overridden": self.overridden})
        env_files = self.env_files or run.env_files
        return run.model_copy(
            update={"spec": spec, "git": self.git, "source": source, "env_files": env_files}
        )


def name(number: int) -> str:
    return f"revisions/{number}.json"


def read(record: RunRecord) -> list[Revision]:
    if not record.run.spec.limits.hold:
        return []
    found = (record.read(name(number), Revision) for number in itertools.count(1))
    return [one for one in itertools.takewhile(bool, found) if one]


def latest(record: RunRecord) -> FrozenRun:
    """The run as it was last started."""
    found = read(record)
    return found[-1].applied_to(record.run) if found else record.run


def replaced_since(found: Iterable[Revision], snapshot: int) -> set[str]:
    """The paths at which that snapshot must not undo a later retry."""
    later = (one for one in found if one.snapshots >= snapshot)
    return {f"{WORK}/{path}" for one in later for path in (*one.sent, *one.deleted)}


def entries_of(record: RunRecord, snapshot: Snapshot) -> list[list[Entry]]:
    """By node: what is restored of it, on top of the latest code."""
    replaced = replaced_since(read(record), snapshot.number)
    return [[e for e in trees.read(record, tree) if e.path not in replaced] for tree in snapshot.trees]


def write_latest_code(record: RunRecord, target: Path) -> None:
    """One archive of the workdir that the run was last started with."""
    layers = [(record.run.workdir, ()), *((one.patch, one.deleted) for one in read(record))]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        found: dict[str, tuple[zipfile.ZipFile, zipfile.ZipInfo]] = {}
        for file, deleted in layers:
            for gone in deleted:
                found.pop(gone, None)
            path = files.fetch_file(record.store, record.key(file.path), file, folder, lambda count: None)
            archive = stack.enter_context(zipfile.ZipFile(path))
            found |= {entry.filename: (archive, entry) for entry in archive.infolist()}
        whole = stack.enter_context(zipfile.ZipFile(target, "w"))
        for member, (archive, entry) in found.items():
            copy = zipfile.ZipInfo(member)
            copy.compress_type, copy.external_attr = entry.compress_type, entry.external_attr
            with archive.open(entry) as source, whole.open(copy, "w") as out:
                shutil.copyfileobj(source, out)


def checksum(pieces: Iterable[bytes], is_executable: bool) -> Checksum:
    size = crc = 0
    for piece in pieces:
        size, crc = size + len(piece), zlib.crc32(piece, crc)
    return Checksum(size, crc, is_executable)


def checksum_of_entry(entry: zipfile.ZipInfo) -> Checksum:
    return Checksum(entry.file_size, entry.CRC, bool(entry.external_attr >> 16 & 0o100))
