"""Keeps a failed job's machine for `limits.hold`, until a retry comes."""

import contextlib
from datetime import timedelta

from dayfly.record import revisions
from dayfly.record.formats import Held, Result
from dayfly.record.mailbox import Retry
from dayfly.record.run_record import attempt_key
from dayfly.trainer.agent.inbox import Inbox
from dayfly.trainer.agent.job import container
from dayfly.trainer.agent.job.workdir import Workdir
from dayfly.trainer.agent.nodes import Peers
from dayfly.trainer.agent.notifier import Notifier
from dayfly.trainer.agent.stops import Stop

# The failures that other code may mend. A limit, a cancel or a broken machine ends the attempt as usual.
REASONS = ("job_failed", "setup_failed", "stalled", "gpu_idle")


class Hold:
    def __init__(self, inbox: Inbox, workdir: Workdir, notifier: Notifier) -> None:
        self.inbox, self.workdir, self.notifier = inbox, workdir, notifier
        self.stops, self.journal, self.record = inbox.stops, inbox.journal, inbox.journal.record

    def stop(self) -> Stop | None:
        """A reason to end the machine. What ended the job is none."""
        self.stops.forget_cutoff()
        if (stop := self.stops.current()) and stop.reason in REASONS:
            self.stops.withdraw(stop)
        return self.stops.current()

    def prepare(self) -> None:
        """Stores what a retry needs to know."""
        if not self.journal.node:
            self.record.write(attempt_key(self.journal.attempt_id, revisions.LISTING), self.workdir.listing)

    def announce(self, result: Result) -> Held:
        assert result.reason
        until = min(
            self.stops.now() + timedelta(seconds=self.record.run.spec.limits.hold), self.stops.work_ends
        )
        self.journal.say(f"{result.detail}; the machine is held until {until:%H:%M:%S} UTC")
        failure = result.model_dump(include={"reason", "detail", "exit_code"})
        return Held(until=until.replace(microsecond=0), revision=len(self.workdir.revisions), **failure)

    def wait(self, held: Held, peers: Peers | None) -> tuple[int, Retry] | None:
        """Returns the retry and its request's number, or None if the hold has ended without one."""
        job, stops = self.inbox.job, self.stops
        assert job
        with contextlib.ExitStack() as stack:
            if job.in_container:
                stack.enter_context(container.kept_running(stops.machine.root, job.variables(False)))
            stack.callback(self.inbox.end_commands, "the hold has ended")
            self.journal.held = held
            self.notifier.held(held)
            while not (why := self._why_over(held, peers)):
                while not self.inbox.retries.empty():
                    number, retry = self.inbox.retries.get()
                    if retry.revision.number == held.revision + 1:
                        self.journal.held = None
                        return number, retry
                stops.machine.clock.sleep(0.05)
        self.journal.say(f"the hold has ended: {why}")
        return None

    def _why_over(self, held: Held, peers: Peers | None) -> str | None:
        if stop := self.stop():
            return stop.why
        if peers and (left := [node for node, peer in peers.others.items() if peer.has_left]):
            return f"node {left[0]} has gone"
        return "no retry came in time (limits.hold)" if self.stops.now() >= held.until else None
