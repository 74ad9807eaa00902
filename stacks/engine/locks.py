"""Tells a live Pulumi lock from a stale one, also when its holder is on another computer.

Run as a program, it renews one engine's lease: the engine may outlive the command that started it.
"""

import contextlib
import os
import re
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil

from dayfly.errors import DayflyError
from dayfly.record.formats import Owner
from dayfly.record.store import Store
from dayfly.spec.model import Location

RENEW_SECONDS = 15
TERM = timedelta(minutes=2)
UNLEASED_TERM = timedelta(hours=1)  # for a lock with no lease; far longer than any of our updates


@dataclass(frozen=True)
class Holder:
    host: str
    pid: int
    since: datetime | None = None

    @classmethod
    def all_in(cls, engine_output: str) -> list["Holder"]:
        pattern = r"created by \S*@(\S+) \(pid (\d+)\)(?: at (\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d)))?"
        return [
            cls(host, int(pid), datetime.fromisoformat(since) if since else None)
            for host, pid, since in re.findall(pattern, engine_output)
        ]


class Leases:
    """One stack's leases. They are stored outside the records, where no machine may write."""

    def __init__(self, owner: Owner, store: Store | None) -> None:
        # A folder of state belongs to one computer, which can see its own processes.
        self.store = None if (owner.backend or "").startswith("file://") else store
        self.prefix = f"leases/{owner.project}/{owner.stack}"

    @contextlib.contextmanager
    def held(self, engine: "subprocess.Popen[bytes]") -> Iterator[None]:
        """Holds a lease while the engine runs. That of a killed engine is left to expire."""
        if self.store is None:
            yield
            return
        key = self.key(Holder(socket.gethostname(), engine.pid))
        with contextlib.suppress(DayflyError):
            self.store.put(key, _computer())
        renewer = subprocess.Popen(
            [sys.executable, "-Pm", __name__, self.store.location.model_dump_json(), key, str(engine.pid)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        yield
        renewer.kill()
        renewer.wait()
        if engine.returncode >= 0:
            with contextlib.suppress(DayflyError):
                self.store.delete(key)

    def may_break(self, holders: list[Holder]) -> bool:
        """True for one caller only, so that a second cannot break the lock that the first then takes."""
        try:
            if not all(map(self.is_dead, holders)):
                return False
            turn = f"{self.key(holders[0])}.broken"
            if self.store is None or self.store.claim(turn, uuid.uuid4().bytes):
                return True
            if self._has_expired(self.store, turn):  # the one whose turn it was has died too
                self.store.delete(turn)
        except DayflyError:
            pass
        return False

    def holders(self) -> list[Holder]:
        """The engines that are running, and those that were killed."""
        keys = sorted(meta["path"] for meta in self.store.objects(self.prefix)) if self.store else []
        names = (key.rpartition("/")[2].rpartition("-") for key in keys)
        return [Holder(host, int(pid)) for host, _, pid in names if pid.isdigit()]

    def any_alive(self) -> bool:
        return not all(map(self.is_dead, self.holders()))

    def release(self, holders: list[Holder]) -> None:
        """Once their lock is broken, so that a later one is not taken for theirs."""
        with contextlib.suppress(DayflyError):
            for holder in reversed(holders):  # the first names the turn in `may_break`, so it goes last
                if self.store:
                    self.store.delete(self.key(holder))

    def is_here(self, holder: Holder) -> bool:
        with contextlib.suppress(DayflyError):
            if self.store and (computer := self.store.get(self.key(holder))):
                return computer == _computer()
        return holder.host == socket.gethostname()

    def forget(self) -> None:
        with contextlib.suppress(DayflyError):
            if self.store:
                for meta in list(self.store.objects(self.prefix)):
                    self.store.delete(meta["path"])

    def key(self, holder: Holder) -> str:
        return f"{self.prefix}/{re.sub(r'[^A-Za-z0-9.-]', '_', holder.host)}-{holder.pid}"

    def is_dead(self, holder: Holder) -> bool:
        computer = self.store.get(self.key(holder)) if self.store else None
        if self.store and computer and computer != _computer():
            return self._has_expired(self.store, self.key(holder))
        if computer or holder.host == socket.gethostname():
            return not _is_alive(holder.pid)
        return holder.since is not None and datetime.now(UTC) - holder.since > UNLEASED_TERM

    def _has_expired(self, store: Store, key: str) -> bool:
        """By the store's clock alone."""
        store.put(probe := f"{self.prefix}/clock", b"")
        now, renewed = store.modified(probe), store.modified(key)
        return now is not None and renewed is not None and now - renewed > TERM


def kill_plugins(engine_pid: int) -> None:
    """Plugins outlive a killed engine, and could finish a create after we have removed the machines."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == engine_pid and "pulumi" in " ".join(process.cmdline()):
                process.kill()


def _computer() -> bytes:
    """Containers on CI runners often share a host name, but not their process ids."""
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        parts += [
            Path("/proc/sys/kernel/random/boot_id").read_text(),
            str(Path("/proc/self/ns/pid").readlink()),
        ]
    return " ".join(parts).encode()


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _renew(store: Store, key: str, pid: int) -> None:
    while True:
        time.sleep(RENEW_SECONDS)
        if not _is_alive(pid):
            return kill_plugins(pid)
        with contextlib.suppress(DayflyError):
            store.put(key, _computer())


if __name__ == "__main__":
    _renew(Store(Location.model_validate_json(sys.argv[1])), sys.argv[2], int(sys.argv[3]))
