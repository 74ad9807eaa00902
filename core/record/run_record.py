"""The objects under `<storage>/runs/<run id>/`."""

import contextlib
import itertools
import json
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel, ValidationError

from dayfly.errors import RecordError, UsageError
from dayfly.record import formats, nodes
from dayfly.record.formats import End, FrozenRun, Heartbeat, Intent, MachineNote, Receipt, Result, Stamp

if TYPE_CHECKING:
    from dayfly.record.store import Store

M = TypeVar("M", bound=BaseModel)
RUN, INPUTS, SECRETS = "run.json", "inputs.json", "secrets.bin"
CANCEL, RECEIPT, CLOSED = "cancel.json", "receipt.json", "closed.json"
INTENT, MACHINE, STOP, END = "intent.json", "machine.json", "stop.json", "end.json"
SEEN = "seen.json"  # when a launcher last saw the machine bill, in case it dies as it removes it
QUOTE = "quote.json"
DECLARED = "declared.json"  # the whole machine is in the Pulumi state
CLAIM, HEARTBEAT, RESULT = "claim", "heartbeat.json", "result.json"
RECOVERED = "recovered.json"  # the result of a try whose outputs came off its kept volume
_MAX_SERIES_BYTES = 2**20


def in_slot(slot: int, name: str, node: int = 0) -> str:
    return f"attempts/{slot}/nodes/{node}/{name}" if node else f"attempts/{slot}/{name}"


@dataclass(frozen=True)
class Try:
    """All that the record knows of one request for a machine."""

    intent: Intent
    machine: MachineNote | None = None
    heartbeat: Heartbeat | None = None
    result: Result | None = None
    end: End | None = None
    recovered: bool = False
    given_up: bool = False  # a launcher asked it to stop
    nodes: tuple["Try", ...] = ()  # if it is for several machines; the fields above then sum these up

    @staticmethod
    def of(intent: Intent, each: Sequence["Try"], end: End | None) -> "Try":
        if len(each) == 1:
            return each[0]
        result = nodes.result_of([one.result for one in each], end)
        ran = not end or end.machine
        return Try(
            intent,
            each[0].machine if all(one.machine for one in each) else None,
            nodes.heartbeat_of([one.heartbeat for one in each]) if ran else None,
            result,
            end,
            recovered=any(one.recovered for one in each)
            and bool(result and result.reason != "upload_failed"),
            given_up=any(one.given_up for one in each),
            nodes=tuple(each),
        )


@dataclass(frozen=True)
class RunState:
    run: FrozenRun
    tries: tuple[Try, ...] = ()
    cancelled: bool = False
    helpers: tuple[Try, ...] = ()  # the machines of `recover`, which never run the job


class RunRecord:
    def __init__(self, store: "Store", run_id: str) -> None:
        self.store, self.run_id = store, run_id
        self._run: FrozenRun | None = None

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
                raise RecordError(
                    f"record format {found} is newer than this dayfly", "Upgrade dayfly.", where
                )
            return model.model_validate_json(data)
        except (ValidationError, ValueError, LookupError, TypeError):
            raise RecordError("this part of the record is damaged", where=where) from None

    def write(self, name: str, value: BaseModel) -> None:
        self.store.put(self.key(name), value.model_dump_json().encode())

    def write_once(self, name: str, value: BaseModel) -> bool:
        return self.store.claim(self.key(name), value.model_dump_json().encode())

    def stamp(self, name: str) -> None:
        self.write_once(name, Stamp(at=formats.now()))

    @property
    def run(self) -> FrozenRun:
        self._run = self._run or self.read(RUN, FrozenRun)
        if self._run is None:
            raise UsageError(f"there is no run at {self.url}", "`dayfly ls` lists the runs.")
        return self._run

    def final_receipt(self) -> Receipt | None:
        return self.read(RECEIPT, Receipt)

    def intents(self) -> list[Intent]:
        found = (self.read(in_slot(slot, INTENT), Intent) for slot in itertools.count(1))
        return [intent for intent in itertools.takewhile(bool, found) if intent]

    def of_machines(self, name: str, model: type[M]) -> Iterator[tuple[Intent, int, M]]:
        """With the node, from each machine that left one. What is damaged or too large is left out."""
        for intent in self.intents():
            for node in range(intent.offer.nodes):
                own = in_slot(intent.slot, name, node)
                about = self.store.head(self.key(own))
                try:
                    found = self.read(own, model) if about and about["size"] <= _MAX_SERIES_BYTES else None
                except RecordError:
                    continue
                if found:
                    yield intent, node, found

    def is_declared(self, intent: Intent) -> bool:
        return self.has(in_slot(intent.slot, DECLARED))

    def read_try(self, intent: Intent) -> Try:
        """`intent` may also be that of one of its nodes."""
        # The end is read first: once it exists, nothing else changes.
        end = self.read(in_slot(intent.slot, END), End)
        return Try.of(intent, [self._read_node(node, end) for node in intent.nodes], end)

    def _read_node(self, intent: Intent, end: End | None) -> Try:
        slot, node = intent.slot, intent.node
        end = end.nodes[node] if end and end.nodes else end
        try:
            heartbeat = self.read(in_slot(slot, HEARTBEAT, node), Heartbeat)
        except RecordError:
            heartbeat = None
        try:
            result = self.read(in_slot(slot, RESULT, node), Result)
        except RecordError as error:  # what a machine wrote must never block its teardown
            at = heartbeat.at if heartbeat else intent.created_at
            result = Result(
                status="failed", reason="upload_failed", detail=str(error), finished_at=at, keep_volume=True
            )
        machine = self.read(in_slot(slot, MACHINE, node), MachineNote)
        if end and end.reason == "upload_failed":
            with contextlib.suppress(RecordError):
                if recovered := self.read(in_slot(slot, RECOVERED, node), Result):
                    return Try(intent, machine, heartbeat, recovered, end, recovered=True)
        given_up = not (end or result) and self.has(in_slot(slot, STOP))
        return Try(intent, machine, heartbeat, result, end, given_up=given_up)

    def state(self, intents: list[Intent] | None = None) -> RunState:
        found = list(map(self.read_try, self.intents() if intents is None else intents))
        tries = tuple(one for one in found if one.intent.recovers is None)
        helpers = tuple(one for one in found if one.intent.recovers is not None)
        return RunState(self.run, tries, self.has(CANCEL), helpers)

    def clock_offset(self) -> timedelta:
        """What to add to this computer's clock to get the store's. It writes, so previews do without."""
        key = self.key(f"clock/{uuid.uuid4().hex}")
        before = formats.now()
        self.store.put(key, b"")
        after = formats.now()
        stored: datetime = self.store.modified(key) or after
        self.store.delete(key)
        slack = timedelta(seconds=2)  # stores round their times
        return (
            timedelta(0)
            if before - slack <= stored <= after + slack
            else stored.replace(microsecond=0) - after
        )
