"""The job's log and a progress bar in a terminal; plain lines elsewhere."""

import contextlib
import sys
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.segment import Segment, Segments

from dayfly.cli.options import flags
from dayfly.cli.terminal import printable, say
from dayfly.cli.views.plain_log import PlainLog
from dayfly.record.formats import Heartbeat
from dayfly.spec.units import format_bytes
from dayfly.stacks.reporter import Reporter

_PHASES = {
    "staging": "getting the code and inputs",
    "setup": "running setup",
    "running": "running",
    "saving": "storing outputs",
}
_SHOWN = {"loss": "loss {:.4f}", "reward": "reward {:.4f}", "tokens_per_second": "{:,.0f} tokens/s"}


class Live(Reporter):
    def __init__(self) -> None:
        self._stream = sys.stderr if flags.json else sys.stdout
        self._terminal = self._stream.isatty()
        self._progress = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            TimeElapsedColumn(),
            console=Console(file=self._stream),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._terminal,
        )
        self._task = self._progress.add_task("", total=None, detail="")
        self._log, self._doing = PlainLog(shows_frames=not self._terminal), ""
        self._bytes, self._tenth = 0, -1

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._write(self._log.end())
        if self._terminal:
            with contextlib.suppress(OSError):
                self._progress.stop()

    def note(self, text: str) -> None:
        self._write(f"dayfly: {text}\n")

    def debug(self, text: str) -> None:
        if flags.debug:
            self._write(text)

    def busy(self, text: str) -> None:
        if text != self._doing:
            self._doing, self._bytes = text, 0
            self._progress.remove_task(self._task)
            self._task = self._progress.add_task(text, total=None, detail="")
            if not self._terminal:
                self.note(text)

    def moved(self, count: int) -> None:
        self._bytes += count
        self._progress.update(self._task, detail=format_bytes(self._bytes))

    def log(self, data: bytes) -> None:
        self._write(self._log.feed(data))

    def heartbeat(self, beat: Heartbeat) -> None:
        self.log(b"")
        if beat.held:
            return self.busy(f"held for `dayfly retry` until {beat.held.until:%H:%M:%S} UTC")
        self.busy(_PHASES[beat.phase])
        step, total = beat.metrics.get("step"), beat.metrics.get("total_steps")
        if beat.phase in ("staging", "saving"):
            self._progress.update(self._task, detail=format_bytes(beat.moved_bytes))
        elif step is None or not total or total < 0:
            self._progress.update(self._task, detail=printable(self._log.drawn)[:80])
        else:
            shown = [form.format(beat.metrics[name]) for name, form in _SHOWN.items() if name in beat.metrics]
            if (price := beat.metrics.get("usd_per_million_tokens", 0)) > 0:
                shown.append(f"${price:.3g}/M tokens")
            detail = ", ".join([f"step {step:.0f}/{total:.0f}", *shown])
            self._progress.update(self._task, total=total, completed=step, detail=detail)
            tenth = int(max(min(10 * step / total, 10), 0))
            if not self._terminal and tenth != self._tenth:
                self._tenth = tenth
                self.note(f"[{'##' * tenth:.<20}] {detail}")

    def _write(self, text: str) -> None:
        if self._terminal and text:
            with contextlib.suppress(OSError):  # a closed terminal must not stop a teardown
                self._progress.console.print(Segments([Segment(printable(text))]), crop=False, end="")
        elif text:
            say(printable(text), err=flags.json, nl=False)
