"""Reads a whole dataset, to find any bad row and to count the long rows without a tokenizer."""

from collections.abc import Iterable
from dataclasses import dataclass

from dayfly.data.rows import Row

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


def summarize(rows: Iterable[Row], max_tokens: int) -> DatasetSummary:
    found, others = DatasetSummary(), dict[str, None]()
    for row in rows:
        found.rows += 1
        if row.read != found.columns:
            found.columns += tuple(name for name in row.read if name not in found.columns)
        others |= dict.fromkeys(row.columns)
        if not (found.first_unanswered or row.answer.strip() or row.calls):
            found.first_unanswered = row.where
        text = " ".join(turn["content"] for turn in row.conversation)
        if len(text) * 4 <= max_tokens:
            continue
        surely = len(text) > 2 * max_tokens and len(text.split(maxsplit=max_tokens)) > max_tokens
        if surely or len(text.encode()) > max_tokens * BYTES_A_TOKEN:
            found.surely_long += surely
            found.likely_long += 1
            found.first_long = found.first_long or row.where
    found.other_columns = tuple(others)
    return found
