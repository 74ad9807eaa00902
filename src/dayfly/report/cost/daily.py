"""Splits a run's usage into UTC days. The pieces are differences of running totals, so they add up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple

from dayfly.market.cost import HOUR, usd
from dayfly.record.formats import Receipt, Usage

NONE = "none"
_ZERO = usd(0)


class Figures(NamedTuple):
    """What was spent and used. A figure is None if it is not known."""

    usd: Decimal
    gpu_seconds: int
    productive_seconds: int | None
    accounted_usd: Decimal | None  # the spend whose productive time is known
    boot_usd: Decimal | None
    idle_usd: Decimal | None
    redone_usd: Decimal | None
    spot_saved_usd: Decimal | None


@dataclass(slots=True)
class Piece:
    day: date
    provider: str
    gpu: str
    figures: Figures


def pieces(receipt: Receipt, since: datetime | None = None) -> Iterator[Piece]:
    """The run's usage by day. There is at least one piece, unless the whole run lies before `since`."""
    for used in usage_in(receipt):
        start = used.started_at.astimezone(UTC)
        end = max(used.ended_at.astimezone(UTC), start)  # times that share a zone compare much faster
        at = max(start, since or start).astimezone(UTC)
        if at > start and at >= end:
            continue
        gpu = used.gpu or NONE
        lifetime = int((end - start).total_seconds())
        before = _until(used, int((at - start).total_seconds()), lifetime) if at > start else None
        while True:
            day = at.date()
            until = end if end.date() == day else datetime.combine(day + timedelta(days=1), time(), UTC)
            so_far = _until(used, int((until - start).total_seconds()), lifetime)
            yield Piece(day, used.provider, gpu, _minus(so_far, before) if before else so_far)
            if until == end:
                break
            at, before = until, so_far


def usage_in(receipt: Receipt) -> Sequence[Usage]:
    """A run with no usage gets one line, so that it is still counted on its day."""
    return receipt.usage or [
        Usage(
            kind="attempt",
            provider=NONE,
            gpu=None,
            gpu_count=0,
            started_at=receipt.created_at,
            ended_at=receipt.created_at,
            usd=receipt.cost.total_usd,
            hourly_usd=_ZERO,
            boot_seconds=0,
            idle_seconds=0,
            redone_seconds=0,
            spot_saved_usd=_ZERO,
        )
    ]


def last_billed(receipt: Receipt) -> datetime:
    return max(used.ended_at for used in usage_in(receipt))


def _until(used: Usage, seconds: int, lifetime: int) -> Figures:
    """The figures for the first `seconds` of the usage. Boot comes first, and the rest is spread evenly."""

    def share(amount: Decimal) -> Decimal:
        return amount if seconds == lifetime else usd(amount * seconds / lifetime)

    boot = used.boot_seconds or 0

    def after_boot(part: int) -> int:
        return part if seconds == lifetime else part * max(seconds - boot, 0) // max(lifetime - boot, 1)

    def priced(part: int) -> Decimal:
        return usd(used.hourly_usd * part / HOUR) if part else _ZERO

    spent, idle, redone = share(used.usd), used.idle_seconds, used.redone_seconds
    productive = lifetime - boot - (idle or 0) - (redone or 0) if used.kind == "attempt" else 0
    is_known = used.boot_seconds is not None
    return Figures(
        spent,
        used.gpu_count * seconds,
        after_boot(max(productive, 0)) if is_known else None,
        spent if is_known else None,
        priced(min(boot, seconds)) if is_known else None,
        None if idle is None else priced(after_boot(idle)),
        None if redone is None else priced(after_boot(redone)),
        None if used.spot_saved_usd is None else share(used.spot_saved_usd),
    )


def _minus(later: Figures, earlier: Figures) -> Figures:
    return Figures._make(
        None if one is None else one - other  # type: ignore[operator]
        for one, other in zip(later, earlier, strict=True)
    )
