"""Puts the workdir and the inputs in place."""

import math
import shutil
import time
from collections.abc import Callable
from typing import TypeVar

from dayfly.errors import DayflyError, StoreError
from dayfly.record import bundle, files, inputs
from dayfly.record.formats import Inputs
from dayfly.record.run_record import INPUTS, RunRecord
from dayfly.record.store import is_refusal
from dayfly.spec.units import format_bytes
from dayfly.trainer.agent.journal import Journal
from dayfly.trainer.agent.volume import Volume

_OUTAGE_SECONDS = 20 * 60  # a store that is down must not end a run that has trained for days
_REFUSALS = 3  # waiting does not mend an input's wrong key, and the machine bills meanwhile
T = TypeVar("T")


def stage(record: RunRecord, volume: Volume, journal: Journal) -> None:
    run = record.run
    if not volume.take_folder(run.origin or record.url, journal.node):
        journal.say("WARNING: another run of this line has the job's folders, so their paths differ here")
    listed = patiently(lambda: record.read(INPUTS, Inputs), journal)
    size = sum(item.size for item in listed.inputs) if listed else 0
    volume.use_local_disk(size)
    for folder in (volume.output, volume.checkpoints, volume.inputs, volume.scratch):
        folder.mkdir(exist_ok=True)
    key = record.key(run.workdir.path)
    archive = patiently(
        lambda: files.fetch_file(record.store, key, run.workdir, volume.root, journal.moved), journal
    )
    bundle.unpack(archive, volume.work)
    archive.unlink()
    if size > (free := shutil.disk_usage(volume.inputs).free):
        what = f"the inputs need {format_bytes(size)}, and the machine has {format_bytes(free)} free"
        raise DayflyError(what, "Set a larger `disk`.")
    secrets_key = volume.settings().secrets_key
    patiently(lambda: inputs.stage(record, volume.inputs, journal.moved, secrets_key), journal, _REFUSALS)


def patiently(action: Callable[[], T], journal: Journal, most_refusals: float = math.inf) -> T:
    give_up, refusals, pause = time.monotonic() + _OUTAGE_SECONDS, 0, 1
    while True:
        try:
            return action()
        except StoreError as error:
            refusals += is_refusal(error)
            if refusals >= most_refusals or time.monotonic() > give_up:
                raise
            journal.say(f"{error.what}; trying again")
        time.sleep(pause)
        pause = min(pause * 2, 10)
