"""Takes the requests of `dayfly exec` and `dayfly retry` out of the record."""

import contextlib
import itertools
import queue
import shlex
import threading
from collections.abc import Callable

from dayfly.errors import DayflyError, RecordError
from dayfly.record.mailbox import Exec, Mailbox, Reply, Request, Retry
from dayfly.trainer.agent.job.environment import Command
from dayfly.trainer.agent.job.exec_command import Execution
from dayfly.trainer.agent.stops import Stops
from dayfly.trainer.agent.telemetry.journal import Journal

_LEASE_WAITS = 20  # a sender writes its lease just after its request


class Inbox:
    def __init__(self, stops: Stops, journal: Journal, is_resumed: Callable[[], bool]) -> None:
        self.stops, self.journal, self._is_resumed = stops, journal, is_resumed
        self.mailbox = Mailbox(journal.record, journal.attempt_id, stops.machine.settings().secrets_key)
        self.retries: queue.SimpleQueue[tuple[int, Retry]] = queue.SimpleQueue()
        self.job: Command | None = None  # whose environment a command gets
        self._executions: list[Execution] = []
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._is_local = journal.record.store.location.scheme == "file"

    def serve(self, job: Command) -> None:
        is_first, self.job = self.job is None, job
        if is_first:
            threading.Thread(target=self._keep_reading, daemon=True).start()

    def end_commands(self, why: str) -> None:
        with self._lock:
            executions, self._executions = self._executions, []
        for execution in executions:
            execution.end(why)

    def close(self) -> None:
        self._closed.set()
        self.end_commands("the job has ended, and its machine is going")

    def answer(self, number: int, error: str | None = None) -> None:
        """For a retry, which all nodes get and node 0 answers."""
        if not self.journal.node:
            self.mailbox.answer(number, 0, Reply(error=error) if error else Reply(code=0))

    def _keep_reading(self) -> None:
        for number in itertools.count(1):
            while not self._take(number):
                # Each read from a bucket costs money, so it is quicker only once someone is at work here.
                is_attended = self.journal.held or number > 1
                if self._closed.wait(0.3 if self._is_local else 1 if is_attended else 3):
                    return

    def _take(self, number: int) -> bool:
        """Returns False if there is no such request yet."""
        try:
            request = self.mailbox.request(number)
            if request and self._is_wanted(number):
                self._act(number, request)
        except RecordError as error:
            self.journal.say(f"refused request {number}: {error.what}")
            return True
        except DayflyError:
            return False
        return request is not None

    def _is_wanted(self, number: int) -> bool:
        for _ in range(_LEASE_WAITS):
            if self.mailbox.is_wanted(number, self.stops.now()):
                return True
            self._closed.wait(0.1)
        return False

    def _act(self, number: int, request: Request) -> None:
        action, held = request.action, self.journal.held
        if isinstance(action, Retry) and held and action.revision.number == held.revision + 1:
            self.retries.put((number, action))
        elif isinstance(action, Retry):
            with contextlib.suppress(DayflyError):
                self.answer(number, "the machine is not held any more")
        elif action.node == self.journal.node:
            self._execute(number, action, request.sender)

    def _execute(self, number: int, action: Exec, sender: str | None) -> None:
        assert self.job
        with self._lock:
            if not self._closed.is_set():
                by = f", from {sender}" if sender else ""
                self.journal.say(
                    f"exec {number}{by}: {shlex.join(map(self.journal.redactor.text, action.argv))}"
                )
                env = self.job.variables(self._is_resumed())
                execution = Execution(self.mailbox, number, self.stops, self.journal)
                execution.start(action.argv, env, self.job.in_container)
                self._executions = [*(one for one in self._executions if one.is_running), execution]
