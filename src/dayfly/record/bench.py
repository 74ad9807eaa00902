"""What `dayfly bench` measured: `<storage>/bench/<run id>.json`. None always means "not measured"."""

# ruff: noqa: RUF012 (pydantic copies defaults)

import contextlib
import json
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from typing import Annotated

from pydantic import AwareDatetime, Field

from dayfly.errors import RecordError
from dayfly.market.offer import Market
from dayfly.record.formats import Percent, Reason, Size, Status, Stored
from dayfly.record.run_record import RunRecord, attempt_key
from dayfly.record.store import Store

FORMAT = 1
FOLDER = "bench"
READINGS = "dayfly-bench.json"
TAG = "bench"  # on each of its runs: the bench's name
KIND_TAG, COMMIT_TAG, HISTORY_TAG = "bench-kind", "bench-commit", "bench-history"
INTERRUPT = "interrupt"  # the bench itself causes such a run's first reclaim
Positive = Annotated[float, Field(gt=1e-12, lt=1e18)]
Amount = Annotated[float, Field(ge=0, lt=1e18)]
Count = Annotated[int, Field(ge=1, lt=2**53)]
Text = Annotated[str, Field(max_length=300)]


class Repeats(Stored):
    """One figure, measured once or more on one machine."""

    values: tuple[Positive, ...] = Field(min_length=1, max_length=1000)

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def spread(self) -> float | None:
        """The standard deviation as a share of the mean."""
        return statistics.stdev(self.values) / statistics.mean(self.values) if len(self.values) > 1 else None


class Workload(Stored):
    """Rates are of all devices and nodes together."""

    name: Text  # `mlp`, `transformer`, or `job:NAME` for the user's own
    settings: dict[Text, Text] = {}  # rates compare only where name and settings are equal
    steps_per_second: Repeats | None = None
    samples_per_second: Repeats | None = None
    samples_per_epoch: Count | None = None
    gpu_utilization_percent: Percent | None = None
    peak_memory_bytes: Size | None = None  # on one GPU


class Machine(Stored):
    provider: str
    region: str
    instance_type: str
    market: Market
    gpu: str | None  # as the offer names it
    gpu_count: int  # of one node
    nodes: int = 1
    hourly_usd: Decimal  # of all nodes, with their volumes
    device: Text | None = None  # as the machine names its GPU or CPU
    threads: Count | None = None  # of each process, where the work ran on a CPU

    @property
    def label(self) -> str:
        """Tells configurations apart, leaving out region and price."""
        parts = (
            self.provider if self.instance_type == self.provider else f"{self.provider} {self.instance_type}",
            self.gpu and f"{self.gpu}:{self.gpu_count}",
            self.threads and f"{self.threads} thread{'s' if self.threads > 1 else ''}",
            self.nodes > 1 and f"{self.nodes} nodes",
            self.market != "on-demand" and self.market,
        )
        return ", ".join(part for part in parts if part)


class AllReduce(Stored):
    backend: Text
    ranks: Count
    latency_seconds: Repeats  # of 4 bytes
    bytes: Count
    bus_bytes_per_second: Repeats  # bytes / time x 2(ranks - 1) / ranks, as nccl-tests counts


class Transfer(Stored):
    bytes: Count
    write_bytes_per_second: Repeats | None = None
    read_bytes_per_second: Repeats | None = None


class Recovery(Stored):
    """After a forced reclaim."""

    seconds: Amount | None = None  # from the reclaim to the first step on the next machine
    lost_seconds: Amount | None = None  # of work that no stored checkpoint held
    lost_steps: Size | None = None
    checkpoint_seconds: Positive | None = None  # the interval that the job saved at


class Readings(Stored):
    """What one attempt measured: an artifact that the agent writes, so it is not trusted."""

    format: int = 1
    software: dict[Text, Text] = Field(default={}, max_length=50)
    device: Text | None = None
    threads: Count | None = None
    workloads: tuple[Workload, ...] = Field(default=(), max_length=50)
    all_reduce: AllReduce | None = None
    disk: Transfer | None = None
    store: Transfer | None = None
    missing: dict[Text, Text] = Field(default={}, max_length=50)
    probe_seconds: Amount = 0  # spent on `all_reduce`, `disk` and `store` before the job
    first_step_at: AwareDatetime | None = None  # by the store's clock
    # The reclaimed attempt leaves these three for the next one:
    forced_at: AwareDatetime | None = None
    trail: tuple[tuple[Amount, Amount], ...] = Field(default=(), max_length=1000)  # seconds, and the step
    stride: Amount = 1  # steps from one line of metrics to the next
    recovery: Recovery | None = None  # measured by that next attempt


class BenchResult(Stored):
    """What one run of a bench measured. A run that got no machine has no result."""

    format: int = FORMAT
    run_id: str
    bench: str  # runs that were launched together share it
    at: AwareDatetime
    status: Status
    reason: Reason | None = None
    usd: Decimal  # what the run cost
    machine: Machine
    software: dict[Text, Text] = {}  # versions of `python`, `torch`, `cuda`, `nccl`, `driver`, `dayfly`
    commit: str | None = None  # of the job's code
    job: dict[Text, Text] = {}  # a digest of each spec field that says what work the job does
    workloads: tuple[Workload, ...] = ()
    all_reduce: AllReduce | None = None
    disk: Transfer | None = None
    store: Transfer | None = None
    first_step_seconds: Amount | None = None  # from the request for the machine
    recovery: Recovery | None = None
    missing: dict[Text, Text] = {}  # why a figure is None, by its field's name
    baseline: bool = True  # false if `--check` must not compare later runs with it
    accepted: bool = False  # true if it must not compare them with earlier ones

    def workload(self, name: str) -> Workload | None:
        return next((one for one in self.workloads if one.name == name), None)


def readings_of(record: RunRecord, attempt_id: int) -> Readings | None:
    with contextlib.suppress(RecordError):
        return record.read(attempt_key(attempt_id, f"artifacts/{READINGS}"), Readings)
    return None


def key_of(run_id: str) -> str:
    return f"{FOLDER}/{run_id}.json"


def write(store: Store, result: BenchResult) -> None:
    store.put(key_of(result.run_id), result.model_dump_json().encode())


def read(store: Store, key: str) -> BenchResult | None:
    if (data := store.get(key)) is None:
        return None
    try:
        if (found := json.loads(data)["format"]) > FORMAT:
            what = f"bench format {found} is newer than this dayfly"
            raise RecordError(what, "Upgrade dayfly.", store.url(key))
        return BenchResult.model_validate_json(data)
    except (ValueError, LookupError, TypeError):
        raise RecordError("this bench result is damaged", where=store.url(key)) from None


def results(store: Store, skipped: Callable[[RecordError], None] = lambda error: None) -> list[BenchResult]:
    """Every result in the store, oldest first. `skipped` gets the error of each that cannot be read."""

    def try_read(key: str) -> BenchResult | RecordError | None:
        try:
            return read(store, key)
        except RecordError as error:
            return error

    keys = sorted(meta["path"] for meta in store.objects(FOLDER) if meta["path"].endswith(".json"))
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(try_read, keys))
    for one in found:
        if isinstance(one, RecordError):
            skipped(one)
    return sorted((one for one in found if isinstance(one, BenchResult)), key=lambda one: one.at)
