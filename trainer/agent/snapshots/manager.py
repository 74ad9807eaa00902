"""An attempt's snapshots: the restore, a `Snapshotter` for each start of the job, and the fallback."""

from collections.abc import Callable, Iterable, Sequence

from dayfly.errors import RecordError
from dayfly.record.revisions import Revision, replaced_since
from dayfly.record.run_record import RunRecord
from dayfly.record.snapshots import index, trees
from dayfly.record.snapshots.index import Index
from dayfly.record.snapshots.ledger import Ledger
from dayfly.record.snapshots.trees import Entry
from dayfly.trainer.agent.budget import Budget
from dayfly.trainer.agent.machine import Machine
from dayfly.trainer.agent.nodes import Peers
from dayfly.trainer.agent.retries import Retries
from dayfly.trainer.agent.snapshots import fallback
from dayfly.trainer.agent.snapshots.changes import Changes
from dayfly.trainer.agent.snapshots.commit import Committer
from dayfly.trainer.agent.snapshots.fallback import RestorePoint
from dayfly.trainer.agent.snapshots.multi_node import NodeGroup
from dayfly.trainer.agent.snapshots.restore import Restorer
from dayfly.trainer.agent.snapshots.schedule import Schedule
from dayfly.trainer.agent.snapshots.take import Snapshotter
from dayfly.trainer.agent.telemetry.journal import Journal

_MOST_STARTS = 16


class Snapshots:
    def __init__(self, record: RunRecord, machine: Machine, journal: Journal) -> None:
        self.record, self.machine, self.journal = record, machine, journal
        self.retries = Retries(machine, journal.say)
        self.restorer = Restorer(record, machine, journal)
        self.peers: Peers | None = None
        self.budget: Budget | None = None
        self.secrets: Iterable[str] = ()
        self.revisions: Sequence[Revision] = ()
        self.snapshotter: Snapshotter | None = None  # None while the folders hold nothing of the job's own
        self.has_failed = False  # whether the job has failed on what was restored
        self._latest: Snapshotter | None = None
        self._inherited = Index()
        self._ledger = Ledger(record, journal.attempt_id, self._inherited)
        self._tried: list[RestorePoint] = []
        self._first_failure: RestorePoint | None = None
        self._complaints: set[str] = set()

    @property
    def start(self) -> RestorePoint:
        return self.restorer.fetched.start

    @property
    def is_resumed(self) -> bool:
        return any(entry.parts for entry in self.restorer.fetched.entries)

    def stage(self) -> None:
        """Downloads the best snapshot. It writes to the store only afterwards, so a failure loses nothing."""
        found = self._inherited = self.retries.through_outage(lambda: index.read(self.record))
        self._ledger = Ledger(self.record, self.journal.attempt_id, found, self.retries.until_done)
        choices = fallback.first_choices(found)
        if not self._can_pay_for(choices):
            return
        if self._fetch_first_intact(choices):
            chosen = found.numbered(self.start.number)
            self._tried = choices[: choices.index(self.start)]
            torn = [one for one in found.best_first if one.number > chosen.number and one.doubt]
            why = f", since snapshot {torn[0].number} may hold half a save: {torn[0].doubt}" if torn else ""
            self.journal.say(f"restored {self.start.description}{why}")
            if not self.journal.node:  # this hides whatever an earlier attempt's machine may yet commit
                self._ledger.commit(found.snapshots, found.notes)
        self.restorer.before_setup()

    def after_setup(self) -> Snapshotter:
        return self._start_snapshotter(self.restorer.after_setup(self.secrets), self.peers)

    def store_for_hold(self) -> None:
        if self.snapshotter:
            self.restorer.put_back_outputs(self.retries.until_done)
            self.snapshotter.flush({}, failed=self.has_failed, announce=True, is_held=True)

    def before_retry(self, revision: Revision, is_fresh: bool) -> None:
        """The job will find its folders as it left them, as after a reclaim, but nothing is downloaded."""
        latest, node = self._latest, self.journal.node
        self.snapshotter, self._latest, self.has_failed = None, None, False
        if self.budget:
            self.budget.files = None
        found = self._inherited = self.retries.through_outage(lambda: index.read(self.record))
        if is_fresh:
            self.restorer.forget()
            self._inherited = found.model_copy(update={"snapshots": (), "notes": ()})
            if not node:  # or a reclaim would bring the old state back
                self._ledger.commit((), ())
        elif latest:
            same = (one for one in reversed(found.snapshots) if one.trees[node : node + 1] == (latest.tree,))
            start = next(same, self.start)
            self.restorer.set_aside(RestorePoint(start.number, start.trees), latest.tree, latest.entries)
        self.restorer.leave_out(replaced_since([revision], 0))

    def would_fall_back(self, job_has_failed: bool) -> bool:
        """Whether to run the ended job again from an older snapshot. With several nodes, all must agree."""
        would = job_has_failed and self.snapshotter is not None and self.snapshotter.is_unproven()
        said = self.journal.redactor.text(self.journal.last_output.decode(errors="replace"))
        complaints = fallback.conflicts_in(said) if would else []
        if self.peers:
            would, complaints = self.peers.agree_to_fall_back(would, complaints)
        self.has_failed = would
        self._complaints.update(complaints)
        return would

    def fetch_fallback(self, is_stopped: Callable[[], object]) -> bool:
        """Fetches the next restore point. If none is left, fetches the first failure's files for delivery."""
        assert self.snapshotter
        self._tried.append(self.start)
        every = self.retries.through_outage(
            lambda: fallback.fallbacks(self._inherited, self._read, self._complaints)
        )
        left = [one for one in every if one not in self._tried and len(self._tried) < _MOST_STARTS]
        if self._first_failure:
            self.snapshotter.discard()
        elif left:
            self.snapshotter.flush({}, failed=True)
            self._first_failure = RestorePoint(0, (self.snapshotter.tree,) * (self.journal.node + 1))
        else:
            return False
        if not self._can_pay_for(left or [self._first_failure]) or is_stopped():
            return False  # the folders are being delivered as they are
        self.snapshotter = None
        if self.budget:
            self.budget.files = None
        self.restorer.rewind()
        try:
            if self._fetch_first_intact(left):
                self._tried += left[: left.index(self.start)]
                return True
        except RecordError:
            pass
        self._fetch_first_intact([self._first_failure])
        return False

    def after_fallback(self, runs_again: bool) -> Snapshotter:
        if self.snapshotter:
            return self.snapshotter
        self.has_failed = not runs_again
        peers = self.peers if runs_again else None
        snapshotter = self._start_snapshotter(self.restorer.finish(self.secrets), peers)
        if not runs_again:
            snapshotter.skip_flush()
        return snapshotter

    def _start_snapshotter(self, changes: Changes, peers: Peers | None) -> Snapshotter:
        self.journal.last_output = b""
        schedule = Schedule(changes, self.machine, self.budget)
        if self.budget:
            self.budget.files = schedule
        group = NodeGroup(peers, self.retries) if peers else None
        committer = Committer(self._ledger, self._inherited, self.start)
        fetched = self.restorer.fetched
        self.snapshotter = Snapshotter(schedule, committer, fetched, self.journal, self.retries, group)
        self._latest = self.snapshotter
        return self.snapshotter

    def _can_pay_for(self, choices: list[RestorePoint]) -> bool:
        size = sum(tree.bytes for first in choices[:1] for tree in first.trees)
        return self.budget is None or self.budget.allows_restore(size)

    def _fetch_first_intact(self, choices: list[RestorePoint]) -> bool:
        is_fetched = self.retries.through_outage(lambda: self.restorer.fetch_first_intact(choices))
        if is_fetched and self.start.number:
            self.restorer.leave_out(replaced_since(self.revisions, self.start.number))
        return is_fetched

    def _read(self, start: RestorePoint) -> list[Entry]:
        try:
            return [entry for tree in start.trees for entry in trees.read(self.record, tree)]
        except RecordError:
            return []
