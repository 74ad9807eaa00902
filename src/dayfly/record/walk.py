"""Walks a folder, in the same way for workdirs, inputs and outputs."""

from collections.abc import Callable, Iterator
from pathlib import Path

from dayfly.record.files import portable_names

Skip = Callable[[Path, bool], bool]


def walk(
    root: Path, skip: Skip = lambda path, is_folder: False, odd: Callable[[Path], None] = lambda path: None
) -> Iterator[tuple[str, Path]]:
    """Each regular file's relative name and path, in a fixed order.

    Links are followed, since their targets will not exist where the files go. Broken links, loops, sockets
    and pipes are skipped, and `odd` is called with each.
    """

    def visit(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
        for name, spelled in portable_names(sorted(path.name for path in folder.iterdir())).items():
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
                    yield from visit(path, f"{relative}/", (*above, real))

    return visit(root, "", (root.resolve(),))
