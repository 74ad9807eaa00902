"""The result of `dayfly compare`, from which its text, JSON and page are made. None means "unknown"."""

from decimal import Decimal
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from dayfly.record.bench import Machine
from dayfly.report.reliability import Reliability

Criterion = Literal[
    "throughput", "reliability", "availability", "compliance", "integration", "predictability"
]
TITLES: dict[Criterion, str] = {
    "throughput": "throughput",
    "reliability": "reliability",
    "availability": "regional availability",
    "compliance": "compliance",
    "integration": "CI and API integration",
    "predictability": "cost predictability",
}


class Score(BaseModel, frozen=True):
    criterion: Criterion
    value: float | None  # 0 to 5
    formula: str  # with its figures filled in, or why the score is unknown


class Point(BaseModel, frozen=True):
    """One stored result."""

    run_id: str
    at: AwareDatetime
    samples_per_minute: float
    spread: float | None  # the repeats' standard deviation, as a share of their mean
    hourly_usd: Decimal
    counted: bool  # whether it counts towards the row's throughput


class Costs(BaseModel, frozen=True):
    """USD. Those of an epoch and of a million samples include rework, where `rework_share` is known."""

    baseline_minute: Decimal
    baseline_minute_with_rework: Decimal | None
    million_samples: Decimal
    epoch: Decimal | None
    rework_share: float | None


class Row(BaseModel, frozen=True):
    """One kind of machine at one provider."""

    label: str
    machine: Machine  # of the newest result, with its price
    software: dict[str, str]
    samples_per_minute: float
    spread: float | None
    costs: Costs
    scores: tuple[Score, ...]  # in the order of TITLES
    total: float | None  # over `Comparison.counted`
    total_range: tuple[float, float]  # over all criteria, if the unknown ones were 0 or 5
    history: tuple[Point, ...]  # oldest first


class Baseline(BaseModel, frozen=True):
    label: str | None  # None: given as a number
    samples_per_minute: float


class Comparison(BaseModel, frozen=True):
    format: int = 1
    workload: str | None  # None: there are no results, and so no rows
    settings: dict[str, str] = {}
    baseline: Baseline | None = None
    samples_per_epoch: int | None = None
    weights: dict[Criterion, float]  # add up to 1
    counted: tuple[Criterion, ...] = ()  # those that have weight and are known for every row
    rows: tuple[Row, ...] = ()  # best first
    primary: str | None = None  # a row's label
    fallback: str | None = None  # the best at another provider
    spec: str | None = None  # YAML lines for a job
    reliability: Reliability
    notes: tuple[str, ...] = ()

    @property
    def basis(self) -> str | None:
        """What the primary was chosen on, if some of the requested criteria were unknown."""
        if not self.counted or all(name in self.counted for name in TITLES if self.weights.get(name)):
            return None
        titles = ", ".join(TITLES[name] for name in self.counted)
        share = sum(self.weights[name] for name in self.counted)
        return f"{titles} alone ({share:.0%} of the weights), whatever the price"
