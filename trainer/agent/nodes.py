"""An attempt's other nodes. They talk through the record, and when the job ends on one it ends on all."""

import contextlib
import secrets
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass

from dayfly.errors import DayflyError
from dayfly.plan.attempt_end import SILENCE_LIMIT
from dayfly.record.formats import Result
from dayfly.record.nodes import HALT, PRESENCE, Halt, Presence
from dayfly.record.run_record import RESULT, attempt_key
from dayfly.trainer.agent.stops import Stop, Stops
from dayfly.trainer.agent.telemetry.journal import Journal

LOOPBACK = "127.0.0.1"
# Below the ports that Linux and macOS hand out by themselves, so that `setup` cannot take it by chance.
_PORTS = range(20_000, 32_768)


@dataclass(frozen=True)
class Rendezvous:
    rank: int
    addresses: tuple[str, ...]  # by rank
    port: int  # on the first


@dataclass
class Peer:
    presence: Presence | None = None
    has_left: bool = False  # it has stored its result
    silent_seconds: float = 0  # without a heartbeat; time in which we could not read the store is left out
    is_reachable: bool = True  # over the network, when we last tried


class Peers:
    def __init__(self, stops: Stops, journal: Journal, count: int, address: str) -> None:
        self.record, self.attempt_id, self.node = journal.record, journal.attempt_id, journal.node
        self.stops, self.journal = stops, journal
        self.clock, self.timeouts = stops.machine.clock, stops.machine.timeouts
        self.others = {node: Peer() for node in range(count) if node != self.node}
        self.pause = 0.2 if self.record.store.location.scheme == "file" else 1.2  # GCS: one write a second
        self.presence = Presence(address=address, agent_port=_listen(address), job_port=free_port())
        self._published: Presence | None = None
        self._published_at = self._read_at = self._began = self.clock.monotonic()
        self._publishing = threading.Lock()
        self._have_met = False
        self._halt: Halt | None = None  # as read from the record
        self._own_halt: Halt | None = None
        self._followed: Stop | None = None
        self.round = 0  # the job starts again after each fallback
        self._halting = threading.Lock()

    def keep_syncing(self, done: threading.Event) -> None:
        while True:
            for action in (self._share_halt, self.publish, self._poll_others):
                with contextlib.suppress(DayflyError):
                    action()
            if done.wait(self.pause):
                return

    def publish(self, **changes: object) -> None:
        """Updates this node's presence. If the store fails it raises, and the next heartbeat catches up."""
        with self._publishing:
            self.presence = self.presence.model_copy(update=changes)
            is_due = self.clock.monotonic() > self._published_at + self.timeouts.peer_heartbeat
            if self.presence != self._published or is_due:
                self.presence = self.presence.model_copy(update={"beat": self.presence.beat + 1})
                self.record.write(attempt_key(self.attempt_id, PRESENCE, self.node), self.presence)
                self._published, self._published_at = self.presence, self.clock.monotonic()

    def meet(self) -> Rendezvous | None:
        """Waits until every node has booted. Returns None if the attempt is stopped first."""
        if not (every := self._await(lambda _: True)):
            return None
        first = every[0]
        if self.node and not _is_reachable(first.address, first.agent_port):
            self.journal.say(f"WARNING: node 0 does not answer at {first.address}. Is a firewall in the way?")
        return Rendezvous(self.node, tuple(one.address for one in every), first.job_port)

    def start_together(self, restored: str) -> None:
        """Waits until every node is set up, so that a slow one cannot outlast the job's own rendezvous."""
        with contextlib.suppress(DayflyError):
            self.publish(restored=restored, round=self.round, has_changes=False, has_saves=False)
        every = self._await(lambda one: one.restored is not None and one.round == self.round)
        if not every:
            self.stops.notice(Stop("failed", "job_failed", "another node has gone"))
        if len({one.restored for one in every}) > 1:
            self.stops.notice(Stop("interrupted", "machine_lost", "the nodes restored different snapshots"))
        self._have_met = True

    def agree_to_fall_back(self, would: bool, complaints: list[str]) -> tuple[bool, list[str]]:
        """After the job has ended: whether every node would fall back, and all their jobs' complaints."""
        ended = self.round
        with contextlib.suppress(DayflyError):
            self.publish(ended_round=ended, would_fall_back=would, complaints=tuple(complaints))
        if not would:
            return False, []
        self.begin_round(ended + 1)
        every = self._await(lambda one: one.ended_round == ended)
        agreed = bool(every) and all(one.would_fall_back for one in every)
        return agreed, [line for one in every for line in one.complaints]

    def begin_round(self, number: int) -> None:
        """Forgets what ended the job, which is to start again."""
        with self._halting:
            self.stops.withdraw(self._followed)
            self.round, self._have_met = number, False
            self._halt = self._own_halt = self._followed = None

    def _await(self, is_ready: Callable[[Presence], bool]) -> list[Presence]:
        say_at = self.clock.monotonic() + 10
        while not self.stops.current():
            has_left = [node for node, peer in self.others.items() if peer.has_left]
            known = {node: peer.presence for node, peer in self.others.items()} | {self.node: self._published}
            ready = {node: one for node, one in sorted(known.items()) if one and is_ready(one)}
            if not (late := sorted(known.keys() - ready.keys())):
                return list(ready.values())
            if self.round and set(late).intersection(has_left):
                break
            if self.clock.monotonic() > say_at:
                say_at += 300
                self.journal.say(f"waiting for node {', '.join(map(str, late))}")
            self.clock.sleep(0.05)
        return []

    def is_lost(self, node: int, seconds: float) -> bool:
        """A silent node that is still reachable gets longer, since it may only have lost the store."""
        peer = self.others[node]
        limit = SILENCE_LIMIT.total_seconds() if peer.is_reachable else seconds
        return not peer.has_left and peer.silent_seconds > limit

    def conclude(self, result: Result) -> Result:
        """Tells the others how the job ended here. If it had ended elsewhere first, that is the result."""
        if result.status == "succeeded" and not self.stops.current():
            return result
        # The job's own connections break sooner than the reason gets here through the store.
        give_up = self.clock.monotonic() + (3 * self.pause if result.reason == "job_failed" else 0)
        while not self.stops.current() and self.clock.monotonic() < give_up:
            self.clock.sleep(0.05)
        if result.reason == "job_failed" and (stop := self.stops.current()):
            stopped = {"status": stop.status, "reason": stop.reason, "detail": stop.why}
            result = result.model_copy(update=stopped)
        own = Halt(node=self.node, **result.model_dump(include={"status", "reason", "detail", "exit_code"}))
        self._own_halt, give_up = own, self.clock.monotonic() + self.timeouts.peer_halt
        while not self._halt and self.clock.monotonic() < give_up:
            self.clock.sleep(0.05)
        follows = self._followed and (self.stops.current() is self._followed or result.reason == "job_failed")
        cause = self._halt if follows and self._halt else own
        if result.status == "succeeded" and result.exit_code == 0:
            return result  # it had finished
        said = {"status": cause.status, "reason": cause.reason, "detail": _named(cause)}
        return result.model_copy(update=said | {"exit_code": cause.exit_code or result.exit_code})

    def _share_halt(self) -> None:
        with self._halting:
            if self._halt:
                return
            name = attempt_key(self.attempt_id, f"{self.round}.{HALT}" if self.round else HALT)
            own = self._own_halt
            if stop := self.stops.current():
                why = None if stop.status == "cancelled" else stop.why
                status, grace = stop.status, stop.grace_seconds
                own = Halt(node=self.node, status=status, reason=stop.reason, detail=why, grace_seconds=grace)
            if own:
                self.record.write_once(name, own)
            halt = self.record.read(name, Halt)
            if halt and halt.node != self.node:
                why = _named(halt) or "the run was cancelled"
                self._followed = Stop(halt.status, halt.reason, why, halt.grace_seconds)
                self.stops.notice(self._followed)
            self._halt = halt

    def _poll_others(self) -> None:
        """Node 0 watches all, and all watch node 0, so that requests grow only with the number of nodes."""
        first = self.others.get(0)
        watched = [0] if first and self._have_met and not first.has_left else list(self.others)
        now = self.clock.monotonic()
        passed, self._read_at = min(now - self._read_at, self.timeouts.peer_heartbeat), now
        for node in watched:
            peer = self.others[node]
            if peer.has_left:
                continue
            # The result is read first, so that the presence of a node that has left is its final one.
            has_left = self.record.has(attempt_key(self.attempt_id, RESULT, node))
            presence = self.record.read(attempt_key(self.attempt_id, PRESENCE, node), Presence)
            is_silent = presence and presence == peer.presence
            peer.silent_seconds = peer.silent_seconds + passed if is_silent else 0
            peer.presence, peer.has_left = presence, has_left
            if presence and peer.silent_seconds > 2 * self.timeouts.peer_heartbeat and not has_left:
                peer.is_reachable = _is_reachable(presence.address, presence.agent_port)
            if has_left and not (presence and presence.restored):  # it will never start the job
                self._share_halt()
                self.stops.notice(Stop("interrupted", "machine_lost", f"node {node} has gone"))
            elif self.is_lost(node, self.timeouts.peer_lost):
                self.stops.notice(Stop("interrupted", "machine_lost", f"lost touch with node {node}", 15))
            elif not presence and self.clock.monotonic() > self._began + self.timeouts.peer_arrival:
                self.stops.notice(Stop("failed", "boot_timeout", f"node {node} never started"))


def _named(halt: Halt) -> str | None:
    return halt.detail and f"node {halt.node}: {halt.detail}"


def free_port() -> int:
    """A random one, since runs that share a computer choose their ports before any of them listens."""
    for _ in range(100):
        port = secrets.choice(_PORTS)
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("", port))
            break
    return port


def _listen(address: str) -> int:
    """Accepts connections and closes them, for as long as the agent lives. Returns the port, or 0."""

    def serve(server: socket.socket) -> None:
        while True:
            with contextlib.suppress(ConnectionError):
                server.accept()[0].close()

    try:
        server = socket.create_server((address, 0))
    except OSError:
        return 0
    threading.Thread(target=serve, args=(server,), daemon=True).start()
    return int(server.getsockname()[1])


def _is_reachable(address: str, port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((address, port), timeout=2):
        return True
    return False
