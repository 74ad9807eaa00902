"""Drives a run with a live display, then prints its receipt."""

import time
from pathlib import Path

from dayfly.cli import actions, receipt_view, show
from dayfly.cli.live import Live
from dayfly.cli.options import say_error
from dayfly.errors import DayflyError
from dayfly.plan.receipt import exit_code
from dayfly.record import artifacts
from dayfly.record.formats import FINAL, Receipt
from dayfly.record.run_record import RunRecord
from dayfly.record.store import Store
from dayfly.stacks import launching, signals, tending
from dayfly.stacks.lifecycle import Lifecycle
from dayfly.stacks.planning import Plan

_ROUND_SECONDS = 15
_LISTED_BACKUPS = 10


def launch(plan: Plan, stack: str | None, replace: bool, follow: bool, output: str | None) -> int:
    with Live() as live:
        record = launching.open_run(plan, stack, replace, live)
        actions.outputs({"run-id": record.run_id, "record": record.url})  # now, in case we are killed
        lifecycle = Lifecycle(record, live)
        with signals.setting(lifecycle.cancel, record.run_id):
            receipt = lifecycle.watch() if follow else lifecycle.launch()
        if receipt.status not in FINAL and any(offer.market != "on-demand" for offer in plan.offers):
            live.note(
                f"nothing relaunches this run after a reclaim unless `dayfly watch {record.run_id}` is "
                "running, or cron runs `dayfly watch --all --once`"
            )
    return conclude(record, receipt, output, exit_code(receipt))


def watch(record: RunRecord, output: str | None, once: bool) -> int:
    with Live() as live:
        lifecycle = Lifecycle(record, live)
        with signals.setting(lifecycle.detach, record.run_id):
            receipt = lifecycle.step() if once else lifecycle.watch()
    if once and receipt.status not in FINAL:
        return conclude(record, receipt, None, 5 if receipt.leftovers else 0)
    if lifecycle.detach.is_set() and receipt.status not in FINAL:
        receipt_view.receipt(receipt, f"Detached; the job goes on. {receipt_view.what_next(record, receipt)}")
        return 130
    return conclude(record, receipt, output, exit_code(receipt))


def watch_all(stores: list[Store], once: bool) -> int:
    latest: dict[str, Receipt] = {}
    told: list[str] = []
    while True:
        receipts, complete = tending.step_all(stores, show.Notes())
        latest |= {receipt.record: receipt for receipt in receipts}
        if once or (complete and all(receipt.status in FINAL for receipt in receipts)):
            break
        going = [f"{one.run_id} ({one.status})" for one in receipts if one.status not in FINAL]
        if going and going != told:
            show.Notes().note(f"watching {', '.join(going)}")
        told = going
        time.sleep(_ROUND_SECONDS)
    receipt_view.listing(list(latest.values()), "No open runs.")
    return 0 if complete and not any(receipt.leftovers for receipt in receipts) else 5


def destroy(record: RunRecord, discard: bool) -> int:
    with Live() as live:
        lifecycle = Lifecycle(record, live)
        with signals.setting(lifecycle.cancel, record.run_id):
            receipt = lifecycle.destroy(discard)
    receipt_view.receipt(receipt, receipt_view.what_next(record, receipt))
    return 5 if receipt.leftovers else 0


def fetch_to(
    record: RunRecord,
    folder: Path,
    checkpoints: bool = False,
    snapshot: int | None = None,
    overwrite: bool = False,
) -> list[Path]:
    kind = "checkpoints" if checkpoints else "artifacts"
    with Live() as live:
        live.busy(f"fetching the {kind}")
        done, notes = artifacts.download(
            record, folder, live.moved, checkpoints=checkpoints, snapshot=snapshot, overwrite=overwrite
        )
        notes += [
            f"a file that differed is kept as {path}" for path in sorted(done.backups)[:_LISTED_BACKUPS]
        ]
        if len(done.backups) > _LISTED_BACKUPS:
            notes.append(f"and so are {len(done.backups) - _LISTED_BACKUPS} more")
        for text in notes:
            live.note(text)
        count = show.counted(len(done.written), "file")
        live.note(
            f"fetched {count} to {folder}; SHA-256 verified" if done.written else f"the run has no {kind}"
        )
    return done.written


def conclude(record: RunRecord, receipt: Receipt, output: str | None, code: int) -> int:
    """Fetching comes after the teardown, so that it can never hold that up."""
    advice = receipt_view.what_next(record, receipt)
    if output:
        try:
            fetch_to(record, Path(output))
        except (DayflyError, OSError) as error:
            say_error(error)
            code, advice = code or 1, f"The artifacts are in the store: dayfly fetch {record.run_id} DIR"
    elif receipt.artifacts and not advice:
        advice = f"Get the artifacts: dayfly fetch {record.run_id} DIR"
    receipt_view.receipt(receipt, advice)
    return code
