"""Local machines, found by their folder and by a variable in their processes' environment."""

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

from dayfly.components.contract import Inventory
from dayfly.components.tags import INSTALLATION, MACHINE, FoundMachine, found_machine
from dayfly.errors import ProviderError
from dayfly.home import home
from dayfly.market.offer import Offer
from dayfly.plan.attempt_end import MachineStatus
from dayfly.record import volume_manifest
from dayfly.record.formats import AttemptRequest

MARK = "DAYFLY_LOCAL_MACHINE"
TAGS, TAGS_VARIABLE = "tags.json", "DAYFLY_LOCAL_TAGS"  # the variable outlasts a deleted folder
_CAUSES: dict[str, Literal["reclaimed", "deadline", "itself"]] = {
    "reclaimed": "reclaimed",
    "overdue": "deadline",
    "ended": "itself",
}


class LocalInventory(Inventory):
    remembers_seconds = float("inf")  # the folder stays until we remove it

    def status_of(self, request: AttemptRequest) -> MachineStatus | None:
        folder = _folder(request)
        try:
            return _machine_status(folder) if folder.exists() or _processes(folder) else None
        except OSError as error:
            raise ProviderError(f"cannot read {folder}: {error.strerror}") from None

    def remove(self, request: AttemptRequest, discard: bool = False) -> None:
        remove_volume(_folder(request), discard)

    def keep(self, request: AttemptRequest, run_id: str) -> None:
        folder = _folder(request)
        try:
            with contextlib.suppress(FileNotFoundError):
                (folder / "keep").write_text(f"{run_id}.node-{request.node}" if request.node else run_id)
                _named(folder).parent.mkdir(exist_ok=True)
                _named(folder).unlink(missing_ok=True)
                _named(folder).symlink_to(folder)
        except OSError as error:
            raise ProviderError(f"cannot keep {folder}: {error.strerror}") from None

    def find_all(self, installation: str, known: Sequence[Offer]) -> list[FoundMachine]:
        places = {home() / "machines", *map(_machines, known)}
        try:
            folders = [folder for parent in places if parent.exists() for folder in parent.iterdir()]
            tagged = _tags_of_processes() | {folder: tags for folder in folders if (tags := _tags_in(folder))}
            found = [_found_machine(folder, tags, installation) for folder, tags in tagged.items()]
        except OSError as error:
            raise ProviderError(f"cannot read {error.filename}: {error.strerror}") from None
        return list(filter(None, found))


def instance_state(folder: Path) -> str | None:
    """None once it has no process left, and its folder holds no outputs that were not stored."""
    try:
        if not folder.parent.exists():
            raise ProviderError(f"this computer has no {folder.parent}", "Run this where the machine is.")
        observed = _machine_status(folder)
        is_there = observed.state == "kept" or observed.untagged or _processes(folder)
    except OSError as error:
        raise ProviderError(f"cannot read {folder}: {error.strerror}") from None
    return observed.state if is_there else None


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


def _folder(request: AttemptRequest) -> Path:
    return _machines(request.offer) / request.name


def _machines(offer: Offer) -> Path:
    place = offer.place
    folder = Path(place["folder"])
    if place["host"] != socket.gethostname() and not folder.exists():  # a laptop's name may change
        hint = "Run the command there."
        raise ProviderError(f"this run's machine is on the computer {place['host']}", hint)
    return folder


def _named(folder: Path) -> Path:
    """The link that names a kept volume after its run."""
    return folder.parent.with_name("kept") / Path(_text(folder / "keep")).name


def _tags_in(folder: Path) -> dict[str, str]:
    return _parsed_tags(_text(folder / TAGS)) if folder.is_dir() else {}


def _tags_of_processes() -> dict[Path, dict[str, str]]:
    """By machine, for this user's processes."""
    found = {}
    for process in map(_environment, psutil.pids()):
        if MARK in process and (tags := _parsed_tags(process.get(TAGS_VARIABLE, ""))):
            folder = Path(process[MARK])
            if folder.name == tags.get(MACHINE):
                found[folder] = tags
    return found


def _environment(pid: int) -> dict[str, str]:
    with contextlib.suppress(psutil.Error, OSError):
        if (process := psutil.Process(pid)).uids().real == os.getuid():
            return process.environ()
    return {}


def _parsed_tags(text: str) -> dict[str, str]:
    with contextlib.suppress(ValueError):
        if isinstance(tags := json.loads(text), dict):
            return tags
    return {}


def _found_machine(folder: Path, tags: dict[str, str], installation: str) -> FoundMachine | None:
    if tags.get(INSTALLATION) != installation:
        return None
    place = {"host": socket.gethostname(), "folder": str(folder.parent)}
    rates = {"compute": Decimal(tags["rate"])}
    offer = Offer(provider="local", region="local", instance_type="local", rates=rates, place=place)
    return found_machine(tags, offer)


def _machine_status(folder: Path) -> MachineStatus:
    started_at = _modified(folder / "pid")
    if started_at is None:
        return _status_without_pid(folder)
    pid = _text(folder / "pid")
    if pid.isdigit() and _is_ours(int(pid), folder):
        return MachineStatus(id=pid, name=folder.name, state="running", started_at=started_at)
    kept = (folder / "keep").exists()
    detail = f"the outputs are in {folder / 'output'}" if kept else _text(folder / "console.log")[-1000:]
    return MachineStatus(
        id=pid,
        name=folder.name,
        state="kept" if kept else "stopped",
        started_at=started_at,
        ended_at=_modified(folder / "alive") or started_at,
        end_is_exact=(folder / "ended").exists(),
        cause=next((cause for file, cause in _CAUSES.items() if (folder / file).exists()), None),
        untagged=not kept and (folder / volume_manifest.NAME).exists(),  # the job had ended
        volume=str(_named(folder) if _text(folder / "keep") else folder) if kept else None,
        detail=detail or None,
    )


def _status_without_pid(folder: Path) -> MachineStatus:
    """Its create was cut short, or its folder was deleted under its processes."""
    for process in _processes(folder):
        with contextlib.suppress(psutil.Error, OSError):
            if (
                process.cmdline()[1:] == [str(folder / "startup.sh")]
                and os.getsid(process.pid) == process.pid
            ):
                started_at = datetime.fromtimestamp(int(process.create_time()), UTC)
                return MachineStatus(str(process.pid), folder.name, "running", started_at)
    if (folder / "keep").exists():
        return MachineStatus(str(folder), folder.name, "kept", volume=str(folder))
    return MachineStatus(str(folder), folder.name, "stopped")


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


def _is_ours(pid: int, folder: Path) -> bool:
    """The variable also tells our process from a later one with the same id."""
    try:
        process = psutil.Process(pid)
        if named := process.environ().get(MARK):
            return named == str(folder)
        return process.cmdline()[1:] == [str(folder / "startup.sh")]  # macOS hides its own bash's environment
    except (psutil.Error, OSError):
        return False


def _processes(folder: Path) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.NoSuchProcess):
            if pid != os.getpid() and _is_ours(pid, folder):
                process = psutil.Process(pid)
                found += [process, *process.children(recursive=True)]
    return found
