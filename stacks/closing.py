"""Finishing a run through its record and the inventories. None of this needs Pulumi or its lock."""

import contextlib

from dayfly.errors import DayflyError
from dayfly.plan.decide import Nothing, after_ends
from dayfly.plan.receipt import full_receipt, receipt_of
from dayfly.record import names, sizes
from dayfly.record.formats import FINAL, Leftover, Receipt
from dayfly.record.run_record import CANCEL, RECEIPT, SECRETS, RunRecord
from dayfly.stacks import tries
from dayfly.stacks.benching import results
from dayfly.stacks.reporter import Clock, Reporter


def cancel_if_unfinished(record: RunRecord, clock: Clock) -> None:
    state = record.state()
    if state.tries and state.tries[-1].end is None:
        finished = receipt_of(record, state, clock.now()).status in FINAL
    else:
        finished = isinstance(after_ends(state), Nothing)
    if not finished:
        record.stamp(CANCEL)


def sweep(record: RunRecord, clock: Clock, reporter: Reporter, discard: bool = False) -> Receipt:
    """Remove every machine of the run. If that ends it, delete its secrets and write the receipt."""
    newest_first = tries.asked_for(record)  # a helper must let go of the volume before that is deleted
    settled = [tries.settle(record, intent, clock, reporter, discard=discard) for intent in newest_first]
    state = record.state()
    receipt = full_receipt(record, state, clock.now(), [leftover for leftover in settled if leftover])
    if receipt.status in FINAL or state.cancelled:
        record.store.delete(record.key(SECRETS))
    if receipt.status in FINAL:
        if not receipt.attempts and not receipt.leftovers:  # nothing ran, so the uploads document nothing
            for folder in ("code", "inputs"):
                record.store.delete_under(record.key(folder))
        with contextlib.suppress(DayflyError):  # it is only about room in the store
            if not receipt.leftovers:
                sizes.tidy(record, state)
            receipt = receipt.model_copy(update={"stored_bytes": sizes.measure(record, state)})
        record.write(RECEIPT, receipt)
        if state.run.spec.bench.kind:  # here, so that whichever command ends the run stores it
            results.keep(record, state, receipt, reporter)
    return receipt


def remains(record: RunRecord) -> list[Leftover]:
    found: list[Leftover] = []
    with contextlib.suppress(DayflyError):  # the stack that holds them is a leftover anyway
        for intent in tries.asked_for(record):
            found += tries.inventory_of(intent).remains(intent)
    return found


def close(record: RunRecord) -> None:
    """After Pulumi's deletes. A role or key that cannot be removed keeps the run open, to be tried again."""
    for intent in tries.asked_for(record):
        tries.inventory_of(intent).tidy(intent)
    names.close(record)
