"""Groups bench results so that they can be compared: by workload, and then by machine."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from dayfly.market.offer import Offer
from dayfly.record.bench import BenchResult, Machine, Repeats, Workload

RECENT = 5
OWN = "job:"


@dataclass(frozen=True)
class Reading:
    result: BenchResult
    workload: Workload
    rate: Repeats  # samples a second


@dataclass
class Series:
    """The results of one workload on one machine, oldest first."""

    readings: list[Reading] = field(default_factory=list)

    @property
    def newest(self) -> BenchResult:
        return self.readings[-1].result

    @property
    def counted(self) -> list[Reading]:
        software = self.newest.software
        return [one for one in self.readings if one.result.software == software][-RECENT:]

    @property
    def samples_per_second(self) -> float:
        return statistics.median(one.rate.median for one in self.counted)

    @property
    def spread(self) -> float | None:
        """The spread of the repeats of all counted results."""
        values = tuple(value for one in self.counted for value in one.rate.values)
        return Repeats.model_construct(values=values).spread


@dataclass
class WorkloadResults:
    """The results of one workload with one set of settings, by machine."""

    name: str
    settings: dict[str, str]
    machines: dict[object, Series] = field(default_factory=dict)

    @property
    def at(self) -> datetime:
        return max(series.newest.at for series in self.machines.values())


def hardware(machine: Machine | Offer) -> tuple[object, ...]:
    """The facts that decide a machine's speed. For the user's own machine, the region holds its name."""
    if machine.instance_type == machine.provider:
        return machine.provider, machine.region, machine.nodes
    return machine.provider, machine.instance_type, machine.gpu, machine.gpu_count, machine.nodes


def settings_of(result: BenchResult, workload: Workload) -> dict[str, str]:
    """The settings that must match between machines, or a changed job would look like a faster machine.

    They include the job's own. `--check` leaves those out, as it looks for the effect of changing the job.
    """
    return workload.settings | result.job


def by_workload(results: Iterable[BenchResult]) -> list[WorkloadResults]:
    found: dict[object, WorkloadResults] = {}
    for result in sorted(results, key=lambda one: one.at):
        machine = result.machine
        device = machine.device if machine.instance_type == machine.provider else None
        for workload in result.workloads if result.status == "succeeded" else ():
            if workload.samples_per_second:
                settings = settings_of(result, workload)
                key = workload.name, frozenset(settings.items())
                group = found.setdefault(key, WorkloadResults(workload.name, settings))
                same = hardware(machine), machine.market, machine.gpu_count, machine.threads, device
                series = group.machines.setdefault(same, Series())
                series.readings.append(Reading(result, workload, workload.samples_per_second))
    return list(found.values())


def best_for_comparing(found: Sequence[WorkloadResults], prefer: str | None = None) -> WorkloadResults:
    """The newest workload that ran on several machines. In a tie, the one that is closer to real training."""
    return max(
        found, key=lambda one: (len(one.machines) > 1, one.name == prefer, one.at, one.name == "transformer")
    )
