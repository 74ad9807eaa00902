"""Takes the snapshots of one start of the job: while it runs, and at its end."""

import contextlib
import math
import threading
from collections.abc import Callable, Sequence

from dayfly.record import artifacts
from dayfly.record.fetch import Download
from dayfly.record.formats import Tree
from dayfly.record.snapshots import index, trees
from dayfly.record.snapshots.ledger import Ledger, SupersededError
from dayfly.record.snapshots.trees import NO_FILES, OUTPUT, WORK, Entry, area_of
from dayfly.record.snapshots.writer import Source, Writer
from dayfly.trainer.agent.retries import Retries
from dayfly.trainer.agent.snapshots.changes import Capture
from dayfly.trainer.agent.snapshots.commit import Committer, Shares
from dayfly.trainer.agent.snapshots.exclusions import note_on_withheld
from dayfly.trainer.agent.snapshots.fallback import PROBATION_SECONDS, has_new_checkpoint
from dayfly.trainer.agent.snapshots.file_scanner import SCAN_SECONDS
from dayfly.trainer.agent.snapshots.multi_node import NodeGroup, Share
from dayfly.trainer.agent.snapshots.pinned_files import ChangedError, PinnedFiles
from dayfly.trainer.agent.snapshots.restore import Fetched
from dayfly.trainer.agent.snapshots.schedule import Schedule
from dayfly.trainer.agent.telemetry.journal import Journal

_COST_FACTOR = 20  # a pause is this many times what the work before it took
_LONGEST_PAUSE_SECONDS = 1.5


class Snapshotter:
    def __init__(
        self,
        schedule: Schedule,
        committer: Committer,
        fetched: Fetched,
        journal: Journal,
        retries: Retries,
        group: NodeGroup | None = None,
    ) -> None:
        self.schedule, self.committer, self.journal = schedule, committer, journal
        self.retries, self.group, self._clock = retries, group, schedule.clock
        self.record, self.attempt_id, self.node = journal.record, journal.attempt_id, journal.node
        self.writer = Writer(self.record, self.attempt_id, retries.until_done, journal.sending)
        self.writer.follow(fetched.own)
        self.tree = fetched.tree or NO_FILES
        self.entries: Sequence[Entry] = fetched.own
        self._began, self._saved_ns = self._clock.monotonic(), 0
        self._last: Capture | None = None
        self._has_led = self.node == 0
        self._storing, self._over = threading.Lock(), threading.Event()
        self._is_flushed = False

    def begin(self, when_superseded: Callable[[], None]) -> None:
        threading.Thread(target=self._repeat, args=(self.schedule.scan, SCAN_SECONDS), daemon=True).start()
        threading.Thread(target=self._keep_storing, args=(when_superseded,), daemon=True).start()

    def take_if_due(self) -> None:
        with self._storing:
            try:
                if not self._over.is_set():
                    self._lead() if self._leads() else self._follow()
            except ChangedError as error:
                self.schedule.changed_under_upload(error)

    def end(self, code: int, has_succeeded: bool) -> None:
        self.committer.is_proven |= has_succeeded or self._has_run_long()
        self._over.set()
        self.schedule.end(code)

    def is_unproven(self) -> bool:
        """Whether the job has ended without showing that it can work from what was restored."""
        if not self.committer.is_proven:
            with contextlib.suppress(OSError):
                capture = self.schedule.final_capture({})
                with contextlib.closing(capture.pinned):
                    self.committer.is_proven |= self._has_new_checkpoint(capture)
        return not self.committer.is_proven

    def flush(
        self,
        names: dict[str, str],
        *,
        others_continue: bool = False,
        failed: bool = False,
        announce: bool = False,
        is_held: bool = False,
    ) -> None:
        """Takes this node's last snapshot, or with `is_held` one that may be followed by another.

        `names` maps the outputs' paths to their names as artifacts.
        """
        with self._storing, contextlib.suppress(SupersededError):
            if self._is_flushed:
                return
            leads = self._leads()
            if self.group and leads and others_continue:
                self.group.ask()
            share = self._store(self.schedule.final_capture(names))
            if self.group:
                self.group.publish_final(share, has_asked=leads and others_continue)
                if (
                    not leads
                    and self.group.succeeds_leader()
                    and (leads := self._leads())
                    and others_continue
                ):
                    self.group.ask()
                    self.group.publish_final(share, has_asked=True)
            if leads:
                others = self.group.collect(only_final=not others_continue) if self.group else {}
                self._commit({self.node: share} | others, failed, announce)
            self._is_flushed = not is_held

    def skip_flush(self) -> None:
        """For when the folders only hold a tree that is already stored, and was fetched for delivery."""
        self._is_flushed = True

    def discard(self) -> None:
        with self._storing, contextlib.suppress(SupersededError):
            if self._leads():
                self.committer.discard()

    def undo_torn_files(self) -> None:
        """After the last snapshot, puts back the previous version of each file that the job's end tore."""
        sound = next((one for one in reversed(index.read(self.record).snapshots) if not one.doubt), None)
        if not sound or self.node >= len(sound.trees):
            return
        before, scanner = trees.read(self.record, sound.trees[self.node]), self.schedule.scanner
        if whole := {e.path: e for e in before if e.kind == "file" and e.path in self.schedule.torn}:
            Download(self.record, scanner.root, overwrite=True).get(list(whole.values())).check()
            scanner.scan(full=True)
            self.tree, self.entries = self.writer.store((whole.get(e.path, e) for e in self.entries), [])
            names = ", ".join(whole)
            self.journal.say(f"the job ended as it rewrote {names}: the version before is delivered")

    def addressable(self) -> Tree | None:
        """The last tree, with an object of its own for each file that the receipt will list."""
        entries, scanner = self.entries, self.schedule.scanner
        has_outputs = any(entry.parts and area_of(entry.path) == OUTPUT for entry in entries)
        wanted = set()
        for area in {WORK} if has_outputs else {area_of(entry.path) for entry in entries}:
            own = [entry for entry in entries if entry.kind == "file" and area_of(entry.path) == area]
            if len(own) <= artifacts.MAX_LISTED:
                wanted |= {e.path for e in own if not e.is_one_object and e.path in scanner.seen}
        if not wanted:
            return self.tree if self.tree != NO_FILES else None
        pinned = PinnedFiles(scanner, wanted, {})
        sources = [Source(entry, pinned.read, alone=True) for entry in entries if entry.path in wanted]
        return self.writer.store((entry for entry in entries if entry.path not in wanted), sources)[0]

    def stored_as_artifacts(self) -> list[Entry]:
        own = (self.attempt_id, "artifacts")
        return [e for e in self.entries if e.is_one_object and e.parts[0][:2] == own]

    def _keep_storing(self, when_superseded: Callable[[], None]) -> None:
        least = self.group.peers.pause if self.group and self.node else 0.2
        try:
            self._repeat(self.take_if_due, least)
        except SupersededError:
            when_superseded()

    def _repeat(self, action: Callable[[], None], least: float) -> None:
        """Repeats `action` until the job ends. It survives errors, so that later work is still stored."""
        pause, said = 0.0, set[str]()
        while not self._over.wait(pause):
            started = self._clock.thread_time()
            try:
                action()
                cost = self._clock.thread_time() - started
                pause = min(max(least, _COST_FACTOR * cost), _LONGEST_PAUSE_SECONDS)
            except SupersededError:
                raise
            except Exception as error:
                if (text := f"WARNING: cannot take a snapshot: {error}") not in said and len(said) < 100:
                    self.journal.say(text)
                    said.add(text)
                pause = _LONGEST_PAUSE_SECONDS

    def _leads(self) -> bool:
        if self.group and not self._has_led and self.group.leads:
            found = self.retries.until_done(lambda: index.read(self.record))
            self.committer.take_over(Ledger(self.record, self.attempt_id, found, self.retries.until_done))
            self._has_led = True
        return self._has_led

    def _lead(self) -> None:
        schedule, group = self.schedule, self.group
        is_short = schedule.is_short_of_money
        if group and schedule.budget:
            group.peers.publish(is_short_of_money=is_short)
        if is_short or (group and group.is_short_of_money):
            return schedule.postpone()
        since, is_overdue = schedule.pending_since, schedule.is_overdue
        if not (schedule.is_due or (group and group.has_changes)) or not (capture := schedule.capture()):
            return
        with contextlib.closing(capture.pinned):
            if group:
                group.ask()
            shares: dict[int, Share | None] = {self.node: self._store(capture)}
        others = group.collect(only_final=False) if group else {}
        # A node that answered after this one had begun another save may have given its part of that.
        until = self._on_the_stores_clock(max(capture.at, schedule.resumed_at - schedule.save_pause / 2))
        if late := [node for node, share in others.items() if share and share.active_at > until]:
            if not is_overdue:
                self.committer.note(shares | others)
                schedule.not_committed(since)
                return self.committer.collect(self.writer.needed)
            others[late[0]] = (others[late[0]] or Share()).model_copy(update={"doubt": "it was a save ahead"})
        return self._commit(shares | others, failed=False, announce=True)

    def _follow(self) -> None:
        assert self.group
        has_saves = self.schedule.detector.events > 0
        if (is_short := self.schedule.is_short_of_money) or self.group.is_short_of_money:
            self.schedule.postpone()
        has_changes = self.schedule.is_due
        self.group.peers.publish(has_changes=has_changes, has_saves=has_saves, is_short_of_money=is_short)
        if is_short and self.schedule.budget and not self.schedule.budget.can_send_snapshot():
            return  # the job is about to be stopped, and the last share answers the leader
        if (request := self.group.is_asked()) and (capture := self.schedule.capture()):
            share = self._store(capture)
            self.group.peers.publish(has_changes=False)
            self.group.publish(share.model_copy(update={"answers": request}))

    def _store(self, capture: Capture) -> Share:
        budget = self.schedule.budget
        with contextlib.closing(capture.pinned), budget.uploading() if budget else contextlib.nullcontext():
            events, bursts = (self._last.events, self._last.bursts) if self._last else (0, 0)
            is_save = capture.is_changed and capture.bursts > bursts
            if capture.is_changed:
                # Files that change all the time make no events, and may be the job's saves all the same.
                needs_check = capture.events == events or not self.committer.is_proven
                if needs_check and self._has_new_checkpoint(capture):
                    is_save = self.committer.is_proven = True
                self.tree, self.entries = self.writer.store(capture.stored, capture.sources)
                times = (one.entry.modified_ns for one in capture.sources if not one.entry.grows)
                self._saved_ns = 0 if capture.doubt else max(times, default=0)
            self.schedule.changes.adopt(capture, self.entries)
            self.schedule.stored(capture)
            capture.sources, capture.stored, capture.seen = [], [], {}
            self._last = capture
        self.committer.is_proven |= self._has_run_long()
        active_at = self._on_the_stores_clock(capture.active_at) if capture.events else 0
        proves = self.committer.is_proven
        doubt = capture.doubt and self.record.names.hide(capture.doubt)
        withheld = list(map(self.record.names.hide, self.schedule.changes.withheld()))
        note = note_on_withheld(withheld) if withheld else None
        return Share(
            tree=self.tree, doubt=doubt, is_save=is_save, proves=proves, active_at=active_at, note=note
        )

    def _has_new_checkpoint(self, capture: Capture) -> bool:
        is_late, save_pause = capture.bursts > 1, self.schedule.save_pause
        return not capture.doubt and has_new_checkpoint(capture.sources, self.entries, is_late, save_pause)

    def _commit(self, shares: Shares, failed: bool, announce: bool) -> None:
        news = self.committer.commit(shares, failed)
        self.committer.collect(self.writer.needed)
        if self._saved_ns:
            self.journal.timesheet.saved(self._saved_ns)
        if news and announce:
            self.journal.say(news)

    def _has_run_long(self) -> bool:
        is_past_probation = self._clock.monotonic() > self._began + PROBATION_SECONDS
        return is_past_probation and not self._over.is_set()

    def _on_the_stores_clock(self, moment: float) -> float:
        if math.isinf(moment):
            return moment
        return self.journal.now().timestamp() + moment - self._clock.monotonic()
