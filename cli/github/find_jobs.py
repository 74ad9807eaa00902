"""Finds the jobs that a repository already has."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from dayfly.errors import UsageError
from dayfly.spec import document
from dayfly.spec.load import as_written
from dayfly.spec.model import JobSpec
from dayfly.spec.text import MAX_BYTES, folded

_KEYS = r"""(?im)(^|[{,])[^\w\n]{0,40}(run|recipe|function)["']?\s*[:=\]]"""
_DECORATOR = r"(?m)^@\S*training_job\b"
_JOB_PATTERNS = {".yaml": _KEYS, ".yml": _KEYS, ".toml": _KEYS, ".json": _KEYS, ".py": _DECORATOR}
_DAYFLY_KEYS = ("provider", "limits", "gpu", "recipe")  # a lone `run` may be for any tool


def jobs_in(folder: Path) -> tuple[dict[Path, JobSpec], dict[Path, UsageError]]:
    """Returns the valid jobs, and the invalid files that seem to be meant as jobs."""
    found, invalid = {}, {}
    for path in _candidates(folder):
        seems_ours = path.suffix == ".py" or "job" in str(path.relative_to(folder)).lower()
        try:
            if path.suffix != ".py":
                keys = {folded(key) for key in document.read(path).data}
                if keys.isdisjoint(_DAYFLY_KEYS):
                    continue
                seems_ours = seems_ours or len(keys.intersection(_DAYFLY_KEYS)) > 1 or "provider" in keys
            found[path] = as_written(path).spec
        except UsageError as error:
            if seems_ours:
                invalid[path] = error
    return found, invalid


def expand_folders(given: Sequence[str]) -> tuple[list[str], list[str]]:
    """Replaces each folder by its jobs. Also returns its invalid ones, which may belong to another tool."""
    folders = [path for name in given if name and (path := Path(name).expanduser()).is_dir()]
    files = [name for name in given if not name or Path(name).expanduser() not in folders]
    seen, left_out = {os.path.realpath(Path(name).expanduser()) for name in files}, list[str]()
    for found, invalid in map(jobs_in, folders):
        for path in (*found, *invalid):
            if (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                (files if path in found else left_out).append(str(path))
    if not files:
        hint = f"`dayfly validate {left_out[0]}` says why." if left_out else "`dayfly init` writes one."
        raise UsageError(f"there is no valid job in {', '.join(given)}", hint)
    return files, left_out


def _candidates(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not _is_foreign(Path(parent, name)))
        for path in (Path(parent, name) for name in sorted(files) if not name.startswith(".")):
            if (pattern := _JOB_PATTERNS.get(path.suffix.lower())) and re.search(pattern, _text(path)):
                yield path


def _is_foreign(folder: Path) -> bool:
    markers = (".git", "pyvenv.cfg", "conda-meta")
    is_tooling = folder.name.startswith(".") or folder.name in ("node_modules", "__pycache__")
    return is_tooling or any(os.path.lexists(folder / marker) for marker in markers)


def _text(path: Path) -> str:
    """Good enough to look for a word in, whatever the encoding."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            return ""
        return path.read_bytes().replace(b"\0", b"").decode(errors="ignore").replace("\r", "\n")
    except OSError:
        return ""
