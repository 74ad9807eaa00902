"""Vast's free hosts, for `dayfly gpus`: those that a job with the default options would rent."""

from collections import defaultdict
from dataclasses import replace

from dayfly.components.contract import LivePrices
from dayfly.components.failures import login_as_usage
from dayfly.components.vast import search
from dayfly.components.vast.options import MARKETS, NAME, VastOptions
from dayfly.components.vast.search import Query
from dayfly.components.vast.wire import Ask
from dayfly.market.listing import Answer, Listing, Wanted, today
from dayfly.market.offer import Market
from dayfly.spec.model import Limits

ROWS = 200  # a search has no pages, and each row counts against a daily quota
_DISK_GB = 40


class VastPrices(LivePrices):
    def stock(self, wanted: Wanted) -> Answer:
        """A listing is the cheapest of the asks for one shape in one country, and counts them."""
        countries = search.countries(wanted.regions)
        if wanted.regions and not countries:
            return Answer((), ("its regions are two-letter country codes, like `US`",))
        options = VastOptions()
        filters = [one.query for one in search.filters(options, _DISK_GB, Limits().duration)]
        filters += [{"geolocation": {"in": countries}}] if countries else []
        classes: dict[tuple[object, ...], dict[int, Listing]] = defaultdict(dict)
        cut = False
        for market in filter(wanted.has_market, MARKETS):
            for shape in _shapes(wanted):
                with login_as_usage():
                    found = search.cheapest_asks([shape, *filters], market, _DISK_GB, ROWS)
                cut |= len(found) >= ROWS
                for ask in found:
                    if (row := _listing(ask, market, options)) and wanted.accepts(row):
                        classes[row.gpu, row.key][ask.id] = row
        rows = tuple(
            replace(min(same.values(), key=lambda row: row.usd_hour), signal=f"qty {len(same)}")
            for same in classes.values()
        )
        if cut:
            return Answer(rows, (f"a search reads only the {ROWS} cheapest hosts; narrow it with --gpu",))
        return Answer(rows, () if rows else ("no verified host that fits is free now",))


def _shapes(wanted: Wanted) -> list[Query]:
    """One search for each count that is named, and one for the GPUs of any count."""
    shapes = []
    for count in sorted({request.count for request in wanted.gpus}):
        if gpus := [gpu for gpu in search.NAMES if any(one.accepts(gpu, count) for one in wanted.gpus)]:
            shapes.append(search.gpu_query(gpus, count))
    if wanted.models or not wanted.gpus:
        any_count = replace(wanted, gpus=())
        if gpus := [gpu for gpu in search.NAMES if any_count.has_gpu(gpu, 1)]:
            shapes.append({**search.gpu_query(gpus, 1), "num_gpus": {"gte": 1}})
    return shapes


def _listing(ask: Ask, market: Market, options: VastOptions) -> Listing | None:
    gpu, country = search.gpu_of(ask), search.country_of(ask.geolocation)
    if not gpu or not country:
        return None
    return Listing(
        provider=NAME,
        instance_type=ask.gpu_name,
        gpu=gpu,
        gpu_count=ask.num_gpus,
        vcpus=None,
        memory_gib=None,
        region=country,
        market=market,
        usd_hour=search.rates(ask, market, _DISK_GB, options.bid_margin)["compute"],
        as_of=today(),
        source="POST /api/v0/bundles/",
        status="AVAILABLE",
    )
