"""Fetching a run's files to a folder, with progress and notes."""

from pathlib import Path

from dayfly.cli.views import show
from dayfly.cli.views.progress import Live
from dayfly.errors import DayflyError
from dayfly.record import artifacts, fetched_files, files
from dayfly.record.run_record import RunRecord
from dayfly.record.selection import Selection
from dayfly.stacks.reporter import Clock

_LISTED_BACKUPS = 10


def fetch_to(
    record: RunRecord,
    folder: Path,
    checkpoints: bool = False,
    snapshot: int | None = None,
    overwrite: bool = False,
    only: Selection | None = None,
) -> list[Path]:
    kind = "checkpoints" if checkpoints else "artifacts"
    with fetched_files.remembered(folder), Live() as live:
        live.busy(f"fetching the {kind}")
        done, notes = artifacts.download(
            record,
            folder,
            live.moved,
            checkpoints=checkpoints,
            snapshot=snapshot,
            overwrite=overwrite,
            only=only,
        )
        for text in notes:
            live.note(text)
        for path in sorted(done.backups)[:_LISTED_BACKUPS]:
            live.note(f"a file that differed is kept as {path}")
        if len(done.backups) > _LISTED_BACKUPS:
            live.note(f"{len(done.backups) - _LISTED_BACKUPS} more files were kept the same way")
        _sum_up(live, done.written, folder, kind, only)
    return done.written


def follow_to(
    record: RunRecord, folder: Path, checkpoints: bool, overwrite: bool, only: Selection
) -> list[Path]:
    from dayfly.stacks.commands.fetch import FileFollower

    with Live() as live:
        follower = FileFollower(record, folder, only, checkpoints, overwrite, live)
        with files.writing(folder):  # so that TensorBoard can be started on it at once
            folder.mkdir(parents=True, exist_ok=True)
        live.busy(f"keeping {folder} current until the run ends; Ctrl-C stops only this")
        try:
            follower.follow(Clock())
        except KeyboardInterrupt:
            live.note("stopped following; the run is not affected")
            raise
        written = sorted(follower.mirror.current)
        _sum_up(live, written, folder, "checkpoints" if checkpoints else "artifacts", only)
    return written


def _sum_up(live: Live, written: list[Path], folder: Path, kind: str, only: Selection | None) -> None:
    if only and only.patterns:
        missed = " or ".join(f"`{pattern}`" for pattern in only.unmatched)
        if not written:
            raise DayflyError(f"no file matches {missed or 'the patterns together'}", only.hint)
        if missed:
            live.note(f"no file matches {missed}. {only.hint}")
    fetched = f"fetched {show.counted(len(written), 'file')} to {folder}; SHA-256 verified"
    live.note(fetched if written else f"the run has no {kind}")
