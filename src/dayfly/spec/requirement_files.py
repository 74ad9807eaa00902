"""Follows the `-r` and `-c` lines of pip's requirements files."""

import contextlib
import posixpath
import re
from pathlib import Path

from dayfly.errors import UsageError
from dayfly.spec.text import read_text

_INCLUDE = re.compile(r"""(?m)^[ \t]*(?:-[rc]|--requirement|--constraint)[ \t=]*("[^"\n]+"|'[^'\n]+'|\S+)""")


def with_included(root: Path, name: str) -> list[str]:
    """The file and those that it reads, as paths from `root`. Not URLs, absolute paths or variables."""
    found = [name]
    for one in found:
        for word in _INCLUDE.findall("" if one.startswith("../") else _text(root / one)):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(one), word.strip("\"'")))
            if not re.search(r"^/|[:$\\\0]", path) and path not in found:
                found.append(path)
    return found


def _text(file: Path) -> str:
    with contextlib.suppress(OSError, UsageError):  # pip has the last word on such a file
        return read_text(file, "") if file.is_file() else ""
    return ""
