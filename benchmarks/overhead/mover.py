"""One transfer by dayfly's own classes, in a process of its own. It prints its peak memory in MB."""

import os
import sys
from pathlib import Path

from dayfly.record import artifacts, formats
from dayfly.record.formats import FrozenRun, Result
from dayfly.record.run_record import INTENT, RUN, RunRecord, in_slot
from dayfly.record.snapshots.trees import CHECKPOINTS, OUTPUT, Entry
from dayfly.record.store import Store
from dayfly.spec.model import Location
from dayfly.trainer.agent.journal import Journal
from dayfly.trainer.agent.saving import Saver
from dayfly.trainer.agent.snapshots.snapshots import Snapshots
from dayfly.trainer.agent.snapshots.taker import Taker
from dayfly.trainer.agent.volume import Volume

from .memory import peak_mb

SOME_RUN = Path(__file__).parents[2] / "tests/record/format_1/runs/stored"


def store_snapshot(record: RunRecord, volume: Volume) -> None:
    """As the agent does after a reclaim notice."""
    _first_attempt(record, volume).flush({})


def restore_snapshot(record: RunRecord, volume: Volume) -> None:
    _attempt(record, volume, 2)


def store_outputs(record: RunRecord, volume: Volume) -> None:
    """As the agent does once its job has succeeded."""
    taker = _first_attempt(record, volume)

    def snapshot(names: dict[str, str]) -> list[Entry]:
        taker.flush(names, goes_on=True)
        return taker.stored_as_artifacts()

    saver = Saver(record, 1, taker.retries, taker.journal, volume.root)
    saver.store_outputs(volume.output, snapshot)
    saver.tree = taker.addressable()
    saver.commit(Result(status="succeeded", finished_at=formats.now()))


def restore_outputs(record: RunRecord, volume: Volume) -> None:
    """As `dayfly fetch` does."""
    artifacts.download(record, volume.output)


def _first_attempt(record: RunRecord, volume: Volume) -> Taker:
    run = FrozenRun.model_validate_json((SOME_RUN / RUN).read_bytes())
    record.write(RUN, run.model_copy(update={"format": formats.FORMAT}))
    record.store.put(record.key(in_slot(1, INTENT)), (SOME_RUN / in_slot(1, INTENT)).read_bytes())
    return _attempt(record, volume, 1)


def _attempt(record: RunRecord, volume: Volume, slot: int) -> Taker:
    """All that the agent does with the folders before the job starts."""
    snapshots = Snapshots(record, volume, Journal(record, slot, volume, formats.now))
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
    MOVES[verb, folder](RunRecord(Store(Location(url=url, endpoint=endpoint)), "stored"), Volume(Path(root)))
    print(peak_mb(os.getpid()))
