"""What providers share when they make offers: the catalog's rows, the disk's size, the cost of inputs."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from dayfly.components.model import JobRequest
from dayfly.errors import NoOfferError, UsageError, suggest
from dayfly.market import catalog
from dayfly.market.cost import GB, usd
from dayfly.market.listing import Listing
from dayfly.market.offer import Market
from dayfly.spec.model import JobSpec, Location
from dayfly.spec.units import format_bytes


def matching_rows(provider: str, spec: JobSpec, listed: Sequence[Listing] | None = None) -> list[Listing]:
    """The listings that fit, by default the catalog's, or an error that says which setting ruled all out."""
    listed = catalog.listings(provider) if listed is None else listed
    fitting = [row for row in listed if any(r.accepts(row.gpu, row.gpu_count) for r in spec.gpu_requests)]
    wanted = " or ".join(spec.gpu)
    if not fitting:
        raise not_sold(provider, spec, {(row.gpu, row.gpu_count) for row in listed})
    in_market = [row for row in fitting if row.market in spec.markets]
    if not in_market:
        markets = " or ".join(sorted({row.market for row in fitting}))
        hint = f"Set `market` to {markets}."
        raise NoOfferError(f"{provider} has no {spec.market} price for {wanted}", hint)
    allowed = [row for row in in_market if not row.region or not spec.regions or row.region in spec.regions]
    if not allowed:
        hint = suggest(spec.regions[0], sorted({row.region for row in in_market}))
        raise NoOfferError(f"{provider} has no price for {wanted} in {', '.join(spec.regions)}", hint)
    return allowed


def not_sold(provider: str, spec: JobSpec, shapes: set[tuple[str, int]]) -> NoOfferError:
    """The hint lists the counts in which the provider sells the job's GPU, or else all of its GPUs."""
    requests = spec.gpu_requests
    near = [f"{gpu}:{n}" for gpu, n in sorted(shapes) if any(r.accepts(gpu, r.count) for r in requests)]
    hint = f"It has {', '.join(near or sorted({gpu for gpu, _ in shapes}))}."
    return NoOfferError(f"{provider} does not sell {' or '.join(spec.gpu)}", hint)


def find_row(provider: str, region: str, instance_type: str, market: Market) -> Listing | None:
    wanted = (region, instance_type, market)
    rows = catalog.readable_listings(provider)
    return next((row for row in rows if (row.region, row.instance_type, row.market) == wanted), None)


def disk_gb(job: JobRequest[Any], image_gb: int) -> int:
    """The OS volume's size: the user's, or room for the host image, a container image and the job's files."""
    for_inputs = math.ceil(job.input_bytes * 1.2 / GB) if job.input_bytes > GB else 0
    if job.spec.disk is None:
        return image_gb + (50 if job.spec.image else 0) + for_inputs + job.recipe_gb
    if job.spec.disk * GB <= job.input_bytes:
        what = f"a disk of {job.spec.disk}GB cannot hold {format_bytes(job.input_bytes)} of inputs"
        raise UsageError(what, f"Set `disk: {image_gb + for_inputs}GB`, or leave it out.")
    return job.spec.disk


def staging_usd(job: JobRequest[Any], usd_gb: Callable[[Location], Decimal]) -> Decimal:
    """The price of moving the inputs to a machine, given each bucket's rate. Local ones go by the store."""
    total = Decimal(0)
    for item in job.inputs:
        bucket = item.source if item.source and item.source.scheme != "file" else job.storage
        total += usd_gb(bucket) * item.size / GB
    return usd(total)
