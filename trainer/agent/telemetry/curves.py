"""Each metric's curve, in constant memory: when a curve is full, its points merge in pairs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from dayfly.record.curves import LARGEST, MAX_CURVES, MAX_POINTS, Curve, Curves, is_objective

_KEPT_FOR_OBJECTIVES = 8


@dataclass(slots=True)
class _Point:
    first_step: float
    last_step: float
    total: float = 0
    finite: int = 0
    low: float = math.inf
    high: float = -math.inf
    is_broken: bool = False

    def absorb(self, later: "_Point") -> "_Point":
        self.last_step = later.last_step
        self.total += later.total
        self.finite += later.finite
        self.low, self.high = min(self.low, later.low), max(self.high, later.high)
        self.is_broken |= later.is_broken
        return self


class _Series:
    def __init__(self) -> None:
        self._points: list[_Point] = []
        self._count, self._span, self._went_back = 0, 1, False

    def add(self, step: float, value: float) -> None:
        if abs(value) <= LARGEST:
            point = _Point(step, step, value, 1, value, value)
        else:
            point = _Point(step, step, is_broken=True)
        points = self._points
        self._went_back |= bool(points) and step < points[-1].last_step
        if self._count == self._span * MAX_POINTS:
            points[:] = map(_Point.absorb, points[::2], points[1::2])
            self._span *= 2
        if self._count % self._span:
            points[-1].absorb(point)
        else:
            points.append(point)
        self._count += 1

    def curve(self, name: str, has_steps: bool) -> Curve:
        points = self._points
        is_stuck = self._count > 1 and points[0].first_step == points[-1].last_step
        steps = tuple((point.first_step + point.last_step) / 2 for point in points)
        ranges = tuple((_short(point.low), _short(point.high)) if point.finite else None for point in points)
        return Curve(
            name=name,
            count=self._count,
            span=self._span,
            steps=steps if has_steps and not (self._went_back or is_stuck) else None,
            means=tuple(_short(point.total / point.finite) if point.finite else None for point in points),
            ranges=ranges if self._span > 1 else None,
            broken=tuple(place for place, point in enumerate(points) if point.is_broken),
        )


class CurveRecorder:
    def __init__(self) -> None:
        self._series: dict[str, _Series] = {}
        self._step: float | None = None
        self.takes = 0

    def take(self, numbers: Mapping[str, float]) -> None:
        """Records one line of the metrics file. A line without a `step` belongs to the last step."""
        if abs(numbers.get("step", math.inf)) <= LARGEST:
            self._step = numbers["step"]
        for name, value in numbers.items():
            if name not in self._series:
                room = MAX_CURVES - (0 if is_objective(name) else _KEPT_FOR_OBJECTIVES)
                if name in ("step", "total_steps") or len(self._series) >= room:
                    continue
                self._series[name] = _Series()
            self._series[name].add(self._step or 0, value)
            self.takes += 1

    def curves(self) -> Curves:
        has_steps = self._step is not None
        return Curves(curves=tuple(trace.curve(name, has_steps) for name, trace in self._series.items()))


def _short(value: float) -> float:
    return float(f"{value:.6g}")
