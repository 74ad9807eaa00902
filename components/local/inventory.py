"""Local machines, found by their folder and by a mark in their processes' environment."""

import contextlib
import json
import os
import shutil
import socket
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Literal

import psutil

from dayfly.components import marks
from dayfly.components.contract import Inventory, Tagged
from dayfly.errors import ProviderError
from dayfly.home import home
from dayfly.market.offer import Offer
from dayfly.plan.ending import Sighting
from dayfly.record import unsaved
from dayfly.record.formats import Intent

MARK = "DAYFLY_LOCAL_MACHINE"
TAGS = "tags.json"
_CAUSES: dict[str, Literal["reclaimed", "deadline", "itself"]] = {
    "reclaimed": "reclaimed",
    "overdue": "deadline",
    "ended": "itself",
}


class LocalInventory(Inventory):
    def look(self, intent: Intent) -> Sighting | None:
        folder = _folder(intent)
        try:
            return _sighting(folder) if folder.exists() or _processes(folder) else None
        except OSError as error:
            raise ProviderError(f"cannot read {folder}: {error.strerror}") from None

    def remove(self, intent: Intent, discard: bool = False) -> None:
        remove_volume(_folder(intent), discard)

    def keep(self, intent: Intent, run_id: str) -> None:
        folder = _folder(intent)
        try:
            with contextlib.suppress(FileNotFoundError):
                (folder / "keep").write_text(f"{run_id}.node-{intent.node}" if intent.node else run_id)
                _named(folder).parent.mkdir(exist_ok=True)
                _named(folder).unlink(missing_ok=True)
                _named(folder).symlink_to(folder)
        except OSError as error:
            raise ProviderError(f"cannot mark {folder}: {error.strerror}") from None

    def survey(self, installation: str, known: Sequence[Offer]) -> list[Tagged]:
        places = {home() / "machines", *map(_machines, known)}
        try:
            parents = [parent for parent in places if parent.exists()]
            found = [_tagged(folder, installation) for parent in parents for folder in parent.iterdir()]
        except OSError as error:
            raise ProviderError(f"cannot read {error.filename}: {error.strerror}") from None
        return list(filter(None, found))


def stop_processes(folder: Path) -> None:
    while found := _processes(folder):
        for process in found:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(found, timeout=0.2)


def remove_volume(folder: Path, discard: bool = False) -> None:
    stop_processes(folder)
    if (folder / "keep").exists() and not discard:
        (folder / "startup.sh").unlink(missing_ok=True)
        (folder / "boot.json").unlink(missing_ok=True)
        return
    try:
        if _text(folder / "job" / "machine") == folder.name:
            (folder / "job").readlink().rename(folder / "job.removed")  # at once, for the next attempt
        for parent, names, _ in os.walk(folder):  # a job may leave folders that it made read-only
            for child in (Path(parent, name) for name in names):
                if not child.is_symlink():
                    child.chmod(0o700)
        if _text(folder / "keep") and _named(folder).resolve() == folder.resolve():
            _named(folder).unlink(missing_ok=True)
        shutil.rmtree(folder)
    except FileNotFoundError:
        pass  # another command is removing it too
    except OSError as error:
        raise ProviderError(f"cannot remove {error.filename}: {error.strerror}") from None


def _folder(intent: Intent) -> Path:
    return _machines(intent.offer) / intent.name


def _machines(offer: Offer) -> Path:
    place = offer.place
    folder = Path(place["folder"])
    if place["host"] != socket.gethostname() and not folder.exists():  # a laptop's name may change
        raise ProviderError(
            f"this run's machine is on the computer {place['host']}", "Run the command there."
        )
    return folder


def _named(folder: Path) -> Path:
    """The link that names a kept volume after its run."""
    return folder.parent.with_name("kept") / Path(_text(folder / "keep")).name


def _tagged(folder: Path, installation: str) -> Tagged | None:
    try:
        tags = json.loads((folder / TAGS).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if tags[marks.INSTALLATION] != installation:
        return None
    place = {"host": socket.gethostname(), "folder": str(folder.parent)}
    rates = {"compute": Decimal(tags["rate"])}
    return marks.tagged(
        tags, Offer(provider="local", region="local", instance_type="local", rates=rates, place=place)
    )


def _sighting(folder: Path) -> Sighting:
    started_at = _modified(folder / "pid")
    if started_at is None:
        return Sighting(id=str(folder), name=folder.name, state="stopped")
    pid = _text(folder / "pid")
    if pid.isdigit() and _is_marked(int(pid), folder):
        return Sighting(id=pid, name=folder.name, state="running", started_at=started_at)
    kept = (folder / "keep").exists()
    return Sighting(
        id=pid,
        name=folder.name,
        state="kept" if kept else "stopped",
        started_at=started_at,
        ended_at=_modified(folder / "alive") or started_at,
        cause=next((cause for file, cause in _CAUSES.items() if (folder / file).exists()), None),
        unmarked=not kept and (folder / unsaved.NAME).exists(),  # the job had ended
        volume=str(_named(folder) if _text(folder / "keep") else folder) if kept else None,
        detail=f"the outputs are in {folder / 'output'}"
        if kept
        else _text(folder / "console.log")[-1000:] or None,
    )


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace").strip()
    except FileNotFoundError:
        return ""


def _modified(file: Path) -> datetime | None:
    try:
        return datetime.fromtimestamp(int(file.stat().st_mtime), UTC)
    except FileNotFoundError:
        return None


def _is_marked(pid: int, folder: Path) -> bool:
    """The mark also tells our process from a later one with the same id."""
    try:
        process = psutil.Process(pid)
        if mark := process.environ().get(MARK):
            return mark == str(folder)
        return process.cmdline()[1:] == [str(folder / "startup.sh")]  # macOS hides its own bash's environment
    except (psutil.Error, OSError):
        return False


def _processes(folder: Path) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.NoSuchProcess):
            if pid != os.getpid() and _is_marked(pid, folder):
                process = psutil.Process(pid)
                found += [process, *process.children(recursive=True)]
    return found
