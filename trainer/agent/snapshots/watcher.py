"""The job's folders as they stand, and what has changed since the last look.

Each look visits the paths that changed lately, or in a large tree those that the kernel reports, and a share
of the rest. So idle files cost little.
"""

import collections
import itertools
import os
import stat
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from dayfly.record.files import folders_of
from dayfly.record.snapshots.trees import AREAS, WORK, area_of
from dayfly.trainer.agent.snapshots.notices import Notices
from dayfly.trainer.agent.snapshots.scope import Scope

MAX_FILES = 1_000_000
CROWDED = "too many files"
LOOK_SECONDS = 0.3
_SWEEP_SECONDS, _NOTIFIED_SWEEP_SECONDS = 20, 240  # in which every path is visited
_SMALL = 3_000
_LEAST_SHARE, _RECENT, _MARKED = 200, 200, 2_000
_MARK_BYTES = 4096


class Seen(NamedTuple):
    kind: Literal["file", "folder", "link"]
    size: int
    modified_ns: int
    inode: int
    mode: int
    touched_ns: int  # which no program can set
    target: str = ""

    @property
    def version(self) -> tuple[object, ...]:
        """What a copy of the volume would have too."""
        return (self.kind, self.target) if self.kind != "file" else (self.size, self.modified_ns, self.mode)


class Change(NamedTuple):
    path: str
    before: Seen | None
    seen: Seen | None  # None: it is gone
    grew: bool = False  # and still has the bytes that it had
    age: float = 0  # of a change that waited for its turn to be seen


def mark_of(descriptor: int, size: int) -> int:
    """Of the first and the last bytes up to `size`. An append leaves them as they are."""
    count = min(size, _MARK_BYTES)
    return zlib.crc32(os.pread(descriptor, count, 0) + os.pread(descriptor, count, size - count))


class Watcher:
    """Paths are relative to `root`. Not safe for threads."""

    def __init__(self, root: Path, scope: Scope) -> None:
        self.root, self.scope = Path(os.path.realpath(root)), scope
        self.seen: dict[str, Seen] = {}
        self.left_out: dict[str, str] = {}  # with the reason
        self.marks: dict[str, int] = {}
        self._prefix = f"{self.root}/"
        self._names: dict[str, set[str]] = {}  # of what each folder holds
        self._recent: dict[str, None] = {}
        self._turns: Iterator[str] = iter(())
        self._changes: list[Change] = []
        self._looked_at = time.monotonic()
        self._notices: Notices | None = None

    @property
    def is_small(self) -> bool:
        """If so, a whole look takes only milliseconds."""
        return len(self.seen) <= _SMALL

    @property
    def is_notified(self) -> bool:
        return self._notices is not None and self._notices.complete

    def look(self, whole: bool = False) -> list[Change]:
        if self._notices is None and not self.is_small:
            self._notices, whole = Notices(), True
            for folder in self._names:
                self._notices.watch(self._prefix, folder)
        noticed = self._notices.read() if self._notices else {}
        self._changes, whole = [], whole or noticed is None
        passed, self._looked_at = min(time.monotonic() - self._looked_at, 0.5), time.monotonic()
        recent = dict.fromkeys(AREAS if self.is_notified else (*AREAS, *self._recent), False) | (
            noticed or {}
        )
        for path, has_new_names in recent.items():
            self._visit(path, has_new_names or len(self._names.get(path, ())) < _RECENT)
        prompt = len(self._changes)
        # Notices miss only what is written through a memory map, or by another computer.
        period = _NOTIFIED_SWEEP_SECONDS if self.is_notified else _SWEEP_SECONDS
        count = max(1 if self.is_notified else _LEAST_SHARE, int(len(self.seen) * passed / period))
        for path in list(self.seen) if whole else self._share(count):
            if path not in recent or (whole and path in self._names):
                self._visit(path, whole)
        longest = 0 if self.is_notified else min(len(self.seen) // _LEAST_SHARE * LOOK_SECONDS, period)
        changes = [*self._changes[:prompt], *(_aged(change, longest) for change in self._changes[prompt:])]
        self._changes = []
        return self._remember(changes)

    def leads_to(self, path: str) -> str:
        """Where a link ends, if that is a path of the job's folders."""
        real = os.path.realpath(self._prefix + path)
        inside = real.removeprefix(self._prefix)
        return inside if inside != real and area_of(inside) in AREAS else ""

    def _share(self, count: int) -> list[str]:
        if not (share := list(itertools.islice(self._turns, count))):
            self._turns = iter(list(self.seen))
            share = list(itertools.islice(self._turns, count))
        return share

    def _visit(self, path: str, lists: bool) -> None:
        """`lists`: a folder even if it has its old time, as after two changes in one tick of the clock."""
        before = self.seen.get(path)
        if before is None and path not in AREAS:
            return
        if before and before.kind == "file":  # nearly all visits end here
            try:
                now = os.lstat(self._prefix + path)
                if before[1:6] == (now.st_size, now.st_mtime_ns, now.st_ino, now.st_mode, now.st_ctime_ns):
                    return
            except OSError:
                pass
        seen = self._stat(path)
        if before and (seen is None or seen.kind != before.kind):
            self._forget(path)
            before = None
        if seen and before is None:
            self._add(path, seen)
        elif seen and seen.kind == "folder":
            self.seen[path] = seen
            if self._notices and before and seen.inode != before.inode:  # nothing in it was reported
                self._notices.watch(self._prefix, path)
                for name in list(self._names[path]):
                    self._visit(f"{path}/{name}", True)
            if seen != before or lists:
                self._list(path)
        elif seen and seen != before:
            self.seen[path] = seen
            self._changes.append(Change(path, before, seen))

    def _add(self, path: str, seen: Seen) -> None:
        folder, _, name = path.rpartition("/")
        if folder:
            self._names[folder].add(name)
        if why := self.scope.against(path, seen.kind == "folder"):
            self.left_out[path] = why
            return
        self.seen[path] = seen
        self._changes.append(Change(path, None, seen))
        if seen.kind == "folder":
            self._names[path] = set()
            if self._notices:
                self._notices.watch(self._prefix, path)
            self._list(path)

    def _list(self, folder: str) -> None:
        try:
            names = set(os.listdir(self._prefix + folder))  # noqa: PTH208
        except PermissionError:
            return self._leave_out(folder, "it cannot be read")
        except OSError:
            names = set()
        if why := self.scope.against_content(folder, names):
            return self._leave_out(folder, why)
        known = self._names[folder]
        for name in sorted(known - names):
            self._forget(f"{folder}/{name}")
        for name in sorted(names - known):
            if len(self.seen) > MAX_FILES:
                self._leave_out(self._most_crowded(), CROWDED)
            if folder in self._names and (seen := self._stat(f"{folder}/{name}")):
                self._add(f"{folder}/{name}", seen)
        return None

    def _most_crowded(self) -> str:
        """The deepest folder that has most of the files of the fullest area."""
        folder, paths = "", list(self.seen)
        for depth in itertools.count(1):
            counts = collections.Counter("/".join(path.split("/")[:depth]) for path in paths)
            fullest, count = counts.most_common(1)[0]
            if fullest not in self._names or fullest == folder or (depth > 2 and count < len(paths) / 2):
                break
            folder, paths = fullest, [path for path in paths if path.startswith(f"{fullest}/")] or [fullest]
        return folder

    def _leave_out(self, folder: str, why: str) -> None:
        self._forget(folder)
        self.left_out[folder] = why
        parent, _, name = folder.rpartition("/")
        if parent:
            self._names[parent].add(name)

    def _forget(self, path: str) -> None:
        for name in list(self._names.get(path, ())):
            self._forget(f"{path}/{name}")
        folder, _, name = path.rpartition("/")
        self._names.get(folder, set()).discard(name)
        for known in (self._names, self.left_out, self.marks, self._recent):
            known.pop(path, None)
        if before := self.seen.pop(path, None):
            self._changes.append(Change(path, before, None))

    def _stat(self, path: str) -> Seen | None:
        """None for what is gone, or is a pipe or a socket."""
        if path in AREAS and path in self.left_out:
            return None
        try:
            about, target = os.lstat(self._prefix + path), ""
            if stat.S_ISLNK(about.st_mode):
                target = os.readlink(self._prefix + path)  # noqa: PTH115
                about = self._followed(path) or about
        except OSError:
            return None
        fields = about.st_size, about.st_mtime_ns, about.st_ino, about.st_mode, about.st_ctime_ns
        if stat.S_ISLNK(about.st_mode):
            return Seen("link", *fields, target)
        if stat.S_ISDIR(about.st_mode):
            return Seen("folder", *fields)
        return Seen("file", *fields) if stat.S_ISREG(about.st_mode) else None

    def _followed(self, link: str) -> os.stat_result | None:
        """Outputs and checkpoints that lie elsewhere are kept as files. In the workdir that would be data."""
        if link not in AREAS:
            inside = self.leads_to(link)
            is_kept = inside and not any(self.scope.against(path, True) for path in folders_of(inside))
            if area_of(link) == WORK or (
                is_kept and self.scope.names(inside, Path(self.root, link).is_dir())
            ):
                return None
        real = Path(os.path.realpath(self._prefix + link))
        above = (Path(os.path.realpath(self._prefix + folder)) for folder in ("", *folders_of(link)))
        return real.stat() if real.exists() and not any(one.is_relative_to(real) for one in above) else None

    def _remember(self, changes: list[Change]) -> list[Change]:
        """Tells growth from a rewrite, and notes what to visit at every look."""
        newest = sorted(range(len(changes)), key=lambda at: getattr(changes[at].seen, "modified_ns", 0))
        for at in newest[-_MARKED:]:
            change = changes[at]
            if change.seen and change.seen.kind == "file":
                changes[at] = change._replace(grew=self._mark(change.path, change.before, change.seen))
        for at in newest[-_RECENT:]:
            for path in (changes[at].path, *reversed(folders_of(changes[at].path))):
                self._recent.pop(path, None)
                self._recent[path] = None
        for known, most in ((self._recent, _RECENT), (self.marks, _MARKED)):
            for path in list(itertools.islice(known, max(len(known) - most, 0))):
                del known[path]
        for at in newest[:-_MARKED]:
            self.marks.pop(changes[at].path, None)
        return changes

    def _mark(self, path: str, before: Seen | None, seen: Seen) -> bool:
        earlier = self.marks.pop(path, None)
        try:
            with Path(self._prefix + path).open("rb", buffering=0) as file:
                self.marks[path] = mark_of(file.fileno(), seen.size)
                # Asked anew, since an append moves the time before the size.
                is_longer = (
                    before and before.inode == seen.inode and before.size < os.fstat(file.fileno()).st_size
                )
                return bool(before and is_longer and mark_of(file.fileno(), before.size) == earlier)
        except OSError:
            return False


def _aged(change: Change, longest: float) -> Change:
    age = time.time() - change.seen.modified_ns / 1e9 if change.seen else 0
    return change._replace(age=min(max(age, 0), longest))
