"""The two ends of a kept volume: leaving outputs on it, and storing them from a helper machine."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

from dayfly.errors import DayflyError
from dayfly.record import formats, unsaved
from dayfly.record.formats import Intent, Result
from dayfly.record.run_record import RECOVERED, RunRecord, in_slot
from dayfly.record.snapshots import index, trees
from dayfly.record.snapshots.ledger import Ledger
from dayfly.record.snapshots.trees import WORK, Entry
from dayfly.record.snapshots.writer import Writer
from dayfly.record.unsaved import Manifest
from dayfly.trainer.agent.journal import Journal
from dayfly.trainer.agent.retries import Retries
from dayfly.trainer.agent.saving import Saver
from dayfly.trainer.agent.snapshots import restorer
from dayfly.trainer.agent.snapshots.changes import Capture, Changes
from dayfly.trainer.agent.snapshots.moments import REST_SECONDS, Moments
from dayfly.trainer.agent.snapshots.omissions import withheld_on
from dayfly.trainer.agent.snapshots.scope import Scope
from dayfly.trainer.agent.snapshots.truncation import is_truncated
from dayfly.trainer.agent.snapshots.watcher import Watcher
from dayfly.trainer.agent.volume import Volume


def note_ending(record: RunRecord, intent: Intent, volume: Volume, result: Result, doubt: str | None) -> None:
    """Before any saving, since a machine may end at any moment of it."""
    manifest = Manifest(run=record.url, slot=intent.slot, node=intent.node, result=result, doubt=doubt)
    with contextlib.suppress(OSError):
        unsaved.write(volume.root, manifest)


def list_unsaved(
    record: RunRecord, intent: Intent, volume: Volume, result: Result, doubt: str | None
) -> None:
    """Lets a helper, or `recover --from`, prove that it has all of the outputs."""
    os.sync()  # the machine is about to lose its power
    written = []
    if capture := _all_of(record, volume.root, volume.root, {}, lambda text: None):
        capture.hold.close()
        written = [one.entry.path for one in capture.sources if trees.area_of(one.entry.path) == WORK]
    listed = unsaved.listed(volume.root, written)
    manifest = Manifest(
        run=record.url, slot=intent.slot, node=intent.node, result=result, doubt=doubt, files=listed
    )
    with contextlib.suppress(OSError):
        unsaved.write(volume.root, manifest)
    os.sync()
    record.write(in_slot(intent.slot, unsaved.NAME, intent.node), manifest)


def recover(record: RunRecord, slot: int, node: int, volume: Volume, journal: Journal) -> None:
    """Stores the outputs of the try in `slot` as that try's own. Any doubt raises, and the volume stays."""
    answer = volume.ask_guest("kept_root")
    root = Path(answer.splitlines()[-1]) if answer else None
    if root is None or not (root / "booted").exists():
        raise DayflyError("the kept volume could not be mounted, or holds no run")
    manifest = unsaved.read(root)
    listed = manifest.files if manifest else None
    if listed and (wrong := unsaved.differences(listed, unsaved.sources(root, listed))):
        raise DayflyError(f"the kept volume has changed: {'; '.join(wrong[:5])}")
    journal.say("storing the outputs on the kept volume")
    retries = Retries(journal.say)
    saver = Saver(
        record, slot, retries, journal, volume.root, node, retries.until_done(lambda: record.run).spec.nodes
    )

    def snapshot(names: dict[str, str]) -> list[Entry]:
        if not (capture := _all_of(record, root, volume.root, names, journal.say)):
            return []
        ledger = Ledger(
            record, slot, retries.until_done(lambda: index.read(record)), retries.until_done, False
        )
        writer = Writer(record, slot, retries.until_done, journal.sending)
        writer.follow(retries.until_done(lambda: ledger.newest_entries(node)))
        with contextlib.closing(capture.hold):
            saver.tree, entries = writer.store(capture.stored, capture.sources)
        ledger.replace_tree(
            node, saver.tree, manifest.doubt if manifest else _doubt_after_power_loss(root, capture)
        )
        return [entry for entry in entries if entry.is_one_object and entry.parts[0].folder == "artifacts"]

    saver.store_outputs(Volume(root).output, snapshot)
    if saver.unreadable:
        raise DayflyError(saver.unreadable[0])
    unknown = Result(
        status="failed",
        reason="machine_lost",
        detail="its machine ended before it said how the job did",
        finished_at=formats.now(),
    )
    saver.commit(manifest.result if manifest else unknown, RECOVERED)


def _all_of(
    record: RunRecord, root: Path, scratch: Path, names: dict[str, str], say: Callable[[str], None]
) -> Capture | None:
    """All that the job wrote on a volume. None if it never began."""
    if (noted := restorer.baseline_on(root)) is None:
        return None
    watcher = Watcher(Volume(root).folder, Scope(record.run.spec.outputs))
    watcher.look(whole=True)
    for path in withheld_on(root):
        watcher.seen.pop(path, None)
    moments = Moments(time.monotonic(), lambda path, seen: False)
    return Changes(watcher, scratch, say, noted).capture(moments, None, artifacts=names)


def _doubt_after_power_loss(root: Path, capture: Capture) -> str | None:
    """Nothing was seen of the job's last moments, but its newest files may be cut short."""
    entries = [source.entry for source in capture.sources]
    since = max((entry.modified_ns for entry in entries), default=0) - REST_SECONDS * 10**9
    recent = (entry for entry in entries if entry.modified_ns > since)
    folder = Volume(root).folder
    return next((f"{e.path} is cut short" for e in recent if is_truncated(folder / e.path, e.bytes)), None)
