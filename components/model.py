"""The values that pass between dayfly and a provider."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

from dayfly.errors import DayflyError, UsageError
from dayfly.market.offer import Market
from dayfly.spec.model import JobSpec, Location
from dayfly.spec.section import Section

if TYPE_CHECKING:
    from dayfly.record.formats import Input

Options = TypeVar("Options", bound=Section)
NO_STORAGE = Location(url="/dev/null")
"""The `storage` of a `TrainingMachine`, which has no record."""


@dataclass(frozen=True)
class Traits:
    name: str
    markets: tuple[Market, ...]
    remote: bool = True
    """A remote machine installs its own Python, and needs a bucket as storage."""
    sells_gpus: bool = True
    """If so, a job must name its `gpu`."""
    runs_images: bool = True
    bucket_scheme: str = "s3"
    """The kind of storage that its machines usually have."""
    extra_modules: tuple[str, ...] = ()
    """What the pip extra of this name must have installed before a launch.

    A provider that lists any is taken to need a Pulumi plugin.
    """
    poll_seconds: float = 10
    """How often the inventory may be asked while a job runs."""
    joins_nodes: bool = False
    """Whether it can put a job's machines in one zone, on a private network that is open only to them.

    If so, its machine uses `MachineArgs.nodes`, and guest.sh has `private_address`.
    """
    prices_may_be_stored: bool = True
    """Whether the vendor's terms let dayfly write its prices to the catalog or to a cache."""
    secrets: tuple[str, ...] = ()
    """The variables that hold its keys, which CI must pass on. A cloud with OIDC has none."""
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """The options that a Pulumi preview need not know, each with a valid value that names nothing.

    `{region}` in it becomes the job's first region.
    """


@dataclass(frozen=True)
class JobRequest(Generic[Options]):
    """A job, as one provider sees it."""

    spec: JobSpec
    options: Options
    storage: Location
    inputs: tuple[Input, ...] = ()
    offline: bool = False
    """If so, `offers` and `terms` use the catalog, and make no request to a provider, host or store."""
    recipe_gb: int = 0
    """The space that a recipe's model, checkpoints and outputs need on the OS volume."""
    memory_gb: Callable[[int], int | None] = lambda gpus: None
    """The host memory that a recipe needs on a machine with that many GPUs."""

    @property
    def input_bytes(self) -> int:
        return sum(item.size for item in self.inputs)


@dataclass(frozen=True)
class Terms:
    """What a preview says about an offer, in words."""

    resources: dict[str, str]
    """By kind: `instance`, `volume` and `script` at least."""
    ends_bill: str
    credentials: tuple[str, ...] = ()
    """Each one that will be on the machine, and what it can do."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Finding:
    """One line of `dayfly check`."""

    topic: str
    ok: bool | None  # None: there is no way to tell
    detail: str
    remedy: str | None = None

    @classmethod
    def failed(cls, topic: str, error: DayflyError) -> Finding:
        return cls(topic, False, error.what, error.hint)

    def require(self) -> None:
        """Raises UsageError if it is a failure. An unknown result does not stop a launch."""
        if self.ok is False:
            raise UsageError(self.detail, self.remedy)


@dataclass(frozen=True)
class BucketRequest:
    name: str
    region: str | None = None
    kms_key: str | None = None
