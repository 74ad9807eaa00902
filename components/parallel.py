"""Reads that run in parallel, under one time limit."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from typing import TypeVar

from dayfly.errors import ProviderError

Key = TypeVar("Key")
Value = TypeVar("Value")
AT_ONCE = 24


class ParallelReads:
    """Its threads are daemons: unlike a pool's, one that hangs does not keep the command from exiting."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        self._running = threading.Semaphore(AT_ONCE)

    def start(self, read: Callable[..., Value], *arguments: object) -> Future[Value]:
        future: Future[Value] = Future()

        def work() -> None:
            with self._running:
                try:
                    if time.monotonic() < self._deadline:
                        future.set_result(read(*arguments))
                except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                    kind = type(error).__name__  # its text may quote a request, with the key
                    future.set_exception(ProviderError(f"the answer could not be understood ({kind})"))
                except Exception as error:
                    future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return future

    def result(self, future: Future[Value]) -> Value:
        if not wait([future], max(0, self._deadline - time.monotonic())).done:
            raise ProviderError(f"no answer in {self._seconds:g} seconds", "Check the network.")
        return future.result()

    def results(
        self, futures: Mapping[Key, Future[Value]]
    ) -> tuple[dict[Key, Value], dict[Key, ProviderError]]:
        """The results of the reads that worked, and the errors of the others."""
        learnt, failed = {}, {}
        for key, future in futures.items():
            try:
                learnt[key] = self.result(future)
            except ProviderError as error:
                failed[key] = error
        return learnt, failed


def failure_note(what: str, failed: Mapping[Key, ProviderError]) -> Iterator[str]:
    """One note for all that failed, as they mostly fail for one reason."""
    if failed:
        yield f"{what} {abbreviated([str(key) for key in failed])}: {next(iter(failed.values())).what}"


def abbreviated(names: list[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
