"""How the job's folders differ from this node's last stored tree."""

import collections
import contextlib
import hashlib
import itertools
import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dayfly.record.files import folders_of
from dayfly.record.snapshots import trees
from dayfly.record.snapshots.trees import AREAS, WORK, Entry, area_of
from dayfly.record.snapshots.writer import Source
from dayfly.spec.units import format_bytes
from dayfly.trainer.agent.snapshots import watcher as watching
from dayfly.trainer.agent.snapshots.hold import ChangedError, Hold
from dayfly.trainer.agent.snapshots.moments import Moments
from dayfly.trainer.agent.snapshots.scope import NOT_IN_OUTPUTS
from dayfly.trainer.agent.snapshots.watcher import Seen, Watcher

LARGE_WORKDIR_BYTES = 10 * 2**30
_CHEAP_COPY_BYTES = 64 * 2**20
_CREDENTIAL_BYTES, _SHORTEST_SECRET = 4096, 8
_LINES_ON_LEFT_OUT, _NAMES_IN_A_LINE = 30, 5
_WITHHELD = "withheld"
Versions = Mapping[str, tuple[object, ...]]


def withheld_on(root: Path) -> list[str]:
    """The files of a kept volume that held a secret, which a recovery no longer knows."""
    with contextlib.suppress(OSError):
        return os.fsdecode((root / _WITHHELD).read_bytes()).split("\0")
    return []


@dataclass
class Capture:
    """The folders at one moment, held so that they can be read later."""

    stored: list[Entry]  # what needs no upload
    sources: list[Source]
    is_changed: bool
    doubt: str | None
    hold: Hold
    seen: dict[str, Seen]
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

    def has_save_like(self, largest: Entry | None, known: Collection[str]) -> bool:
        """Whether a new file could be the job's checkpoint, and has bytes that are not `known`."""
        for source in self.sources if not self.doubt else ():
            entry, size = source.entry, largest.bytes if largest else 0
            is_alike = size / 2 <= entry.bytes <= size * 2 or (largest and largest.path == entry.path)
            if is_alike and entry.bytes and not entry.grows:
                digest = hashlib.sha256()
                for piece in source.read(entry, 0, entry.bytes):
                    digest.update(piece)
                if digest.hexdigest() not in known:
                    return True
        return False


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
        self.watcher, self.scratch, self.say = watcher, scratch, say
        self.baseline, self.carried = baseline, carried
        self.entries = {e.path: e for e in entries if e.path in given or e.kind == "deleted"}
        self._known = {
            path: seen
            for path, seen in watcher.seen.items()
            if path in given or path in AREAS or baseline.get(path) == seen.version
        }
        self.are_due = len(self._known) < len(watcher.seen)
        self._secrets = [os.fsencode(text.strip()) for text in secrets if len(text) >= _SHORTEST_SECRET]
        self._told: set[str] = set()
        self._told_count = self._lines = 0
        self._warned_at = 0

    def capture(
        self,
        moments: Moments,
        doubt: str | None,
        spoilt: Collection[str] = (),
        artifacts: Mapping[str, str] | None = None,
    ) -> Capture:
        """`artifacts` has the names under which output files are to be stored. The job is then over."""
        seen, entries, fresh = dict(self.watcher.seen), dict(self.entries), dict[str, Entry]()
        for path in self._known.keys() - seen.keys():
            entries.pop(path, None)
        for path in self.baseline.keys() - seen.keys() - entries.keys():
            if self.watcher.scope.names(path, True) and not os.path.lexists(self.watcher.root / path):
                entries[path] = Entry(path, "deleted")
        for path, now in [pair for pair in seen.items() if self._known.get(pair[0]) is not pair[1]]:
            before = self._known.get(path)
            if path in AREAS or (before and before.kind == now.kind == "folder") or before == now:
                continue
            grew = path in entries and entries.pop(path).grows
            if entry := self._entry(
                path, now, moments.grows(path) or (grew and not moments.is_rewritten(path))
            ):
                (fresh if entry.kind == "file" else entries)[path] = entry
        is_changed = bool(fresh) or entries != self.entries
        hold = Hold(self.watcher.root, self.scratch, {path: seen[path] for path in fresh}, self.watcher.marks)
        try:
            hold.open_most_at_risk()
            urgent = [path for path in fresh if path in spoilt or moments.is_restless(path)]
            if artifacts is None and not hold.copy(urgent) and (stuck := set(urgent).intersection(spoilt)):
                hold.unchecked, doubt = stuck, f"there was no room to copy {min(stuck)}"
        except OSError:
            hold.close()
            raise
        by_size = sorted(fresh, key=lambda path: seen[path].size)
        totals = itertools.accumulate(seen[path].size for path in by_size)
        may_change = [
            path
            for path, total in zip(by_size, totals, strict=True)
            if total < _CHEAP_COPY_BYTES or moments.is_rewritten(path) or path in self._known
            if not fresh[path].grows and path not in hold.unchecked
        ]
        carried = trees.merged([[*entries.values(), *fresh.values()], self.carried]) if self.carried else ()
        stored = [*entries.values(), *(e for e in carried if e.path not in entries and e.path not in fresh)]
        sources = [Source(e, hold.read, artifact=(artifacts or {}).get(path)) for path, e in fresh.items()]
        self._warn_if_large([*stored, *fresh.values()])
        times = moments.events, moments.bursts, moments.changed_at, moments.active_at
        return Capture(stored, sources, is_changed or self.are_due, doubt, hold, seen, may_change, *times)

    def adopt(self, capture: Capture, entries: Iterable[Entry]) -> None:
        self._known, self.are_due = capture.seen, False
        self.entries = {e.path: e for e in entries if e.path in capture.seen or e.kind == "deleted"}

    def report_left_out(self) -> None:
        left_out = self.watcher.left_out
        if len(left_out) == self._told_count:
            return
        by_reason = collections.defaultdict(list)
        for path in sorted(left_out.keys() - self._told):
            by_reason[left_out[path]].append(path)
        self._told_count = len(left_out)
        for why, paths in by_reason.items():
            self._tell(paths, why)

    def pass_over_old_files(self) -> None:
        """What `outputs` does not name, and was there before `run`, is not the job's work."""
        self._told |= {path for path, why in self.watcher.left_out.items() if why == NOT_IN_OUTPUTS}

    def _entry(self, path: str, seen: Seen, grows: bool) -> Entry | None:
        modified_ns = min(max(seen.modified_ns, 0), 2**63 - 1)
        if seen.kind == "folder":
            return (
                Entry(path, "folder", modified_ns=modified_ns)
                if self.watcher.scope.names(path, True)
                else None
            )
        if seen.kind == "link":
            if not (leads_to := self.watcher.leads_to(path)) and area_of(path) == WORK:
                self._tell([path], "what this link leads to")
            return Entry(path, "link", target=seen.target, leads_to=leads_to)
        if not os.access(self.watcher.root / path, os.R_OK) and os.path.lexists(self.watcher.root / path):
            self._tell([path], "it cannot be read")
        elif self._is_credential(path, seen):
            if path not in self._told:
                with contextlib.suppress(OSError), (self.scratch / _WITHHELD).open("ab") as file:
                    file.write(os.fsencode(path) + b"\0")
            self._tell([path], "it holds a secret")
        else:
            return Entry(path, "file", seen.size, "", (), modified_ns, bool(seen.mode & 0o100), grows)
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

    def _tell(self, paths: list[str], why: str) -> None:
        if not (new := [path for path in paths if path not in self._told]):
            return
        self._told.update(new)
        more = len(new) - _NAMES_IN_A_LINE
        names = ", ".join(new[:_NAMES_IN_A_LINE]) + (f" and {more:,} more" if more > 0 else "")
        if why == watching.CROWDED:
            self.say(
                f"WARNING: the job's folders pass the limit of {watching.MAX_FILES:,} files, so "
                f"snapshots leave out {names}. Put such data in $DAYFLY_SCRATCH_DIR, or set `outputs`"
            )
            return
        self._lines += 1
        if self._lines <= _LINES_ON_LEFT_OUT or self._lines.bit_count() == 1:  # ever more seldom
            so_far = f"; {len(self._told):,} paths so far" if self._lines > _LINES_ON_LEFT_OUT else ""
            self.say(f"left out of the snapshots ({why}): {names}{so_far}")

    def _warn_if_large(self, entries: list[Entry]) -> None:
        own = [entry for entry in entries if entry.bytes and entry.path.startswith(f"{WORK}/")]
        total = sum(entry.bytes for entry in own)
        if total <= max(LARGE_WORKDIR_BYTES, 2 * self._warned_at):
            return
        self._warned_at, sizes = total, collections.Counter[str]()
        for entry in own:
            sizes[[*folders_of(entry.path), entry.path][1].removeprefix(f"{WORK}/")] += entry.bytes
        largest = ", ".join(f"{name} ({format_bytes(size)})" for name, size in sizes.most_common(3))
        self.say(
            f"WARNING: the job has written {format_bytes(total)} in the workdir, and all of it is stored. "
            f"The largest: {largest}. Choose what is kept with `outputs`, or write to $DAYFLY_SCRATCH_DIR"
        )
