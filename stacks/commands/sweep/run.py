"""Drives a sweep's runs, each with its own thread and stack. Only the calling thread updates the budget."""

import collections
import contextlib
import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal

from dayfly.errors import DayflyError, StillBillingError, StoreError, UsageError
from dayfly.notify import address, message
from dayfly.plan.receipt import current_receipt
from dayfly.plan.sweep import Row, SharedBudget
from dayfly.record import formats
from dayfly.record.formats import FINAL, Receipt
from dayfly.record.run_record import RunRecord
from dayfly.record.store import Store
from dayfly.stacks.attempts import notify
from dayfly.stacks.commands.sweep.plan import Point, SweepPlan
from dayfly.stacks.commands.sweep.upload import CopiedContents, SharedUpload
from dayfly.stacks.engine import install
from dayfly.stacks.reporter import Reporter
from dayfly.stacks.runs import signals, start
from dayfly.stacks.runs.loop import Lifecycle

_IF_LEFT = "Run `dayfly watch --all`, which finishes the teardowns."


class SweepReporter(Reporter):
    def rows(self, rows: Sequence[Row]) -> None:
        """How every point stands, now and then."""


class Sweep:
    """Ctrl-C, SIGTERM or setting `cancel` tears every run down, and starts no more."""

    def __init__(
        self,
        plan: SweepPlan,
        reporter: SweepReporter,
        lifecycle_of: Callable[[RunRecord, Reporter], Lifecycle] = Lifecycle,
    ) -> None:
        self.plan, self.reporter, self.lifecycle_of = plan, reporter, lifecycle_of
        self.cancel = threading.Event()
        self._store = Store(plan.points[0].plan.storage)
        self._shared = SharedUpload(self._store, plan.name)
        self._budget = None if plan.budget is None else SharedBudget(plan.budget)
        self._rows = {point.number: Row(point.number, point.values) for point in plan.points}
        self._waiting = collections.deque(plan.points)
        self._live: dict[int, RunRecord | None] = {}
        self._ended: queue.SimpleQueue[tuple[Row, Decimal | None]] = queue.SimpleQueue()
        self._halted: str | None = None  # why no more runs start

    def run(self) -> list[Row]:
        with signals.set_on_signal(self.cancel, self.plan.name, _IF_LEFT):
            try:
                self._upload()
                self._drive()
            except StillBillingError:  # the user insists on leaving
                raise
            except Exception as error:  # a fault here must leave no machine
                self.cancel.set()
                while self._live:
                    row = self._ended.get()[0]
                    self._rows[row.number] = row
                    del self._live[row.number]
                self._post_summary()
                rows = self._rows.values()
                if any(row.status == "unknown" or (row.receipt and row.receipt.leftovers) for row in rows):
                    raise StillBillingError(_message_of(error), _IF_LEFT) from error
                raise
            finally:
                try:
                    self._shared.drop()
                except DayflyError as error:
                    self.reporter.note(f"{self._shared.folder.url} is left, and can be deleted: {error.what}")
        self._post_summary()
        return list(self._rows.values())

    def _post_summary(self) -> None:
        """Of the runs that have ended. The machine of one that was left running posts by itself."""
        plan, rows = self.plan, list(self._rows.values())
        if any(row.status in (*FINAL, "unknown") for row in rows):
            body = message.of_many(plan.kind, plan.name, rows, self._store.location)
            for name, spec in {point.plan.spec.notify: point.plan.spec for point in plan.points}.items():
                if name and (found := address.known(spec)):
                    notify.post(name, found, body, self.reporter)

    def _upload(self) -> None:
        install.ensure(self.reporter)
        self.reporter.busy("uploading the job")
        try:
            progress = _RunReporter(self.plan.name, self.reporter, self.cancel).moved
            self._shared.take([point.plan.contents for point in self.plan.points], progress)
        except (KeyboardInterrupt, Exception) as error:
            if self.cancel.is_set():  # the store's client may have wrapped our interrupt
                return
            if isinstance(error, StoreError):  # no machine exists yet
                raise UsageError(error.what, error.hint) from error
            raise

    def _drive(self) -> None:
        every, looked_at = 1 if self._store.location.scheme == "file" else 10, time.monotonic()
        while True:
            self._start_more()
            self.reporter.rows(list(self._rows.values()))
            if not self._live:
                return
            with contextlib.suppress(queue.Empty):
                self._settle(*self._ended.get(timeout=0.25))
                while True:  # all that is given back is shared among the next runs
                    self._settle(*self._ended.get_nowait())
            if time.monotonic() - looked_at >= every:
                self._refresh_rows()
                looked_at = time.monotonic()

    def _start_more(self) -> None:
        if self.cancel.is_set() and self._halted != "cancelled":
            self._halted = "cancelled"
            self.reporter.note("cancelled; tearing down every run")
        while self._waiting and (self._halted or len(self._live) < self.plan.parallel):
            point, share = self._waiting[0], None
            if self._budget and not self._halted:
                starting = min(self.plan.parallel - len(self._live), len(self._waiting))
                share = self._budget.reserve(point.number, point.claim, starting)
                if share is None and self._live:
                    return
            self._waiting.popleft()
            row = self._rows[point.number]
            if self._halted or (self._budget and share is None):
                row = replace(row, status="not_run", reason=self._halted or "budget_exceeded")
            else:
                row = replace(row, status="starting", budget_usd=share or point.plan.spec.limits.budget)
            self._rows[point.number] = row
            if row.status == "starting":
                self._start(point, row)

    def _start(self, point: Point, row: Row) -> None:
        """On a daemon thread, so that a third Ctrl-C can leave."""
        self._live[point.number] = None
        try:
            threading.Thread(target=lambda: self._ended.put(self._run_point(point, row)), daemon=True).start()
        except RuntimeError:  # it must not be waited for
            del self._live[point.number]
            raise

    def _run_point(self, point: Point, row: Row) -> tuple[Row, Decimal | None]:
        """How the run ended, and the most that it cost; None while it may still bill."""
        reporter, spec = _RunReporter(point.name, self.reporter, self.cancel), point.plan.spec
        try:
            # The share is written into the run, where its machine and any later watcher find it.
            spec = spec.model_copy(
                update={"limits": spec.limits.model_copy(update={"budget": row.budget_usd})}
            )
            plan = replace(
                point.plan, spec=spec, contents=CopiedContents(spec, point.plan.contents, self._shared)
            )
            record = self._live[point.number] = start.open_run(plan, point.name, False, reporter)
        except KeyboardInterrupt:
            return replace(row, status="not_run", reason="cancelled", budget_usd=None), Decimal(0)
        except BaseException as error:
            reporter.note(_message_of(error))
            return replace(row, status="not_run", reason="error", budget_usd=None), Decimal(0)
        row = replace(row, run_id=record.run_id)
        try:
            lifecycle = self.lifecycle_of(record, reporter)
            lifecycle.cancel = self.cancel
            receipt = lifecycle.watch()
        except BaseException as error:  # a panic in the store's client too, or the sweep would wait for ever
            reporter.note(_message_of(error))
            return replace(
                row, status="unknown", reason="error", receipt=self._rows[row.number].receipt
            ), None
        return _with_receipt(row, receipt), _most_billed(receipt)

    def _settle(self, row: Row, usd: Decimal | None) -> None:
        del self._live[row.number]
        self._rows[row.number] = row
        if self._budget and usd is not None:
            self._budget.settle(row.number, usd)
        if (usd is None or row.reason == "error") and not self._halted:
            self._halted = "sweep_stopped"
            if self._waiting:
                trouble = "may still be billing" if usd is None else "could not be opened"
                self.reporter.note(f"no more runs start, as that of point {row.number} {trouble}")

    def _refresh_rows(self) -> None:
        for number, record in list(self._live.items()):
            with contextlib.suppress(DayflyError):  # its own thread waits out the store
                if record:
                    self._rows[number] = _with_receipt(
                        self._rows[number], current_receipt(record, formats.now(), brief=True)
                    )


class _RunReporter(Reporter):
    """Prefixes one run's notes with its name, and drops its log, which stays in its record."""

    posts_summary = True

    def __init__(self, name: str, reporter: Reporter, cancel: threading.Event) -> None:
        self.name, self.reporter, self.cancel = name, reporter, cancel

    def note(self, text: str) -> None:
        self.reporter.note(f"{self.name}: {text}")

    def debug(self, text: str) -> None:
        self.reporter.debug(text)

    def moved(self, count: int) -> None:
        if self.cancel.is_set():  # this is an upload or a copy, so the run has no machine yet
            raise KeyboardInterrupt
        self.reporter.moved(count)


def _with_receipt(row: Row, receipt: Receipt) -> Row:
    return replace(row, status=receipt.status, reason=receipt.reason, run_id=receipt.run_id, receipt=receipt)


def _most_billed(receipt: Receipt) -> Decimal | None:
    return None if receipt.leftovers or receipt.status not in FINAL else receipt.cost.bounds[1]


def _message_of(error: BaseException) -> str:
    return str(error) if isinstance(error, DayflyError) else repr(error)
