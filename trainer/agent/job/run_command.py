"""Runs one command of the job under the supervisor, until it ends or must be stopped."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence

from dayfly.trainer.agent.job import supervisor
from dayfly.trainer.agent.parameters import Timeouts
from dayfly.trainer.agent.snapshots.schedule import Schedule
from dayfly.trainer.agent.stops import Stop, Stops
from dayfly.trainer.agent.telemetry.journal import Journal

_LAST_OUTPUT_BYTES = 4096
Process = subprocess.Popen[bytes]


def run_command(
    command: Sequence[str], env: Mapping[str, str], journal: Journal, stops: Stops, schedule: Schedule | None
) -> tuple[int | None, Stop | None]:
    """The exit code, and what cut the command short, if anything."""
    if stop := stops.current():
        return None, stop
    process = subprocess.Popen(
        [sys.executable, "-EP", supervisor.__file__, *command],
        cwd=stops.machine.work,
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
    if stop and not _stop(process, stop, journal, schedule, stops.machine.timeouts):
        process.wait()
        stop = None
    process.stdin.close()
    code = process.wait()
    reader.join(10)
    # A shutdown signals every process at once, so the job may die before we hear of it.
    return code, stop or (stops.current() if code else None)


def _stop(
    process: Process, stop: Stop, journal: Journal, schedule: Schedule | None, timeouts: Timeouts
) -> bool:
    """Sends SIGTERM and waits out the grace period. Returns False if the command had ended by itself."""
    assert process.stdin
    pipe, kill_at = process.stdin, time.monotonic() + stop.grace_seconds
    timeout = min(stop.grace_seconds / 3, timeouts.save_before_sigterm)
    try:
        if schedule is None:
            pipe.write(b"T")
        elif not schedule.signal(lambda: pipe.write(b"T"), timeout, lambda: process.poll() is None):
            return False
    except BrokenPipeError:
        return False
    left = max(kill_at - time.monotonic(), 0)
    journal.say(f"{stop.why}; the job has {left:.0f} s to save")
    try:
        process.wait(left)
    except subprocess.TimeoutExpired:
        if schedule:
            schedule.before_kill()
    return True


def _copy(pipe: int, journal: Journal) -> None:
    ends_line = True
    while data := os.read(pipe, 2**16):
        journal.append(journal.redactor.feed(data))
        journal.last_output = (journal.last_output + data)[-_LAST_OUTPUT_BYTES:]
        ends_line = data.endswith(b"\n")
    journal.append(journal.redactor.flush() + (b"" if ends_line else b"\n"))
