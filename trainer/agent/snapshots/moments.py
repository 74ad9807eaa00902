"""When to take a snapshot, by how the job's files behave. It is the only guess, and leaves no file out."""

import collections
import itertools
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from dayfly.trainer.agent.snapshots.watcher import Change, Seen

REST_SECONDS = 8  # after which a save is taken to be over
_SHARE_OF_LONGEST = 0.6  # for a job that never rests so long: of two rests, the longer ends a save
_SHORT_REST_SECONDS, _SHORT_RESTS, _RESTLESS_SECONDS = 0.5, 3, 20
_BUSY_CHANGES, _BUSY_SECONDS = 4, 6
_BULK_BYTES_A_SECOND = 2**20
_LASTING_SECONDS = 2
_PAUSES_IN_A_SAVE, _LONGEST_PAUSE_SECONDS = 10, 60
_STOP_REST_SECONDS = 4
_REMEMBERED, _COMPARED = 2_000, 50


class Flaw(NamedTuple):
    why: str
    until: float  # for how long it is worth waiting for


@dataclass(slots=True)
class _File:
    seen: Seen | None
    first_ns: int  # its first version's time
    began: float = -math.inf  # when it was last created or rewritten
    began_ns: int = 0
    before_ns: int = 0  # the same for the version before
    changed: float = -math.inf
    recent: tuple[float, ...] = ()  # its last few `began`
    rewrites: int = 0
    is_emptied: bool = False
    is_bulk: bool = False
    open_since: float | None = None
    was_closed: bool = False  # since it began
    is_reopened: bool = False  # to append
    was_open_at_stop: bool = False
    is_cut_short: bool | None = None  # None until that is asked

    @property
    def is_busy(self) -> bool:
        """It changes at nearly every look, which says nothing about saves."""
        return len(self.recent) == _BUSY_CHANGES and self.recent[-1] - self.recent[0] < _BUSY_SECONDS

    def has_left_behind(self, other: "_File") -> bool:
        """Not one that was written just before it: several processes may save in any order."""
        return self.before_ns <= other.began_ns < self.began_ns - (self.began_ns - self.before_ns) // 20

    @property
    def grows(self) -> bool:
        return self.changed - self.began >= _LASTING_SECONDS and not (self.is_bulk or self.rewrites)


class Moments:
    """An *event* is a file created, rewritten or deleted. Growth is none, unless it is a save's bulk."""

    def __init__(self, now: float, is_cut_short: Callable[[str, Seen], bool]) -> None:
        self.now, self._is_cut_short = now, is_cut_short
        self.events = self.bursts = 0  # a burst is the events between two rests
        self.changed_at = self.rewritten_at = -math.inf
        self.active_at = self._restless_since = now
        self._event_at, self._event_ns = -math.inf, 0
        self._files: dict[str, _File] = {}
        self._rests: collections.deque[tuple[float, float]] = collections.deque(maxlen=500)
        self._short_rests = 0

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
        """What is open now may be torn, even if the job goes on to close it."""
        for file in self._files.values():
            file.was_open_at_stop |= file.open_since is not None

    @property
    def rest(self) -> float:
        return self.now - self.active_at

    @property
    def has_rested(self) -> bool:
        return not self.events or self.rest >= self._needed_rest()

    @property
    def is_saving(self) -> bool:
        """Whether a signal should wait a little."""
        return not (self.has_rested or self.rest >= _STOP_REST_SECONDS) or self.flaw() is not None

    def grows(self, path: str) -> bool:
        """Whether it is a log, and not a save that was slow to write."""
        file = self._files.get(path)
        return bool(file and file.grows and (file.is_reopened or file.open_since is not None))

    def is_rewritten(self, path: str) -> bool:
        return path in self._files and self._files[path].rewrites > 0

    def is_restless(self, path: str) -> bool:
        """Whether it may be rewritten at any moment."""
        file = self._files.get(path)
        return bool(file and file.rewrites and (file.is_busy or file.open_since is not None))

    def flaw(self, wary: bool = False) -> Flaw | None:
        """Why the latest save may be unfinished. If `wary`, also what is worth a wait but no doubt."""
        latest = self._latest()
        found = [flaw for path, file in latest.items() if (flaw := self._flaw_of(path, file, wary))]
        return max([*found, *self._out_of_step(latest, wary)], key=lambda flaw: flaw.until, default=None)

    def torn(self) -> set[str]:
        """The files that are sure to be unfinished, as a log that is merely open is not."""
        latest = self._latest().items()
        return {
            p
            for p, f in latest
            if self._flaw_of(p, f, False) and (f.is_cut_short or f.is_emptied or f.rewrites)
        }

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
        file.seen, file.changed, file.is_cut_short = seen, at, None
        self._files.pop(change.path, None)  # to make it the last that is forgotten
        self._files[change.path] = file

    def _rewrite(self, file: _File, before: Seen | None, seen: Seen, at: float) -> None:
        file.rewrites += file.began > -math.inf
        file.began, file.before_ns, file.began_ns = at, file.began_ns, seen.modified_ns
        file.is_emptied, file.is_bulk = bool(before and before.size and not seen.size), False
        file.was_open_at_stop = file.was_closed = file.is_reopened = False
        if not before or before.inode != seen.inode or seen.size < before.size:
            file.open_since = None

    def _event(self, at: float, modified_ns: int) -> None:
        rest = at - self.active_at
        if rest >= _SHORT_REST_SECONDS or not self.events:
            self.bursts += not self.events or (rest >= self._needed_rest() and not self._is_a_pause(rest))
            if not self._out_of_step(self._latest(), wary=True) or rest >= REST_SECONDS:
                self._rests.append((at, rest))
            self._short_rests += 1
            if rest >= REST_SECONDS or not self.events:
                self._short_rests, self._restless_since = 0, at
        self.events += 1
        self._event_at, self.active_at = max(self._event_at, at), max(self.active_at, at)
        self._event_ns = modified_ns or self._event_ns if rest > 0 else max(self._event_ns, modified_ns)

    def _needed_rest(self) -> float:
        """A rest is remembered for longer the longer it was, so the pauses in a long save do not count."""
        if self._short_rests < _SHORT_RESTS and self.active_at - self._restless_since < _RESTLESS_SECONDS:
            return REST_SECONDS
        recent = (rest for at, rest in self._rests if self.active_at - at < min(max(3 * rest, 5), 200))
        return min(_SHARE_OF_LONGEST * max(recent, default=0), REST_SECONDS)

    def _is_a_pause(self, rest: float) -> bool:
        """Within a save, by the far longer rests that lie between this job's saves."""
        longer = [length for _, length in self._rests if length >= REST_SECONDS][-_PAUSES_IN_A_SAVE:]
        return REST_SECONDS <= rest < min(_LONGEST_PAUSE_SECONDS, max(longer, default=0) / 3)

    def _is_latest(self, file: _File) -> bool:
        return file.began > self._event_at - REST_SECONDS

    def _latest(self) -> dict[str, _File]:
        files = self._files.items()
        return {path: f for path, f in files if f.seen and f.seen.kind == "file" and self._is_latest(f)}

    def _flaw_of(self, path: str, file: _File, wary: bool) -> Flaw | None:
        if file.is_cut_short is None and file.seen:
            file.is_cut_short = self._is_cut_short(path, file.seen)
        is_open = file.open_since is not None
        until = file.changed + REST_SECONDS
        if file.is_cut_short or (file.is_emptied and not is_open):
            return Flaw(f"{path} is cut short", math.inf if is_open else until)
        if not (is_open or file.was_open_at_stop):
            return None
        # A log or a database stays open while it, or another file, is written again.
        is_written_again = file.open_since is not None and file.began - file.open_since >= _LASTING_SECONDS
        is_outlasting = file.began_ns < self._event_ns and not (file.rewrites or file.is_bulk)
        is_new = self.now - file.began < REST_SECONDS
        if is_written_again or file.grows or (is_outlasting and not (wary and is_new)):
            return None
        return Flaw(f"{path} is open for writing" if is_open else f"{path} was open at the stop", until)

    def _out_of_step(self, latest: dict[str, _File], wary: bool = False) -> list[Flaw]:
        """Of files that are rewritten in turn, one has had its turn and the next has not."""
        written = [(path, file) for path, file in self._files.items() if file.seen and file.began_ns]
        rewritten = [(path, file) for path, file in written if file.rewrites]
        return [
            Flaw(f"{path} has not been written after {first}, as it was before", leader.began + REST_SECONDS)
            for first, leader in [pair for pair in rewritten if pair[0] in latest][-_COMPARED:]
            # In the second round it is not yet known which files take turns.
            for path, file in (written if wary and leader.rewrites == 1 else rewritten)
            if leader.first_ns < file.first_ns and leader.has_left_behind(file)
        ]
