"""Keeps files as they were at a snapshot's moment, while the job goes on.

An open descriptor outlasts a delete or a rename. Only a copy outlasts a rewrite.
"""

import contextlib
import errno
import heapq
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import IO

from dayfly.record.snapshots.trees import Entry
from dayfly.trainer.agent.snapshots.file_scanner import FileScanner, fingerprint_of

_MAX_OPEN = 500  # of the usual limit of 1,024
_PIECE_BYTES = 2**20


class ChangedError(OSError):
    """The job has rewritten or deleted a file that was to be stored."""

    def __init__(self, path: str) -> None:
        super().__init__(errno.ESTALE, "it changed while it was read", path)


class PinnedFiles:
    def __init__(self, scanner: FileScanner, paths: Iterable[str], fingerprints: Mapping[str, int]) -> None:
        self.root, self._fingerprints = scanner.root, dict(fingerprints)
        self.files = {path: scanner.seen[path] for path in paths}
        self.scratch, self._spare_bytes = scanner.machine.root, scanner.machine.thresholds.spare_disk_bytes
        self.unchecked: set[str] = set()  # read without checks: they keep changing, and cannot be copied
        self._open: dict[str, int] = {}
        self._copies: dict[str, int] = {}  # where each begins in the spool
        self._spool: IO[bytes] | None = None
        self._spooled = 0

    def open_most_at_risk(self) -> None:
        """The largest take the longest to read, and the newest are the likeliest to go."""
        largest = heapq.nlargest(_MAX_OPEN // 2, self.files, key=lambda path: self.files[path].size)
        newest = heapq.nlargest(_MAX_OPEN // 2, self.files, key=lambda path: self.files[path].modified_ns)
        for path in dict.fromkeys(largest + newest):
            self._open[path] = self._opened(path)

    def copy(self, paths: list[str]) -> bool:
        """Copies the files aside. Returns False if that would leave the job no room for another save."""
        paths = [path for path in paths if path not in self._copies]
        size = sum(self.files[path].size for path in paths)
        try:
            if paths and shutil.disk_usage(self.scratch).free < 2 * size + self._spare_bytes:
                return False
            for path in paths:
                self._spool = self._spool or tempfile.TemporaryFile(dir=self.scratch)  # noqa: SIM115
                start = self._spooled
                for piece in self._read_original(path, 0, self.files[path].size):
                    if os.pwrite(self._spool.fileno(), piece, self._spooled) < len(piece):
                        return False
                    self._spooled += len(piece)
                self._copies[path] = start
        except ChangedError:
            raise
        except OSError:
            return False
        return True

    def read(self, entry: Entry, start: int, end: int) -> Iterator[bytes]:
        if self._spool and (at := self._copies.get(entry.path)) is not None:
            return _pieces(self._spool.fileno(), at + start, at + end, entry.path)
        return self._read_original(entry.path, start, end)

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])
        if self._spool:
            self._spool.close()

    def _read_original(self, path: str, start: int, end: int) -> Iterator[bytes]:
        with contextlib.ExitStack() as stack:
            if (descriptor := self._open.get(path)) is None:
                stack.callback(os.close, descriptor := self._opened(path))
            for piece in _pieces(descriptor, start, end, path):
                self._check(path, descriptor)
                yield piece

    def _opened(self, path: str) -> int:
        try:
            descriptor = os.open(self.root / path, os.O_RDONLY | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError):
            raise ChangedError(path) from None
        if os.fstat(descriptor).st_ino != self.files[path].inode:
            os.close(descriptor)
            raise ChangedError(path)
        return descriptor

    def _check(self, path: str, descriptor: int) -> None:
        seen, now = self.files[path], os.fstat(descriptor)
        if path in self.unchecked or (now.st_size, now.st_mtime_ns) == (seen.size, seen.modified_ns):
            return
        has_same_start = fingerprint_of(descriptor, seen.size) == self._fingerprints.get(path)
        # The size is read again, since an append updates the time before the size.
        if not has_same_start or os.fstat(descriptor).st_size <= seen.size:
            raise ChangedError(path)


def _pieces(descriptor: int, start: int, end: int, path: str) -> Iterator[bytes]:
    while start < end:
        if not (piece := os.pread(descriptor, min(end - start, _PIECE_BYTES), start)):
            raise ChangedError(path)
        start += len(piece)
        yield piece
