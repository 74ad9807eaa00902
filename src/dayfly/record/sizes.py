"""Measures a run's size in its store, and deletes the objects that it no longer needs."""

import contextlib
import re
from collections.abc import Iterator

from dayfly.errors import RecordError
from dayfly.record import artifacts
from dayfly.record.exports import EXPORTS
from dayfly.record.formats import Sizes
from dayfly.record.run_record import RunRecord, RunState, attempt_key
from dayfly.record.snapshots import index, trees
from dayfly.record.snapshots.index import INHERITED, Index

_LIST = re.compile(rf"/checkpoints/\w+/{re.escape(trees.LIST)}$")


def measure(record: RunRecord, state: RunState) -> Sizes:
    """The logs and the lists of files are small, and are not counted. Exports count as artifacts."""
    attempt_ids = [one.request.attempt_id for one in state.attempts if one.heartbeat or one.result]
    found = dict(_snapshot_objects(record, state))
    of_artifacts: set[str] = set()
    with contextlib.suppress(RecordError):
        if found:
            of_artifacts = _needed(record, state, index.read(record).without_snapshots())
    found = {key: size for key, size in found.items() if not _LIST.search(key)}
    shared = sum(size for key, size in found.items() if key in of_artifacts)
    artifact_folders = (attempt_key(attempt_id, "artifacts") for attempt_id in attempt_ids)
    return Sizes(
        checkpoints=sum(found.values()) - shared,
        artifacts=shared + bytes_under(record, EXPORTS, *artifact_folders),
        inputs=bytes_under(record, "inputs", "code"),
    )


def bytes_under(record: RunRecord, *folders: str) -> int:
    return sum(meta["size"] for folder in folders for meta in record.store.objects(record.key(folder)))


def delete_unused(record: RunRecord, state: RunState) -> None:
    """For the launcher, once no machine is left: deletes what no snapshot and no artifact needs."""
    if found := dict(_snapshot_objects(record, state)):
        for key in found.keys() - _needed(record, state, index.read(record)):
            record.store.delete(key)


def _needed(record: RunRecord, state: RunState, kept: Index) -> set[str]:
    """The keys to keep. Raises if a list of files is damaged, since its objects may still be useful."""
    keys = trees.keys_of(record, artifacts.of_run(record, state, kept))
    for tree in (tree for one in kept.snapshots for tree in one.trees):
        keys |= trees.needed_by(record, tree, trees.read(record, tree))
    lists = (*kept.outputs, *artifacts.final_trees(state).values())
    return keys | {trees.list_of(tree).key(record) for tree in lists}


def _snapshot_objects(record: RunRecord, state: RunState) -> Iterator[tuple[str, int]]:
    attempt_ids = [one.request.attempt_id for one in state.attempts if not (one.end and one.end.untouched)]
    for attempt_id in [INHERITED, *attempt_ids] if state.run.resumed_from else attempt_ids:
        for meta in record.store.objects(record.key(attempt_key(attempt_id, "checkpoints"))):
            yield meta["path"], meta["size"]
