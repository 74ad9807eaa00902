"""A training curve as an SVG file.

The recipes draw it on the machine. Torch brings Jinja there, but pydantic may be missing.
"""

import math
from collections.abc import Sequence
from statistics import fmean

import jinja2

from dayfly.report.pages import axes
from dayfly.report.pages.chart import Chart, colour_of

Point = tuple[float, float]
_MOST_POINTS = 400


def svg(name: str, training: Sequence[Point], held_out: Sequence[Point]) -> str:
    size = math.ceil(len(training) / _MOST_POINTS)
    groups = (training[start : start + size] for start in range(0, len(training), size))
    training = [(fmean(x for x, _ in group), fmean(y for _, y in group)) for group in groups]
    training, held_out = ([p for p in points if math.isfinite(p[1])] for points in (training, held_out))
    steps, values = zip(*([*training, *held_out] or [(0, 0)]), strict=True)
    chart = Chart(name.capitalize(), axes.counting([0, *steps], "step"), axes.fitting(values))
    chart.line(colour_of(0), training)
    chart.key("line", colour_of(0), "training" if size == 1 else f"training, mean of {size} steps")
    if len(held_out) > 2:  # two points say nothing of the way between them
        chart.line(colour_of(1), held_out, "dashes")
    for step, value in held_out:
        chart.mark("ring", colour_of(1), step, value, f"{value:.4g} at step {step:,}")
        chart.key("ring", colour_of(1), "held out")
    loader = jinja2.PackageLoader(__package__)
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    return templates.get_template("curve.svg.j2").render(chart=chart)
