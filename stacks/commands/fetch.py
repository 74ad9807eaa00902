"""`fetch --follow`: keeps a folder current until the run ends."""

import hashlib
import os
from pathlib import Path

from dayfly.errors import RecordError, StoreError
from dayfly.home import home
from dayfly.plan.receipt import current_receipt
from dayfly.record import artifacts
from dayfly.record.formats import FINAL
from dayfly.record.mirror import Mirror
from dayfly.record.run_record import RUN, RunRecord
from dayfly.record.selection import Selection
from dayfly.record.snapshots import index
from dayfly.record.snapshots.trees import Entry
from dayfly.stacks.attempts.follow import OUTAGE_LIMIT
from dayfly.stacks.reporter import Clock, Reporter

_LAST_TRIES = 3  # for a damaged file, once the run has ended and no later snapshot can mend it


class FileFollower:
    def __init__(
        self,
        record: RunRecord,
        folder: Path,
        only: Selection,
        checkpoints: bool,
        overwrite: bool,
        reporter: Reporter,
    ) -> None:
        self.record, self.only, self.checkpoints, self.reporter = record, only, checkpoints, reporter
        name = hashlib.sha256(os.fsencode(f"{record.url}\0{folder.absolute()}")).hexdigest()[:32]
        ledger = home() / "fetched" / f"{name}.json"
        self.mirror = Mirror(record, folder, reporter.moved, overwrite, ledger=ledger)
        self._listed: tuple[object, list[Entry]] = None, []
        self._noted: set[str] = set()

    def follow(self, clock: Clock) -> None:
        pause = 0.5 if self.record.store.location.scheme == "file" else 3
        failures = 0  # counted, not timed, so that a laptop's sleep does not use up the limit
        while True:
            has_ended = False
            try:
                status = current_receipt(self.record, clock.now(), brief=True).status
                has_ended = status in FINAL
                self._update(has_ended)
                if has_ended:
                    return
                if not self.record.has(RUN):
                    raise StoreError(f"cannot find {self.record.url}", "The run may have been removed.")
                if status == "interrupted":
                    self._note_once(
                        f"the run has no machine; `dayfly watch {self.record.run_id}` gets it one"
                    )
                failures = 0
            except (StoreError, RecordError) as error:
                failures += 1
                is_damage = has_ended and not isinstance(error, StoreError)
                if failures >= (_LAST_TRIES if is_damage else OUTAGE_LIMIT.total_seconds() / pause):
                    raise
                if failures == 2:  # one failure is usual: the job has just pruned that snapshot
                    self.reporter.note(f"{error.what}; trying again")
            clock.sleep(pause)

    def _update(self, has_ended: bool) -> None:
        known = set(self.mirror.current)
        try:
            self.mirror.update(self._entries(has_ended))
        finally:
            for path in sorted(self.mirror.backups):
                self._note_once(f"a file that differed is kept as {path}")
            if new := sorted(self.mirror.current.keys() - known):
                more = f" and {len(new) - 1} more" if len(new) > 1 else ""
                self.reporter.note(f"fetched {new[0]}{more}")

    def _entries(self, has_ended: bool) -> list[Entry]:
        record, kept, state = self.record, index.read(self.record), self.record.state()
        if not has_ended:  # the newest, even if it may hold half a save: a copy must not go back in time
            kept = kept.model_copy(update={"snapshots": kept.snapshots[-1:]})
        version = kept, [attempt.result for attempt in state.attempts], has_ended
        if version != self._listed[0]:
            if self.checkpoints:
                found = artifacts.checkpoints_of(record, kept.best_first[0]) if kept.snapshots else []
            else:
                found = artifacts.delivered(record, state, kept, bool(self.only.patterns))
            self._listed = version, self.only.of(found)
            for pattern in self.only.unmatched if found and not has_ended else ():
                self._note_once(f"no file matches `{pattern}` yet", f". {self.only.hint}")
        return self._listed[1]

    def _note_once(self, text: str, detail: str = "") -> None:
        if text not in self._noted:
            self._noted.add(text)
            self.reporter.note(text + detail)
