"""A chart's contents. Positions are in percent, so it fills any width while its text keeps its size."""

import itertools
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from dayfly.report.pages.axes import Axis

_COLOURS = 6  # as in style.css.j2
_LETTER_WIDTH, _LETTER_HEIGHT = 3.5, 7.5  # on a phone
Shape = Literal["dot", "ring", "cross", "speck", "line", "box"]
Stroke = Literal["line", "dashes"]


def colour_of(place: int) -> str:
    return f"c{place % _COLOURS}"


@dataclass(frozen=True)
class Path:
    kind: Literal[Stroke, "band", "whisker"]
    colour: str
    outline: str


@dataclass(frozen=True)
class Mark:
    shape: Shape
    colour: str
    x: float
    y: float
    tip: str
    label: str


@dataclass(frozen=True)
class Label:
    """The text above one mark, or above several that lie close together."""

    marks: tuple[Mark, ...]

    @property
    def text(self) -> str:
        names = [mark.label for mark in sorted(self.marks, key=lambda mark: mark.x)]
        return " ".join(names) if len(names) <= 3 else f"{self.marks[0].label} +{len(names) - 1}"

    @property
    def colour(self) -> str:
        return self.marks[0].colour if len(self.marks) == 1 else "ink"

    @property
    def x(self) -> float:
        return round(statistics.fmean(mark.x for mark in self.marks), 2)

    @property
    def y(self) -> float:
        return min(mark.y for mark in self.marks)

    def meets(self, other: "Label") -> bool:
        reach = _LETTER_WIDTH * (len(self.text) + len(other.text)) / 2
        return abs(self.x - other.x) < reach and abs(self.y - other.y) < _LETTER_HEIGHT


@dataclass(frozen=True)
class Bar:
    colour: str
    x: float
    width: float
    tip: str
    label: str


@dataclass(frozen=True)
class Key:
    shape: Shape
    colour: str
    text: str


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis = field(default_factory=lambda: Axis(0, 1))
    note: str = ""
    missing: str = ""  # said in place of the chart if nothing is drawn
    paths: list[Path] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)
    keys: list[Key] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not (self.paths or self.marks or self.bars)

    @property
    def labels(self) -> list[Label]:
        """The labels to draw. Marks that are too close for a label each share one."""
        found: list[Label] = []
        for label in (Label((mark,)) for mark in self.marks if mark.label):
            while other := next(filter(label.meets, found), None):
                found.remove(other)
                label = Label((*other.marks, *label.marks))
            found.append(label)
        return found

    def line(self, colour: str, points: Iterable[tuple[float, float | None]], kind: Stroke = "line") -> None:
        """Adds a line. A value of None breaks it, and an isolated point becomes a small dot."""
        for _, group in itertools.groupby(points, lambda point: point[1] is None):
            stretch = [(x, y) for x, y in group if y is not None]
            if len({self.x.at(x) for x, _ in stretch}) > 1:
                self.paths.append(Path(kind, colour, self._outline(stretch)))
            elif stretch:
                self.mark("speck", colour, *stretch[-1], f"{stretch[-1][1]:.6g}")

    def band(self, colour: str, points: Iterable[tuple[float, tuple[float, float] | None]]) -> None:
        for _, group in itertools.groupby(points, lambda point: point[1] is None):
            if stretch := [(x, ends) for x, ends in group if ends]:
                there, back = [(x, low) for x, (low, _) in stretch], [(x, high) for x, (_, high) in stretch]
                self.paths.append(Path("band", colour, f"{self._outline(there + back[::-1])}Z"))

    def whisker(self, colour: str, start: tuple[float, float], end: tuple[float, float]) -> None:
        self.paths.append(Path("whisker", colour, self._outline([start, end])))

    def mark(self, shape: Shape, colour: str, x: float, y: float, tip: str, label: str = "") -> None:
        self.marks.append(Mark(shape, colour, self.x.at(x), round(100 - self.y.at(y), 2), tip, label))

    def bar(self, colour: str, start: float, end: float, tip: str, label: str = "") -> None:
        """Adds a bar that is at least wide enough to see. Its label is left out if it would not fit."""
        width = round(max(self.x.at(end) - self.x.at(start), 0.2), 2)
        x = min(self.x.at(start), 100 - width)
        self.bars.append(Bar(colour, x, width, tip, label if width > 4 else ""))

    def key(self, shape: Shape, colour: str, text: str) -> None:
        if Key(shape, colour, text) not in self.keys:
            self.keys.append(Key(shape, colour, text))

    def _outline(self, points: Iterable[tuple[float, float]]) -> str:
        return "M" + " ".join(f"{self.x.at(x):g},{100 - self.y.at(y):.4g}" for x, y in points)
