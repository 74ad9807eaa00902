"""Makes Ctrl-C and SIGTERM set an event, so that they cannot interrupt a teardown."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from dayfly.errors import StillBillingError

_PRESSES_TO_LEAVE = 3


@contextlib.contextmanager
def set_on_signal(event: threading.Event, run_id: str, hint: str | None = None) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    presses = 0

    def handle(number: int, _frame: object) -> None:
        nonlocal presses
        presses += number == signal.SIGINT
        event.set()
        if presses >= _PRESSES_TO_LEAVE:
            advice = hint or f"Run `dayfly destroy {run_id}`."
            raise StillBillingError("left before the teardown was done", advice)

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
