"""GPU prices and the GPU table, as text, JSON or CSV."""

from collections.abc import Sequence
from decimal import Decimal

from dayfly.cli.options import flags
from dayfly.cli.terminal import say
from dayfly.cli.views import show
from dayfly.market import freshness
from dayfly.market.cost import format_range, format_usd, usd
from dayfly.market.gpus import GPUS
from dayfly.market.listing import Listing, Wanted

_GPU_FIELDS = ("gpu", "vram_gb", "vendor", "architecture", "bf16_tflops")
_FIELDS = (
    *("provider", "instance_type", "gpu_count", *_GPU_FIELDS, "vcpus", "memory_gib", "region", "market"),
    *("hourly_usd", "gpu_hourly_usd", "status", "signal", "zones", "price_date", "stale", "source"),
)


def print_prices(listings: list[Listing], as_csv: bool) -> None:
    if flags.json or as_csv:
        _export(_FIELDS, [_described(row) for row in listings], as_csv)
    elif listings:
        say(_text(listings))


def _export(fields: Sequence[str], rows: list[dict[str, object]], as_csv: bool) -> None:
    if as_csv:
        show.write_csv(fields, ([_flat(row[name]) for name in fields] for row in rows))
    else:
        show.document([{name: row[name] for name in fields} for row in rows])


def _flat(value: object) -> object:
    return " ".join(f"{key}={text}" for key, text in value.items()) if isinstance(value, dict) else value


def _zones(row: Listing) -> str:
    prices = sorted({usd(price) for _, price in row.zones})
    spread = f", {format_range((prices[0], prices[-1]), ' to ')}" if len(prices) > 1 else ""
    return f"{len(row.zones)}{spread}" if row.zones else "-"


def _price(amount: Decimal) -> str:
    """Padded, so that a column's points line up."""
    whole, _, fraction = format_usd(usd(amount)).partition(".")
    return f"{whole:>3}.{fraction}"


def _is_stale(row: Listing) -> bool:
    return freshness.flag(row.as_of) is not None


def _described(row: Listing) -> dict[str, object]:
    return {
        **vars(row),
        **vars(GPUS[row.gpu]),
        "region": row.region or None,
        "hourly_usd": str(usd(row.usd_hour)),
        "gpu_hourly_usd": str(usd(row.usd_gpu_hour)),
        "zones": {zone: str(usd(price)) for zone, price in row.zones},
        "price_date": row.as_of,
        "stale": _is_stale(row),
    }


def _text(rows: list[Listing]) -> str:
    columns = {
        "PROVIDER": [row.provider for row in rows],
        "TYPE": [row.instance_type for row in rows],
        "GPU": [row.gpu for row in rows],
        "COUNT": [str(row.gpu_count) for row in rows],
        "VRAM": [f"{GPUS[row.gpu].vram_gb}GB" for row in rows],
        "REGION": [row.region or "-" for row in rows],
        "MARKET": [row.market for row in rows],
        "$/HOUR": [_price(row.usd_hour) for row in rows],
        "$/GPU-HOUR": [_price(row.usd_gpu_hour) for row in rows],
    }
    if any(row.status for row in rows):
        columns["STATUS"] = [row.status or "-" for row in rows]
        columns["SIGNAL"] = [row.signal or "-" for row in rows]
    if any(row.zones for row in rows):
        columns["ZONES"] = [_zones(row) for row in rows]
    columns["PRICED"] = [f"{row.as_of or 'unknown'}{' stale' if _is_stale(row) else ''}" for row in rows]
    lines = [show.table([list(columns), *zip(*columns.values(), strict=True)]), ""]
    if catalog := [row.as_of for row in rows if not row.status]:
        dates = sorted(filter(None, catalog))
        span = " to ".join(dict.fromkeys(dates[:1] + dates[-1:]))
        unknown = f"{catalog.count(None)} of unknown date" if None in catalog else ""
        lines.append(f"Catalog prices: {'; '.join(filter(None, [span, unknown]))}.")
    lines.append("$/HOUR is for the whole machine, without its volume, address and traffic. VRAM is per GPU.")
    if stale := sum(map(_is_stale, rows)):
        age = f"over {freshness.STALE_DAYS} days old, or date unknown"
        lines.append(f"Stale ({age}): {stale} of {len(rows)}. {freshness.REMEDY}")
    return "\n".join(lines)


def print_models(wanted: Wanted, as_csv: bool) -> None:
    counts = {1, *(request.count for request in wanted.gpus)}
    found = [gpu for gpu in GPUS.values() if any(wanted.has_gpu(gpu.name, count) for count in counts)]
    if flags.json or as_csv:
        return _export(_GPU_FIELDS, [{"gpu": gpu.name, **vars(gpu)} for gpu in found], as_csv)
    rows = [("GPU", "VRAM", "VENDOR", "ARCHITECTURE", "DENSE BF16 TFLOPS")]
    for gpu in found:
        tflops = "unknown" if gpu.bf16_tflops is None else str(gpu.bf16_tflops or "no BF16")
        rows.append((gpu.name, f"{gpu.vram_gb}GB", gpu.vendor, gpu.architecture, tflops))
    say(show.table(rows))
