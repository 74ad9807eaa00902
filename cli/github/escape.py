"""Escapes a command's output, so that the GitHub Actions runner does not read workflow commands in it.

The runner obeys a line that starts with `::`, and `##[` anywhere in one. Its `stop-commands` is no help:
it would break JSON on stdout, and stdout and stderr reach the runner in no fixed order.
"""

import contextlib
import io
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TextIO

from dayfly.cli.options import flags

_BLANK = rb"[\x00-\x09\x0b\x0c\x0e-\x20\x7f-\xff]*"  # the runner trims Unicode's spaces too
_COMMAND = re.compile(rb"(?<![^\r\n])(" + _BLANK + rb":)(?=:)")
_UNDECIDED = re.compile(_BLANK + rb"(:?)")


class Escaper(io.RawIOBase):
    """Escapes without buffering, even if a workflow command is split over several writes."""

    def __init__(self, target: BinaryIO, is_json: Callable[[], bool] = lambda: False) -> None:
        self._target, self._is_json = target, is_json
        self._before = b""  # enough of the current line to decide on the next write

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        text = self._before + bytes(data)
        safe = _COMMAND.sub(rb"\1 ", text).replace(b"##[", rb"##\u005b" if self._is_json() else b"## [")
        self._target.write(safe[len(self._before) :])
        self._target.flush()
        line = text[max(text.rfind(b"\n"), text.rfind(b"\r")) + 1 :]
        undecided = _UNDECIDED.fullmatch(line)
        self._before = undecided[1] if undecided else b"x" + line[-2:]
        return len(data)


@contextlib.contextmanager
def streams() -> Iterator[None]:
    with (
        contextlib.redirect_stdout(_escaped(sys.stdout, lambda: flags.json)),
        contextlib.redirect_stderr(_escaped(sys.stderr, lambda: False)),
    ):
        yield


def _escaped(stream: TextIO, is_json: Callable[[], bool]) -> TextIO:
    """The runner listens on a pipe, so what goes to a file stays byte for byte."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            return stream
    stream.flush()
    escaper: Any = Escaper(stream.buffer, is_json)
    return io.TextIOWrapper(escaper, "utf-8", "backslashreplace", write_through=True)
