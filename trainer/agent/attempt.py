"""One attempt, top to bottom: claim, check, stage, set up, run, save. The bootstrap then ends the bill."""

import contextlib
import functools
import signal
import threading
import time
import traceback
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from dayfly.errors import DayflyError
from dayfly.record import formats, sealed
from dayfly.record.formats import Ending, Intent, Reason, Result
from dayfly.record.redact import Redactor
from dayfly.record.run_record import CLAIM, CLOSED, END, INTENT, RunRecord, in_slot
from dayfly.record.snapshots.trees import Entry
from dayfly.record.store import Store
from dayfly.spec import trial
from dayfly.spec.model import JobSpec
from dayfly.trainer.agent import adapter, environment, idle, recovery, staging
from dayfly.trainer.agent.bench.measuring import Measuring
from dayfly.trainer.agent.environment import Step
from dayfly.trainer.agent.health import sampling
from dayfly.trainer.agent.health.checkup import Checkup
from dayfly.trainer.agent.journal import Journal
from dayfly.trainer.agent.network import LOOPBACK
from dayfly.trainer.agent.peers import Peers
from dayfly.trainer.agent.retries import persistently
from dayfly.trainer.agent.saving import Saver
from dayfly.trainer.agent.snapshots.observer import Observer
from dayfly.trainer.agent.snapshots.snapshots import Snapshots
from dayfly.trainer.agent.step import run_step
from dayfly.trainer.agent.stops import RECLAIMED, REPLACED, Stop, Stops
from dayfly.trainer.agent.volume import Volume

PATIENCE_SECONDS = 120  # with a failing store, before the volume is kept instead
_LISTING_SECONDS = 120
_KEEP_SECONDS = 3  # before the deadline, to mark the volume
T = TypeVar("T")


def main(volume: Volume) -> None:
    settings = volume.settings()
    record = RunRecord(Store(settings.storage, settings.access), settings.run_id)
    token = uuid.uuid4().hex.encode()
    intent = persistently(lambda: _claim(record, settings.slot, settings.node, token))
    if intent is None:
        print("dayfly: this attempt has already run or is closed")
        return
    Attempt(record, intent.nodes[settings.node], volume, intent.offer.nodes).run()


def _claim(record: RunRecord, slot: int, node: int, token: bytes) -> Intent | None:
    intent = record.read(in_slot(slot, INTENT), Intent)
    if intent is None or record.has(CLOSED) or record.has(in_slot(slot, END)):
        return None
    return intent if record.store.claim(record.key(in_slot(slot, CLAIM, node)), token) else None


class Attempt:
    """On one machine. `intent` is this node's own."""

    def __init__(self, record: RunRecord, intent: Intent, volume: Volume, nodes: int = 1) -> None:
        self.record, self.intent, self.volume, self.nodes = record, intent, volume, nodes
        self.stops = Stops(record, intent, volume, persistently(record.clock_offset))
        self.journal = Journal(record, intent.slot, volume, self.stops.now, intent.node)
        self.snapshots = Snapshots(record, volume, self.journal)
        self.peers: Peers | None = None
        self.bench: Measuring | None = None
        self._worked = threading.Event()
        self._is_concluded = False

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: self.stops.notice(RECLAIMED))
        done = threading.Event()
        for watch in (
            self.journal.keep_sending,
            self.stops.keep_reading_record,
            self.stops.keep_asking_provider,
        ):
            threading.Thread(target=watch, args=(done,), daemon=True).start()
        self.stops.read_record()
        try:
            access = self.record.store.access
            self.journal.redactor = Redactor(access[part] for part in ("secret", "token") if access.get(part))
            if self.nodes > 1:
                self._join(done)
            result = self._work() if self.intent.recovers is None else self._recover(self.intent.recovers)
        except Exception as error:
            self.journal.say(
                str(error) if isinstance(error, DayflyError | OSError) else traceback.format_exc()
            )
            result = self._result("failed", "setup_failed", None, str(error))
        self._worked.set()
        self.journal.timesheet.end()
        if self.bench:
            self.bench.finish()
        self._save(self.peers.conclude(result) if self.peers and not self._is_concluded else result)
        self.volume.mark_unsaved(False)
        self.volume.remove_links()  # only now, since an output may lead through one
        done.set()

    def _join(self, done: threading.Event) -> None:
        address = self.volume.ask_guest("private_address")
        self.peers = Peers(
            self.record, self.intent, self.nodes, address or LOOPBACK, self.stops, self.journal
        )
        threading.Thread(target=self.peers.keep_in_touch, args=(done,), daemon=True).start()
        if not address:
            raise DayflyError("the machine could not learn its private address")
        self.snapshots.peers = self.peers

    def _work(self) -> Result:
        settings, run = self.volume.settings(), persistently(lambda: self.record.run)
        self.stops.limit_keys = {name: trial.limit_key(run.spec, name) for name in self.stops.limit_keys}
        self.journal.redactor = Redactor(self._unsealed(sealed.hidden))
        installs_torch = not (run.spec.image or environment.has_packages(settings.reuse_packages))
        checkup = Checkup(run.spec, self.intent.offer, installs_torch, self.journal.say)
        problem = self._unless_stopped(lambda: self._check_and_stage(checkup))
        if stop := self.stops.current():
            return self._stopped(stop, None)
        if problem:
            return self._result("failed", "gpu_unhealthy", None, problem)
        secrets = self._unsealed(sealed.unseal)
        self.snapshots.secrets = list(secrets.values())
        meeting = self.peers.meet() if self.peers else None
        job_env = environment.variables(run, self.intent, self.volume, secrets, meeting)
        *setup, job = environment.steps(run, self.volume, job_env, settings.reuse_packages, self.intent.offer)
        if run.spec.bench.kind:
            self.bench = Measuring(self.record, self.intent, self.volume, self.journal, self.stops, run.spec)
        for step in setup:
            self.journal.phase = "setup"
            if self.bench and step.name == environment.PROBE:  # whose failure leaves only a figure missing
                self.bench.probe(functools.partial(self._execute, step))
            elif failure := self._failure(step, *self._execute(step), "setup_failed"):
                return failure
        return self._run_job(job, run.spec, checkup)

    def _run_job(self, job: Step, spec: JobSpec, checkup: Checkup) -> Result:
        """Again from an older snapshot, for as long as it fails on what was restored."""
        snapshots, first = self.snapshots, None
        taker = snapshots.after_setup()
        while True:
            self._is_concluded = False
            if self.peers:
                self.peers.start_together(snapshots.start.words)
            if stop := self.stops.current():
                snapshots.taker = None
                return self._stopped(stop, None)
            if first is None:
                self._begin_job(spec, checkup.chosen)
            taker.begin(lambda: self.stops.notice(REPLACED))
            code, stop = self._execute(job, taker.observer)
            taker.end(code or 0, has_succeeded=code == 0 and not stop)
            result = self._failure(job, code, stop, "job_failed") or self._verdict(spec)
            if self.peers:
                result, self._is_concluded = self.peers.conclude(result), True
            first = first or result
            # Our own code saves by a rename, so its failures have other causes.
            has_failed = result.reason == "job_failed" and not spec.runs_our_code
            if not snapshots.would_fall_back(has_failed):
                return result
            failed_on = snapshots.start.words
            runs_again = self._unless_stopped(lambda: snapshots.fetch_fallback(self.stops.current))
            if stop := self.stops.current():
                return self._stopped(stop, code)
            taker = snapshots.after_fallback(bool(runs_again))
            if not runs_again:
                return first
            if snapshots.start.is_lenient:
                job.accept_existing_folders()
            self.journal.say(f"{result.detail} on {failed_on}; falling back to {snapshots.start.words}")

    def _execute(self, step: Step, observer: Observer | None = None) -> tuple[int | None, Stop | None]:
        variables = step.variables(self.snapshots.is_resumed)
        return run_step(step.command, variables, self.volume.work, self.journal, self.stops, observer)

    def _failure(self, step: Step, code: int | None, stop: Stop | None, reason: Reason) -> Result | None:
        if stop:
            return self._stopped(stop, code)
        hint = " (killed, perhaps for lack of memory)" if code == 128 + signal.SIGKILL else ""
        return (
            self._result("failed", reason, code, f"{step.name} exited with code {code}{hint}")
            if code
            else None
        )

    def _verdict(self, spec: JobSpec) -> Result:
        if spec.recipe and not self.intent.node:
            passed, verdict = adapter.check(self.volume.output, spec.recipe)
            if not passed:
                return self._result("failed", "job_failed", 0, verdict)
            self.journal.say(verdict)
        return self._result("succeeded", None, 0, None)

    def _unless_stopped(self, action: Callable[[], T]) -> T | None:
        task = _in_background(action)
        while not wait([task], 0.05).done:
            if self.stops.current():
                return None
        return task.result()

    def _check_and_stage(self, checkup: Checkup) -> str | None:
        """What is wrong with the machine, if anything. Nothing is then staged."""
        problem = checkup.disk_problem(self.record, self.volume) or checkup.gpu_problem()
        if not (problem or self.stops.current()):
            staging.stage(self.record, self.volume, self.journal)
            self.snapshots.stage()
        return problem

    def _begin_job(self, spec: JobSpec, chosen: frozenset[str]) -> None:
        self.journal.phase, idle_limit = "running", spec.limits.idle
        self.volume.mark_unsaved(True)
        self.journal.holds_files = True
        timesheet, gpus = self.journal.timesheet, len(chosen) or self.intent.offer.gpu_count
        timesheet.begin()

        def read() -> list[float | None]:
            timesheet.chart.take(loads := sampling.loads(chosen))
            return [load.percent for load in loads]

        if idle_limit or gpus:
            notice, say = self.stops.notice, self.journal.say
            watch = (idle_limit, gpus, read, notice, say, self._worked, timesheet.sampled)
            threading.Thread(target=idle.keep_watching, args=watch, daemon=True).start()
        if cutoff := trial.cutoff(spec):
            self.stops.end_trial_after(cutoff)
        if self.bench:
            self.bench.begin(chosen)

    def _unsealed(self, read: Callable[[RunRecord, str], T]) -> T:
        return staging.patiently(lambda: read(self.record, self.volume.settings().secrets_key), self.journal)

    def _recover(self, slot: int) -> Result:
        self.journal.phase = "saving"
        node = self.intent.recovers_node
        task = _in_background(lambda: recovery.recover(self.record, slot, node, self.volume, self.journal))
        while not wait([task], 0.05).done:
            if stop := self.stops.current():
                return self._stopped(stop, None)
        task.result()
        return self._result("succeeded", None, None, None)

    def _save(self, result: Result) -> None:
        self.journal.phase = "saving"
        record, intent = self.record, self.intent
        retries, taker = self.snapshots.retries, self.snapshots.taker
        saver = Saver(record, intent.slot, retries, self.journal, self.volume.root, intent.node, self.nodes)
        doubt = taker.observer.end_doubt if taker else None
        began = time.monotonic()
        can_keep = self.intent.recovers is None and self.volume.can_be_kept()
        if can_keep:
            self.journal.read_metrics()
            result = result.model_copy(
                update={"metrics": self.journal.metrics, "sent_bytes": self.journal.sent_bytes}
            )
            recovery.note_ending(record, intent, self.volume, result, doubt)

        def finishes(action: Callable[[], object]) -> bool:
            task = _in_background(action)
            while not wait([task], 0.2).done:
                failing_for = time.monotonic() - max(saver.retries.failing_since or time.monotonic(), began)
                if self.stops.seconds_left() < _KEEP_SECONDS or (can_keep and failing_for > PATIENCE_SECONDS):
                    return False
            if error := task.exception():
                saver.unreadable.append(repr(error))
            return error is None

        stored = finishes(lambda: self._store_files(saver, result))
        if stored and not saver.unreadable and finishes(lambda: saver.commit(result)):
            return
        if can_keep:
            while not self.volume.guest("keep_volume"):
                time.sleep(1)
            patience = min(_LISTING_SECONDS, max(self.stops.seconds_left() - 2, 0.5))
            listing = _in_background(
                lambda: recovery.list_unsaved(record, intent, self.volume, result, doubt)
            )
            wait([listing], patience)
        why = saver.unreadable[0] if saver.unreadable else "the store failed, or time ran out"
        failure = self._result(
            "failed", "upload_failed", result.exit_code, f"not all outputs were stored: {why}"
        ).model_copy(update={"keep_volume": can_keep})
        wait([_in_background(lambda: saver.commit(failure))], 10)

    def _store_files(self, saver: Saver, result: Result) -> None:
        snapshots, taker = self.snapshots, self.snapshots.taker

        def snapshot(names: dict[str, str]) -> list[Entry]:
            if taker is None:
                return []
            goes_on, was_stopped = result.status == "succeeded", self.stops.current() is not None
            taker.flush(names, goes_on=goes_on, failed=snapshots.has_failed, aloud=was_stopped)
            return taker.stored_as_artifacts()

        if taker:
            saver.is_foreign = taker.observer.changes.is_foreign
            snapshots.restorer.put_back_outputs(snapshots.retries.until_done)
        if taker and taker.observer.torn:
            snapshot({})
            with contextlib.suppress(DayflyError):  # they are then delivered as they are
                taker.undo_torn_files()
        saver.store_outputs(self.volume.output, snapshot)
        saver.tree = taker.addressable() if taker and result.status != "interrupted" else None

    def _stopped(self, stop: Stop, code: int | None) -> Result:
        return self._result(stop.status, stop.reason, code, None if stop.status == "cancelled" else stop.why)

    def _result(self, status: Ending, reason: Reason | None, code: int | None, detail: str | None) -> Result:
        detail = detail and self.journal.redactor.text(detail)
        return Result(status=status, reason=reason, exit_code=code, detail=detail, finished_at=formats.now())


def _in_background(action: Callable[[], T]) -> Future[T]:
    """On a thread that may be abandoned, unlike an executor's."""
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(action())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future
