"""`preview --files`: what a job uploads, and what is left out and why."""

import collections
import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from dayfly.cli.terminal import printable
from dayfly.cli.views.show import counted, table
from dayfly.record import bundle, workdir
from dayfly.spec.load import Job
from dayfly.spec.units import format_bytes
from dayfly.stacks.prepare.inputs import chosen_storage

_MOST_COUNTED = 20_000  # in a folder that is left out, which may be a dataset of millions
_LARGEST = 5


class _LeftOut(NamedTuple):
    path: str
    bytes: int | None  # None for a folder that has too many files to count
    reason: str


def preview_files(job: Job, storage: str | None) -> tuple[dict[str, object], str]:
    spec = job.spec.model_copy(update={"storage": chosen_storage(job, storage)})
    root, screen = Path(spec.workdir), workdir.screen_for(spec)
    found = workdir.of_job(spec, screen, has_limits=False)
    sizes = {name: path.stat().st_size for name, path in found.files.items()}
    left_out = sorted(
        _LeftOut(path.relative_to(root).as_posix() + ("/" if path.is_dir() else ""), _size(path), reason)
        for path, reason in found.left_out.items()
    )
    is_over = found.bytes > bundle.MAX_BYTES or len(sizes) > bundle.MAX_FILES
    notes = [*screen.notes, *([_over_the_limit(sizes)] if is_over else [])]
    document = {
        "name": spec.name,
        "workdir": spec.workdir,
        "upload": {"files": len(sizes), "bytes": found.bytes},
        "over_limit": is_over,
        "files": [{"path": name, "bytes": size} for name, size in sizes.items()],
        "left_out": [one._asdict() for one in left_out],
        "notes": notes,
    }
    total = f"{counted(len(sizes), 'file')}, {format_bytes(found.bytes)}"
    parts = [
        f"Uploaded from {printable(spec.workdir)}: {total}",
        table([(format_bytes(size), name) for name, size in sizes.items()], "  "),
        "Left out:" if left_out else "Nothing is left out.",
        table([(_size_text(one.bytes), one.path, one.reason) for one in left_out], "  "),
        *(f"note: {note}" for note in notes),
    ]
    return document, "\n".join(filter(None, parts))


def _size_text(size: int | None) -> str:
    return "many files" if size is None else format_bytes(size)


def _size(path: Path) -> int | None:
    total = 0
    inside = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    for count, file in enumerate(inside if path.is_dir() else [path]):
        if count == _MOST_COUNTED:
            return None
        with contextlib.suppress(OSError):
            total += file.stat().st_size
    return total


def _over_the_limit(sizes: dict[str, int]) -> str:
    totals, counts = collections.Counter[str](), collections.Counter[str]()
    for name, size in sizes.items():
        top = "".join(name.partition("/")[:2])
        totals[top] += size
        counts[top] += 1
    largest = (counts if len(sizes) > bundle.MAX_FILES else totals).most_common(_LARGEST)
    named = ", ".join(
        f"{top} ({format_bytes(totals[top])}, {counted(counts[top], 'file')})" for top, _ in largest
    )
    limit = f"{format_bytes(bundle.MAX_BYTES)} and {bundle.MAX_FILES:,} files"
    return f"the workdir is over the limit of {limit}. The largest: {named}. {bundle.ADVICE}"
