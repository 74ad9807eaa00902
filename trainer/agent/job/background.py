"""Tells unfinished work from helpers, among the processes that `run` leaves in the background.

`python train.py &` is work, since no program ran beside it. In `tensorboard & python train.py` one did, so
tensorboard is a helper. A process that keeps computing or writing and is no server is work in either case.
"""

import collections
import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil

STRAGGLER_SECONDS = 2  # for a process to end by itself, such as a `tee` that is still writing
_BESIDE_SECONDS = 0.5  # a launcher ends sooner than this after starting a process, and a trainer later
_STARTUP_SECONDS = 10  # for a process that was started last to finish, or to turn out an idle server
_SIBLING_SECONDS = 60, 30 * 60  # a busy process gets as long again as the step took, within these bounds
_LULL_SECONDS = 30  # the longest rest after which a process that has computed much may still be at work
_BUSY_CORES = 0.25
_BUSY_BYTES = 50_000  # written in a second, as by a download; a log gets far less
_SHELLS = {"bash", "sh", "dash", "zsh"}
_MULTIPLEXERS = {"tmux", "screen"}  # they hide the exit code of what they run
# Such a process holds no work of its own.
_PASSIVE = {"sleep", "tail", "tee", "cat", "nvidia-smi", "amd-smi", "ssh-agent", "gpg-agent"}
# What people type around a launch. These do not make the launched process a helper.
_TRIVIAL = _SHELLS | _MULTIPLEXERS | _PASSIVE
_TRIVIAL |= {"nohup", "setsid", "env", "timeout", "head", "grep", "ls", "ps", "pgrep", "date", "mkdir"}


@dataclass(eq=False)
class _Seen:
    process: psutil.Process
    parent: "_Seen | None"  # when first seen
    first: float
    last: float
    name: str = "sh"

    def rename(self) -> None:
        with contextlib.suppress(psutil.Error):  # a new object, since psutil may keep the first name
            self.name = psutil.Process(self.process.pid).name().partition(":")[0].lower()

    def lineage(self) -> Iterator["_Seen"]:
        seen: _Seen | None = self
        while seen:
            yield seen
            seen = seen.parent


@dataclass
class _Leftover:
    """A process that has outlived its parent and the step, with its descendants."""

    root: _Seen
    is_alone: bool  # no program ran beside it
    command: str = ""
    busy_at: float | None = None
    cpu_seconds: float = 0
    recent: collections.deque[tuple[float, float, int, bool]] = field(default_factory=collections.deque)

    def measure(self, now: float) -> None:
        with contextlib.suppress(psutil.Error):  # each time, since it may not yet have become its program
            self.command = " ".join(self.root.process.cmdline()) or self.command
        self.root.rename()
        seconds, written, is_running = 0.0, 0, False
        for process in self._tree():
            with contextlib.suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])
                is_running |= process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
                written += process.io_counters().write_chars if psutil.LINUX else 0
        self.cpu_seconds = seconds
        self.recent.append((now, seconds, written, is_running))
        began, before, written_before, _ = self.recent[0]
        if now - began >= 1:
            # By its state too, since on a crowded host a busy process gets little of a core.
            running = sum(was_running for *_, was_running in self.recent) / len(self.recent)
            load = max((seconds - before) / _BUSY_CORES, (written - written_before) / _BUSY_BYTES)
            if load >= now - began or running > 0.5:
                self.busy_at = now
            self.recent.clear()

    def is_busy(self, now: float, since: float) -> bool:
        lull = min(max(self.cpu_seconds, STRAGGLER_SECONDS), _LULL_SECONDS)
        return now - (self.busy_at or since) < lull

    def is_server(self) -> bool:
        """A rank of a distributed job listens too. An unused server has no connection."""
        states: set[str] = set()
        for process in self._tree():
            with contextlib.suppress(psutil.Error, OSError):
                if "LOCAL_RANK" in process.environ():
                    return False
                states.update(connection.status for connection in process.net_connections("tcp"))
        return psutil.CONN_LISTEN in states and not (self.is_alone and psutil.CONN_ESTABLISHED in states)

    def failure(self) -> str | None:
        """For one that has ended. Linux shows its status until its parent collects it."""
        self.root.rename()
        command = self.command or self.root.name
        if self.root.name in _PASSIVE:
            return None
        if self.is_alone and self.root.name in _MULTIPLEXERS:
            return f"`{command}` ran in the background, and its exit code is unknown"
        with contextlib.suppress(OSError, ValueError):
            status = Path(f"/proc/{self.root.process.pid}/stat").read_bytes().split()[-1]
            code = os.waitstatus_to_exitcode(int(status))
            code = code if code >= 0 else 128 - code
            was_dismissed = code - 128 in (signal.SIGTERM, signal.SIGPIPE)
            if code and not was_dismissed and (self.is_alone or self.busy_at):
                return f"`{command}` exited with code {code} in the background"
        return None

    def _tree(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return [self.root.process, *self.root.process.children(recursive=True)]
        return []


class Background:
    """Watches one step's processes. Orphans become children of `reaper`, or on macOS stay in `group`.

    A process with the argument `own` is the reaper's, and not the step's.
    """

    def __init__(self, reaper: int, group: int | None = None, own: str | None = None) -> None:
        self._reaper, self._group, self._own = reaper, group, own
        self._live: dict[int, _Seen] = {}
        self._others: set[int] = set()
        self._programs: collections.deque[_Seen] = collections.deque(maxlen=1000)  # that have ended
        self._began = self._due = time.monotonic()

    def watch(self) -> float:
        """Looks if that is due, and returns the seconds until it is again. A young step is seen more."""
        if (now := time.monotonic()) >= self._due:
            self._scan()
            self._due = now + min(max((now - self._began) / 400, 0.004), 0.25)
        return max(self._due - time.monotonic(), 0.002)

    def roots(self) -> list[_Seen]:
        """The step's processes that have no parent in it, zombies included."""
        self._scan()
        found = []
        for seen in self._live.values():
            with contextlib.suppress(psutil.Error):
                is_own = _is_alive(seen) and self._own in seen.process.cmdline()
                if seen.process.ppid() not in self._live and not is_own:
                    found.append(seen)
        return found

    def is_empty(self) -> bool:
        return not any(map(_is_alive, self.roots()))

    def settle(self, report: Path, is_stopping: Callable[[], bool]) -> bool:
        """After the step has succeeded: waits for the work that it left, and returns whether all is done.

        `report` then exists, and says what is not done. It stays absent if a stop cut the wait short.
        """
        ended, roots = time.monotonic(), self.roots()
        left = [_Leftover(root, self._is_alone(root, roots)) for root in roots]
        patience = min(max(ended - self._began, _SIBLING_SECONDS[0]), _SIBLING_SECONDS[1])
        why, has_said = None, False
        while True:
            now = time.monotonic()
            is_late = now - ended >= STRAGGLER_SECONDS
            for one in list(left):
                if not _is_alive(one.root):
                    why = why or one.failure()
                    left.remove(one)
                    # Its children take its place, as when a daemon forks twice.
                    heirs = [root for root in self.roots() if root not in roots]
                    roots += heirs
                    left += [_Leftover(heir, one.is_alone) for heir in heirs]
                    continue
                one.measure(now)
                if not is_late:
                    continue
                is_busy = one.is_busy(now, ended)
                signs_of_work = 0 if one.root.name in _PASSIVE else is_busy + one.is_alone
                if signs_of_work == 0 or (signs_of_work == 1 and one.is_server()):
                    left.remove(one)
                elif not is_busy or now - ended > (_STARTUP_SECONDS if one.is_alone else patience):
                    why = why or f"`{one.command}` was still running in the background"
            if why or (not left and (is_late or self.is_empty())):
                break
            if is_late and is_stopping():
                return False
            if is_late and not has_said:
                has_said = True
                with contextlib.suppress(OSError):
                    os.write(1, b"dayfly: `run` has ended; waiting for its busy background processes\n")
            time.sleep(0.1 if is_late else 0.02)
        draft = report.with_suffix(".draft")
        with contextlib.suppress(OSError):
            draft.write_text(why or "", encoding="utf-8", errors="replace")
            draft.replace(report)
            return not why
        return True

    def _is_alone(self, root: _Seen, roots: list[_Seen]) -> bool:
        for program in self._programs:
            began_later = (program.first, program.process.pid) > (root.first, root.process.pid)
            is_beside = began_later or program.last - root.first >= _BESIDE_SECONDS
            if is_beside and not any(ancestor in roots for ancestor in program.lineage()):
                return False
        return True

    def _scan(self) -> None:
        now, pids = time.monotonic(), set(psutil.pids())
        self._others &= pids
        for pid in self._live.keys() - pids:
            if (ended := self._live.pop(pid)).name not in _TRIVIAL:
                self._programs.append(ended)
        new = {}
        for pid in pids - self._others - self._live.keys():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                new[process] = process.ppid()
        while ours := [process for process, parent in new.items() if self._is_ours(process.pid, parent)]:
            for process in ours:
                self._live[process.pid] = _Seen(process, self._live.get(new.pop(process)), now, now)
        # One whose parent has just ended gets another look.
        self._others.update(process.pid for process, parent in new.items() if _exists(parent))
        for seen in self._live.values():
            seen.last = now
            if seen.name in _TRIVIAL or now - seen.first < 1:  # it may have become another program
                seen.rename()

    def _is_ours(self, pid: int, parent: int) -> bool:
        with contextlib.suppress(OSError):
            return parent == self._reaper or parent in self._live or os.getpgid(pid) == self._group
        return False


def _exists(parent: int) -> bool:
    return parent == 0 or psutil.pid_exists(parent)


def _is_alive(seen: _Seen) -> bool:
    with contextlib.suppress(psutil.Error):
        return seen.process.status() != psutil.STATUS_ZOMBIE
    return False
