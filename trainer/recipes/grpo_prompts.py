"""Prompts with their tokens, in anonymous temporary files. Memory does not grow with the dataset."""

import contextlib
import hashlib
import os
import pickle
import struct
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from dayfly.data.rows import Row
from dayfly.errors import UsageError
from dayfly.trainer.recipes import transcripts
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.settings import folder

_NAMED = 5
_EXTENT = struct.Struct("qq8s")  # a prompt's first byte, its length, and a hash of its tokens


@dataclass(frozen=True)
class Prompt:
    row: Row
    tokens: NDArray[np.int32]


class Prompts:
    def __init__(self, bodies: IO[bytes], extents: IO[bytes]) -> None:
        self._bodies, self._extents = bodies, extents
        self.rows = self.dropped = 0
        self.columns: dict[str, None] = {}  # that any row has

    def add(self, prompt: Prompt) -> None:
        body, digest = pickle.dumps(prompt), hashlib.blake2b(prompt.tokens.tobytes(), digest_size=8).digest()
        self._extents.write(_EXTENT.pack(self._bodies.tell(), len(body), digest))
        self._bodies.write(body)
        self.rows += 1
        self.columns |= dict.fromkeys(prompt.row.columns)

    def __getitem__(self, number: int) -> Prompt:
        start, length, _ = self._extent(number)
        prompt: Prompt = pickle.loads(os.pread(self._bodies.fileno(), length, start))
        return prompt

    def repeated(self, numbers: Sequence[int]) -> int:
        """How many of these prompts are also in other rows."""
        digests, own = [self._extent(number)[2] for number in numbers], set(numbers)
        others = (self._extent(number)[2] for number in range(self.rows) if number not in own)
        shared = set(digests).intersection(others)
        return sum(digest in shared for digest in digests)

    def _extent(self, number: int) -> tuple[Any, ...]:
        return _EXTENT.unpack(os.pread(self._extents.fileno(), _EXTENT.size, number * _EXTENT.size))


@contextlib.contextmanager
def tokenized(rows: Iterable[Row], tokenizer: Any, max_length: int, world: World) -> Iterator[Prompts]:
    """Tokenizes the prompts. One that is too long is left out, since cutting it would change the question."""
    volume, over_long = folder("OUTPUT").parent, list[str]()
    with tempfile.TemporaryFile(dir=volume) as bodies, tempfile.TemporaryFile(dir=volume) as extents:
        prompts = Prompts(bodies, extents)
        for row in rows:
            if len(tokens := _tokens(row, tokenizer)) <= max_length:
                prompts.add(Prompt(row, np.array(tokens, np.int32)))
            else:
                prompts.dropped, over_long = prompts.dropped + 1, [*over_long, Path(row.where).name][:_NAMED]
        bodies.flush()
        extents.flush()
        if len(set(world.gather(prompts.rows))) > 1:
            raise UsageError("the nodes read different datasets", "Give one that does not change.")
        if over_long:
            first = ", ".join(over_long)
            world.say(f"prompts over {max_length} tokens: {prompts.dropped} are left out. The first: {first}")
        if prompts.rows < 2:
            what = f"fewer than 2 prompts fit in {max_length} tokens"
            raise UsageError(what, "Raise `recipe.max_length`, or add rows.")
        yield prompts


def _tokens(row: Row, tokenizer: Any) -> list[int]:
    opening = [] if tokenizer.chat_template else transcripts.opening(tokenizer)
    text = transcripts.prompt(row, tokenizer)
    return [*opening, *tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]]
