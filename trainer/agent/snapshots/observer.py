"""Follows the job from outside while it runs, and says when its folders are fit for a snapshot."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable

from dayfly.trainer.agent import job_processes
from dayfly.trainer.agent.snapshots.changes import Capture, Changes
from dayfly.trainer.agent.snapshots.hold import ChangedError
from dayfly.trainer.agent.snapshots.moments import REST_SECONDS, Moments
from dayfly.trainer.agent.snapshots.truncation import is_truncated

LATEST_SECONDS = 240  # from a change to its snapshot, however the job behaves
_SAVES_APART_SECONDS, _OTHERS_APART_SECONDS = 5, 20
_COST_FACTOR = 100  # a pause is this many times what the work before it took
_WHOLE_LOOK_SECONDS = 10


class Observer:
    def __init__(self, changes: Changes, checkpoint_dir: str) -> None:
        self.changes, self.watcher, self._job = changes, changes.watcher, checkpoint_dir
        now = time.monotonic()
        self.moments = Moments(now, lambda path, seen: is_truncated(self.watcher.root / path, seen.size))
        self.pending_since = now if changes.are_due else None
        self.resumed_at = math.inf  # the job's first event after the last capture
        self._lock, self._over = threading.Lock(), threading.Event()
        self._taken_at = self._whole_at = self._asked_at = now
        self._taken_events = self._stored_events = 0
        self._look_cost = self._upload_cost = 0.0
        self._spoilt: set[str] = set()  # files that changed under a capture
        self._mapped: set[int] = set()
        self._has_doubt = False  # the last stored tree does
        self._signalled_at: float | None = None
        self.end_doubt: str | None = None
        self.torn: set[str] = set()  # the files that its end caught in a rewrite

    def look(self) -> None:
        with self._lock:
            if not self._over.is_set():
                self._look()
                is_writing = not self._is_past(self.moments.rewritten_at, REST_SECONDS)
                if (is_writing or self._has_doubt) and self._is_past(self._asked_at, 1):
                    self._see_open()
                    if self._has_doubt and not self.moments.flaw():  # the save has gone on, with no event
                        self._has_doubt, self.moments.active_at = False, self.moments.now
                        self.not_committed(self.pending_since)

    @property
    def is_overdue(self) -> bool:
        return self.pending_since is not None and self._is_past(self.pending_since, LATEST_SECONDS)

    @property
    def is_due(self) -> bool:
        """Whether there are changes, and the last snapshot is long enough ago."""
        moments, taken_at = self.moments, self._taken_at
        if self.pending_since is None or self.is_overdue:
            return self.is_overdue
        if moments.events > self._stored_events:
            apart = min(max(_SAVES_APART_SECONDS, _COST_FACTOR * self._look_cost), _OTHERS_APART_SECONDS)
            return moments.has_rested and (moments.rest >= REST_SECONDS or self._is_past(taken_at, apart))
        costly = 0 if self._is_past(moments.changed_at, REST_SECONDS) else _COST_FACTOR * self._upload_cost
        return self._is_past(taken_at, max(_OTHERS_APART_SECONDS, costly))

    def capture(self) -> Capture | None:
        """None while a save seems to be under way. The caller closes it."""
        with self._lock:
            if self._over.is_set() or not self._is_fit():
                return None
            started, is_small = time.thread_time(), self.watcher.is_small
            if is_small or (
                not self.watcher.is_notified and self._is_past(self._whole_at, _WHOLE_LOOK_SECONDS)
            ):
                self._look(whole=True)
                self._whole_at = time.monotonic()
            try:
                capture = self._capture_at_once(is_small)
            except ChangedError as error:
                self.spoilt(error)
                return None
            self._look_cost = time.thread_time() - started
        try:
            return capture and capture.copy_what_may_change()
        except ChangedError as error:
            self.spoilt(error)
            return None

    def _capture_at_once(self, is_small: bool) -> Capture | None:
        """If two looks agree, the folders were like that between them. Otherwise the job is held still."""
        self._mapped = job_processes.mapped_for_writing(self._job, self.watcher.root)
        is_moving = self._look(whole=is_small) or not self._is_past(self.moments.rewritten_at, 1)
        if not (is_moving or self._spoilt or self._mapped):
            return self._take(self._doubt()) if self._is_fit() else None
        with job_processes.frozen(self._job):
            self._look(whole=is_small)
            return self._take(self._doubt()) if self._is_fit() else None

    def final_capture(self, artifacts: dict[str, str]) -> Capture:
        with self._lock:
            self._look(whole=True)
            return self.changes.capture(self.moments, self.end_doubt, artifacts=artifacts)

    def spoilt(self, error: ChangedError) -> None:
        """The next capture copies that file while the job is held still."""
        self._spoilt.add(error.filename)

    def stored(self, capture: Capture) -> None:
        with self._lock:
            self._stored_events, self._upload_cost = capture.events, time.monotonic() - capture.at
            self._spoilt = {path for path in self._spoilt if self.moments.is_restless(path)}
            has_changed = capture.mapped or self.moments.changed_at > capture.changed_at
            self.pending_since, self._has_doubt = capture.at if has_changed else None, bool(capture.doubt)

    def not_committed(self, since: float | None) -> None:
        self.pending_since, self._stored_events = since or time.monotonic(), -1

    def signal(self, send: Callable[[], object], patience: float, is_running: Callable[[], bool]) -> bool:
        """Has SIGTERM sent between two saves if it can, and else notes the files that it may tear."""
        give_up = time.monotonic() + patience

        def is_time() -> bool:
            self._look(whole=self.watcher.is_small)
            self._see_open()
            return not self.moments.is_saving or time.monotonic() > give_up

        while is_running():
            with self._lock, contextlib.ExitStack() as stack:
                if is_time():
                    held = stack.enter_context(job_processes.frozen(self._job))
                    if is_time():
                        send()
                        self._signalled_at = self.moments.now
                        self.moments.interrupt()
                        job_processes.await_sigterm(held)
                        return True
            time.sleep(0.05)
        return False

    def before_kill(self) -> None:
        with self._lock:
            self._look()
            self._see_open()
            self.moments.interrupt()

    def end(self, code: int) -> None:
        """Once the job's processes are gone."""
        with self._lock:
            self._over.set()
            moments, signalled_at = self.moments, self._signalled_at
            was_killed = code > 128 and code != 128 + signal.SIGTERM
            if was_killed:
                moments.interrupt()
            self._look(whole=True)
            moments.see_open(())
            if code or signalled_at is not None:
                self.end_doubt, self.torn = flaw.why if (flaw := moments.flaw()) else None, moments.torn()
            was_writing = moments.rest < 1 or (signalled_at is not None and moments.active_at > signalled_at)
            if was_killed and moments.events and was_writing:
                self.end_doubt = self.end_doubt or "the job was killed as it wrote"

    def _is_fit(self) -> bool:
        if not (self.moments.has_rested or self.is_overdue):
            return False
        self._see_open()
        flaw = self.moments.flaw(wary=True)
        return self.is_overdue or flaw is None or self.moments.now >= flaw.until

    def _doubt(self) -> str | None:
        flaw = self.moments.flaw()
        return flaw.why if flaw else None if self.moments.has_rested else "the job did not pause"

    def _take(self, doubt: str | None) -> Capture:
        self._taken_at, self._taken_events, self.resumed_at = time.monotonic(), self.moments.events, math.inf
        return self.changes.capture(self.moments, doubt, self._spoilt, self._mapped)

    def _look(self, whole: bool = False) -> bool:
        found = self.watcher.look(whole)
        self.moments.see(found, now := time.monotonic())
        self.changes.omissions.report(self.watcher.left_out)
        if found and self.pending_since is None:
            self.pending_since = self.moments.changed_at
        if self.moments.events > self._taken_events:
            self.resumed_at = min(self.resumed_at, now)
        return bool(found)

    def _see_open(self) -> None:
        self._asked_at = time.monotonic()
        self.moments.see_open(job_processes.open_for_writing(self._job))

    def _is_past(self, moment: float, seconds: float) -> bool:
        return time.monotonic() >= moment + seconds
