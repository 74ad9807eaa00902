"""A snapshot of several nodes. The lowest that is left asks the others for their trees, and commits."""

import time

from dayfly.record.formats import Stored, Tree
from dayfly.record.run_record import in_slot
from dayfly.record.snapshots.trees import NO_FILES, Doubt
from dayfly.trainer.agent.peers import Peers
from dayfly.trainer.agent.retries import Retries

REQUEST, SHARE = "snapshot.request.json", "snapshot.share.json"
_LOST_SECONDS = 15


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
    answers: Request | None = None
    final_of: int | None = None  # the round that it ends


class Team:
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

    def ask(self) -> None:
        """Before the leader's own upload, so that all nodes upload at once."""
        self._request = self._request.model_copy(update={"number": self._request.number + 1})
        self.retries.until_done(lambda: self.record.write(in_slot(self.peers.slot, REQUEST), self._request))

    def collect(self, only_final: bool) -> dict[int, Share | None]:
        """None for a node that has gone, and has nothing new to give."""
        return {node: self._share_of(node, only_final) for node in self.peers.others}

    def is_asked(self) -> Request | None:
        request = self.record.read(in_slot(self.peers.slot, REQUEST), Request)
        return request if request and request.round == self.round and request != self._answered else None

    def publish(self, share: Share) -> None:
        name = in_slot(self.peers.slot, SHARE, self.peers.node)
        self.retries.until_done(lambda: self.record.write(name, share))
        self._answered = share.answers

    def _share_of(self, node: int, only_final: bool) -> Share | None:
        peer, name = self.peers.others[node], in_slot(self.peers.slot, SHARE, node)
        while True:
            is_gone = peer.has_left or self.peers.is_lost(node, _LOST_SECONDS)
            share: Share | None = self.retries.until_done(lambda: self.record.read(name, Share))
            if share and (
                share.final_of == self.round or (share.answers == self._request and not only_final)
            ):
                return share
            if is_gone:
                has_saves = peer.presence and peer.presence.has_saves
                return Share(doubt="it went without storing its part") if has_saves else None
            time.sleep(self.peers.pause)
