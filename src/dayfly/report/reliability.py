"""How often machines were lost, what that cost, and how often to save. None always means "not known"."""

import collections
import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from dayfly.market.cost import HOUR, usd
from dayfly.market.offer import Market, Offer
from dayfly.record.formats import Receipt
from dayfly.report import intervals
from dayfly.report.attempt_times import AttemptTimes, attempt_times

SAVE_METRIC = "checkpoint_write_seconds"
SUPPOSED_SAVE_SECONDS = 30.0
_BAD_MACHINE = ("boot_timeout", "gpu_unhealthy")
_USERS_OWN = ("quota_exceeded", "price_limit", "credentials_rejected")  # these say nothing of a region
SaveSource = Literal["given", "measured", "supposed"]


class Estimate(BaseModel, frozen=True):
    """A value with its exact 95% confidence interval."""

    value: float
    low: float
    high: float


class Rework(BaseModel, frozen=True):
    usd: Decimal
    redone_usd: Decimal  # work since the last checkpoint
    restart_usd: Decimal  # boot and setup after a failure
    share: float | None  # the time of rework, divided by that of the work that was kept
    unknown_attempts: int  # left out, as their receipts do not tell


class Checkpointing(BaseModel, frozen=True):
    """Young's interval, for a job on one node."""

    seconds: int | None  # None until there has been a failure
    cautious_seconds: int  # at the shortest time to failure that the evidence allows
    save_seconds: float
    save_is: SaveSource


class MarketReliability(BaseModel, frozen=True):
    """The reliability of one market, spot or on-demand, at one provider."""

    provider: str
    market: Market
    attempts: int
    instance_hours: float
    reclaims: int
    failures: int  # reclaims, and machines that were lost
    reclaims_per_1000_hours: Estimate | None
    mttf_hours: float | None
    mttf_at_least_hours: float | None
    mttr_seconds: float | None
    recoveries: int  # how many recoveries that mean is of, including forced ones
    rework: Rework | None
    checkpoint: Checkpointing | None


class Launches(BaseModel, frozen=True):
    provider: str
    region: str
    market: Market
    tried: int
    succeeded: int
    success: Estimate


class Reliability(BaseModel, frozen=True):
    runs: int
    markets: tuple[MarketReliability, ...]
    launches: tuple[Launches, ...]

    def of(self, provider: str, market: Market) -> MarketReliability | None:
        return next((one for one in self.markets if (one.provider, one.market) == (provider, market)), None)

    def rework_share(self, provider: str, market: Market) -> float | None:
        found = self.of(provider, market)
        return found.rework.share if found and found.rework else None

    def regions(self, provider: str, market: Market) -> list[Launches]:
        return [one for one in self.launches if (one.provider, one.market) == (provider, market)]

    def only(self, providers: Sequence[str]) -> "Reliability":
        return Reliability(
            runs=self.runs,
            markets=tuple(one for one in self.markets if one.provider in providers),
            launches=tuple(one for one in self.launches if one.provider in providers),
        )


@dataclass
class _Seen:
    timed: list[AttemptTimes] = field(default_factory=list)
    # The attempts that a failure in this market caused, wherever they ran.
    restarts: list[AttemptTimes] = field(default_factory=list)
    recoveries: list[float] = field(default_factory=list)
    saves: list[float] = field(default_factory=list)


def reliability(
    receipts: Sequence[Receipt], offers: Iterable[Offer] = (), save_seconds: float | None = None
) -> Reliability:
    """`offers` are the runs' offers. A receipt only has the text of an offer that was skipped."""
    seen: dict[tuple[str, Market], _Seen] = collections.defaultdict(_Seen)
    for receipt in receipts:
        own: _Seen | None = None
        cause: _Seen | None = None
        down: list[AttemptTimes] = []
        for attempt in attempt_times(receipt):
            own = seen[attempt.line.provider, attempt.line.market]
            if not attempt.is_staged:
                own.timed.append(attempt)
                if cause:
                    cause.restarts.append(attempt)
            if began := attempt.began_at:
                for failed in down:
                    waited = max((began - failed.ended_at).total_seconds(), 0)
                    seen[failed.line.provider, failed.line.market].recoveries.append(waited)
            if began or attempt.boot_seconds is None:
                down = []
            if attempt.has_failed:
                down, cause = [*down, attempt], own
        if own and 0 < (save := receipt.metrics.get(SAVE_METRIC, 0)) < 24 * HOUR:
            own.saves.append(save)
    return Reliability(
        runs=len(receipts),
        markets=tuple(_of_market(*key, seen[key], save_seconds) for key in sorted(seen)),
        launches=tuple(_launches(receipts, {str(offer): offer for offer in offers})),
    )


def young_seconds(save_seconds: float, mttf_seconds: float) -> int:
    """The interval between saves that minimizes the cost of saving plus redoing work."""
    return max(round(math.sqrt(2 * save_seconds * mttf_seconds)), 1)


def _of_market(provider: str, market: Market, seen: _Seen, save_seconds: float | None) -> MarketReliability:
    hours = sum(attempt.seconds for attempt in seen.timed) / HOUR
    reclaims = sum(attempt.line.reason == "provider_reclaimed" for attempt in seen.timed)
    failures = sum(attempt.has_failed for attempt in seen.timed)
    rate = mttf = at_least = checkpoint = None
    if hours:
        low, high = (1000 * count / hours for count in intervals.poisson(reclaims))
        rate = Estimate(value=1000 * reclaims / hours, low=low, high=high)
        mttf, at_least = hours / failures if failures else None, hours / intervals.poisson(failures)[1]
        save, source = _save(save_seconds, seen.saves)
        checkpoint = Checkpointing(
            seconds=young_seconds(save, mttf * HOUR) if mttf else None,
            cautious_seconds=young_seconds(save, at_least * HOUR),
            save_seconds=save,
            save_is=source,
        )
    return MarketReliability(
        provider=provider,
        market=market,
        attempts=len(seen.timed),
        instance_hours=hours,
        reclaims=reclaims,
        failures=failures,
        reclaims_per_1000_hours=rate,
        mttf_hours=mttf,
        mttf_at_least_hours=at_least,
        mttr_seconds=statistics.fmean(seen.recoveries) if seen.recoveries else None,
        recoveries=len(seen.recoveries),
        rework=_rework(seen),
        checkpoint=checkpoint,
    )


def _save(given: float | None, measured: Sequence[float]) -> tuple[float, SaveSource]:
    if given is not None:
        return given, "given"
    return (statistics.median(measured), "measured") if measured else (SUPPOSED_SAVE_SECONDS, "supposed")


def _rework(seen: _Seen) -> Rework | None:
    known = [attempt for attempt in seen.timed if attempt.redone_seconds is not None]
    if not known:
        return None
    redone = [(attempt, attempt.redone_seconds or 0) for attempt in known]
    boots = [(attempt, attempt.boot_seconds or 0) for attempt in seen.restarts]
    kept = sum(attempt.seconds - (attempt.boot_seconds or 0) - seconds for attempt, seconds in redone)
    redone_usd, restart_usd = (usd(sum(attempt.price(n) for attempt, n in part)) for part in (redone, boots))
    return Rework(
        usd=redone_usd + restart_usd,
        redone_usd=redone_usd,
        restart_usd=restart_usd,
        share=sum(seconds for _, seconds in (*redone, *boots)) / kept if kept > 0 else None,
        unknown_attempts=len(seen.timed) - len(known),
    )


def _launches(receipts: Sequence[Receipt], offers: Mapping[str, Offer]) -> Iterator[Launches]:
    good = collections.Counter[tuple[str, str, Market]]()
    bad = good.copy()
    for receipt in receipts:
        for line in receipt.attempts:
            if line.reason not in _USERS_OWN:
                (bad if line.reason in _BAD_MACHINE else good)[line.provider, line.region, line.market] += 1
        for passed in receipt.passed_over:  # a bad machine is among the attempts too
            if passed.reason not in (*_USERS_OWN, *_BAD_MACHINE) and (offer := offers.get(passed.offer)):
                bad[offer.provider, offer.region, offer.market] += passed.times
    for key, tried in sorted((good + bad).items()):
        low, high = intervals.binomial(good[key], tried)
        success = Estimate(value=good[key] / tried, low=low, high=high)
        provider, region, market = key
        yield Launches(
            provider=provider, region=region, market=market, tried=tried, succeeded=good[key], success=success
        )
