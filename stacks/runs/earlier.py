"""An ended run as the start of a new one: what `resume`, `rerun` and `run --from` share."""

import contextlib
from fnmatch import fnmatch

from dayfly.errors import DayflyError, UsageError
from dayfly.plan import resuming
from dayfly.plan.decide import Nothing, decide
from dayfly.plan.receipt import current_receipt
from dayfly.record import formats, revisions
from dayfly.record.formats import FINAL, Receipt
from dayfly.record.run_record import CLOSED, RunRecord
from dayfly.record.snapshots import index
from dayfly.record.snapshots.index import Index
from dayfly.record.snapshots.trees import CHECKPOINTS
from dayfly.spec.load import Job
from dayfly.stacks.attempts.status import observe
from dayfly.stacks.prepare.upload import has_code
from dayfly.stacks.reporter import Clock, Reporter
from dayfly.stacks.runs.loop import Lifecycle


def tear_down_if_ended(old: RunRecord, reporter: Reporter) -> None:
    """Does what `watch` would have done. That frees the run's name, and on a shared host the job's paths."""
    if old.has(CLOSED) or (not old.run.owner.managed and old.final_receipt()):
        return
    if not _has_ended(old):
        return
    reporter.note(f"the run {old.run_id} has ended, and is torn down first")
    try:
        problems = [one.why for one in Lifecycle(old, reporter).finish().leftovers if not one.kept]
    except DayflyError as error:  # its record is all that the new run needs
        problems = [error.what]
    if problems:
        reporter.note(f"WARNING: {problems[0]}. Something may still bill: run `dayfly destroy {old.run_id}`")


def _has_ended(old: RunRecord) -> bool:
    if current_receipt(old, formats.now(), brief=True).status in FINAL:
        return True
    with contextlib.suppress(DayflyError):  # only its provider knows of a machine that went without a result
        return isinstance(decide(*observe(old), Clock().now()), Nothing)
    return False


def ended(old: RunRecord) -> Receipt:
    """Its receipt. Raises unless it is over, and its record has its code."""
    receipt, name = current_receipt(old, formats.now(), brief=True), old.run_id
    if receipt.status == "held":
        hint = f"`dayfly retry {name}` runs your fix there. For a new machine, `dayfly destroy {name}` first."
        raise UsageError(f"the run `{name}` has failed, and its machine is held", hint)
    if receipt.status not in FINAL:
        hint = f"`dayfly watch {name}` carries it on, and `dayfly destroy {name}` cancels it."
        raise UsageError(f"the run `{name}` is still open ({receipt.status})", hint)
    if not has_code(old):
        before = old.run.resumed_from
        hint = f"Go on from {before} again." if before else "Launch the job again with `dayfly run`."
        raise UsageError(f"the run `{name}` never got a machine, and its code was not kept", hint)
    return receipt


def snapshots_of(old: RunRecord, number: int | None) -> Index:
    """All of its snapshots, or those up to `number`."""
    name = old.run_id
    if any(leftover.kept for leftover in ended(old).leftovers):
        hint = f"Run `dayfly recover {name}` first, or `dayfly destroy {name} --discard` to do without it."
        raise UsageError(f"the run `{name}` has a kept volume, which may hold its newest files", hint)
    kept = index.read(old)
    found = list(kept.snapshots)
    if not found:
        hint = f"Its job wrote no file, or `rm` has deleted them. `dayfly rerun {name}` starts it afresh."
        raise UsageError(f"the run `{name}` has no snapshot", hint)
    if number is not None:
        chosen = kept.numbered(number).model_copy(update={"state": "kept", "doubt": None})
        found = [*(one for one in found if one.number < number), chosen]
    return Index(snapshots=tuple(found), count=kept.count, is_required=kept.is_required)


def require_same_recipe(job: Job, old: RunRecord, kept: Index) -> None:
    """The machine would refuse the checkpoint, but only once it is paid for."""
    was, recipe = revisions.latest(old).spec.recipe, job.spec.recipe
    if was and recipe and (why := resuming.objection(resuming.fixed(was), recipe)):
        saved = (
            entry for one in kept.best_first[:1] for each in revisions.entries_of(old, one) for entry in each
        )
        if any(fnmatch(entry.path, f"{CHECKPOINTS}/step-*.pt") for entry in saved):
            raise job.document.error(("recipe",), f"the run `{old.run_id}` {why}", resuming.HINT)
