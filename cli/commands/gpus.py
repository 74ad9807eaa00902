from decimal import Decimal
from typing import TYPE_CHECKING, get_args

import click

from dayfly.cli.options import HOURLY_USD, clash, csv_option, json_option, list_option
from dayfly.cli.terminal import waiting
from dayfly.errors import UsageError, suggest

if TYPE_CHECKING:
    from dayfly.market.listing import Wanted


@click.command()
@list_option("--provider", "NAME", "Only these providers.")
@list_option("--gpu", "GPU", "Only these GPUs, like H100, H100:8 or 24GB+.")
@list_option("--region", "REGION", "Only these regions.")
@click.option("--max-price", type=HOURLY_USD, help="The highest hourly price of a whole machine.")
@list_option("--market", "MARKET", "Only these markets: on-demand, spot or flex-start.")
@click.option("--live", is_flag=True, help="Ask the providers even without a filter.")
@click.option("--offline", is_flag=True, help="Use the catalog even with a filter.")
@click.option("--refresh", is_flag=True, help="Update your catalog from the providers, and show it.")
@click.option("--models", is_flag=True, help="List GPU models instead of prices.")
@json_option
@csv_option
def gpus(
    provider: list[str],
    gpu: list[str],
    region: list[str],
    max_price: Decimal | None,
    market: list[str],
    live: bool,
    offline: bool,
    refresh: bool,
    models: bool,
    as_csv: bool,
) -> None:
    """List GPU prices, cheapest first.

    Prices come from the catalog. With --provider, --gpu, --region or --max-price, it asks the providers for
    their current prices and stock instead.
    """
    from dayfly.cli.views import show
    from dayfly.cli.views.gpus import print_models, print_prices
    from dayfly.stacks.commands.gpus import catalog_prices, gpu_sellers, live_prices, refresh_catalog

    wanted = _wanted(gpu, region, market, max_price)
    if offline and (live or refresh):
        raise clash("--offline", "--live" if live else "--refresh")
    if models:
        if provider or region or max_price is not None or market or live or refresh:
            raise UsageError("--models shows no prices", "Of the filters, it takes only --gpu.")
        return print_models(wanted, as_csv)
    sellers, note = gpu_sellers(provider), show.Notes().note
    is_filtered = provider or gpu or region or max_price is not None
    with waiting("asking the providers"):
        if refresh:
            refresh_catalog(sellers, wanted, note)
        if live or (is_filtered and not offline and not refresh):
            prices = live_prices(sellers, wanted, cached=not refresh)
        else:
            prices = catalog_prices(sellers, wanted)
    print_prices(prices.listings, as_csv)
    for text in prices.notes:
        note(text)


def _wanted(gpus: list[str], regions: list[str], markets: list[str], price: Decimal | None) -> "Wanted":
    from dayfly.market.gpus import GpuRequest
    from dayfly.market.listing import Wanted
    from dayfly.market.offer import Market

    known = get_args(Market)
    for market in markets:
        if market.lower() not in known:
            raise UsageError(f"`{market}` is not a market", suggest(market, known), "--market")
    try:
        return Wanted(
            gpus=tuple(GpuRequest.parse(text) for text in gpus if ":" in text),
            models=tuple(GpuRequest.parse(text) for text in gpus if ":" not in text),
            regions=tuple(regions),
            markets=tuple(market for market in known if market in map(str.lower, markets)),
            max_usd_hour=price,
        )
    except ValueError as error:
        raise UsageError(str(error), where="--gpu") from None
