"""A chart for each of a run's metrics. Attempts overlap where work was done twice."""

from collections.abc import Sequence

from dayfly.record.curves import AttemptCurve, is_objective
from dayfly.report.pages import axes
from dayfly.report.pages.chart import Chart, colour_of
from dayfly.report.pages.render import number

_MOST_CHARTS, _MOST_RINGS, _MOST_KEYS = 32, 40, 6


def charts(curves: Sequence[AttemptCurve]) -> tuple[list[Chart], list[Chart]]:
    """The chart of the training objective with its held-out values, and those of metrics that change."""
    named: dict[str, list[AttemptCurve]] = {}
    for one in curves:
        named.setdefault(one.curve.name, []).append(one)
    held_out: dict[str, list[AttemptCurve]] = {}
    for name in [name for name in named if is_objective(name)]:
        for other in (f"eval_{name}_before", f"eval_{name}"):
            if name in named and other in named and _has_steps([*named[name], *named[other]]):
                held_out[name] = [*held_out.get(name, []), *named.pop(other)]
    names = sorted(named, key=lambda name: (name != "reward", name != "loss", not is_objective(name)))
    leading = 1 if names and is_objective(names[0]) else 0
    names[leading:] = [name for name in names[leading:] if name in held_out or _changes(named[name])]
    found = [
        _chart(name, named[name], held_out.get(name, []), is_large=place < leading)
        for place, name in enumerate(names[:_MOST_CHARTS])
    ]
    return found[:leading], found[leading:]


def _changes(curves: Sequence[AttemptCurve]) -> bool:
    means = {mean for one in curves for mean in one.curve.means}
    return len(means) > 1 or any(one.curve.broken for one in curves)


def _has_steps(curves: Sequence[AttemptCurve]) -> bool:
    return all(one.curve.steps is not None for one in curves)


def _places(curves: Sequence[AttemptCurve]) -> list[Sequence[float]]:
    """The x values: the steps, or without steps a count of the values that continues across attempts."""
    if _has_steps(curves):
        return [one.curve.steps or () for one in curves]
    found: list[Sequence[float]] = []
    before = 0
    for curve in (one.curve for one in curves):
        middles = (place * curve.span + (curve.span + 1) / 2 for place in range(len(curve.means)))
        found.append([before + min(middle, curve.count) for middle in middles])
        before += curve.count
    return found


def _chart(name: str, own: Sequence[AttemptCurve], held_out: Sequence[AttemptCurve], is_large: bool) -> Chart:
    every, unit = [*own, *held_out], "step" if _has_steps(own) else "value number"
    places = _places(every)
    means = [mean for one in every for mean in one.curve.means if mean is not None]
    ends = [end for one in own for both in one.curve.ranges or () for end in both or ()]
    y = axes.fitting([*means, *ends])
    across = axes.counting((x for each in places for x in each), unit)
    chart = Chart(name, across, y if means else axes.Axis(0, 1))
    span = max(one.curve.span for one in own)
    notes = ["log scale"] if y.is_log else []
    if is_large and span > 1:
        notes.append(f"mean and range of up to {span:,} values")
    chart.note = "; ".join(notes)
    for one, xs in zip(own, places, strict=False):
        colour = colour_of(one.attempt - 1)
        if one.curve.ranges:
            chart.band(colour, zip(xs, one.curve.ranges, strict=True))
        chart.line(colour, zip(xs, one.curve.means, strict=True))
        if is_large and 1 < len(own) <= _MOST_KEYS:
            chart.key("line", colour, f"attempt {one.attempt}")
    is_dense = sum(len(one.curve.means) for one in held_out) > _MOST_RINGS
    for one, xs in zip(held_out, places[len(own) :], strict=True):
        chart.key("line" if is_dense else "ring", "ink", "held out")
        points = list(zip(xs, one.curve.means, strict=True))
        if is_dense:
            chart.line("ink", points, "dashes")
            continue
        for x, mean in points:
            if mean is not None:
                chart.mark("ring", "ink", x, mean, f"{one.curve.name} {number(mean)} at step {number(x)}")
    broken = sorted(xs[place] for one, xs in zip(every, places, strict=True) for place in one.curve.broken)
    # One cross in each fiftieth of the width, the earliest.
    for x in {chart.x.at(x) // 2: x for x in reversed(broken)}.values():
        chart.mark("cross", "bad", x, chart.y.high, f"NaN or infinite near {unit} {number(x)}")
        chart.key("cross", "bad", "NaN or infinite")
    return chart
