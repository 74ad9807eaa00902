"""The machine as the agent sees it: the bootstrap's settings, its folders, and the provider's guest.sh."""

import contextlib
import hashlib
import os
import shutil
import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from dayfly.record.snapshots.trees import AREAS
from dayfly.spec.model import Location


class Settings(BaseModel):
    storage: Location
    access: dict[str, str]
    run_id: str
    slot: int
    secrets_key: str
    reuse_packages: bool
    node: int = 0


@dataclass(frozen=True)
class Volume:
    root: Path

    @property
    def folder(self) -> Path:
        """Of the job's own folders. Its path is the same in every attempt, since checkpoints hold paths."""
        return self._moved("job") or self.root

    @property
    def work(self) -> Path:
        return self.folder / "work"

    @property
    def output(self) -> Path:
        return self.folder / "output"

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    @property
    def inputs(self) -> Path:
        return self._moved("nvme-inputs") or self.folder / "inputs"

    @property
    def scratch(self) -> Path:
        return self._moved("nvme-scratch") or self.folder / "scratch"

    @property
    def uv(self) -> Path:
        return self.root / "runtime" / "bin" / "uv"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics.jsonl"

    def settings(self) -> Settings:
        return Settings.model_validate_json((self.root / "boot.json").read_bytes())

    def booted_at(self) -> datetime:
        return datetime.fromtimestamp(int((self.root / "booted").read_text()), UTC)

    def move_deadline(self, deadline: datetime) -> None:
        """Tell the bootstrap's watchdog, by this machine's clock."""
        draft = self.root / "deadline.draft"
        draft.write_text(str(int(deadline.timestamp())))
        draft.replace(self.root / "deadline")

    def got_sigterm(self) -> bool:
        return (self.root / "reclaimed").exists()

    def guest(self, function: str) -> bool:
        return self.ask_guest(function) is not None

    def can_be_kept(self) -> bool:
        return self.guest("declare -F keep_volume")

    def take_folder(self, origin: str, node: int) -> bool:
        """On a host that machines share, each has another root. False if another run has the folder."""
        if not (parent := self.ask_guest("declare -F job_parent >/dev/null && job_parent")):
            return True
        name = f"job-{hashlib.sha256(origin.encode()).hexdigest()[:12]}" + (f"n{node}" if node else "")
        folder, draft = Path(parent, name), self.root / "job.draft"
        draft.mkdir(mode=0o700)
        (draft / "machine").write_text(self.root.name)  # whose removal takes this folder too
        (self.root / "job").symlink_to(folder)
        with contextlib.suppress(OSError):  # someone has deleted that machine's folder by hand
            if not self.root.with_name((folder / "machine").read_text()).exists():
                folder.rename(self.root / "job.left-behind")
        try:
            draft.rename(folder)
        except OSError:
            (self.root / "job").unlink()
            return False
        for area in AREAS:  # where `recover` and its users look
            (self.root / area).symlink_to(folder / area)
        return True

    def use_local_disk(self, input_bytes: int) -> None:
        """For the scratch folder, and for the inputs if it has room. That disk is never kept."""
        if self._moved("nvme-scratch"):
            return
        answer = self.ask_guest("declare -F scratch_dir >/dev/null && scratch_dir")
        for name, size in (("scratch", 0), ("inputs", input_bytes)) if answer else ():
            folder = Path((answer or "").splitlines()[-1], f"dayfly-{name}")
            with contextlib.suppress(OSError):  # the OS volume was sized to do without it
                folder.mkdir(exist_ok=True)
                if shutil.disk_usage(folder).free > size * 1.05:
                    (self.root / f"nvme-{name}").symlink_to(folder)

    def mark_unsaved(self, is_unsaved: bool) -> None:
        """While it is so, the bootstrap keeps the volume should the agent die or hang."""
        with contextlib.suppress(OSError):
            (self.root / "unsaved").touch() if is_unsaved else (self.root / "unsaved").unlink()

    def _moved(self, link: str) -> Path | None:
        return (self.root / link).readlink() if (self.root / link).is_symlink() else None

    def remove_links(self) -> None:
        """Those that an imported task made at its mount paths. On a user's own computer they would dangle."""
        own = self.root.resolve(), self.folder.resolve(), self.inputs.resolve()
        with contextlib.suppress(OSError):
            for link in map(Path, os.fsdecode((self.inputs / ".links").read_bytes()).split("\0")):
                with contextlib.suppress(OSError, RuntimeError):
                    if link.is_symlink() and any(map(link.resolve().is_relative_to, own)):
                        link.unlink()

    def ask_guest(self, function: str) -> str | None:
        """What it printed, or None if it failed."""
        command = ["bash", "-c", f". ./guest.sh && {function}"]
        try:
            return subprocess.check_output(
                command, cwd=self.root, stdin=subprocess.DEVNULL, timeout=120, errors="replace"
            ).strip()
        except (OSError, subprocess.SubprocessError):
            return None
