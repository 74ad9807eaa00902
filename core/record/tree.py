"""Walking a folder the same way for workdirs, inputs and outputs."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from dayfly.record.files import portable_names

Skip = Callable[[Path, bool], bool]


def walk(
    root: Path, skip: Skip = lambda path, is_folder: False, odd: Callable[[Path], None] = lambda path: None
) -> Iterator[tuple[str, Path]]:
    """Each regular file's relative name and path, in a fixed order.

    Links are followed, since their targets are not on the other side. Broken ones, loops, sockets and
    pipes are passed over, and `odd` hears of them.
    """
    return _walk(root, "", skip, odd, (root.resolve(),))


def _walk(
    folder: Path, prefix: str, skip: Skip, odd: Callable[[Path], None], above: tuple[Path, ...]
) -> Iterator[tuple[str, Path]]:
    with os.scandir(folder) as scan:
        names = sorted(entry.name for entry in scan)
    for name, spelled in portable_names(names).items():
        path, relative = folder / name, prefix + spelled
        if path.is_file():
            if not skip(path, False):
                yield relative, path
        elif not path.is_dir():
            odd(path)
        elif not skip(path, True):
            real = path.resolve()
            if any(ancestor.is_relative_to(real) for ancestor in above):
                odd(path)
            else:
                yield from _walk(path, f"{relative}/", skip, odd, (*above, real))
