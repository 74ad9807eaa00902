"""Progress bars in a log. A bar redraws its line after a carriage return, and each drawing is a *frame*."""

import math
import re
from collections.abc import Callable

_LONGEST_FRAME = 2**14
# tqdm reaches an inner bar with newlines, and then goes up again.
_INNER = re.compile(rb"(\n{1,64})\r([^\r\n]*?)\r?((?:\x1b\[A)+)")
_MAY_BE_INNER = re.compile(rb"\n{1,64}(\r[^\r\n]{0,4096}\r?(\x1b\[A)*(\x1b\[?)?)?\Z")
# The end of a frame of tqdm's, such as `[00:07<00:03, 9.5it/s, lr=[0.1]]`.
_TQDM = re.compile(rb"\[[\d:]{5,12}(<[\d:?]+)?, (\[[^][]*\]|[^][])*\]")
_BREAK = re.compile(rb"[\r\n]")


class Pace:
    """Allows a frame a second at first, and fewer the longer bars have been drawn.

    With `waits`, the first frame comes after a second, so that a short bar gives none.
    """

    def __init__(self, longest_gap: float, now: Callable[[], float], waits: bool = False) -> None:
        self._longest_gap, self._now, self._waits = longest_gap, now, waits
        self._first = self._last = -math.inf

    def allows(self) -> bool:
        now = self._now()
        if now - self._last > 2 * self._longest_gap:
            self._first = self._last = now
            return not self._waits
        if now - self._last < min(max((self._last - self._first) / 4, 1), self._longest_gap):
            return False
        self._last = now
        return True


class FrameLimiter:
    """Drops the frames that come faster than the pace. Text that ends in a newline is always kept."""

    def __init__(self, pace: Pace) -> None:
        self._pace, self._out = pace, bytearray()
        self._undecided = b""
        self._frame: bytes | None = None  # the text since a carriage return; None in an ordinary line
        self._written = 0  # of `_frame`
        self._dropped = b""  # the frame before it, if that was not written
        self._previous = b""  # the last frame that was not blank
        self._width = 0  # of the frame that the output ends in
        self._in_line = False  # whether the output ends in the middle of an ordinary line

    def feed(self, data: bytes, is_pause: bool = False) -> bytes:
        """In a pause, nothing more is on its way that could change what the last bytes mean."""
        data, self._undecided, at = self._undecided + data, b"", 0
        while at < len(data):
            if self._frame is None:
                at = self._take_lines(data, at)
            elif data.startswith(b"\n", at) and not is_pause and _MAY_BE_INNER.match(data, at):
                self._undecided = data[at:]
                break
            else:
                at = self._take_frame(data, at)
        if is_pause:
            self._write_newest(self._pace.allows)
        return self._taken()

    def draw(self, frame: bytes) -> bytes | None:
        """Adds a frame that is not part of the stream. None if this is not the time for it."""
        if self._in_line or self._frame or self._undecided or not self._pace.allows():
            return None
        self._frame, self._dropped = None, b""
        self._write(frame)
        return self._taken()

    def flush(self) -> bytes:
        """The rest, with the last line ended."""
        out = self.feed(b"", is_pause=True)
        self._write_newest(lambda: True)
        return out + self._taken() + (b"\n" if self._in_line or self._width else b"")

    def _take_lines(self, data: bytes, at: int) -> int:
        end = found if (found := data.find(b"\r", at)) >= 0 else len(data)
        if end > at:
            self._clear()
            self._out += data[at:end]
            self._in_line = not data.endswith(b"\n", at, end)
        if found >= 0:
            self._frame, self._written, self._dropped = b"", 0, b""
        return end + 1

    def _take_frame(self, data: bytes, at: int) -> int:
        assert self._frame is not None
        if data.startswith(b"\r", at):
            self._end_frame()
        elif not data.startswith(b"\n", at):
            end = found.start() if (found := _BREAK.search(data, at)) else len(data)
            self._frame += data[at:end]
            if len(self._frame) > _LONGEST_FRAME:
                self._take_printed_text()
                self._write_frame()
                self._frame, self._width, self._in_line = None, 0, True
            return end
        elif inner := _INNER.match(data, at):
            if (newlines := len(inner[1]) - inner[3].count(b"A")) > 0:
                self._end_line(b"\n" * newlines)
                self._frame = b""
            self._end_frame()
            self._frame = inner[2]
            self._end_frame()
            self._dropped = self._dropped if inner[2].strip() else b""
            return inner.end()
        else:
            self._end_line(b"\n")
        return at + 1

    def _end_frame(self) -> None:
        frame = self._frame or b""
        if self._previous and self._take_printed_text():  # the newline may be on its way from another process
            self._write_frame()
            self._out += b"\n"
            self._dropped, self._width = b"", 0
        elif frame:
            if self._has_news() and self._pace.allows():
                self._write_frame()
            self._dropped = b"" if self._written == len(frame) else frame
        self._frame, self._written, self._previous = b"", 0, frame if frame.strip() else self._previous

    def _has_news(self) -> bool:
        return bool(self._frame and self._frame[self._written :].strip())

    def _take_printed_text(self) -> bool:
        """What a job prints under a bar arrives joined to its frame. Leaves only that text in `_frame`."""
        frame, previous = self._frame or b"", self._previous.rstrip()
        found, before = _TQDM.search(frame), _TQDM.search(previous)
        if not found or (before and before.end() < len(previous)):  # the bar's own format goes on after that
            return False
        bar, text = frame[: found.end()], frame[found.end() :]
        if not text.replace(b"\x1b[A", b"").replace(b"\x1b[0m", b"").strip():
            return False
        if not self._written and self._pace.allows():
            self._write(bar)
        self._clear()
        padding = len(previous.decode(errors="replace")) - len(bar.decode(errors="replace"))
        spaces = min(max(padding, 0), len(text) - len(text.lstrip(b" ")))
        self._frame, self._written, self._previous = text[spaces:], 0, bar
        return True

    def _end_line(self, newlines: bytes) -> None:
        if self._frame:
            self._take_printed_text()
            self._write_frame()
        else:  # a line that ends in CR LF, or one after a bar that has wiped itself
            if self._dropped.strip():
                self._write(self._dropped)
            elif self._dropped:
                self._clear()
            self._out += b"" if self._out.endswith(b"\r") else b"\r"
        self._out += newlines
        self._frame, self._written, self._dropped, self._width, self._in_line = None, 0, b"", 0, False

    def _write_newest(self, allows: Callable[[], bool]) -> None:
        if self._frame and self._frame.strip():
            if self._has_news() and allows():
                self._write_frame()
        elif self._dropped.strip() and allows():
            self._write(self._dropped)
            self._dropped = b""

    def _write_frame(self) -> None:
        assert self._frame
        if self._written:
            self._out += self._frame[self._written :]
        else:
            self._write(self._frame)
        self._written, self._width, self._dropped = len(self._frame), len(self._frame), b""

    def _write(self, frame: bytes) -> None:
        if self._dropped.isspace():
            self._clear()
        if self._in_line and _TQDM.search(frame):  # it would overwrite the job's unfinished line
            self._out += b"\n"
        self._out += b"\r" + frame
        self._width, self._in_line = len(frame), False

    def _clear(self) -> None:
        if self._width:
            self._out += b"\r" + b" " * self._width + b"\r"
            self._width = 0

    def _taken(self) -> bytes:
        out, self._out = bytes(self._out), bytearray()
        return out
