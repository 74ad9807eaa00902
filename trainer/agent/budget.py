"""Holds a machine whose traffic costs money to its attempt's budget."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Protocol

from dayfly.market import cost
from dayfly.plan.budget import SAVING_SECONDS, Backlog, Balance, limit_for, time_to_save
from dayfly.plan.total_cost import binding_budget
from dayfly.record.formats import FrozenRun
from dayfly.spec import trial
from dayfly.spec.units import format_bytes
from dayfly.trainer.agent.stops import Stop, Stops
from dayfly.trainer.agent.telemetry.journal import Journal

_CHECK_SECONDS = 0.1
_LAST_SECONDS = 5  # enough to tag the volume as kept


class JobFiles(Protocol):
    def backlog(self) -> Backlog: ...

    def is_writing(self, *, between_files: bool) -> bool: ...


class Budget:
    """Counts time and bytes, and stops the job while what it has written can still be stored."""

    def __init__(self, run: FrozenRun, stops: Stops, journal: Journal) -> None:
        self.spec, self.stops, self.journal = run.spec, stops, journal
        self._has_budget = binding_budget(run.spec, run.offers, run.policies) is not None
        self.files: JobFiles | None = None
        self.wants_prompt_stop = False  # a pause in the job's writing may come too late
        self._can_keep = stops.machine.can_be_kept()
        self._last_backlog = Backlog()
        self._sent_before: int | None = None
        self._has_told = False
        journal.can_pay_for = self._allows_log

    def keep_checking(self, done: threading.Event) -> None:
        while not done.wait(_CHECK_SECONDS):
            self.check()

    def check(self) -> None:
        files, backlog, balance = self.files, self._backlog(), self._balance()
        self._end_by(balance.paid_seconds())
        logs = balance.sending_usd(self.journal.unsent_log_bytes)
        if self.journal.phase == "saving" or self.stops.current():
            return
        if not balance.is_out_of_time(balance.reserve_usd(backlog) + logs):
            return
        # SIGTERM would tear what is being written. If it is too large to send anyway, the save may finish.
        fits = balance.can_spend(final := balance.sending_usd(backlog.final), _LAST_SECONDS)
        if balance.is_out_of_time() or not (files and files.is_writing(between_files=not fits)):
            self.wants_prompt_stop = fits
            self._stop(balance.paid_seconds(final if fits else Decimal(0)) - balance.elapsed)

    @contextlib.contextmanager
    def uploading(self) -> Iterator[None]:
        """Around a snapshot's upload, whose bytes must not count both as sent and as unsaved."""
        self._sent_before = self.journal.sent_bytes
        try:
            yield
        finally:
            self._sent_before = None

    def can_send_snapshot(self) -> bool:
        """Whether there is money for one at all, though its turn may not have come."""
        backlog, balance = self._backlog(), self._balance()
        return balance.can_spend(balance.sending_usd(backlog.unsaved + backlog.resent), SAVING_SECONDS)

    def allows_snapshot(self) -> bool:
        is_allowed = self._balance().allows_snapshot(self._backlog())
        if not (is_allowed or self._has_told):
            self._has_told = True
            self.journal.say(f"snapshots are spaced out, to stay within {self._name}")
        return is_allowed

    def allows_restore(self, size: int) -> bool:
        """If it would leave no money to work with, this ends the attempt, and the snapshot stays stored."""
        usd = self.stops.request.offer.ingress_usd_gb * size / cost.GB
        if is_too_dear := bool(usd) and self._balance().is_out_of_time(usd):
            why = f"restoring {format_bytes(size)} would pass {self._name}"
            self.stops.notice(Stop("failed", "budget_exceeded", why))
        return not is_too_dear

    def begin_saving(self) -> str | None:
        """Sets aside the money for the last upload. If there is too little, says why the volume is kept."""
        size, balance = self._backlog().final, self._balance()
        usd = balance.sending_usd(size)
        if not self._can_keep or balance.can_spend(usd, _LAST_SECONDS):
            self._end_by(balance.paid_seconds(usd))
            return None
        return (
            f"${cost.format_usd(cost.usd(balance.left_usd), 'down')} is left of {self._name}, "
            f"too little for {format_bytes(size)}; `dayfly recover` stores them "
            f"for about ${cost.format_usd(cost.usd(usd))} and the price of its machine"
        )

    def _allows_log(self, size: int) -> bool:
        """The job's files come before its log."""
        balance = self._balance()
        usd, final = balance.sending_usd(size), balance.sending_usd(self._last_backlog.final)
        if cost.usd(usd) and balance.can_spend(final, _LAST_SECONDS):
            # Until the job has ended, it may have written files that no scan has seen.
            kept = final if self.journal.phase == "saving" else balance.reserve_usd(self._last_backlog)
            return balance.can_spend(usd + kept, SAVING_SECONDS)
        return balance.can_spend(usd, _LAST_SECONDS)

    def _backlog(self) -> Backlog:
        files, before = self.files, self._sent_before
        backlog = files.backlog() if files else Backlog()
        if before is not None:
            unsaved = max(backlog.unsaved - (self.journal.sent_bytes - before), 0)
            backlog = replace(backlog, unsaved=unsaved, final=unsaved + backlog.resent)
        self._last_backlog = backlog
        return backlog

    def _balance(self) -> Balance:
        stops, journal = self.stops, self.journal
        elapsed = max((stops.now() - stops.started_at).total_seconds(), 0)
        traffic = journal.sent_bytes, journal.fetched_bytes
        return Balance(stops.request, self.spec, self._has_budget, elapsed, *traffic)

    def _end_by(self, paid_seconds: int) -> None:
        """So that the budget holds if the agent hangs. Without a kept volume, that would lose the outputs."""
        if self._can_keep and paid_seconds < self.stops.request.life_seconds:
            self.stops.shorten_life(time_to_save(limit_for(paid_seconds))[1], _LAST_SECONDS)

    def _stop(self, seconds_left: float) -> None:
        stop = Stop("failed", "budget_exceeded", f"the machine and its traffic have reached {self._name}")
        work, life = self.stops.request.work_seconds, self.stops.request.life_seconds
        seconds = min(max(seconds_left, SAVING_SECONDS), life - work)
        self.stops.notice(replace(stop, grace_seconds=seconds / 3))  # the rest is for uploading

    @property
    def _name(self) -> str:
        if self.spec.limits.budget:
            return trial.limit_key(self.spec, "budget")
        return (
            "the policy's max_budget" if self._has_budget else "the worst case (`estimate.outputs` raises it)"
        )
