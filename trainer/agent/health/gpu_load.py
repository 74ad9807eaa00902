"""The GPUs' load over time, in constant memory: when the series is full, its steps become twice as long."""

import itertools
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from dayfly.record.formats import GpuUse
from dayfly.record.samples import MAX_GPUS, MAX_POINTS, GpuSeries, Samples
from dayfly.trainer.agent.health import amd, nvidia
from dayfly.trainer.agent.health.readings import Load
from dayfly.trainer.agent.machine import Machine

_FIRST_STEP = 10  # seconds: two readings, so that a late one leaves no gap


def loads(machine: Machine, chosen: Collection[str] = ()) -> list[Load]:
    found = nvidia.loads(machine) or amd.loads(machine)
    return [load for load in found if not chosen or load.uuid in chosen]


@dataclass(frozen=True)
class _Step:
    percents: float = 0
    readings: int = 0
    peak: int | None = None

    def __add__(self, other: "_Step") -> "_Step":
        peak = max((one for one in (self.peak, other.peak) if one is not None), default=None)
        return _Step(self.percents + other.percents, self.readings + other.readings, peak)

    @property
    def mean(self) -> float | None:
        return round(self.percents / self.readings, 1) if self.readings else None


@dataclass
class _Track:
    steps: list[_Step] = field(default_factory=list)
    memory_bytes: int | None = None


class LoadHistory:
    def __init__(self, now: Callable[[], datetime]) -> None:
        self._now, self._lock = now, threading.Lock()
        self._began_at: datetime | None = None
        self._step_seconds = _FIRST_STEP
        self._tracks: dict[int, _Track] = {}
        self._whole = _Step()
        self.takes = 0

    def take(self, found: Sequence[Load]) -> None:
        with self._lock:
            now = self._now()
            self._began_at = self._began_at or now.replace(microsecond=0)
            elapsed = max(int((now - self._began_at).total_seconds()), 0)
            while elapsed // self._step_seconds >= MAX_POINTS:
                self._halve()
            place = elapsed // self._step_seconds
            for load in (load for load in found if load.index < MAX_GPUS):
                track = self._tracks.setdefault(load.index, _Track())
                step = _Step(load.percent or 0, load.percent is not None, load.used_bytes)
                track.steps += [_Step()] * (place + 1 - len(track.steps))
                track.steps[place] += step
                track.memory_bytes = load.memory_bytes or track.memory_bytes
                self._whole += step
            self.takes += bool(found)

    def use(self) -> GpuUse | None:
        with self._lock:
            whole, sizes = self._whole, [track.memory_bytes for track in self._tracks.values()]
        if whole == _Step():
            return None
        return GpuUse(
            mean_utilization_percent=whole.mean,
            peak_memory_bytes=whole.peak,
            memory_bytes=max(filter(None, sizes), default=None),
            readings=whole.readings,
        )

    def samples(self) -> Samples | None:
        with self._lock:
            if not (self._began_at and self._tracks):
                return None
            length, gpus = max(len(track.steps) for track in self._tracks.values()), []
            for index, track in sorted(self._tracks.items()):
                steps = track.steps + [_Step()] * (length - len(track.steps))
                means, peaks = tuple(step.mean for step in steps), tuple(step.peak for step in steps)
                size = track.memory_bytes
                gpu = GpuSeries(index=index, memory_bytes=size, utilization_percent=means, used_bytes=peaks)
                gpus.append(gpu)
            return Samples(began_at=self._began_at, step_seconds=self._step_seconds, gpus=tuple(gpus))

    def _halve(self) -> None:
        self._step_seconds *= 2
        for track in self._tracks.values():
            pairs = itertools.zip_longest(track.steps[::2], track.steps[1::2], fillvalue=_Step())
            track.steps = [first + second for first, second in pairs]
