"""Rows as tokens, and which of those are learnt. It takes a tokenizer of transformers, and no torch."""

import functools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from numpy.typing import NDArray

from dayfly.data.chat_model import ChatModel, named_templates, processor_templates
from dayfly.data.images import Image
from dayfly.data.rows import Row
from dayfly.data.transcripts import Span, Transcript, Writer
from dayfly.errors import UsageError

_CHARACTERS_AT_ONCE = 2**17


@dataclass(frozen=True, eq=False)
class Example:
    tokens: NDArray[np.int32]
    scored: NDArray[np.bool_]  # which tokens are to be predicted; never the first
    images: tuple[Image, ...] = ()

    @property
    def labels(self) -> int:
        return int(self.scored.sum())

    @property
    def length(self) -> int:
        return len(self.tokens)

    def cut(self, most: int) -> "Example":
        return replace(self, tokens=self.tokens[:most], scored=self.scored[:most])


def why_left_out(sides: Sequence[Example]) -> str | None:
    """Of one example, or of the two of a pair, once they are cut."""
    if not all(one.labels for one in sides):
        return "nothing to learn"
    if (
        len(sides) == 2
        and np.array_equal(sides[0].tokens, sides[1].tokens)
        and sides[0].images == sides[1].images
    ):
        return "no difference between the two answers"
    return None


class Encoder:
    """A model's way of writing rows. It needs only the model's small files."""

    def __init__(self, name: str, commit: str | None, tokenizer: Any, max_length: int) -> None:
        self.tokenizer, self.max_length = tokenizer, max_length
        read = functools.partial(_small_file, name, commit)
        if own := processor_templates(read):  # an exported tokenizer must write chats as they were learnt
            tokenizer.chat_template = own["default"] if own.keys() == {"default"} else own
        self._has_processor = bool(own)
        special = tokenizer.get_added_vocab()
        names = {number: text for text, number in special.items()}
        config = read("generation_config.json") or read("config.json")
        listed = config.get("eos_token_id", config.get("text_config", {}).get("eos_token_id"))
        numbers = listed if isinstance(listed, list) else [listed]
        # `generate` goes by the config, so its stops come first.
        stops = [names[number] for number in numbers if number in names]
        if tokenizer.eos_token in stops or not stops:
            stops.insert(0, tokenizer.eos_token)
        stops = list(dict.fromkeys(filter(None, stops)))
        templates = named_templates(tokenizer.chat_template)
        self.writer = Writer(ChatModel(templates, tokenizer.special_tokens_map, stops, special))
        first = tokenizer("a")["input_ids"][:1]
        self._opening: list[int] = first if first == [tokenizer.bos_token_id] else []

    @property
    def stop_ids(self) -> list[int]:
        """The tokens that end the tuned model's answers."""
        model = self.writer.model
        texts = dict.fromkeys(filter(None, (*model.stops, self.tokenizer.eos_token, model.end_marker)))
        return list(self.tokenizer.convert_tokens_to_ids(list(texts)))

    def examples(self, rows: Iterable[Row]) -> Iterator[tuple[Row, Example]]:
        """Uncut. A preference row gives exactly two examples: the chosen one, and then the rejected one.

        A long plain text comes as several rows. A chat comes as several examples of the same row if the
        template rewrites its earlier answers.
        """
        for chunk in self._chunks(rows):
            found = self._tokenized(
                [one.text for _, one, _ in chunk], return_offsets_mapping=self.tokenizer.is_fast
            )
            for number, (row, one, may_split) in enumerate(chunk):
                tokens, scored = found["input_ids"][number], None
                if self.tokenizer.is_fast:
                    scored = _within(one.learnt, found["offset_mapping"][number])
                if scored is None:
                    tokens, scored = self._piece_by_piece(one)
                start = self._start(row, tokens)
                arrays = np.array(start + tokens, np.int32), np.array([0] * len(start) + scored, bool)
                example = Example(*arrays, row.images[: one.images])
                example.scored[:1] = False
                if not may_split or example.length <= self.max_length:
                    yield row, example
                else:
                    yield from self._split(row, example.tokens)

    def prompt(self, row: Row) -> list[int]:
        """What comes before the row's answer. Plain text is its own prompt."""
        tokens = self._tokenized(self.writer.prompt(row) if row.messages else row.answer)["input_ids"]
        return [*self._start(row, tokens), *tokens]

    def check(self, row: Row, kind: str) -> None:
        """Raises the error that encoding the row for that kind of recipe would."""
        if kind == "grpo":
            self.writer.prompt(row)
        else:
            self._sides(row)

    def _sides(self, row: Row) -> list[list[Transcript]]:
        if row.messages:
            return self.writer.sides(row)
        stops = self.writer.model.stops
        ends = tuple(filter(None, (self.tokenizer.eos_token, *stops)))
        given = (side.answer for side in (row, row.rejected) if side)
        texts = (text if text.rstrip().endswith(ends) else text + "".join(stops[:1]) for text in given)
        return [[Transcript(text, [(0, len(text))])] for text in texts]

    def _chunks(self, rows: Iterable[Row]) -> Iterator[list[tuple[Row, Transcript, bool]]]:
        """Each transcript with its side, and whether it may be split."""
        chunk, size = [], 0
        for row in rows:
            for side, transcripts in zip(filter(None, (row, row.rejected)), self._sides(row), strict=True):
                chunk += [(side, one, not (row.messages or row.rejected)) for one in transcripts]
                size += sum(len(one.text) for one in transcripts)
            # The chunk also holds the images that are inside its rows.
            size += sum(len(image.source) for image in row.images) // 2**9
            if size >= _CHARACTERS_AT_ONCE:
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk

    def _tokenized(self, text: str | list[str], **options: bool) -> Any:
        return self.tokenizer(
            text, add_special_tokens=False, return_attention_mask=False, verbose=False, **options
        )

    def _start(self, row: Row, tokens: list[int]) -> list[int]:
        """What the tokenizer puts before a text. A chat template writes its own, and a row may have it.

        A processor adds it unless the template has.
        """
        is_chat = row.messages and self.writer.model.templates and not (row.images or self._has_processor)
        return [] if is_chat or tokens[:1] == self._opening else self._opening

    def _split(self, row: Row, tokens: NDArray[np.int32]) -> Iterator[tuple[Row, Example]]:
        """Nothing predicts a row's first token, so that is BOS, or else the last token of the row before."""
        pieces = math.ceil((len(tokens) - 1) / max(self.max_length - 1, 1))
        step = math.ceil((len(tokens) - 1) / pieces)  # evenly, so that the last is no stub without context
        whole = row.key_for("sft")
        for start in range(0, len(tokens) - 1, step):
            piece = tokens[start : start + step + 1].copy()
            piece[: len(self._opening)] = self._opening
            text = self.tokenizer.decode(piece[1:].tolist())
            yield replace(row, answer=text, part_of=whole), Example(piece, np.arange(len(piece)) > 0)

    def _piece_by_piece(self, transcript: Transcript) -> tuple[list[int], list[bool]]:
        tokens: list[int] = []
        scored: list[bool] = []
        done = 0
        for start, end in transcript.learnt:
            for piece, is_answer in (
                (transcript.text[done:start], False),
                (transcript.text[start:end], True),
            ):
                tokens += self._tokenized(piece)["input_ids"]
                scored += [is_answer] * (len(tokens) - len(scored))
            done = end
        return tokens, scored


def context_of(config: Any) -> int | None:
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def longest_row(config: Any, max_length: int) -> int:
    return min(max_length, context_of(config) or max_length)


def _small_file(name: str, commit: str | None, file: str) -> dict[str, Any]:
    """A model's JSON file. Empty if it has none."""
    try:
        path = Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file, revision=commit))
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, EntryNotFoundError):
        return {}
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"cannot read {file}: {error}", "Get a whole copy of the model.", name) from None


def _within(spans: Sequence[Span], offsets: Sequence[Span]) -> list[bool] | None:
    """None if a token is part prompt and part answer: at inference, the prompt is tokenized alone."""
    starts, ends = np.array(offsets, np.int64).reshape(-1, 2).T
    scored = np.zeros(len(starts), bool)
    for start, end in spans:
        if ((starts < start) & (start < ends)).any():
            return None
        scored |= (start < ends) & (starts < end)
    return list(scored.tolist())
