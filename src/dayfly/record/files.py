"""Uploads and downloads files, streamed and checked by SHA-256."""

import contextlib
import hashlib
import math
import os
import re
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from dayfly.errors import DayflyError, RecordError, StoreError
from dayfly.record.formats import File
from dayfly.record.store import PART_BYTES, Store, pieces_of

Progress = Callable[[int], None]
T = TypeVar("T")


def key_of(prefix: str, path: str) -> str:
    """A file's key. It spells the path unchanged wherever stores allow that, so a bucket can be browsed."""
    segments = [
        re.sub(r"^\.\.?$|[\x00-\x1f\x7f%#\\]", lambda found: _escaped(found[0]), segment) or "%"
        for segment in path.split("/")
    ]
    key = "/".join(segments)
    if len(key.encode()) > 600 or any(len(segment.encode()) > 240 for segment in segments):
        key = f"%long/{hashlib.sha256(path.encode()).hexdigest()}"
    return f"{prefix}/{key}"


def _escaped(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode())


def portable(name: str) -> str:
    """A file name that is not UTF-8 cannot go into JSON or a zip, so its other bytes become `%XX`."""
    return re.sub("[\udc80-\udcff]", lambda found: f"%{ord(found[0]) - 0xDC00:02X}", name)


def portable_names(names: Sequence[str]) -> dict[str, str]:
    """Maps each name to its `portable` form, with `~` added if another file has that name."""
    found, taken = {}, set(names)
    for name in names:
        spelled = portable(name)
        while spelled != name and spelled in taken:
            spelled += "~"
        taken.add(spelled)
        found[name] = spelled
    return found


def folders_of(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts))]


def describe(source: Path, path: str) -> File:
    with source.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return File(path=path, bytes=file.tell(), sha256=digest, executable=os.access(source, os.X_OK))


class ETag:
    """The ETag that S3 gives an object: its MD5, or the MD5 of its parts' MD5s and their number.

    A match proves that the store holds the right bytes in the right order. A mismatch proves nothing: with a
    KMS key, for example, the ETag is not a digest.
    """

    def __init__(self, part_bytes: int) -> None:
        self._part_bytes = self._room = part_bytes
        self._part = hashlib.md5(usedforsecurity=False)
        self._earlier: list[bytes] = []

    def update(self, data: bytes) -> None:
        rest = memoryview(data)
        while len(rest) > self._room:
            self._part.update(rest[: self._room])
            self._earlier.append(self._part.digest())
            rest, self._room = rest[self._room :], self._part_bytes
            self._part = hashlib.md5(usedforsecurity=False)
        self._part.update(rest)
        self._room -= len(rest)

    def matches(self, answer: str | None) -> bool:
        parts = [*self._earlier, self._part.digest()]
        joined = f"{hashlib.md5(b''.join(parts), usedforsecurity=False).hexdigest()}-{len(parts)}"
        return (answer or "").strip('"') == (joined if self._earlier else self._part.hexdigest())


def store_file(store: Store, key: str, source: Path, path: str, progress: Progress) -> File:
    sizes: list[int] = []
    digest = store_pieces(store, key, pieces_of(source, sizes.append), source.stat().st_size, progress)
    return File(path=path, bytes=sum(sizes), sha256=digest, executable=os.access(source, os.X_OK))


def store_pieces(
    store: Store, key: str, pieces: Iterator[bytes], size: int, progress: Progress = lambda count: None
) -> str:
    """Uploads the pieces and returns their SHA-256. Unless the ETag proves the upload, it is read back."""
    sent, digest = 0, hashlib.sha256()
    etag = ETag(store.part_bytes(size)) if store.etag_may_be_md5 else None

    def hashed() -> Iterator[bytes]:
        nonlocal sent
        for piece in pieces:
            sent += len(piece)
            digest.update(piece)
            if etag:
                etag.update(piece)
            yield piece
            progress(len(piece))

    answer = store.write(key, hashed(), size)
    if not (etag and etag.matches(answer)):
        stored = hashlib.sha256()
        for part in store.stream(key, sent <= PART_BYTES):
            stored.update(part)
            progress(len(part))
        if stored.digest() != digest.digest():
            raise StoreError(f"{store.url(key)} does not hold what was uploaded")
    return digest.hexdigest()


def fetch_file(store: Store, key: str, file: File, folder: Path, progress: Progress) -> Path:
    """Download to `folder/file.path`."""
    target = place_in(folder, file.path)
    with writing(target):
        write_file(target, file, store.stream(key, file.bytes <= PART_BYTES), progress, store.url(key))
    return target


def place_in(folder: Path, path: str) -> Path:
    """The name may come from a machine, so it is not trusted."""
    if leads_out(folder, path):
        raise RecordError(f"refusing {path!r}: it would be written outside {folder}")
    return folder.absolute() / path


@contextlib.contextmanager
def writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DayflyError(f"cannot write {target}: {error.strerror}", "Choose another folder.") from None


def leads_out(folder: Path, path: str) -> bool:
    parts = path.split("/")
    if "\0" in path or any(part in ("", ".", "..") for part in parts):
        return True
    above = ["/".join((str(folder), *parts[:end])) for end in range(1, len(parts))]
    # Resolving takes longer than a small download, so it is left for where there is a link.
    return any(map(os.path.islink, above)) and not Path(above[-1]).resolve().is_relative_to(folder.resolve())


@contextlib.contextmanager
def _drafting(target: Path, mode: int) -> Iterator[int]:
    """A draft keeps a failed download from damaging a file, and replaces a link instead of following it."""
    draft = target.with_name(f".dayfly-{secrets.token_hex(8)}")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:  # the folder usually exists, and a check for each of many small files would be slow
        descriptor = os.open(draft, flags, mode)
    except FileNotFoundError:
        target.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(draft, flags, mode)
    try:
        try:
            yield descriptor
        finally:
            os.close(descriptor)
        draft.replace(target)
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise


def write_file(
    target: Path,
    file: File,
    pieces: Iterator[memoryview],
    progress: Progress,
    where: str,
    make_way: Callable[[Path], None] = lambda target: None,
) -> None:
    """`make_way` is called once the bytes are verified, and before they replace anything."""
    digest, size = hashlib.sha256(), 0
    with _drafting(target, 0o777 if file.executable else 0o666) as out:
        for piece in pieces:
            size += len(piece)
            if size > file.bytes:
                break
            digest.update(piece)
            progress(len(piece))
            rest = piece
            while rest:
                rest = rest[os.write(out, rest) :]
        if size != file.bytes or file.sha256 not in (None, digest.hexdigest()):
            raise RecordError("its size or SHA-256 is not what the record says", where=where)
        make_way(target)


def in_parallel(items: Sequence[T], size: Callable[[T], int], move: Callable[[T], object]) -> None:
    """Moves fewer files at once the larger they are, to bound memory. A large file's parts go in parallel."""
    sized = [(size(item), item) for item in items]
    for least, most, workers in ((0, 2**20, 16), (2**20, PART_BYTES, 4), (PART_BYTES, math.inf, 1)):
        _drain([item for count, item in sized if least <= count < most], move, workers)


def _drain(items: Sequence[T], move: Callable[[T], object], workers: int) -> None:
    queue, stopped = iter(items), threading.Event()

    def work() -> None:
        try:
            for item in queue:
                if stopped.is_set():
                    return
                move(item)
        except BaseException:
            stopped.set()
            raise

    with ThreadPoolExecutor(workers) as pool:
        try:
            for worker in [pool.submit(work) for _ in items[:workers]]:
                worker.result()
        finally:
            stopped.set()
