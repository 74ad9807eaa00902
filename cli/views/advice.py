"""The commands to run next, for the end of a receipt."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from dayfly.cli.terminal import printable
from dayfly.cli.views import commands
from dayfly.errors import DayflyError
from dayfly.record import revisions
from dayfly.record.formats import FINAL, FrozenRun, Receipt
from dayfly.record.run_record import CLOSED, RunRecord
from dayfly.record.snapshots import index, trees
from dayfly.spec import trial
from dayfly.spec.units import MAX_SECONDS, format_duration
from dayfly.stacks.prepare.upload import has_code

_LIMITS = {
    "max_run_duration_reached": "duration",
    "budget_exceeded": "budget",
    "price_limit": "price",
    "stalled": "stall",
    "gpu_idle": "idle",
}
# What scripts write as they start. It is no reason to go on from a snapshot.
_LOG = re.compile(r"\.(log|err)$|tfevents|/(wandb|\.hydra)/|/(hparams\.yaml|metrics\.csv|log\.txt)$")


def what_next(record: RunRecord, receipt: Receipt) -> str | None:
    run_id = receipt.run_id
    if receipt.leftovers and all(item.kept for item in receipt.leftovers):
        return f"Get the outputs: dayfly recover {run_id}. Give them up: dayfly destroy {run_id} --discard"
    if receipt.leftovers:
        return f"Something may still be billing. Try again: dayfly destroy {run_id}"
    if receipt.held_until:
        return (
            f"Fix it and run it again there: {printable(commands.retry(run_id))}\n"
            f"Look inside: dayfly exec {run_id} -- COMMAND\n"
            f"The machine bills until {receipt.held_until:%H:%M:%S} UTC. End it now: dayfly destroy {run_id}"
        )
    if receipt.status not in FINAL:
        return f"Follow it: dayfly watch {run_id}. Cancel it: dayfly destroy {run_id}"
    advice: list[str] = []
    with contextlib.suppress(DayflyError):  # a damaged record must not hide the receipt
        if not record.has(CLOSED) and record.run.owner.managed:
            advice.append(f"Remove its stack: {commands.on(record, 'destroy')}")
        if receipt.status != "succeeded":
            advice += _after_failure(record, receipt)
    return printable("\n".join(advice)) or None


def _after_failure(record: RunRecord, receipt: Receipt) -> Iterator[str]:
    is_the_jobs = receipt.reason in ("job_failed", "setup_failed")
    if receipt.attempts and (is_the_jobs or receipt.reason in ("stalled", "gpu_idle")):
        yield f"See {'its output' if is_the_jobs else 'where it hung'}: {commands.on(record, 'logs')}"
    if not record.run.spec.bench.kind:  # which only `dayfly bench` runs
        yield from _fix_it(record, receipt) if is_the_jobs else _go_on(record, receipt)


def _fix_it(record: RunRecord, receipt: Receipt) -> Iterator[str]:
    run = record.run
    if not run.owner.managed:
        yield "Fix it, and run `pulumi up` again."
        return
    start = _start(record, _has_saved(record))
    command = commands.run(record, start)
    yield f"Fix it, and {'go on from its snapshot' if start else 'run it again'}: {command}"
    yield from commands.exports_for(command, revisions.latest(record))
    if receipt.attempts and not run.spec.limits.hold:
        yield "With --hold 15m, a failed job keeps its machine, and a fix runs there in seconds."


def _go_on(record: RunRecord, receipt: Receipt) -> Iterator[str]:
    """After a failure that the same code can get past."""
    name = _LIMITS.get(receipt.reason or "")
    raised = _raised(record.run, name) if name else {}
    run = revisions.latest(record)
    start = _start(record, bool(index.read(record).snapshots))
    action = "resume from its snapshot" if start else "run it again"
    # A secret that was typed into the job's file is only there.
    needs_file = run.source and commands.unset_secrets(run, reads_job_file=False)
    if needs_file or not has_code(record):
        command = commands.run(record, start, raised)
    else:
        command = commands.on(record, "resume" if start else "rerun", raised)
    if name in ("stall", "idle"):
        yield f"If it was meant to wait, {action} with a higher limit: {command}"
    elif raised:
        yield f"{action.capitalize()} with a higher limit: {command}"
    elif receipt.reason == "capacity_unavailable":
        yield f"Later, or with another --gpu or --provider, {action}: {command}"
    elif receipt.status == "failed" and not receipt.attempts:
        yield f"Once the cause is mended, {action}: {command}"
    elif start or not name:  # from the start, it would reach the same limit
        yield f"{action.capitalize()}: {command}"
    else:
        return
    yield from commands.exports_for(command, run)


def _start(record: RunRecord, has_snapshot: bool) -> str | None:
    """The run to go on from. One that has kept no code got no further than the run before it."""
    if not has_code(record):
        return record.run.resumed_from
    return commands.name_of(record) if has_snapshot else None


def _raised(run: FrozenRun, name: str) -> dict[str, str]:
    """Twice the limit, or as much as the policy allows. Empty if it cannot be raised."""
    if not (now := getattr(run.spec.limits, name)) or now == "never":
        return {}
    allowed = (getattr(one.rules, f"max_{name}", None) for one in run.policies)
    if (more := min([2 * now, MAX_SECONDS, *filter(None, allowed)])) <= now:
        return {}
    spelled: Callable[[Any], str] = format_duration if isinstance(now, int) else "{:f}".format
    keys = [f"limits.{name}", *([trial.limit_key(run.spec, name)] if name in ("duration", "budget") else [])]
    return dict.fromkeys(keys, spelled(more))


def _has_saved(record: RunRecord) -> bool:
    """Whether the snapshot that --from would take has more than logs."""
    each = (trees.read(record, tree) for one in index.read(record).best_first[:1] for tree in one.trees)
    return any(entry.bytes and not _LOG.search(entry.path) for entries in each for entry in entries)
