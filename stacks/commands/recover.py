"""`dayfly recover`: gets the outputs off a kept volume. Only when they are verified does the volume go."""

import contextlib
import threading
from pathlib import Path

from dayfly.components import registry
from dayfly.errors import DayflyError, EngineError, NoOfferError, StillBillingError, UsageError
from dayfly.market.offer import Offer
from dayfly.plan import failover, policy
from dayfly.plan.attempt_end import by_node, holds_outputs
from dayfly.plan.decide import Launch
from dayfly.record import files
from dayfly.record.formats import AttemptRequest, End, Receipt
from dayfly.record.run_record import CLOSED, RECOVERED, Attempt, attempt_key
from dayfly.record.store import Store
from dayfly.stacks.attempts import status, teardown
from dayfly.stacks.attempts.begin import begin_attempt
from dayfly.stacks.attempts.end import end_attempt
from dayfly.stacks.attempts.follow import Follower
from dayfly.stacks.commands import recover_copy
from dayfly.stacks.engine import backend, driver
from dayfly.stacks.prepare.providers import job_request, require_bounded
from dayfly.stacks.runs.loop import Lifecycle, Stack

RECOVERY_SECONDS = 6 * 3600
_MOST_OFFERS = 3


def project_of(store: Store) -> str:
    """A recovery machine has a stack of its own, since the run's may be the user's, or be lost."""
    return f"{backend.project_of(store)}-recovery"


class Recovery:
    def __init__(self, lifecycle: Lifecycle, stack: Stack | None = None) -> None:
        self.lifecycle, self._stack = lifecycle, stack
        self.record, self.reporter, self.clock = lifecycle.record, lifecycle.reporter, lifecycle.clock
        self.cancel = threading.Event()

    def offers(self) -> list[Offer]:
        """The machines that `by_machine` would try, cheapest first; none if the outputs are stored."""
        return next((self._offers_for(one.request) for one in self._kept() if not _is_stored(one)), [])

    def by_machine(self, offers: list[Offer]) -> Receipt:
        """With several kept volumes, one recovery machine after another."""
        with self.lifecycle.guarded():
            kept = self._released()
            for place, request in enumerate(one.request for one in kept if not _is_stored(one)):
                why = self._try_offers(request, self._offers_for(request) if place else offers)
                if not _is_stored(self.record.read_attempt(request)):
                    teardown.remove_all_machines(self.record, self.clock, self.reporter)
                    hint = f"The volume is still kept. Try `dayfly recover {self.record.run_id}` again."
                    raise StillBillingError(f"the outputs were not recovered: {why}", hint)
            return self._finish([one.request for one in kept])

    def from_folder(self, folder: Path) -> Receipt:
        """`folder` is a copy of a machine's dayfly folder, or of the `output` in it."""
        nodes_kept = [one.request for one in sorted(self._kept(), key=_is_stored)]
        self.reporter.busy("verifying the copy")
        request, manifest, sources = recover_copy.identify(self.record, folder, nodes_kept)
        record = self.record
        with self.lifecycle.guarded():
            kept = self._released()
            self.reporter.busy("storing the outputs")
            result = recover_copy.store(record, manifest, sources, self.reporter.moved)
            record.write(attempt_key(request.attempt_id, RECOVERED, request.node), result)
            if others := [one.request.node for one in kept if one.request != request and not _is_stored(one)]:
                self.reporter.note(
                    f"node {request.node} is stored; all volumes stay until node {others[0]} is"
                )
                return teardown.remove_all_machines(record, self.clock, self.reporter)
            return self._finish([one.request for one in kept])

    def _offers_for(self, kept: AttemptRequest) -> list[Offer]:
        name = kept.offer.provider
        provider, job = registry.launchable(name), job_request(self.record.run.spec, name)
        offers = sorted(provider.recovery_offers(job, kept), key=lambda offer: offer.hourly_usd)
        if not offers:
            hint = f"Try later, or copy the files off and use `dayfly recover {self.record.run_id} --from`."
            raise NoOfferError(f"{name} has no machine that could read the volume now", hint)
        for offer in offers:
            require_bounded(offer, self.lifecycle.allow_unattended or self.record.run.allow_unattended)
        return self._within_policy(offers)[:_MOST_OFFERS]

    def _within_policy(self, offers: list[Offer]) -> list[Offer]:
        """The offers that the policy allows, or all if it allows none: the outputs matter more."""
        policies = self.record.run.policies
        if allowed := [offer for offer in offers if not policy.of_offer(policies, offer, rented=False)]:
            return allowed
        breach = policy.of_offer(policies, offers[0], rented=False)[0]
        self.reporter.note(f"no machine is within the policy, so the recovery ignores it: {breach}")
        return offers

    def _try_offers(self, kept: AttemptRequest, offers: list[Offer]) -> str:
        """Tries the offers until one gives a machine, and says how the last try ended."""
        why, waiting, errors = "it was cancelled", list(offers), 0
        while waiting and errors < failover.MOST_ERRORS and not self.cancel.is_set():
            offer = waiting.pop(0)
            end = self._run_machine(kept, offer)
            why = end.detail or end.reason or end.status
            if failover.is_error(end):
                errors += 1
                waiting.append(offer)
            elif end.status != "refused":
                break
        return why

    def _kept(self) -> list[Attempt]:
        """The nodes whose volumes are kept."""
        record = self.record
        self.clock.set_by(record)
        state, observed = (None, None) if record.has(CLOSED) else status.observe(record, self.clock)
        if state and status.is_recovering(record, state, self.clock.now()):
            hint = f"Wait for it, or stop it with `dayfly destroy {record.run_id}`, which keeps the volume."
            raise UsageError(f"a recovery machine is already recovering `{record.run_id}`", hint)
        if not (state and observed and status.keeps_volume(state.attempts[-1], observed, self.clock.now())):
            hint = f"`dayfly status {record.run_id}` shows where it stands."
            raise UsageError(f"the run `{record.run_id}` has no kept volume", hint)
        return [
            one for one, seen in by_node(state.attempts[-1], observed) if seen and holds_outputs(one, seen)
        ]

    def _released(self) -> list[Attempt]:
        """Removes any GPU or earlier recovery machine that is still there. Gives the kept nodes."""
        for leftover in teardown.remove_all_machines(self.record, self.clock, self.reporter).leftovers:
            if not leftover.kept:
                raise StillBillingError(f"{leftover.kind} {leftover.id} is still there: {leftover.why}")
        last = self.record.state().attempts[-1]
        return [one for one in last.nodes if one.end and one.end.volume_kept] if last.nodes else [last]

    def _run_machine(self, kept: AttemptRequest, offer: Offer) -> End:
        record, clock, reporter = self.record, self.clock, self.reporter
        stack, attempt_id = self._stack or self._own_stack(), len(record.requests()) + 1
        seconds = RECOVERY_SECONDS - offer.stop_lag_seconds
        launch = Launch(attempt_id, kept.number, offer, seconds, "max_run_duration_reached", offer.hourly_usd)
        request = begin_attempt(record, launch, clock, kept)
        if request is None:
            raise DayflyError(f"another command is recovering `{record.run_id}`")
        reporter.note(f"recovery machine: {offer}")
        reporter.busy("creating the recovery machine")
        follower, failure = Follower(record, clock, reporter), None
        try:
            stack.up()
            follower.follow(request, self.cancel.is_set)
        except EngineError as error:
            failure = driver.refusal_in(error, offer.provider), error.what
        if leftover := end_attempt(record, request, clock, reporter, failure=failure):
            raise StillBillingError(f"the recovery machine {leftover.id} is still there: {leftover.why}")
        follower.show_logs(attempt_id)
        with contextlib.suppress(EngineError):  # it holds nothing that bills, and `reap` removes it
            stack.destroy()
        end = record.read_attempt(request).end
        assert end
        return end

    def _own_stack(self) -> Stack:
        record = self.record
        owner = backend.new_owner(project_of(record.store), record.run_id, record.run_id)
        plugins = any(registry.provider(offer.provider).traits.extra_modules for offer in record.run.offers)
        return driver.Engine(owner, record.address | {"recovery": True}, plugins, self.reporter, record.store)

    def _finish(self, kept: list[AttemptRequest]) -> Receipt:
        """The machine that stored them verified each file. What it then wrote is checked once more here."""
        for request in kept:
            result = self.record.read_attempt(request).result
            prefix = self.record.key(attempt_key(request.attempt_id, "artifacts"))
            for file in result.artifacts if result else ():
                meta = self.record.store.head(files.key_of(prefix, file.path))
                if meta is None or meta["size"] != file.bytes:
                    self.record.store.delete(
                        self.record.key(attempt_key(request.attempt_id, RECOVERED, request.node))
                    )
                    raise DayflyError(
                        f"{file.path!r} is not in the store after all; the volume is still kept"
                    )
        self.reporter.note("the outputs are stored and verified")
        return self.lifecycle.destroy(discard=True)


def _is_stored(attempt: Attempt) -> bool:
    """A slow upload may have finished just after the volume was tagged as kept."""
    return attempt.recovered or (attempt.result is not None and attempt.result.reason != "upload_failed")
