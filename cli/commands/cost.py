from datetime import datetime
from decimal import Decimal

import click

from dayfly.cli.options import USD, csv_option, json_option, storage_option
from dayfly.cli.since import since_option
from dayfly.cli.terminal import waiting
from dayfly.cli.views import json_list


@click.command()
@click.option("--by", default="provider", metavar="GROUP", help="provider (default), gpu, day or tag:KEY.")
@since_option
@click.option("--storage-price", type=USD, help="What the store charges for a GB-month.")
@storage_option
@csv_option
@json_option
@json_list.without_gc()
def cost(
    by: str, since: datetime | None, storage_price: Decimal | None, storage: str | None, as_csv: bool
) -> None:
    """Show what runs have cost, and what the money went to."""
    from dayfly.cli.views import show
    from dayfly.cli.views.cost import print_report
    from dayfly.record import stores
    from dayfly.report.cost import showback
    from dayfly.report.cost.storage import kept, store_price
    from dayfly.stacks import history

    showback.grouping(by)
    searched = stores.to_search(storage)
    with waiting("reading the records"):
        found = history.read(searched, show.Notes(), measure=True)
    report = showback.showback([receipt for _, receipt in found.runs], by, since)
    prices = {one: store_price(one.location) if storage_price is None else storage_price for one in searched}
    stored = kept((receipt, prices[record.store]) for record, receipt in found.runs)
    billing = [receipt.run_id for _, receipt in found.runs if receipt.leftovers]
    print_report(report, stored, billing, found.skipped, as_csv)
