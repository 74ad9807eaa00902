import contextlib
from typing import TYPE_CHECKING

import click

from dayfly.cli.billing import may_bill
from dayfly.cli.options import find_run, json_option, storage_option
from dayfly.cli.terminal import waiting
from dayfly.errors import DayflyError, StoreError, UsageError

if TYPE_CHECKING:
    from dayfly.record.run_record import RunRecord


@click.command()
@click.argument("run")
@storage_option
@click.option("--discard", is_flag=True, help="Also delete a volume that was kept for its unsaved outputs.")
@click.option("--if-exists", is_flag=True, help="Succeed if the run was never opened. For CI.")
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)  # it never asks
@json_option
def destroy(run: str, storage: str | None, discard: bool, if_exists: bool) -> int:
    """Cancel a run, save what can be saved, and tear it down. Safe to repeat."""
    from dayfly.cli.views import show
    from dayfly.cli.views.advice import what_next
    from dayfly.cli.views.progress import Live
    from dayfly.cli.views.receipt import print_receipt
    from dayfly.record import stores
    from dayfly.stacks.runs import signals
    from dayfly.stacks.runs.loop import Lifecycle

    stores.configured(storage)  # a mistyped URL is no doubt about a machine
    with may_bill(f"dayfly destroy {run}"):
        try:
            record = _find(run, storage)
        except stores.NoSuchRunError as error:
            if not if_exists:
                raise
            show.answer(None, f"Nothing to destroy: {error.what}.")
            return 0
        with Live() as live:
            lifecycle = Lifecycle(record, live)
            with signals.set_on_signal(lifecycle.cancel, record.run_id):
                receipt = lifecycle.destroy(discard)
        advice = None
        with contextlib.suppress(DayflyError):  # it reads the record
            advice = what_next(record, receipt)
        print_receipt(receipt, advice)
    return 5 if receipt.leftovers else 0


def _find(run: str, storage: str | None) -> "RunRecord":
    """A run without a record, or whose store does not answer, is found by its machines' tags."""
    from dayfly.record import stores
    from dayfly.stacks.attempts import by_tags
    from dayfly.stacks.reporter import Clock, Reporter

    try:
        return find_run(run, storage)
    except (stores.NotARunError, stores.AmbiguousRunError):
        raise
    except (StoreError, UsageError):
        with waiting("looking for its machines"):
            for record in stores.possible_records(run, storage):
                found = by_tags.search(record, Clock(), Reporter())
                if found.machines or found.doubts:
                    return record
        raise
