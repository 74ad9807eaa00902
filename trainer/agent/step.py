"""Runs one command of the job under the keeper, until it ends or must be stopped."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from dayfly.trainer.agent import keeper
from dayfly.trainer.agent.journal import Journal
from dayfly.trainer.agent.snapshots.observer import Observer
from dayfly.trainer.agent.stops import Stop, Stops

_LAST_OUTPUT_BYTES = 4096
_SAVE_SECONDS = 30  # the longest that SIGTERM waits for a save that is under way


def run_step(
    command: Sequence[str],
    env: Mapping[str, str],
    cwd: Path,
    journal: Journal,
    stops: Stops,
    observer: Observer | None = None,
) -> tuple[int | None, Stop | None]:
    """The exit code, and what cut the command short, if anything."""
    if stop := stops.current():
        return None, stop
    process = subprocess.Popen(
        [sys.executable, "-EP", keeper.__file__, *command],
        cwd=cwd,
        env=env,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # so that a job's `kill 0` cannot reach the agent
    )
    assert process.stdin and process.stdout
    reader = threading.Thread(target=_copy, args=(process.stdout.fileno(), journal), daemon=True)
    reader.start()
    while process.poll() is None and not (stop := stops.current()):
        time.sleep(0.1)
    if stop and not _stop(process, stop, journal, observer):
        process.wait()
        stop = None
    process.stdin.close()
    code = process.wait()
    reader.join(10)
    # A shutdown signals every process at once, so the job may die before we hear of it.
    return code, stop or (stops.current() if code else None)


def _stop(
    process: "subprocess.Popen[bytes]", stop: Stop, journal: Journal, observer: Observer | None
) -> bool:
    """SIGTERM, and the grace period. False if the command had ended by itself."""
    assert process.stdin
    pipe, kill_at = process.stdin, time.monotonic() + stop.grace_seconds
    patience = min(stop.grace_seconds / 3, _SAVE_SECONDS)
    try:
        if observer is None:
            pipe.write(b"T")
        elif not observer.signal(lambda: pipe.write(b"T"), patience, lambda: process.poll() is None):
            return False
    except BrokenPipeError:
        return False
    left = max(kill_at - time.monotonic(), 0)
    journal.say(f"{stop.why}; the job has {left:.0f} s to save")
    try:
        process.wait(left)
    except subprocess.TimeoutExpired:
        if observer:
            observer.before_kill()
    return True


def _copy(pipe: int, journal: Journal) -> None:
    ends_line = True
    while data := os.read(pipe, 2**16):
        journal.append(journal.redactor.feed(data))
        journal.last_output = (journal.last_output + data)[-_LAST_OUTPUT_BYTES:]
        ends_line = data.endswith(b"\n")
    journal.append(journal.redactor.flush() + (b"" if ends_line else b"\n"))
