"""Which snapshots a run keeps.

An attempt uploads to keys that are never used twice, and then replaces its index, which is the commit. The
index lists all that the run keeps, whichever attempt uploaded it, so only the latest attempt's index is read.
"""

from collections.abc import Sequence
from typing import Literal, TypeVar

from pydantic import AwareDatetime, Field

from dayfly.errors import RecordError, UsageError
from dayfly.record.formats import FORMAT, AttemptId, Size, SnapshotLine, Stored, Tree
from dayfly.record.run_record import END, REQUEST, RunRecord, attempt_key
from dayfly.record.snapshots.trees import Doubt

NAMES = ("snapshots.json", "snapshots.copy.json")  # so that one damaged object loses no snapshot
INHERITED = 0  # the attempt id that holds what was copied from another run
S = TypeVar("S", bound=Stored)


class Snapshot(Stored):
    number: Size
    time: AwareDatetime
    attempt_id: AttemptId
    save: Size  # counts the job's saves: snapshots between which files only grew have the same
    trees: tuple[Tree, ...]  # by node
    doubt: Doubt | None = None  # why it may hold half a save
    # `pending`: the job had saved nothing since a restore. `failed`: and then it failed.
    state: Literal["kept", "pending", "failed"] = "kept"

    @property
    def line(self) -> SnapshotLine:
        sums = {name: sum(getattr(tree, name) for tree in self.trees) for name in ("files", "bytes")}
        return SnapshotLine(number=self.number, time=self.time, doubt=self.doubt, **sums)


class Index(Stored):
    format: int = FORMAT
    snapshots: tuple[Snapshot, ...] = ()  # oldest first
    count: Size = 0  # of all that were ever committed
    notes: tuple[str, ...] = ()  # for the receipt: what was given up
    outputs: tuple[Tree, ...] = ()  # where the artifacts are listed, once `rm` has dropped the snapshots
    # They go on from another run's work, so a job that fails on them is never started with less.
    is_required: bool = Field(default=False, exclude_if=lambda is_required: not is_required)

    @property
    def saves(self) -> int:
        return max((one.save for one in self.snapshots), default=0)

    @property
    def best_first(self) -> list[Snapshot]:
        """The order in which a restore tries them: newest first, unless the newest may hold half a save.

        It then prefers a snapshot without doubt, but goes back one save at most, since some jobs raise
        a doubt with every save.
        """
        usable = list(reversed(self.snapshots))
        sound = next((one for one in usable if not one.doubt and one.save >= usable[0].save - 1), None)
        return sorted(usable, key=lambda one: one is not sound)

    def numbered(self, number: int) -> Snapshot:
        if found := next((one for one in self.snapshots if one.number == number), None):
            return found
        kept = ", ".join(str(one.number) for one in self.snapshots)
        raise UsageError(f"the run has no snapshot {number}", f"It keeps {kept or 'none'}.")

    def without_snapshots(self) -> "Index":
        outputs = next((one.trees for one in self.best_first), self.outputs)
        return self.model_copy(update={"snapshots": (), "outputs": outputs})


def retained(found: Sequence[Snapshot], keep: int) -> tuple[Snapshot, ...]:
    """The newest `keep`. Snapshots of a growing log, or with a doubt, never push out the previous save."""
    newest, *older = reversed(found)
    sound = [one for one in older if not one.doubt]
    fallback = [one for one in sound if newest.doubt or one.save < newest.save][:1]
    ranked = [newest, *fallback, *(one for one in older if one not in fallback)]
    return tuple(one for one in found if one in ranked[: max(keep, 2 if newest.doubt else 1)])


def read(record: RunRecord) -> Index:
    attempt_ids = [INHERITED, *(request.attempt_id for request in record.requests())]
    for attempt_id in reversed(attempt_ids):
        if index := read_either(record, attempt_id, NAMES, Index):
            return index
    if record.run.format == 1:
        from dayfly.record.snapshots import format_1

        return format_1.index_of(record)
    return Index()


def read_either(record: RunRecord, attempt_id: int, names: Sequence[str], model: type[S]) -> S | None:
    """The first copy that can be read. Damage raises, so that it is never taken for "no snapshots"."""
    damage = None
    for name in names:
        try:
            if found := record.read(attempt_key(attempt_id, name), model):
                return found
        except RecordError as error:
            damage = error
    if damage:
        raise damage
    return None


def commit(record: RunRecord, attempt_id: int, index: Index) -> None:
    for name in NAMES:
        record.write(attempt_key(attempt_id, name), index)


def superseded(record: RunRecord, attempt_id: int) -> bool:
    """If this is false after a commit, any successor starts from that commit or a later one."""
    return record.has(attempt_key(attempt_id, END)) or record.has(attempt_key(attempt_id + 1, REQUEST))
