"""Remembers the files that were fetched to this computer, so that the next run does not upload them.

A file is known by its inode, size and time, so one that the user adds or edits is still uploaded. During
its download it is known by its path.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from dayfly.home import home, write_private


@contextlib.contextmanager
def remembered(folder: Path, expected: Iterable[str] = ()) -> Iterator[None]:
    """Put it around a download into `folder`. What was there before does not count.

    The `expected` paths count at once, for a launch during the download or after it was killed.
    """
    folder = folder.resolve()
    note = home() / "fetched" / hashlib.sha256(bytes(folder)).hexdigest()
    _, ours, known = _read(note)
    known |= {version for one in known if one.startswith("/") and (version := _version(Path(one)))}
    # The user's other folders are not walked, since `folder` may be as large as a home.
    others, before = _names(folder) - ours, _versions(folder, ours)

    def save(names: set[str], versions: set[str]) -> None:
        with contextlib.suppress(OSError):  # the fetch itself can do without
            write_private(note, json.dumps([str(folder), sorted(names), sorted(versions)]))

    if coming := {path for path in expected if path.partition("/")[0] not in others}:
        tops = {path.partition("/")[0] for path in coming}
        save(ours | tops, (known & before) | {str(folder / path) for path in coming})
    try:
        yield
    finally:
        ours = _names(folder) - others
        if (versions := _versions(folder, ours) - (before - known)) or coming:
            save(ours, versions)


def inside(root: Path) -> dict[Path, set[str]]:
    """The folders below `root` that were fetched to, each with the versions of its fetched files."""
    notes = map(_read, home().glob("fetched/[!.]*"))
    return {folder: versions for folder, _, versions in notes if root in folder.parents}


def unchanged(path: Path, versions: Collection[str], is_wanted: Callable[[Path, bool], bool]) -> list[Path]:
    """The fetched files at or below `path`. A folder that holds nothing else stands for its files."""
    if is_wanted(path, path.is_dir()):
        return []
    if path.is_symlink() or not path.is_dir():
        return [path] if _version(path) in versions or str(path) in versions else []
    children = [path / name for name in sorted(_names(path))]
    found = [one for child in children for one in unchanged(child, versions, is_wanted)]
    return [path] if found and found == children else found


def _read(note: Path) -> tuple[Path, set[str], set[str]]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        folder, names, versions = json.loads(note.read_bytes())
        return Path(folder), set(names), set(versions)
    return Path(), set(), set()


def _names(folder: Path) -> set[str]:
    with contextlib.suppress(OSError):
        return {path.name for path in folder.iterdir()}
    return set()


def _versions(folder: Path, names: Iterable[str]) -> set[str]:
    found = set()
    for path in (folder / name for name in names):
        if path.is_dir() and not path.is_symlink():
            found |= _versions(path, _names(path))
        elif version := _version(path):
            found.add(version)
    return found


def _version(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        about = os.lstat(path)
        return f"{about.st_ino} {about.st_size} {about.st_mtime_ns}"
    return None
