"""List prices: those shipped in prices.csv, overlaid with those that this user has refreshed."""

import contextlib
import csv
import functools
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel

from dayfly.errors import UsageError
from dayfly.home import home, write_private
from dayfly.market.listing import Listing
from dayfly.market.offer import Market


class _Refreshed(BaseModel, defer_build=True):
    format: Literal[1]
    listings: tuple[Listing, ...]


def listings(provider: str) -> tuple[Listing, ...]:
    """The provider's prices. Raises UsageError if the user's file is damaged, so it is not for teardown."""
    return _merged(shipped(provider), _refreshed(provider))


def readable_listings(provider: str) -> tuple[Listing, ...]:
    """Like `listings`, but ignores the user's file if it is damaged."""
    return _merged(shipped(provider), _readable(provider))


def update(provider: str, rows: Iterable[Listing]) -> None:
    """Stores refreshed prices. Each provider has its own file, so parallel refreshes lose nothing."""
    fresh = tuple(replace(row, status=None, signal=None, zones=()) for row in rows)
    text = _Refreshed(format=1, listings=_merged(_readable(provider), fresh)).model_dump_json(indent=1)
    try:
        write_private(path(provider), text)
    except OSError as error:
        what = f"cannot write {path(provider)}: {error.strerror}"
        raise UsageError(what, "Make it writable, or set DAYFLY_HOME.") from None


def set_aside_if_damaged(provider: str) -> Path | None:
    """Renames a damaged file and returns its new path. A refresh reads the catalog, so it does this first."""
    try:
        _refreshed(provider)
    except UsageError:
        with contextlib.suppress(OSError):
            return path(provider).replace(path(provider).with_suffix(".damaged"))
    return None


def path(provider: str) -> Path:
    return home() / "prices" / f"{provider}.json"


@functools.cache
def shipped(provider: str) -> tuple[Listing, ...]:
    header, *lines = Path(__file__).with_name("prices.csv").read_text("utf-8").splitlines()
    own = (line for line in lines if line.startswith(f"{provider},"))
    return tuple(listing for row in csv.DictReader([header, *own]) for listing in _of(row))


def _merged(old: tuple[Listing, ...], new: tuple[Listing, ...]) -> tuple[Listing, ...]:
    """The later date wins, since a new release may ship prices that are newer than the last refresh."""
    placed = {replace(row, region="").key for row in new if row.region}
    rows = {row.key: row for row in old if row.key not in placed}
    for row in new:
        if (row.as_of or "") >= (rows.get(row.key, row).as_of or ""):
            rows[row.key] = row
    return tuple(rows.values())


def _readable(provider: str) -> tuple[Listing, ...]:
    try:
        return _refreshed(provider)
    except UsageError:
        return ()


def _refreshed(provider: str) -> tuple[Listing, ...]:
    file = path(provider)
    try:
        return _parsed(provider, file.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return ()
    except (OSError, ValueError) as error:
        why = f"cannot be read: {error.strerror}" if isinstance(error, OSError) else "are damaged"
        hint = f"Run `dayfly gpus --refresh --provider {provider}`, or delete the file."
        raise UsageError(f"your refreshed prices for {provider} {why}", hint, str(file)) from None


@functools.lru_cache(maxsize=16)
def _parsed(provider: str, text: bytes) -> tuple[Listing, ...]:
    rows = _Refreshed.model_validate_json(text).listings
    if not all(row.provider == provider and row.is_sound and not row.status for row in rows):
        raise ValueError("a row is not one that a refresh writes")
    return rows


def _of(row: dict[str, str]) -> Iterable[Listing]:
    for market in get_args(Market):
        if price := row[f"{market.replace('-', '_')}_usd_hour"]:
            yield Listing(
                provider=row["provider"],
                instance_type=row["instance_type"],
                gpu=row["gpu"],
                gpu_count=int(row["gpu_count"]),
                vcpus=int(row["vcpus"]) if row["vcpus"] else None,
                memory_gib=int(row["memory_gib"]) if row["memory_gib"] else None,
                region=row["region"],
                market=market,
                usd_hour=Decimal(price),
                as_of=row["as_of"] or None,
                source=row["source"],
            )
