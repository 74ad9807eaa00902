"""The one retry loop."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
E = TypeVar("E", bound=Exception)


def retry(
    action: Callable[[], T],
    on: type[E] | tuple[type[E], ...],
    pauses: Iterable[float],
    *,
    when: Callable[[E], bool] = lambda error: True,
    wait: Callable[[E, float], None] = lambda error, seconds: time.sleep(seconds),
) -> T:
    """Calls `action` again after each of the `pauses`, and raises its last error when they run out.

    Only an error of the class `on` for which `when` is true is retried. Pass `wait` to report the error, to
    sleep on another clock, or to honour a Retry-After.
    """
    remaining = iter(pauses)
    while True:
        try:
            return action()
        except on as error:
            if not when(error) or (seconds := next(remaining, None)) is None:
                raise
            wait(error, seconds)


def backoff(first: float, longest: float) -> Iterator[float]:
    """Pauses without end, each twice the one before, up to `longest`."""
    while True:
        yield first
        first = min(first * 2, longest)
