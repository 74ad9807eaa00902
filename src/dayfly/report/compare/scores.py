"""Scores from 0 to 5. Where the evidence is missing or too thin there is no score, only the reason."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from dayfly.market.cost import format_range
from dayfly.report.compare.model import Criterion, Score
from dayfly.report.reliability import Launches, MarketReliability
from dayfly.spec.questionnaire import Answers, Topic, Weights

TOP = 5
DEFAULT_WEIGHTS: dict[Criterion, float] = {
    "throughput": 0.4,
    "reliability": 0.2,
    "availability": 0.1,
    "compliance": 0.1,
    "integration": 0.1,
    "predictability": 0.1,
}
DAY_HOURS = 24
ENOUGH = 3  # failures, launches or prices


class Part(NamedTuple):
    value: float | None
    formula: str


def weights(*changes: Weights) -> dict[Criterion, float]:
    """Applies each change in turn. Criteria that it leaves out share the rest in their old proportions."""
    found = DEFAULT_WEIGHTS
    for given in (change.given for change in changes if change.given):
        others = sum(share for name, share in found.items() if name not in given)
        scale = max(100 - sum(given.values()), 0) / others if others else 0
        changed = {name: given.get(name, share * scale) for name, share in found.items()}
        if not any(changed.values()):  # every criterion that had weight was set to 0
            changed = {name: given.get(name, share) for name, share in DEFAULT_WEIGHTS.items()}
        found = {name: round(share / sum(changed.values()), 12) for name, share in changed.items()}
    return found


def throughput(samples_per_minute: float, fastest: float) -> Part:
    formula = f"5 x {figure(samples_per_minute)} / {figure(fastest)} samples a minute of the fastest"
    return Part(TOP * samples_per_minute / fastest, formula)


def reliability(market: MarketReliability | None) -> Part:
    """Scores the probability that a machine lasts a day."""
    hours, failures = (market.instance_hours, market.failures) if market else (0, 0)
    formula = f"5 x exp(-24 x {failures:,} failures / {figure(hours)} instance-hours)"
    if not hours or (hours < DAY_HOURS and failures < ENOUGH):
        return Part(None, f"{formula} needs {DAY_HOURS} hours or {ENOUGH} failures")
    return Part(TOP * math.exp(-DAY_HOURS * failures / hours), formula)


def availability(regions: Sequence[Launches]) -> Part:
    tried, succeeded = sum(one.tried for one in regions), sum(one.succeeded for one in regions)
    formula = f"5 x {succeeded:,} launched / {tried:,} tried"
    if tried < ENOUGH:
        return Part(None, f"{formula} needs {ENOUGH} attempts")
    unit = "regions" if len(regions) > 1 else "region"
    return Part(TOP * succeeded / tried, f"{formula}, in {len(regions)} {unit}")


def steadiness(prices: Sequence[Decimal], rework_share: float | None) -> Part:
    """Scores how little the price of an hour of useful work has varied."""
    if len(prices) < ENOUGH or rework_share is None:
        lack = f"{ENOUGH} attempts on this machine, and has {len(prices)}"
        needs = lack if len(prices) < ENOUGH else "an attempt that kept some work"
        return Part(None, f"5 x lowest / highest price / (1 + rework) needs {needs}")
    low, high = min(prices), max(prices)
    ends = format_range((low, high), " / highest $")
    formula = f"5 x lowest ${ends} an hour / (1 + {rework_share:.3f} rework)"
    if not high:
        formula += ", with 0 / 0 as 1"
    return Part(TOP * float(low / high if high else 1) / (1 + rework_share), formula)


def answered(topic: Topic, provider: str, everyone: Mapping[str, Answers]) -> Part:
    """Scores the questionnaire. All providers face the same questions, so skipping one gains nothing."""
    own = everyone.get(provider, Answers()).on(topic)
    asked = [name for name in own if any(one.on(topic)[name] is not None for one in everyone.values())]
    if not any(own[name] is not None for name in asked):
        return Part(None, f"the questionnaire has no `{topic}` answers for {provider}")
    if unanswered := [name for name in asked if own[name] is None]:
        return Part(None, f"answered for another provider, but not for {provider}: {', '.join(unanswered)}")
    lists = (
        f"{label}: {', '.join(names)}"
        for label, answer in (("yes", True), ("no", False), ("unknown for all, not counted", None))
        if (names := [name for name in own if own[name] is answer])
    )
    yes = sum(bool(own[name]) for name in asked)
    return Part(TOP * yes / len(asked), f"5 x {yes} yes / {len(asked)} answers ({'; '.join(lists)})")


def means(*columns: Sequence[Part]) -> list[Part]:
    """The mean of each row, over the columns that are known for at least one row."""
    used = [column for column in columns if any(part.value is not None for part in column)] or columns
    found = []
    for parts in zip(*used, strict=True):
        if unknown := [part.formula for part in parts if part.value is None]:
            found.append(Part(None, "; ".join(unknown)))
        else:
            formula = " and ".join(part.formula for part in parts)
            if len(parts) > 1:
                formula = f"the mean of {formula}"
            found.append(Part(sum(part.value or 0 for part in parts) / len(parts), formula))
    return found


def total(scores: Sequence[Score], shares: Mapping[Criterion, float], counted: Sequence[Criterion]) -> float:
    """The weighted mean of the `counted` criteria."""
    points = sum(shares[one.criterion] * (one.value or 0) for one in scores if one.criterion in counted)
    return round(points / sum(shares[name] for name in counted), 9)


def total_range(scores: Sequence[Score], shares: Mapping[Criterion, float]) -> tuple[float, float]:
    parts = [(shares[one.criterion], one.value) for one in scores]
    low, high = (sum(share * (end if value is None else value) for share, value in parts) for end in (0, TOP))
    return round(low, 9), round(high, 9)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
