"""The reasons to stop a job early: a limit, a cancellation, a reclaim notice."""

import contextlib
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from dayfly.errors import DayflyError
from dayfly.record.formats import AttemptRequest, Ending, Reason
from dayfly.record.run_record import CANCEL, STOP, RunRecord, attempt_key
from dayfly.spec.units import format_duration
from dayfly.trainer.agent.machine import Machine

_CLOCK_SLACK = timedelta(seconds=5)


@dataclass(frozen=True)
class Stop:
    status: Ending
    reason: Reason | None
    why: str
    grace_seconds: float = 20


RECLAIMED = Stop("interrupted", "provider_reclaimed", "the provider is taking the machine back", 15)
_CANCELLED = Stop("cancelled", None, "the run was cancelled")
REPLACED = Stop("interrupted", "machine_lost", "the launcher has given up on this machine")


class Stops:
    """`current` never waits for the network, so a store that hangs cannot delay a limit."""

    def __init__(
        self, record: RunRecord, request: AttemptRequest, machine: Machine, offset: timedelta
    ) -> None:
        self.record, self.request, self.machine = record, request, machine
        self._anchor = self._wall() + offset, self.machine.clock.monotonic()
        self._offset, self._is_sure = offset, True
        # The machine's clock may have been set since it booted.
        start = min(request.start_by, max(machine.booted_at() + offset, request.created_at))
        self.started_at = start
        self.work_ends = start + timedelta(seconds=request.work_seconds)
        self.life_ends = start + timedelta(seconds=request.life_seconds)
        self.limit_keys = {name: f"limits.{name}" for name in ("budget", "duration")}
        self._noticed: Stop | None = None
        self._cutoff: tuple[datetime, Stop] | None = None
        machine.move_deadline(self.life_ends - offset)

    def now(self) -> datetime:
        """The store's time. Setting the machine's clock does not move it."""
        at, ticks = self._anchor
        return at + timedelta(seconds=self.machine.clock.monotonic() - ticks)

    def follow_clock(self) -> None:
        """Corrects the deadline if the machine's clock has jumped, since the watchdog uses that clock."""
        if abs((offset := self.now() - self._wall()) - self._offset) > _CLOCK_SLACK:
            self._offset, self._is_sure = offset, False
            with contextlib.suppress(OSError):
                self.machine.move_deadline(self.life_ends - offset)
        if not self._is_sure:  # ask the store: after a sleep, it is our monotonic clock that is wrong
            with contextlib.suppress(DayflyError):
                offset = self.record.clock_offset()
                self._anchor, self._is_sure = (self._wall() + offset, self.machine.clock.monotonic()), True

    def shorten_life(self, seconds: int, at_least: float) -> None:
        """Ends the machine that long after its start, but no sooner than `at_least` seconds from now."""
        end = max(self.started_at + timedelta(seconds=seconds), self.now() + timedelta(seconds=at_least))
        if end < self.life_ends:
            self.life_ends = end
            with contextlib.suppress(OSError):
                self.machine.move_deadline(end - self._offset)

    def _wall(self) -> datetime:
        return datetime.fromtimestamp(self.machine.clock.wall(), UTC)

    def notice(self, stop: Stop) -> None:
        self._noticed = self._noticed or stop

    def withdraw(self, stop: Stop | None) -> None:
        if self._noticed is stop:
            self._noticed = None

    def end_trial_after(self, seconds: int) -> None:
        why = f"the trial has passed: the job still ran after {format_duration(seconds)} (trial.cutoff)"
        self.end_at(self.now() + timedelta(seconds=seconds), Stop("succeeded", None, why))

    def end_at(self, moment: datetime, stop: Stop) -> None:
        self._cutoff = moment, stop

    def forget_cutoff(self) -> None:
        self._cutoff = None

    def current(self) -> Stop | None:
        if self.machine.got_sigterm():
            self.notice(RECLAIMED)
        if self.now() >= self.work_ends:
            limit = self.limit_keys["budget" if self.request.limit == "budget_exceeded" else "duration"]
            grace = (self.request.life_seconds - self.request.work_seconds) / 3  # the rest is for uploading
            self.notice(Stop("failed", self.request.limit, f"{limit} is reached", grace))
        if self._cutoff and self.now() >= self._cutoff[0]:
            self.notice(self._cutoff[1])
        return self._noticed

    def work_ends_by_own_clock(self) -> int:
        return int((self.work_ends - self._offset).timestamp())

    def seconds_left(self) -> float:
        return (self.life_ends - self.now()).total_seconds()

    def read_record(self) -> None:
        with contextlib.suppress(DayflyError):
            if self.request.recovers is None and self.record.has(CANCEL):  # a cancelled run can be recovered
                self.notice(_CANCELLED)
            elif self.record.has(attempt_key(self.request.attempt_id, STOP)):
                self.notice(REPLACED)

    def keep_reading_record(self, done: threading.Event) -> None:
        while not done.wait(0.3 if self.record.store.location.scheme == "file" else 3):
            self.follow_clock()
            self.read_record()

    def keep_asking_provider(self, done: threading.Event) -> None:
        while self.request.offer.market != "on-demand" and not done.wait(3):
            if self.machine.run_guest("reclaim_noticed"):
                self.notice(RECLAIMED)
