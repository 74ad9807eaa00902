"""One run of `reap`: its settings, what it has seen so far, and the lines of its report."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from dayfly.components.tags import FoundMachine
from dayfly.errors import DayflyError
from dayfly.market import cost
from dayfly.market.offer import Offer
from dayfly.plan.attempt_end import MachineStatus
from dayfly.record.formats import AttemptRequest
from dayfly.record.run_record import CLOSED, RunRecord
from dayfly.record.store import Store
from dayfly.stacks.attempts.end import end_attempt
from dayfly.stacks.attempts.inventory import inventory_of
from dayfly.stacks.reporter import Clock, Reporter
from dayfly.stacks.runs.loop import Stack

Verdict = Literal["removed", "would remove", "left", "kept", "failed"]
Kind = Literal["run", "machine", "volume", "stack", "provider", "storage"]
StackOf = Callable[[RunRecord, Reporter], Stack | None]


class Line(BaseModel, frozen=True):
    verdict: Verdict
    kind: Kind
    id: str
    run_id: str | None = None
    provider: str | None = None
    hourly_usd: Decimal = cost.usd(0)
    why: str


@dataclass
class Reaper:
    store: Store
    reporter: Reporter
    clock: Clock
    dry_run: bool
    discard: bool
    stack_of: StackOf
    providers: Sequence[str] = ()  # none means all
    lines: list[Line] = field(default_factory=list)
    known: list[Offer] = field(default_factory=list)  # the offers of attempts that may be live
    judged: set[str] = field(default_factory=set)  # machines' names

    @property
    def removed(self) -> Verdict:
        return "would remove" if self.dry_run else "removed"

    @contextlib.contextmanager
    def noting_failure(self, kind: Kind, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            why = error.what if isinstance(error, DayflyError) else repr(error)
            self.lines.append(Line(verdict="failed", kind=kind, id=name, why=why))

    def report(
        self, verdict: Verdict, machine: FoundMachine, observed: MachineStatus | None, why: str
    ) -> None:
        line = Line(
            verdict=verdict,
            kind="volume" if observed and observed.state == "kept" else "machine",
            id=(observed and (observed.volume or observed.id)) or machine.name,
            run_id=machine.run_id,
            provider=machine.offer.provider,
            hourly_usd=hourly_usd(machine.offer, observed),
            why=why,
        )
        self.lines.append(line)

    def remove_remains(
        self, record: RunRecord, request: AttemptRequest, observed: MachineStatus | None, why: str
    ) -> None:
        """Removes what is left of an attempt that is over."""
        machine = FoundMachine(request.name, record.run_id, request.deadline, request.offer)
        if request.offer.nodes > 1:
            self.judged |= {node.name for node in request.nodes}
        if not self.dry_run:
            if leftover := end_attempt(record, request, self.clock, self.reporter, discard=self.discard):
                if leftover.kept and observed:
                    observed = replace(observed, state="kept", volume=leftover.id, nodes=())
                return self.report("kept" if leftover.kept else "failed", machine, observed, leftover.why)
            if record.has(CLOSED):
                inventory_of(request).remove_free_resources(request)
            else:
                inventory_of(request).remove_attempt_resources(request)
        if (observed and observed.state != "gone") or record.has(CLOSED):
            self.report(self.removed, machine, observed, why)


def hourly_usd(offer: Offer, observed: MachineStatus | None) -> Decimal:
    if observed is None or observed.state in ("gone", "pending"):
        return cost.usd(0)
    if observed.nodes:
        return sum((hourly_usd(offer.each, one) for one in observed.nodes), cost.usd(0))
    rates = offer.rates | (observed.rates or {})
    only_volume = observed.state == "kept" or observed.ended_at or not observed.started_at
    return cost.usd(rates.get("volume", 0) if only_volume else sum(rates.values()))
