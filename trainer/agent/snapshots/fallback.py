"""The restore points that a job may start from, best first. If it fails at once, it gets the next one."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from dayfly.record.files import folders_of, portable
from dayfly.record.formats import Tree
from dayfly.record.snapshots.index import Index
from dayfly.record.snapshots.trees import CHECKPOINTS, WORK, Entry, area_of
from dayfly.record.snapshots.writer import Source

_MOST_SNAPSHOTS, _MOST_COMPLAINTS = 4, 5
# What mkdir, git, ln, mv and Python say when a path that they would make is there.
_EXISTS = re.compile(r"(Error|error|fatal|cannot|failed|mkdir:).*(File exists|already exists|not empty)")
_NO_GIT = re.compile(r"fatal: not a git repository")  # a clone comes back without its .git
_WORD = re.compile(r"""['"\u2018]([^'"\u2019]+)['"\u2019]|\(([^()]+)\)""")
PROBATION_SECONDS = 15 * 60  # after which a failure is no longer blamed on the restore
_LEAST_BYTES = 2**16  # of a checkpoint that lies beside something larger


@dataclass(frozen=True)
class RestorePoint:
    number: int = 0  # of the snapshot; 0 for none
    trees: tuple[Tree, ...] = field(default=(), compare=False)
    without: tuple[str, ...] = ()
    mkdir_is_lenient: bool = False  # `mkdir` accepts a folder that is there
    is_fallback: bool = field(default=False, compare=False)
    is_empty: bool = field(default=False, compare=False)

    def has(self, path: str) -> bool:
        return not self.without or {path, *folders_of(path)}.isdisjoint(self.without)

    @property
    def description(self) -> str:
        if not self.number:
            return "nothing"
        text = f"snapshot {self.number}"
        if self.without:
            names = ("the workdir's files" if path == WORK else portable(path) for path in self.without)
            return f"{text} without {', '.join(names)}{', which leaves nothing' if self.is_empty else ''}"
        return f"{text}, with `mkdir` as `mkdir -p`" if self.mkdir_is_lenient else text

    @property
    def note(self) -> str | None:
        """A note for the receipt, if the fallback lost more than the latest save."""
        if self.without:
            return f"the job failed on what was restored, and was started again from {self.description}"
        if self.is_fallback and not self.number:
            return "the job failed on its only snapshot, and was started again from nothing"
        return None


def first_choices(kept: Index) -> list[RestorePoint]:
    return [RestorePoint(one.number, one.trees) for one in kept.best_first]


def conflicts_in(output: str) -> list[str]:
    """The lines in which a failed job says that restored files are in its way."""
    lines = (line[:1000] for line in output.splitlines() if _EXISTS.search(line) or _NO_GIT.search(line))
    return list(lines)[-_MOST_COMPLAINTS:]


def fallbacks(
    kept: Index, read: Callable[[RestorePoint], Sequence[Entry]], complaints: Collection[str]
) -> list[RestorePoint]:
    """Older snapshots, then parts of each (for a `run` that begins with `git clone`), then a fresh start.

    The workdir may hold the only checkpoints. So it is dropped whole only if the checkpoint folder has some,
    or if a clone in it is of no use.
    """
    most = _MOST_SNAPSHOTS + sum(one.state != "kept" for one in kept.snapshots)
    mkdir_is_lenient = any(line.startswith("mkdir:") for line in complaints)
    choices = first_choices(kept)[:most]
    whole = [replace(one, mkdir_is_lenient=mkdir_is_lenient, is_fallback=True) for one in choices]
    if kept.is_required:
        return whole
    less, least = list[RestorePoint](), list[RestorePoint]()
    for start in whole:
        entries = read(start)
        areas, named = {area_of(entry.path) for entry in entries}, _in_the_way(complaints, entries)
        if named:
            less.append(_without(start, named, entries))
        if WORK in areas and (CHECKPOINTS in areas or any(map(_NO_GIT.search, complaints))):
            least.append(_without(start, [WORK, *(p for p in named if area_of(p) != WORK)], entries))
    has_saved_twice = any(one.save > 1 and one.state == "kept" and not one.doubt for one in kept.snapshots)
    return [*whole, *less, *least, *([] if has_saved_twice else [RestorePoint(is_fallback=True)])]


def _without(start: RestorePoint, paths: Sequence[str], entries: Sequence[Entry]) -> RestorePoint:
    start = replace(start, without=tuple(paths))
    return replace(start, is_empty=not any(entry.parts and start.has(entry.path) for entry in entries))


def _in_the_way(complaints: Iterable[str], entries: Sequence[Entry]) -> list[str]:
    """The restored paths that the complaints name, by an absolute path or relative to any folder."""
    paths = {path for entry in entries for path in (*folders_of(entry.path), entry.path)}
    found = set()
    for line in filter(_EXISTS.search, complaints):
        for word in ("".join(groups).removeprefix("./").rstrip("/") for groups in _WORD.findall(line)):
            if word.startswith("/"):
                found.add(max((path for path in paths if word.endswith(f"/{path}")), key=len, default=""))
            else:
                matches = (path for path in paths if path.endswith(f"/{word}"))
                found.add(min(matches, key=_nearest, default=""))
    return sorted(found - {"", CHECKPOINTS})


def _nearest(path: str) -> tuple[bool, int, str]:
    return area_of(path) != WORK, len(path), path


def has_new_checkpoint(
    sources: Sequence[Source], before: Sequence[Entry], is_late: bool, save_pause: float
) -> bool:
    """Whether a file with new content has the path, or about the size, of the job's largest file.

    The largest may be a dataset. So once the job's start-up is over (`is_late`), the size of the largest file
    of any earlier save counts too.

    Such a file proves that the restore was of use. A false negative only runs the job once more. A false
    positive loses the fallback, so a log or a traceback must not count.
    """
    lasting = sorted((e for e in before if e.kind == "file" and not e.grows), key=lambda e: e.modified_ns)
    largest = max(lasting, key=lambda entry: entry.bytes, default=None)
    sizes = {size for size in _largest_of_each_save(lasting, save_pause) if is_late and size >= _LEAST_BYTES}
    sizes |= {largest.bytes} if largest else set()
    known = {entry.sha256 for entry in before}
    for source in sources:
        entry = source.entry
        is_alike = any(size / 2 <= entry.bytes <= size * 2 for size in sizes)
        if (is_alike or (largest and largest.path == entry.path)) and entry.bytes and not entry.grows:
            digest = hashlib.sha256()
            for piece in source.read(entry, 0, entry.bytes):
                digest.update(piece)
            if digest.hexdigest() not in known:
                return True
    return False


def _largest_of_each_save(oldest_first: Sequence[Entry], save_pause: float) -> list[int]:
    sizes: list[int] = []
    for before, entry in zip([None, *oldest_first], oldest_first, strict=False):
        if before and entry.modified_ns - before.modified_ns < save_pause * 10**9:
            sizes[-1] = max(sizes[-1], entry.bytes)
        else:
            sizes.append(entry.bytes)
    return sizes
