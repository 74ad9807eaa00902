"""Which rows make up a step, and which process takes them. Shuffling needs no memory."""

import hashlib
from collections.abc import Collection, Sequence
from typing import TypeVar

T = TypeVar("T")


class Order:
    """The rows are shuffled once, and the first places are for those that are held out."""

    def __init__(self, rows: int, seed: int, held_out: Collection[int] = ()) -> None:
        self.rows, self.seed, self.training_rows = rows, seed, rows - len(held_out)
        first = {self.row(place) for place in range(len(held_out))}
        self._instead = dict(zip(sorted({*held_out} - first), sorted(first - {*held_out}), strict=True))

    def batch(self, done: int, size: int) -> list[int]:
        """The training rows that follow the first `done`. Each epoch has an order of its own."""
        count = self.training_rows
        places = (divmod(number, count) for number in range(done, done + size))
        rows = (self.row(self.rows - count + _shuffled(at, count, f"{self.seed} {e}")) for e, at in places)
        return [self._instead.get(row, row) for row in rows]

    def row(self, place: int) -> int:
        return _shuffled(place, self.rows, str(self.seed))


def _shuffled(number: int, count: int, key: str) -> int:
    """A permutation of range(count): a Feistel network, repeated until it lands in that range."""
    half = (count.bit_length() + 1) // 2
    while True:
        left, right = divmod(number, 1 << half)
        for turn in range(6):
            digest = hashlib.blake2b(f"{key} {turn} {right}".encode(), digest_size=8).digest()
            left, right = right, left ^ int.from_bytes(digest) % (1 << half)
        if (number := left << half | right) < count:
            return number


def micro_batches(
    rows: Sequence[T], lengths: Sequence[int], processes: int, most: int
) -> list[list[list[T]]]:
    """The passes of each process: equally many, of at most `most` rows, and about even in tokens."""
    passes = -(-len(rows) // (processes * most))
    batches: list[list[T]] = [[] for _ in range(processes * passes)]
    for turn, number in enumerate(sorted(range(len(rows)), key=lambda number: -lengths[number])):
        is_back, at = divmod(turn % (2 * len(batches)), len(batches))
        batches[-1 - at if is_back else at].append(rows[number])
    return [batches[rank::processes] for rank in range(processes)]
