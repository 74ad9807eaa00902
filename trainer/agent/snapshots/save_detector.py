"""Guesses from how the job's files change whether a save is under way.

This is the only guess that snapshots make. It decides when one is taken, and never what it holds.
"""

import collections
import itertools
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from dayfly.trainer.agent.snapshots.file_scanner import Change, FileState

_SHARE_OF_LONGEST = 0.6  # if a job never pauses for `save_pause`, this share of its longest pause ends a save
_SHORT_PAUSE_SECONDS, _SHORT_PAUSES, _ACTIVE_SECONDS = 0.5, 3, 20
_BUSY_CHANGES, _BUSY_SECONDS = 4, 6
_BULK_BYTES_A_SECOND = 2**20
_LASTING_SECONDS = 2
_PAUSES_IN_A_SAVE, _LONGEST_PAUSE_SECONDS = 10, 60
_PAUSE_BEFORE_SIGTERM_SECONDS = 4
_REMEMBERED, _COMPARED = 2_000, 50


class Flaw(NamedTuple):
    why: str
    until: float  # the time until which a snapshot should wait for it to go away


@dataclass(slots=True)
class _File:
    seen: FileState | None
    first_ns: int  # its first version's time
    began: float = -math.inf  # when it was last created or rewritten
    began_ns: int = 0
    before_ns: int = 0  # the same for the version before
    changed: float = -math.inf
    recent: tuple[float, ...] = ()  # the last few values of `began`
    rewrites: int = 0
    is_emptied: bool = False
    is_bulk: bool = False
    open_since: float | None = None
    was_closed: bool = False  # since it began
    is_reopened: bool = False  # to append
    was_open_at_stop: bool = False
    is_truncated: bool | None = None  # None until that is asked

    @property
    def is_busy(self) -> bool:
        """Whether it changes in nearly every scan, so that its changes say nothing about saves."""
        return len(self.recent) == _BUSY_CHANGES and self.recent[-1] - self.recent[0] < _BUSY_SECONDS

    def has_left_behind(self, other: "_File") -> bool:
        """Whether this file was rewritten after `other` last was.

        It does not count if `other` came just before it, since several processes may save in any order.
        """
        return self.before_ns <= other.began_ns < self.began_ns - (self.began_ns - self.before_ns) // 20

    @property
    def grows(self) -> bool:
        return self.changed - self.began >= _LASTING_SECONDS and not (self.is_bulk or self.rewrites)


class SaveDetector:
    """An *event* is a file created, rewritten or deleted. Growth is activity only if it is fast."""

    def __init__(self, now: float, save_pause: float, is_truncated: Callable[[str, FileState], bool]) -> None:
        self.now, self._save_pause, self._is_truncated = now, save_pause, is_truncated
        self.events = self.bursts = 0  # a burst is the events between two pauses
        self.changed_at = self.rewritten_at = -math.inf
        self.active_at = self._active_since = now
        self._event_at, self._event_ns = -math.inf, 0
        self._files: dict[str, _File] = {}
        self._pauses: collections.deque[tuple[float, float]] = collections.deque(maxlen=500)
        self._short_pauses = 0

    def see(self, changes: Iterable[Change], now: float) -> None:
        self.now = now
        for change in sorted(changes, key=lambda change: -change.age):
            self._see(change, now - change.age)
        for path in list(itertools.islice(self._files, max(len(self._files) - _REMEMBERED, 0))):
            del self._files[path]

    def see_open(self, inodes: Collection[int]) -> None:
        for file in self._files.values():
            if not (file.seen and file.seen.inode in inodes):
                file.open_since, file.was_closed = None, True
            elif file.open_since is None:
                file.open_since = self.now

    def interrupt(self) -> None:
        """Notes a signal. What is open now may be torn, even if the job goes on to close it."""
        for file in self._files.values():
            file.was_open_at_stop |= file.open_since is not None

    @property
    def rest(self) -> float:
        """The seconds since the job's last activity."""
        return self.now - self.active_at

    @property
    def has_paused(self) -> bool:
        return not self.events or self.rest >= self._needed_pause()

    @property
    def is_saving(self) -> bool:
        """Whether a signal should wait a little."""
        return not (self.has_paused or self.rest >= _PAUSE_BEFORE_SIGTERM_SECONDS) or self.flaw() is not None

    def grows(self, path: str) -> bool:
        """Whether it is a log, and not a save that was slow to write."""
        file = self._files.get(path)
        return bool(file and file.grows and (file.is_reopened or file.open_since is not None))

    def is_rewritten(self, path: str) -> bool:
        return path in self._files and self._files[path].rewrites > 0

    def is_volatile(self, path: str) -> bool:
        """Whether it may be rewritten at any moment."""
        file = self._files.get(path)
        return bool(file and file.rewrites and (file.is_busy or file.open_since is not None))

    def flaw(self, wary: bool = False) -> Flaw | None:
        """Why the latest save may be unfinished. `wary` adds signs that justify only a wait."""
        latest = self._latest()
        found = [flaw for path, file in latest.items() if (flaw := self._flaw_of(path, file, wary))]
        return max([*found, *self._out_of_step(latest, wary)], key=lambda flaw: flaw.until, default=None)

    def torn(self) -> set[str]:
        """The files that are certainly unfinished. A log that is merely open is not one of them."""
        flawed = {path: file for path, file in self._latest().items() if self._flaw_of(path, file, False)}
        return {path for path, f in flawed.items() if f.is_truncated or f.is_emptied or f.rewrites}

    def _see(self, change: Change, at: float) -> None:
        seen, before = change.seen, change.before
        file = self._files.get(change.path) or _File(seen, seen.modified_ns if seen else 0)
        passed, self.changed_at = at - file.changed, max(self.changed_at, at)
        if change.grew and seen and before:
            file.is_bulk = seen.size - before.size >= _BULK_BYTES_A_SECOND * max(passed, 0.25)
            file.is_emptied, file.is_reopened = False, file.was_closed
            if file.is_bulk and self._is_latest(file):
                self.active_at = max(self.active_at, at)
        else:
            file.recent, self.rewritten_at = (*file.recent, at)[-_BUSY_CHANGES:], max(self.rewritten_at, at)
            if not file.is_busy:
                self._event(at, seen.modified_ns if seen and seen.kind != "folder" else 0)
            if seen and seen.kind == "file":
                self._rewrite(file, before, seen, at)
        file.seen, file.changed, file.is_truncated = seen, at, None
        self._files.pop(change.path, None)  # to make it the last that is forgotten
        self._files[change.path] = file

    def _rewrite(self, file: _File, before: FileState | None, seen: FileState, at: float) -> None:
        file.rewrites += file.began > -math.inf
        file.began, file.before_ns, file.began_ns = at, file.began_ns, seen.modified_ns
        file.is_emptied, file.is_bulk = bool(before and before.size and not seen.size), False
        file.was_open_at_stop = file.was_closed = file.is_reopened = False
        if not before or before.inode != seen.inode or seen.size < before.size:
            file.open_since = None

    def _event(self, at: float, modified_ns: int) -> None:
        rest = at - self.active_at
        if rest >= _SHORT_PAUSE_SECONDS or not self.events:
            if not self.events or (rest >= self._needed_pause() and not self._is_within_a_save(rest)):
                self.bursts += 1
            if not self._out_of_step(self._latest(), wary=True) or rest >= self._save_pause:
                self._pauses.append((at, rest))
            self._short_pauses += 1
            if rest >= self._save_pause or not self.events:
                self._short_pauses, self._active_since = 0, at
        self.events += 1
        self._event_at, self.active_at = max(self._event_at, at), max(self.active_at, at)
        self._event_ns = modified_ns or self._event_ns if rest > 0 else max(self._event_ns, modified_ns)

    def _needed_pause(self) -> float:
        """The pause that ends a save. Short pauses are soon forgotten, so those within a save drop out."""
        if self._short_pauses < _SHORT_PAUSES and self.active_at - self._active_since < _ACTIVE_SECONDS:
            return self._save_pause
        recent = (rest for at, rest in self._pauses if self.active_at - at < min(max(3 * rest, 5), 200))
        return min(_SHARE_OF_LONGEST * max(recent, default=0), self._save_pause)

    def _is_within_a_save(self, rest: float) -> bool:
        """Whether this pause is far shorter than those between the job's saves."""
        longer = [length for _, length in self._pauses if length >= self._save_pause][-_PAUSES_IN_A_SAVE:]
        return self._save_pause <= rest < min(_LONGEST_PAUSE_SECONDS, max(longer, default=0) / 3)

    def _is_latest(self, file: _File) -> bool:
        return file.began > self._event_at - self._save_pause

    def _latest(self) -> dict[str, _File]:
        files = self._files.items()
        return {path: f for path, f in files if f.seen and f.seen.kind == "file" and self._is_latest(f)}

    def _flaw_of(self, path: str, file: _File, wary: bool) -> Flaw | None:
        if file.is_truncated is None and file.seen:
            file.is_truncated = self._is_truncated(path, file.seen)
        is_open = file.open_since is not None
        until = file.changed + self._save_pause
        if file.is_truncated or (file.is_emptied and not is_open):
            return Flaw(f"{path} is cut short", math.inf if is_open else until)
        if not (is_open or file.was_open_at_stop):
            return None
        # A log or a database stays open while it, or another file, is written again.
        is_written_again = file.open_since is not None and file.began - file.open_since >= _LASTING_SECONDS
        is_outlasting = file.began_ns < self._event_ns and not (file.rewrites or file.is_bulk)
        is_new = self.now - file.began < self._save_pause
        if is_written_again or file.grows or (is_outlasting and not (wary and is_new)):
            return None
        return Flaw(f"{path} is open for writing" if is_open else f"{path} was open at the stop", until)

    def _out_of_step(self, latest: dict[str, _File], wary: bool = False) -> list[Flaw]:
        """Finds files that are always rewritten in order, of which the first is new and the next is not."""
        written = [(path, file) for path, file in self._files.items() if file.seen and file.began_ns]
        rewritten, pause = [(path, file) for path, file in written if file.rewrites], self._save_pause
        return [
            Flaw(f"{path} has not been written after {first}, as it was before", leader.began + pause)
            for first, leader in [pair for pair in rewritten if pair[0] in latest][-_COMPARED:]
            # In the second round it is not yet known which files take turns.
            for path, file in (written if wary and leader.rewrites == 1 else rewritten)
            if leader.first_ns < file.first_ns and leader.has_left_behind(file)
        ]
