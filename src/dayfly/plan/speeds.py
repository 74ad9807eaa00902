"""How fast benches have found a job's offers to be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dayfly.market.offer import Offer
from dayfly.record.bench import BenchResult
from dayfly.report import bench_series
from dayfly.report.reliability import Reliability


@dataclass(frozen=True)
class Speeds:
    workload: str
    by_hardware: Mapping[tuple[object, ...], float]  # samples a second
    past: Reliability | None = None

    @property
    def slowest(self) -> float:
        return min(self.by_hardware.values())

    def of(self, offer: Offer) -> float | None:
        return self.by_hardware.get(bench_series.hardware(offer))

    def rework_share(self, offer: Offer) -> float | None:
        return self.past.rework_share(offer.provider, offer.market) if self.past else None


def speeds_of(job: str, offers: Sequence[Offer], results: Sequence[BenchResult]) -> Speeds | None:
    """By one workload for all offers: the job's own or a built-in one, never another job's."""
    offered, own = set(map(bench_series.hardware, offers)), bench_series.OWN + job
    found = bench_series.by_workload(one for one in results if bench_series.hardware(one.machine) in offered)
    workloads = [one for one in found if one.name == own or not one.name.startswith(bench_series.OWN)]
    if not workloads:
        return None
    chosen = bench_series.best_for_comparing(workloads, prefer=own)
    newest_last = sorted(chosen.machines.values(), key=lambda series: series.newest.at)
    rates = {
        bench_series.hardware(series.newest.machine): series.samples_per_second for series in newest_last
    }
    return Speeds(chosen.name, rates)
