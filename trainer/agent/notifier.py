"""Posts the run's outcome to the job's webhook, from the machine. No step waits long, and none fails."""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from dayfly.errors import DayflyError
from dayfly.notify import message, webhook
from dayfly.notify.notices import NOTIFIED, WATCHED, Notice
from dayfly.plan import sweep
from dayfly.plan.receipt import receipt_of
from dayfly.record import job_secrets, nodes
from dayfly.record.formats import Held, Leftover, Receipt, Result
from dayfly.record.run_record import CANCEL, Attempt, RunState, attempt_key
from dayfly.trainer.agent.retries import Retries
from dayfly.trainer.agent.stops import Stops
from dayfly.trainer.agent.telemetry.journal import Journal

T = TypeVar("T")
_STORE_SECONDS = 3  # for each step in the store


class Notifier:
    def __init__(self, stops: Stops, journal: Journal) -> None:
        self.stops, self.journal = stops, journal
        self.record, self.request = stops.record, stops.request
        self._token = uuid.uuid4().hex.encode()
        self._address: str | None = None
        self._state: RunState | None = None  # as last read, for when the store has failed
        self._telling = threading.Lock()

    def prepare(self) -> None:
        """Reads the webhook's address now, since a teardown deletes it."""

        def read() -> None:
            self._address = job_secrets.webhook(self.record, self.stops.machine.settings().secrets_key)
            requests = self.record.requests()[: self.request.attempt_id]
            self._state = self.record.state(requests)

        if self.record.run.spec.notify:
            with contextlib.suppress(DayflyError):  # the launcher posts instead
                Retries(self.stops.machine, self.journal.say).through_outage(read)

    def held(self, held: Held) -> None:
        """The job has failed, and the machine waits for a retry."""
        failure = held.model_dump(include={"reason", "detail", "exit_code"})
        result = Result(status="failed", finished_at=self.stops.now(), **failure)
        threading.Thread(target=self._tell, args=(result, held), daemon=True).start()

    def ended(self, result: Result) -> None:
        """The attempt's result is stored."""
        if self._state:
            self._tell(result, None)
            name = attempt_key(self.request.attempt_id, NOTIFIED, self.request.node)
            _within(_STORE_SECONDS, lambda: self.record.stamp(name))

    def _tell(self, result: Result, held: Held | None) -> None:
        with self._telling, contextlib.suppress(Exception):  # the launcher posts instead
            found = _within(_STORE_SECONDS, lambda: self._news(result, held))
            if found is None and self.request.node == 0:  # the store has failed
                found = self._receipt(result, held), None
            receipt, notice = found or (None, None)
            if receipt and (held or not self._is_left_to_launcher(receipt)):
                self._post(receipt, notice)

    def _news(self, result: Result, held: Held | None) -> tuple[Receipt | None, Notice | None]:
        """No receipt if there is nothing new, or another node posts it."""
        assert self._state
        *earlier, own = self._state.attempts
        attempts = (*earlier, self.record.read_attempt(own.request))
        self._state = replace(self._state, attempts=attempts, cancelled=self.record.has(CANCEL))
        if not (receipt := self._receipt(result, held)):
            return None, None
        notice = Notice(self.record, self.request.attempt_id, receipt)
        is_ours = not notice.is_settled() and notice.claim("machine", self._token)
        return receipt if is_ours else None, notice

    def _receipt(self, result: Result, held: Held | None) -> Receipt | None:
        """None while the run may yet fail on another node."""
        assert self._state
        *earlier, own = self._state.attempts
        now, each = self.stops.now(), list(own.nodes or [own])
        result = result.model_copy(update={"metrics": self.journal.metrics, "finished_at": now})
        stored = each[self.request.node].result
        each[self.request.node] = replace(each[self.request.node], result=stored or result)
        results = [one.result for one in each if one.result]
        gravest = nodes.gravest(results)
        if gravest.status == "succeeded" and len(results) < len(each):
            return None
        each = [replace(one, result=one.result or gravest) for one in each]  # the job ends on all of them
        state = replace(self._state, attempts=(*earlier, Attempt.of(own.request, each, None)))
        receipt = receipt_of(self.record, state, now)
        if held:
            return receipt.model_copy(update={"status": "held", "held_until": held.until})
        if not (offer := self.request.offer).ends_itself:
            why = "it cannot end its own bill"
            machine = Leftover(provider=offer.provider, kind="instance", id=self.request.name, why=why)
            return receipt.model_copy(update={"leftovers": (*receipt.leftovers, machine)})
        return receipt

    def _is_left_to_launcher(self, receipt: Receipt) -> bool:
        """One that is watching has better news: of the next attempt, the bill's end, or the whole sweep."""
        spec = self.record.run.spec
        is_one_of_many = sweep.TAG in spec.tags or spec.bench.kind
        if receipt.status != "interrupted" and self.request.offer.ends_itself and not is_one_of_many:
            return False
        seconds = self.stops.machine.timeouts.watcher
        give_up = time.monotonic() + seconds

        def is_watched() -> bool:
            while not (found := self.record.has(attempt_key(self.request.attempt_id, WATCHED))):
                if time.monotonic() > give_up:
                    break
                time.sleep(0.2)
            return found

        return bool(_within(seconds, is_watched))

    def _post(self, receipt: Receipt, notice: Notice | None) -> None:
        assert self._address
        failure = webhook.post(self._address, message.of_run(self.record, receipt))
        if notice and (failure is None or failure.may_have_arrived):
            _within(_STORE_SECONDS, notice.mark_posted)
        if failure:
            self.journal.say(f"the machine's post to {self.record.run.spec.notify} failed: {failure.why}")
            if notice:
                _within(_STORE_SECONDS, self.journal.send_logs)


def _within(seconds: float, action: Callable[[], T]) -> T | None:
    """None if it fails or takes longer. The store's own retries would keep the machine billing."""
    found: list[T] = []

    def work() -> None:
        with contextlib.suppress(Exception):
            found.append(action())

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(seconds)
    return found[0] if found else None
