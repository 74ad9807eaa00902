"""A recipe's rows, ready for the model, in files that every process of a node reads.

Memory does not grow with the dataset.
"""

import contextlib
import os
import pickle
import struct
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from dayfly.data.dataset import Dataset
from dayfly.data.rows import Row
from dayfly.data.tokens import Encoder
from dayfly.errors import UsageError
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.settings import Settings, scratch

T = TypeVar("T")
_NAMED = 5
_EXTENT = struct.Struct("qqqq")  # a row's first byte, its length, its key, and that of the row in the dataset


@dataclass
class Tally:
    rows: int = 0  # that are used
    cut: int = 0
    dropped: int = 0
    alike: int = 0  # of those dropped, the pairs that are not too long, but have the same tokens twice
    longest: int = 0  # of the rows that are over the limit, in tokens
    over_long: list[str] = field(default_factory=list)  # where the first few are
    most_tokens: int = 0  # in one sequence that is used
    most_images: int = 0  # in one row
    columns: dict[str, None] = field(default_factory=dict)  # that any prompt has
    sha256: str = ""

    def count_over_long(self, row: Row, tokens: int, is_kept: bool) -> None:
        self.longest = max(self.longest, tokens)
        self.over_long = [*self.over_long, Path(row.where).name][:_NAMED]
        self.cut, self.dropped = self.cut + is_kept, self.dropped + (not is_kept)


# Makes rows ready for the model, each with its row, and counts those that are too long.
Preparer = Callable[[Iterable[Row], Tally], Iterable[tuple[Row, T]]]


class Store(Generic[T]):
    """It is read by offset, since a mapped file would count as the job's memory."""

    def __init__(self, bodies: int, extents: int, tally: Tally) -> None:
        self._bodies, self._extents, self.tally = bodies, extents, tally

    def __len__(self) -> int:
        return self.tally.rows

    def __getitem__(self, number: int) -> T:
        start, length, *_ = self._extent(number)
        item: T = pickle.loads(os.pread(self._bodies, length, start))
        return item

    def key(self, number: int) -> int:
        return self._extent(number)[2]

    def origin(self, number: int) -> int:
        """The key of the dataset's row. A long text's parts share it, however they are cut."""
        return self._extent(number)[3]

    def all_keys(self) -> Iterator[int]:
        return (extent[2] for extent in self._all_extents())

    def all_origins(self) -> Iterator[int]:
        return (extent[3] for extent in self._all_extents())

    def _all_extents(self) -> Iterator[tuple[int, ...]]:
        size = _EXTENT.size * 2**10
        for start in range(0, len(self) * _EXTENT.size, size):
            yield from _EXTENT.iter_unpack(os.pread(self._extents, size, start))

    def _extent(self, number: int) -> tuple[int, ...]:
        return _EXTENT.unpack(os.pread(self._extents, _EXTENT.size, number * _EXTENT.size))


@dataclass(frozen=True)
class Data(Generic[T]):
    rows: Store[T]
    evaluation: Store[T] | None  # the `eval_dataset`

    @property
    def tallies(self) -> list[Tally]:
        return [store.tally for store in (self.rows, self.evaluation) if store is not None]


@contextlib.contextmanager
def prepared(settings: Settings, world: World, encoder: Encoder, prepare: Preparer[T]) -> Iterator[Data[T]]:
    with contextlib.ExitStack() as stack:
        rows = stack.enter_context(_stored(settings, "dataset", world, encoder, prepare))
        evaluation = None
        if settings.eval_dataset:
            evaluation = stack.enter_context(_stored(settings, "eval_dataset", world, encoder, prepare))
        for note in encoder.writer.notes:
            world.say(note)
        yield Data(rows, evaluation)


@contextlib.contextmanager
def _stored(
    settings: Settings, key: str, world: World, encoder: Encoder, prepare: Preparer[T]
) -> Iterator[Store[T]]:
    """The first process of each node does the work."""
    check = partial(encoder.check, kind=settings.kind)
    dataset, tally = replace(Dataset.of(settings, key), note=world.say, check=check), Tally()
    with contextlib.ExitStack() as stack:
        with scratch() as own:
            if not world.local_rank:
                _write(
                    prepare(dataset.read_for(settings.kind), tally), settings.kind, tally, Path(own), world
                )
                tally.sha256 = dataset.sha256()
            folder, tally = world.gather((own, tally))[world.rank - world.local_rank]
            files = [stack.enter_context(Path(folder, name).open("rb")) for name in ("bodies", "extents")]
            if len(set(world.gather(tally.sha256))) > 1:
                raise UsageError("the nodes read different datasets", "Give one that does not change.")
        # The files now have no name, so not even a kill leaves them behind.
        if tally.over_long:
            world.say(
                f"rows of `{key}` that are too long: {tally.cut} were cut, "
                f"and {tally.dropped - tally.alike} are left out. "
                f"The longest has {tally.longest} tokens. The first: {', '.join(tally.over_long)}"
            )
        if tally.alike:
            world.say(f"pairs of `{key}` left out because both answers are the same tokens: {tally.alike}")
        if tally.rows < (least := 1 if settings.eval_dataset else 2):
            what = f"{'no' if least == 1 else 'fewer than 2'} rows of `{key}` fit in max_length"
            raise UsageError(what, "Raise `recipe.max_length`, or add rows.")
        yield Store(files[0].fileno(), files[1].fileno(), tally)


def _write(items: Iterable[tuple[Row, T]], kind: str, tally: Tally, folder: Path, world: World) -> None:
    said_at = time.monotonic()
    with (folder / "bodies").open("wb") as bodies, (folder / "extents").open("wb") as extents:
        for row, item in items:
            body, key = pickle.dumps(item), row.key_for(kind)
            extents.write(_EXTENT.pack(bodies.tell(), len(body), key, row.part_of or key))
            bodies.write(body)
            tally.rows += 1
            if time.monotonic() - said_at > 30:
                world.say(f"tokenized {tally.rows:,} rows")
                said_at = time.monotonic()
