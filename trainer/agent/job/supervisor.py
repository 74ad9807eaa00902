"""Runs one command, and sees to it that nothing the command started outlives the agent.

A byte on standard input means SIGTERM for all of it. The end of standard input, which is also what the
agent's death looks like, means SIGKILL.
"""

import contextlib
import ctypes
import os
import re
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_STRAGGLER_SECONDS = 2
_KILLED = 0  # a key in place of a pid, for the status of any other process that a signal killed


def main(command: list[str]) -> int:
    if sys.platform == "linux":  # daemons then become our children, not init's
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: None)
    job = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    statuses: dict[int, int] = {}
    stopping = False
    # Once stopping, wait for all: bash dies at once, while the trainer under it is still saving.
    while _reap(statuses, job.pid) and (stopping or job.pid not in statuses):
        if select.select([0], [], [], 0.05)[0]:
            if not os.read(0, 1):
                break
            stopping = True
            statuses.pop(_KILLED, None)
            _ask_to_stop(job.pid)
    else:
        os.close(0)  # the agent then knows that a stop came too late to matter
        for after_waiting in (signal.SIGTERM, signal.SIGKILL):  # such as a `tee` that is still writing
            give_up = time.monotonic() + _STRAGGLER_SECONDS
            while _reap(statuses, job.pid) and time.monotonic() < give_up:
                time.sleep(0.02)
            if after_waiting == signal.SIGTERM and _reap(statuses, job.pid):
                with contextlib.suppress(OSError):
                    os.write(1, b"dayfly: ending the processes that this step left in the background\n")
            _signal_all(job.pid, after_waiting)
    while _reap(statuses, job.pid):
        _signal_all(job.pid, signal.SIGKILL)
        time.sleep(0.02)
    code = os.waitstatus_to_exitcode(statuses[job.pid])
    if stopping and _KILLED in statuses:  # bash's own end says nothing of the trainer that was saving
        code = os.waitstatus_to_exitcode(statuses[_KILLED])
    return code if code >= 0 else 128 - code


def _reap(statuses: dict[int, int], job: int) -> bool:
    """Collects the statuses of the children that have ended. Returns whether any child is left."""
    try:
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            if found[0] == job:
                statuses[job] = found[1]
            elif os.WIFSIGNALED(found[1]) and os.WTERMSIG(found[1]) not in (signal.SIGTERM, signal.SIGPIPE):
                statuses[_KILLED] = found[1]
    except ChildProcessError:
        return False
    return True


def _ask_to_stop(group: int) -> None:
    """Sends SIGTERM to main threads. In a suspended job any thread may get it, and Python would miss it."""
    tgkill = getattr(ctypes.CDLL(None), "tgkill", None)
    if tgkill is None:
        return _signal_all(group, signal.SIGTERM)
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error, OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            masks = dict(re.findall(r"^Sig(Blk|Cgt):\s*(\w+)", status, re.MULTILINE))
            caught, blocked = (int(masks.get(name, "0"), 16) for name in ("Cgt", "Blk"))
            handles = (caught & ~blocked) >> (signal.SIGTERM - 1) & 1
            if not handles or tgkill(process.pid, process.pid, signal.SIGTERM):
                process.terminate()
    return None


def _signal_all(group: int, number: int) -> None:
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error, OSError):
            if os.getpgid(process.pid) != group:
                process.send_signal(number)
    with contextlib.suppress(OSError):
        os.killpg(group, number)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
