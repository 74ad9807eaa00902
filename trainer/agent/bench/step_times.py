"""A job's steps over time, from the lines of its metrics file. Pure."""

import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from dayfly.record.bench import Repeats

SHORTEST_REPEAT = 0.5  # seconds; lines are seen up to 20 ms after they are written
_MAX_KEPT = 500
Span = tuple["Point", "Point"]


@dataclass(frozen=True)
class Point:
    at: float  # seconds, on any clock
    step: float
    samples: float | None = None  # so far


class StepTimes:
    def __init__(self, warmup: int, announces: bool = False) -> None:
        """`announces`: the job's first line says where it starts, before it has made a step."""
        self.warmup, self.announces = warmup, announces
        self.points: list[Point] = []
        self.first: Point | None = None
        self.warm: Point | None = None  # the end of the warm-up
        self.stride: float | None = None  # the fewest steps between two lines
        self.total_steps: float | None = None
        self.samples_per_epoch: float | None = None
        self._step: float | None = None

    def see(self, line: bytes, at: float) -> None:
        said = _numbers(line)
        self.total_steps = said.get("total_steps", self.total_steps)
        self.samples_per_epoch = said.get("samples_per_epoch", self.samples_per_epoch)
        step, before = said.get("step"), self._step
        if step is None or (before is not None and step <= before):
            return
        self._step = step
        if before is not None:
            self.stride = min(self.stride or math.inf, step - before)
        elif self.announces:
            return
        point = Point(at, step, said.get("samples"))
        self.first = self.first or point
        if self.points and self.points[-1].at == at:  # of lines that came together, only the last is fresh
            self.points.pop()
        self.points.append(point)
        if step - self.first.step + 1 >= self.warmup and (self.warm is None or self.warm.at == at):
            self.warm = point

    def spans(self, repeats: int) -> list[Span]:
        """The time after the warm-up, in up to `repeats` parts that are each long enough to time."""
        timed = [point for point in self.points if self.warm and point.at >= self.warm.at]
        for count in range(min(repeats, len(timed) - 1), 0, -1):
            edges = [timed[round(part * (len(timed) - 1) / count)] for part in range(count + 1)]
            spans = list(itertools.pairwise(edges))
            if all(end.at - start.at >= SHORTEST_REPEAT for start, end in spans):
                return spans
        return []

    def thinned(self) -> tuple[tuple[float, float], ...]:
        """Seconds since the first step, and the step; always with the last."""
        kept = self.points[:: -(len(self.points) // _MAX_KEPT + 1)][::-1]
        return tuple((point.at - self.points[0].at, point.step) for point in kept)


def rates(spans: Sequence[Span], per_step: int | None) -> tuple[Repeats | None, Repeats | None]:
    """Steps and samples a second. The job's own count of samples comes before `per_step`."""
    steps = [(end.step - start.step) / (end.at - start.at) for start, end in spans]
    counted = [
        (end.samples - start.samples) / (end.at - start.at)
        for start, end in spans
        if start.samples is not None and end.samples is not None and end.samples > start.samples
    ]
    if len(counted) < len(spans):
        counted = [rate * per_step for rate in steps] if per_step else []
    return _repeats(steps), _repeats(counted)


def lost(earlier: Sequence[tuple[float, float]], resumed_after: float) -> tuple[int, float]:
    """The steps of an earlier attempt that must be made again, and the seconds that they had taken."""
    (first_at, first_step), (last_at, last_step) = earlier[0], earlier[-1]
    steps = max(round(last_step - resumed_after), 0)
    for (start_at, start), (end_at, end) in itertools.pairwise(earlier):
        if start <= resumed_after < end:
            return steps, last_at - start_at - (end_at - start_at) * (resumed_after - start) / (end - start)
    pace = (last_at - first_at) / (last_step - first_step) if last_step > first_step else 0
    return steps, steps * pace


def _repeats(values: Sequence[float]) -> Repeats | None:
    return Repeats(values=tuple(values)) if values else None


def _numbers(line: bytes) -> dict[str, float]:
    try:
        said = json.loads(line).items()
    except (ValueError, AttributeError, RecursionError):
        return {}
    return {key: value for key, value in said if type(value) in (int, float) and 0 <= value < 2**53}
