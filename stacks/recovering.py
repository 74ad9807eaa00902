"""`dayfly recover`: gets the outputs off a kept volume. Only when they are verified does the volume go."""

import contextlib
import threading
from pathlib import Path

from dayfly.components import registry
from dayfly.errors import DayflyError, EngineError, NoOfferError, StillBillingError, UsageError
from dayfly.market.offer import Offer
from dayfly.plan import policy
from dayfly.plan.decide import Launch
from dayfly.plan.ending import by_node, holds_outputs
from dayfly.record import files
from dayfly.record.formats import End, Intent, Receipt
from dayfly.record.run_record import CLOSED, RECOVERED, Try, in_slot
from dayfly.record.store import Store
from dayfly.stacks import backend, closing, copies, engine, observing, planning, tries
from dayfly.stacks.following import Follower
from dayfly.stacks.lifecycle import Lifecycle, Stack

HELPER_SECONDS = 6 * 3600
_HELPER_OFFERS = 3


def project_of(store: Store) -> str:
    """A helper has a stack of its own, since the run's may be the user's, or be lost."""
    return f"{backend.project_of(store)}-recovery"


class Recovery:
    def __init__(self, lifecycle: Lifecycle, stack: Stack | None = None) -> None:
        self.lifecycle, self._stack = lifecycle, stack
        self.record, self.reporter, self.clock = lifecycle.record, lifecycle.reporter, lifecycle.clock
        self.cancel = threading.Event()

    def helpers(self) -> list[Offer]:
        """The machines that `by_helper` would try, cheapest first; none if the outputs are stored."""
        return next((self._helpers_for(one.intent) for one in self._kept() if not _is_stored(one)), [])

    def by_helper(self, offers: list[Offer]) -> Receipt:
        """With several kept volumes, one helper after another."""
        with self.lifecycle.guarded():
            kept = self._released()
            for place, intent in enumerate(one.intent for one in kept if not _is_stored(one)):
                why = self._try_helpers(intent, self._helpers_for(intent) if place else offers)
                if not _is_stored(self.record.read_try(intent)):
                    closing.sweep(self.record, self.clock, self.reporter)
                    hint = f"The volume is still kept. Try `dayfly recover {self.record.run_id}` again."
                    raise StillBillingError(f"the outputs were not recovered: {why}", hint)
            return self._finish([one.intent for one in kept])

    def from_folder(self, folder: Path) -> Receipt:
        """`folder` is a copy of a machine's dayfly folder, or of the `output` in it."""
        nodes_kept = [one.intent for one in sorted(self._kept(), key=_is_stored)]
        self.reporter.busy("verifying the copy")
        intent, manifest, sources = copies.identify(self.record, folder, nodes_kept)
        record = self.record
        with self.lifecycle.guarded():
            kept = self._released()
            self.reporter.busy("storing the outputs")
            result = copies.store(record, manifest, sources, self.reporter.moved)
            record.write(in_slot(intent.slot, RECOVERED, intent.node), result)
            if others := [one.intent.node for one in kept if one.intent != intent and not _is_stored(one)]:
                self.reporter.note(
                    f"node {intent.node} is stored; all volumes stay until node {others[0]} is"
                )
                return closing.sweep(record, self.clock, self.reporter)
            return self._finish([one.intent for one in kept])

    def _helpers_for(self, kept: Intent) -> list[Offer]:
        name = kept.offer.provider
        provider, need = registry.launchable(name), planning.need_of(self.record.run.spec, name)
        offers = sorted(provider.helpers(need, kept), key=lambda offer: offer.hourly_usd)
        if not offers:
            hint = f"Try later, or copy the files off and use `dayfly recover {self.record.run_id} --from`."
            raise NoOfferError(f"{name} has no machine that could read the volume now", hint)
        return self._within_policy(offers)[:_HELPER_OFFERS]

    def _within_policy(self, offers: list[Offer]) -> list[Offer]:
        """The outputs come first: the policy chooses among helpers, but never leaves none."""
        policies = self.record.run.policies
        if allowed := [offer for offer in offers if not policy.of_offer(policies, offer, rented=False)]:
            return allowed
        breach = policy.of_offer(policies, offers[0], rented=False)[0]
        self.reporter.note(f"no helper is within the policy, which a recovery may pass over: {breach}")
        return offers

    def _try_helpers(self, kept: Intent, offers: list[Offer]) -> str:
        """Says how the last one ended."""
        why = "it was cancelled"
        for offer in offers:
            if self.cancel.is_set():
                break
            end = self._run_helper(kept, offer)
            why = end.detail or end.reason or end.status
            if end.status != "refused":
                break
        return why

    def _kept(self) -> list[Try]:
        """The nodes whose volumes are kept."""
        record = self.record
        self.clock.set_by(record)
        state, sighting = (None, None) if record.has(CLOSED) else observing.observe(record, self.clock)
        if state and observing.is_recovering(record, state, self.clock.now()):
            hint = f"Wait for it, or stop it with `dayfly destroy {record.run_id}`, which keeps the volume."
            raise UsageError(f"a helper machine is already recovering `{record.run_id}`", hint)
        if not (state and sighting and observing.keeps_volume(state.tries[-1], sighting, self.clock.now())):
            hint = f"`dayfly status {record.run_id}` shows where it stands."
            raise UsageError(f"the run `{record.run_id}` has no kept volume", hint)
        return [one for one, seen in by_node(state.tries[-1], sighting) if seen and holds_outputs(one, seen)]

    def _released(self) -> list[Try]:
        """Removes the GPUs, if they are still there, and any earlier helper. Gives the kept nodes."""
        for leftover in closing.sweep(self.record, self.clock, self.reporter).leftovers:
            if not leftover.kept:
                raise StillBillingError(f"{leftover.kind} {leftover.id} is still there: {leftover.why}")
        last = self.record.state().tries[-1]
        return [one for one in last.nodes if one.end and one.end.volume_kept] if last.nodes else [last]

    def _run_helper(self, kept: Intent, offer: Offer) -> End:
        record, clock, reporter = self.record, self.clock, self.reporter
        stack, slot = self._stack or self._own_stack(), len(record.intents()) + 1
        launch = Launch(
            slot, kept.number, offer, HELPER_SECONDS, "max_run_duration_reached", offer.hourly_usd
        )
        intent = tries.begin(record, launch, clock, kept)
        if intent is None:
            raise DayflyError(f"another command is recovering `{record.run_id}`")
        reporter.note(f"helper: {offer}")
        reporter.busy("creating the helper")
        follower, failure = Follower(record, clock, reporter), None
        try:
            stack.up()
            follower.follow(intent, self.cancel.is_set)
        except EngineError as error:
            failure = registry.provider(offer.provider).refusal(engine.all_said(error)), error.what
        seen_alive = follower.seen_alive.get(slot)
        if leftover := tries.settle(record, intent, clock, reporter, failure=failure, seen_alive=seen_alive):
            raise StillBillingError(f"the helper {leftover.id} is still there: {leftover.why}")
        follower.show_logs(slot)
        with contextlib.suppress(EngineError):  # it holds nothing that bills, and `reap` removes it
            stack.destroy()
        end = record.read_try(intent).end
        assert end
        return end

    def _own_stack(self) -> Stack:
        record = self.record
        owner = backend.new_owner(project_of(record.store), record.run_id, record.run_id)
        plugins = any(registry.provider(offer.provider).traits.extra_modules for offer in record.run.offers)
        return engine.Engine(owner, record.address | {"helper": True}, plugins, self.reporter, record.store)

    def _finish(self, kept: list[Intent]) -> Receipt:
        """The machine that stored them verified each file. What it then wrote is checked once more here."""
        for intent in kept:
            result = self.record.read_try(intent).result
            prefix = self.record.key(in_slot(intent.slot, "artifacts"))
            for file in result.artifacts if result else ():
                meta = self.record.store.head(files.key_of(prefix, file.path))
                if meta is None or meta["size"] != file.bytes:
                    self.record.store.delete(self.record.key(in_slot(intent.slot, RECOVERED, intent.node)))
                    raise DayflyError(
                        f"{file.path!r} is not in the store after all; the volume is still kept"
                    )
        self.reporter.note("the outputs are stored and verified")
        return self.lifecycle.destroy(discard=True)


def _is_stored(attempt: Try) -> bool:
    """A slow upload may have finished just after the volume was marked."""
    return attempt.recovered or (attempt.result is not None and attempt.result.reason != "upload_failed")
