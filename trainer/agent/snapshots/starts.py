"""What a job may be started from, best first. It goes down that list for as long as it fails at once."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from dayfly.record.files import folders_of, portable
from dayfly.record.formats import Tree
from dayfly.record.snapshots.index import Index
from dayfly.record.snapshots.trees import CHECKPOINTS, WORK, Entry, area_of

_MOST_SNAPSHOTS, _MOST_COMPLAINTS = 4, 5
# What mkdir, git, ln, mv and Python say when a path that they would make is there.
_EXISTS = re.compile(r"(Error|error|fatal|cannot|failed|mkdir:).*(File exists|already exists|not empty)")
_NO_GIT = re.compile(r"fatal: not a git repository")  # a clone comes back without its .git
_WORD = re.compile(r"""['"\u2018]([^'"\u2019]+)['"\u2019]|\(([^()]+)\)""")


@dataclass(frozen=True)
class Start:
    number: int = 0  # of the snapshot; 0 for none
    trees: tuple[Tree, ...] = field(default=(), compare=False)
    without: tuple[str, ...] = ()
    is_lenient: bool = False  # `mkdir` accepts a folder that is there
    is_fallback: bool = field(default=False, compare=False)
    is_empty: bool = field(default=False, compare=False)

    def has(self, path: str) -> bool:
        return not self.without or {path, *folders_of(path)}.isdisjoint(self.without)

    @property
    def words(self) -> str:
        if not self.number:
            return "nothing"
        text = f"snapshot {self.number}"
        if self.without:
            names = ("the workdir's files" if path == WORK else portable(path) for path in self.without)
            return f"{text} without {', '.join(names)}{', which leaves nothing' if self.is_empty else ''}"
        return f"{text}, with `mkdir` as `mkdir -p`" if self.is_lenient else text

    @property
    def note(self) -> str | None:
        """For the receipt, if more than a save was given up."""
        if self.without:
            return f"the job failed on what was restored, and was started again from {self.words}"
        if self.is_fallback and not self.number:
            return "the job failed on its only snapshot, and was started again from nothing"
        return None


def first_choices(kept: Index) -> list[Start]:
    return [Start(one.number, one.trees) for one in kept.best_first]


def complaints_in(output: str) -> list[str]:
    """The lines in which a failed job says that restored files are in its way."""
    lines = (line[:1000] for line in output.splitlines() if _EXISTS.search(line) or _NO_GIT.search(line))
    return list(lines)[-_MOST_COMPLAINTS:]


def fallbacks(
    kept: Index, read: Callable[[Start], Sequence[Entry]], complaints: Collection[str]
) -> list[Start]:
    """Older snapshots; then less of each, for a `run` that begins with `git clone`; then nothing.

    The workdir may hold the only checkpoints. So it is dropped whole only if the checkpoint folder has some,
    or if a clone in it is of no use.
    """
    most = _MOST_SNAPSHOTS + sum(one.state != "kept" for one in kept.snapshots)
    is_lenient = any(line.startswith("mkdir:") for line in complaints)
    whole = [replace(one, is_lenient=is_lenient, is_fallback=True) for one in first_choices(kept)[:most]]
    less, least = list[Start](), list[Start]()
    for start in whole:
        entries = read(start)
        areas, named = {area_of(entry.path) for entry in entries}, _in_the_way(complaints, entries)
        if named:
            less.append(_without(start, named, entries))
        if WORK in areas and (CHECKPOINTS in areas or any(map(_NO_GIT.search, complaints))):
            least.append(_without(start, [WORK, *(p for p in named if area_of(p) != WORK)], entries))
    has_saved_twice = any(one.save > 1 and one.state == "kept" and not one.doubt for one in kept.snapshots)
    return [*whole, *less, *least, *([] if has_saved_twice else [Start(is_fallback=True)])]


def _without(start: Start, paths: Sequence[str], entries: Sequence[Entry]) -> Start:
    start = replace(start, without=tuple(paths))
    return replace(start, is_empty=not any(entry.parts and start.has(entry.path) for entry in entries))


def _in_the_way(complaints: Iterable[str], entries: Sequence[Entry]) -> list[str]:
    """The restored paths that are named, whether from the root or from wherever the job stood."""
    paths = {path for entry in entries for path in (*folders_of(entry.path), entry.path)}
    found = set()
    for line in filter(_EXISTS.search, complaints):
        for word in ("".join(groups).removeprefix("./").rstrip("/") for groups in _WORD.findall(line)):
            if word.startswith("/"):
                found.add(max((path for path in paths if word.endswith(f"/{path}")), key=len, default=""))
            else:
                found.add(
                    min((path for path in paths if path.endswith(f"/{word}")), key=_nearest, default="")
                )
    return sorted(found - {"", CHECKPOINTS})


def _nearest(path: str) -> tuple[bool, int, str]:
    return area_of(path) != WORK, len(path), path
