"""How a run tells its user what is going on, and how it waits."""

import contextlib
import time
from datetime import datetime, timedelta
from typing import Self

from dayfly.errors import DayflyError
from dayfly.record import formats
from dayfly.record.formats import Heartbeat
from dayfly.record.run_record import RunRecord


class Reporter:
    """Prints nothing. Subclass it to get a run's progress."""

    posts_summary = False
    """Its command posts one message to the job's webhook for all its runs, so a teardown posts none."""

    def note(self, text: str) -> None:
        """A step of the run that is worth a line."""

    def busy(self, text: str) -> None:
        """What is being waited for."""

    def debug(self, text: str) -> None:
        """Detail for someone who asked for it."""

    def moved(self, count: int) -> None:
        """More bytes went to or from the store."""

    def log(self, data: bytes) -> None:
        """More of the job's output."""

    def heartbeat(self, beat: Heartbeat) -> None:
        """The machine's latest status and metrics."""


class Clock:
    offset = timedelta(0)

    def set_by(self, record: RunRecord) -> Self:
        """Deadlines and costs go by the store's clock. This writes, so it is not for previews."""
        with contextlib.suppress(DayflyError):  # removing a machine must not depend on it
            self.offset = record.clock_offset()
        return self

    def now(self) -> datetime:
        return formats.now() + self.offset

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
