"""Reads a whole dataset, to find any bad row and to count the long rows without a tokenizer."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from dayfly.data.dataset import Dataset
from dayfly.data.omissions import Omissions
from dayfly.data.rows import Row, Shape
from dayfly.data.turns import Turn, text_in

BYTES_A_TOKEN = 4


@dataclass
class DatasetSummary:
    rows: int = 0
    columns: tuple[str, ...] = ()  # the columns that the rows were made from
    surely_long: int = 0  # rows that have more words than the limit has tokens
    likely_long: int = 0
    first_long: str = ""
    other_columns: tuple[str, ...] = ()  # passed to reward functions
    first_unanswered: str = ""
    most_images: int = 0  # in one row
    most_pixels: int = 0  # in the images of one row
    unseen_images: int = 0  # that only the machine will have
    image_files: dict[Path, None] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    long_texts: int = 0  # of the rows that are likely long, those of plain text, which are split
    pieces: int = 0  # about how many rows those become
    omitted: Omissions = field(default_factory=Omissions)

    @property
    def examples(self) -> int:
        """About how many rows the model gets."""
        return self.rows - self.long_texts + self.pieces


def of(dataset: Dataset, kind: str, max_tokens: int) -> DatasetSummary:
    """Cached, since one command asks several times."""
    stamps = tuple((file, file.stat().st_mtime_ns, file.stat().st_size) for file, _ in dataset.files())
    kept = _kept(repr(replace(dataset, note=print)), kind, max_tokens, stamps)
    if not kept:
        notes: list[str] = []
        shape = Shape(dataset.columns, kind)
        found = summarize(replace(dataset, note=notes.append).read_as(shape), max_tokens)
        kept.append(replace(found, omitted=shape.omitted, notes=tuple(notes)))
    return kept[0]


@functools.lru_cache(maxsize=64)
def _kept(*_: object) -> list[DatasetSummary]:
    return []


def summarize(rows: Iterable[Row], max_tokens: int) -> DatasetSummary:
    found, others = DatasetSummary(), dict[str, None]()
    for row in rows:
        found.rows += 1
        if row.read != found.columns:
            found.columns += tuple(name for name in row.read if name not in found.columns)
        found.most_images = max(found.most_images, len(row.images))
        pixels = sum(math.prod(image.size) for image in row.images if image.size)
        found.most_pixels = max(found.most_pixels, pixels)
        found.unseen_images += sum(not image.size for image in row.images)
        found.image_files |= {image.path: None for image in row.images if image.path}
        others |= dict.fromkeys(row.columns)
        if not (found.first_unanswered or row.answer.strip() or row.calls):
            found.first_unanswered = row.where
        sides = (side.conversation for side in (row, row.rejected) if side)
        text = max((" ".join(map(_all_text, side)).strip() for side in sides), key=len)
        if len(text) * 4 <= max_tokens:
            continue
        surely = len(text) > 2 * max_tokens and len(text.split(maxsplit=max_tokens)) > max_tokens
        if surely or len(text.encode()) > max_tokens * BYTES_A_TOKEN:
            found.surely_long += surely
            found.likely_long += 1
            found.first_long = found.first_long or row.where
            if row.text:
                found.long_texts += 1
                found.pieces += max(math.ceil(len(text.encode()) / (max_tokens * BYTES_A_TOKEN)), 2)
    found.other_columns = tuple(others)
    return found


def _all_text(turn: Turn) -> str:
    return str(turn.get("reasoning_content", "")) + text_in(turn)
