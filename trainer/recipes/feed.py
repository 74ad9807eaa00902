"""Gives a loop its batches and its held-out rows, from wherever the run has got to."""

import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Generic, TypeVar

from dayfly.data.coverage import Coverage
from dayfly.errors import UsageError
from dayfly.trainer.recipes import held_out
from dayfly.trainer.recipes.row_order import Order
from dayfly.trainer.recipes.row_store import Data
from dayfly.trainer.recipes.settings import Settings

if TYPE_CHECKING:
    from dayfly.trainer.recipes.checkpoints import Position

T = TypeVar("T")
_KEY = struct.Struct("<q")


class Feed(Generic[T]):
    def __init__(self, data: Data[T], settings: Settings, at: "Position") -> None:
        self._data, self._settings, self._at = data, settings, at
        rows, trained = data.rows, (key for (key,) in _KEY.iter_unpack(at.trained))
        if data.evaluation is None:
            self.held_out = held_out.of_own(rows, settings.eval_fraction, settings.seed, at.held_out, trained)
            at.held_out = sorted({rows.key(number) for number in self.held_out})
            self._evaluated, self._order = rows, Order(len(rows), settings.seed, self.held_out)
        else:
            self.held_out, at.held_out = held_out.of_others(data.evaluation, rows, trained), []
            self._evaluated, self._order = data.evaluation, Order(len(rows), settings.seed)
            if not self.held_out and not at.step:
                raise UsageError("every row of `eval_dataset` is also in `dataset`", "Give rows of its own.")
        self._is_new = at.dataset not in ("", rows.tally.sha256)  # format 1 has no hash
        at.dataset, at.rows_before = rows.tally.sha256, at.rows if self._is_new else at.rows_before
        self.coverage = Coverage.of(settings, self._order.training_rows, at.step, self._rows_done)
        if self._is_new and at.step >= self.coverage.steps:
            what = f"the dataset has changed, but all {self.coverage.steps:,} steps have been made"
            raise UsageError(what, "Raise `recipe.max_steps`, which counts the earlier steps too.")

    def batch(self) -> list[T]:
        """The rows of the next step."""
        return [self._data.rows[number] for number in self._numbers()]

    def advance(self) -> None:
        """Counts those rows as trained on."""
        numbers = self._numbers()
        self._at.trained += b"".join(_KEY.pack(self._data.rows.origin(number)) for number in numbers)
        self._at.rows += len(numbers)

    def evaluation(self, size: int) -> Iterator[list[tuple[int, T]]]:
        """The held-out rows with their numbers, so many at a time."""
        for start in range(0, len(self.held_out), size):
            yield [(number, self._evaluated[number]) for number in self.held_out[start : start + size]]

    @property
    def facts(self) -> dict[str, object]:
        """For the model card."""
        settings, tally, evaluation = self._settings, self._data.rows.tally, self._data.evaluation
        facts: dict[str, object] = {"dataset": settings.dataset, "sha256": tally.sha256}
        if evaluation is not None:
            facts |= {"eval_dataset": settings.eval_dataset, "eval_sha256": evaluation.tally.sha256}
        counts = {"training_rows": self._order.training_rows, "held_out_rows": len(self.held_out)}
        return facts | counts | self.over_long

    @property
    def over_long(self) -> dict[str, int]:
        return {"rows_cut": self._data.rows.tally.cut, "rows_dropped": self._data.rows.tally.dropped}

    def __str__(self) -> str:
        lines = [f"{self.coverage}. Held out: {len(self.held_out):,}"]
        if self._is_new:
            lines.append(f"the dataset has changed, so its epochs count from step {self._at.step:,}")
        if self._data.evaluation is not None and (seen := len(self._data.evaluation) - len(self.held_out)):
            lines.append(f"{seen:,} rows of `eval_dataset` are left out, since they are trained on")
        if not self.held_out:
            lines.append(
                "warning: there is no evaluation, since every row is the same as one that is trained on"
            )
        return "\n".join(lines)

    @property
    def _rows_done(self) -> int:
        return self._at.rows - self._at.rows_before

    def _numbers(self) -> list[int]:
        size = min(self._settings.batch_size, self.coverage.rows - self._rows_done)
        return self._order.batch(self._rows_done, size)
