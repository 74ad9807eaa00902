import time
from typing import TYPE_CHECKING

import click

from dayfly.cli.billing import may_bill
from dayfly.cli.options import find_run, json_option, output_option, storage_option, unattended_option
from dayfly.errors import UsageError

if TYPE_CHECKING:
    from dayfly.record.run_record import RunRecord
    from dayfly.record.store import Store

_ROUND_SECONDS = 15


@click.command()
@click.argument("run", required=False)
@click.option("--all", "every", is_flag=True, help="Watch every open run instead of RUN.")
@click.option("--once", is_flag=True, help="Relaunch or tear down what is due, and return. For cron.")
@storage_option
@output_option
@unattended_option
@json_option
def watch(
    run: str | None, every: bool, once: bool, storage: str | None, output: str | None, allow_unattended: bool
) -> int:
    """Follow a run to its end, tear it down and print the receipt.

    Ctrl-C only detaches: the job goes on.
    """
    from dayfly.record import stores

    if every == bool(run):
        raise UsageError("`watch` takes either a run or --all", "`dayfly ls` lists the runs.")
    if run:
        with may_bill(f"dayfly destroy {run}"):
            return _watch_one(find_run(run, storage), output, once, allow_unattended)
    if output:
        raise UsageError("--output fetches the artifacts of one run", "Name the run instead of --all.")
    with may_bill("dayfly reap"):
        return _watch_all(stores.to_search(storage), once, allow_unattended)


def _watch_one(record: "RunRecord", output: str | None, once: bool, allow_unattended: bool) -> int:
    from dayfly.cli.launch import fetch_and_print_receipt
    from dayfly.cli.views.advice import what_next
    from dayfly.cli.views.progress import Live
    from dayfly.cli.views.receipt import print_receipt
    from dayfly.plan.receipt import exit_code
    from dayfly.record.formats import FINAL
    from dayfly.stacks.runs import signals
    from dayfly.stacks.runs.loop import Lifecycle

    with Live() as live:
        lifecycle = Lifecycle(record, live, allow_unattended=allow_unattended)
        with signals.set_on_signal(lifecycle.detach, record.run_id):
            receipt = lifecycle.step() if once else lifecycle.watch()
    if once and receipt.status not in FINAL:
        return fetch_and_print_receipt(record, receipt, None, 5 if receipt.leftovers else 0)
    if lifecycle.detach.is_set() and receipt.status not in FINAL:
        print_receipt(receipt, f"Detached; the job goes on. {what_next(record, receipt)}")
        return 130
    return fetch_and_print_receipt(record, receipt, output, exit_code(receipt))


def _watch_all(stores: list["Store"], once: bool, allow_unattended: bool) -> int:
    from dayfly.cli.views import show
    from dayfly.cli.views.receipt import print_runs
    from dayfly.record.formats import FINAL, Receipt
    from dayfly.stacks.commands.watch_all import step_all

    latest: dict[str, Receipt] = {}
    announced: list[str] = []
    while True:
        receipts, reached_all = step_all(stores, show.Notes(), allow_unattended)
        latest |= {receipt.record: receipt for receipt in receipts}
        unfinished = [f"{one.run_id} ({one.status})" for one in receipts if one.status not in FINAL]
        if once or (reached_all and not unfinished):
            break
        if unfinished and unfinished != announced:
            show.Notes().note(f"watching {', '.join(unfinished)}")
        announced = unfinished
        time.sleep(_ROUND_SECONDS)
    print_runs(list(latest.values()), "No open runs.")
    return 0 if reached_all and not any(receipt.leftovers for receipt in receipts) else 5
