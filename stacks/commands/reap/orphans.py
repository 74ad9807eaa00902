"""What `reap` does with machines and stacks that no open run accounts for."""

import contextlib
import functools
from collections.abc import Sequence
from datetime import timedelta

from dayfly.components import registry
from dayfly.components.tags import FoundMachine
from dayfly.errors import DayflyError, UsageError
from dayfly.market.offer import Offer
from dayfly.record import launches
from dayfly.record.formats import AttemptRequest
from dayfly.record.launches import Launch
from dayfly.record.run_record import CLOSED, RUN, RunRecord
from dayfly.stacks.attempts import by_tags, teardown
from dayfly.stacks.attempts.begin import machine_name
from dayfly.stacks.attempts.inventory import inventory_of
from dayfly.stacks.commands.reap import open_runs
from dayfly.stacks.commands.reap.reaper import Line, Reaper
from dayfly.stacks.engine.driver import Engine

GRACE = timedelta(minutes=2)  # past a deadline, for the machine's own teardown


class Orphans:
    def __init__(self, reaper: Reaper, store_answers: bool) -> None:
        self.reaper, self._store_answers = reaper, store_answers
        self._launches = launches.on_this_computer(reaper.store)
        self._surveyed: list[Offer] = []
        self._records: dict[str, RunRecord] = {}  # by what their machines' names start with

    def survey(self, provider: str, required: bool) -> None:
        reaper = self.reaper
        ours = [launch for launch in self._launches if launch.request.offer.provider == provider]
        known = [offer.each for offer in reaper.known if offer.provider == provider]
        known += [launch.request.offer.each for launch in ours if self._may_be_live(launch)]
        unclosed = [launch.request.offer.each for launch in ours if not self._is_closed(launch)]
        known += registry.provider(provider).inventory().other_accounts(reaper.store.location, unclosed)
        try:
            self._survey(provider, known)
        except UsageError as error:
            if required or known:
                raise
            return reaper.reporter.note(f"skipped {provider}: {error.what}")
        if registry.provider(provider).traits.sells_gpus:
            self._surveyed += [launch.request.offer.each for launch in ours]
            return
        # Your own hosts cannot be listed. One that nothing should be running on may be switched off.
        hosts = {str(launch.request.offer.place): launch.request.offer.each for launch in ours}
        for offer in hosts.values():
            try:
                if all(offer.place != other.place for other in known):
                    self._survey(provider, [offer])
            except DayflyError as error:
                reaper.reporter.note(f"skipped {offer.region}: {error.what}")

    def forget_old_launches(self) -> None:
        """Once its deadline has passed, and its machine is known to be gone."""
        reaper = self.reaper
        for launch in self._launches:
            request = launch.request
            is_found = any(node.name in reaper.judged for node in request.nodes)
            if reaper.clock.now() > request.deadline + GRACE and not is_found:
                was_asked = any(request.offer.place == offer.place for offer in self._surveyed)
                if was_asked or self._is_closed(launch):
                    launches.forget_on_this_computer(reaper.store, launch)

    def clear(self, stack: Engine, providers: Sequence[str]) -> None:
        reaper = self.reaper
        record = RunRecord(reaper.store, stack.owner.stack)
        if record.has(RUN) and not record.has(CLOSED):
            return
        for request in [] if record.has(RUN) else [node for one in stack.requests() for node in one.nodes]:
            if providers and request.offer.provider not in providers:
                return
            if _is_there(request) and request.name not in reaper.judged:
                reaper.judged.add(request.name)
                self._judge(FoundMachine(request.name, record.run_id, request.deadline, request.offer))
            if _is_there(request):
                return
        if not reaper.dry_run:
            stack.destroy()
            if record.has(RUN) and (written := record.final_receipt()) and written.leftovers:
                teardown.remove_all_machines(record, reaper.clock, reaper.reporter)
        why, run_id = "its run is closed" if record.has(RUN) else "its run has no record", record.run_id
        reaper.lines.append(Line(verdict=reaper.removed, kind="stack", id=run_id, run_id=run_id, why=why))

    def _survey(self, provider: str, known: Sequence[Offer]) -> None:
        reaper = self.reaper
        found = registry.launchable(provider).inventory().find_all(reaper.store.installation, known)
        self._surveyed += known
        for machine in found:
            if machine.name not in reaper.judged:
                reaper.judged.add(machine.name)
                with reaper.noting_failure("machine", machine.name):
                    self._judge(machine)

    def _may_be_live(self, launch: Launch) -> bool:
        return self.reaper.clock.now() <= launch.request.deadline + GRACE and not self._is_closed(launch)

    def _is_closed(self, launch: Launch) -> bool:
        with contextlib.suppress(DayflyError):
            return self._store_answers and RunRecord(self.reaper.store, launch.run_id).has(CLOSED)
        return False

    def _judge(self, machine: FoundMachine) -> None:
        """A request is written before its machine exists, so after the survey it is sure to be readable."""
        reaper, damage, request = self.reaper, None, None
        try:
            record = self._record_of(machine) if self._store_answers else None
            if record and not (damage := open_runs.damage_of(reaper, record)):
                request = next(filter(functools.partial(_asked_for, machine), record.requests()), None)
        except DayflyError:  # the store has failed, or a later release wrote the record
            record = None
        if record and damage:
            return open_runs.end_damaged(reaper, record, damage)
        if record is None or request is None:
            return self._remove_if_overdue(machine)
        if record.read_attempt(request).end is None and not record.has(CLOSED):
            return open_runs.reap_run(reaper, record)
        reaper.remove_remains(
            record, request, inventory_of(request).status_of(request), "its attempt is over"
        )
        if record.has(CLOSED) and not reaper.dry_run:
            # Its cost belongs on the receipt.
            teardown.remove_all_machines(record, reaper.clock, reaper.reporter)

    def _record_of(self, machine: FoundMachine) -> RunRecord | None:
        """Its tags fit a bucket of this name on any S3 service, so there it takes another sign too."""
        store, stem = self.reaper.store, by_tags.stem_of(machine.name)
        if stem not in self._records:
            run_ids = [*store.folders("runs"), *store.folders("launches")]
            run_ids += [one.run_id for one in self._launches if _asked_for(machine, one.request)]
            if store.location.scheme != "s3":
                run_ids.append(machine.run_id)
            records = (RunRecord(store, run_id) for run_id in run_ids)
            self._records = {by_tags.stem_of(machine_name(one, 1)): one for one in records}
        return self._records.get(stem)

    def _remove_if_overdue(self, machine: FoundMachine) -> None:
        """It may be a healthy job whose record is only out of reach, so its deadline alone decides."""
        reaper, request = self.reaper, by_tags.request_of(machine)
        inventory, remedy = inventory_of(request), f"`dayfly destroy {machine.run_id}"
        before = inventory.status_of(request)
        is_kept = before is not None and before.state == "kept"
        if not is_kept and reaper.clock.now() <= machine.deadline + GRACE:
            until = f"{machine.deadline:%Y-%m-%d %H:%M} UTC"
            why = f"its record cannot be read from here, so it is left until {until}: {remedy}` ends it now"
            return reaper.report("failed", machine, before, why)
        volume = None
        if not reaper.dry_run:
            if before and before.state != "gone":
                volume = by_tags.remove_one(
                    request, before, machine.run_id, reaper.clock, keeps=True, discard=False
                )
            inventory.remove_free_resources(request)
        if volume or is_kept:
            why = (
                f"it may hold unsaved outputs, and its record cannot be read: {remedy} --discard` deletes it"
            )
            return reaper.report("kept", machine, inventory.status_of(request), why)
        reaper.report(reaper.removed, machine, before, "it is overdue, and has no readable record")


def _asked_for(machine: FoundMachine, request: AttemptRequest) -> bool:
    """The deadline tells it from a machine of the same name, of a run with the same id on another service."""
    is_named = machine.name in (node.name for node in request.nodes)
    return is_named and int(request.deadline.timestamp()) == int(machine.deadline.timestamp())


def _is_there(request: AttemptRequest) -> bool:
    observed = inventory_of(request).status_of(request)
    return observed is not None and observed.state != "gone"
