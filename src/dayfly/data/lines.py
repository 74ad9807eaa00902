"""Reads a text file of any size line by line, whether or not it is gzipped."""

import contextlib
import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from dayfly.errors import UsageError
from dayfly.spec.encoding import pieces

MAX_ROW_CHARACTERS = 4 * 2**20


@dataclass
class TextFile:
    path: Path
    name: str  # for messages
    encoding: str
    line: int = 0  # of the piece that was read last

    def at(self, line: int) -> str:
        return f"{self.name}:{line}"

    def pieces(self) -> Iterator[str]:
        """The lines from the start of the file, with a long line in several pieces."""
        with opened(self.path) as file:
            for piece, line in pieces(file, self.encoding, self.name):
                self.line = line
                yield piece

    def lines(self) -> Iterator[str]:
        line = ""
        for piece in self.pieces():
            line += piece
            if len(line) > MAX_ROW_CHARACTERS:
                raise too_long(self.at(self.line))
            if line.endswith("\n"):
                yield line
                line = ""
        if line:
            yield line


@contextlib.contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """The file's bytes, unpacked if it is gzipped."""
    try:
        with path.open("rb") as file:
            is_packed = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_packed else file
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise UsageError("the gzip file is damaged or cut off", "Get a whole copy.", str(path)) from None
    except OSError as error:
        raise UsageError(f"cannot read it: {error.strerror}", "Check the path.", str(path)) from None


def too_long(where: str) -> UsageError:
    return UsageError("the row is over the limit of 4 MB", "Split it, or close its quotes.", where)
