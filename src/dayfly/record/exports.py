"""Gives an artifact, or a folder of them, a URL that any tool can read.

The record packs small files, splits growing ones and escapes some names. Such artifacts are copied to
`exports/`, as plain objects under their own paths.
"""

import contextlib
import difflib
import hashlib
import os
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dayfly.errors import RecordError, UsageError
from dayfly.record import artifacts, files
from dayfly.record.fetch import Transfer
from dayfly.record.formats import FINAL
from dayfly.record.run_record import RunRecord, RunState
from dayfly.record.snapshots import index
from dayfly.record.snapshots.trees import Entry
from dayfly.record.store import PART_BYTES, Store

EXPORTS = "exports"
_VERIFIED = "exported"  # a digest for each finished export, so that repeating it reads no file
_ONE_AT_A_TIME = threading.Lock()  # an export deletes unfinished files, and two paths may overlap


@dataclass(frozen=True)
class Located:
    url: str
    needs_export: bool
    """If so, the URL holds the files only after `export`."""


class _Object(NamedTuple):
    bytes: int
    version: str  # changes when the object is written again


def locate(record: RunRecord, path: str) -> Located:
    """`path` is an artifact, a folder of them, or `.` for all. This only reads."""
    name, entries = chosen(record, path)
    if key := _stored_at(record, name, entries):
        return Located(record.store.url(key), needs_export=False)
    _check_names(record, entries)
    return Located(record.store.url(_export_key(record, name)), needs_export=True)


def export(record: RunRecord, path: str) -> None:
    """Makes the URL from `locate` hold these files and no others. It is safe to repeat and to interrupt."""
    name, entries = chosen(record, path)
    if _stored_at(record, name, entries):
        return
    _check_names(record, entries)
    store, top = record.store, _export_key(record, name)
    wanted = {_export_key(record, entry.path): entry for entry in entries}
    proof = record.key(f"{_VERIFIED}/{hashlib.sha256(name.encode()).hexdigest()}")
    with _ONE_AT_A_TIME:
        held = _objects(store, record.key(EXPORTS))
        # A run's files change while it runs, and with a recovery. A file may even have become a folder.
        for key in held.keys() - wanted.keys():
            if _is_within(key, top) or _is_within(top, key):
                _delete(store, key)
        if store.get(proof) == _digest(wanted, held):
            return
        if problems := _Export(record, held).get(entries).problems:
            what = f"{len(problems)} of {len(entries)} files of `{path}` were not exported"
            raise RecordError(what, "\n".join(map(str, problems[:10])))
        store.put(proof, _digest(wanted, _objects(store, record.key(EXPORTS))))


@dataclass
class _Export(Transfer):
    held: dict[str, _Object]

    def _write(self, entry: Entry, pieces: Iterator[memoryview]) -> None:
        store, key = self.record.store, _export_key(self.record, entry.path)
        if self._is_exported(entry, key):
            return
        source = entry.parts[0].key(self.record)
        verified = _verified(entry, pieces, store.url(source))
        if entry.is_one_object:
            _drain(verified)
            store.copy(source, key)
        else:
            _upload(store, key, verified, entry.bytes)

    def _is_exported(self, entry: Entry, key: str) -> bool:
        if key in self.held and self.held[key].bytes == entry.bytes:
            with contextlib.suppress(RecordError):
                _drain(_verified(entry, self.record.store.stream(key, entry.bytes <= PART_BYTES), key))
                return True
        return False


def _verified(entry: Entry, pieces: Iterator[memoryview], where: str) -> Iterator[memoryview]:
    """Raises before it ends if the pieces are wrong, so that an upload of them is never completed."""
    digest, size = hashlib.sha256(), 0
    for piece in pieces:
        size += len(piece)
        if size > entry.bytes:
            break
        digest.update(piece)
        yield piece
    if (size, digest.hexdigest()) != (entry.bytes, entry.sha256):
        raise RecordError(f"the size or SHA-256 of {entry.path!r} is not what the record says", where=where)


def _drain(pieces: Iterator[memoryview]) -> None:
    for _ in pieces:
        pass


def _upload(store: Store, key: str, pieces: Iterator[memoryview], size: int) -> None:
    """Reads on another thread, since obstore panics if an upload calls it for the next piece."""
    with ThreadPoolExecutor(1) as reader:

        def read() -> Iterator[bytes]:
            while (piece := reader.submit(next, pieces, None).result()) is not None:
                yield bytes(piece)

        files.store_pieces(store, key, read(), size)


def chosen(record: RunRecord, path: str) -> tuple[str, list[Entry]]:
    """The path in its plain form, which is empty for `.`, and its files."""
    state, name = record.state(), PurePosixPath(path).as_posix()
    every = artifacts.without_links(artifacts.delivered(record, state, index.read(record)))
    found = [entry for entry in every if name == "." or _is_within(entry.path, name)]
    if not (path and found):
        what = f"the run `{record.run_id}` has no artifact `{path}`{_why_missing(record, state)}"
        raise UsageError(what, _nearest(name, every))
    return "" if name == "." else name, found


def ending(record: RunRecord, state: RunState) -> str | None:
    """Its status, with the reason. None if it has not ended."""
    last = state.attempts[-1] if state.attempts else None
    found = record.final_receipt() or ((last.result or last.end) if last else None)
    if found is None or found.status not in FINAL:
        return None
    return f"{found.status} ({found.reason})" if found.reason else found.status


def _why_missing(record: RunRecord, state: RunState) -> str:
    if (status := ending(record, state)) is None:
        return ", and has not ended"
    return "" if status == "succeeded" else f", and ended as {status}"


def _nearest(name: str, entries: Sequence[Entry]) -> str:
    if not entries:
        return "It has no artifacts at all."
    folders = {f"{folder}/" for entry in entries for folder in files.folders_of(entry.path)}
    known = sorted(folders | {entry.path for entry in entries})
    same_name = [one for one in known if PurePosixPath(one).name == PurePosixPath(name).name]
    if near := same_name[:3] or difflib.get_close_matches(name[:200], known):
        return f"Did you mean {' or '.join(f'`{one}`' for one in near)}?"
    top = [f"`{one}`" for one in known if "/" not in one.rstrip("/")]
    return f"It has {', '.join(top[:10])}" + (f" and {len(top) - 10:,} more." if len(top) > 10 else ".")


def _stored_at(record: RunRecord, name: str, entries: Sequence[Entry]) -> str | None:
    """The key of the file's own object, or a prefix that holds exactly the folder's files."""
    if not all(entry.kind == "file" and entry.is_one_object for entry in entries):
        return None
    first = entries[0].parts[0].key(record)
    if entries[0].path == name:
        return first
    by_suffix = {f"/{entry.path}".removeprefix(f"/{name}" if name else ""): entry for entry in entries}
    prefix = first.removesuffix(next(iter(by_suffix)))
    if any(entry.parts[0].key(record) != prefix + rest for rest, entry in by_suffix.items()):
        return None
    held = {key: one.bytes for key, one in _objects(record.store, prefix).items()}
    return prefix if held == {prefix + rest: entry.bytes for rest, entry in by_suffix.items()} else None


def _check_names(record: RunRecord, entries: Sequence[Entry]) -> None:
    """Names come from a machine, and an export cannot escape them, since its readers expect the true ones."""
    hint = f"Choose a path without it, or use `dayfly fetch {record.run_id}`."
    for entry in entries:
        if entry.kind == "zip":
            raise UsageError(f"{entry.path!r} is in an earlier release's archive, and has no URL", hint)
        # In a folder, obstore keeps names such as `a#1` for its unfinished files, and never lists them.
        is_reserved = record.store.location.scheme == "file" and re.search(r"(^|/)[^/#]*#[0-9]+$", entry.path)
        if is_reserved or re.search(r"[\x00-\x1f\x7f]|(^|/)\.{0,2}(/|$)", entry.path):
            raise UsageError(f"this storage cannot hold a file named {entry.path!r}", hint, record.url)


def _export_key(record: RunRecord, path: str) -> str:
    return record.key(f"{EXPORTS}/{path}")


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _objects(store: Store, prefix: str) -> dict[str, _Object]:
    """All that a reader finds under the prefix. In a folder, that includes what a killed write left."""
    if store.location.scheme != "file":
        listed = store.objects(prefix)
        return {one["path"]: _Object(one["size"], f"{one['e_tag']} {one['last_modified']}") for one in listed}
    found = {}
    for folder, _, names in os.walk(store.url(prefix)):
        for file in (Path(folder, name) for name in names):
            with contextlib.suppress(FileNotFoundError):
                about, key = file.stat(), file.relative_to(store.url("")).as_posix()
                found[key] = _Object(about.st_size, f"{about.st_ino} {about.st_mtime_ns}")
    return found


def _delete(store: Store, key: str) -> None:
    if store.location.scheme != "file":
        store.delete(key)
        return
    file = Path(store.url(key))
    with files.writing(file):
        file.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        os.removedirs(file.parent)


def _digest(wanted: dict[str, Entry], held: dict[str, _Object]) -> bytes:
    described = [(key, entry.sha256, held.get(key)) for key, entry in sorted(wanted.items())]
    return hashlib.sha256(ascii(described).encode()).hexdigest().encode()
