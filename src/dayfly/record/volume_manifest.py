"""The manifest on a kept volume: how the job ended, and what it left there."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote_to_bytes

from pydantic import ValidationError

from dayfly.record import files
from dayfly.record.formats import AttemptId, File, Rank, Result, Stored
from dayfly.record.snapshots.trees import CHECKPOINTS, OUTPUT, WORK, Doubt
from dayfly.record.walk import walk

NAME = "manifest.json"
FOLDERS = (OUTPUT, CHECKPOINTS)


class Manifest(Stored):
    run: str  # the record's URL
    attempt_id: AttemptId
    node: Rank = 0
    result: Result
    doubt: Doubt | None = None  # why the files may hold half a save
    files: tuple[File, ...] | None = None  # None: the machine ended before it had listed them


def read(root: Path) -> Manifest | None:
    try:
        return Manifest.model_validate_json((root / NAME).read_bytes())
    except (OSError, ValidationError):
        return None


def write(root: Path, manifest: Manifest) -> None:
    draft = root / f"{NAME}.draft"
    draft.write_text(manifest.model_dump_json(), "utf-8")
    draft.replace(root / NAME)


def sources(root: Path, listed: Iterable[File] = ()) -> dict[str, Path]:
    """The files under a machine's root folder that are worth saving, by their path in the manifest.

    Of the workdir's files it takes only those in `listed`, since nothing else tells which the job wrote.
    """
    present = [name for name in FOLDERS if (root / name).is_dir()]
    found = {f"{name}/{path}": file for name in present for path, file in walk(root / name)}
    for path in (file.path for file in listed if file.path.startswith(f"{WORK}/")):
        for spelled in (os.fsdecode(unquote_to_bytes(path)), path):
            if ".." not in spelled.split("/") and (root / spelled).is_file():
                found[path] = root / spelled
    return found


def list_files(root: Path, written: Sequence[str]) -> tuple[File, ...]:
    """`written` are the job's files in the workdir."""
    found = sources(root) | {name: root / path for path, name in files.portable_names(written).items()}
    return tuple(files.describe(file, path) for path, file in found.items())


def differences(expected: tuple[File, ...], found: dict[str, Path]) -> list[str]:
    problems = []
    for file in expected:
        if file.path not in found:
            problems.append(f"{file.path} is missing")
        elif files.describe(found[file.path], file.path).sha256 != file.sha256:
            problems.append(f"{file.path} is not what the job wrote")
    return problems
