"""`dayfly rm`: deletes old records or only their snapshots, and the uploads of killed sweeps."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime

from dayfly.errors import DayflyError, StillBillingError, UsageError
from dayfly.plan.receipt import current_receipt, full_receipt
from dayfly.record import formats, launches, recent_runs, run_ids, sizes
from dayfly.record.formats import FINAL, Receipt
from dayfly.record.run_record import CLOSED, RECEIPT, RUN, RunRecord
from dayfly.record.snapshots import index
from dayfly.record.store import Store
from dayfly.report.cost.daily import last_billed
from dayfly.stacks import history
from dayfly.stacks.attempts.inventory import inventory_of
from dayfly.stacks.commands.sweep import leftovers
from dayfly.stacks.commands.sweep.leftovers import Upload
from dayfly.stacks.reporter import Reporter


@dataclass(frozen=True)
class Target:
    record: RunRecord
    created_at: datetime
    bytes: int

    @property
    def store(self) -> Store:
        return self.record.store

    @property
    def url(self) -> str:
        return self.record.url


Targets = list[Target | Upload]


@dataclass
class Choice:
    runs: list[Target] = field(default_factory=list)
    uploads: list[Upload] = field(default_factory=list)
    spared: list[RunRecord] = field(default_factory=list)
    skipped: int = 0  # records and stores that could not be read

    @property
    def targets(self) -> Targets:
        return [*self.runs, *self.uploads]


def older(
    stores: list[Store], before: datetime, checkpoints_only: bool, reporter: Reporter, only_own: bool = False
) -> Choice:
    """Finds what has been unused since `before`. A damaged record is skipped, and the search goes on.

    With `only_own`, a run in a bucket counts only if this computer opened it.
    """
    found = history.read(stores, reporter)
    choice = Choice(skipped=found.skipped)
    # A run that resumes another may still be copying from it, and falls back on it if it gets no machine.
    resumed = {record.run.resumed_from for record, receipt in found.runs if receipt.status not in FINAL}

    def judge(run: tuple[RunRecord, Receipt]) -> Target | DayflyError | None:
        try:
            is_needed = run[0].url in resumed or not _is_torn_down(*run)
            return None if is_needed else target(run[0], checkpoints_only)
        except DayflyError as error:
            return error

    old = [(record, receipt) for record, receipt in found.runs if last_billed(receipt) <= before]
    if only_own and (others := [run for run in old if not recent_runs.is_own(run[0].url, run[0].run_id)]):
        old = [run for run in old if run not in others]
        reporter.note(f"spared {len(others)} from other computers: name the storage to include them")
    with ThreadPoolExecutor(8) as pool:
        judged = list(pool.map(judge, old))
    for (record, receipt), answer in zip(old, judged, strict=True):
        if answer is None:
            choice.spared.append(record)
            why = "an open run resumes it" if record.url in resumed else "it is open or has leftovers"
            reporter.note(f"spared {record.run_id}: {why}")
        elif isinstance(answer, DayflyError):
            choice.skipped += 1
            reporter.note(f"skipped {record.run_id}: {answer}")
        # After an interrupted delete, the receipt alone may still count checkpoints.
        elif not checkpoints_only or answer.bytes or getattr(receipt.stored_bytes, "checkpoints", 0):
            choice.runs.append(answer)
    for store in () if checkpoints_only else stores:
        receipts = (receipt for record, receipt in found.runs if record.store is store)
        try:
            choice.uploads += leftovers.find(store, receipts, before)
        except DayflyError as error:
            choice.skipped += 1
            reporter.note(f"skipped {store.url('sweeps')}: {error.what}")
    return choice


def target(record: RunRecord, checkpoints_only: bool) -> Target:
    if checkpoints_only:
        size = sizes.measure(record, record.state()).checkpoints
    else:
        size = sizes.bytes_under(record, "")
    return Target(record, record.run.created_at, size)


def require_torn_down(record: RunRecord) -> None:
    if not _is_torn_down(record, current_receipt(record, formats.now())):
        hint = f"`dayfly status {record.run_id}` says what is left."
        raise UsageError(f"the run `{record.run_id}` is not torn down", hint)


def free(chosen: Target | Upload, checkpoints_only: bool) -> None:
    """Checks the run again, since a new run may have taken its id while the user was confirming."""
    if isinstance(chosen, Upload):
        leftovers.remove(chosen)
        return
    record = RunRecord(chosen.record.store, chosen.record.run_id)
    if record.run.created_at != chosen.created_at:
        raise UsageError(f"`{record.run_id}` is now another run", "Run the command again.")
    require_torn_down(record)
    if checkpoints_only:
        _drop_snapshots(record)
    else:
        remove(record)


def remove(record: RunRecord, force: bool = False) -> None:
    require_removable(record, force)
    if not record.has(CLOSED):
        run_ids.close(record)
    launches.forget_in_store(record)
    # These go last, so that an interrupted delete can be repeated.
    record.store.delete_under(record.key(""), last=tuple(map(record.key, (RECEIPT, CLOSED, RUN))))
    recent_runs.forget(record.run_id)
    for launch in launches.on_this_computer(record.store):
        if launch.run_id == record.run_id:
            launches.forget_on_this_computer(record.store, launch)


def require_removable(record: RunRecord, force: bool) -> None:
    """A machine is found through its record, so the record may be deleted only after the machine."""
    if record.has(CLOSED):
        return
    run, receipt = record.run, current_receipt(record, formats.now())
    destroy_first = f"Run `dayfly destroy {run.run_id}` first."
    if run.owner.managed or receipt.status not in FINAL or receipt.leftovers:
        raise UsageError(f"the run `{run.run_id}` is not torn down", destroy_first)
    if not force:
        what = f"the stack {run.owner.project}/{run.owner.stack} still holds the run `{run.run_id}`"
        raise UsageError(what, "Remove the job from that stack first, or add --force if the stack is gone.")
    for request in record.requests():
        if (observed := inventory_of(request).status_of(request)) and observed.state != "gone":
            raise StillBillingError(f"{observed.id} is still there", destroy_first)


def _is_torn_down(record: RunRecord, receipt: Receipt) -> bool:
    return not receipt.leftovers and record.has(CLOSED)


def _drop_snapshots(record: RunRecord) -> None:
    """Empties the index before deleting files, so that an interruption leaves no damaged snapshot."""
    requests, state = record.requests(), record.state()
    attempt_id = requests[-1].attempt_id if requests else index.INHERITED
    index.commit(record, attempt_id, index.read(record).without_snapshots())
    sizes.delete_unused(record, state)
    if receipt := record.final_receipt():
        left = full_receipt(record, state, formats.now()).artifacts
        changes: dict[str, object] = {"stored_bytes": sizes.measure(record, state), "snapshots": ()}
        changes |= {"artifacts": left} if state.run.format > 1 else {}
        record.write(RECEIPT, receipt.model_copy(update=changes))
