"""Commits snapshots, and only then deletes the objects that none of them needs."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from dayfly.errors import DayflyError, RecordError
from dayfly.record import artifacts, files, formats
from dayfly.record.formats import Tree
from dayfly.record.run_record import RunRecord
from dayfly.record.snapshots import index, trees
from dayfly.record.snapshots.index import Index, Snapshot
from dayfly.record.snapshots.trees import NO_FILES, Entry


class SupersededError(Exception):
    """The run has gone on without this machine."""


class Ledger:
    """One attempt's index. If `fenced`, it refuses to write once the attempt is over; a recovery is not."""

    def __init__(
        self,
        record: RunRecord,
        attempt_id: int,
        found: Index,
        retry: Callable[[Callable[[], Any]], Any] = lambda action: action(),
        fenced: bool = True,
    ) -> None:
        self.record, self.attempt_id, self.index = record, attempt_id, found
        self.retry, self.fenced = retry, fenced
        self._keys: dict[Tree, set[str] | None] = dict.fromkeys(_trees_of(found))  # None until it is read
        self._garbage: set[str] = set()

    def next(self, each: Sequence[Tree], is_save: bool, **more: object) -> Snapshot:
        numbers = {"number": self.index.count + 1, "save": max(self.index.saves + is_save, 1)}
        fields = {"time": formats.now(), "attempt_id": self.attempt_id, "trees": each} | numbers | more
        return Snapshot.model_validate(fields)

    def commit(self, snapshots: Sequence[Snapshot], notes: Iterable[str]) -> None:
        changes = {
            "snapshots": tuple(snapshots),
            "count": max([self.index.count, *(one.number for one in snapshots)]),
            "notes": tuple(dict.fromkeys(notes)),
        }
        new = self.index.model_copy(update=changes)

        def write() -> None:
            self._check_fence()
            index.commit(self.record, self.attempt_id, new)

        self.retry(write)
        self.index = new

    def collect(self, latest: Iterable[Tree] = (), known: Mapping[Tree, set[str]] = {}) -> None:
        """Deletes what only dropped trees used. Keeps the `latest` trees, on which the nodes build."""
        live = {*_trees_of(self.index), *latest}
        self._keys = {**dict.fromkeys(live), **self._keys, **known}
        with contextlib.suppress(DayflyError, SupersededError):  # it is tried again after the next commit
            for tree in self._keys.keys() - live:
                self._garbage |= self._keys_of(tree)
                del self._keys[tree]
            for tree in live if self._garbage else ():
                self._garbage -= self._keys_of(tree)
            if self._garbage:
                self._check_fence()  # a successor may be restoring from the commit before this one
                files.in_parallel(list(self._garbage), lambda key: 0, self.record.store.delete)
                self._garbage.clear()

    def newest_entries(self, node: int) -> list[Entry]:
        with contextlib.suppress(RecordError, IndexError):
            return trees.read(self.record, self.index.snapshots[-1].trees[node])
        return []

    def replace_tree(self, node: int, tree: Tree, doubt: str | None) -> None:
        """Commits what a recovery found on one node's volume."""
        state, before = self.record.state(), self.index.snapshots[-1:]
        spec, ended = state.run.spec, state.attempts[-1].nodes
        known = {n: tree for one in before for n, tree in enumerate(one.trees)}
        known |= artifacts.final_trees(state) | {node: tree}
        each = [known.get(n, NO_FILES) for n in range(spec.nodes)]
        for other, result in enumerate(one.result for one in ended):
            if other != node and not (result and result.reason != "upload_failed"):
                doubt = doubt or f"node {other} is not recovered"
        snapshot = self.next(each, not (ended and before and before[0].doubt), doubt=doubt)
        kept = index.retained((*self.index.snapshots, snapshot), spec.checkpoints.keep)
        self.commit(kept, self.index.notes)

    def _keys_of(self, tree: Tree) -> set[str]:
        keys = self._keys[tree] = self._keys[tree] or trees.needed_by(self.record, tree)
        return keys

    def _check_fence(self) -> None:
        if self.fenced and index.superseded(self.record, self.attempt_id):
            raise SupersededError


def _trees_of(found: Index) -> list[Tree]:
    return [tree for one in found.snapshots for tree in one.trees]
