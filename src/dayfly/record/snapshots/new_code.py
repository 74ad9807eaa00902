"""New code on an old run's snapshot: which of the two wins where both have a say in the workdir."""

import re
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from posixpath import basename, dirname

from dayfly.record.bundle import Bundle
from dayfly.record.files import folders_of
from dayfly.record.ignore_rules import IgnoreRules
from dayfly.record.snapshots.trees import WORK, Entry, area_of
from dayfly.record.source_files import is_program, is_source
from dayfly.spec.model import JobSpec


@dataclass(frozen=True)
class Merge:
    """Paths are relative to the workdir."""

    stale: frozenset[str]  # local files that look like the job's own saves, and are not uploaded
    edited: frozenset[str]  # the other files that the user has changed or added, and deleted source files
    folders: frozenset[str]  # above those

    def keeps(self, entry: Entry) -> bool:
        """Whether this entry of the snapshot is still restored."""
        if area_of(entry.path) != WORK:
            return True
        path = entry.path.partition("/")[2]
        if path in self.folders:
            return entry.kind == "folder"
        return self.edited.isdisjoint([path, *folders_of(path)])


def note_on_stale(names: Collection[str]) -> str:
    first, *more = sorted(names)
    listed = ", ".join([first, *more[:4]]) + (f" and {len(more) - 4:,} more" if len(more) > 4 else "")
    how = f"To send one, add a line like `!{first}` to .dayflyignore"
    return f"not sent, as the job has saved files like these: {listed}. {how}"


def merge(old: Mapping[str, int], new: Bundle, entries: Iterable[Entry], spec: JobSpec) -> Merge:
    """`old` has the CRC-32 of each file that the old run was given."""
    saved = {e.path.partition("/")[2] for e in entries if area_of(e.path) == WORK and e.parts}
    changed = {
        name: path
        for name, path in new.files.items()
        if name not in old or old[name] != zlib.crc32(new.masked.get(path) or path.read_bytes())
    }
    stale = _stale(changed, old, saved, spec)
    present = changed.keys() - stale
    deleted = {name for name in old.keys() - new.files.keys() if is_source(name)}
    folders = frozenset(folder for name in present for folder in folders_of(name))
    return Merge(frozenset(stale), frozenset(present | deleted), folders)


def _stale(changed: Mapping[str, Path], old: Mapping[str, int], saved: set[str], spec: JobSpec) -> set[str]:
    """What a run of the script on this computer has left where the job saves.

    Numbers are ignored, since a script would prefer a local `checkpoint-500` to the job's `checkpoint-60`.
    """
    uploaded = {*old, *(folder for name in old for folder in folders_of(name))}
    created = {path for name in saved for path in (name, *folders_of(name))} - uploaded
    shapes, rules = set(map(_shape, created)), IgnoreRules(root := Path(spec.workdir))
    named = "\n".join([spec.run or "", *spec.args, *spec.env.values()])

    def is_a_save(path: str) -> bool:
        """A file or a numbered folder like the job's. One that the job is told to read is not."""
        is_like = path not in uploaded and _shape(path) in shapes
        return is_like and (path in created or not re.search(rf"{re.escape(path)}(?![\w.-])", named))

    def is_stale(name: str) -> bool:
        if any(is_a_save(folder) for folder in folders_of(name) if re.search(r"\d", basename(folder))):
            return True
        if is_source(name) or not (name in saved or is_a_save(name)):
            return False
        return name in created or dirname(name) in created or _is_binary(changed[name])

    asked = [name for name in changed if not (is_program(name) or rules.keeps(root / name, False))]
    found = set(filter(is_stale, asked))
    folders = {dirname(name) for name in found if _is_binary(changed[name])} - {""}
    rest = (name for name in asked if name in saved and not is_source(name))
    return found | {name for name in rest if dirname(name) in folders}  # one save is never half replaced


def _shape(path: str) -> Sequence[str]:
    return tuple(re.split(r"\d+", path))


def _is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(8192)
    return b"\0" in start or start.startswith(b"\x80")  # the second is a pickle
