"""What `reap` does with an open run. It never launches anything."""

import contextlib
from datetime import datetime, timedelta
from decimal import Decimal

from dayfly.errors import DayflyError, RecordError
from dayfly.market import cost
from dayfly.market.cost import format_usd
from dayfly.plan.attempt_end import BOOT_LIMIT
from dayfly.plan.decide import KeepMachine, Launch, decide
from dayfly.plan.receipt import receipt_of
from dayfly.record import launches
from dayfly.record.formats import Leftover, Receipt
from dayfly.record.run_record import INPUTS, NewerFormatError, RunRecord, RunState
from dayfly.stacks.attempts import by_tags, notify, status
from dayfly.stacks.commands.reap.reaper import Kind, Line, Reaper, Verdict, hourly_usd
from dayfly.stacks.engine.run_key import key_of
from dayfly.stacks.runs.loop import Lifecycle

UPLOAD_LIMIT = timedelta(days=1)
_KINDS: dict[str, Kind] = {"instance": "machine", "provider": "provider", "record": "storage"}
_SECOND_LOOK_SECONDS = 3  # on a network volume, an object that is being written can be read half-way


def damage_of(reaper: Reaper, record: RunRecord) -> RecordError | None:
    """A store that does not answer raises, and so does a newer format: neither is a reason to end a job."""
    for pause in (_SECOND_LOOK_SECONDS, 0):
        try:
            launches.require_intact(record)
            return None
        except NewerFormatError:
            raise
        except RecordError as error:
            damage = error
            reaper.clock.sleep(pause)
    return damage


def end_damaged(reaper: Reaper, record: RunRecord, damage: RecordError) -> None:
    """Nothing could watch or relaunch this run, so it is ended as `destroy` would."""
    found = by_tags.search(record, reaper.clock, reaper.reporter)
    reaper.known += [request.offer for request, _ in found.machines]
    reaper.judged |= {request.name for request, _ in found.machines}
    requests = [request for request, _ in found.machines] + found.gone
    providers = [*(request.offer.provider for request in requests), *(one.provider for one in found.doubts)]
    line = Line(
        verdict=reaper.removed,
        kind="run",
        id=record.run_id,
        run_id=record.run_id,
        provider=providers[0] if providers else None,
        hourly_usd=sum((hourly_usd(request.offer, seen) for request, seen in found.machines), cost.usd(0)),
        why=f"{damage.where}: {damage.what}",
    )
    if reaper.providers and providers and providers[0] not in reaper.providers:
        return
    if reaper.dry_run:
        reaper.lines.append(line.model_copy(update={"verdict": "failed"}) if found.doubts else line)
        return
    stack = None
    with contextlib.suppress(DayflyError):  # it reads the record
        stack = reaper.stack_of(record, reaper.reporter)
    receipt = Lifecycle(record, reaper.reporter, stack, reaper.clock).destroy(reaper.discard)
    reaper.lines += [_line_of(leftover, receipt) for leftover in receipt.leftovers] or [line]


def reap_run(reaper: Reaper, record: RunRecord) -> None:
    state, observed = status.observe(record, reaper.clock)
    now, last, run_id = reaper.clock.now(), state.attempts[-1] if state.attempts else None, record.run_id
    decision = decide(state, observed, now)
    hourly = hourly_usd(last.request.offer, observed) if last else cost.usd(0)
    is_there = observed is not None and observed.state != "gone"

    def report(verdict: Verdict, why: str, usd: Decimal = hourly) -> None:
        where = last.request.offer.provider if last else None
        reaper.lines.append(
            Line(
                verdict=verdict, kind="run", id=run_id, run_id=run_id, provider=where, hourly_usd=usd, why=why
            )
        )

    reaper.known += [one.request.offer for one in state.attempts]
    reaper.judged |= {
        node.name for one in (*state.attempts[-1:], *state.recoveries) for node in one.request.nodes
    }
    if status.is_recovering(record, state, now):
        return report("left", "a recovery machine is recovering its outputs")
    if isinstance(decision, KeepMachine):
        return report("left", "it is running")
    if isinstance(decision, Launch) and status.may_be_launching(record, last, now):
        stack = reaper.stack_of(record, reaper.reporter)
        if last is None or stack is None or stack.is_busy():
            return report("left", "it is being launched")
        if status.observe(record, reaper.clock)[1] != observed or record.is_declared(last.request):
            return reap_run(reaper, record)  # its engine finished while we looked
    if isinstance(decision, Launch) and not _never_started(record, state, now):
        if last and (last.end is None or is_there):
            reaper.remove_remains(record, last.request, observed, "it runs the job no more")
            if not reaper.dry_run:
                _post_interruption(reaper, record)
        return report("left", f"it waits for a machine: `dayfly watch {run_id}` launches one", cost.usd(0))
    written = record.final_receipt()
    if not record.run.owner.managed and not is_there and written and not written.leftovers:
        return report("left", "it has ended, and stays open while a stack of your own holds it")
    why = "it never got a machine" if isinstance(decision, Launch) else "it has ended"
    if reaper.dry_run:
        keeps = last and observed and status.keeps_volume(last, observed, now) and not reaper.discard
        if keeps and observed and observed.state == "kept":
            return report("kept", f"its volume holds outputs: `dayfly recover {run_id}` stores them")
        return report("would remove", f"{why}, but its volume stays" if keeps else why)
    ending = Lifecycle(record, reaper.reporter, reaper.stack_of(record, reaper.reporter), reaper.clock)
    receipt = (ending.destroy if isinstance(decision, Launch) else ending.finish)(reaper.discard)
    reaper.judged |= {node.name for request in record.requests() for node in request.nodes}
    reaper.lines += [_line_of(leftover, receipt) for leftover in receipt.leftovers]
    if not receipt.leftovers:
        report("removed", f"{why} ({receipt.status}, ${format_usd(receipt.cost.total_usd)})")


def _post_interruption(reaper: Reaper, record: RunRecord) -> None:
    """Nobody was watching, and a machine that is lost posts nothing."""
    if record.run.spec.notify:
        state, reporter = record.state(), reaper.reporter
        if (receipt := receipt_of(record, state, reaper.clock.now())).status == "interrupted":
            notify.prepare_post(record, state, receipt, reporter, lambda: key_of(record, reporter))()


def _never_started(record: RunRecord, state: RunState, now: datetime) -> bool:
    """Its launcher died before it had a machine, and the time to find one is up."""
    if any(attempt.heartbeat or attempt.machine for attempt in state.attempts):
        return False
    since = record.store.modified(record.key(INPUTS))
    if since is None:
        return now > state.run.created_at + UPLOAD_LIMIT
    for last in state.attempts[-1:]:
        since = last.end.ended_at if last.end else last.request.start_by
    return now > since + BOOT_LIMIT + timedelta(seconds=state.run.spec.limits.queue)


def _line_of(item: Leftover, receipt: Receipt) -> Line:
    is_machine = item.kind == "instance"
    hourly = receipt.cost.hourly_usd if is_machine else (item.daily_usd or Decimal(0)) / 24
    return Line(
        verdict="kept" if item.kept else "failed",
        kind="volume" if item.kept else _KINDS.get(item.kind, "stack"),
        id=item.id,
        run_id=receipt.run_id,
        provider=item.provider,
        hourly_usd=cost.usd(hourly),
        why=item.why,
    )
