"""What a job may be started from, best first. It goes down that list for as long as it fails at once."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from dayfly.record.formats import Tree
from dayfly.record.snapshots.index import Index
from dayfly.record.snapshots.trees import AREAS, CHECKPOINTS, OUTPUT

SOON_SECONDS = 15 * 60  # after which a failure is no longer put down to the restore
_MOST_SNAPSHOTS = 4
# What mkdir, git, ln, mv and Python say when a path that they would make is there.
_EXISTING_PATH = re.compile(rb"File exists|FileExistsError|already exists|[Dd]irectory not empty")


@dataclass(frozen=True)
class Start:
    number: int = 0  # of the snapshot; 0 for none
    trees: tuple[Tree, ...] = ()
    areas: tuple[str, ...] = AREAS
    is_fallback: bool = False

    @property
    def words(self) -> str:
        if not self.number:
            return "nothing"
        if self.areas == AREAS:
            return f"snapshot {self.number}"
        without = "the workdir" if OUTPUT in self.areas else "the workdir and the output folder"
        return f"snapshot {self.number} without its files in {without}"

    @property
    def note(self) -> str | None:
        """For the receipt, if more than a save was given up."""
        if not self.is_fallback or (self.number and self.areas == AREAS):
            return None
        if self.number:
            return f"the job failed on what was restored, and was started again from {self.words}"
        return "the job failed on its only snapshot, and was started again from nothing"


def first_choices(kept: Index) -> list[Start]:
    return [Start(one.number, one.trees) for one in kept.best_first]


def fallbacks(
    kept: Index, areas_of: Callable[[Start], Collection[str]], met_existing_path: bool
) -> list[Start]:
    """Older snapshots; then less of each, for a `run` that begins with `mkdir` or `git clone`; then nothing.

    The workdir may hold the only checkpoints. So it is dropped only if the checkpoint folder has some, or if
    the job has said that a path is in its way.
    """
    most = _MOST_SNAPSHOTS + sum(one.state == "pending" for one in kept.snapshots)
    whole = [Start(one.number, one.trees, AREAS, True) for one in first_choices(kept)[:most]]
    found = list(whole)
    for areas, dropped in ((AREAS[1:], AREAS[0]), (AREAS[2:], AREAS[1])):
        for start in whole:
            has = areas_of(start)
            if dropped in has and (met_existing_path or CHECKPOINTS in has):
                found.append(Start(start.number, start.trees, areas, True))
    has_saved_twice = any(one.save > 1 and one.state == "kept" for one in kept.snapshots)
    return found if has_saved_twice else [*found, Start(is_fallback=True)]


def says_that_a_path_exists(output: bytes) -> bool:
    return bool(_EXISTING_PATH.search(output))
