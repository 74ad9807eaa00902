"""Fits tokenized rows to the model: as examples for `sft`, and as pairs for `dpo`."""

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from dayfly.data.rows import Row
from dayfly.data.tokens import Example, context_of, why_left_out
from dayfly.trainer.recipes.model_source import Source
from dayfly.trainer.recipes.row_store import Tally
from dayfly.trainer.recipes.vision import Vision


@dataclass(frozen=True)
class Pair:
    chosen: Example
    rejected: Example

    @property
    def length(self) -> int:
        return self.chosen.length + self.rejected.length


def singles(source: Source, rows: Iterable[Row], tally: Tally) -> Iterator[tuple[Row, Example]]:
    fitter = _Fitter(source, tally)
    for row, example in source.encoder.examples(rows):
        if kept := fitter.fitted(row, [example]):
            yield row, kept[0]


def pairs(source: Source, rows: Iterable[Row], tally: Tally) -> Iterator[tuple[Row, Pair]]:
    fitter = _Fitter(source, tally)
    sides = source.encoder.examples(rows)
    for (row, chosen), (_, rejected) in zip(sides, sides, strict=True):
        if kept := fitter.fitted(row, [chosen, rejected]):
            yield row, Pair(*kept)


@dataclass
class _Fitter:
    source: Source
    tally: Tally
    _stray: tuple[Row, Example] | None = None  # with an image's token and no image, which only text allows

    def fitted(self, row: Row, examples: list[Example]) -> list[Example]:
        """Cut to length. Empty if that leaves nothing to learn.

        An image counts as one token towards `max_length`, and in full only towards the model's context.
        """
        most, tally = self.source.max_length, self.tally
        cut = [one.cut(most) for one in examples]
        longest, is_over = max(one.length for one in examples), any(one.length > most for one in examples)
        if not (row.images or self._stray) and (token := getattr(self.source.config, "image_token_id", None)):
            self._stray = next(((row, one) for one in cut if token in one.tokens), None)
        if self._stray and (row.images or tally.most_images):
            self._vision.check(*self._stray)
        if row.images:
            for one in examples:
                self._vision.check(row, one)
            expanded = [self._vision.expanded(row, one) for one in cut]
            cut, whole = [one for one, _ in expanded], max(length for _, length in expanded)
            if whole > (context_of(self.source.config) or math.inf):
                longest, is_over = whole, True
        is_kept = not why_left_out(cut)
        if is_over:
            tally.count_over_long(row, longest, is_kept)
        elif not is_kept:
            tally.alike, tally.dropped = tally.alike + 1, tally.dropped + 1
        if not is_kept:
            return []
        tally.most_tokens = max(tally.most_tokens, *(one.length for one in cut))
        tally.most_images = max(tally.most_images, *(len(one.images) for one in cut))
        return cut

    @functools.cached_property
    def _vision(self) -> Vision:
        return Vision(self.source)
