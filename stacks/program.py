"""The Pulumi programs."""

import json
import os
from pathlib import Path

import pulumi

from dayfly.components import registry
from dayfly.components.machine import record_at
from dayfly.components.model import BucketRequest
from dayfly.record.formats import Receipt
from dayfly.stacks import machines
from dayfly.stacks.training_job import TrainingJob


def from_config() -> None:
    """For plain Pulumi: `job`, `policy` (relative to Pulumi.yaml), `wait`, `allow_unattended`, `set`."""
    config = pulumi.Config()
    project = next(folder for folder in (Path.cwd(), *Path.cwd().parents) if any(folder.glob("Pulumi.y*ml")))
    os.chdir(project)  # with `main` set, Pulumi starts the program below it
    job = TrainingJob(
        "job",
        config.require("job"),
        overrides=config.get_object("set"),
        policy=config.get("policy"),
        run_name=pulumi.get_stack(),
        wait=config.get_bool("wait") is not False,
        allow_unattended=bool(config.get_bool("allow_unattended")),
    )
    _export(job)


def from_request(file: str) -> None:
    """For the stacks that dayfly drives itself."""
    request = json.loads(Path(file).read_text("utf-8"))
    if "bucket" in request:
        registry.provider(request["provider"]).storage().declare_bucket(BucketRequest(**request["bucket"]))
    elif "recovery" in request:
        machines.recovery(record_at(request))
    else:
        _export(TrainingJob("job", record_at(request), wait=False))


def _export(job: TrainingJob) -> None:
    for key in Receipt.model_fields:
        pulumi.export(key, job.receipt[key])
