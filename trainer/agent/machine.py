"""The machine as the agent sees it: the bootstrap's settings, its folders, and the provider's guest.sh."""

import contextlib
import hashlib
import os
import shutil
import subprocess
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from dayfly.record.formats import AttemptId
from dayfly.record.snapshots.trees import AREAS
from dayfly.spec.model import Location
from dayfly.trainer.agent.parameters import Clock, Thresholds, Timeouts


class Settings(BaseModel):
    storage: Location
    access: dict[str, str]
    run_id: str
    attempt_id: AttemptId
    secrets_key: str
    reuse_packages: bool
    node: int = 0
    timeouts: Timeouts = Timeouts()


@dataclass(frozen=True)
class Machine:
    root: Path
    clock: Clock = field(default_factory=Clock)
    timeouts: Timeouts = field(default_factory=Timeouts)
    thresholds: Thresholds = field(default_factory=Thresholds)
    devices: Path = Path("/dev")

    @classmethod
    def booted(cls, root: Path) -> "Machine":
        """With the time-outs of the settings that the bootstrap wrote."""
        return cls(root, timeouts=cls(root).settings().timeouts)

    @property
    def folder(self) -> Path:
        """The parent of the job's folders. It is the same in every attempt, since checkpoints hold paths."""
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

    def gpu_device(self, vendor: str) -> Path:
        """The file that exists once that vendor's driver is loaded."""
        return self.devices / {"nvidia": "nvidiactl", "amd": "kfd"}[vendor]

    def settings(self) -> Settings:
        return Settings.model_validate_json((self.root / "boot.json").read_bytes())

    def booted_at(self) -> datetime:
        return datetime.fromtimestamp(int((self.root / "booted").read_text()), UTC)

    def move_deadline(self, deadline: datetime) -> None:
        """Tells the bootstrap's watchdog when to end the machine. `deadline` is by this machine's clock."""
        draft = self.root / "deadline.draft"
        draft.write_text(str(int(deadline.timestamp())))
        draft.replace(self.root / "deadline")

    def got_sigterm(self) -> bool:
        return (self.root / "reclaimed").exists()

    def run_guest(self, function: str) -> bool:
        return self.guest_output(function) is not None

    def can_be_kept(self) -> bool:
        return self.run_guest("declare -F keep_volume")

    def claim_job_folder(self, origin: str, node: int) -> bool:
        """Gives the job a fixed path on a shared host, where each attempt has a different root.

        Returns False if another run is using that path.
        """
        if not (parent := self.guest_output("declare -F job_parent >/dev/null && job_parent")):
            return True
        name = f"job-{hashlib.sha256(origin.encode()).hexdigest()[:12]}" + (f"n{node}" if node else "")
        folder, draft = Path(parent, name), self.root / "job.draft"
        draft.mkdir(mode=0o700)
        (draft / "machine").write_text(self.root.name)  # removing that machine removes this folder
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
        """Moves the scratch folder, and the inputs if they fit, to the local disk, which is never kept."""
        if self._moved("nvme-scratch"):
            return
        if not (answer := self.guest_output("declare -F scratch_dir >/dev/null && scratch_dir")):
            return
        for name, size in (("scratch", 0), ("inputs", input_bytes)):
            folder = Path(answer.splitlines()[-1], f"dayfly-{name}")
            with contextlib.suppress(OSError):  # the OS volume was sized to do without it
                folder.mkdir(exist_ok=True)
                if shutil.disk_usage(folder).free > size * 1.05:
                    (self.root / f"nvme-{name}").symlink_to(folder)

    def set_unsaved(self, is_unsaved: bool) -> None:
        """While this is set, the bootstrap keeps the volume if the agent dies or hangs."""
        with contextlib.suppress(OSError):
            if is_unsaved:
                (self.root / "unsaved").touch()
            else:
                (self.root / "unsaved").unlink()

    def _moved(self, link: str) -> Path | None:
        return (self.root / link).readlink() if (self.root / link).is_symlink() else None

    def remove_links(self) -> None:
        """Removes the links at an imported task's mount paths, which would dangle on a user's computer."""
        own = self.root.resolve(), self.folder.resolve(), self.inputs.resolve()
        with contextlib.suppress(OSError):
            for link in map(Path, os.fsdecode((self.inputs / ".links").read_bytes()).split("\0")):
                with contextlib.suppress(OSError, RuntimeError):
                    if link.is_symlink() and any(map(link.resolve().is_relative_to, own)):
                        link.unlink()

    def guest_output(self, function: str) -> str | None:
        """Calls a function of guest.sh. Returns what it printed, or None if it failed."""
        command, timeout = ["bash", "-c", f". ./guest.sh && {function}"], self.timeouts.guest_function
        try:
            return subprocess.check_output(
                command, cwd=self.root, stdin=subprocess.DEVNULL, timeout=timeout, errors="replace"
            ).strip()
        except (OSError, subprocess.SubprocessError):
            return None
