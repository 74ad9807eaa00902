"""How much room a run takes in its store, and freeing what nothing names."""

import contextlib
import re
from collections.abc import Iterator

from dayfly.errors import RecordError
from dayfly.record import artifacts
from dayfly.record.formats import Sizes
from dayfly.record.run_record import RunRecord, RunState, in_slot
from dayfly.record.snapshots import index, trees
from dayfly.record.snapshots.index import INHERITED, Index

_LIST = re.compile(rf"/checkpoints/\w+/{re.escape(trees.LIST)}$")


def measure(record: RunRecord, state: RunState) -> Sizes:
    """Without the logs and the lists of files, which are small."""
    slots = [one.intent.slot for one in state.tries if one.heartbeat or one.result]
    found = dict(_snapshot_objects(record, state))
    lasting: set[str] = set()
    with contextlib.suppress(RecordError):
        lasting = _needed(record, state, index.read(record).without_snapshots()) if found else lasting
    found = {key: size for key, size in found.items() if not _LIST.search(key)}
    shared = sum(size for key, size in found.items() if key in lasting)
    return Sizes(
        checkpoints=sum(found.values()) - shared,
        artifacts=shared + bytes_under(record, *(in_slot(slot, "artifacts") for slot in slots)),
        inputs=bytes_under(record, "inputs", "code"),
    )


def bytes_under(record: RunRecord, *folders: str) -> int:
    return sum(meta["size"] for folder in folders for meta in record.store.objects(record.key(folder)))


def tidy(record: RunRecord, state: RunState) -> None:
    """For the launcher, once no machine is left: deletes what no snapshot and no artifact needs."""
    if found := dict(_snapshot_objects(record, state)):
        for key in found.keys() - _needed(record, state, index.read(record)):
            record.store.delete(key)


def _needed(record: RunRecord, state: RunState, kept: Index) -> set[str]:
    """Raises if a list of files is damaged: the objects that it named may yet be of use."""
    keys = trees.keys_of(record, artifacts.of_run(record, state, kept))
    for tree in (tree for one in kept.snapshots for tree in one.trees):
        keys |= trees.needed_by(record, tree, trees.read(record, tree))
    lists = (*kept.outputs, *artifacts.final_trees(state).values())
    return keys | {trees.list_of(tree).key(record) for tree in lists}


def _snapshot_objects(record: RunRecord, state: RunState) -> Iterator[tuple[str, int]]:
    slots = [one.intent.slot for one in state.tries if not (one.end and one.end.untouched)]
    for slot in [INHERITED, *slots] if state.run.resumed_from else slots:
        for meta in record.store.objects(record.key(in_slot(slot, "checkpoints"))):
            yield meta["path"], meta["size"]
