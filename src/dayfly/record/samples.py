"""Each GPU's utilization and memory over an attempt. A machine wrote them, so every size is bounded."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Self

from pydantic import AwareDatetime, Field, model_validator

from dayfly.record.formats import Percent, Stored
from dayfly.record.run_record import RunRecord

SAMPLES = "gpus.json"
MAX_POINTS, MAX_GPUS, MAX_MEMORY_BYTES = 480, 64, 2**43
Memory = Annotated[int, Field(ge=0, le=MAX_MEMORY_BYTES)]


class GpuSeries(Stored):
    """One value for each step. None: there was no reading in it."""

    index: int = Field(ge=0, lt=MAX_GPUS)
    memory_bytes: Memory | None
    utilization_percent: tuple[Percent | None, ...] = Field(max_length=MAX_POINTS)  # the step's mean
    used_bytes: tuple[Memory | None, ...] = Field(max_length=MAX_POINTS)  # the step's peak


class Samples(Stored):
    began_at: AwareDatetime
    step_seconds: int = Field(ge=1, le=10**7)
    gpus: tuple[GpuSeries, ...] = Field(min_length=1, max_length=MAX_GPUS)

    @model_validator(mode="after")
    def _can_be_plotted(self) -> Self:
        lengths = {len(values) for gpu in self.gpus for values in (gpu.utilization_percent, gpu.used_bytes)}
        if len(lengths) > 1 or not 2000 < self.began_at.year < 3000:
            raise ValueError("the series do not share a time axis")
        return self

    @property
    def times(self) -> list[datetime]:
        """When each step begins."""
        step = timedelta(seconds=self.step_seconds)
        return [self.began_at + place * step for place in range(len(self.gpus[0].used_bytes))]


@dataclass(frozen=True)
class MachineSamples:
    attempt: int
    node: int
    samples: Samples


def read(record: RunRecord) -> Iterator[MachineSamples]:
    """The samples of every machine that stored any, in order. Skips damaged or oversized ones."""
    for request, node, found in record.read_from_machines(SAMPLES, Samples):
        yield MachineSamples(request.number, node, found)
