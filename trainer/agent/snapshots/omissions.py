"""Telling the user what snapshots leave out, and what they had better leave out."""

import collections
import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from dayfly.record.snapshots.trees import WORK, Entry
from dayfly.spec.units import format_bytes
from dayfly.trainer.agent.snapshots import watcher

LARGE_WORKDIR_BYTES = 10 * 2**30
_LINES, _NAMES_IN_A_LINE = 30, 5
_WITHHELD = "withheld"


class Omissions:
    def __init__(self, root: Path, say: Callable[[str], None]) -> None:
        self.root, self.say = root, say
        self.told: set[str] = set()
        self._count = self._lines = self._warned_at = 0

    def report(self, left_out: Mapping[str, str]) -> None:
        if len(left_out) == self._count:
            return
        self._count, by_reason = len(left_out), collections.defaultdict(list)
        for path in sorted(left_out.keys() - self.told):
            by_reason[left_out[path]].append(path)
        for why, paths in by_reason.items():
            self.tell(paths, why)

    def withhold(self, path: str) -> None:
        if path not in self.told:
            with contextlib.suppress(OSError), (self.root / _WITHHELD).open("ab") as file:
                file.write(os.fsencode(path) + b"\0")
        self.tell([path], "it holds a secret")

    def tell(self, paths: list[str], why: str) -> None:
        if not (new := [path for path in paths if path not in self.told]):
            return
        self.told.update(new)
        more = len(new) - _NAMES_IN_A_LINE
        names = ", ".join(new[:_NAMES_IN_A_LINE]) + (f" and {more:,} more" if more > 0 else "")
        if why == watcher.CROWDED:
            self.say(
                f"WARNING: the job's folders pass the limit of {watcher.MAX_FILES:,} files, so "
                f"snapshots leave out {names}. Put such data in $DAYFLY_SCRATCH_DIR, or set `outputs`"
            )
            return
        self._lines += 1
        if self._lines <= _LINES or self._lines.bit_count() == 1:  # ever more seldom
            so_far = f"; {len(self.told):,} paths so far" if self._lines > _LINES else ""
            self.say(f"left out of the snapshots ({why}): {names}{so_far}")

    def warn_if_large(self, entries: Iterable[Entry]) -> None:
        own = [entry for entry in entries if entry.bytes and entry.path.startswith(f"{WORK}/")]
        total = sum(entry.bytes for entry in own)
        if total <= max(LARGE_WORKDIR_BYTES, 2 * self._warned_at):
            return
        self._warned_at, sizes = total, collections.Counter[str]()
        for entry in own:
            sizes[entry.path.split("/")[1]] += entry.bytes
        largest = ", ".join(f"{name} ({format_bytes(size)})" for name, size in sizes.most_common(3))
        self.say(
            f"WARNING: the job has written {format_bytes(total)} in the workdir, and all of it is stored. "
            f"The largest: {largest}. Choose what is kept with `outputs`, or write to $DAYFLY_SCRATCH_DIR"
        )


def withheld_on(root: Path) -> list[str]:
    """The files of a kept volume that held a secret, which a recovery no longer knows."""
    with contextlib.suppress(OSError):
        return os.fsdecode((root / _WITHHELD).read_bytes()).split("\0")
    return []
