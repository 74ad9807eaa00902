"""Following a live machine through its record."""

import contextlib
from collections.abc import Callable
from datetime import datetime, timedelta

from dayfly.components.contract import Inventory
from dayfly.errors import DayflyError, ProviderError, StillBillingError, StoreError
from dayfly.plan.attempt_end import is_over
from dayfly.record.formats import AttemptRequest
from dayfly.record.logs import LogReader
from dayfly.record.run_record import CANCEL, Attempt, RunRecord
from dayfly.stacks.attempts import status
from dayfly.stacks.attempts.inventory import poll_seconds
from dayfly.stacks.attempts.sightings import Sightings
from dayfly.stacks.reporter import Clock, Reporter

OUTAGE_LIMIT = timedelta(minutes=15)
# An agent sends a heartbeat every 3 s. When one is late the machine may be gone, so we poll more often.
_LATE_FROM, _LATE_UNTIL, _SOONER = (timedelta(seconds=count) for count in (3, 60, 2))


class Outage:
    """Waits for a failing store or provider, for up to OUTAGE_LIMIT."""

    def __init__(self, record: RunRecord, clock: Clock, reporter: Reporter) -> None:
        self.run_id, self.clock, self.reporter = record.run_id, clock, reporter
        self._since: datetime | None = None

    def wait_out(self, error: DayflyError) -> None:
        if self._since is None:
            self.reporter.note(f"{error.what}; trying again")
            self._since = self.clock.now()
        if self.clock.now() - self._since > OUTAGE_LIMIT:
            hint = f"The job may be running. `dayfly watch {self.run_id}` takes it up again."
            raise StillBillingError(error.what, hint) from error
        self.clock.sleep(5)

    def reset(self) -> None:
        self._since = None


class Follower:
    def __init__(self, record: RunRecord, clock: Clock, reporter: Reporter) -> None:
        self.record, self.clock, self.reporter = record, clock, reporter
        self.logs = LogReader(record)
        self.leaves_held_from: int | None = None  # if set, a hold after that many retries ends the following
        self.has_left_held = False

    def show_logs(self, attempt_id: int, interrupted: Callable[[], bool] = lambda: False) -> None:
        for chunk in self.logs.new(attempt_id):
            self.reporter.log(chunk)
            if interrupted():
                return

    def follow(self, request: AttemptRequest, interrupted: Callable[[], bool]) -> None:
        """Returns when the attempt is over, the run is cancelled, or the caller is interrupted."""
        sightings = Sightings(self.record, self.clock)
        self._follow(request, sightings.inventory(request), interrupted)
        for node in request.nodes:
            sightings.save(node)

    def _follow(self, request: AttemptRequest, inventory: Inventory, interrupted: Callable[[], bool]) -> None:
        record, clock, every = self.record, self.clock, timedelta(seconds=poll_seconds(request))
        pause = 0.2 if record.store.location.scheme == "file" else 1.5
        observed, looked_at, outage = None, None, Outage(record, clock, self.reporter)
        beat, heard_at, is_late = None, clock.now(), False
        while not interrupted():
            try:
                if looked_at is None or clock.now() - looked_at >= (
                    min(every, _SOONER) if is_late else every
                ):
                    observed, looked_at = inventory.status_of(request), clock.now()
                attempt = status.await_heartbeat(record, record.read_attempt(request), observed, clock)
                if attempt.heartbeat != beat:
                    beat, heard_at = attempt.heartbeat, clock.now()
                # Judged here, so that our own pauses do not count as lateness and use up a rate limit.
                is_late = beat is not None and _LATE_FROM <= clock.now() - heard_at < _LATE_UNTIL
                # Showing logs has a time limit, so that a slow reader cannot hold up a teardown.
                if is_over(attempt, observed, clock.now()):
                    if attempt.result and request.offer.ends_itself:  # its bill ends without us
                        with contextlib.suppress(StoreError):
                            self.show_logs(request.attempt_id, _after(clock, timedelta(seconds=1)))
                    return
                if request.recovers is None and record.has(CANCEL):
                    return
                if self._leaves(attempt):
                    self.show_logs(request.attempt_id, interrupted)
                    self.has_left_held = True
                    return
                self.show_logs(request.attempt_id, _after(clock, every))
            except (StoreError, ProviderError) as error:
                outage.wait_out(error)
                continue
            outage.reset()
            if (held := attempt.heartbeat and attempt.heartbeat.held) and held.revision < (
                self.leaves_held_from or 0
            ):
                pass  # from before the retry
            elif attempt.heartbeat:
                self.reporter.heartbeat(attempt.heartbeat)
            elif observed and observed.state == "pending":
                self.reporter.busy("queued for capacity; nothing is billed yet")
            else:
                self.reporter.busy("the machine is booting")
            clock.sleep(pause)

    def _leaves(self, attempt: Attempt) -> bool:
        """Never a machine that cannot end its own bill."""
        held, first = attempt.heartbeat and attempt.heartbeat.held, self.leaves_held_from
        return bool(
            held and first is not None and held.revision >= first and attempt.request.offer.ends_itself
        )


def _after(clock: Clock, span: timedelta) -> Callable[[], bool]:
    until = clock.now() + span
    return lambda: clock.now() > until
