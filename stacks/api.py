"""`dayfly run`, from Python."""

import os
from collections.abc import Mapping
from pathlib import Path

from dayfly.record import artifacts
from dayfly.record.formats import Receipt
from dayfly.spec.load import JobSource, load
from dayfly.stacks.reporter import Reporter
from dayfly.stacks.runs import signals, start
from dayfly.stacks.runs.from_run import plan_job
from dayfly.stacks.runs.loop import Lifecycle


def run(
    job: JobSource,
    *,
    overrides: Mapping[str, object] | None = None,
    storage: str | os.PathLike[str] | None = None,
    stack: str | None = None,
    replace: bool = False,
    output: str | os.PathLike[str] | None = None,
    reporter: Reporter | None = None,
    policy: str | os.PathLike[str] | None = None,
    allow_unattended: bool = False,
    from_run: str | None = None,
    snapshot: int | None = None,
) -> Receipt:
    """Launch a job, follow it, tear it down and return its receipt. It does not ask before it spends money.

    `job` is a spec file or a dict, and `overrides` has dotted keys. `output` is a folder for the artifacts.
    `policy` is a file that takes the place of the dayfly-policy.yaml files around the job.
    With `from_run`, the job starts on that ended run's newest snapshot, or on the one numbered `snapshot`.
    A machine that cannot end its own bill is started only with `allow_unattended`.
    A failed job is a receipt; a `DayflyError` means that dayfly itself could not go on. Ctrl-C cancels
    the run, and raises KeyboardInterrupt after the teardown.
    """
    reporter = reporter or Reporter()
    place = os.fspath(storage) if storage else None
    plan = plan_job(load(job, overrides, policy), place, from_run, snapshot, reporter)
    record = start.open_run(plan.preflight(allow_unattended), stack, replace, reporter)
    lifecycle = Lifecycle(record, reporter)
    with signals.set_on_signal(lifecycle.cancel, record.run_id):
        receipt = lifecycle.watch()
    if lifecycle.cancel.is_set() and not receipt.leftovers:
        raise KeyboardInterrupt
    if output is not None:
        artifacts.download(record, Path(output), reporter.moved)
    return receipt
