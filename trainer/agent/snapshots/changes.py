"""How the job's folders differ from this node's last stored tree."""

import itertools
import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dayfly.record.snapshots import trees
from dayfly.record.snapshots.trees import AREAS, WORK, Entry, area_of
from dayfly.record.snapshots.writer import Source
from dayfly.trainer.agent.snapshots.hold import ChangedError, Hold
from dayfly.trainer.agent.snapshots.moments import Moments
from dayfly.trainer.agent.snapshots.omissions import Omissions
from dayfly.trainer.agent.snapshots.watcher import Seen, Watcher

_CHEAP_COPY_BYTES = 64 * 2**20
_CREDENTIAL_BYTES, _SHORTEST_SECRET = 4096, 8
Versions = Mapping[str, tuple[object, ...]]


@dataclass
class Capture:
    """The folders at one moment, held so that they can be read later."""

    stored: list[Entry]  # what needs no upload
    sources: list[Source]
    is_changed: bool
    doubt: str | None
    hold: Hold
    seen: dict[str, Seen]
    mapped: set[str]  # into memory, where a write need not move a file's time
    may_change: list[str]
    events: int  # these four as `Moments` had them
    bursts: int
    changed_at: float
    active_at: float
    at: float = field(default_factory=lambda: time.monotonic())

    def copy_what_may_change(self) -> "Capture":
        try:
            self.hold.copy(self.may_change)
        except ChangedError:
            self.hold.close()
            raise
        return self


class Changes:
    """`baseline` is what `setup` left in the workdir, and `given` what is as some stored tree has it.

    `entries` are this node's own of those. `carried` are outputs that were not put back, and must stay.
    """

    def __init__(
        self,
        watcher: Watcher,
        scratch: Path,
        say: Callable[[str], None],
        baseline: Versions,
        given: Collection[str] = (),
        entries: Iterable[Entry] = (),
        carried: Sequence[Entry] = (),
        secrets: Iterable[str] = (),
    ) -> None:
        self.watcher, self.scratch, self.omissions = watcher, scratch, Omissions(scratch, say)
        self.baseline, self.carried = baseline, carried
        self.entries = {e.path: e for e in entries if e.path in given or e.kind == "deleted"}
        self._known = {
            path: seen
            for path, seen in watcher.seen.items()
            if path in given or path in AREAS or baseline.get(path) == seen.version
        }
        self._foreign = {path: self._known[path] for path in given if path not in self.entries}
        self._mapped: set[str] = set()
        self.are_due = len(self._known) < len(watcher.seen)
        self._secrets = [os.fsencode(text.strip()) for text in secrets if len(text) >= _SHORTEST_SECRET]

    def is_foreign(self, path: str) -> bool:
        """Whether another node wrote it, and it is here only since it was restored."""
        return path in self._foreign and self._foreign[path] == self.watcher.seen.get(path)

    def capture(
        self,
        moments: Moments,
        doubt: str | None,
        spoilt: Collection[str] = (),
        mapped_inodes: Collection[int] = (),
        artifacts: Mapping[str, str] | None = None,
    ) -> Capture:
        """`artifacts` has the names under which output files are to be stored. The job is then over."""
        seen = dict(self.watcher.seen)
        mapped = (
            {path for path, now in seen.items() if now.inode in mapped_inodes} if mapped_inodes else set()
        )
        entries, fresh = self._differences(seen, moments, mapped | self._mapped)
        mapped &= fresh.keys()
        by_size = sorted(fresh, key=lambda path: seen[path].size)
        totals = itertools.accumulate(seen[path].size for path in by_size)
        cheap = {path for path, total in zip(by_size, totals, strict=True) if total < _CHEAP_COPY_BYTES}
        hold = Hold(self.watcher.root, self.scratch, {path: seen[path] for path in fresh}, self.watcher.marks)
        hold.unchecked = set(mapped)
        restless = (path for path in fresh if path in spoilt or moments.is_restless(path))
        urgent = sorted({*restless} - mapped | mapped & cheap) if artifacts is None else []
        try:
            hold.open_most_at_risk()
            if not hold.copy(urgent) and (stuck := set(urgent).intersection(spoilt)):
                hold.unchecked, doubt = mapped | stuck, f"there was no room to copy {min(stuck)}"
        except OSError:
            hold.close()
            raise
        may_change = [
            path
            for path in fresh
            if path in cheap or moments.is_rewritten(path) or path in self._known
            if not fresh[path].grows and path not in hold.unchecked
        ]
        is_changed = self.are_due or bool(fresh) or entries != self.entries
        carried = trees.merged([[*entries.values(), *fresh.values()], self.carried]) if self.carried else ()
        stored = [*entries.values(), *(e for e in carried if e.path not in entries and e.path not in fresh)]
        sources = [Source(e, hold.read, artifact=(artifacts or {}).get(path)) for path, e in fresh.items()]
        self.omissions.warn_if_large([*stored, *fresh.values()])
        times = moments.events, moments.bursts, moments.changed_at, moments.active_at
        return Capture(stored, sources, is_changed, doubt, hold, seen, mapped, may_change, *times)

    def adopt(self, capture: Capture, entries: Iterable[Entry]) -> None:
        self._known, self._mapped, self.are_due = capture.seen, capture.mapped, False
        self.entries = {e.path: e for e in entries if e.path in capture.seen or e.kind == "deleted"}

    def _differences(
        self, seen: dict[str, Seen], moments: Moments, mapped: set[str]
    ) -> tuple[dict[str, Entry], dict[str, Entry]]:
        """The entries that need no upload, and those that do."""
        entries, fresh = dict(self.entries), dict[str, Entry]()
        for path in self._known.keys() - seen.keys():
            entries.pop(path, None)
        for path in self.baseline.keys() - seen.keys() - entries.keys():
            if self.watcher.scope.names(path, True) and not os.path.lexists(self.watcher.root / path):
                entries[path] = Entry(path, "deleted")
        changed = {path for path, now in seen.items() if self._known.get(path) != now}
        for path in sorted(changed | (mapped & entries.keys() & seen.keys())):
            before, now = self._known.get(path), seen[path]
            if path in AREAS or (before and before.kind == now.kind == "folder"):
                continue
            grew = path in entries and entries.pop(path).grows and not moments.is_rewritten(path)
            if entry := self._entry(path, now, grew or moments.grows(path)):
                (fresh if entry.kind == "file" else entries)[path] = entry
        return entries, fresh

    def _entry(self, path: str, seen: Seen, grows: bool) -> Entry | None:
        entry = Entry(path, seen.kind, modified_ns=min(max(seen.modified_ns, 0), 2**63 - 1))
        if seen.kind == "folder":
            return entry if self.watcher.scope.names(path, True) else None
        if seen.kind == "link":
            if not (leads_to := self.watcher.leads_to(path)) and area_of(path) == WORK:
                self.omissions.tell([path], "what this link leads to")
            return entry._replace(target=seen.target, leads_to=leads_to)
        if not os.access(self.watcher.root / path, os.R_OK) and os.path.lexists(self.watcher.root / path):
            self.omissions.tell([path], "it cannot be read")
        elif self._is_credential(path, seen):
            self.omissions.withhold(path)
        else:
            mode = seen.mode & 0o777
            return entry._replace(bytes=seen.size, executable=bool(mode & 0o100), grows=grows, mode=mode)
        return None

    def _is_credential(self, path: str, seen: Seen) -> bool:
        if not self._secrets or area_of(path) != WORK or seen.size > _CREDENTIAL_BYTES:
            return False
        try:
            with (self.watcher.root / path).open("rb") as file:
                content = file.read(_CREDENTIAL_BYTES)
        except OSError:
            raise ChangedError(path) from None
        return any(secret in content for secret in self._secrets)
