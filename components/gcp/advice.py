"""Google's advice on Spot VMs: today's price, and the chance of getting one."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

from dayfly.components.gcp import api
from dayfly.components.parallel import ParallelReads
from dayfly.errors import ProviderError
from dayfly.market.listing import Listing, today

MAX_ADVISED = 56  # this is every L4 machine in every region
SPOT = {"scheduling": {"provisioningModel": "SPOT"}}
_PLAN_SECONDS = 15


def at_todays_prices(project: str, rows: Sequence[Listing]) -> list[Listing]:
    """An old price would win against those that have risen, so it stays only for GPUs with no new one."""
    spot = sorted((row for row in rows if row.market == "spot"), key=lambda row: row.usd_hour)
    reads = ParallelReads(_PLAN_SECONDS)
    prices, _ = reads.results({row.key: reads.start(price, project, row) for row in spot[:MAX_ADVISED]})
    priced = {(row.gpu, row.gpu_count) for row in spot if row.key in prices}
    return [
        repriced(row, prices[row.key]) if row.key in prices else row
        for row in rows
        if row.key in prices or row.market != "spot" or (row.gpu, row.gpu_count) not in priced
    ]


def repriced(row: Listing, usd_hour: Decimal) -> Listing:
    return replace(row, usd_hour=usd_hour, as_of=today(), source="Compute Engine's capacity history")


def dollars(money: api.Json) -> Decimal:
    if money["currencyCode"] != "USD":
        raise ProviderError(f"Google gave a price in {money['currencyCode']}")
    return int(money.get("units", 0)) + Decimal(money.get("nanos", 0)) / 10**9


def _advice(project: str, row: Listing, method: str, question: api.Json) -> api.Json:
    return api.call("compute", "POST", f"projects/{project}/regions/{row.region}/advice/{method}", question)


def price(project: str, row: Listing) -> Decimal:
    """The whole machine's, and the same in each zone of the region."""
    question = {"types": ["PRICE"], "instanceProperties": SPOT | {"machineType": row.instance_type}}
    history = _advice(project, row, "capacityHistory", question).get("priceHistory", ())
    by_start = {datetime.fromisoformat(one["interval"]["startTime"]): one["listPrice"] for one in history}
    begun = [start for start in by_start if start <= datetime.now(UTC)]
    if not begun or (usd := dollars(by_start[max(begun)])) <= 0:
        raise ProviderError("Google has no price history")
    return usd


def score(project: str, row: Listing) -> int:
    question = {
        "size": 1,
        "instanceProperties": SPOT,
        "instanceFlexibilityPolicy": {"instanceSelections": {"one": {"machineTypes": [row.instance_type]}}},
        "distributionPolicy": {"targetShape": "ANY_SINGLE_ZONE"},
    }
    advice = _advice(project, row, "capacity", question).get("recommendations")
    if not advice:
        raise ProviderError("Google has no advice")
    return round(10 * max(float(one["scores"]["obtainability"]) for one in advice))
