"""A run's status, from its provider and its record. Nothing here changes either."""

import contextlib
from dataclasses import replace
from datetime import datetime, timedelta

from dayfly.errors import ProviderError
from dayfly.plan.attempt_end import BOOT_LIMIT, MachineStatus, by_node, holds_outputs, is_over, is_silent
from dayfly.record.formats import AttemptRequest, End
from dayfly.record.run_record import END, Attempt, RunRecord, RunState, attempt_key
from dayfly.stacks.attempts.end import HEARTBEAT_WAIT
from dayfly.stacks.attempts.inventory import inventory_of, look, poll_seconds
from dayfly.stacks.reporter import Clock, Reporter

CREATE_LIMIT = timedelta(minutes=5)  # from writing an attempt's request to the provider's create call


def observe(record: RunRecord, clock: Clock | None = None) -> tuple[RunState, MachineStatus | None]:
    """Asks the provider before it reads the record, to see a result written just before the machine went."""
    requests = record.requests()
    last = next((request for request in reversed(requests) if request.recovers is None), None)
    observed = None
    if last and not is_known_gone(record, last):
        observed = look(last, inventory_of(last), clock or Clock())
    state = record.state(requests)
    if state.attempts:
        heard = await_heartbeat(record, state.attempts[-1], observed, clock or Clock())
        state = replace(state, attempts=(*state.attempts[:-1], heard))
    return state, observed


def is_known_gone(record: RunRecord, request: AttemptRequest) -> bool:
    """If so, the next attempt need not ask this provider. An unanswered create may still succeed later."""
    end = record.read(attempt_key(request.attempt_id, END), End)
    if end is None or end.volume_kept or end.reason == "upload_failed":
        return False
    return end.machine is not None or end.status == "refused"


def await_heartbeat(
    record: RunRecord, attempt: Attempt, observed: MachineStatus | None, clock: Clock
) -> Attempt:
    """Waits a while for a silent machine: the store may have been down, or our clock may be wrong."""
    if attempt.nodes:
        heard = [await_heartbeat(record, one, seen, clock) for one, seen in by_node(attempt, observed)]
        return Attempt.of(attempt.request, heard, attempt.end)
    first, give_up = attempt.heartbeat, clock.now() + HEARTBEAT_WAIT
    while observed and observed.state == "running" and is_silent(attempt, clock.now()):
        if attempt.end or attempt.result or clock.now() >= give_up:
            break
        clock.sleep(2)
        attempt = record.read_attempt(attempt.request)
        if attempt.heartbeat and attempt.heartbeat != first:
            return replace(attempt, heartbeat=attempt.heartbeat.model_copy(update={"at": clock.now()}))
    return attempt


def may_be_launching(record: RunRecord, last: Attempt | None, now: datetime) -> bool:
    """Whether the record allows that a create is under way. If so, "no machine" does not mean "gone"."""
    if last and (last.end or record.is_declared(last.request)):
        return False
    return now < (last.request.created_at if last else record.run.created_at) + BOOT_LIMIT


def await_create(record: RunRecord, request: AttemptRequest, clock: Clock, reporter: Reporter) -> None:
    """For a command that cannot take the stack's lock, and so cannot tell whether a create is under way."""
    with contextlib.suppress(ProviderError):  # the teardown then says so
        while clock.now() < request.created_at + CREATE_LIMIT:
            if record.is_declared(request) or record.has(attempt_key(request.attempt_id, END)):
                return
            nodes = (look(node, inventory_of(node), clock) for node in request.nodes)
            if all(node and (node.started_at or node.cause) for node in nodes):
                return
            reporter.busy("a create may be under way elsewhere; waiting for its machine to show")
            clock.sleep(min(poll_seconds(request), 5))


def is_recovering(record: RunRecord, state: RunState, now: datetime) -> bool:
    recovery = state.recoveries[-1] if state.recoveries else None
    if recovery is None or recovery.end or recovery.result:
        return False
    observed = look(recovery.request, inventory_of(recovery.request), Clock())
    return may_be_launching(record, recovery, now) or not is_over(recovery, observed, now)


def keeps_volume(attempt: Attempt, observed: MachineStatus, now: datetime) -> bool:
    """Whether the attempt is over, and leaves a kept volume."""
    return observed.is_there and is_over(attempt, observed, now) and holds_outputs(attempt, observed)
