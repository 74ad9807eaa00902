"""Freeing room in a store: old records or only their checkpoints, and the uploads of killed sweeps."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime

from dayfly.errors import DayflyError, StillBillingError, UsageError
from dayfly.plan.receipt import full_receipt, standing
from dayfly.record import formats, names, recent_runs, sizes
from dayfly.record.formats import FINAL, Receipt
from dayfly.record.run_record import CLOSED, RECEIPT, RUN, RunRecord
from dayfly.record.snapshots import index
from dayfly.record.store import Store
from dayfly.report.figures import last_billed
from dayfly.stacks import history, tries
from dayfly.stacks.reporter import Reporter
from dayfly.stacks.sweeping import stranded
from dayfly.stacks.sweeping.stranded import Upload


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


@dataclass
class Choice:
    runs: list[Target] = field(default_factory=list)
    uploads: list[Upload] = field(default_factory=list)
    spared: list[RunRecord] = field(default_factory=list)
    skipped: int = 0  # records and stores that could not be read


def older(stores: list[Store], before: datetime, checkpoints_only: bool, reporter: Reporter) -> Choice:
    """What has been out of use since then. One bad record does not keep the others back."""
    found = history.read(stores, reporter)
    choice = Choice(skipped=found.skipped)
    # A run that resumes another may still be copying from it, and falls back on it if it gets no machine.
    resumed = {record.run.resumed_from for record, receipt in found.runs if receipt.status not in FINAL}

    def judge(run: tuple[RunRecord, Receipt]) -> Target | DayflyError | None:
        try:
            is_needed = run[0].url in resumed or not _is_settled(*run)
            return None if is_needed else target(run[0], checkpoints_only)
        except DayflyError as error:
            return error

    old = [(record, receipt) for record, receipt in found.runs if last_billed(receipt) <= before]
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
            choice.uploads += stranded.find(store, receipts, before)
        except DayflyError as error:
            choice.skipped += 1
            reporter.note(f"skipped {store.url('sweeps')}: {error.what}")
    return choice


def target(record: RunRecord, checkpoints_only: bool) -> Target:
    size = (
        sizes.measure(record, record.state()).checkpoints
        if checkpoints_only
        else sizes.bytes_under(record, "")
    )
    return Target(record, record.run.created_at, size)


def require_settled(record: RunRecord) -> None:
    if not _is_settled(record, standing(record, formats.now())):
        raise UsageError(
            f"the run `{record.run_id}` is not torn down",
            f"`dayfly status {record.run_id}` says what is left.",
        )


def free(chosen: Target | Upload, checkpoints_only: bool) -> None:
    """Looks again, since its id may have gone to a new run while the user was being asked."""
    if isinstance(chosen, Upload):
        stranded.remove(chosen)
        return
    record = RunRecord(chosen.record.store, chosen.record.run_id)
    if record.run.created_at != chosen.created_at:
        raise UsageError(f"`{record.run_id}` is now another run", "Run the command again.")
    require_settled(record)
    if checkpoints_only:
        _drop_snapshots(record)
    else:
        remove(record)


def remove(record: RunRecord, force: bool = False) -> None:
    require_removable(record, force)
    if not record.has(CLOSED):
        names.close(record)
    # These go last, so that an interrupted delete can be repeated.
    record.store.delete_under(record.key(""), last=tuple(map(record.key, (RECEIPT, CLOSED, RUN))))
    recent_runs.forget(record.run_id)


def require_removable(record: RunRecord, force: bool) -> None:
    """The record is how a machine is found again, so it goes only after the machine."""
    if record.has(CLOSED):
        return
    run, receipt = record.run, standing(record, formats.now())
    if run.owner.managed or receipt.status not in FINAL or receipt.leftovers:
        raise UsageError(
            f"the run `{run.run_id}` is not torn down", f"Run `dayfly destroy {run.run_id}` first."
        )
    if not force:
        raise UsageError(
            f"the stack {run.owner.project}/{run.owner.stack} still holds the run `{run.run_id}`",
            "Run `pulumi destroy` there first, or add --force if that stack is gone.",
        )
    for intent in record.intents():
        if (sighting := tries.inventory_of(intent).look(intent)) and sighting.state != "gone":
            raise StillBillingError(
                f"{sighting.id} is still there", f"Run `dayfly destroy {run.run_id}` first."
            )


def _is_settled(record: RunRecord, receipt: Receipt) -> bool:
    return not receipt.leftovers and record.has(CLOSED)


def _drop_snapshots(record: RunRecord) -> None:
    """What names the files goes first, so that an interrupted delete leaves no snapshot that is damaged."""
    intents, state = record.intents(), record.state()
    index.commit(
        record, intents[-1].slot if intents else index.INHERITED, index.read(record).without_snapshots()
    )
    sizes.tidy(record, state)
    if receipt := record.final_receipt():
        left = full_receipt(record, state, formats.now()).artifacts
        changes: dict[str, object] = {"stored_bytes": sizes.measure(record, state), "snapshots": ()}
        changes |= {"artifacts": left} if state.run.format > 1 else {}
        record.write(RECEIPT, receipt.model_copy(update=changes))
