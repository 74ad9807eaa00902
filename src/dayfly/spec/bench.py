"""The `bench` section of a spec. `dayfly.trainer.bench` reads it as JSON on the machine."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from dayfly.spec.section import Section
from dayfly.spec.units import Seconds

Kind = Literal["speed", "interrupt", "canary"]


def _names(value: object) -> object:
    given = value.strip("[]").split(",") if isinstance(value, str) else value
    if not isinstance(given, list | tuple):
        return given
    return tuple(dict.fromkeys(str(name).strip().lower() for name in given))


Workloads = Annotated[
    tuple[Literal["mlp", "transformer"], ...],
    BeforeValidator(_names),
    WithJsonSchema({"type": ["string", "array"], "items": {"enum": ["mlp", "transformer"]}}),
]


class Bench(Section):
    """What `dayfly bench` measures. Other commands run the job as usual."""

    kind: Kind | None = None
    """Set by `dayfly bench`."""
    workloads: Workloads = Field(default=("mlp", "transformer"), min_length=1)
    """The built-in workloads, for a bench with no job."""
    warmup: int = Field(default=10, ge=0, le=10**6)
    """Steps at the start that are not timed."""
    steps: int = Field(default=200, ge=1, le=10**6)
    """Steps in each repeat of the MLP. The transformer makes a quarter as many."""
    repeats: int = Field(default=5, ge=1, le=100)
    """How many times each rate is measured."""
    duration: Seconds = Field(default="2m", gt=0, validate_default=True)
    """How long your job is timed after its warm-up."""
    samples_per_step: int | None = Field(default=None, ge=1, le=10**12)
    """Samples over all GPUs and nodes, for a job that does not report `samples`."""
    samples_per_epoch: int | None = Field(default=None, ge=1, le=10**15)
    """For the cost of an epoch. Default: the job's metric of this name."""
    checkpoint_seconds: int | None = Field(default=None, ge=1, le=10**6)
    """How often the built-in job saves. Default: 10 before a forced reclaim, and 300 in a canary."""
    transfer_mb: int = Field(default=128, ge=1, le=2**14)
    """The size of the file that times the disk and the store."""

    @property
    def saves_every(self) -> int:
        return self.checkpoint_seconds or (300 if self.kind == "canary" else 10)
