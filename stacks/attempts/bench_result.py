"""From an ended run's record to its bench result. Nothing here needs the command that launched it."""

import hashlib
import json
from collections.abc import Sequence
from importlib import metadata

from dayfly.market.cost import usd
from dayfly.plan.decide import priced
from dayfly.record import bench
from dayfly.record.bench import BenchResult, Machine, Readings, Workload
from dayfly.record.formats import Receipt
from dayfly.record.run_record import Attempt, RunRecord, RunState
from dayfly.spec.model import JobSpec
from dayfly.stacks.reporter import Reporter

# A recipe's settings that do not change the work done for one sample.
_SAME_WORK = {
    *("micro_batch_size", "gradient_checkpointing", "parallel", "vram"),
    *("max_steps", "epochs", "merge", "learning_rate", "seed", "checkpoint_seconds"),
}


def store(record: RunRecord, state: RunState, receipt: Receipt, reporter: Reporter) -> None:
    """Never overwrites a result, which `--check` may have changed, and never fails a teardown."""
    try:
        if result := _result_of(record, state, receipt):
            record.store.claim(bench.key_of(result.run_id), result.model_dump_json().encode())
    except Exception as error:
        reporter.note(f"the bench result of {record.run_id} is not stored: {error}")


def _result_of(record: RunRecord, state: RunState, receipt: Receipt) -> BenchResult | None:
    """None for a canary, and for a run that got no machine."""
    spec, used = state.run.spec, [one for one in state.attempts if one.end and one.end.machine]
    if spec.bench.kind == "canary" or not used:
        return None
    read = [(one, bench.readings_of(record, one.request.attempt_id) or Readings()) for one in used]
    # After a true reclaim, several attempts have measured.
    attempt, found = max(reversed(read), key=lambda pair: _completeness(pair[1]))
    assert attempt.end
    offer = priced(attempt, attempt.end)
    names = spec.bench.workloads if spec.is_built_in_bench else (f"job:{spec.name}",)
    measured = {workload.name: workload for workload in found.workloads}
    history = spec.tags.get(bench.HISTORY_TAG)
    result = BenchResult(
        run_id=record.run_id,
        bench=spec.tags.get(bench.TAG, record.run_id),
        at=state.run.created_at,
        status=receipt.status,
        reason=receipt.reason,
        usd=receipt.cost.total_usd,
        machine=Machine(
            **offer.model_dump(include=set(Machine.model_fields)),
            hourly_usd=usd(offer.hourly_usd),
            device=found.device,
            threads=found.threads,
        ),
        software=found.software
        | {"dayfly": metadata.version("dayfly")}
        | ({"image": spec.image[-300:]} if spec.image else {}),
        commit=spec.tags.get(bench.COMMIT_TAG),
        job=digests(spec),
        workloads=tuple(measured.get(name) or Workload(name=name) for name in names),
        all_reduce=found.all_reduce,
        disk=found.disk,
        store=found.store,
        first_step_seconds=_first_step_seconds(attempt, found),
        recovery=next((one.recovery for _, one in read if one.recovery), None),
        baseline=history != "skip",
        accepted=history == "restart",
    )
    why = _why_missing(result, spec.bench.kind == "interrupt", [one for _, one in read])
    return result.model_copy(update={"missing": why | found.missing})


def digests(spec: JobSpec) -> dict[str, str]:
    """Hashes of what defines the job. The values may be private, and a result outlives its record."""
    if spec.is_built_in_bench:
        return {}
    fields = spec.model_dump(mode="json", include={"run", "function", "env"})
    if spec.recipe:  # without defaults, so that a later release's new field changes nothing
        fields["recipe"] = spec.recipe.model_dump(mode="json", exclude=_SAME_WORK, exclude_defaults=True)
    return {
        name: hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
        for name, value in fields.items()
        if value
    }


def _completeness(readings: Readings) -> tuple[int, bool]:
    return sum(bool(one.steps_per_second) for one in readings.workloads), bool(readings.software)


def _first_step_seconds(attempt: Attempt, found: Readings) -> float | None:
    if found.first_step_at is None:
        return None
    seconds = (found.first_step_at - attempt.request.created_at).total_seconds() - found.probe_seconds
    return round(seconds, 1) if seconds > 0 else None


def _why_missing(result: BenchResult, interrupts: bool, read: Sequence[Readings]) -> dict[str, str]:
    cause = "the machine did not report it"
    if result.status != "succeeded":
        cause = f"the run ended as {result.reason or result.status}"
    figures = ("all_reduce", "disk", "store", "first_step_seconds")
    why = {name: cause for name in figures if getattr(result, name) is None}
    if not all(one.steps_per_second for one in result.workloads):
        why["steps_per_second"] = cause
    for name in ("gpu_utilization_percent", "peak_memory_bytes"):
        if any(getattr(one, name) is None for one in result.workloads):
            why[name] = cause if result.machine.gpu_count else "there is no GPU"
    if result.disk and not result.disk.read_bytes_per_second:
        why["disk"] = "this system cannot read past its cache"
    if not result.recovery:
        if not interrupts:
            why["recovery"] = "it takes --interrupt"
        elif result.status != "succeeded":
            why["recovery"] = cause
        elif any(one.forced_at for one in read):
            why["recovery"] = "the job reported no step after the reclaim"
        else:
            why["recovery"] = "the job ended before a reclaim could be forced"
    return why
