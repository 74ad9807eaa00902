"""Where EC2 sells each type, today's prices, and the odds of a spot request."""

import contextlib
import json
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from dayfly.components.aws import api, volume
from dayfly.components.contract import LivePrices
from dayfly.components.parallel import ParallelReads, abbreviated, failure_note
from dayfly.errors import ProviderError, UsageError
from dayfly.market import catalog, live_cache
from dayfly.market.listing import Answer, Listing, Wanted, today
from dayfly.spec.aws_login import AwsLogin
from dayfly.spec.model import JobSpec

REGIONS = sorted(volume.USD_GB_MONTH)
STOCK_SECONDS = 15
MAX_SCORED = 6
Zones = dict[str, set[str]]  # by instance type
SpotPrices = dict[str, dict[str, Decimal]]  # by instance type and zone
PRICES_SECONDS = 100
# Each type has dozens of products: other systems, licences, dedicated hosts, reservations, Capacity Blocks.
PLAIN_LINUX = {
    "instanceFamily": "GPU instance",
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "licenseModel": "No License required",
    "tenancy": "Shared",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}


class AwsPrices(LivePrices):
    def stock(self, wanted: Wanted) -> Answer:
        shapes, regions = scope(wanted)
        if not shapes or not regions:
            return Answer(())
        reads, types, with_spot = ParallelReads(STOCK_SECONDS), list(shapes), wanted.has_market("spot")
        reads.result(reads.start(api.account))
        pools = _pools(wanted) if with_spot else {}
        at = {name: api.Region(name, None) for name in regions}
        asked_zones = {region: reads.start(zones_in, at[region], types) for region in regions}
        asked_spot = {region: reads.start(spot_in, at[region], types) for region in regions if with_spot}
        asked_scores = {name: reads.start(_scores, pools[name]) for name in list(pools)[:MAX_SCORED]}
        zones, silent = reads.results(asked_zones)
        if not zones:
            raise silent[regions[0]]
        spot, unpriced = reads.results(asked_spot)
        scores, unscored = reads.results(asked_scores)

        listed = [r for r in catalog.listings("aws") if r.instance_type in shapes and r.region in regions]
        rows = {row.key: _with_status(row, zones, spot) for row in listed if wanted.has_market(row.market)}
        known = set(rows)
        for region in zones.keys() & spot.keys():
            for row in spot_rows(shapes, region, zones[region], spot[region]):
                rows[row.key] = replace(row, status="OFFERED")
        for key, row in rows.items():
            score = scores.get(_pool(row), {}).get(row.region)
            if score and (row.market, row.status) == ("spot", "OFFERED"):
                rows[key] = replace(row, signal=f"spot {score}/10")
        unpriced = {region: why for region, why in unpriced.items() if region in zones}
        notes = [
            *failure_note("only the catalog for", silent),
            *failure_note("the catalog's spot prices for", unpriced),
            *failure_note("no spot score for", unscored),
            *_caveats(pools, scored=list(scores)),
        ]
        sold = {(name, region) for region, by_type in zones.items() for name in by_type}
        hidden = sold - {(row.instance_type, row.region) for row in rows.values()}
        is_new = any(wanted.accepts(row) for key, row in rows.items() if key not in known)
        if is_new or (hidden and wanted.has_market("on-demand")):
            notes.append("EC2 sells more than the catalog has: `dayfly gpus --refresh` lets jobs use it")
        return Answer(tuple(rows.values()), tuple(notes))

    def prices(self, wanted: Wanted) -> Answer:
        """On-demand prices come from the Price List API, and spot prices from EC2."""
        answer = _todays_prices(wanted, None, PRICES_SECONDS)
        rows = (replace(row, zones=()) for row in answer.listings if row.status != "UNAVAILABLE")
        return Answer(tuple(rows), answer.notes)


def planning_rows(spec: JobSpec, login: AwsLogin | None, offline: bool) -> list[Listing]:
    """The catalog, with today's prices for this job wherever the user's login can get them."""
    rows = {row.key: row for row in catalog.listings("aws")}
    wanted = Wanted(gpus=tuple(spec.gpu_requests), regions=spec.regions)
    if not offline and (login or api.has_credentials()):
        with contextlib.suppress(ProviderError, UsageError):  # the offers then show the catalog's dates
            answer = live_cache.recent(_todays_prices, wanted, login, STOCK_SECONDS)
            rows |= {row.key: row for row in answer.listings}
    for row in [row for row in rows.values() if row.market == "on-demand" and wanted.accepts(row)]:
        # Where no spot price is known, the on-demand price is its upper bound.
        bound = replace(row, market="spot", as_of=None)
        rows.setdefault(bound.key, bound)
    return [row for row in rows.values() if row.status != "UNAVAILABLE"]


def _todays_prices(wanted: Wanted, login: AwsLogin | None, seconds: float) -> Answer:
    """What EC2 says that it does not sell has a row that is `UNAVAILABLE`."""
    shapes, regions = scope(wanted)
    if not shapes or not regions:
        return Answer(())
    reads, types = ParallelReads(seconds), list(shapes)
    reads.result(reads.start(api.account, api.Region(api.default_region(), login)))
    at = {name: api.Region(name, login) for name in regions}
    asked_zones = {r: reads.start(zones_in, at[r], types) for r in regions}
    asked_spot = {r: reads.start(spot_in, at[r], types) for r in regions if wanted.has_market("spot")}
    asked_list = {r: reads.start(_on_demand_in, at[r]) for r in regions if wanted.has_market("on-demand")}
    zones, silent = reads.results(asked_zones)
    spot, no_spot = reads.results({r: asked for r, asked in asked_spot.items() if r in zones})
    on_demand, no_list = reads.results({r: asked for r, asked in asked_list.items() if r in zones})
    errors = [*silent.values(), *no_list.values(), *no_spot.values()]
    if errors and not spot and not on_demand:
        raise errors[0]

    rows: list[Listing] = []
    for region, sold in zones.items():
        priced = {row.instance_type: row for row in spot_rows(shapes, region, sold, spot.get(region, {}))}
        rows += priced.values()
        for name, shape in shapes.items():
            row = replace(shape, region=region, market="on-demand")
            if name not in sold:  # the Price List also has types that cannot launch
                rows.append(replace(row, status="UNAVAILABLE"))
            elif usd := on_demand.get(region, {}).get(name):
                rows.append(replace(row, usd_hour=usd, as_of=today(), source="AWS Price List API"))
            if region in spot and name not in priced:
                rows.append(replace(row, market="spot", status="UNAVAILABLE"))
    notes = (
        *failure_note("old prices stay for", silent),
        *failure_note("old on-demand prices stay for", no_list),
        *failure_note("old spot prices stay for", no_spot),
    )
    return Answer(tuple(rows), notes)


def scope(wanted: Wanted) -> tuple[dict[str, Listing], list[str]]:
    """One row for each instance type that is wanted, and the regions to ask."""
    rows = [row for row in catalog.listings("aws") if wanted.has_gpu(row.gpu, row.gpu_count)]
    return {row.instance_type: row for row in rows}, list(filter(wanted.has_region, REGIONS))


def zones_in(region: api.Region, types: list[str]) -> Zones:
    wanted = [{"Name": "instance-type", "Values": types}]
    answer = api.call(
        "ec2", region, "describe_instance_type_offerings", LocationType="availability-zone", Filters=wanted
    )
    found: Zones = {}
    for one in answer["InstanceTypeOfferings"]:
        if one["Location"][:-1] == region.name:  # a Local Zone has prices of its own
            found.setdefault(one["InstanceType"], set()).add(one["Location"])
    return found


def spot_in(region: api.Region, types: list[str], at: datetime | None = None) -> SpotPrices:
    """The prices now, or those that were in force at an earlier time."""
    answer = api.call(
        "ec2",
        region,
        "describe_spot_price_history",
        # The answer includes the price in force at the start, which our clock must not put in the future.
        StartTime=at or datetime.now(UTC) - timedelta(minutes=15),
        ProductDescriptions=["Linux/UNIX"],
        Filters=[{"Name": "instance-type", "Values": types}],
    )
    found: SpotPrices = {}
    for change in sorted(answer["SpotPriceHistory"], key=lambda change: change["Timestamp"]):
        if not 0 < (price := Decimal(change["SpotPrice"])) < Decimal("Infinity"):
            raise ValueError(f"a spot price of {price}")
        if at is None or change["Timestamp"] <= at:
            found.setdefault(change["InstanceType"], {})[change["AvailabilityZone"]] = price
    return found


def spot_rows(shapes: dict[str, Listing], region: str, zones: Zones, spot: SpotPrices) -> Iterator[Listing]:
    """EC2 picks the zone, so a region's price is the upper median of its zones, as in the shipped catalog."""
    for name, shape in shapes.items():
        by_zone = {zone: usd for zone, usd in spot.get(name, {}).items() if zone in zones.get(name, ())}
        if by_zone:
            yield replace(
                shape,
                region=region,
                market="spot",
                usd_hour=statistics.median_high(by_zone.values()),
                zones=tuple(sorted(by_zone.items())),
                as_of=today(),
                source="EC2 spot price history",
            )


def _with_status(row: Listing, zones: dict[str, Zones], spot: dict[str, SpotPrices]) -> Listing:
    """A spot row stays unavailable unless a price of today replaces it."""
    if row.region not in zones:
        return row
    sold_in = zones[row.region].get(row.instance_type)
    if not sold_in or (row.market == "spot" and row.region in spot):
        return replace(row, status="UNAVAILABLE")
    return replace(row, status="OFFERED", zones=tuple((zone, row.usd_hour) for zone in sorted(sold_in)))


def _pool(row: Listing) -> str:
    return f"{row.gpu}:{row.gpu_count}"


def _pools(wanted: Wanted) -> dict[str, list[str]]:
    """The types that a job for these GPUs would try. The smallest and cheapest machines come first."""
    pools = defaultdict(set)
    for row in sorted(catalog.listings("aws"), key=lambda row: (row.gpu_count, row.usd_hour)):
        if wanted.has_gpu(row.gpu, row.gpu_count):
            pools[_pool(row)].add(row.instance_type)
    return {name: sorted(types) for name, types in pools.items()}


def _scores(types: list[str]) -> dict[str, int]:
    """AWS allows few different requests a day but any number of repeats, so this one uses no filter."""
    question = {"InstanceTypes": types, "TargetCapacity": 1, "RegionNames": REGIONS}
    answer = api.call("ec2", api.default_region(), "get_spot_placement_scores", **question)
    return {one["Region"]: one["Score"] for one in answer["SpotPlacementScores"]}


def _caveats(pools: dict[str, list[str]], scored: list[str]) -> Iterator[str]:
    if narrow := [name for name in scored if len(pools[name]) < 3]:
        names = abbreviated(narrow)
        yield f"spot scores for {names} run low, as AWS marks down a choice of under three types"
    if scored and len(pools) > MAX_SCORED:
        yield f"AWS rations spot scores, so only {MAX_SCORED} kinds of machine have one: name a `--gpu`"


def _on_demand_in(region: api.Region) -> dict[str, Decimal]:
    """By instance type. One with no price, or with two, is left out."""
    terms = PLAIN_LINUX | {"regionCode": region.name}
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()]
    price_list = replace(region, name="us-east-1")
    answer = api.call("pricing", price_list, "get_products", ServiceCode="AmazonEC2", Filters=filters)
    found = defaultdict(set)
    for product in map(json.loads, answer["PriceList"]):
        for term in product["terms"].get("OnDemand", {}).values():
            for rate in term["priceDimensions"].values():
                price = Decimal(rate["pricePerUnit"]["USD"])
                if rate["unit"] == "Hrs" and price.is_finite() and price > 0:
                    found[product["product"]["attributes"]["instanceType"]].add(price)
    return {name: rates.pop() for name, rates in found.items() if len(rates) == 1}
