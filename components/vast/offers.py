"""Live offers. An ask is gone in seconds, and a run may want a machine again hours later, so an offer is a
class of asks: one kind of GPU, in one country, under a price. The ask is picked at the create."""

from collections import defaultdict
from collections.abc import Collection
from decimal import Decimal

from dayfly.components import container, pricing
from dayfly.components.failures import NoLogin
from dayfly.components.model import JobRequest
from dayfly.components.vast import search
from dayfly.components.vast.options import MARKETS, NAME, VastOptions
from dayfly.components.vast.search import Filter, Query
from dayfly.components.vast.wire import Ask
from dayfly.errors import NoOfferError, UnpricedError, UsageError
from dayfly.market.gpus import GpuRequest
from dayfly.market.listing import today
from dayfly.market.offer import Market, Offer

_ROWS = 40
_SPREAD = Decimal("1.1")  # the quote also covers the asks just behind the cheapest, which may be taken


def offers(job: JobRequest[VastOptions]) -> list[Offer]:
    try:
        return _offers(container.with_cuda(job))
    except NoLogin as error:
        raise UsageError(f"Vast's prices are live, and need a key: {error.what}", error.hint) from None


def _offers(job: JobRequest[VastOptions]) -> list[Offer]:
    spec, disk_gb, too_old = job.spec, container.disk_gb(job), container.too_old(job)
    requests = [request for request in spec.gpu_requests if _gpus(request, too_old)]
    if not requests:
        hint = f"It has {', '.join(search.NAMES)}."
        raise NoOfferError(f"vast does not sell {' or '.join(spec.gpu)}", hint)
    if spec.regions and not search.countries(spec.regions):
        hint = "Its regions are two-letter country codes, like `US` or `DE`."
        raise NoOfferError(f"vast has no region {' or '.join(spec.regions)}", hint)
    if job.offline:
        raise UnpricedError(NAME, "Vast's prices are live, and dayfly ships none")
    filters = search.filters(job.options, disk_gb, spec.limits.duration, spec.regions)
    searches = [(request, market) for request in requests for market in spec.markets if market in MARKETS]
    if not (found := on_sale(job, searches, filters, disk_gb, too_old)):
        if needed := job.memory_gb(searches[0][0].count):
            filters.append(Filter(search.memory_query(needed), f"has {needed} GB of memory", "Try later."))
        raise _why_none(*searches[0], filters, disk_gb, too_old)
    return found


def on_sale(
    job: JobRequest[VastOptions],
    searches: list[tuple[GpuRequest, Market]],
    filters: list[Filter],
    disk_gb: int,
    too_old: Collection[str] = (),
) -> list[Offer]:
    classes: dict[tuple[str, str, int, str, Market], list[Ask]] = defaultdict(list)
    countries = search.countries(job.spec.regions)
    for request, market in searches:
        queries = [_query(request, too_old), *(one.query for one in filters)]
        queries.append(search.memory_query(job.memory_gb(request.count)))
        for ask in search.cheapest_asks(queries, market, disk_gb, _ROWS):
            gpu, country = search.gpu_of(ask), search.country_of(ask.geolocation)
            allowed = country in countries if countries else bool(country)
            if gpu and request.accepts(gpu, ask.num_gpus) and allowed:
                classes[gpu, ask.gpu_name, ask.num_gpus, country, market].append(ask)
    return [_offer(job, gpu, market, disk_gb, found) for (gpu, _, _, _, market), found in classes.items()]


def _offer(job: JobRequest[VastOptions], gpu: str, market: Market, disk_gb: int, found: list[Ask]) -> Offer:
    priced = [search.rates(ask, market, disk_gb, job.options.bid_margin) for ask in found]
    cheapest = min(priced, key=search.total)
    near = [r for r in priced if search.total(r) <= search.total(cheapest) * _SPREAD]
    allowed = [r for r in near if job.spec.allows_price(search.total(r))]
    download = search.rounded(max(ask.inet_down_cost for ask in found))
    return Offer(
        provider=NAME,
        region=search.country_of(found[0].geolocation),
        instance_type=found[0].gpu_name,
        market=market,
        gpu=gpu,
        gpu_count=found[0].num_gpus,
        disk_gb=disk_gb,
        rates=max(allowed, key=search.total, default=cheapest),
        egress_usd_gb=search.rounded(max(ask.inet_up_cost for ask in found)),
        ingress_usd_gb=download,
        price_date=today(),
        staging_usd=pricing.staging_usd(job, lambda _: download),
    )


def _why_none(
    request: GpuRequest, market: Market, filters: list[Filter], disk_gb: int, too_old: Collection[str]
) -> NoOfferError:
    """Adds the filters one at a time, to see which is the first to leave nothing."""
    queries = [_query(request, too_old)]
    if search.cheapest_asks(queries, market, disk_gb, 1):
        for one in filters:
            queries.append(one.query)
            if not search.cheapest_asks(queries, market, disk_gb, 1):
                what = f"vast has {market} {request}, but no host that otherwise fits {one.description}"
                return NoOfferError(what, one.remedy)
    hint = "Try again later, or give `gpu` more choices, like `24GB+`."
    return NoOfferError(f"no verified host on vast has {market} {request} free right now", hint)


def _gpus(request: GpuRequest, too_old: Collection[str]) -> list[str]:
    return [gpu for gpu in search.NAMES if request.accepts(gpu, request.count) and gpu not in too_old]


def _query(request: GpuRequest, too_old: Collection[str]) -> Query:
    return search.gpu_query(_gpus(request, too_old), request.count)
