"""Tearing a run down through its record and the inventories. None of this needs Pulumi or its lock."""

import contextlib
from collections.abc import Sequence
from datetime import timedelta

from dayfly.errors import DayflyError, RecordError, StillBillingError
from dayfly.plan.decide import Nothing, after_ends
from dayfly.plan.receipt import full_receipt, receipt_of
from dayfly.record import launches, run_ids, sizes
from dayfly.record.formats import FINAL, AttemptRequest, Leftover, Receipt
from dayfly.record.run_record import (
    CANCEL,
    INPUTS,
    RECEIPT,
    RUN,
    SECRETS,
    NewerFormatError,
    RunRecord,
    RunState,
)
from dayfly.stacks.attempts import by_tags, notify
from dayfly.stacks.attempts.end import end_attempt
from dayfly.stacks.attempts.inventory import inventory_of, requested_attempts
from dayfly.stacks.reporter import Clock, Reporter

_HEARTBEAT_GAP = timedelta(seconds=5)  # a machine's last sign of life can be this long before its end


def cancel_if_unfinished(record: RunRecord, clock: Clock) -> None:
    state = record.state()
    if state.attempts and state.attempts[-1].end is None:
        finished = receipt_of(record, state, clock.now()).status in FINAL
    else:
        finished = isinstance(after_ends(state), Nothing)
    if not finished:
        record.stamp(CANCEL)


def remove_all_machines(
    record: RunRecord,
    clock: Clock,
    reporter: Reporter,
    discard: bool = False,
    key: notify.KeySource | None = None,
) -> Receipt:
    """Removes every machine of the run. If the run is over, deletes its secrets and writes the receipt.

    It then posts the outcome, if no machine has. With `key`, it needs no variable for that.
    """
    newest_first = requested_attempts(record)  # a recovery machine goes before the volume that it reads
    settled = [end_attempt(record, request, clock, reporter, discard=discard) for request in newest_first]
    state = record.state()
    receipt = full_receipt(record, state, clock.now(), [leftover for leftover in settled if leftover])
    _abort_uploads(record, state, receipt, reporter)
    if receipt.status not in FINAL and state.cancelled:
        record.store.delete(record.key(SECRETS))
    if receipt.status in FINAL:
        post = notify.prepare_post(record, state, receipt, reporter, key)
        record.store.delete(record.key(SECRETS))
        if not (receipt.attempts or receipt.leftovers or record.has(INPUTS)):  # half an upload is of no use
            for folder in ("code", "inputs"):
                record.store.delete_under(record.key(folder))
        with contextlib.suppress(DayflyError):  # this only frees and measures storage
            if not receipt.leftovers:
                sizes.delete_unused(record, state)
            receipt = receipt.model_copy(update={"stored_bytes": sizes.measure(record, state)})
        record.write(RECEIPT, receipt)
        post()
        if state.run.spec.bench.kind:  # here, so that whichever command ends the run stores it
            from dayfly.stacks.attempts import bench_result

            bench_result.store(record, state, receipt, reporter)
    return receipt


def _abort_uploads(record: RunRecord, state: RunState, receipt: Receipt, reporter: Reporter) -> None:
    """Until the run is done, a later attempt, a recovery machine or `recover --from` may be uploading."""
    try:
        found = record.store.unfinished_uploads(record.key(""))
        if receipt.leftovers or receipt.status not in FINAL:
            ends = {one.request.attempt_id: one.end.ended_at for one in state.attempts if one.end}
            found = [
                upload
                for upload in found
                for attempt_id, ended_at in ends.items()
                if upload.key.startswith(f"{record.key(f'attempts/{attempt_id}')}/")
                and upload.started_at <= ended_at + _HEARTBEAT_GAP
            ]
            if len(record.requests()) > len(state.attempts):  # a recovery writes to the kept attempt's folder
                return
        record.store.abort_uploads(found)
    except DayflyError as error:
        reporter.note(f"{error.what}; the parts of a killed upload may bill until a lifecycle rule ends them")


def remove_by_tags(
    record: RunRecord,
    clock: Clock,
    reporter: Reporter,
    discard: bool = False,
    known: Sequence[AttemptRequest] = (),
) -> tuple[list[Leftover], bool]:
    """For a run whose usual teardown has failed. Returns what is left, and whether its record is now usable.

    If nothing is left of a run whose record is beyond repair, the run is closed.
    """
    found = by_tags.search(record, clock, reporter, known)
    leftovers = by_tags.remove(record, found, clock, reporter, discard)
    if not all(leftover.kept for leftover in leftovers):
        return leftovers, False
    try:
        with contextlib.suppress(RecordError):
            launches.repair(record)
            launches.require_every_request(record, len(record.requests()))
            if record.has(RUN) and record.state():
                return leftovers, True
        if found.machines or run_ids.is_open(record):
            record.store.delete(record.key(SECRETS))
            record.stamp(CANCEL)
            if not (leftovers or _is_newer(record)):
                run_ids.close(record)
    except StillBillingError:
        raise
    except DayflyError as error:  # a watcher elsewhere may yet launch another machine
        leftovers.append(Leftover(provider="storage", kind="record", id=record.url, why=error.what))
    return leftovers, False


def _is_newer(record: RunRecord) -> bool:
    """If so, the release that wrote the record can still write its receipt."""
    try:
        launches.require_intact(record)
    except RecordError as error:
        return isinstance(error, NewerFormatError)
    return False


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
