"""A snapshot of several nodes. The lowest remaining node asks the others for their trees, and commits."""

from dayfly.record.formats import Stored, Tree
from dayfly.record.run_record import attempt_key
from dayfly.record.snapshots.trees import NO_FILES, Doubt
from dayfly.trainer.agent.nodes import Peers
from dayfly.trainer.agent.retries import Retries

REQUEST, SHARE = "snapshot.request.json", "snapshot.share.json"


class Request(Stored):
    round: int
    leader: int
    number: int


class Share(Stored):
    """One node's part in a snapshot."""

    tree: Tree = NO_FILES
    doubt: Doubt | None = None
    is_save: bool = False
    proves: bool = False  # the job has saved since its restore
    active_at: float = 0  # its job's last event, by the store's clock
    note: str | None = None  # for the receipt
    answers: Request | None = None
    final_of: int | None = None  # set on a node's last share: the round that it ends


class NodeGroup:
    def __init__(self, peers: Peers, retries: Retries) -> None:
        self.peers, self.record, self.retries, self.round = peers, peers.record, retries, peers.round
        self._request = Request(round=self.round, leader=peers.node, number=0)
        self._answered: Request | None = None

    @property
    def leads(self) -> bool:
        return all(peer.has_left for node, peer in self.peers.others.items() if node < self.peers.node)

    @property
    def has_changes(self) -> bool:
        return any(peer.presence and peer.presence.has_changes for peer in self.peers.others.values())

    @property
    def is_short_of_money(self) -> bool:
        """Whether another node cannot pay for its share yet. A snapshot needs them all."""
        others = self.peers.others.values()
        return any(peer.presence and peer.presence.is_short_of_money and not peer.has_left for peer in others)

    def ask(self) -> None:
        """Asks for every node's share. The leader does so before its own upload, so all upload at once."""
        self._request = self._request.model_copy(update={"number": self._request.number + 1})
        name = attempt_key(self.peers.attempt_id, REQUEST)
        self.retries.until_done(lambda: self.record.write(name, self._request))

    def collect(self, only_final: bool) -> dict[int, Share | None]:
        """Waits for the other nodes' shares. That of a node that has gone with nothing new is None."""
        return {node: self._share_of(node, only_final) for node in self.peers.others}

    def is_asked(self) -> Request | None:
        request = self.record.read(attempt_key(self.peers.attempt_id, REQUEST), Request)
        return request if request and request.round == self.round and request != self._answered else None

    def publish(self, share: Share) -> None:
        name = attempt_key(self.peers.attempt_id, SHARE, self.peers.node)
        self.retries.until_done(lambda: self.record.write(name, share))
        self._answered = share.answers or self._answered

    def publish_final(self, share: Share, has_asked: bool) -> None:
        """A leader that will not wait for the others to end names the request whose answers it takes."""
        answers = self._request if has_asked else None
        self.publish(share.model_copy(update={"final_of": self.round, "answers": answers}))

    def succeeds_leader(self) -> bool:
        """For a node that has published its final share: whether it must commit that itself.

        So it is if the leader's last snapshot may have this node's answer from before. This then waits for
        the earlier nodes to leave, unless one of them has yet to end, and so to collect the share.
        """
        earlier = range(self.peers.node)
        while True:
            finals = [one for one in map(self._read, earlier) if one and one.final_of == self.round]
            is_passed = self._answered and any(one.answers == self._answered for one in finals)
            if len(finals) < len(earlier) or not is_passed:
                return False
            if self.leads:
                return True
            if any(self.peers.is_lost(node, self.peers.timeouts.peer_snapshot) for node in earlier):
                return False
            self.peers.clock.sleep(self.peers.pause)

    def _read(self, node: int) -> Share | None:
        name = attempt_key(self.peers.attempt_id, SHARE, node)
        return self.retries.until_done(lambda: self.record.read(name, Share))

    def _share_of(self, node: int, only_final: bool) -> Share | None:
        peer = self.peers.others[node]
        while True:
            is_gone = peer.has_left or self.peers.is_lost(node, self.peers.timeouts.peer_snapshot)
            share = self._read(node)
            is_answer = share and share.answers == self._request and not only_final
            if share and (is_answer or share.final_of == self.round):
                return share
            if is_gone:
                has_saves = peer.presence and peer.presence.has_saves
                return Share(doubt="it went without storing its part") if has_saves else None
            self.peers.clock.sleep(self.peers.pause)
