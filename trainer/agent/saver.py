"""Stores what the job has made, or keeps the volume if it cannot."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from dayfly.errors import DayflyError
from dayfly.record import formats
from dayfly.record.formats import Result
from dayfly.record.snapshots.trees import Entry
from dayfly.trainer.agent.outputs import kept_volume
from dayfly.trainer.agent.outputs.upload import Uploader
from dayfly.trainer.agent.outputs.volume_hold import VolumeHold
from dayfly.trainer.agent.snapshots.manager import Snapshots
from dayfly.trainer.agent.stops import Stops

_KEEP_SECONDS = 3  # reserved before the deadline, to tag the volume as kept
T = TypeVar("T")


class Saver:
    def __init__(self, stops: Stops, snapshots: Snapshots, nodes: int) -> None:
        self.stops, self.snapshots, self.journal, self.nodes = stops, snapshots, snapshots.journal, nodes
        self.record, self.request, self.machine = stops.record, stops.request, stops.machine

    def save(self, result: Result) -> Result:
        """Returns the result that stands, which is a failure if the outputs could not be stored."""
        self.journal.can_resume = result.status == "interrupted" or not self.journal.holds_files
        self.journal.phase = "saving"
        record, request, machine = self.record, self.request, self.machine
        retries, snapshotter = self.snapshots.retries, self.snapshots.snapshotter
        uploader = Uploader(self.journal, retries, machine.root, request.attempt_id, request.node, self.nodes)
        doubt = snapshotter.schedule.end_doubt if snapshotter else None
        clock, timeouts = machine.clock, machine.timeouts
        began = clock.monotonic()
        can_keep = request.recovers is None and machine.can_be_kept()
        hold = VolumeHold(machine)
        if can_keep and not self.journal.can_resume:
            hold.start()
            if request.offer.market == "spot":  # a reclaim may cut the power, so the files go before the note
                machine.run_guest("timeout 20 sync -f .")
        if can_keep:
            self.journal.read_metrics()
            totals = {"metrics": self.journal.metrics, "sent_bytes": self.journal.sent_bytes}
            totals["fetched_bytes"] = self.journal.fetched_bytes
            result = result.model_copy(update=totals)
            manifest = kept_volume.note_ending(record, request, machine, result, doubt)

        def finishes(action: Callable[[], object]) -> bool:
            task = in_background(action)
            while not wait([task], 0.2).done:
                if self.stops.seconds_left() < _KEEP_SECONDS or (can_keep and self._has_timed_out(began)):
                    return False
            if error := task.exception():
                uploader.unreadable.append(repr(error))
            return error is None

        too_dear = self.snapshots.budget.begin_saving() if self.snapshots.budget else None
        stored = not too_dear and finishes(lambda: self._store_files(uploader, result))
        if stored and not uploader.unreadable and finishes(lambda: uploader.commit(result)):
            hold.release()
            return result
        if can_keep:
            while not machine.run_guest("keep_volume"):
                clock.sleep(1)
            timeout = min(timeouts.list_unsaved, max(self.stops.seconds_left() - 2, 0.5))
            wait([in_background(lambda: kept_volume.list_unsaved(record, machine, manifest))], timeout)
        why = uploader.unreadable[0] if uploader.unreadable else "the store failed, or time ran out"
        detail = f"not all outputs were stored: {too_dear or why}"
        failure = Result(
            status="failed",
            reason="upload_failed",
            exit_code=result.exit_code,
            detail=self.journal.redactor.text(detail),
            finished_at=formats.now(),
            keep_volume=can_keep,
        )
        wait([in_background(lambda: uploader.commit(failure))], 10)
        return failure

    def save_for_hold(self, then: Callable[[], object], is_stopped: Callable[[], object]) -> bool:
        """Takes a snapshot, since the machine may be lost as it waits. If it cannot, there is no hold."""
        snapshots, began = self.snapshots, self.machine.clock.monotonic()
        if is_stopped() or (snapshots.budget and not snapshots.budget.can_send_snapshot()):
            return False

        def store() -> None:
            snapshots.store_for_hold()
            snapshots.retries.until_done(then)

        task = in_background(store)
        while not wait([task], 0.05).done:
            if is_stopped() or self._has_timed_out(began):
                return False
        return task.exception() is None

    def _has_timed_out(self, began: float) -> bool:
        now, failing_since = self.machine.clock.monotonic(), self.snapshots.retries.failing_since
        return now - max(failing_since or now, began) > self.machine.timeouts.failing_upload

    def _store_files(self, uploader: Uploader, result: Result) -> None:
        snapshots, snapshotter = self.snapshots, self.snapshots.snapshotter

        def snapshot(names: dict[str, str]) -> list[Entry]:
            if snapshotter is None:
                return []
            others_continue, was_stopped = result.status == "succeeded", self.stops.current() is not None
            snapshotter.flush(
                names, others_continue=others_continue, failed=snapshots.has_failed, announce=was_stopped
            )
            return snapshotter.stored_as_artifacts()

        if snapshotter:
            uploader.is_foreign = snapshotter.schedule.changes.is_foreign
            snapshots.restorer.put_back_outputs(snapshots.retries.until_done)
        if snapshotter and snapshotter.schedule.torn:
            snapshot({})
            with contextlib.suppress(DayflyError):  # if this fails, the torn files are delivered
                snapshotter.undo_torn_files()
        uploader.store_outputs(self.machine.output, snapshot)
        uploader.tree = snapshotter.addressable() if snapshotter and result.status != "interrupted" else None


def in_background(action: Callable[[], T]) -> Future[T]:
    """Runs `action` on a daemon thread, which, unlike an executor's, can be abandoned."""
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(action())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future
