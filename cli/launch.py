"""Steps that several commands share: confirm a plan, launch it, fetch the artifacts, print the receipt."""

import contextlib
from pathlib import Path

import click

from dayfly.cli.billing import may_bill
from dayfly.cli.downloads import fetch_to
from dayfly.cli.github import step_outputs
from dayfly.cli.options import flags
from dayfly.cli.terminal import confirm, say_error, waiting
from dayfly.cli.views.advice import what_next
from dayfly.cli.views.plan import plan_text
from dayfly.cli.views.progress import Live
from dayfly.cli.views.receipt import print_receipt
from dayfly.errors import DayflyError
from dayfly.plan.receipt import exit_code
from dayfly.record.formats import FINAL, Receipt
from dayfly.record.run_record import RunRecord
from dayfly.stacks.prepare.plan import Plan
from dayfly.stacks.runs import signals, start
from dayfly.stacks.runs.loop import Lifecycle


def launch(
    plan: Plan,
    stack: str | None,
    replace: bool,
    allow_unattended: bool,
    yes: bool,
    follow: bool,
    output: str | None,
) -> int:
    with waiting("checking the credentials"):
        plan = plan.preflight(allow_unattended)
    click.echo(plan_text(plan), err=flags.json)
    confirm("Launch it?", yes)
    with contextlib.ExitStack() as rest, Live() as live:
        record = start.open_run(plan, stack, replace, live)
        rest.enter_context(may_bill(f"dayfly destroy {record.run_id}"))
        step_outputs.outputs({"run-id": record.run_id, "record": record.url})  # now, in case we are killed
        lifecycle = Lifecycle(record, live)
        lifecycle.detach_when_held()
        with signals.set_on_signal(lifecycle.cancel, record.run_id):
            receipt = lifecycle.watch() if follow else lifecycle.launch()
        if receipt.status not in (*FINAL, "held") and any(
            offer.market != "on-demand" for offer in plan.offers
        ):
            live.note(
                f"nothing relaunches this run after a reclaim unless `dayfly watch {record.run_id}` is "
                "running, or cron runs `dayfly watch --all --once`"
            )
    return conclude(record, receipt, output)


def conclude(record: RunRecord, receipt: Receipt, output: str | None) -> int:
    is_done = receipt.status in FINAL and not receipt.leftovers
    with contextlib.nullcontext() if is_done else may_bill(f"dayfly destroy {record.run_id}"):
        return fetch_and_print_receipt(record, receipt, output, exit_code(receipt))


def fetch_and_print_receipt(record: RunRecord, receipt: Receipt, output: str | None, code: int) -> int:
    """Returns `code`, or 1 if only the fetch failed. Call it after the teardown, which no fetch may delay."""
    advice = what_next(record, receipt)
    if output:
        try:
            fetch_to(record, Path(output))
        except (DayflyError, OSError) as error:
            say_error(error)
            code, advice = code or 1, f"The artifacts are in the store: dayfly fetch {record.run_id} DIR"
    elif receipt.artifacts and not advice:
        advice = f"Get the artifacts: dayfly fetch {record.run_id} DIR"
    print_receipt(receipt, advice)
    return code
