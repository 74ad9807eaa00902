"""Retrying calls to a store that fails."""

import math
from collections.abc import Callable
from typing import TypeVar

from dayfly.errors import DayflyError, StoreError
from dayfly.record.store import is_refusal
from dayfly.retry import backoff, retry
from dayfly.trainer.agent.machine import Machine

T = TypeVar("T")


class Retries:
    def __init__(self, machine: Machine, say: Callable[[str], None]) -> None:
        self._clock, self._timeouts, self._say = machine.clock, machine.timeouts, say
        self.failing_since: float | None = None  # lets another thread give up on `until_done`

    def until_done(self, action: Callable[[], T]) -> T:
        """Never gives up. The caller, or the machine's deadline, decides when to."""

        def wait(error: DayflyError, seconds: float) -> None:
            self.failing_since = self.failing_since or self._clock.monotonic()
            self._wait(error, seconds)

        result = retry(action, DayflyError, backoff(1, 15), wait=wait)
        self.failing_since = None
        return result

    def through_outage(self, action: Callable[[], T], max_refusals: float = math.inf) -> T:
        """Gives up after `Timeouts.store_outage`, or once the store has refused `max_refusals` times."""
        give_up, refusals = self._clock.monotonic() + self._timeouts.store_outage, 0

        def may_recover(error: StoreError) -> bool:
            nonlocal refusals
            refusals += is_refusal(error)
            return refusals < max_refusals and self._clock.monotonic() <= give_up

        return retry(action, StoreError, backoff(1, 10), when=may_recover, wait=self._wait)

    def _wait(self, error: DayflyError, seconds: float) -> None:
        self._say(f"{error.what}; trying again")
        self._clock.sleep(seconds)
