"""The loop around Pulumi: up, follow, up again if `decide` wants another machine, destroy."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Protocol

from dayfly.components import registry
from dayfly.errors import (
    DayflyError,
    EngineError,
    ProviderError,
    Refusal,
    StillBillingError,
    StoreError,
    UsageError,
)
from dayfly.market import cost
from dayfly.market.offer import Offer
from dayfly.plan import failover
from dayfly.plan.decide import KeepMachine, Launch, decide
from dayfly.plan.receipt import current_receipt
from dayfly.record import launches
from dayfly.record.formats import AttemptRequest, Cost, Leftover, Receipt
from dayfly.record.run_record import CANCEL, CLOSED, RECEIPT, Attempt, RunRecord, RunState
from dayfly.stacks import hooks
from dayfly.stacks.attempts import status, teardown
from dayfly.stacks.attempts.begin import pass_over
from dayfly.stacks.attempts.correct import correct_receipt
from dayfly.stacks.attempts.end import end_attempt
from dayfly.stacks.attempts.follow import Follower, Outage
from dayfly.stacks.attempts.inventory import requested_attempts
from dayfly.stacks.engine.backend import is_elsewhere, project_of
from dayfly.stacks.engine.driver import Engine, all_said, needs_plugins, refusal_in, stacks_of
from dayfly.stacks.engine.run_key import key_of
from dayfly.stacks.prepare.providers import job_request, require_bounded
from dayfly.stacks.prepare.upload import is_uploaded
from dayfly.stacks.reporter import Clock, Reporter


class Stack(Protocol):
    def up(self) -> None: ...

    def destroy(self) -> None: ...

    def is_busy(self) -> bool: ...


class _Elsewhere:
    """A stack whose state this computer cannot reach. Machines are removed without it."""

    def up(self) -> None:
        hint = "Run `dayfly watch` there. With PULUMI_BACKEND_URL in a bucket, any computer can."
        raise UsageError("the next attempt needs the run's Pulumi state, which is on another computer", hint)

    def destroy(self) -> None:
        pass

    def is_busy(self) -> bool:
        return True  # for all we know


def stack_of(record: RunRecord, reporter: Reporter) -> Stack | None:
    """None for a stack of the user's own, which may hold more than the job."""
    run = record.run
    if not run.owner.managed:
        return None
    if is_elsewhere(run.owner, must_exist=bool(requested_attempts(record))):
        return _Elsewhere()
    return Engine(run.owner, record.address, needs_plugins(run.spec, run.offers), reporter, record.store)


class Lifecycle:
    """Set `cancel` or `detach`, from any thread or a signal handler, to end `launch` or `watch` early."""

    def __init__(
        self,
        record: RunRecord,
        reporter: Reporter,
        stack: Stack | None = None,
        clock: Clock | None = None,
        allow_unattended: bool = False,
    ) -> None:
        self.allow_unattended = allow_unattended  # besides what the run's own launch allowed
        self.record, self.reporter, self.clock = record, reporter, clock or Clock()
        self._given_stack = stack
        # Found only when it is needed, since that reads the record, which may be damaged. Python 3.11's
        # `cached_property` has one lock for all instances, so one slow store would hold up every run.
        self._found_stack = functools.cache(lambda: stack or stack_of(record, reporter))
        self.cancel, self.detach = threading.Event(), threading.Event()
        self._follower = Follower(record, self.clock, reporter)
        self._cancel_sent = self._never_waits = self._has_declared = False

    @property
    def stack(self) -> Stack | None:
        return self._found_stack()

    def launch(self) -> Receipt:
        """Returns once a machine is up. If none can be had, tears down."""
        with self.guarded():
            return (
                self._current_receipt() if self._live_attempt() or self.detach.is_set() else self._tear_down()
            )

    def step(self) -> Receipt:
        """As `launch`, but it waits neither for capacity nor for another command."""
        self._never_waits = True
        return self.launch()

    def skip_logs(self, attempt_id: int) -> None:
        self._follower.logs.skip(attempt_id)

    def detach_when_held(self, retries: int = 0) -> None:
        """Makes `watch` return once the machine is held after that many retries, or more."""
        self._follower.leaves_held_from = retries

    def watch(self) -> Receipt:
        with self.guarded():
            outage = Outage(self.record, self.clock, self.reporter)
            while not self.detach.is_set():
                try:
                    if (request := self._live_attempt()) is None:
                        break
                    outage.reset()
                    self._follow(request)
                except (StoreError, ProviderError) as error:
                    if self.cancel.is_set():
                        break
                    outage.wait_out(error)
            return self._current_receipt() if self.detach.is_set() else self._tear_down()

    def destroy(self, discard: bool = False) -> Receipt:
        """If the record fails it in any way, it goes by the machines' tags."""
        with self.guarded():
            try:
                launches.require_intact(self.record)
                return self._cancel_and_tear_down(discard)
            except StillBillingError:
                raise
            except Exception as error:
                why = str(error).partition("\n")[0] if isinstance(error, DayflyError) else repr(error)
            self.reporter.note(f"{why}; looking for the run's machines by their tags")
            leftovers, is_usable = teardown.remove_by_tags(self.record, self.clock, self.reporter, discard)
            if is_usable:
                return self._cancel_and_tear_down(discard)
            return _receipt_without_record(self.record, why, leftovers or self._destroy_stack(), self.clock)

    def _cancel_and_tear_down(self, discard: bool) -> Receipt:
        teardown.cancel_if_unfinished(self.record, self.clock)
        return self._tear_down(discard, show_logs=False, stops_recovery=True)

    def _destroy_stack(self) -> list[Leftover]:
        """Of a run without a usable record. Its state may know a machine that nothing else has named."""
        record = self.record
        try:
            if self._given_stack:
                self._given_stack.destroy()
            else:
                for stack in stacks_of(project_of(record.store), record.store, self.reporter):
                    if stack.owner.stack == record.run_id:
                        stack.destroy()
        except (EngineError, UsageError) as error:
            return [Leftover(provider="pulumi", kind="stack", id=record.run_id, why=error.what)]
        return []

    def finish(self, discard: bool = False) -> Receipt:
        """For a run that has ended by itself, and whose receipt must say how."""
        with self.guarded():
            return self._tear_down(discard, show_logs=False)

    def _live_attempt(self) -> AttemptRequest | None:
        """The attempt with a live machine, after launching one if need be. None if the run is over."""
        while not self.detach.is_set() and not self.record.has(CLOSED):
            self._pass_on_cancel()
            state, observed = status.observe(self.record, self.clock)
            decision = decide(state, observed, self.clock.now())
            if isinstance(decision, KeepMachine):
                return decision.request
            launches.require_every_request(self.record, len(state.attempts) + len(state.recoveries))
            if state.attempts:
                self._follower.show_logs(state.attempts[-1].request.attempt_id)
            if not isinstance(decision, Launch):
                break
            last, now = state.attempts[-1] if state.attempts else None, self.clock.now()
            launching = status.may_be_launching(self.record, last, now)
            if last and last.end is None and not launching:
                # End it before deciding again: it may have a result or unsaved outputs.
                leftover = end_attempt(self.record, last.request, self.clock, self.reporter)
                if leftover and not leftover.kept:
                    raise ProviderError(f"{leftover.id} is still there: {leftover.why}")
            elif not (self.stack and is_uploaded(self.record)):
                if not launching:
                    break
                self._wait("waiting for the command that is launching this run", now + timedelta(seconds=1))
            elif decision.not_before and now < decision.not_before:
                until = decision.not_before
                self._wait(f"no machine yet; asking again at {until:%H:%M:%S} UTC", until)
            else:
                self._up(self.stack, state, decision)
        return None

    def _wait(self, why: str, until: datetime) -> None:
        if self._never_waits:
            return self.detach.set()
        self.reporter.busy(why)
        while self.clock.now() < until and not (self.cancel.is_set() or self.detach.is_set()):
            self.clock.sleep(1)
            if self.record.has(CANCEL):
                return

    def _follow(self, request: AttemptRequest) -> None:
        self._follower.follow(request, lambda: self.cancel.is_set() or self.detach.is_set())
        self._pass_on_cancel()
        if self._follower.has_left_held and not self.cancel.is_set():
            self.detach.set()
        if not self.detach.is_set():
            end_attempt(self.record, request, self.clock, self.reporter)
            self._follower.show_logs(request.attempt_id)

    def _up(self, stack: Stack, state: RunState, launch: Launch) -> None:
        if state.attempts and (end := state.attempts[-1].end) and end.reason and end.machine:
            self.reporter.note(f"{state.attempts[-1].request.offer}: {end.reason.replace('_', ' ')}")
        if not self._can_use(state, launch):
            return
        self.reporter.note(f"attempt {launch.number}: {launch.offer}")
        self.reporter.busy("creating the stack")
        self._has_declared = True
        try:
            stack.up()
        except EngineError as error:
            requests = self.record.requests()
            if len(requests) >= launch.attempt_id:
                if not self.record.is_declared(request := requests[launch.attempt_id - 1]):
                    self._give_up(request, error)
            elif self.record.has(CANCEL) or error.code == "overtaken":
                return
            elif not all(one.end and failover.is_error(one.end) for one in state.attempts):
                raise  # the run stays open, to be resumed once the engine works again
            elif hook := hooks.failure(self.record, "before_launch"):
                pass_over(self.record, launch, self.clock, "setup_failed", hook)
            else:
                refusal = refusal_in(error, launch.offer.provider)
                pass_over(self.record, launch, self.clock, refusal, error.what)
                self._note_failure(launch.offer, refusal, error)

    def _can_use(self, state: RunState, launch: Launch) -> bool:
        """Checks the credentials first: if this computer lacks them, that must not end the run."""
        name = launch.offer.provider
        try:
            require_bounded(launch.offer, self.allow_unattended or state.run.allow_unattended)
            if launch.number > 1:
                registry.launchable(name).preflight(job_request(state.run.spec, name), launch.offer)
        except UsageError as error:
            is_settled = all(last.end for last in state.attempts[-1:])
            if not is_settled or all(other.offer.provider == name for other in failover.candidates(state)):
                raise
            self.reporter.note(f"{name} is passed over: {error.what}")
            pass_over(self.record, launch, self.clock, "credentials_rejected", error.what)
            return False
        return True

    def _give_up(self, request: AttemptRequest, error: EngineError) -> None:
        """Ends an attempt whose `up` failed, and says why."""
        refusal = refusal_in(error, request.offer.provider)
        failure = None if self.record.has(CANCEL) else (refusal, error.what)
        end_attempt(self.record, request, self.clock, self.reporter, failure=failure)
        if failure:
            self._note_failure(request.offer, refusal, error)

    def _note_failure(self, offer: Offer, refusal: Refusal | None, error: EngineError) -> None:
        why = refusal.replace("_", " ") if refusal else f"the create failed: {error.what}"
        self.reporter.note(f"{offer}: {why}")
        self.reporter.debug(all_said(error))

    def _pass_on_cancel(self) -> None:
        if self.cancel.is_set() and not self._cancel_sent:
            with contextlib.suppress(DayflyError):  # it is tried again
                teardown.cancel_if_unfinished(self.record, self.clock)
                self._cancel_sent = True

    def _tear_down(
        self, discard: bool = False, show_logs: bool = True, stops_recovery: bool = False
    ) -> Receipt:
        record = self.record
        state = record.state()
        in_doubt = self._has_declared or any(map(_create_unanswered, state.attempts))
        if record.has(CLOSED) and not in_doubt and not (written := self._current_receipt()).leftovers:
            return correct_receipt(record, written, self.clock)
        if not stops_recovery and status.is_recovering(record, state, self.clock.now()):
            return self._current_receipt()
        if state.attempts and (self.stack is None or isinstance(self.stack, _Elsewhere)):
            status.await_create(record, state.attempts[-1].request, self.clock, self.reporter)
        key = functools.partial(key_of, record, self.reporter)
        receipt = teardown.remove_all_machines(record, self.clock, self.reporter, discard, key)
        for request in record.requests()[-1:] if show_logs else ():
            self._follower.show_logs(request.attempt_id)
        if self.stack is None:
            owner = record.run.owner
            self.reporter.note(f"the stack {owner.project}/{owner.stack} is your own: run `pulumi up` there")
        if receipt.leftovers or self.stack is None or not record.has(RECEIPT):
            return receipt
        self.reporter.busy("destroying the stack")
        try:
            self.stack.destroy()
            if not record.has(CLOSED):  # the stack never held the run, or its state is on another computer
                teardown.close(record)
        except (EngineError, ProviderError, UsageError) as error:
            stack = Leftover(provider="pulumi", kind="stack", id=record.run.owner.stack, why=error.what)
            receipt = receipt.model_copy(update={"leftovers": (*teardown.remains(record), stack)})
            record.write(RECEIPT, receipt)
            return receipt
        if failure := hooks.failure(record, "after_teardown"):
            self.reporter.note(failure)
        return self._current_receipt()

    def _current_receipt(self) -> Receipt:
        return current_receipt(self.record, self.clock.now())

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Turns every error into StillBillingError, and passes a cancel on to the record during any wait."""
        done = threading.Event()

        def keep_passing_on() -> None:
            while not done.wait(0.2):
                self._pass_on_cancel()

        threading.Thread(target=keep_passing_on, daemon=True).start()
        try:
            self.clock.set_by(self.record)
            yield
        except StillBillingError:
            raise
        except Exception as error:
            raise StillBillingError.after(error, f"dayfly destroy {self.record.run_id}") from error
        finally:
            done.set()


def _receipt_without_record(record: RunRecord, why: str, leftovers: list[Leftover], clock: Clock) -> Receipt:
    """It is not stored."""
    detail = f"the attempts and the cost are not known: {why}\nwhat the job stored is in `attempts/`"
    return Receipt(
        run_id=record.run_id,
        status="cancelled",
        reason=None,
        exit_code=None,
        attempts=(),
        cost=Cost(total_usd=cost.usd(0), hourly_usd=cost.usd(0), worst_case_usd="unbounded", items=()),
        artifacts=(),
        leftovers=tuple(leftovers),
        name=record.run_id,
        created_at=clock.now(),
        detail=detail,
        metrics={},
        tags={},
        record=record.url,
    )


def _create_unanswered(attempt: Attempt) -> bool:
    """If so, a machine may have appeared since the run was closed."""
    return attempt.end is None or (attempt.end.status == "abandoned" and attempt.end.machine is None)
