"""Each metric's values over an attempt. A machine wrote them, so every size is bounded."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field, model_validator

from dayfly.record.formats import Stored
from dayfly.record.run_record import RunRecord

CURVES = "curves.json"
MAX_POINTS, MAX_CURVES = 256, 32
LARGEST = 1e100  # beyond it a value counts as infinite, so that no sum overflows
Number = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]


class Curve(Stored):
    """A point stands for `span` values in a row. None: all of those were NaN or infinite."""

    name: str = Field(max_length=100)
    count: int = Field(ge=1, lt=2**53)  # of values
    span: int = Field(ge=1, lt=2**53)
    steps: tuple[Number, ...] | None  # None: the job reported no `step`, or one that does not rise
    means: tuple[Number | None, ...] = Field(min_length=1, max_length=MAX_POINTS)
    ranges: tuple[tuple[Number, Number] | None, ...] | None = None  # lowest and highest, if `span` is over 1
    broken: tuple[int, ...] = Field(default=(), max_length=MAX_POINTS)  # points with a NaN or an infinity

    @model_validator(mode="after")
    def _can_be_plotted(self) -> Self:
        size = len(self.means)
        if any(len(other) != size for other in (self.steps, self.ranges) if other is not None):
            raise ValueError("the lists differ in length")
        if not all(0 <= place < size for place in self.broken):
            raise ValueError("there is no such point")
        return self


class Curves(Stored):
    format: int = 1
    curves: tuple[Curve, ...] = Field(max_length=MAX_CURVES)


@dataclass(frozen=True)
class AttemptCurve:
    attempt: int
    curve: Curve


def is_objective(name: str) -> bool:
    """Whether a metric of this name is what a job optimizes."""
    return name.lower().endswith(("loss", "reward"))


def read(record: RunRecord) -> Iterator[AttemptCurve]:
    """In order of attempt. As on the receipt, a metric comes from the lowest node that reports it."""
    seen: set[tuple[int, str]] = set()
    for request, _, found in record.read_from_machines(CURVES, Curves):
        for curve in found.curves:
            if (request.attempt_id, curve.name) not in seen:
                seen.add((request.attempt_id, curve.name))
                yield AttemptCurve(request.number, curve)
