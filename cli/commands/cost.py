import contextlib
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import click

from dayfly.cli.options import USD, csv_option, json_option, storage_option
from dayfly.cli.terminal import waiting
from dayfly.cli.views import json_list
from dayfly.errors import UsageError


@click.command()
@click.option("--by", default="provider", metavar="GROUP", help="provider (default), gpu, day or tag:KEY.")
@click.option("--since", metavar="WHEN", help="A date or time, in UTC, or a duration like 7d.")
@click.option("--storage-price", type=USD, help="What the store charges for a GB-month.")
@storage_option
@csv_option
@json_option
@json_list.without_gc()
def cost(
    by: str, since: str | None, storage_price: Decimal | None, storage: str | None, as_csv: bool
) -> None:
    """Show what runs have cost, and what the money went to."""
    from dayfly.cli.views import show
    from dayfly.cli.views.cost import print_report
    from dayfly.record import stores
    from dayfly.report.cost import showback
    from dayfly.report.cost.storage import kept, store_price
    from dayfly.stacks import history

    showback.grouping(by)
    start = None if since is None else _parse_since(since)
    searched = stores.to_search(storage)
    with waiting("reading the records"):
        found = history.read(searched, show.Notes(), measure=True)
    report = showback.showback([receipt for _, receipt in found.runs], by, start)
    prices = {one: store_price(one.location) if storage_price is None else storage_price for one in searched}
    stored = kept((receipt, prices[record.store]) for record, receipt in found.runs)
    billing = [receipt.run_id for _, receipt in found.runs if receipt.leftovers]
    print_report(report, stored, billing, found.skipped, as_csv)


def _parse_since(text: str) -> datetime:
    from dayfly.record.formats import now
    from dayfly.spec.units import parse_duration

    with contextlib.suppress(ValueError):
        return now() - timedelta(seconds=parse_duration(text))
    with contextlib.suppress(ValueError, OverflowError):
        at = datetime.fromisoformat(text).replace(microsecond=0)
        return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
    hint = "Write it like `2026-03-01`, `2026-03-01T08:00` or `7d` (up to `366d`)."
    raise UsageError(f"`--since {text}` is not a date or a duration", hint)
