"""What the agent tells the record while it works: logs, heartbeats, metrics and the GPUs' load."""

import contextlib
import json
import math
import os
import threading
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Literal

from dayfly.errors import DayflyError
from dayfly.record.curves import CURVES
from dayfly.record.formats import Heartbeat, Held
from dayfly.record.hidden_names import HiddenNames
from dayfly.record.logs import chunk_name
from dayfly.record.redact import Redactor
from dayfly.record.run_record import HEARTBEAT, RunRecord, attempt_key
from dayfly.record.samples import SAMPLES
from dayfly.trainer.agent.machine import Machine
from dayfly.trainer.agent.telemetry.curves import CurveRecorder
from dayfly.trainer.agent.telemetry.own_credentials import own_credentials
from dayfly.trainer.agent.telemetry.timesheet import Timesheet

_MAX_METRICS = 100
_SAMPLES_SECONDS = 60


class Journal:
    """Output is spooled to the volume, so that a slow store neither holds up the job nor fills memory."""

    def __init__(
        self, record: RunRecord, attempt_id: int, machine: Machine, now: Callable[[], datetime], node: int = 0
    ) -> None:
        self.record, self.attempt_id, self.now, self.node = record, attempt_id, now, node
        self._clock, self._chunk_bytes = machine.clock, machine.thresholds.log_chunk_bytes
        self.redactor, self._root = Redactor(()), machine.root
        self.phase: Literal["staging", "setup", "running", "saving"] = "staging"
        self.metrics: dict[str, float] = {}
        self.timesheet = Timesheet(now, machine.clock)
        self.moved_bytes = self.fetched_bytes = self.log_bytes = self._file_bytes = 0
        self.can_pay_for: Callable[[int], bool] = lambda size: True  # that many bytes of the log
        self._spool = os.open(machine.root / "spool.log", os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        self._unspooled = bytearray()
        self._ends_line, self.holds_files = True, False
        self.can_resume = False
        self.held: Held | None = None
        self.last_output = b""  # of the job
        machine.metrics.touch()
        self._metrics_file, self._metrics_read = machine.metrics, 0
        self._chunks, self._chunk = 0, b""
        self._sent_takes, self._samples_due, self._sending_series = 0, 0.0, threading.Lock()
        self._curves, self._sent_values, self._curves_due = CurveRecorder(), 0, 0.0
        self._unfinished_line = b""
        self._sending, self._writing = threading.Lock(), threading.Lock()

    def hide(self, secrets: Iterable[str]) -> None:
        """Keeps these and the machine's own credentials out of the record's text and file names."""
        every = [*secrets, *own_credentials(self._root, self.record.store.access)]
        self.redactor, self.record.names = Redactor(every), HiddenNames(every, self._root)

    def say(self, text: str) -> None:
        """Logs a message of the agent's on a line of its own, even after a progress bar."""
        self.append((b"" if self._ends_line else b"\n") + f"dayfly: {self.redactor.text(text)}\n".encode())

    def append(self, data: bytes) -> None:
        with self._writing:
            self._ends_line = data.endswith(b"\n") if data else self._ends_line
            if not self._unspooled:
                with contextlib.suppress(OSError):
                    data = data[os.write(self._spool, data) :]
            # A full disk is just when the last lines matter.
            self._unspooled += data[: max(self._chunk_bytes - len(self._unspooled), 0)]

    def moved(self, count: int) -> None:
        self.moved_bytes += count

    def fetching(self, count: int) -> None:
        """A progress callback for a download from the store. The inputs are priced apart, and use `moved`."""
        with self._writing:
            self.fetched_bytes += count
        self.moved(count)

    @property
    def unsent_log_bytes(self) -> int:
        return os.fstat(self._spool).st_size - self.log_bytes

    @property
    def sent_bytes(self) -> int:
        """All bytes sent to the store. Abandoned and repeated uploads count, since they are egress too."""
        return self.log_bytes + self._file_bytes

    def sending(self, size: int) -> Callable[[int], None]:
        """A progress callback for one upload. Bytes past `size` are its verification, which is a download."""

        def progress(count: int) -> None:
            nonlocal size
            with self._writing:
                self._file_bytes += min(count, size)
                self.fetched_bytes += max(count - size, 0)
                size -= min(count, size)
            self.moved(count)

        return progress

    def keep_sending(self, done: threading.Event) -> None:
        # Each write to a bucket costs money, and GCS takes one a second to the same name.
        pause = 0.5 if self.record.store.location.scheme == "file" else 3
        while True:
            with contextlib.suppress(DayflyError):
                self.send_heartbeat()
            is_behind = False
            with contextlib.suppress(DayflyError):  # a backlog must not make the machine look silent
                is_behind = not self.send_logs(for_seconds=pause)
            if self._clock.monotonic() >= self._samples_due:
                self.send_samples()
            if self._clock.monotonic() >= self._curves_due:
                self.send_curves(rest=20 * pause)
            if done.wait(0 if is_behind else pause):
                return

    def send_heartbeat(self) -> None:
        self.read_metrics()
        beat = Heartbeat(
            at=self.now(),
            phase=self.phase,
            metrics=self.metrics,
            moved_bytes=self.moved_bytes,
            sent_bytes=self.sent_bytes,
            fetched_bytes=self.fetched_bytes,
            activity=self.timesheet.activity(),
            holds_files=self.holds_files,
            can_resume=self.can_resume,
            held=self.held,
        )
        self.record.write(attempt_key(self.attempt_id, HEARTBEAT, self.node), beat)

    def send_samples(self) -> None:
        """Stores the GPU samples if there are new ones. A failure neither ends nor delays the job."""
        history = self.timesheet.history
        with self._sending_series, contextlib.suppress(DayflyError):
            if (takes := history.takes) > self._sent_takes and (samples := history.samples()):
                self._samples_due = self._clock.monotonic() + _SAMPLES_SECONDS
                self.record.write(attempt_key(self.attempt_id, SAMPLES, self.node), samples)
                self._sent_takes = takes

    def send_curves(self, rest: float = 0) -> None:
        """Stores the curves if there are new values. A failure does not end the job."""
        with self._sending_series, contextlib.suppress(DayflyError):
            with self._sending:
                if (takes := self._curves.takes) == self._sent_values:
                    return
                curves = self._curves.curves()
            self._curves_due = self._clock.monotonic() + rest
            self.record.write(attempt_key(self.attempt_id, CURVES, self.node), curves)
            self._sent_values = takes

    def send_logs(self, for_seconds: float = math.inf) -> bool:
        """Sends all unsent output. Returns False if the time ran out first."""
        give_up = self._clock.monotonic() + for_seconds
        with self._sending:
            # A chunk whose write failed is sent again unchanged: a reader may have it already.
            while chunk := self._chunk or self._next_chunk():
                is_retry, self._chunk = bool(self._chunk), chunk
                name = chunk_name(self.attempt_id, self._chunks + 1, self.node)
                self.record.store.put(self.record.key(name), chunk)
                self._chunks, self._chunk = self._chunks + 1, b""
                if len(chunk) < self._chunk_bytes and not is_retry and not self._unspooled:
                    break
                if self._clock.monotonic() > give_up:
                    return False
        return True

    def _next_chunk(self) -> bytes:
        if not self.can_pay_for(min(self.unsent_log_bytes, self._chunk_bytes)):
            return b""
        with self._writing:
            chunk = os.pread(self._spool, self._chunk_bytes, self.log_bytes)
            self.log_bytes += len(chunk)
            if not chunk:
                chunk, self._unspooled = bytes(self._unspooled), bytearray()
            return chunk

    def read_metrics(self) -> None:
        """Keeps the newest value and the curve of each number that the job wrote as a JSON line."""
        with self._sending, contextlib.suppress(OSError), self._metrics_file.open("rb") as file:
            rewritten = os.fstat(file.fileno()).st_size < self._metrics_read
            self._metrics_read = file.seek(0 if rewritten else self._metrics_read)
            while (line := file.readline(2**16)).endswith(b"\n") or len(line) == 2**16:
                self._metrics_read += len(line)
                self._take_metrics(line)
            self._take_metrics(line)
            self._unfinished_line = line.strip()

    def forget_metrics(self) -> None:
        with self._sending_series, self._sending:
            self._metrics_file.write_bytes(b"")
            self.metrics, self._metrics_read, self._unfinished_line = {}, 0, b""
            self._curves, self._sent_values = CurveRecorder(), -1

    def _take_metrics(self, line: bytes) -> None:
        with contextlib.suppress(ValueError, AttributeError, OverflowError, RecursionError):
            is_new, self._unfinished_line = line.strip() != self._unfinished_line, b""
            entry = json.loads(line)
            numeric = ((key, value) for key, value in entry.items() if type(value) in (int, float))
            numbers = {self.redactor.text(key)[:100]: value for key, value in numeric}
            if is_new and entry.get("restored") is not True:
                self._curves.take(numbers)
            for name, value in numbers.items():
                has_room = name in self.metrics or len(self.metrics) < _MAX_METRICS
                if has_room and math.isfinite(value):
                    self.metrics = self.metrics | {name: value}
                elif type(value) is float:  # a run that has diverged must not keep its last good loss
                    self.metrics = {other: kept for other, kept in self.metrics.items() if other != name}
