"""Sending a request to a run's machine and reading its replies, for `exec` and `retry`."""

import contextlib
import itertools
import threading
from collections.abc import Generator
from datetime import timedelta

from dayfly.errors import DayflyError, UsageError
from dayfly.plan.receipt import receipt_of
from dayfly.record import formats, provenance
from dayfly.record.formats import FINAL, AttemptRequest
from dayfly.record.mailbox import LEASE, Exec, Mailbox, Reply, Request, Retry
from dayfly.record.run_record import Attempt, RunRecord
from dayfly.stacks.reporter import Clock, Reporter

_SILENCE = timedelta(seconds=60)


def live_attempt(record: RunRecord, if_ended: str) -> Attempt:
    """The attempt that has a machine, as far as the record knows."""
    state, name = record.state(), record.run_id
    if state.attempts and not ((last := state.attempts[-1]).end or last.result):
        return last
    status = receipt_of(record, state, formats.now()).status
    hint = if_ended if status in FINAL else f"`dayfly watch {name}` gets it one."
    raise UsageError(f"the run `{name}` has no machine: its status is {status}", hint)


def replies(
    record: RunRecord, attempt: AttemptRequest, key: str, action: Exec | Retry, reporter: Reporter
) -> Generator[Reply, None, None]:
    """The last one has a `code`. Closing the iterator withdraws the request, which ends a command."""
    mailbox, done = Mailbox(record, attempt.attempt_id, key), threading.Event()
    number = mailbox.send(Request(sender=provenance.launcher(), action=action))

    def keep_renewing() -> None:
        while not done.wait(LEASE.total_seconds() / 6):
            with contextlib.suppress(DayflyError):
                mailbox.renew(number)

    renewer, is_finished = threading.Thread(target=keep_renewing, daemon=True), False
    renewer.start()
    try:
        mailbox.renew(number)
        own = attempt.nodes[action.node if isinstance(action, Exec) else 0]
        for index in itertools.count():
            reply = _await_reply(mailbox, own, number, index, reporter)
            if reply.error:
                raise DayflyError(reply.error)
            is_finished = reply.code is not None
            yield reply
            if is_finished:
                return
    finally:
        done.set()
        renewer.join()
        if not is_finished:  # else the other nodes may have yet to read it
            with contextlib.suppress(DayflyError):
                mailbox.withdraw(number)


def _await_reply(
    mailbox: Mailbox, request: AttemptRequest, number: int, index: int, reporter: Reporter
) -> Reply:
    record, clock = mailbox.record, Clock()
    pause = 0.05 if record.store.location.scheme == "file" else 0.4
    beat, heard_at, asked_at = None, clock.now(), clock.now()
    for turn in itertools.count(1):
        if reply := mailbox.take_reply(number, index):
            return reply
        clock.sleep(pause)
        if turn % 10:
            continue
        attempt, now = record.read_attempt(request), clock.now()
        if attempt.end or attempt.result:
            if reply := mailbox.take_reply(number, index):
                return reply
            break
        if attempt.heartbeat is None or attempt.heartbeat.phase == "staging":
            reporter.busy("waiting for the machine to boot and get the job's files")
            asked_at = now
        if attempt.heartbeat != beat or (beat is None and now < request.deadline):
            beat, heard_at = attempt.heartbeat, now
        if now > heard_at + _SILENCE:
            hint = f"`dayfly watch {record.run_id}` finds out whether it is still there."
            raise DayflyError("the machine has been silent for a minute", hint)
        if index == 0 and now > asked_at + _SILENCE:
            hint = "It takes none while it stores its outputs, or if an earlier release launched it."
            raise DayflyError("the machine did not take the request", hint)
    raise DayflyError("the job has ended, and its machine has gone", f"See `dayfly status {record.run_id}`.")
