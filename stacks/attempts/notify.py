"""The launcher's part of `notify`: it lets the machine post, and posts what the machine could not."""

import contextlib
import uuid
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta

from dayfly.errors import DayflyError
from dayfly.notify import address, message, webhook
from dayfly.notify.notices import NOTIFIED, WATCHED, Notice
from dayfly.plan.attempt_end import MachineStatus
from dayfly.record import job_secrets
from dayfly.record.formats import AttemptRequest, Receipt
from dayfly.record.run_record import SECRETS, RunRecord, RunState, attempt_key
from dayfly.stacks.reporter import Clock, Reporter

KeySource = Callable[[], str | None]  # gives the run's key. It may be slow, or raise a DayflyError
_POSTING_TIME = timedelta(seconds=webhook.SECONDS + 3)  # from a machine's result to the end of its post


def mark_watched(record: RunRecord, request: AttemptRequest) -> None:
    """The machine then posts no interruption, nor the end of one run of a sweep."""
    with contextlib.suppress(DayflyError):
        if record.run.spec.notify:
            record.stamp(attempt_key(request.attempt_id, WATCHED))


def let_machines_post(
    record: RunRecord, request: AttemptRequest, seen: Sequence[MachineStatus | None], clock: Clock
) -> bool:
    """If a machine were removed as it posts, nobody would know whether it had. Returns whether it waited."""
    give_up, has_waited = clock.now() + _POSTING_TIME, False
    with contextlib.suppress(DayflyError):
        if not record.run.spec.notify or request.recovers is not None:
            return False
        for node, observed in zip(request.nodes, seen, strict=True):
            if observed and observed.state == "running" and record.read_attempt(node).result:
                done = attempt_key(node.attempt_id, NOTIFIED, node.node)
                while clock.now() < give_up and not record.has(done):
                    clock.sleep(0.2)
                    has_waited = True
    return has_waited


def prepare_post(
    record: RunRecord, state: RunState, receipt: Receipt, reporter: Reporter, key: KeySource | None
) -> Callable[[], None]:
    """Reads the address before a teardown deletes it. What this returns does the posting, and never fails."""
    if not (name := state.run.spec.notify):
        return lambda: None
    try:
        notice = Notice(record, state.attempts[-1].request.attempt_id if state.attempts else 0, receipt)
        if notice.is_settled():
            return lambda: None
        if reporter.posts_summary:
            notice.mark_posted()
            return lambda: None
    except DayflyError as error:
        reporter.note(f"nothing was posted to {name}: {error.what}")
        return lambda: None
    found = _address_of(record, key)

    def post_once() -> None:
        if not found:
            return reporter.note(f"nothing was posted: {name} is not set, and the run's key is not here")
        with contextlib.suppress(DayflyError):
            if notice.claim("launcher", uuid.uuid4().hex.encode()):
                post(name, found, message.of_run(record, receipt), reporter)

    return post_once


def post(name: str, to: str, body: Mapping[str, object], reporter: Reporter) -> None:
    """`name` is the variable that holds the address `to`."""
    if failure := webhook.post(to, body):
        reporter.note(f"the post to {name} failed: {failure.why}")


def _address_of(record: RunRecord, key: KeySource | None) -> str | None:
    """The run's own comes first: in this shell, the variable may hold another channel's."""
    with contextlib.suppress(DayflyError, OSError):
        if key and record.has(SECRETS) and (found := key()):
            return job_secrets.webhook(record, found)
    return address.known(record.run.spec)
