"""Puts the workdir and the inputs in place."""

import shutil

from dayfly.errors import DayflyError
from dayfly.record import inputs
from dayfly.record.formats import Inputs
from dayfly.record.run_record import INPUTS, RunRecord
from dayfly.spec.units import format_bytes
from dayfly.trainer.agent.job.workdir import Workdir
from dayfly.trainer.agent.machine import Machine
from dayfly.trainer.agent.retries import Retries
from dayfly.trainer.agent.telemetry.journal import Journal

_REFUSALS = 3  # waiting does not fix an input's wrong credentials, and the machine bills meanwhile


def stage(record: RunRecord, machine: Machine, journal: Journal, workdir: Workdir) -> None:
    run, retries = record.run, Retries(machine, journal.say)
    if not machine.claim_job_folder(run.origin or record.url, journal.node):
        journal.say("WARNING: a related run is using the job's usual folders, so their paths differ here")
    listed = retries.through_outage(lambda: record.read(INPUTS, Inputs))
    size = sum(item.size for item in listed.inputs) if listed else 0
    machine.use_local_disk(size)
    for folder in (machine.output, machine.checkpoints, machine.inputs, machine.scratch):
        folder.mkdir(exist_ok=True)
    workdir.unpack()
    if size > (free := shutil.disk_usage(machine.inputs).free):
        what = f"the inputs need {format_bytes(size)}, and the machine has {format_bytes(free)} free"
        raise DayflyError(what, "Set a larger `disk`.")
    secrets_key, folder = machine.settings().secrets_key, machine.inputs
    retries.through_outage(lambda: inputs.stage(record, folder, journal.moved, secrets_key), _REFUSALS)
