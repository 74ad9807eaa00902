"""Chart axes: their range, their ticks and the position of a value on them."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

_DAY = 86400
_PERIODS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, _DAY)
_SUFFIXES = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: tuple[tuple[float, str], ...] = ()
    title: str = ""
    is_log: bool = False

    def at(self, value: float) -> float:
        """The value's position in percent, clamped to the axis."""
        value = min(max(value, self.low), self.high)
        scale: Callable[[float], float] = math.log if self.is_log else float
        return round(100 * (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low)), 2)


def round_numbers(low: float, high: float, most_gaps: int = 6, alike: float = 1e-4) -> list[float]:
    """Round numbers that span the range. If its ends are within the ratio `alike`, it is widened first."""
    if math.isclose(low, high, rel_tol=alike, abs_tol=1e-100):
        pad = 0.5 * (abs(high) if abs(high) > 1e-90 else 1)
        low, high = low - pad, high + pad
    unit = 10.0 ** math.floor(math.log10((high - low) / most_gaps))
    gap = next(unit * by for by in (1, 2, 5, 10) if (high - low) / (unit * by) <= most_gaps + 0.001)
    first, last = math.floor(round(low / gap, 9)), math.ceil(round(high / gap, 9))
    return [float(f"{count * gap:.12g}") for count in range(first, last + 1)]


def short(value: float) -> str:
    """A round number, like 2.5k."""
    size, suffix = next((one for one in _SUFFIXES if one[0] <= abs(value) < 1e15), (1, ""))
    text = f"{value / size:.5g}"
    return text + suffix if math.isclose(float(text) * size, value, rel_tol=1e-12) else f"{value:,.12g}"


def dollars(value: float) -> str:
    return f"${value:,.12f}".rstrip("0").rstrip(".") if 0 < value < 0.01 else f"${value:,.{_cents(value)}f}"


def _cents(value: float) -> int:
    return 0 if value == round(value) else 2 if value == round(value, 2) else 3


def from_zero(values: Iterable[float], title: str = "", label: Callable[[float], str] = short) -> Axis:
    return _linear(0, max(values, default=0) or 1, title, label)


def fitting(values: Iterable[float], title: str = "") -> Axis:
    """An axis for these values. It is logarithmic if half of them would otherwise lie at the very bottom."""
    found = list(values) or [0, 1]
    low, high = min(found), max(found)
    if not (low > 1e-100 and high > 100 * low and statistics.median(found) < high / 50):
        return _linear(low, high, title, short)
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    gap = math.ceil((last - first) / 5)
    powers = [10.0**power for power in range(first, last + gap, gap)]
    return Axis(powers[0], powers[-1], tuple((one, short(one)) for one in powers), title, is_log=True)


def counting(values: Iterable[float], title: str) -> Axis:
    """An axis from the first value to the last, with whole numbers as ticks."""
    found = list(values)
    low, high = min(found), max(found)
    if 0 <= low <= high / 4:
        low = 0
    if math.isclose(low, high, rel_tol=1e-9, abs_tol=1e-9):
        pad = max(abs(low) * 1e-3, 1)
        low, high = low - pad if low else 0, high + pad
    within = [one for one in round_numbers(low, high, alike=0) if low <= one <= high]
    ticks = [one for one in within if one == round(one)] or within
    return Axis(low, high, tuple((one, short(one)) for one in ticks), title)


def elapsed(seconds: float, title: str = "") -> Axis:
    from dayfly.spec.units import format_duration  # needs pydantic, which the recipes must do without

    seconds = max(seconds, 1)
    ticks = range(0, int(seconds) + 1, _period(seconds))
    return Axis(0, seconds, tuple((one, format_duration(one) if one else "0") for one in ticks), title)


def calendar(times: Iterable[datetime]) -> Axis:
    """An axis whose values are Unix timestamps."""
    stamps = [time.timestamp() for time in times]
    pad = max((max(stamps) - min(stamps)) * 0.04, 90)
    low, high = min(stamps) - pad, max(stamps) + pad
    gap = max(_period(high - low), 60)
    first, last = (f"{datetime.fromtimestamp(stamp, UTC):%Y-%m-%d}" for stamp in (min(stamps), max(stamps)))
    ticks = _months(low, high) if gap > 20 * _DAY else _times(low, high, gap)
    return Axis(low, high, tuple(ticks), f"{first if first == last else f'{first} to {last}'}, UTC")


def _times(low: float, high: float, gap: int) -> list[tuple[float, str]]:
    ticks = range(math.ceil(low / gap) * gap, int(high) + 1, gap)
    return [(at, datetime.fromtimestamp(at, UTC).strftime("%H:%M" if at % _DAY else "%b %d")) for at in ticks]


def _months(low: float, high: float) -> list[tuple[float, str]]:
    ends = (datetime.fromtimestamp(end, UTC) for end in (low, high))
    first, last = (at.year * 12 + at.month - 1 for at in ends)
    fits = (gap for gap in (1, 2, 3, 6) if last - first <= 4 * gap)
    gap = next(fits, 12 * math.ceil((last - first) / 48))
    months = (month for month in range(first + 1, last + 1) if month % gap == 0)
    starts = (datetime(month // 12, month % 12 + 1, 1, tzinfo=UTC) for month in months)
    return [(start.timestamp(), f"{start:%b %Y}") for start in starts]


def _linear(low: float, high: float, title: str, label: Callable[[float], str]) -> Axis:
    ticks = round_numbers(low, high, 4)
    return Axis(ticks[0], ticks[-1], tuple((one, label(one)) for one in ticks), title)


def _period(seconds: float) -> int:
    fits = (period for period in _PERIODS if seconds / period <= 6)
    return next(fits, 0) or math.ceil(round_numbers(0, seconds / _DAY)[1]) * _DAY
