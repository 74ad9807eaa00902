"""What `reap` does with machines and stacks that no open run accounts for."""

from collections.abc import Sequence
from datetime import timedelta

from dayfly.components import registry
from dayfly.components.tags import FoundMachine
from dayfly.errors import DayflyError, UsageError
from dayfly.record.formats import AttemptRequest
from dayfly.record.run_record import CLOSED, RUN, RunRecord
from dayfly.stacks.attempts import teardown
from dayfly.stacks.attempts.begin import machine_name
from dayfly.stacks.attempts.inventory import inventory_of, remove_machine
from dayfly.stacks.commands.reap import open_runs
from dayfly.stacks.commands.reap.reaper import Line, Reaper
from dayfly.stacks.engine.driver import Engine

GRACE = timedelta(minutes=2)  # past a deadline, for the machine's own teardown


class Orphans:
    def __init__(self, reaper: Reaper) -> None:
        self.reaper = reaper
        self._records: dict[str, RunRecord] = {}  # by what their machines' names start with

    def survey(self, provider: str, required: bool) -> None:
        reaper = self.reaper
        known = [offer.each for offer in reaper.known if offer.provider == provider]
        try:
            found = registry.launchable(provider).inventory().find_all(reaper.store.installation, known)
        except UsageError as error:
            if required or known:
                raise
            return reaper.reporter.note(f"skipped {provider}: {error.what}")
        for machine in found:
            if machine.name not in reaper.judged:
                reaper.judged.add(machine.name)
                with reaper.noting_failure("machine", machine.name):
                    self._judge(machine)

    def clear(self, stack: Engine, providers: Sequence[str]) -> None:
        reaper = self.reaper
        record = RunRecord(reaper.store, stack.owner.stack)
        if record.has(RUN) and not record.has(CLOSED):
            return
        for request in [] if record.has(RUN) else [node for one in stack.requests() for node in one.nodes]:
            if providers and request.offer.provider not in providers:
                return
            observed = inventory_of(request).status_of(request)
            machine = FoundMachine(request.name, record.run_id, request.deadline, request.offer)
            is_there = observed and observed.state != "gone"
            if is_there and (request.name in reaper.judged or not self._remove_if_overdue(machine)):
                return
        if not reaper.dry_run:
            stack.destroy()
            if record.has(RUN) and (written := record.final_receipt()) and written.leftovers:
                teardown.remove_all_machines(record, reaper.clock, reaper.reporter)
        why, run_id = "its run is closed" if record.has(RUN) else "its run has no record", record.run_id
        reaper.lines.append(Line(verdict=reaper.removed, kind="stack", id=run_id, run_id=run_id, why=why))

    def _judge(self, machine: FoundMachine) -> None:
        """A request is written before its machine exists, so after the survey it is sure to be readable."""
        reaper, found = self.reaper, self._attempt_of(machine.name)
        if found is None:
            self._remove_if_overdue(machine)
            return
        record, request = found
        if record.read_attempt(request).end is None and not record.has(CLOSED):
            return open_runs.reap_run(reaper, record)
        reaper.remove_remains(
            record, request, inventory_of(request).status_of(request), "its attempt is over"
        )
        if record.has(CLOSED) and not reaper.dry_run:
            # Its cost belongs on the receipt.
            teardown.remove_all_machines(record, reaper.clock, reaper.reporter)

    def _attempt_of(self, machine: str) -> tuple[RunRecord, AttemptRequest] | None:
        store, stem = self.reaper.store, machine.rpartition("-")[0]
        try:
            if stem not in self._records:
                records = (RunRecord(store, run_id) for run_id in store.folders("runs"))
                self._records = {machine_name(one, 1).rpartition("-")[0]: one for one in records}
            record = self._records[stem]
            found = (one for one in record.requests() if machine in (node.name for node in one.nodes))
            return next(((record, one) for one in found if record.run), None)
        except (DayflyError, KeyError):
            return None

    def _remove_if_overdue(self, machine: FoundMachine) -> bool:
        """Returns whether it is gone. With no record, only a passed deadline is a reason to remove it."""
        reaper, request = self.reaper, _request_of(machine)
        inventory = inventory_of(request)
        after = before = inventory.status_of(request)
        is_kept = before is not None and before.state == "kept"
        if not is_kept and reaper.clock.now() <= machine.deadline + GRACE:
            why = f"it has no readable record, and its deadline is {machine.deadline:%Y-%m-%d %H:%M} UTC"
            reaper.report("left", machine, before, why)
            return False
        if not reaper.dry_run and (reaper.discard or not is_kept):
            keep_as = machine.run_id if before and before.untagged and not reaper.discard else None
            after, _ = remove_machine(request, inventory, reaper.clock, reaper.discard, keep_as)
            inventory.remove_free_resources(request)
        if after and after.state == "kept" and not reaper.discard:
            reaper.report(
                "kept", machine, after, "it may hold unsaved outputs, and its run has no readable record"
            )
            return False
        reaper.report(reaper.removed, machine, before, "it is overdue, and has no readable record")
        return True


def _request_of(machine: FoundMachine) -> AttemptRequest:
    """A request with only the fields that an inventory reads."""
    return AttemptRequest(
        attempt_id=0,
        number=0,
        offer=machine.offer,
        name=machine.name,
        created_at=machine.deadline,
        start_by=machine.deadline,
        work_seconds=0,
        life_seconds=0,
        limit="max_run_duration_reached",
    )
