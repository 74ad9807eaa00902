from pathlib import Path
from typing import TYPE_CHECKING

import click

from dayfly.cli.options import json_option, run_argument
from dayfly.cli.views import html_page

if TYPE_CHECKING:
    from dayfly.record.run_record import RunRecord


@click.command()
@run_argument
@html_page.html_option
@json_option
def status(record: "RunRecord", html: Path | None) -> int:
    """Print a run's receipt as it stands."""
    from dayfly.cli.views.advice import what_next
    from dayfly.cli.views.receipt import print_receipt
    from dayfly.plan.receipt import current_receipt
    from dayfly.record.formats import now

    receipt = current_receipt(record, now())
    if html:
        html_page.write_run_page(html, record, receipt)
    print_receipt(receipt, what_next(record, receipt))
    return 5 if receipt.leftovers else 0
