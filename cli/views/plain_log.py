"""A job's output as whole lines without escape codes, with a line now and then for a bar that is moving."""

import codecs
import itertools
import re
import time
from collections.abc import Callable, Iterable, Iterator

from dayfly.record.bars import Pace

_LONGEST_LINE = 2**16
_LONGEST_GAP_SECONDS = 30
_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[ -/]+[0-~])?")
_AFTER_WIPE = re.compile(r"\r +\r[^\r]+\Z")  # an ordinary line: a frame has a carriage return of its own
_WIPED = re.compile(r"(\[node \d+\])?\s*")


class PlainLog:
    def __init__(
        self, shows_frames: bool = True, errors: str = "replace", now: Callable[[], float] = time.monotonic
    ) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors)
        self._shows_frames, self._pace = shows_frames, Pace(_LONGEST_GAP_SECONDS, now, waits=True)
        self._unfinished = self._shown = ""

    @property
    def drawn(self) -> str:
        """What a terminal would show of the line that has not ended."""
        return _as_drawn(self._unfinished)

    def feed(self, data: bytes) -> str:
        """Call it without data too, so that a bar's last frame shows when its time comes."""
        *lines, rest = (self._unfinished + self._decoder.decode(data)).split("\n")
        # A frame, the spaces that wipe it and the text after them are all that can still matter.
        self._unfinished = "".join(re.findall(r"\r+[^\r]*|[^\r]+", rest)[-4:])
        if len(self._unfinished) > _LONGEST_LINE:
            lines, self._unfinished = [*lines, self._unfinished], ""
        text = "".join(map(self._line, lines))
        is_frame = "\r" in self._unfinished.rstrip("\r") and not _AFTER_WIPE.search(self._unfinished)
        return text + (self._frame(self.drawn) if is_frame else "")

    def end(self) -> str:
        rest, self._unfinished = self._unfinished + self._decoder.decode(b"", True), ""
        return self._line(rest) if _as_drawn(rest) else ""

    def _line(self, line: str) -> str:
        if "\r" not in line.rstrip("\r"):
            return _ESCAPE.sub("", line) + "\n"
        parts = [part for part in _ESCAPE.sub("", line).split("\r") if part]
        # A bar wipes itself to let a line through, so a job that prints often shows its bar only here.
        wiped = [before for before, part in itertools.pairwise(parts) if _WIPED.fullmatch(part)]
        drawn = _as_drawn(line)
        is_repeat = drawn and not wiped and drawn.rstrip() == self._shown
        frame = self._frame(wiped[-1]) if wiped else ""
        self._shown = self._shown if wiped else ""
        return "" if is_repeat else f"{frame}{drawn}\n"

    def _frame(self, frame: str) -> str:
        is_new = frame.rstrip() != self._shown and not _WIPED.fullmatch(frame)
        if not (self._shows_frames and is_new and self._pace.allows()):
            return ""
        self._shown = frame.rstrip()
        return f"{self._shown}\n"


def plain(chunks: Iterable[bytes], shows_frames: bool) -> Iterator[bytes]:
    """Bytes that are not UTF-8 pass unchanged."""
    log = PlainLog(shows_frames, "surrogateescape")
    for chunk in chunks:
        yield log.feed(chunk).encode(errors="surrogateescape")
    yield log.end().encode(errors="surrogateescape")


def _as_drawn(line: str) -> str:
    """What is left of a line that a progress bar has redrawn."""
    _, redrawn, last = _ESCAPE.sub("", line).rstrip("\r").rpartition("\r")
    return "" if redrawn and last.isspace() else last
