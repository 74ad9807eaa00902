"""Which rows are held out, which make up a step, and which process takes them. Shuffling needs no memory."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
MAX_HELD_OUT = 1000


@dataclass(frozen=True)
class Order:
    rows: int
    eval_fraction: float
    seed: int

    @property
    def held_out(self) -> list[int]:
        return [self._row(number) for number in range(self.rows - self.training_rows)]

    @property
    def training_rows(self) -> int:
        return self.rows - min(max(round(self.rows * self.eval_fraction), 1), MAX_HELD_OUT)

    def batch(self, done: int, size: int) -> list[int]:
        """The rows that follow the first `done`. Each epoch has an order of its own."""
        count = self.training_rows
        places = (divmod(number, count) for number in range(done, done + size))
        return [self._row(self.rows - count + _shuffled(at, count, f"{self.seed} {e}")) for e, at in places]

    def _row(self, number: int) -> int:
        return _shuffled(number, self.rows, str(self.seed))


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
