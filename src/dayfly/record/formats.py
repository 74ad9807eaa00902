"""The objects of a run record. Users keep them: a change must still read what earlier releases wrote."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from dayfly.errors import Refusal
from dayfly.market.cost import HOUR, usd
from dayfly.market.offer import Market, Offer
from dayfly.spec.model import JobSpec, Location
from dayfly.spec.policy import Policy
from dayfly.spec.source import Source

FORMAT = 2  # format 1 had checkpoints in place of snapshots
Status = Literal[
    "queued", "provisioning", "running", "held", "interrupted", "succeeded", "failed", "cancelled"
]
FINAL = ("succeeded", "failed", "cancelled")
Reason = Literal[
    "job_failed",
    "setup_failed",
    "provider_reclaimed",
    "machine_lost",
    "max_run_duration_reached",
    "budget_exceeded",
    Refusal,
    "boot_timeout",
    "gpu_unhealthy",
    "gpu_idle",
    "stalled",
    "upload_failed",
]
Ending = Literal["succeeded", "failed", "cancelled", "interrupted"]
Limit = Literal["max_run_duration_reached", "budget_exceeded"]
Metrics = dict[str, Annotated[float, Field(allow_inf_nan=False)]]
Size = Annotated[int, Field(ge=0, lt=2**53)]
Percent = Annotated[float, Field(ge=0, le=100)]
AttemptId = Annotated[Size, Field(alias="slot")]  # the N of `attempts/N/`
Rank = Annotated[int, Field(ge=0, exclude_if=lambda node: node == 0)]
T = TypeVar("T")
IfKnown = Annotated[T | None, Field(exclude_if=lambda value: value is None)]


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def node_name(first: str, node: int) -> str:
    return f"{first}n{node}" if node else first


def attempt_name(machine: str) -> str:
    """The name of the attempt that a machine belongs to, which is also that of its node 0."""
    return re.sub(r"(?<=\d)n\d+$", "", machine)


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, validate_by_name=True, serialize_by_alias=True)


class File(Stored):
    path: str
    bytes: Size
    sha256: str | None = None  # unknown only for an input in someone's bucket
    executable: bool = False


class Tree(Stored):
    """One node's files at one moment, as `snapshots.trees` lists them in the object `name`."""

    files: Size
    bytes: Size
    attempt_id: AttemptId = 0
    name: str = ""
    sha256: str = ""
    inline: tuple[str, ...] = ()  # the list itself, for format 1, which stored no such object


class Owner(Stored):
    """The Pulumi stack that a run belongs to."""

    project: str
    stack: str
    name: str  # the run id without its number
    managed: bool = False  # dayfly drives this stack; otherwise the user does, with plain Pulumi
    backend: str | None = None
    passphrase_file: str | None = None


class Git(Stored):
    commit: str
    dirty: bool  # what was uploaded differs from that commit


class EnvFiles(Stored):
    """The files of --env-file, so that they can be read again."""

    paths: tuple[str, ...]
    names: tuple[str, ...]  # of the variables in `env` that have their values from them


class FrozenRun(Stored):
    format: int = FORMAT
    run_id: str
    created_at: AwareDatetime
    owner: Owner
    spec: JobSpec
    offers: tuple[Offer, ...]
    fingerprint: str  # of the spec, the workdir and the inputs
    workdir: File
    agent: File
    resumed_from: str | None = None  # the record whose snapshots this run began with
    origin: str | None = None  # the first record in that chain of resumes, which names the job's folders
    policies: tuple[Policy, ...] = ()  # as they stood at the launch; every offer has passed them
    allow_unattended: bool = False  # its user has allowed machines that cannot end their own bills
    source: IfKnown[Source] = None  # None if the job was not read from a file
    env_files: IfKnown[EnvFiles] = None
    git: IfKnown[Git] = None
    code_time: IfKnown[AwareDatetime] = None  # when an earlier run uploaded this code
    newer_files: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)  # all but these
    launched_by: IfKnown[str] = None


class Input(Stored):
    name: str
    source: Location | None  # None: uploaded into the record
    single: bool  # one file, not a folder
    files: tuple[File, ...]

    @property
    def size(self) -> int:
        return sum(file.bytes for file in self.files)


class Inputs(Stored):
    inputs: tuple[Input, ...]


class AttemptRequest(Stored):
    """Written before any resource is created, so that every resource can be found again."""

    attempt_id: AttemptId  # counts every attempt
    number: int  # counts only those that got a machine; users see this one
    offer: Offer
    name: str
    created_at: AwareDatetime
    start_by: AwareDatetime  # later than created_at only where the provider queues
    work_seconds: int  # from the start to the job's SIGTERM
    life_seconds: int  # from the start to the end of the machine, saved or not
    limit: Limit
    max_hourly_usd: Decimal | None = None  # a machine that costs more, with its volume, is removed
    budget_usd: Decimal | None = None  # for its time and traffic together, where traffic costs money
    recovers: int | None = None  # for a recovery machine: the id of the attempt whose kept volume it reads
    recovers_node: Rank = 0
    node: Rank = 0  # see `nodes`

    @property
    def nodes(self) -> tuple["AttemptRequest", ...]:
        """A request for each of the attempt's machines. The first has the attempt's own name and keys."""
        count, most = self.offer.nodes, self.max_hourly_usd
        if count == 1:
            return (self,)
        shared = {"offer": self.offer.each, "max_hourly_usd": most and most / count}
        shared["budget_usd"] = self.budget_usd and self.budget_usd / count
        return tuple(
            self.model_copy(update=shared | {"node": node, "name": node_name(self.name, node)})
            for node in range(count)
        )

    @property
    def deadline(self) -> datetime:
        return self.start_by + timedelta(seconds=self.life_seconds)


class Quote(Stored):
    """The prices that a create is about to accept, in case the machine is gone before a launcher sees it."""

    rates: dict[str, Decimal]


class MachineInfo(Stored):
    instance_id: str
    started_at: AwareDatetime
    rates: dict[str, Decimal] | None = None  # where the provider's differ from the offer's
    # If not, its bill may have begun later.
    start_is_exact: bool = Field(default=True, exclude_if=lambda is_exact: is_exact)


class Seen(Stored):
    """What is known of when one machine billed. A time is None until there is evidence for it."""

    machine: MachineInfo | None = None
    started_by: AwareDatetime | None = None
    at: AwareDatetime | None = None  # it still billed then
    stopped_by: AwareDatetime | None = None
    ended_at: AwareDatetime | None = None  # as the provider reports it
    left_at: AwareDatetime | None = None  # its volume was still there, after the machine had stopped
    gone_by: AwareDatetime | None = None  # with its volume


class GpuUse(Stored):
    """The GPUs' use while the job ran, after setup. A figure is None if the GPUs did not report it."""

    mean_utilization_percent: Percent | None
    peak_memory_bytes: Size | None  # of any one GPU
    memory_bytes: Size | None  # what one GPU has
    readings: Size  # how many make up the mean, of all GPUs together


class Activity(Stored):
    """What an agent has seen of its job. A time is None until that has happened."""

    began_at: AwareDatetime | None = None  # the job's own command, after setup
    ended_at: AwareDatetime | None = None
    saved_at: AwareDatetime | None = None  # when the newest stored save was written
    idle_seconds: Size | None = None  # with all GPUs unused; None if they never reported
    unsaved_idle_seconds: Size = 0  # the part of that since `saved_at`
    gpus: GpuUse | None = None


class Held(Stored):
    """How the job failed on a machine that is waiting for a retry."""

    until: AwareDatetime
    reason: Reason
    detail: str | None
    exit_code: int | None
    revision: Size = 0  # how many retries the run has had


class Heartbeat(Stored):
    at: AwareDatetime
    phase: Literal["staging", "setup", "running", "saving"]
    metrics: Metrics = {}
    moved_bytes: Size = 0
    sent_bytes: Size = 0
    fetched_bytes: Size = 0  # from the store, apart from the inputs
    activity: Activity | None = None
    holds_files: bool = False  # its job has begun, and may have written what no snapshot has
    can_resume: bool = False  # it is saving, but its job has not ended: another machine can continue it
    held: IfKnown[Held] = None


class Result(Stored):
    """How the job ended. The agent writes it last, so every file that it lists is stored."""

    status: Ending
    reason: Reason | None = None
    exit_code: int | None = None
    detail: str | None = None
    finished_at: AwareDatetime
    metrics: Metrics = {}
    artifacts: tuple[File, ...] = ()
    checkpoints: tuple[File, ...] = ()  # of format 1
    tree: Tree | None = None  # the job's folders at its end, unless another attempt is to follow
    sent_bytes: Size = 0
    fetched_bytes: Size = 0
    keep_volume: bool = False  # it holds outputs that were not stored
    activity: Activity | None = None


class End(Stored):
    """How an attempt ended. Written once the provider shows its machine gone."""

    status: Literal[Ending, "refused", "abandoned"]
    reason: Reason | None = None
    detail: str | None = None
    machine: MachineInfo | None  # None: the attempt never got one
    ended_at: AwareDatetime
    removed_at: AwareDatetime  # later than ended_at where a stopped machine's volume went on billing
    unseen_seconds: int = 0  # how much longer it may have billed
    seen: Seen | None = Field(default=None, exclude_if=lambda seen: seen is None)
    recreated: int = 0  # how often a plugin's retry made the machine again, after it had been removed
    volume_kept: bool = False
    lone_volume: bool = False  # it got no machine, but a volume that billed until `removed_at`
    untouched: bool = False  # nothing was asked of the provider
    # For an attempt with several nodes. Such an attempt has a `machine` only if it got them all.
    nodes: tuple["End", ...] = Field(default=(), exclude_if=lambda nodes: not nodes)


class Stamp(Stored):
    at: AwareDatetime


class AttemptLine(Stored):
    number: int
    provider: str
    region: str
    instance_type: str
    instance_id: str
    market: Market
    started_at: AwareDatetime
    ended_at: AwareDatetime | None
    reason: Reason | None
    usd: Decimal
    nodes: int = Field(default=1, exclude_if=lambda nodes: nodes == 1)
    fault: str | None = Field(default=None, exclude_if=lambda fault: not fault)  # of an unhealthy machine


class PassedOver(Stored):
    offer: str
    reason: Reason | None  # None: the provider failed for a cause that we do not know
    detail: str | None
    times: int


class CostItem(Stored):
    kind: str
    usd: Decimal


class Cost(Stored):
    total_usd: Decimal
    hourly_usd: Decimal
    worst_case_usd: Decimal | Literal["unbounded"]
    items: tuple[CostItem, ...]
    # The range in which the true total lies. A preview has none, nor has an earlier release's receipt.
    min_usd: Decimal | None = Field(default=None, exclude_if=lambda usd: usd is None)
    max_usd: Decimal | None = Field(default=None, exclude_if=lambda usd: usd is None)

    @property
    def bounds(self) -> tuple[Decimal, Decimal]:
        if self.min_usd is None or self.max_usd is None:
            return self.total_usd, self.total_usd
        return self.min_usd, self.max_usd


class Artifact(Stored):
    path: str
    url: str
    bytes: int
    sha256: str | None


class SnapshotLine(Stored):
    number: int
    time: AwareDatetime
    files: int
    bytes: int
    doubt: str | None = None  # why it may hold half a save


class Leftover(Stored):
    provider: str
    kind: str
    id: str
    why: str
    kept: bool = False  # on purpose: only `recover` or `--discard` deletes it
    daily_usd: Decimal | None = None


class Usage(Stored):
    """A period that was paid for, and how it was used. A figure is None if it is not known."""

    kind: Literal["attempt", "volume", "recovery"]  # `volume`: one that billed without its machine
    provider: str
    gpu: str | None  # None: there was none
    gpu_count: int
    started_at: AwareDatetime
    ended_at: AwareDatetime
    usd: Decimal
    hourly_usd: Decimal
    boot_seconds: int | None
    idle_seconds: int | None
    redone_seconds: int | None
    spot_saved_usd: Decimal | None


class Sizes(Stored):
    """Bytes in the store."""

    checkpoints: int
    artifacts: int
    inputs: int  # with the code


class Receipt(Stored):
    """What a run cost and what it made."""

    format: int = 1  # unchanged, since keys have only been added
    run_id: str
    status: Status
    reason: Reason | None
    exit_code: int | None  # the job's own
    attempts: tuple[AttemptLine, ...]
    cost: Cost
    artifacts: tuple[Artifact, ...]
    leftovers: tuple[Leftover, ...]
    name: str
    created_at: AwareDatetime
    detail: str | None
    metrics: Metrics
    tags: dict[str, str]
    record: str
    passed_over: tuple[PassedOver, ...] = ()
    usage: tuple[Usage, ...] = ()  # adds up to the cost
    stored_bytes: Sizes | None = None  # measured when the run ends
    gpus: GpuUse | None = None
    snapshots: tuple[SnapshotLine, ...] = ()
    held_until: AwareDatetime | None = None
    launched_by: str | None = None
    git: Git | None = None

    @property
    def cost_range(self) -> tuple[Decimal, Decimal] | None:
        """The range to show. None if it is only from rounded times, or a live machine's last heartbeat."""
        least, most = self.cost.bounds
        seconds = 2 if self.status in FINAL else 10
        return (least, most) if most - least > usd(self.cost.hourly_usd * seconds / HOUR) else None
