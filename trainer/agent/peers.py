"""The other nodes of a try. They meet through the record, and when the job ends on one it ends on all."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from dayfly.errors import DayflyError
from dayfly.plan.ending import BOOT_LIMIT, SILENCE_LIMIT
from dayfly.record.formats import Intent, Result
from dayfly.record.nodes import HALT, PRESENCE, Halt, Presence
from dayfly.record.run_record import RESULT, RunRecord, in_slot
from dayfly.trainer.agent import network
from dayfly.trainer.agent.journal import Journal
from dayfly.trainer.agent.network import Meeting
from dayfly.trainer.agent.stops import Stop, Stops

ARRIVAL_SECONDS = BOOT_LIMIT.total_seconds()
LOST_SECONDS = 60  # of silence, from a node that cannot be reached either
_BEAT_SECONDS = 5
_HALT_SECONDS = 10  # with a failing store, after which saving matters more


@dataclass
class Peer:
    presence: Presence | None = None
    has_left: bool = False  # with its result stored
    silent_seconds: float = 0  # while the store answered us
    answers: bool = True  # on the network, when it was last asked


class Peers:
    def __init__(
        self, record: RunRecord, intent: Intent, count: int, address: str, stops: Stops, journal: Journal
    ) -> None:
        self.record, self.slot, self.node = record, intent.slot, intent.node
        self.stops, self.journal = stops, journal
        self.others = {node: Peer() for node in range(count) if node != self.node}
        self.pause = 0.2 if record.store.location.scheme == "file" else 1.2  # GCS takes one write a second
        self.presence = Presence(
            address=address, agent_port=network.listen(address), job_port=network.free_port()
        )
        self._told: Presence | None = None
        self._told_at = self._read_at = self._began = time.monotonic()
        self._telling = threading.Lock()
        self._have_met = False
        self._halt: Halt | None = None  # the record's
        self._own_halt: Halt | None = None
        self._followed: Stop | None = None
        self.round = 0  # the job starts again after each fallback
        self._halting = threading.Lock()

    def keep_in_touch(self, done: threading.Event) -> None:
        while True:
            for action in (self._share_halt, self.tell, self._listen):
                with contextlib.suppress(DayflyError):
                    action()
            if done.wait(self.pause):
                return

    def tell(self, **news: object) -> None:
        """Raises if the store fails; the news is then told with the next beat."""
        with self._telling:
            self.presence = self.presence.model_copy(update=news)
            if self.presence != self._told or time.monotonic() > self._told_at + _BEAT_SECONDS:
                self.presence = self.presence.model_copy(update={"beat": self.presence.beat + 1})
                self.record.write(in_slot(self.slot, PRESENCE, self.node), self.presence)
                self._told, self._told_at = self.presence, time.monotonic()

    def meet(self) -> Meeting | None:
        """Waits until every node has come. None if there is a stop first."""
        if not (every := self._await(lambda _: True)):
            return None
        if self.node and not network.answers(every[0].address, every[0].agent_port):
            self.journal.say(f"WARNING: node 0 does not answer at {every[0].address}. Is a firewall between?")
        return Meeting(self.node, tuple(one.address for one in every), every[0].job_port)

    def start_together(self, restored: str) -> None:
        """Waits until every node is set up, so that a slow one cannot outlast the job's own rendezvous."""
        with contextlib.suppress(DayflyError):
            self.tell(restored=restored, round=self.round, has_changes=False, has_saves=False)
        every = self._await(lambda one: one.restored is not None and one.round == self.round)
        if len({one.restored for one in every}) > 1:
            self.stops.notice(Stop("interrupted", "machine_lost", "the nodes restored different snapshots"))
        self._have_met = True

    def agree_to_fall_back(self, would: bool, complaints: list[str]) -> tuple[bool, list[str]]:
        """Once the job has ended here: whether all nodes would, and all their jobs' complaints."""
        ended = self.round
        with contextlib.suppress(DayflyError):
            self.tell(ended_round=ended, would_fall_back=would, complaints=tuple(complaints))
        if not would:
            return False, []
        with self._halting:
            self.stops.withdraw(self._followed)
            self.round, self._have_met = ended + 1, False
            self._halt = self._own_halt = self._followed = None
        every = self._await(lambda one: one.ended_round == ended)
        agreed = bool(every) and all(one.would_fall_back for one in every)
        return agreed, [line for one in every for line in one.complaints]

    def _await(self, is_ready: Callable[[Presence], bool]) -> list[Presence]:
        say_at = time.monotonic() + 10
        while not self.stops.current():
            has_left = [node for node, peer in self.others.items() if peer.has_left]
            known = {node: peer.presence for node, peer in self.others.items()} | {self.node: self._told}
            ready = {node: one for node, one in sorted(known.items()) if one and is_ready(one)}
            if not (late := sorted(known.keys() - ready.keys())):
                return list(ready.values())
            if self.round and set(late).intersection(has_left):
                break
            if time.monotonic() > say_at:
                say_at += 300
                self.journal.say(f"waiting for node {', '.join(map(str, late))}")
            time.sleep(0.05)
        return []

    def is_lost(self, node: int, seconds: float = LOST_SECONDS) -> bool:
        """One that is only cut off from the store may be training as well as ever."""
        peer = self.others[node]
        limit = SILENCE_LIMIT.total_seconds() if peer.answers else seconds
        return not peer.has_left and peer.silent_seconds > limit

    def conclude(self, result: Result) -> Result:
        """Tells the others how the job ended here. If it had ended elsewhere first, that is the result."""
        if result.status == "succeeded" and not self.stops.current():
            return result
        # The job's own connections break sooner than the reason gets here through the store.
        give_up = time.monotonic() + 3 * self.pause * (result.reason == "job_failed")
        while not self.stops.current() and time.monotonic() < give_up:
            time.sleep(0.05)
        if result.reason == "job_failed" and (stop := self.stops.current()):
            result = result.model_copy(
                update={"status": stop.status, "reason": stop.reason, "detail": stop.why}
            )
        own = Halt(node=self.node, **result.model_dump(include={"status", "reason", "detail", "exit_code"}))
        self._own_halt, give_up = own, time.monotonic() + _HALT_SECONDS
        while not self._halt and time.monotonic() < give_up:
            time.sleep(0.05)
        follows = self._followed and (self.stops.current() is self._followed or result.reason == "job_failed")
        cause = self._halt if follows and self._halt else own
        if result.status == "succeeded" and result.exit_code == 0:
            return result  # it had finished
        said = {"status": cause.status, "reason": cause.reason, "detail": _named(cause)}
        return result.model_copy(update=said | {"exit_code": cause.exit_code or result.exit_code})

    def _share_halt(self) -> None:
        with self._halting:
            if not self._halt:
                self._exchange_halt(in_slot(self.slot, f"{self.round}.{HALT}" if self.round else HALT))

    def _exchange_halt(self, name: str) -> None:
        own = self._own_halt
        if stop := self.stops.current():
            why = None if stop.status == "cancelled" else stop.why
            own = Halt(
                node=self.node,
                status=stop.status,
                reason=stop.reason,
                detail=why,
                grace_seconds=stop.grace_seconds,
            )
        if own:
            self.record.write_once(name, own)
        halt = self.record.read(name, Halt)
        if halt and halt.node != self.node:
            why = _named(halt) or "the run was cancelled"
            self._followed = Stop(halt.status, halt.reason, why, halt.grace_seconds)
            self.stops.notice(self._followed)
        self._halt = halt

    def _listen(self) -> None:
        """Node 0 watches all, and all watch node 0, so that requests grow only with the number of nodes."""
        first = self.others.get(0)
        watched = [0] if first and self._have_met and not first.has_left else list(self.others)
        passed, self._read_at = min(time.monotonic() - self._read_at, _BEAT_SECONDS), time.monotonic()
        for node in watched:
            peer = self.others[node]
            if peer.has_left:
                continue
            has_left = self.record.has(in_slot(self.slot, RESULT, node))  # first: its last word is then there
            presence = self.record.read(in_slot(self.slot, PRESENCE, node), Presence)
            peer.silent_seconds = (
                peer.silent_seconds + passed if presence and presence == peer.presence else 0
            )
            peer.presence, peer.has_left = presence, has_left
            if presence and peer.silent_seconds > 2 * _BEAT_SECONDS and not has_left:
                peer.answers = network.answers(presence.address, presence.agent_port)
            if has_left and not (presence and presence.restored):  # it will never start the job
                self._share_halt()
                self.stops.notice(Stop("interrupted", "machine_lost", f"node {node} has gone"))
            elif self.is_lost(node):
                self.stops.notice(Stop("interrupted", "machine_lost", f"lost touch with node {node}", 15))
            elif not presence and time.monotonic() > self._began + ARRIVAL_SECONDS:
                self.stops.notice(Stop("failed", "boot_timeout", f"node {node} never came"))


def _named(halt: Halt) -> str | None:
    return halt.detail and f"node {halt.node}: {halt.detail}"
