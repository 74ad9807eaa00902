"""For `dayfly gpus`: which zones have each machine type, today's prices, and Google's advice on Spot VMs."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from decimal import Decimal

from dayfly.components.contract import LivePrices
from dayfly.components.failures import login_as_usage
from dayfly.components.gcp import advice, api, offers
from dayfly.components.gcp.advice import MAX_ADVISED, dollars
from dayfly.components.gcp.options import region_of
from dayfly.components.parallel import ParallelReads, abbreviated, failure_note
from dayfly.errors import ProviderError
from dayfly.market import catalog
from dayfly.market.cost import HOURS_A_MONTH
from dayfly.market.listing import Answer, Listing, Wanted, today
from dayfly.market.offer import Market

STOCK_SECONDS = 15
PRICES_SECONDS = 100
COMPUTE_ENGINE = "services/6F81-5844-456A"
LOCAL_SSD = "SSD backed Local Storage"
Rates = dict[tuple[str, str, Market], set[Decimal]]  # by part, region and market: USD an hour for one


class GcpPrices(LivePrices):
    def stock(self, wanted: Wanted) -> Answer:
        listed = [row for row in catalog_rows(wanted) if wanted.has_region(row.region)]
        if not listed:
            return Answer(())
        reads = ParallelReads(STOCK_SECONDS)
        project, zones = zones_for(listed, reads)
        sold_in = {
            row.key: [zone for zone in zones[row.instance_type] if region_of(zone) == row.region]
            for row in listed
        }
        spot = sorted((r for r in listed if r.market == "spot" and sold_in[r.key]), key=lambda r: r.usd_hour)
        advised = {label(row): row for row in spot[:MAX_ADVISED]}
        asked_prices = {name: reads.start(advice.price, project, row) for name, row in advised.items()}
        asked_scores = {name: reads.start(advice.score, project, row) for name, row in advised.items()}
        prices, unpriced = reads.results(asked_prices)
        scores, unscored = reads.results(asked_scores)

        rows = []
        for row in listed:
            name, here = label(row), sold_in[row.key]
            if price := prices.get(name):
                row = advice.repriced(row, price)
            signal = f"spot {scores[name]}/10" if name in scores else None
            row = replace(row, signal=signal, zones=tuple((zone, row.usd_hour) for zone in here))
            rows.append(replace(row, status="OFFERED" if here else "UNAVAILABLE"))
        notes = [*failure_note("the catalog's price for", unpriced), *failure_note("no score for", unscored)]
        if len(spot) > MAX_ADVISED and (prices or scores):
            notes.append(
                f"only the {MAX_ADVISED} cheapest spot offers have a score and today's price: name a `--gpu`"
            )
        return Answer(tuple(rows), tuple(notes))

    def prices(self, wanted: Wanted) -> Answer:
        """Cloud Billing prices the parts of a machine, so they are summed here."""
        listed = catalog.listings("gcp")
        regions = sorted(filter(wanted.has_region, {row.region for row in listed}))
        # Only markets that the catalog knows for a type: there are on-demand SKUs for machines not sold so.
        shapes = list({(row.instance_type, row.market): row for row in catalog_rows(wanted)}.values())
        if not shapes or not regions:
            return Answer(())
        reads = ParallelReads(PRICES_SECONDS)
        _, zones = zones_for(shapes, reads)
        rates = reads.result(reads.start(_rates))
        sold = [
            replace(shape, region=region)
            for shape in shapes
            for region in regions
            if region in map(region_of, zones[shape.instance_type])
        ]
        rows = [
            replace(row, usd_hour=price, as_of=today(), source="Cloud Billing Catalog API")
            for row in sold
            if (price := _machine_price(row, rates))
        ]
        if sold and not rows:
            raise ProviderError("Cloud Billing lacks a price for a part of each machine")
        unpriced = {row.key for row in sold} - {row.key for row in rows}
        old = [label(row) for row in listed if row.key in unpriced]
        notes = [f"old prices stay for {abbreviated(old)}: a part has no price, or two"] if old else []
        return Answer(tuple(rows), tuple(notes))


def catalog_rows(wanted: Wanted) -> list[Listing]:
    """The catalog's rows for the GPUs and markets that are wanted, in all regions."""
    rows = catalog.listings("gcp")
    return [row for row in rows if wanted.has_gpu(row.gpu, row.gpu_count) and wanted.has_market(row.market)]


def zones_for(rows: list[Listing], reads: ParallelReads) -> tuple[str, dict[str, list[str]]]:
    """The user's project, and the zones that it has for each machine type."""
    with login_as_usage():
        project = reads.result(reads.start(api.project, None))
        types = sorted({row.instance_type for row in rows})
        return project, reads.result(reads.start(offers.zones_of, project, types))


def label(row: Listing) -> str:
    return f"{row.market} {row.instance_type} in {row.region}"


@dataclass(frozen=True)
class Series:
    """What SKUs call the parts of a series' machines."""

    host: str | None  # None if the GPU's price covers all
    gpu: str
    ssd_gib_per_gpu: int = 0  # local disks that come with the machine, and are billed on top


SERIES = {
    "g2-standard": Series("G2", "Nvidia L4 GPU"),
    "g4-standard": Series("G4", "RTX 6000 96GB"),
    "a2-highgpu": Series("A2", "Nvidia Tesla A100 GPU"),
    "a2-megagpu": Series("A2", "Nvidia Tesla A100 GPU"),
    "a2-ultragpu": Series("A2", "Nvidia Tesla A100 80GB GPU", 375),
    "a3-highgpu": Series("A3", "Nvidia H100 80GB GPU", 750),
    "a3-megagpu": Series("A3Plus", "Nvidia H100 80GB Mega GPU", 750),
    "a3-ultragpu": Series("A3Ultra", "H200 141GB GPU", 1500),
    "a4-highgpu": Series(None, "A4 Nvidia B200 (1 gpu slice)"),
}
_SPELLINGS = {
    "Nvidia H100 80GB Plus GPU": "Nvidia H100 80GB Mega GPU",
    "Nvidia H100 Mega 80GB GPU": "Nvidia H100 80GB Mega GPU",
}
# The category cannot tell the market: Flex-start's SKUs, and some of Spot's, are filed as `OnDemand`.
_MARKETS: dict[str | None, Market] = {
    None: "on-demand",
    "Spot Preemptible": "spot",
    "DWS Defined Duration": "flex-start",
}
_MARKET = "|".join(filter(None, _MARKETS))
_DESCRIPTION = re.compile(rf"(?:({_MARKET}) )?(.+?)(?: attached to ({_MARKET}) VMs)?(?:(?: running)? in .+)?")
_HOURS = {"h": 1, "GiBy.h": 1, "GBy.h": 1, "GiBy.mo": HOURS_A_MONTH}


def _machine_price(row: Listing, rates: Rates) -> Decimal | None:
    series = SERIES.get(row.instance_type.rpartition("-")[0])
    if not (series and row.vcpus and row.memory_gib):
        return None
    parts = {series.gpu: row.gpu_count}
    if series.host:
        parts |= {f"{series.host} Core": row.vcpus, f"{series.host} Ram": row.memory_gib}
    if series.ssd_gib_per_gpu:
        parts[LOCAL_SSD] = series.ssd_gib_per_gpu * row.gpu_count
    total = Decimal(0)
    for part, count in parts.items():
        found = rates.get((part, row.region, row.market), set())
        if len(found) != 1:
            return None
        total += count * min(found)
    return round(total, 6)


def _rates() -> Rates:
    """The list cannot be filtered, and has some 30,000 SKUs."""
    rates: Rates = defaultdict(set)
    for page in api.pages("cloudbilling", f"{COMPUTE_ENGINE}/skus", currencyCode="USD"):
        for sku in page["skus"]:
            named = _DESCRIPTION.fullmatch(sku.get("description", ""))
            if named and "Calendar Mode" not in named[0] and (price := _hourly(sku)):
                part = _SPELLINGS.get(named[2], named[2]).replace(" Instance ", " ")
                for region in sku.get("serviceRegions", ()):
                    rates[part, region, _MARKETS[named[1] or named[3]]].add(price)
    return rates


def _hourly(sku: api.Json) -> Decimal | None:
    """None for a commitment, and for what is not sold by time at one rate."""
    if sku["category"].get("usageType") not in ("OnDemand", "Preemptible") or not sku.get("pricingInfo"):
        return None
    formula = sku["pricingInfo"][-1]["pricingExpression"]
    tiers, hours = formula.get("tieredRates", ()), _HOURS.get(formula.get("usageUnit"))
    if len(tiers) != 1 or not hours:
        return None
    price = dollars(tiers[0]["unitPrice"])
    return price / hours if price > 0 else None
