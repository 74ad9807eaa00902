"""One round of reaping: its settings, and the lines in which it says what it found."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from dayfly.components.contract import Tagged
from dayfly.errors import DayflyError
from dayfly.market import cost
from dayfly.market.offer import Offer
from dayfly.plan.ending import Sighting
from dayfly.record.formats import Intent
from dayfly.record.run_record import CLOSED, RunRecord
from dayfly.record.store import Store
from dayfly.stacks import tries
from dayfly.stacks.lifecycle import Stack
from dayfly.stacks.reporter import Clock, Reporter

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
class Round:
    store: Store
    reporter: Reporter
    clock: Clock
    dry_run: bool
    discard: bool
    stack_of: StackOf
    lines: list[Line] = field(default_factory=list)
    known: list[Offer] = field(default_factory=list)  # those of the open runs' tries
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

    def say(self, verdict: Verdict, tagged: Tagged, sighting: Sighting | None, why: str) -> None:
        line = Line(
            verdict=verdict,
            kind="volume" if sighting and sighting.state == "kept" else "machine",
            id=(sighting and (sighting.volume or sighting.id)) or tagged.name,
            run_id=tagged.run_id,
            provider=tagged.offer.provider,
            hourly_usd=hourly_usd(tagged.offer, sighting),
            why=why,
        )
        self.lines.append(line)

    def settle(self, record: RunRecord, intent: Intent, sighting: Sighting | None, why: str) -> None:
        """Removes what is left of a try that is over."""
        tagged = Tagged(intent.name, record.run_id, intent.deadline, intent.offer)
        if intent.offer.nodes > 1:
            self.judged |= {node.name for node in intent.nodes}
        if not self.dry_run:
            if leftover := tries.settle(record, intent, self.clock, self.reporter, discard=self.discard):
                if leftover.kept and sighting:
                    sighting = replace(sighting, state="kept", volume=leftover.id, nodes=())
                return self.say("kept" if leftover.kept else "failed", tagged, sighting, leftover.why)
            tries.inventory_of(intent).tidy(intent)
        if (sighting and sighting.state != "gone") or record.has(CLOSED):
            self.say(self.removed, tagged, sighting, why)


def hourly_usd(offer: Offer, sighting: Sighting | None) -> Decimal:
    if sighting is None or sighting.state in ("gone", "pending"):
        return cost.usd(0)
    if sighting.nodes:
        return sum((hourly_usd(offer.each, one) for one in sighting.nodes), cost.usd(0))
    rates = offer.rates | (sighting.rates or {})
    only_volume = sighting.state == "kept" or sighting.ended_at or not sighting.started_at
    return cost.usd(rates.get("volume", 0) if only_volume else sum(rates.values()))
