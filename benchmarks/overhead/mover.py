"""One transfer by dayfly's own classes, in a process of its own. It prints its peak memory in MB."""

import os
import sys
from pathlib import Path

from dayfly.record import artifacts, formats
from dayfly.record.formats import FrozenRun, Result
from dayfly.record.run_record import REQUEST, RUN, RunRecord, attempt_key
from dayfly.record.snapshots.trees import CHECKPOINTS, OUTPUT, Entry
from dayfly.record.store import Store
from dayfly.spec.model import Location
from dayfly.trainer.agent.machine import Machine
from dayfly.trainer.agent.outputs.upload import Uploader
from dayfly.trainer.agent.snapshots.manager import Snapshots
from dayfly.trainer.agent.snapshots.take import Snapshotter
from dayfly.trainer.agent.telemetry.journal import Journal

from .memory import peak_mb

SOME_RUN = Path(__file__).parents[2] / "tests/record/format_1/runs/stored"


def store_snapshot(record: RunRecord, machine: Machine) -> None:
    """As the agent does after a reclaim notice."""
    _first_attempt(record, machine).flush({})


def restore_snapshot(record: RunRecord, machine: Machine) -> None:
    _attempt(record, machine, 2)


def store_outputs(record: RunRecord, machine: Machine) -> None:
    """As the agent does once its job has succeeded."""
    snapshotter = _first_attempt(record, machine)

    def snapshot(names: dict[str, str]) -> list[Entry]:
        snapshotter.flush(names, others_continue=True)
        return snapshotter.stored_as_artifacts()

    uploader = Uploader(snapshotter.journal, snapshotter.retries, machine.root, attempt_id=1, node=0, nodes=1)
    uploader.store_outputs(machine.output, snapshot)
    uploader.tree = snapshotter.addressable()
    uploader.commit(Result(status="succeeded", finished_at=formats.now()))


def restore_outputs(record: RunRecord, machine: Machine) -> None:
    """As `dayfly fetch` does."""
    artifacts.download(record, machine.output)


def _first_attempt(record: RunRecord, machine: Machine) -> Snapshotter:
    run = FrozenRun.model_validate_json((SOME_RUN / RUN).read_bytes())
    record.write(RUN, run.model_copy(update={"format": formats.FORMAT}))
    record.store.put(record.key(attempt_key(1, REQUEST)), (SOME_RUN / attempt_key(1, REQUEST)).read_bytes())
    return _attempt(record, machine, 1)


def _attempt(record: RunRecord, machine: Machine, attempt_id: int) -> Snapshotter:
    """All that the agent does with the folders before the job starts."""
    snapshots = Snapshots(record, machine, Journal(record, attempt_id, machine, formats.now))
    snapshots.stage()
    return snapshots.after_setup()


MOVES = {
    ("store", CHECKPOINTS): store_snapshot,
    ("restore", CHECKPOINTS): restore_snapshot,
    ("store", OUTPUT): store_outputs,
    ("restore", OUTPUT): restore_outputs,
}

if __name__ == "__main__":
    verb, folder, url, endpoint, root = sys.argv[1:]
    MOVES[verb, folder](RunRecord(Store(Location(url=url, endpoint=endpoint)), "stored"), Machine(Path(root)))
    print(peak_mb(os.getpid()))
