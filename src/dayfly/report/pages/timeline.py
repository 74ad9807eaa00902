"""A run's attempts, GPU use and cost, over one axis of time."""

import collections
import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from dayfly.market.cost import GB
from dayfly.record.formats import AttemptLine, Receipt, Usage
from dayfly.record.samples import MAX_POINTS, MachineSamples
from dayfly.report.cost.daily import last_billed, usage_in
from dayfly.report.pages import axes
from dayfly.report.pages.chart import Chart, colour_of
from dayfly.report.pages.render import moment, money
from dayfly.spec.units import format_duration

_MOST_CROSSES = 20
_PERCENT = axes.Axis(0, 100, ((0, "0%"), (50, "50%"), (100, "100%")))


@dataclass(frozen=True)
class Attempt:
    line: AttemptLine
    ended_at: datetime  # or now
    usage: Usage | None  # of its first machine

    @property
    def seconds(self) -> float:
        return max((self.ended_at - self.line.started_at).total_seconds(), 0)

    @property
    def colour(self) -> str:
        return colour_of(self.line.number - 1)

    @property
    def where(self) -> str:
        line = self.line
        words = " ".join(dict.fromkeys((line.provider, line.region, line.instance_type, line.market)))
        return f"{words}, {line.nodes} nodes" if line.nodes > 1 else words


def attempts_of(receipt: Receipt, now: datetime) -> list[Attempt]:
    usage = {used.started_at: used for used in reversed(receipt.usage) if used.kind == "attempt"}
    found = []
    for line in receipt.attempts:
        used = usage.get(line.started_at)
        found.append(Attempt(line, line.ended_at or (used.ended_at if used else now), used))
    return found


class Timeline:
    def __init__(self, receipt: Receipt, attempts: Sequence[Attempt]) -> None:
        self._receipt, self._attempts = receipt, attempts
        self._start = min([receipt.created_at, *(one.line.started_at for one in attempts)])
        billed = self._second(last_billed(receipt))
        worked = max((self._second(one.ended_at) for one in attempts), default=billed)
        # A volume that was kept for days would leave no room for the work.
        self._is_cut = billed > 2 * max(worked, 1)
        seconds = worked if self._is_cut else max(worked, billed)
        self._axis = axes.elapsed(seconds, f"time since {moment(self._start)} UTC")

    def attempts(self) -> Chart:
        chart = Chart("Attempts", self._axis, missing="No machine has started.")
        for used in self._receipt.usage:
            if used.kind != "attempt" and (start := self._second(used.started_at)) < self._axis.high:
                what = "volume alone" if used.kind == "volume" else "recovery"
                chart.bar("faint", start, self._second(used.ended_at), f"{what}, {money(used.usd)}")
                chart.key("box", "faint", what)
        for one in self._attempts:
            line, start = one.line, self._second(one.line.started_at)
            end, name = start + one.seconds, f"attempt {line.number}"
            boot = min((one.usage and one.usage.boot_seconds) or 0, one.seconds)
            redone = min((one.usage and one.usage.redone_seconds) or 0, one.seconds - boot)
            tip = f"{name}: {one.where}, {format_duration(one.seconds)}, {money(line.usd)}"
            if boot:
                chart.bar("grey", start, start + boot, f"boot and setup, {format_duration(boot)}\n{tip}")
                chart.key("box", "grey", "boot and setup")
            if boot + redone < one.seconds or not one.seconds:
                chart.bar(one.colour, start + boot, end - redone, tip, str(line.number))
            if redone:
                chart.bar("lost", end - redone, end, f"work lost, {format_duration(redone)}\n{tip}")
                chart.key("box", "lost", "work lost")
        ended = [one for one in self._attempts if one.line.reason]
        reasons = collections.Counter(str(one.line.reason) for one in ended)
        if len(ended) > _MOST_CROSSES:
            chart.note = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())
            return chart
        for one in ended:
            tip = f"attempt {one.line.number}: {one.line.reason}"
            chart.mark("cross", "bad", self._second(one.ended_at), 0.5, tip)
            chart.key("cross", "bad", ", ".join(reasons))
        return chart

    def gpus(self, samples: Sequence[MachineSamples]) -> list[Chart]:
        gpus = [gpu for machine in samples for gpu in machine.samples.gpus]
        sizes = [size / GB for gpu in gpus for size in (gpu.memory_bytes, *gpu.used_bytes) if size]
        is_cpu = self._attempts and all(one.usage and one.usage.gpu_count == 0 for one in self._attempts)
        missing = "Not measured: " + ("the run had no GPU." if is_cpu else "there are no readings.")
        use = Chart("GPU utilization", self._axis, _PERCENT, missing=missing)
        gigabytes = axes.from_zero(sizes, label="{:g} GB".format)
        memory = Chart("GPU memory", self._axis, gigabytes, missing=missing)
        for number, group in itertools.groupby(samples, lambda machine: machine.attempt):
            machines, colour = list(group), colour_of(number - 1)
            percents, peaks = self._binned(machines, False), self._binned(machines, True)
            if sum(len(machine.samples.gpus) for machine in machines) > 1:
                use.note, memory.note = "mean, and from the idlest GPU to the busiest", "of the fullest GPU"
                use.band(colour, [(x, (min(each), max(each)) if each else None) for x, each in percents])
            use.line(colour, [(x, statistics.fmean(each) if each else None) for x, each in percents])
            memory.line(colour, [(x, max(each) / GB if each else None) for x, each in peaks])
        if memory.is_empty:
            return [use]
        if size := max(gpu.memory_bytes or 0 for gpu in gpus) / GB:
            memory.line("grey", [(0, size), (self._axis.high, size)], "dashes")
            memory.key("line", "grey", "what one GPU has")
        return [use, memory]

    def cost(self, budget: Decimal | None) -> Chart:
        total, points = self._receipt.cost.total_usd, self._spending()
        top = max(spent for _, spent in points)
        limit = float(budget) if budget and budget <= 2 * top else 0
        y = axes.from_zero([top, limit], label=axes.dollars)
        chart = Chart("Cost", self._axis, y, "at list prices", "Nothing has been charged.")
        if self._is_cut:
            chart.note += f"; {money(total)} in the end, with what billed after the last attempt"
        if top:
            chart.band("ink", [(x, (0, spent)) for x, spent in points])
            chart.line("ink", points)
        if limit:
            chart.line("bad", [(0, limit), (self._axis.high, limit)], "dashes")
            chart.key("line", "bad", "budget")
        return chart

    def _spending(self) -> list[tuple[float, float]]:
        """The running total. Each charge is spread evenly over its time."""
        rates: dict[float, float] = collections.defaultdict(float, {0: 0, self._axis.high: 0})
        lumps: dict[float, float] = collections.defaultdict(float)
        for used in usage_in(self._receipt):
            start, end = self._second(used.started_at), self._second(used.ended_at)
            if end > start:
                rates[start] += float(used.usd) / (end - start)
                rates[end] -= float(used.usd) / (end - start)
            else:
                lumps[start] += float(used.usd)
        points, spent, rate, before = [], 0.0, 0.0, 0.0
        for second in sorted(one for one in {*rates, *lumps} if one <= self._axis.high):
            spent += rate * (second - before)
            points.append((second, round(spent, 8)))
            if lumps[second]:
                points.append((second, round(spent + lumps[second], 8)))
            spent, rate, before = spent + lumps[second], rate + rates[second], second
        return points

    def _binned(self, machines: Sequence[MachineSamples], is_memory: bool) -> list[tuple[float, list[float]]]:
        """Each GPU's value by time. Nodes sample on clocks of their own, so they are put on one grid."""
        width = max(self._axis.high / MAX_POINTS, *(machine.samples.step_seconds for machine in machines))
        first = min(self._second(machine.samples.began_at) for machine in machines)
        bins: dict[int, list[float]] = collections.defaultdict(list)
        for machine in machines:
            seconds = list(map(self._second, machine.samples.times))
            for gpu in machine.samples.gpus:
                own: dict[int, list[float]] = collections.defaultdict(list)
                values: Sequence[float | None] = gpu.used_bytes if is_memory else gpu.utilization_percent
                for second, value in zip(seconds, values, strict=True):
                    if value is not None and second <= self._axis.high:
                        own[int((second - first) // width)].append(value)
                for place, found in own.items():
                    bins[place].append(max(found) if is_memory else statistics.fmean(found))
        return [(first + place * width, bins[place]) for place in range(max(bins, default=-1) + 1)]

    def _second(self, at: datetime) -> float:
        return max((at - self._start).total_seconds(), 0)
