"""The Pulumi program of a preview: the real resources, on a run that exists only in memory."""

from pathlib import Path

import pulumi

from dayfly.record.formats import FrozenRun
from dayfly.stacks.program import ManagedJob
from dayfly.stacks.run_children import Draft


def declare(file: str) -> None:
    if not pulumi.runtime.is_dry_run():
        raise pulumi.RunError("this program is only for previews")
    ManagedJob(Draft(FrozenRun.model_validate_json(Path(file).read_bytes())))
