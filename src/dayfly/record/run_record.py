"""The objects under `<storage>/runs/<run id>/`."""

import contextlib
import itertools
import json
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel

from dayfly.errors import RecordError, UsageError
from dayfly.record import formats, nodes
from dayfly.record.formats import AttemptRequest, End, FrozenRun, Heartbeat, MachineInfo, Receipt, Result
from dayfly.record.hidden_names import HiddenNames

if TYPE_CHECKING:
    from dayfly.record.store import Store

M = TypeVar("M", bound=BaseModel)
RUN, INPUTS, SECRETS = "run.json", "inputs.json", "secrets.bin"
CANCEL, RECEIPT, CLOSED = "cancel.json", "receipt.json", "closed.json"
REQUEST, MACHINE, STOP, END = "intent.json", "machine.json", "stop.json", "end.json"
SEEN = "seen.json"  # when a launcher last saw the machine bill, in case it dies as it removes it
QUOTE = "quote.json"
DECLARED = "declared.json"  # the whole machine is in the Pulumi state
CLAIM, HEARTBEAT, RESULT = "claim", "heartbeat.json", "result.json"
RECOVERED = "recovered.json"  # the result of an attempt whose outputs were read from its kept volume
_MAX_SERIES_BYTES = 2**20


class NewerFormatError(RecordError):
    """Nothing is wrong with the record: a later release wrote it."""


def attempt_key(attempt_id: int, name: str, node: int = 0) -> str:
    return f"attempts/{attempt_id}/nodes/{node}/{name}" if node else f"attempts/{attempt_id}/{name}"


@dataclass(frozen=True)
class Attempt:
    """All that the record knows of one request for a machine."""

    request: AttemptRequest
    machine: MachineInfo | None = None
    heartbeat: Heartbeat | None = None
    result: Result | None = None
    end: End | None = None
    recovered: bool = False
    given_up: bool = False  # a launcher asked it to stop
    nodes: tuple["Attempt", ...] = ()  # if it has several machines; the fields above then combine these

    @staticmethod
    def of(request: AttemptRequest, each: Sequence["Attempt"], end: End | None) -> "Attempt":
        if len(each) == 1:
            return each[0]
        result = nodes.result_of([one.result for one in each], end)
        ran = not end or end.machine
        is_stored = bool(result and result.reason != "upload_failed")
        return Attempt(
            request,
            each[0].machine if all(one.machine for one in each) else None,
            nodes.heartbeat_of([one.heartbeat for one in each]) if ran else None,
            result,
            end,
            recovered=is_stored and any(one.recovered for one in each),
            given_up=any(one.given_up for one in each),
            nodes=tuple(each),
        )


@dataclass(frozen=True)
class RunState:
    run: FrozenRun
    attempts: tuple[Attempt, ...] = ()
    cancelled: bool = False
    recoveries: tuple[Attempt, ...] = ()  # the machines of `recover`, which never run the job


class RunRecord:
    def __init__(self, store: "Store", run_id: str) -> None:
        self.store, self.run_id = store, run_id
        self._run: FrozenRun | None = None
        self.names = HiddenNames()  # only a process that has the job's secrets replaces it

    @property
    def url(self) -> str:
        return self.store.url(self.key(""))

    @property
    def address(self) -> dict[str, str]:
        """How Pulumi programs and their state name this record."""
        return {"storage": self.store.location.model_dump_json(), "run_id": self.run_id}

    def key(self, name: str) -> str:
        return f"runs/{self.run_id}/{name}".rstrip("/")

    def has(self, name: str) -> bool:
        return self.store.head(self.key(name)) is not None

    def read(self, name: str, model: type[M]) -> M | None:
        data = self.store.get(self.key(name))
        if data is None:
            return None
        where = self.store.url(self.key(name))
        try:
            known = model.model_fields.get("format")
            if known and (found := json.loads(data)["format"]) > known.default:
                what = f"record format {found} is newer than this dayfly"
                raise NewerFormatError(what, "Upgrade dayfly.", where)
            return model.model_validate_json(data)
        except (ValueError, LookupError, TypeError, RecursionError):
            raise RecordError("this part of the record is damaged", where=where) from None

    def write(self, name: str, value: BaseModel) -> None:
        self.store.put(self.key(name), value.model_dump_json().encode())

    def write_once(self, name: str, value: BaseModel) -> bool:
        return self.store.claim(self.key(name), value.model_dump_json().encode())

    def stamp(self, name: str) -> None:
        self.write_once(name, formats.Stamp(at=formats.now()))

    @property
    def run(self) -> FrozenRun:
        self._run = self._run or self.read(RUN, FrozenRun)
        if self._run is None:
            raise UsageError(f"there is no run at {self.url}", "`dayfly ls` lists the runs.")
        return self._run

    @run.setter
    def run(self, revised: FrozenRun) -> None:
        """For the agent, which goes by the latest retry."""
        self._run = revised

    def final_receipt(self) -> Receipt | None:
        return self.read(RECEIPT, Receipt)

    def requests(self) -> list[AttemptRequest]:
        keys = (attempt_key(attempt_id, REQUEST) for attempt_id in itertools.count(1))
        found = (self.read(key, AttemptRequest) for key in keys)
        return [request for request in itertools.takewhile(bool, found) if request]

    def read_from_machines(self, name: str, model: type[M]) -> Iterator[tuple[AttemptRequest, int, M]]:
        """Each machine's object of this name, with its request and node. Skips damaged or oversized ones."""
        for request in self.requests():
            for node in range(request.offer.nodes):
                own = attempt_key(request.attempt_id, name, node)
                about = self.store.head(self.key(own))
                try:
                    found = self.read(own, model) if about and about["size"] <= _MAX_SERIES_BYTES else None
                except RecordError:
                    continue
                if found:
                    yield request, node, found

    def is_declared(self, request: AttemptRequest) -> bool:
        return self.has(attempt_key(request.attempt_id, DECLARED))

    def read_attempt(self, request: AttemptRequest) -> Attempt:
        """`request` may also be that of a single node."""
        # The end is read first: once it exists, nothing else changes.
        end = self.read(attempt_key(request.attempt_id, END), End)
        return Attempt.of(request, [self._read_node(node, end) for node in request.nodes], end)

    def _read_node(self, request: AttemptRequest, end: End | None) -> Attempt:
        attempt_id, node = request.attempt_id, request.node
        end = end.nodes[node] if end and end.nodes else end
        try:
            heartbeat = self.read(attempt_key(attempt_id, HEARTBEAT, node), Heartbeat)
        except RecordError:  # its machine was alive when it wrote this, and may have outputs
            written = self.store.modified(self.key(attempt_key(attempt_id, HEARTBEAT, node)))
            at = (written or request.created_at).replace(microsecond=0)
            heartbeat = Heartbeat(at=at, phase="running", holds_files=True)
        try:
            result = self.read(attempt_key(attempt_id, RESULT, node), Result)
        except RecordError as error:  # what a machine wrote must never block its teardown
            at = heartbeat.at if heartbeat else request.created_at
            result = Result(
                status="failed", reason="upload_failed", detail=str(error), finished_at=at, keep_volume=True
            )
        machine = self.read(attempt_key(attempt_id, MACHINE, node), MachineInfo)
        if end and end.reason == "upload_failed":
            with contextlib.suppress(RecordError):
                if recovered := self.read(attempt_key(attempt_id, RECOVERED, node), Result):
                    return Attempt(request, machine, heartbeat, recovered, end, recovered=True)
        given_up = not (end or result) and self.has(attempt_key(attempt_id, STOP))
        return Attempt(request, machine, heartbeat, result, end, given_up=given_up)

    def state(self, requests: list[AttemptRequest] | None = None) -> RunState:
        found = list(map(self.read_attempt, self.requests() if requests is None else requests))
        attempts = tuple(one for one in found if one.request.recovers is None)
        recoveries = tuple(one for one in found if one.request.recovers is not None)
        return RunState(self.run, attempts, self.has(CANCEL), recoveries)

    def clock_offset(self) -> timedelta:
        """What to add to this computer's clock to get the store's. This writes, so previews skip it."""
        key = self.key(f"clock/{uuid.uuid4().hex}")
        before = formats.now()
        self.store.put(key, b"")
        after = formats.now()
        stored: datetime = self.store.modified(key) or after
        self.store.delete(key)
        slack = timedelta(seconds=2)  # stores round their times
        agrees = before - slack <= stored <= after + slack
        return timedelta(0) if agrees else stored.replace(microsecond=0) - after
