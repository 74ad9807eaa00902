"""The Pulumi programs."""

import json
import os
from pathlib import Path
from typing import Any

import pulumi

from dayfly.components import registry
from dayfly.components.deferred import later, unknown
from dayfly.components.explicit import is_secret_config
from dayfly.components.machine import plain_errors, record_at
from dayfly.components.model import BucketRequest
from dayfly.record.formats import Receipt
from dayfly.record.run_record import RunRecord
from dayfly.stacks import machines
from dayfly.stacks.resources import Run, RunRequest
from dayfly.stacks.run_children import COMPONENT, RunChildren
from dayfly.stacks.training_job import TrainingJob


class ManagedJob(pulumi.ComponentResource):
    """The job in a stack that dayfly drives. Its record is open, and the command's loop follows it."""

    def __init__(self, record: RunRecord) -> None:
        super().__init__(COMPONENT, "job")
        with plain_errors():
            request = RunRequest.model_validate(record.run, from_attributes=True).model_dump_json()
            run = Run("job", record.address | {"request": request}, pulumi.ResourceOptions(parent=self))
            children = RunChildren(self, run, record)
            _, decision = children.decide()
            children.declare(decision)

        async def concluded() -> dict[str, Any]:
            return (await children.conclude(decision, wait=False)).model_dump(mode="json")

        self.receipt = unknown() if pulumi.runtime.is_dry_run() else later(concluded())
        self.register_outputs({"status": self.receipt["status"]})


def from_config() -> None:
    """For plain Pulumi: `job`, `policy` (relative to Pulumi.yaml), and the other arguments."""
    config = pulumi.Config()
    project = next(folder for folder in (Path.cwd(), *Path.cwd().parents) if any(folder.glob("Pulumi.y*ml")))
    os.chdir(project)  # with `main` set, Pulumi starts the program below it
    if is_secret_config(config.full_key("set")):  # Pulumi does not tell which of its values is the secret
        hint = "Remove it, and use `pulumi config set --secret --path secrets.NAME`."
        raise pulumi.RunError(f"the config `set` holds a secret, which the run's record would show\n{hint}")
    ignored = config.get("ignore_changes") or "[]"
    job = TrainingJob(
        "job",
        config.require("job"),
        overrides=config.get_object("set"),
        secrets=config.get_secret_object("secrets"),
        policy=config.get("policy"),
        run_name=pulumi.get_stack(),
        wait=config.get_bool("wait") is not False,
        require_success=bool(config.get_bool("require_success")),
        allow_unattended=bool(config.get_bool("allow_unattended")),
        opts=pulumi.ResourceOptions(
            ignore_changes=json.loads(ignored) if ignored.startswith("[") else [ignored]
        ),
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
        _export(ManagedJob(record_at(request)))


def _export(job: TrainingJob | ManagedJob) -> None:
    for key in Receipt.model_fields:
        pulumi.export(key, job.receipt[key])
