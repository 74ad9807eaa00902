"""Rows as tokens, in files that every process of a node reads. Memory does not grow with the dataset."""

import contextlib
import os
import struct
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dayfly.data.rows import Row
from dayfly.errors import UsageError
from dayfly.trainer.recipes import export, transcripts
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.packing import Example
from dayfly.trainer.recipes.transcripts import Span

_CHARACTERS_AT_ONCE = 2**17
_NAMED = 5
_EXTENT = struct.Struct("qq")  # a row's first byte in the tokens' file, and its length


@dataclass
class Tally:
    rows: int = 0  # that are used
    cut: int = 0
    dropped: int = 0
    longest: int = 0
    over_long: list[str] = field(default_factory=list)  # where the first few are


class Examples:
    """The tokenized rows. They are read by offset, since a mapped file would count as the job's memory."""

    def __init__(self, tokens: int, extents: int, tally: Tally) -> None:
        self._tokens, self._extents, self.tally = tokens, extents, tally

    def __getitem__(self, number: int) -> Example:
        start, length = _EXTENT.unpack(os.pread(self._extents, _EXTENT.size, number * _EXTENT.size))
        coded = np.frombuffer(os.pread(self._tokens, length, start), np.int32)
        return Example(coded >> 1, coded & 1 == 1)


@contextlib.contextmanager
def tokenized(rows: Iterable[Row], tokenizer: Any, max_length: int, world: World) -> Iterator[Examples]:
    """Tokenizes the rows. The first process of each node does the work."""
    with contextlib.ExitStack() as stack:
        with export.scratch() as own:
            tally = Tally() if world.local_rank else _write(rows, tokenizer, max_length, Path(own), world)
            folder, tally = world.gather((own, tally))[world.rank - world.local_rank]
            files = [stack.enter_context(Path(folder, name).open("rb")) for name in ("tokens", "extents")]
            if len(set(world.gather(tally.rows))) > 1:
                raise UsageError("the nodes read different datasets", "Give one that does not change.")
        # The files now have no name, so not even a kill leaves them behind.
        if tally.over_long:
            world.say(
                f"rows over {max_length} tokens: {tally.cut} were cut, "
                f"{tally.dropped} had no room for an answer and are left out. "
                f"The longest has {tally.longest}. The first: {', '.join(tally.over_long)}"
            )
        if tally.rows < 2:
            raise UsageError("fewer than 2 rows fit in max_length", "Raise `recipe.max_length`, or add rows.")
        yield Examples(files[0].fileno(), files[1].fileno(), tally)


def _write(rows: Iterable[Row], tokenizer: Any, max_length: int, folder: Path, world: World) -> Tally:
    tally, said_at = Tally(), time.monotonic()
    with (folder / "tokens").open("wb") as tokens, (folder / "extents").open("wb") as extents:
        for row, example in encoded(rows, tokenizer):
            scored = example.scored[:max_length]
            if len(example.tokens) > max_length:
                tally.longest = max(tally.longest, len(example.tokens))
                tally.over_long = [*tally.over_long, Path(row.where).name][:_NAMED]
                tally.cut += bool(scored.any())
                tally.dropped += not scored.any()
            if scored.any():
                coded = (example.tokens[:max_length] << 1 | scored).tobytes()
                extents.write(_EXTENT.pack(tokens.tell(), len(coded)))
                tokens.write(coded)
                tally.rows += 1
            if time.monotonic() - said_at > 30:
                world.say(f"tokenized {tally.rows:,} rows")
                said_at = time.monotonic()
    return tally


def encoded(rows: Iterable[Row], tokenizer: Any) -> Iterator[tuple[Row, Example]]:
    opening = transcripts.opening(tokenizer)
    for chunk in _chunks(rows, tokenizer):
        texts = [text for _, text, _ in chunk]
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        found = tokenizer(texts, return_offsets_mapping=tokenizer.is_fast, **options)
        for number, (row, text, spans) in enumerate(chunk):
            tokens, scored = found["input_ids"][number], None
            if tokenizer.is_fast:
                scored = _within(spans, found["offset_mapping"][number])
            if scored is None:
                tokens, scored = _piece_by_piece(text, spans, tokenizer)
            start = [] if row.messages and tokenizer.chat_template else opening
            example = Example(np.array(start + tokens, np.int32), np.array([0] * len(start) + scored, bool))
            example.scored[:1] = False
            yield row, example


def _chunks(rows: Iterable[Row], tokenizer: Any) -> Iterator[list[tuple[Row, str, list[Span]]]]:
    chunk, size = [], 0
    for row in rows:
        text, spans = transcripts.transcript(row, tokenizer)
        chunk.append((row, text, spans))
        if (size := size + len(text)) >= _CHARACTERS_AT_ONCE:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _within(spans: Sequence[Span], offsets: Sequence[Span]) -> list[bool] | None:
    """None if a token is part prompt and part answer: at inference, the prompt is tokenized alone."""
    starts, ends = np.array(offsets, np.int64).reshape(-1, 2).T
    scored = np.zeros(len(starts), bool)
    for start, end in spans:
        if ((starts < start) & (start < ends)).any():
            return None
        scored |= (start < ends) & (starts < end)
    return list(scored.tolist())


def _piece_by_piece(text: str, spans: Sequence[Span], tokenizer: Any) -> tuple[list[int], list[bool]]:
    tokens: list[int] = []
    scored: list[bool] = []
    done = 0
    for start, end in spans:
        for piece, is_answer in ((text[done:start], False), (text[start:end], True)):
            tokens += tokenizer(piece, add_special_tokens=False, verbose=False)["input_ids"]
            scored += [is_answer] * (len(tokens) - len(scored))
        done = end
    return tokens, scored
