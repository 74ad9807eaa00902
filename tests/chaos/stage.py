"""What the two tiers share: a user's clean environment, and the moments at which faults strike."""

import collections
import contextlib
import os
import shutil
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from dayfly.record.files import portable
from tests import minio, sandbox
from tests.chaos.job import contents, scan
from tests.chaos.witness import Witness


@dataclass(frozen=True)
class S3:
    server: object
    minio: minio.Minio
    bucket: str
    keys: tuple  # for machines

    @property
    def endpoint(self):
        return self.server.url


@dataclass(frozen=True)
class Computer:
    name: str
    home: Path


class Stage:
    """A subclass has the clock, the commands, the engine and the booter."""

    @classmethod
    def shared(cls, folder):
        """A `with` around all seeds, which gives what makes a stage."""
        return contextlib.nullcontext(cls)

    def __init__(self, folder, verbose=False):
        self.folder, self.verbose = folder, verbose
        self.closing, self.witness = contextlib.ExitStack(), Witness(self.now, self.log)
        self._faults, self._events, self._computers = [], collections.Counter(), 0
        self._countdowns, self._counting = [], threading.Lock()
        folder.mkdir()
        self.closing.callback(shutil.rmtree, folder, ignore_errors=True)
        self.patch = self.closing.enter_context(pytest.MonkeyPatch.context())
        for name in [name for name in os.environ if name.startswith(sandbox.AMBIENT)]:
            self.patch.delenv(name)
        for name, value in (sandbox.variables(folder) | {"TOKEN": "the-secret-value"}).items():
            self.patch.setenv(name, value)
        self._use_new_computer()
        (folder / "workdir").mkdir()

    def job(self, site, scenario, run):
        """Fills the workdir, and gives the spec."""
        plan, workdir = scenario.plan, self.folder / "workdir"
        for path, size in plan.uploads.items():
            (place := workdir / path.removeprefix("work/")).parent.mkdir(parents=True, exist_ok=True)
            place.write_bytes(contents(path, "uploaded", size))
        self.plan = self.witness.plan = plan
        # The workdir travels as a zip, in which a name that is not UTF-8 has its odd bytes spelled out.
        self.witness.uploaded = {portable(path): value for path, value in scan({"work": workdir}).items()}
        usual = {"name": "chaos", "provider": site.name, "market": scenario.market, "secrets": ["TOKEN"]}
        places = {"storage": site.storage(), "workdir": str(workdir), "checkpoints": {"keep": plan.keep}}
        return usual | places | {"run": run, "limits": {"duration": "2h", "queue": "2m"}} | site.spec

    def lose_computer(self):
        """Later commands have nothing of this one's DAYFLY_HOME."""
        self._use_new_computer()

    def _use_new_computer(self):
        self._computers += 1
        self.computer = Computer(f"runner-{self._computers}", self.folder / f"home-{self._computers}")
        self.patch.setenv("DAYFLY_HOME", str(self.computer.home))

    def at(self, fault, action):
        self._faults.append((fault, action))

    def happened(self, event):
        self._events[event] += 1
        self.log(f"EVENT {event} {self._events[event]}")
        for fault, action in self._faults:
            if (fault.event, fault.occurrence) == (event, self._events[event]):
                self._countdowns.append([fault.share * self.phases[event], action])
        self.count(0)

    def count(self, calls):
        with self._counting:
            for countdown in list(self._countdowns):
                countdown[0] -= calls
                if countdown[0] <= 0:
                    self._countdowns.remove(countdown)
                    self.meanwhile(countdown[1])

    def log(self, text):
        if self.verbose:
            print(f"{self.now() - self.began:9.2f} {self.speaker():<16} {text}", flush=True)
