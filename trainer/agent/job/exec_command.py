"""Runs one command of `dayfly exec` beside the job, and sends back its output and exit code."""

import contextlib
import os
import selectors
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence

from dayfly.errors import DayflyError
from dayfly.record.mailbox import LEASE, Mailbox, Reply
from dayfly.retry import backoff, retry
from dayfly.trainer.agent.job import container, supervisor
from dayfly.trainer.agent.stops import Stops
from dayfly.trainer.agent.telemetry.journal import Journal

_REPLY_BYTES = 2**20
_UNREAD_REPLIES = 8  # a command that prints faster than its sender reads then waits, and fills no bucket
_KILL_SECONDS = 2
_SHELL = (
    "bash",
    "-c",
    'exec -- "$@"',
    "dayfly",
)  # for a shell's message and code if there is no such program


class Execution:
    def __init__(self, mailbox: Mailbox, number: int, stops: Stops, journal: Journal) -> None:
        self.mailbox, self.number, self.stops, self.journal = mailbox, number, stops, journal
        self._pause = 0.2 if journal.record.store.location.scheme == "file" else 1.0
        self._process: subprocess.Popen[bytes] | None = None
        self._why_ended: str | None = None
        self._sent = 0

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self, argv: Sequence[str], env: Mapping[str, str], in_container: bool) -> None:
        enter = [sys.executable, "-EP", container.__file__, container.BESIDE] if in_container else []
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-EP", supervisor.__file__, *enter, *_SHELL, *argv],
                cwd=self.stops.machine.work,
                env=env,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            self._why_ended = f"it could not be started: {error}"
        threading.Thread(target=self._relay, daemon=True).start()

    def end(self, why: str) -> None:
        """Kills the command and all that it started. It does not wait for the store."""
        if self._process and self._process.stdin and self.is_running:
            self._why_ended = self._why_ended or why
            self._process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_KILL_SECONDS)
            self.journal.say(f"exec {self.number} was ended: {self._why_ended}")

    def _relay(self) -> None:
        try:
            self._send(Reply())  # it has arrived
            for reply in self._output() if self._process else ():
                if not self._is_wanted():
                    return self.end("its sender has gone")
                if not self.journal.can_pay_for(2 * len(reply.stdout + reply.stderr)):  # sealing adds to it
                    self._why_ended = "its output would pass the budget"
                    self.end(self._why_ended)
                    break
                if reply.stdout or reply.stderr:
                    self._send(reply)
            if self._process and not self._why_ended:
                self.journal.say(f"exec {self.number} exited with code {self._process.wait()}")
            code = self._process.poll() if self._process else None
            self._send(Reply(error=self._why_ended) if self._why_ended else Reply(code=code))
        except DayflyError as error:
            self.end(error.what)

    def _output(self) -> Iterator[Reply]:
        """What it has printed, a reply for each pause, even if that is nothing."""
        assert self._process and self._process.stdout and self._process.stderr
        pipes = self._process.stdout, self._process.stderr
        with selectors.DefaultSelector() as selector, pipes[0], pipes[1]:
            for index, pipe in enumerate(pipes):
                selector.register(pipe, selectors.EVENT_READ, (index, self.journal.redactor.for_new_stream()))
            while selector.get_map():
                found, due = [b"", b""], time.monotonic() + self._pause
                while selector.get_map() and time.monotonic() < due and sum(map(len, found)) < _REPLY_BYTES:
                    for key, _ in selector.select(due - time.monotonic()):
                        (index, redactor), data = key.data, os.read(key.fd, 2**16)
                        found[index] += redactor.feed(data) if data else redactor.flush()
                        if not data:
                            selector.unregister(key.fileobj)
                yield Reply(stdout=found[0], stderr=found[1])

    def _is_wanted(self) -> bool:
        """Waits until the sender has caught up."""
        with contextlib.suppress(DayflyError):  # the next write finds out whether the store stays down
            while self.mailbox.is_wanted(self.number, self.stops.now()):
                oldest = self._sent - _UNREAD_REPLIES
                if oldest < 0 or not self.mailbox.is_unread(self.number, oldest):
                    return True
                time.sleep(self._pause)
            return False
        return True

    def _send(self, reply: Reply) -> None:
        give_up = time.monotonic() + LEASE.total_seconds()
        size = retry(
            lambda: self.mailbox.answer(self.number, self._sent, reply),
            DayflyError,
            backoff(1, 10),
            when=lambda _: time.monotonic() < give_up,
        )
        self.journal.sending(size)(size)
        self._sent += 1
