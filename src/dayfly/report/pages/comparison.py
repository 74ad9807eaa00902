"""The page of `dayfly compare`."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from dayfly.report.compare.model import TITLES, Comparison, Row
from dayfly.report.pages import axes
from dayfly.report.pages.chart import Chart, colour_of
from dayfly.report.pages.render import moment, money, number, render

_MOST_DOTS = 30  # of one machine's history


@dataclass(frozen=True)
class Entry:
    """A row, with the letter and the colour that stand for it everywhere on the page."""

    letter: str
    colour: str
    row: Row


def page(comparison: Comparison, now: datetime) -> str:
    entries = [Entry(_letter(place), colour_of(place), row) for place, row in enumerate(comparison.rows)]
    return render(
        "comparison",
        comparison=comparison,
        entries=entries,
        by_label={entry.row.label: entry for entry in entries},
        titles=TITLES,
        charts=[_costs(entries), _history(entries)] if entries else [],
        now=now,
    )


def _letter(place: int) -> str:
    lap, letter = divmod(place, len(string.ascii_uppercase))
    return string.ascii_uppercase[letter] + (str(lap + 1) if lap else "")


def _ends(rate: float, spread: float | None) -> tuple[float, float]:
    return rate * (1 - (spread or 0)), rate * (1 + (spread or 0))


def _costs(entries: Sequence[Entry]) -> Chart:
    rates = [_ends(entry.row.samples_per_minute, entry.row.spread) for entry in entries]
    costs = [float(entry.row.costs.million_samples) for entry in entries]
    x = axes.from_zero([high for _, high in rates], "samples a minute")
    y = axes.from_zero([cost * 1.1 for cost in costs], label=axes.dollars)  # with room for a letter
    chart = Chart("Cost of a million samples", x, y, "lower right is better")
    for entry, (low, high), cost in zip(entries, rates, costs, strict=True):
        row = entry.row
        if row.spread:
            chart.whisker(entry.colour, (low, cost), (high, cost))
        tip = f"{row.label}: {number(row.samples_per_minute)} a minute, {money(row.costs.million_samples)}"
        chart.mark("dot", entry.colour, row.samples_per_minute, cost, tip, entry.letter)
    return chart


def _history(entries: Sequence[Entry]) -> Chart:
    title, points = "Samples a minute over time", [point for entry in entries for point in entry.row.history]
    if not points:
        return Chart(title, axes.Axis(0, 1), missing="There are no stored results.")
    y = axes.from_zero(_ends(point.samples_per_minute, point.spread)[1] * 1.05 for point in points)
    chart = Chart(title, axes.calendar(point.at for point in points), y)
    for entry in entries:
        history, colour = entry.row.history, entry.colour
        if len(history) > 1:
            chart.line(colour, [(point.at.timestamp(), point.samples_per_minute) for point in history])
        if is_dense := len(history) > _MOST_DOTS:
            ranges = [(one.at.timestamp(), _ends(one.samples_per_minute, one.spread)) for one in history]
            chart.band(colour, ranges)
        for point in history[-1:] if is_dense else history:
            at, rate = point.at.timestamp(), point.samples_per_minute
            if point.spread:
                low, high = _ends(rate, point.spread)
                chart.whisker(colour, (at, low), (at, high))
            tip = f"{entry.row.label}: {number(rate)} a minute, {point.run_id}, {moment(point.at)} UTC"
            letter = entry.letter if point is history[-1] else ""
            chart.mark("speck" if point.counted else "ring", colour, at, rate, tip, letter)
            if not point.counted:
                chart.key("ring", "muted", "not counted")
    return chart
