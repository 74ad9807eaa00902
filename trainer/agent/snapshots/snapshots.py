"""An attempt's snapshots: the restore, a `Taker` for each start of the job, and the fallback."""

from collections.abc import Callable, Iterable

from dayfly.errors import RecordError
from dayfly.record.run_record import RunRecord
from dayfly.record.snapshots import index, trees
from dayfly.record.snapshots.index import Index
from dayfly.record.snapshots.ledger import Ledger
from dayfly.record.snapshots.trees import Entry
from dayfly.trainer.agent.journal import Journal
from dayfly.trainer.agent.peers import Peers
from dayfly.trainer.agent.retries import Retries
from dayfly.trainer.agent.snapshots import starts
from dayfly.trainer.agent.snapshots.changes import Changes
from dayfly.trainer.agent.snapshots.committer import Committer
from dayfly.trainer.agent.snapshots.observer import Observer
from dayfly.trainer.agent.snapshots.restorer import Restorer
from dayfly.trainer.agent.snapshots.starts import Start
from dayfly.trainer.agent.snapshots.taker import Taker
from dayfly.trainer.agent.snapshots.team import Team
from dayfly.trainer.agent.staging import patiently
from dayfly.trainer.agent.volume import Volume

_MOST_STARTS = 16


class Snapshots:
    def __init__(self, record: RunRecord, volume: Volume, journal: Journal) -> None:
        self.record, self.volume, self.journal = record, volume, journal
        self.retries = Retries(journal.say)
        self.restorer = Restorer(record, volume, journal, journal.node)
        self.peers: Peers | None = None
        self.secrets: Iterable[str] = ()
        self.taker: Taker | None = None  # None while the folders hold nothing of the job's own
        self.has_failed = False  # the job did, on its restore
        self._inherited = Index()
        self._ledger = Ledger(record, journal.slot, self._inherited)
        self._tried: list[Start] = []
        self._first_failure: Start | None = None
        self._complaints: set[str] = set()

    @property
    def start(self) -> Start:
        return self.restorer.fetched.start

    @property
    def is_resumed(self) -> bool:
        return any(entry.parts for entry in self.restorer.fetched.entries)

    def stage(self) -> None:
        """Until all has arrived nothing is written to the store, so a failure here costs nothing."""
        found = self._inherited = patiently(lambda: index.read(self.record), self.journal)
        self._ledger = Ledger(self.record, self.journal.slot, found, self.retries.until_done)
        choices = starts.first_choices(found)
        if patiently(lambda: self.restorer.fetch_first_whole(choices), self.journal):
            chosen = found.numbered(self.start.number)
            self._tried = choices[: choices.index(self.start)]
            newer = [one for one in found.best_first if one.number > chosen.number and one.doubt]
            why = (
                f", since snapshot {newer[0].number} may hold half a save: {newer[0].doubt}" if newer else ""
            )
            self.journal.say(f"restored {self.start.words}{why}")
            if not self.journal.node:  # this hides whatever an earlier attempt's machine may yet commit
                self._ledger.commit(found.snapshots, found.notes)
        self.restorer.before_setup()

    def after_setup(self) -> Taker:
        return self._take_up(self.restorer.after_setup(self.secrets), self.peers)

    def would_fall_back(self, job_has_failed: bool) -> bool:
        """Once the job has ended. With several nodes, all must agree."""
        would = job_has_failed and self.taker is not None and self.taker.is_unproven()
        said = self.journal.redactor.text(self.journal.last_output.decode(errors="replace"))
        complaints = starts.complaints_in(said) if would else []
        if self.peers:
            would, complaints = self.peers.agree_to_fall_back(would, complaints)
        self.has_failed = would
        self._complaints.update(complaints)
        return would

    def fetch_fallback(self, is_stopped: Callable[[], object]) -> bool:
        """False if none is left. What the first failure wrote is then fetched, to be delivered."""
        assert self.taker
        self._tried.append(self.start)
        every = patiently(
            lambda: starts.fallbacks(self._inherited, self._read, self._complaints), self.journal
        )
        left = [one for one in every if one not in self._tried and len(self._tried) < _MOST_STARTS]
        if self._first_failure:
            self.taker.discard()
        elif left:
            self.taker.flush({}, failed=True)
            self._first_failure = Start(0, (self.taker.tree,) * (self.journal.node + 1))
        else:
            return False
        if is_stopped():  # the folders are being delivered as they are
            return False
        self.taker = None
        self.restorer.rewind()
        try:
            if patiently(lambda: self.restorer.fetch_first_whole(left), self.journal):
                self._tried += left[: left.index(self.start)]
                return True
        except RecordError:
            pass
        failure = [self._first_failure]
        patiently(lambda: self.restorer.fetch_first_whole(failure), self.journal)
        return False

    def after_fallback(self, runs_again: bool) -> Taker:
        if self.taker:
            return self.taker
        self.has_failed = not runs_again
        taker = self._take_up(self.restorer.finish(self.secrets), self.peers if runs_again else None)
        if not runs_again:
            taker.skip_flush()
        return taker

    def _take_up(self, changes: Changes, peers: Peers | None) -> Taker:
        self.journal.last_output = b""
        observer = Observer(changes, str(self.volume.checkpoints))
        team = Team(peers, self.retries) if peers else None
        committer = Committer(self._ledger, self._inherited, self.start)
        self.taker = Taker(observer, committer, self.restorer.fetched, self.journal, self.retries, team)
        return self.taker

    def _read(self, start: Start) -> list[Entry]:
        try:
            return [entry for tree in start.trees for entry in trees.read(self.record, tree)]
        except RecordError:
            return []
