"""Copies a command's output to the log, with its secrets hidden and its progress bars at a bounded rate."""

import contextlib
import os
import re
import select
import time
from pathlib import Path

from dayfly.record.bars import FrameLimiter, Pace
from dayfly.trainer.agent.job.stall_limit import StallWatch
from dayfly.trainer.agent.telemetry.journal import Journal

_LAST_OUTPUT_BYTES = 4096
_PLAIN_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_PAUSE_SECONDS, _LONGEST_GAP_SECONDS = 0.25, 5


def copy(pipe: int, bar_file: Path, journal: Journal, stall: StallWatch) -> None:
    """`bar_file` is where bar_hook.py leaves the text of rich's bars."""
    limiter, shown = FrameLimiter(Pace(_LONGEST_GAP_SECONDS, time.monotonic)), b""
    waiting, looked_at = select.poll(), 0.0
    waiting.register(pipe, select.POLLIN)
    while True:
        if not waiting.poll(1000 * _PAUSE_SECONDS):
            journal.append(limiter.feed(b"", is_pause=True))
        elif data := os.read(pipe, 2**16):
            stall.saw_work()
            journal.append(limiter.feed(journal.redactor.feed(data)))
            journal.last_output = (journal.last_output + data)[-_LAST_OUTPUT_BYTES:]
        else:
            break
        if time.monotonic() - looked_at >= _PAUSE_SECONDS:
            looked_at, bar = time.monotonic(), _read(bar_file)
            if bar and bar != shown and (drawn := limiter.draw(_as_frame(bar, journal))):
                journal.append(drawn)
                shown = bar
    journal.append(limiter.feed(journal.redactor.flush()) + limiter.flush())
    bar_file.unlink(missing_ok=True)


def _read(file: Path) -> bytes:
    """A container can write to this folder, and must not make us read a file of the machine's."""
    with contextlib.suppress(OSError), os.fdopen(os.open(file, _PLAIN_FILE), "rb") as opened:
        return opened.read(2**16) or b""
    return b""


def _as_frame(bars: bytes, journal: Journal) -> bytes:
    """The bars on one line. The drawn part is left out, since without colours it shows no proportion."""
    text = journal.redactor.text(bars.decode(errors="replace"))
    lines = (re.sub(r"[\s━╸╺]+", " ", line).strip() for line in text.splitlines())
    return " | ".join(filter(None, lines))[:500].encode()
