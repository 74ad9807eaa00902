"""Takes the snapshots of one start of the job: while it runs, and at its end."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Sequence

from dayfly.record import artifacts
from dayfly.record.fetch import Download
from dayfly.record.formats import Tree
from dayfly.record.snapshots import index, trees
from dayfly.record.snapshots.ledger import Ledger, SupersededError
from dayfly.record.snapshots.trees import NO_FILES, OUTPUT, WORK, Entry, area_of
from dayfly.record.snapshots.writer import Source, Writer
from dayfly.trainer.agent.journal import Journal
from dayfly.trainer.agent.retries import Retries
from dayfly.trainer.agent.snapshots import proof
from dayfly.trainer.agent.snapshots.changes import Capture
from dayfly.trainer.agent.snapshots.committer import Committer, Shares
from dayfly.trainer.agent.snapshots.hold import ChangedError, Hold
from dayfly.trainer.agent.snapshots.moments import REST_SECONDS
from dayfly.trainer.agent.snapshots.observer import Observer
from dayfly.trainer.agent.snapshots.restorer import Fetched
from dayfly.trainer.agent.snapshots.team import Share, Team
from dayfly.trainer.agent.snapshots.watcher import LOOK_SECONDS

_COST_FACTOR = 20  # a pause is this many times what the work before it took
_LONGEST_PAUSE_SECONDS = 1.5


class Taker:
    def __init__(
        self,
        observer: Observer,
        committer: Committer,
        fetched: Fetched,
        journal: Journal,
        retries: Retries,
        team: Team | None = None,
    ) -> None:
        self.observer, self.committer, self.journal = observer, committer, journal
        self.retries, self.team = retries, team
        self.record, self.slot, self.node = journal.record, journal.slot, journal.node
        self.writer = Writer(self.record, self.slot, retries.until_done, journal.sending)
        self.writer.follow(fetched.own)
        self.tree = fetched.tree or NO_FILES
        self._entries: Sequence[Entry] = fetched.own
        self._began, self._saved_ns = time.monotonic(), 0
        self._last: Capture | None = None
        self._has_led = self.node == 0
        self._storing, self._over = threading.Lock(), threading.Event()
        self._is_flushed = False

    def begin(self, when_superseded: Callable[[], None]) -> None:
        threading.Thread(target=self._repeat, args=(self.observer.look, LOOK_SECONDS), daemon=True).start()
        threading.Thread(target=self._keep_storing, args=(when_superseded,), daemon=True).start()

    def take_if_due(self) -> None:
        with self._storing:
            try:
                if not self._over.is_set():
                    self._lead() if self._leads() else self._follow()
            except ChangedError as error:
                self.observer.spoilt(error)

    def end(self, code: int, has_succeeded: bool) -> None:
        self.committer.is_proven |= has_succeeded or self._has_run_long()
        self._over.set()
        self.observer.end(code)

    def is_unproven(self) -> bool:
        """Of a job that has ended."""
        if not self.committer.is_proven:
            with contextlib.suppress(OSError):
                capture = self.observer.final_capture({})
                with contextlib.closing(capture.hold):
                    self.committer.is_proven |= self._holds_a_save(capture)
        return not self.committer.is_proven

    def flush(
        self, names: dict[str, str], *, goes_on: bool = False, failed: bool = False, aloud: bool = False
    ) -> None:
        """The last snapshot. `names` are the outputs' as artifacts; with `goes_on`, other nodes may."""
        with self._storing, contextlib.suppress(SupersededError):
            if self._is_flushed:
                return
            leads = self._leads()
            if self.team and leads and goes_on:
                self.team.ask()
            share = self._store(self.observer.final_capture(names))
            if self.team:
                self.team.publish(share.model_copy(update={"final_of": self.team.round}))
            if leads:
                others = self.team.collect(only_final=not goes_on) if self.team else {}
                self._commit({self.node: share} | others, failed, aloud)
            self._is_flushed = True

    def skip_flush(self) -> None:
        """For folders that only hold a stored tree, to be delivered."""
        self._is_flushed = True

    def discard(self) -> None:
        with self._storing, contextlib.suppress(SupersededError):
            if self._leads():
                self.committer.discard()

    def undo_torn_files(self) -> None:
        """After the last snapshot: a file that the end caught in a rewrite is delivered as it was."""
        sound = next((one for one in reversed(index.read(self.record).snapshots) if not one.doubt), None)
        before = (
            trees.read(self.record, sound.trees[self.node]) if sound and self.node < len(sound.trees) else []
        )
        if whole := {e.path: e for e in before if e.kind == "file" and e.path in self.observer.torn}:
            Download(self.record, self.observer.watcher.root, overwrite=True).get(
                list(whole.values())
            ).check()
            self.observer.watcher.look(whole=True)
            self.tree, self._entries = self.writer.store((whole.get(e.path, e) for e in self._entries), [])
            self.journal.say(
                f"the job ended as it rewrote {', '.join(whole)}: the version before is delivered"
            )

    def addressable(self) -> Tree | None:
        """The last tree, with an object of its own for each file that the receipt will list."""
        entries, watcher = self._entries, self.observer.watcher
        has_outputs = any(entry.parts and area_of(entry.path) == OUTPUT for entry in entries)
        wanted = set()
        for area in {WORK} if has_outputs else {area_of(entry.path) for entry in entries}:
            own = [entry for entry in entries if entry.kind == "file" and area_of(entry.path) == area]
            if len(own) <= artifacts.MAX_LISTED:
                wanted |= {e.path for e in own if not e.is_one_object and e.path in watcher.seen}
        if not wanted:
            return self.tree if self.tree != NO_FILES else None
        hold = Hold(watcher.root, watcher.root, {path: watcher.seen[path] for path in wanted}, {})
        sources = [Source(entry, hold.read, alone=True) for entry in entries if entry.path in wanted]
        return self.writer.store((entry for entry in entries if entry.path not in wanted), sources)[0]

    def stored_as_artifacts(self) -> list[Entry]:
        own = (self.slot, "artifacts")
        return [e for e in self._entries if e.is_one_object and e.parts[0][:2] == own]

    def _keep_storing(self, when_superseded: Callable[[], None]) -> None:
        least = self.team.peers.pause if self.team and self.node else 0.2
        try:
            self._repeat(self.take_if_due, least)
        except SupersededError:
            when_superseded()

    def _repeat(self, action: Callable[[], None], least: float) -> None:
        """Whatever goes wrong once, the job's later work must still be stored."""
        pause, said = 0.0, set[str]()
        while not self._over.wait(pause):
            started = time.thread_time()
            try:
                action()
                pause = min(max(least, _COST_FACTOR * (time.thread_time() - started)), _LONGEST_PAUSE_SECONDS)
            except SupersededError:
                raise
            except Exception as error:
                if (text := f"WARNING: cannot take a snapshot: {error}") not in said and len(said) < 100:
                    self.journal.say(text)
                    said.add(text)
                pause = _LONGEST_PAUSE_SECONDS

    def _leads(self) -> bool:
        if self.team and not self._has_led and self.team.leads:
            found = self.retries.until_done(lambda: index.read(self.record))
            self.committer.take_over(Ledger(self.record, self.slot, found, self.retries.until_done))
            self._has_led = True
        return self._has_led

    def _lead(self) -> None:
        observer, team = self.observer, self.team
        since, is_overdue = observer.pending_since, observer.is_overdue
        if not (observer.is_due or (team and team.has_changes)) or not (capture := observer.capture()):
            return
        with contextlib.closing(capture.hold):
            if team:
                team.ask()
            shares: dict[int, Share | None] = {self.node: self._store(capture)}
        others = team.collect(only_final=False) if team else {}
        # A node that answered after this one had begun another save may have given its part of that.
        until = self._on_the_stores_clock(max(capture.at, observer.resumed_at - REST_SECONDS / 2))
        if late := [node for node, share in others.items() if share and share.active_at > until]:
            if not is_overdue:
                self.committer.note(shares | others)
                observer.not_committed(since)
                return self.committer.collect(self.writer.needed)
            others[late[0]] = (others[late[0]] or Share()).model_copy(update={"doubt": "it was a save ahead"})
        return self._commit(shares | others, failed=False, aloud=True)

    def _follow(self) -> None:
        assert self.team
        has_saves = self.observer.moments.events > 0
        self.team.peers.tell(has_changes=self.observer.is_due, has_saves=has_saves)
        if (request := self.team.is_asked()) and (capture := self.observer.capture()):
            share = self._store(capture)
            self.team.peers.tell(has_changes=False)
            self.team.publish(share.model_copy(update={"answers": request}))

    def _store(self, capture: Capture) -> Share:
        with contextlib.closing(capture.hold):
            events, bursts = (self._last.events, self._last.bursts) if self._last else (0, 0)
            is_save = capture.is_changed and capture.bursts > bursts
            if capture.is_changed:
                # Files that change all the time make no events, and may be the job's saves all the same.
                if (capture.events == events or not self.committer.is_proven) and self._holds_a_save(capture):
                    is_save = self.committer.is_proven = True
                self.tree, self._entries = self.writer.store(capture.stored, capture.sources)
                times = (one.entry.modified_ns for one in capture.sources if not one.entry.grows)
                self._saved_ns = 0 if capture.doubt else max(times, default=0)
            self.observer.changes.adopt(capture, self._entries)
            self.observer.stored(capture)
            capture.sources, capture.stored, capture.seen = [], [], {}
            self._last = capture
        self.committer.is_proven |= self._has_run_long()
        active_at = self._on_the_stores_clock(capture.active_at) if capture.events else 0
        proves = self.committer.is_proven
        return Share(tree=self.tree, doubt=capture.doubt, is_save=is_save, proves=proves, active_at=active_at)

    def _holds_a_save(self, capture: Capture) -> bool:
        return not capture.doubt and proof.holds_a_save(capture.sources, self._entries, capture.bursts > 1)

    def _commit(self, shares: Shares, failed: bool, aloud: bool) -> None:
        news = self.committer.commit(shares, failed)
        self.committer.collect(self.writer.needed)
        if self._saved_ns:
            self.journal.timesheet.saved(self._saved_ns)
        if news and aloud:
            self.journal.say(news)

    def _has_run_long(self) -> bool:
        return time.monotonic() > self._began + proof.SOON_SECONDS and not self._over.is_set()

    def _on_the_stores_clock(self, moment: float) -> float:
        return moment if math.isinf(moment) else self.journal.now().timestamp() + moment - time.monotonic()
