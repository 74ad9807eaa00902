"""The Pulumi program of a preview: the real component, on a run that exists only in memory."""

from pathlib import Path

import pulumi

from dayfly.record.formats import AttemptRequest, FrozenRun
from dayfly.record.run_record import RunRecord
from dayfly.record.store import Store
from dayfly.stacks.training_job import TrainingJob


class _Unopened(RunRecord):
    """It reads nothing, so a preview needs no right to the store."""

    def __init__(self, run: FrozenRun) -> None:
        assert run.spec.storage
        super().__init__(Store(run.spec.storage), run.run_id)
        self._run = run

    def requests(self) -> list[AttemptRequest]:
        return []


def declare(file: str) -> None:
    if not pulumi.runtime.is_dry_run():
        raise pulumi.RunError("this program is only for previews")
    TrainingJob("job", _Unopened(FrozenRun.model_validate_json(Path(file).read_bytes())), wait=False)
