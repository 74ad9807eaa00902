"""Tearing a run down through its record and the inventories. None of this needs Pulumi or its lock."""

import contextlib

from dayfly.errors import DayflyError
from dayfly.plan.decide import Nothing, after_ends
from dayfly.plan.receipt import full_receipt, receipt_of
from dayfly.record import run_ids, sizes
from dayfly.record.formats import FINAL, Leftover, Receipt
from dayfly.record.run_record import CANCEL, RECEIPT, SECRETS, RunRecord
from dayfly.stacks.attempts.end import end_attempt
from dayfly.stacks.attempts.inventory import inventory_of, requested_attempts
from dayfly.stacks.reporter import Clock, Reporter


def cancel_if_unfinished(record: RunRecord, clock: Clock) -> None:
    state = record.state()
    if state.attempts and state.attempts[-1].end is None:
        finished = receipt_of(record, state, clock.now()).status in FINAL
    else:
        finished = isinstance(after_ends(state), Nothing)
    if not finished:
        record.stamp(CANCEL)


def remove_all_machines(
    record: RunRecord, clock: Clock, reporter: Reporter, discard: bool = False
) -> Receipt:
    """Removes every machine of the run. If the run is over, deletes its secrets and writes the receipt."""
    newest_first = requested_attempts(record)  # a recovery machine goes before the volume that it reads
    settled = [end_attempt(record, request, clock, reporter, discard=discard) for request in newest_first]
    state = record.state()
    receipt = full_receipt(record, state, clock.now(), [leftover for leftover in settled if leftover])
    if receipt.status in FINAL or state.cancelled:
        record.store.delete(record.key(SECRETS))
    if receipt.status in FINAL:
        if not receipt.attempts and not receipt.leftovers:  # nothing ran, so the uploads are of no use
            for folder in ("code", "inputs"):
                record.store.delete_under(record.key(folder))
        with contextlib.suppress(DayflyError):  # this only frees and measures storage
            if not receipt.leftovers:
                sizes.delete_unused(record, state)
            receipt = receipt.model_copy(update={"stored_bytes": sizes.measure(record, state)})
        record.write(RECEIPT, receipt)
        if state.run.spec.bench.kind:  # here, so that whichever command ends the run stores it
            from dayfly.stacks.attempts import bench_result

            bench_result.store(record, state, receipt, reporter)
    return receipt


def remains(record: RunRecord) -> list[Leftover]:
    found: list[Leftover] = []
    with contextlib.suppress(DayflyError):  # the stack that holds them is a leftover anyway
        for request in requested_attempts(record):
            found += inventory_of(request).leftovers(request)
    return found


def close(record: RunRecord) -> None:
    """The last step. If a role or key cannot be removed, the run stays open so that this is tried again."""
    for request in requested_attempts(record):
        inventory_of(request).remove_free_resources(request)
    run_ids.close(record)
