"""Checks that the scripts which a job names are among its uploaded files.

What the machine may get in another way passes, and each refusal says how to lift it.
"""

import difflib
import os
import posixpath
import shlex
import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from dayfly import typos
from dayfly.record import credential_files
from dayfly.record.bundle import Bundle
from dayfly.spec import named_scripts, requirement_files
from dayfly.spec.load import Job
from dayfly.spec.named_scripts import Script
from dayfly.stacks.prepare.upload import Contents

_WAY_OUT = "If the job gets it in another way, name it in an earlier command of `setup` or `run`"
_OWN_ENVIRONMENT = "The job gets an environment of its own, whose programs are on its PATH."


def require_uploaded(job: Job, contents: Contents) -> None:
    contents.notes += require_among(
        job, lambda: contents.workdir, contents.restored, bool(contents.stored_by)
    )


def require_among(
    job: Job, workdir: Callable[[], Bundle], restored: Collection[str] = (), is_stored: bool = False
) -> tuple[str, ...]:
    """Returns notes on the scripts that it cannot be sure of. `workdir` is called only if the job names one.

    `run` also finds a snapshot's `restored` files. With `is_stored`, the code comes from a record.
    """
    scripts = list(named_scripts.of_job(job.spec))
    if not scripts or not (upload := workdir()).is_listed:
        return ()
    root, notes = Path(job.spec.workdir), []
    names = {"setup": _with_folders(upload.files), "run": _with_folders([*upload.files, *restored])}
    for script in scripts:
        for path in _paths(script, names[script.key], root, is_stored):
            if path in names[script.key] or script.is_made(path):
                continue
            if path.startswith("/"):
                cause = _cause_of_absolute(path, root)
            elif script.named.kind == "on PATH" and job.spec.image and not (root / path).exists():
                cause = None
            elif script.writers and not _is_mistake(path, root, upload):
                cause = None
                notes.append(f"`{path}` is not uploaded, so the job fails unless an earlier command makes it")
            else:
                cause = _cause(path, root, upload)
            if cause:
                hint = f"{cause[1]}\n{_WAY_OUT}, such as `echo {shlex.quote(path)}`."
                raise job.document.error((script.key,), cause[0], hint)
    return tuple(dict.fromkeys(notes))


def _with_folders(files: Collection[str]) -> set[str]:
    folders = {posixpath.dirname(name) for name in files}
    return {".", *files, *folders, *(str(above) for one in folders for above in Path(one).parents)}


def _paths(script: Script, names: set[str], root: Path, is_stored: bool) -> list[str]:
    if script.named.kind == "module":
        return [path] if (path := _missing_module(script, names, root)) else []
    path = posixpath.normpath(posixpath.join(script.folder, script.named.name))
    if script.named.kind == "requirements" and path in names and not (is_stored or script.is_made(path)):
        return requirement_files.with_included(root, path)
    return [path]


def _is_mistake(path: str, root: Path, upload: Bundle) -> bool:
    """Whether it means a file of this computer. A program without a suffix is likely built by the job."""
    if (root / path).exists():
        return bool(posixpath.splitext(path)[1])
    return _is_mistyped(path, upload.files)


def _missing_module(script: Script, names: set[str], root: Path) -> str | None:
    """The file that is missing, if the module is certainly one of the workdir's and not an installed one."""
    parts = script.named.name.split(".")
    path, top = (posixpath.normpath(posixpath.join(script.folder, *some)) for some in (parts, parts[:1]))
    if path in names and not (root / path / "__main__.py").is_file():
        return None
    files = [f"{path}.py", f"{path}/__main__.py"]
    if names.intersection(files):
        return None
    if here := [file for file in files if (root / file).is_file()]:
        return here[0]
    if parts[0] in sys.stdlib_module_names and top not in names:
        return None
    is_ours = f"{top}/__init__.py" in names
    return files[0] if is_ours or _is_mistyped(files[0], names) or _is_mistyped(files[1], names) else None


def _is_mistyped(path: str, names: Iterable[str]) -> bool:
    stem, suffix = posixpath.splitext(path)
    alike = (name for name in names if abs(len(name) - len(path)) <= 1 and name.endswith(suffix))
    return typos.nearest(stem, (name.removesuffix(suffix) for name in alike)) is not None


def _cause_of_absolute(path: str, root: Path) -> tuple[str, str] | None:
    """None for a path outside the workdir, which the machine may have too."""
    for folder in reversed(Path(path).parents):
        if os.path.realpath(folder) == os.path.realpath(root):
            inside = Path(path).relative_to(folder)
            what = f"`{path}` is not the job's copy of the file, and a cloud machine does not have that path"
            if (root / inside.parent.parent / "pyvenv.cfg").is_file():
                return what, _OWN_ENVIRONMENT
            return what, f"Write its path from the workdir: `./{inside}`."
    return None


def _cause(path: str, root: Path, upload: Bundle) -> tuple[str, str]:
    if path.partition("/")[0] == "..":
        hint = "Set `workdir` to a folder that holds it, and write its path from there."
        return f"`{path}` is not uploaded, since it is outside the workdir {root}", hint
    file = root / path
    for place in (file, *file.parents) if file.exists() else ():
        if reason := upload.left_out.get(place):
            line = place.relative_to(root).as_posix() + ("/" if place.is_dir() else "")
            hint = f"To send it, add the line `!{line}` to .dayflyignore."
            if "environment" in reason and not reason.startswith("ignored"):
                hint = _OWN_ENVIRONMENT
            elif reason.startswith("credentials") or credential_files.by_name(file.name, False):
                hint = "Pass its values with --env-file and `secrets`, and remove the command that reads it."
            elif "$DAYFLY_INPUT_DIR" in reason:
                hint = "Name it by its path there."
            subject = "it" if place == file else line
            return f"`{path}` is not uploaded, since {subject} is left out: {reason}", hint
    what = f"`{path}` is not among the files uploaded from {root}"
    if nearest := _nearest(path, upload.files):
        return what, f"Did you mean `{nearest}`?"
    return what, "Its path starts in the workdir. `dayfly preview --files` lists the files."


def _nearest(path: str, files: Iterable[str]) -> str | None:
    name, suffix = posixpath.basename(path).lower(), posixpath.splitext(path)[1]
    alike = [file for file in files if file.lower().endswith(suffix.lower())]
    moved = sorted((file for file in alike if posixpath.basename(file).lower() == name), key=len)
    return next(iter(moved or difflib.get_close_matches(path, alike, 1, 0.75)), None)
