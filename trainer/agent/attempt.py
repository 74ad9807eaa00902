"""One attempt, top to bottom: claim, check, stage, set up, run, hold, save."""

import contextlib
import functools
import signal
import threading
import traceback
import uuid
from collections.abc import Callable
from concurrent.futures import wait
from typing import TypeVar

from dayfly.errors import DayflyError
from dayfly.record import formats, job_secrets, revisions
from dayfly.record.formats import AttemptRequest, Ending, Reason, Result
from dayfly.record.mailbox import Retry
from dayfly.record.run_record import CLAIM, CLOSED, END, REQUEST, RunRecord, attempt_key
from dayfly.record.store import Store
from dayfly.spec import trial
from dayfly.spec.model import JobSpec
from dayfly.trainer.agent.bench.measure import BenchRecorder
from dayfly.trainer.agent.budget import Budget
from dayfly.trainer.agent.health import gpu_load
from dayfly.trainer.agent.health.check import HealthCheck
from dayfly.trainer.agent.hold import REASONS, Hold
from dayfly.trainer.agent.inbox import Inbox
from dayfly.trainer.agent.job import environment, inputs
from dayfly.trainer.agent.job.environment import Command
from dayfly.trainer.agent.job.idle_limit import keep_watching
from dayfly.trainer.agent.job.run_command import run_command
from dayfly.trainer.agent.job.stall_limit import StallWatch
from dayfly.trainer.agent.job.workdir import Workdir
from dayfly.trainer.agent.machine import Machine
from dayfly.trainer.agent.nodes import LOOPBACK, Peers, Rendezvous
from dayfly.trainer.agent.notifier import Notifier
from dayfly.trainer.agent.outputs import check_adapter, kept_volume
from dayfly.trainer.agent.retries import Retries
from dayfly.trainer.agent.saver import Saver, in_background
from dayfly.trainer.agent.snapshots.manager import Snapshots
from dayfly.trainer.agent.snapshots.schedule import Schedule
from dayfly.trainer.agent.stops import RECLAIMED, REPLACED, Stop, Stops
from dayfly.trainer.agent.telemetry.journal import Journal

_ROUNDS_PER_RETRY = 100  # more than the nodes can have used for fallbacks
T = TypeVar("T")


def main(machine: Machine, console: Callable[[str], None] = print) -> None:
    """`console` takes the messages from before the attempt has a log."""
    settings = machine.settings()
    record = RunRecord(Store(settings.storage, settings.access), settings.run_id)
    token, retries = uuid.uuid4().hex.encode(), Retries(machine, console)
    request = retries.until_done(lambda: _claim(record, settings.attempt_id, settings.node, token))
    if request is None:
        console("dayfly: this attempt has already run or is closed")
        return
    Attempt(record, request.nodes[settings.node], machine, request.offer.nodes, retries).run()


def _claim(record: RunRecord, attempt_id: int, node: int, token: bytes) -> AttemptRequest | None:
    request = record.read(attempt_key(attempt_id, REQUEST), AttemptRequest)
    if request is None or record.has(CLOSED) or record.has(attempt_key(attempt_id, END)):
        return None
    return request if record.store.claim(record.key(attempt_key(attempt_id, CLAIM, node)), token) else None


class Attempt:
    """An attempt as one machine sees it. `request` is this node's part of the attempt's request."""

    def __init__(
        self, record: RunRecord, request: AttemptRequest, machine: Machine, nodes: int, retries: Retries
    ) -> None:
        self.record, self.request, self.machine, self.nodes = record, request, machine, nodes
        self._console_retries = retries
        self.stops = Stops(record, request, machine, retries.until_done(record.clock_offset))
        self.journal = Journal(record, request.attempt_id, machine, self.stops.now, request.node)
        self.snapshots = Snapshots(record, machine, self.journal)
        self.saver = Saver(self.stops, self.snapshots, nodes)
        self.stall = StallWatch(self.stops, self.journal)
        self.notifier = Notifier(self.stops, self.journal)
        self.workdir = Workdir(machine, self.journal)
        self.inbox = Inbox(self.stops, self.journal, lambda: self.snapshots.is_resumed)
        self.hold = Hold(self.inbox, self.workdir, self.notifier)
        self.peers: Peers | None = None
        self.bench: BenchRecorder | None = None
        self._worked = threading.Event()
        self._is_concluded = False
        self._done_steps: set[str] = set()
        self._hidden: list[str] = []
        self._retry: Retry | None = None

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: self.stops.notice(RECLAIMED))
        done = threading.Event()
        stops, journal = self.stops, self.journal
        for watch in (journal.keep_sending, stops.keep_reading_record, stops.keep_asking_provider):
            threading.Thread(target=watch, args=(done,), daemon=True).start()
        stops.read_record()
        try:
            journal.hide(())
            if self.nodes > 1:
                self._join(done)
            recovers = self.request.recovers
            result = self._work(done) if recovers is None else self._recover(recovers)
        except Exception as error:
            journal.say(str(error) if isinstance(error, DayflyError | OSError) else traceback.format_exc())
            result = self._result("failed", "setup_failed", None, str(error))
        self._worked.set()
        self.inbox.close()
        journal.timesheet.end()
        if self.bench:
            self.bench.finish()
        result = self.saver.save(
            self.peers.conclude(result) if self.peers and not self._is_concluded else result
        )
        self.machine.set_unsaved(False)
        self.notifier.ended(result)
        self.machine.remove_links()  # only after the upload, since an output's path may go through a link
        done.set()

    def _join(self, done: threading.Event) -> None:
        address = self.machine.guest_output("private_address")
        self.peers = Peers(self.stops, self.journal, self.nodes, address or LOOPBACK)
        threading.Thread(target=self.peers.keep_syncing, args=(done,), daemon=True).start()
        if not address:
            raise DayflyError("the machine could not learn its private address")
        self.snapshots.peers = self.peers

    def _work(self, done: threading.Event) -> Result:
        settings, run = self.machine.settings(), self._console_retries.until_done(lambda: self.record.run)
        self.workdir.revisions = self.snapshots.retries.through_outage(lambda: revisions.read(self.record))
        self.snapshots.revisions = self.workdir.revisions
        for revision in self.workdir.revisions:
            run = self.record.run = revision.applied_to(run)
        self.stops.limit_keys = {name: trial.limit_key(run.spec, name) for name in self.stops.limit_keys}
        self._hide_secrets()
        self.notifier.prepare()
        if self.request.budget_usd is not None:
            budget = self.snapshots.budget = Budget(run, self.stops, self.journal)
            threading.Thread(target=budget.keep_checking, args=(done,), daemon=True).start()
        installs_torch = not (run.spec.image or environment.has_packages(settings.reuse_packages))
        offer = self.request.offer
        health = HealthCheck(self.machine, run.spec, offer, installs_torch, self.journal.say)
        problem = self._unless_stopped(lambda: self._check_and_stage(health))
        if stop := self.stops.current():
            return self._stopped(stop, None)
        if problem:
            return self._result("failed", "gpu_unhealthy", None, problem)
        rendezvous = self.peers.meet() if self.peers else None
        while True:
            result = self._run_steps(health, rendezvous)
            if not (run.spec.limits.hold and result.reason in REASONS):
                return result
            if self.peers and not self._is_concluded:
                result, self._is_concluded = self.peers.conclude(result), True
            if result.reason not in REASONS or not (asked := self._hold(result)):
                return result
            self._revise(*asked)

    def _hold(self, result: Result) -> tuple[int, Retry] | None:
        hold = self.hold
        self._worked.set()
        if not self.saver.save_for_hold(hold.prepare, hold.stop):
            return None
        if self.peers:
            self.peers.begin_round(_ROUNDS_PER_RETRY * (len(self.workdir.revisions) + 1))
        self.journal.read_metrics()
        held = hold.announce(result)
        with contextlib.suppress(DayflyError):  # a command that sees the hold has then seen why
            self.journal.send_logs()
        asked = hold.wait(held, self.peers)
        self.journal.timesheet.waited()
        return asked

    def _revise(self, number: int, retry: Retry) -> None:
        revision, retries = retry.revision, self.snapshots.retries
        self._retry, self._worked, self._is_concluded = retry, threading.Event(), False
        self.journal.holds_files = False
        self.machine.set_unsaved(False)
        self.record.run = revision.applied_to(self.record.run)
        self._hide_secrets()
        if not self.request.node:  # for later attempts, and for `resume`
            retries.through_outage(lambda: self.record.write(revisions.name(revision.number), revision))
        retries.through_outage(lambda: self.inbox.answer(number))
        self.journal.say(f"retry {revision.number}")
        self.snapshots.before_retry(revision, retry.is_fresh)
        if retry.is_fresh:
            self.journal.forget_metrics()
        has_failed_setup = self.record.run.spec.setup and "setup" not in self._done_steps
        if retry.runs_setup or retry.is_fresh or has_failed_setup:
            self.journal.phase = "setup"
            self._done_steps.discard("setup")
            self.workdir.unpack()  # `setup` expects the workdir as on a new machine
        self.workdir.revise(revision)

    def _hide_secrets(self) -> None:
        self._hidden += self._decrypted(job_secrets.to_redact)  # with those that a retry has replaced
        self.journal.hide(self._hidden)

    def _run_steps(self, health: HealthCheck, rendezvous: Rendezvous | None) -> Result:
        """Runs the steps that have not yet succeeded on this machine, and then the job."""
        run, settings, offer = self.record.run, self.machine.settings(), self.request.offer
        secrets = self._decrypted(job_secrets.decrypt)
        self.snapshots.secrets = list(secrets.values())
        job_env = environment.variables(run, self.request, self.machine, secrets, rendezvous)
        job_env = health.variables | job_env
        if run.spec.recipe:
            job_env["DAYFLY_STOP_TIME"] = str(self.stops.work_ends_by_own_clock())
        *setup, job = environment.commands(run, self.machine, job_env, settings.reuse_packages, offer)
        self.inbox.serve(job)
        self.stall.start(run.spec.limits.stall, health.chosen, self.peers, self._worked)
        if run.spec.bench.kind:
            self.bench = BenchRecorder(self.stops, self.journal, run.spec)
        for command in (one for one in setup if one.name not in self._done_steps):
            self.journal.phase = "setup"
            if self.bench and command.name == environment.PROBE:  # if it fails, only a figure is missing
                self.bench.probe(functools.partial(self._execute, command))
            elif failure := self._failure(command, *self._execute(command), "setup_failed"):
                return failure
            self._done_steps.add(command.name)
        return self._run_job(job, run.spec, health)

    def _run_job(self, job: Command, spec: JobSpec, health: HealthCheck) -> Result:
        """Runs the job. If it fails on what was restored, runs it again from an older snapshot."""
        snapshots, first = self.snapshots, None
        snapshotter = snapshots.after_setup()
        if self._retry:
            job.accept_existing_folders()
            if kept := [path.partition("/")[2] for path in snapshots.restorer.displaced]:
                names = ", ".join(kept[:5])
                self.journal.say(
                    f"what the job did to {names} stays, in place of a new copy; --fresh discards it"
                )
        while True:
            self._is_concluded = False
            if self.peers:
                self.peers.start_together("a retry" if self._retry else snapshots.start.description)
            if stop := self.stops.current():
                snapshots.snapshotter = None
                return self._stopped(stop, None)
            if first is None:
                self._begin_job(spec, health.chosen)
            snapshotter.begin(lambda: self.stops.notice(REPLACED))
            code, stop = self._execute(job, snapshotter.schedule)
            snapshotter.end(code or 0, has_succeeded=code == 0 and not stop)
            result = self._failure(job, code, stop, "job_failed") or self._verdict(spec)
            if self.peers:
                result, self._is_concluded = self.peers.conclude(result), True
            first = first or result
            # Our own code saves atomically, so a half-written checkpoint cannot be why it failed.
            # After a retry the likely cause is the new code, and its user is waiting to hear of it.
            has_failed = result.reason == "job_failed" and not (spec.runs_our_code or self._retry)
            if not snapshots.would_fall_back(has_failed):
                return result
            failed_on = snapshots.start.description
            runs_again = self._unless_stopped(lambda: snapshots.fetch_fallback(self.stops.current))
            if stop := self.stops.current():
                return self._stopped(stop, code)
            snapshotter = snapshots.after_fallback(bool(runs_again))
            if not runs_again:
                return first
            if snapshots.start.mkdir_is_lenient:
                job.accept_existing_folders()
            self.journal.say(f"{result.detail} on {failed_on}; falling back to {snapshots.start.description}")

    def _execute(self, command: Command, schedule: Schedule | None = None) -> tuple[int | None, Stop | None]:
        return run_command(command, self.snapshots.is_resumed, self.journal, self.stall, schedule)

    def _failure(
        self, command: Command, code: int | None, stop: Stop | None, reason: Reason
    ) -> Result | None:
        if stop:
            return self._stopped(stop, code)
        if not code:
            return None
        hint = " (killed, perhaps for lack of memory)" if code == 128 + signal.SIGKILL else ""
        return self._result("failed", reason, code, f"{command.name} exited with code {code}{hint}")

    def _verdict(self, spec: JobSpec) -> Result:
        if spec.recipe and not self.request.node:
            passed, verdict = check_adapter.check(self.machine.output, spec.recipe)
            if not passed:
                return self._result("failed", "job_failed", 0, verdict)
            self.journal.say(verdict)
        return self._result("succeeded", None, 0, None)

    def _unless_stopped(self, action: Callable[[], T]) -> T | None:
        task = in_background(action)
        while not wait([task], 0.05).done:
            if self.stops.current():
                return None
        return task.result()

    def _check_and_stage(self, health: HealthCheck) -> str | None:
        """Stages the job's files. If the machine is unhealthy, stages nothing and returns the reason."""
        problem = health.disk_problem(self.record) or health.gpu_problem()
        if not (problem or self.stops.current()):
            inputs.stage(self.record, self.machine, self.journal, self.workdir)
            self.snapshots.stage()
        return problem

    def _begin_job(self, spec: JobSpec, chosen: frozenset[str]) -> None:
        self.journal.phase, idle_limit = "running", spec.limits.idle
        self.machine.set_unsaved(True)
        self.journal.holds_files = True
        timesheet, gpus = self.journal.timesheet, len(chosen) or self.request.offer.gpu_count
        timesheet.begin()

        def read() -> list[float | None]:
            timesheet.history.take(loads := gpu_load.loads(self.machine, chosen))
            return [load.percent for load in loads]

        if idle_limit or gpus:
            notice, say = self.stops.notice, self.journal.say
            watch = (idle_limit, gpus, read, notice, say, self._worked, self.machine.clock, timesheet.sampled)
            threading.Thread(target=keep_watching, args=watch, daemon=True).start()
        if cutoff := trial.cutoff(spec):
            self.stops.end_trial_after(cutoff)
        if self.bench:
            self.bench.begin(chosen)

    def _decrypted(self, read: Callable[[RunRecord, str], T]) -> T:
        key = self.machine.settings().secrets_key
        return self.snapshots.retries.through_outage(lambda: read(self.record, key))

    def _recover(self, attempt_id: int) -> Result:
        self.journal.phase = "saving"
        node = self.request.recovers_node
        task = in_background(lambda: kept_volume.recover(attempt_id, node, self.machine, self.journal))
        while not wait([task], 0.05).done:
            if stop := self.stops.current():
                return self._stopped(stop, None)
        task.result()
        return self._result("succeeded", None, None, None)

    def _stopped(self, stop: Stop, code: int | None) -> Result:
        return self._result(stop.status, stop.reason, code, None if stop.status == "cancelled" else stop.why)

    def _result(self, status: Ending, reason: Reason | None, code: int | None, detail: str | None) -> Result:
        detail = detail and self.journal.redactor.text(detail)
        return Result(status=status, reason=reason, exit_code=code, detail=detail, finished_at=formats.now())
