"""How the machine's time was spent, for `dayfly cost`."""

from collections.abc import Callable
from datetime import datetime, timedelta

from dayfly.record.formats import Activity
from dayfly.trainer.agent.health.gpu_load import LoadHistory
from dayfly.trainer.agent.parameters import Clock


class Timesheet:
    def __init__(self, now: Callable[[], datetime], clock: Clock) -> None:
        self._now, self._clock = now, clock
        self._began_at: datetime | None = None
        self._ended_at: datetime | None = None
        self._saved_at: datetime | None = None
        self._sampled_at: datetime | None = None
        self._idle: list[tuple[datetime, datetime]] = []
        self._is_measured = False
        self.history = LoadHistory(now)

    def begin(self) -> None:
        self._began_at = self._began_at or self._now()

    def waited(self) -> None:
        """Counts the time since the last sample as idle, if the GPUs report at all."""
        self.sampled(self._is_measured or None)

    def end(self) -> None:
        self._ended_at = self._began_at and self._now()

    def saved(self, modified_ns: int) -> None:
        """Notes a stored checkpoint. It covers the work up to when it was written, not uploaded."""
        now = self._now()
        age = max(self._clock.wall() - modified_ns / 1e9, 0) if modified_ns else 0
        written = now - timedelta(seconds=age)
        self._saved_at = max(written, self._saved_at or written)

    def sampled(self, is_idle: bool | None) -> None:
        """Notes a sample, which covers the time since the last one. None means the GPUs did not answer."""
        now = self._now()
        since, self._sampled_at = self._sampled_at or now, now
        self._is_measured |= is_idle is not None
        if is_idle and self._idle and self._idle[-1][1] == since:
            self._idle[-1] = self._idle[-1][0], now
        elif is_idle:
            self._idle.append((since, now))

    def activity(self) -> Activity:
        began, ended, saved = self._began_at, self._ended_at, self._saved_at
        return Activity(
            began_at=began and began.replace(microsecond=0),
            ended_at=ended and ended.replace(microsecond=0),
            saved_at=saved and saved.replace(microsecond=0),
            idle_seconds=self._idle_since(began) if self._is_measured else None,
            unsaved_idle_seconds=self._idle_since(saved or began),
            gpus=self.history.use(),
        )

    def _idle_since(self, moment: datetime | None) -> int:
        spans = (end - max(start, moment or start) for start, end in list(self._idle))
        return int(sum(max(span.total_seconds(), 0) for span in spans))
