"""A real run on `local` that is measured from outside, and whose job goes on only when it is told to."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

from dayfly.components.local import inventory
from dayfly.home import home
from dayfly.record import artifacts, fetch
from dayfly.record.run_record import RunRecord
from dayfly.record.snapshots import index, trees
from dayfly.record.snapshots.index import Snapshot
from dayfly.record.store import Store
from dayfly.spec.model import Location
from dayfly.trainer.agent.machine import Machine
from tests import minio
from tests.clouds.kit.server import Request, Server
from tests.harness import Rehearsal, wait_for

from . import agents, proxy
from .trees import digests

T = TypeVar("T")
PATIENCE_SECONDS = 600
_GATE = 'gate() { until [ -e "$GATES/$1" ]; do sleep 0.2; done; }'


@dataclass(frozen=True)
class LiveRun:
    rehearsal: Rehearsal
    record: RunRecord  # not by way of the proxy, which is to see only the run's own requests
    counter: Server
    agent: psutil.Process
    place: Path

    @property
    def volume(self) -> Machine:
        return Machine(Path(self.agent.cmdline()[-1]))

    def open_gate(self, name: str) -> None:
        """Lets the job pass its `gate NAME`."""
        (self.place / "gates" / name).touch()

    def cpu_seconds(self) -> float:
        """The agent's, with the scripts that it has run. The job is not among them until it has ended."""
        times = self.agent.cpu_times()
        return float(times.user + times.system + times.children_user + times.children_system)

    def requests(self) -> list[Request]:
        """Those since the last call."""
        taken = self.counter.requests[:]
        del self.counter.requests[: len(taken)]
        return taken

    def until(self, condition: Callable[[], T | None]) -> T:
        give_up = time.monotonic() + PATIENCE_SECONDS
        while not (answer := condition()):
            self.expect(self.agent.is_running() and time.monotonic() < give_up, "the run did not get there")
            time.sleep(0.25)
        return answer

    def snapshot(self, is_wanted: Callable[[Snapshot], bool]) -> Snapshot:
        """Waits until the newest is such a one."""
        return self.until(lambda: next(filter(is_wanted, index.read(self.record).snapshots[-1:]), None))

    def snapshot_after(self, last: Snapshot) -> Snapshot:
        return self.snapshot(lambda one: one.number > last.number)

    def restored(self, snapshot: Snapshot) -> dict[str, str]:
        """The digests of its files, once they are fetched."""
        with tempfile.TemporaryDirectory(dir=self.place) as folder:
            fetch.Download(self.record, Path(folder)).fetch(trees.read(self.record, snapshot.trees[0]))
            return digests(Path(folder))

    def on_machine(self, *areas: str) -> dict[str, str]:
        folder = self.volume.folder
        return {f"{area}/{path}": one for area in areas for path, one in digests(folder / area).items()}

    def finish(self) -> None:
        self.open_gate("end")
        self.expect(self.rehearsal.watch().status == "succeeded", "the run did not succeed")

    def delivered(self) -> dict[str, str]:
        """The digests of the artifacts, once they are fetched."""
        with tempfile.TemporaryDirectory(dir=self.place) as folder:
            artifacts.download(self.record, Path(folder))
            return digests(Path(folder))

    def expect(self, holds: bool, otherwise: str) -> None:
        if not holds:
            raise RuntimeError(f"{otherwise}:\n{self.rehearsal.log()[-2000:]}")


@contextlib.contextmanager
def launched(scratch: Path, run: str, setup: str | None = None) -> Iterator[LiveRun]:
    """On a new MinIO. No launcher watches until `finish`, and the job does not end before."""
    place = scratch / "run"
    for name in ("minio", "gates", "workdir"):
        (place / name).mkdir(parents=True)
    with minio.serve(place / "minio") as store, proxy.before(store) as counter:
        url = f"s3://{store.new_bucket()}"
        job = {
            "provider": "local",
            "storage": {"url": url, "endpoint": counter.url},
            "workdir": str(place / "workdir"),
            "env": {"GATES": str(place / "gates")},
            "setup": setup,
            "run": f"{_GATE}\n{run}\ngate end",
        }
        rehearsal = Rehearsal(job)
        try:
            rehearsal.launch()
            record = RunRecord(Store(Location(url=url, endpoint=store.endpoint)), rehearsal.record.run_id)
            yield LiveRun(rehearsal, record, counter, wait_for(agents.running), place)
        finally:  # without the store, since Ctrl-C ends MinIO too
            for machine in home().glob("machines/*"):
                inventory.stop_processes(machine)
    shutil.rmtree(place)
