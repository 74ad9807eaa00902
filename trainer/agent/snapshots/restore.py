"""Putting a snapshot back, or another in its place. Nothing here writes to the store."""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dayfly.errors import RecordError
from dayfly.record import files
from dayfly.record.fetch import Download, set_folder_times
from dayfly.record.formats import Tree
from dayfly.record.run_record import RunRecord
from dayfly.record.snapshots import trees
from dayfly.record.snapshots.trees import AREAS, CHECKPOINTS, OUTPUT, WORK, Entry, area_of
from dayfly.trainer.agent.machine import Machine
from dayfly.trainer.agent.snapshots.changes import Changes, Versions
from dayfly.trainer.agent.snapshots.exclusions import NOT_IN_OUTPUTS, ExclusionRules
from dayfly.trainer.agent.snapshots.fallback import RestorePoint
from dayfly.trainer.agent.snapshots.file_scanner import FileScanner
from dayfly.trainer.agent.telemetry.journal import Journal

_BASELINE = "baseline.json"
_CLOCK_ERROR_NS = 86_400 * 10**9


@dataclass(frozen=True)
class Fetched:
    start: RestorePoint
    tree: Tree | None  # this node's own
    own: list[Entry]  # every entry of that tree
    entries: list[Entry]  # of all nodes, without those that `start` leaves out
    unpacked: list[str]  # files that came out of a zip


class Restorer:
    def __init__(self, record: RunRecord, machine: Machine, journal: Journal) -> None:
        self.record, self.machine, self.journal, self.node = record, machine, journal, journal.node
        self.fetched = Fetched(RestorePoint(), None, [], [], [])
        self._aside, self._displaced = machine.root / "restoring", machine.root / "displaced"
        self._baseline: Versions = {}
        self._after_setup: set[str] = set()
        self._originals: list[str] = []
        self._scanner: FileScanner | None = None
        self._waiting: tuple[str, ...] = (WORK, OUTPUT)  # the areas that `after_setup` has yet to place

    def fetch_first_intact(self, starts: Iterable[RestorePoint]) -> bool:
        """Downloads the first undamaged one to a folder of its own. Raises if all of them are damaged."""
        damage = []
        for start in starts:
            try:
                self.fetched = self._fetch(start)
                return True
            except RecordError as error:
                damage.append(f"passed over snapshot {start.number}, which is damaged: {error}")
                self.journal.say(damage[-1])
        if damage:  # starting afresh would pay for the lost steps again, and prune what may be repaired
            raise RecordError("every stored snapshot is damaged; none was changed", "\n".join(damage[:5]))
        return False

    @property
    def displaced(self) -> list[str]:
        """The paths at which the job's files have taken the place of the upload's, or of `setup`'s."""
        return list(self._originals)

    def before_setup(self) -> None:
        self._place(CHECKPOINTS)

    def after_setup(self, secrets: Iterable[str]) -> Changes:
        """Restores the workdir and the outputs only now, since `setup` expects them as on the first run."""
        rules = ExclusionRules(self.record.run.spec.outputs)
        scanner = self._scanner = FileScanner(self.machine.folder, rules, self.machine)
        scanner.scan(full=True)
        self._baseline = {p: seen.version for p, seen in scanner.seen.items() if p.startswith(f"{WORK}/")}
        restored = [entry.path for entry in self.fetched.entries if area_of(entry.path) == CHECKPOINTS]
        restored += self.fetched.unpacked
        restored += {folder for path in restored for folder in files.folders_of(path)[1:]}
        self._after_setup = {*scanner.seen, *scanner.left_out} - {*restored}
        with contextlib.suppress(OSError):
            (self.machine.root / _BASELINE).write_text(json.dumps(self._baseline))
        areas, self._waiting = self._waiting, ()
        return self.finish(secrets, areas)

    def set_aside(self, start: RestorePoint, tree: Tree, own: Sequence[Entry]) -> None:
        """Moves the job's files out of the workdir, as if they had been fetched, for `after_setup` to place.

        `own` are the entries of `tree`, the last that this node has stored.
        """
        if self._waiting:
            return
        assert self._scanner
        scanner, stored = self._scanner, {e.path: e for e in (*self.fetched.entries, *own)}
        scanner.scan(full=True)
        entries = [e for e in stored.values() if _is_as_stored(e, scanner)]
        entries += [e for e in own if e.kind == "deleted" and e.path not in scanner.seen]
        is_stored, unstored = {entry.path for entry in entries}, []
        for path, seen in scanner.seen.items():
            is_the_jobs = path in is_stored or self._baseline.get(path) != seen.version
            if area_of(path) == WORK and seen.kind != "folder" and is_the_jobs:
                (self._aside / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self.machine.folder / path, self._aside / path)
                unstored += [] if path in is_stored else [path]
        self.fetched, self._waiting = Fetched(start, tree, list(own), sorted(entries), unstored), (WORK,)
        (self.machine.root / _BASELINE).unlink(missing_ok=True)
        remove(self._displaced)
        self._originals = []

    def leave_out(self, paths: Collection[str]) -> None:
        """The user's new files and deletions win over what the job had done at those paths."""
        fetched = self.fetched
        own = [entry for entry in fetched.own if entry.path not in paths]
        self.fetched = replace(
            fetched,
            tree=fetched.tree if len(own) == len(fetched.own) else None,
            own=own,
            entries=[entry for entry in fetched.entries if entry.path not in paths],
            unpacked=[path for path in fetched.unpacked if path not in paths],
        )

    def forget(self) -> None:
        """Discards all that the job has written or was to be given."""
        self.fetched, self._waiting = Fetched(RestorePoint(), None, [], [], []), (WORK, OUTPUT)
        for folder in (self._aside, *(self.machine.folder / area for area in AREAS)):
            remove(folder)
            folder.mkdir()

    def rewind(self) -> None:
        """Returns the folders to how `setup` left them."""
        assert self._scanner
        self._scanner.scan(full=True)
        for path in sorted({*self._scanner.seen, *self._scanner.left_out} - self._after_setup):
            remove(self.machine.folder / path)
        while self._originals:
            place = self.machine.folder / self._originals.pop()
            remove(place)
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self._displaced / str(len(self._originals)), place)
        for area in AREAS:
            (self.machine.folder / area).mkdir(exist_ok=True)

    def finish(self, secrets: Iterable[str], areas: Iterable[str] = AREAS) -> Changes:
        assert self._scanner
        fetched, scanner = self.fetched, self._scanner
        for area in areas:
            self._place(area)
        shutil.rmtree(self._aside, ignore_errors=True)
        if fetched.entries or fetched.unpacked or areas == AREAS:
            scanner.scan(full=True)
        given = {entry.path: entry for entry in fetched.entries if _is_as_stored(entry, scanner)}
        own = [given.get(entry.path, entry) for entry in fetched.own if fetched.start.has(entry.path)]
        changes = Changes(scanner, self.journal.say, self._baseline, given, own, self._carried(), secrets)
        changes.are_due |= fetched.start.is_fallback or (bool(fetched.own) and fetched.tree is None)
        # What `outputs` does not name, and `setup` had left, is not the job's work.
        unnamed = {path for path, why in scanner.left_out.items() if why == NOT_IN_OUTPUTS}
        changes.exclusions.told |= unnamed & self._after_setup
        changes.from_setup = self._after_setup
        return changes

    def put_back_outputs(self, retry: Callable[[Callable[[], object]], object]) -> None:
        """After the job, downloads the outputs that it was started without and has not written again."""
        if missing := [e for e in self._carried() if not os.path.lexists(self.machine.folder / e.path)]:
            retry(lambda: Download(self.record, self.machine.folder, self.journal.fetching).get(missing))

    def _carried(self) -> list[Entry]:
        dropped = (entry for entry in self.fetched.own if not self.fetched.start.has(entry.path))
        return [entry for entry in dropped if area_of(entry.path) == OUTPUT and entry.kind == "file"]

    def _fetch(self, start: RestorePoint) -> Fetched:
        shutil.rmtree(self._aside, ignore_errors=True)
        each = [trees.read(self.record, tree) for tree in start.trees]
        entries = sorted(e for e in trees.merged(each, self.node) if start.has(e.path))
        for entry in entries:
            files.place_in(self._aside, entry.path)
        entries = _not_in_the_future(entries)
        download = Download(self.record, self._aside, self.journal.fetching, overwrite=True).get(entries)
        download.check()
        written = {path.relative_to(self._aside.absolute()).as_posix() for path in download.written}
        unpacked = sorted(written - {entry.path for entry in entries})
        if self.node >= len(each):
            return Fetched(start, None, [], entries, unpacked)
        if not self.node and (orphans := each[self.record.run.spec.nodes :]):  # it was resumed on fewer nodes
            return Fetched(start, None, trees.merged([each[0], *orphans]), entries, unpacked)
        return Fetched(start, start.trees[self.node], each[self.node], entries, unpacked)

    def _place(self, area: str) -> None:
        root = self.machine.folder
        (root / area).mkdir(exist_ok=True)
        every = sorted([*self.fetched.entries, *map(Entry, self.fetched.unpacked)])
        entries = [entry for entry in every if area_of(entry.path) == area and entry.kind != "zip"]
        for entry in entries:
            place = root / entry.path
            if entry.kind == "folder" and place.is_dir() and not (area == WORK and place.is_symlink()):
                continue
            self._displace(entry.path)
            if entry.kind != "deleted":
                place.parent.mkdir(parents=True, exist_ok=True)
            if entry.kind == "file":
                shutil.move(self._aside / entry.path, place)
                if entry.mode:
                    place.chmod(entry.mode)
            elif entry.kind == "folder":
                place.mkdir()
            elif entry.kind == "link":
                place.symlink_to(_target_of(entry, root))
        for entry in (entry for entry in entries if entry.kind == "folder"):
            os.utime(root / entry.path, ns=(entry.modified_ns, entry.modified_ns))
        set_folder_times((root / entry.path for entry in entries if entry.kind == "file"), root / area)

    def _displace(self, path: str) -> None:
        """What `setup` made is set aside, for a fallback to put back."""
        place = self.machine.folder / path
        if path in self._after_setup and os.path.lexists(place):
            self._displaced.mkdir(exist_ok=True)
            shutil.move(place, self._displaced / str(len(self._originals)))
            self._originals.append(path)
        else:
            remove(place)


def baseline_on(root: Path) -> Versions | None:
    """What `setup` left in a kept volume's workdir. None if its job never began."""
    try:
        return {path: tuple(version) for path, version in json.loads((root / _BASELINE).read_bytes()).items()}
    except (OSError, ValueError):
        return None


def _is_as_stored(entry: Entry, scanner: FileScanner) -> bool:
    """`setup` may have changed the checkpoint folder."""
    seen = scanner.seen.get(entry.path)
    if seen is None or seen.kind != entry.kind:
        return False
    return entry.kind != "file" or (seen.size, seen.modified_ns) == (entry.bytes, entry.modified_ns)


def _not_in_the_future(entries: list[Entry]) -> list[Entry]:
    """Scripts find their newest checkpoint by its time, so keep the order, whatever the machines' clocks."""
    now = time.time_ns()
    ahead = max((e.modified_ns - now for e in entries if e.modified_ns < now + _CLOCK_ERROR_NS), default=0)
    if ahead <= 0:
        return entries
    return [entry._replace(modified_ns=max(entry.modified_ns - ahead - 10**9, 0)) for entry in entries]


def _target_of(link: Entry, root: Path) -> str:
    """Makes an absolute target relative if the job's folders have moved, as on another provider."""
    if link.leads_to and link.target.startswith("/") and not link.target.startswith(f"{root}/"):
        return os.path.relpath(root / link.leads_to, (root / link.path).parent)
    return link.target


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        path.unlink()
