"""Draws answers. A prompt is read once for all of its answers, and a finished answer costs nothing more."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from transformers.cache_utils import DynamicLayer

from dayfly.data.tokens import Example
from dayfly.errors import DayflyError
from dayfly.trainer.recipes import memory
from dayfly.trainer.recipes.model import Model
from dayfly.trainer.recipes.packing import Packed

Tokens = NDArray[np.int32]


class Sampler:
    """Use it under `model.evaluating()`.

    `chances` has a number in (0, 1] for each prompt, answer and token. They alone decide what is drawn, so an
    answer does not depend on which others are drawn with it. A process that runs out of memory can therefore
    draw fewer at once, without telling the others.
    """

    def __init__(
        self, model: Model, prompts: Sequence[Tokens], chances: NDArray[np.float32], temperature: float
    ) -> None:
        self._model, self._prompts, self._chances, self._temperature = model, prompts, chances, temperature
        self._batch: _Batch | None = None
        self.tokens: list[list[int]] = []  # a prompt's answers follow each other
        self.log_probabilities: list[list[float]] = []

    def advance(self, tokens: int) -> bool:
        """Draws up to that many more tokens, and returns whether any answer is unfinished."""
        model, (prompts, group, _) = self._model, self._chances.shape
        while len(self.tokens) < prompts * group:
            first, done = divmod(len(self.tokens), group)
            whole_groups = 0 if done else model.sizes.answers // group
            asked = slice(first, first + max(whole_groups, 1))
            chances = self._chances[asked, done : done + model.sizes.answers]
            try:
                self._batch = self._batch or _Batch(model, self._prompts[asked], chances, self._temperature)
                if self._batch.advance(tokens):
                    return True
                self.tokens += self._batch.tokens
                self.log_probabilities += self._batch.log_probabilities
                self._batch = None
                continue
            except torch.OutOfMemoryError:
                if (answers := len(chances) * chances.shape[1]) == 1:
                    raise
            self._batch = None
            memory.release()
            model.resize(replace(model.sizes, answers=(answers + 1) // 2))
            print(f"out of memory sampling {answers} answers at once; going on with {model.sizes.answers}")
        return False


class _Batch:
    """Answers that are drawn together."""

    def __init__(
        self, model: Model, prompts: Sequence[Tokens], chances: NDArray[np.float32], temperature: float
    ) -> None:
        self._model, self._base, self._temperature = model, model.net.get_base_model(), temperature
        self._prompts, (_, self._group, self._most) = prompts, chances.shape
        device, rows = model.world.device, len(prompts) * self._group
        self._chances = torch.from_numpy(chances).flatten(0, 1).to(device)
        self._stops = stop_tokens(model)
        self._live, self._drawn = list(range(rows)), 0
        self.tokens: list[list[int]] = [[] for _ in range(rows)]  # a prompt's answers follow each other
        self.log_probabilities: list[list[float]] = [[] for _ in range(rows)]

    def advance(self, tokens: int) -> bool:
        """Draws that many more tokens, and returns whether any answer is unfinished."""
        for _ in range(tokens):
            if self._live:
                self._draw(self._next_logits() if self._drawn else self._first_logits())
        return bool(self._live)

    def _first_logits(self) -> torch.Tensor:
        """Prompts are padded on the left, so that all answers start in one column."""
        device, group = self._model.world.device, self._group
        lengths = torch.tensor([len(prompt) for prompt in self._prompts], device=device)
        self._width = width = int(lengths.max())
        positions = torch.arange(width + self._most, device=device) - (width - lengths)[:, None]
        self._positions = positions.repeat_interleave(group, 0)
        read = self._read_packed if self._model.packs else self._read_padded
        return read(positions[:, :width]).repeat_interleave(group, 0)

    def _read_packed(self, positions: torch.Tensor) -> torch.Tensor:
        """As in training: no padding is computed, and a prefix that prompts share is computed once."""
        layers = [_CacheLayer(*self._positions.shape) for _ in range(self._base.config.num_hidden_layers)]
        self._cache: Any = transformers.Cache(layers=[*layers])
        at_once, last = self._model.sizes.rows, []
        for start in range(0, len(self._prompts), at_once):
            # With a label after each token, `sources` tells where each is.
            rows = [np.append(one, np.int32(0)) for one in self._prompts[start : start + at_once]]
            packed = Packed([Example(row, np.arange(len(row)) > 0) for row in rows], positions.device)
            grid = torch.zeros_like(positions[start : start + at_once])
            grid[positions[start : start + at_once] >= 0] = packed.sources
            read: Any = transformers.DynamicCache()
            states = packed.run(self._base.base_model, cache=read, use_cache=True)
            last.append(states[0, grid[:, -1]])
            for layer, prefix in zip(layers, read.layers, strict=True):
                layer.fill(start * self._group, prefix, grid.repeat_interleave(self._group, 0))
        logits: torch.Tensor = self._base.get_output_embeddings()(torch.cat(last))
        return logits

    def _read_padded(self, positions: torch.Tensor) -> torch.Tensor:
        ids = torch.zeros_like(positions)
        ids[positions >= 0] = torch.from_numpy(np.concatenate(self._prompts)).to(ids)
        at_once, caches, logits = self._model.sizes.rows, [], []
        for part in zip(torch.split(ids, at_once), torch.split(positions, at_once), strict=True):
            self._cache = transformers.DynamicCache(config=self._base.config)
            logits.append(self._forward(*part))
            caches.append([*self._cache.layers])
        for layer in self._cache.layers:  # each part is freed once it is joined
            vars(layer).update(_joined([vars(parts.pop(0)) for parts in caches]))
        self._cache.reorder_cache(torch.arange(len(ids), device=ids.device).repeat_interleave(self._group))
        return torch.cat(logits)

    def _next_logits(self) -> torch.Tensor:
        ids = self._positions.new_tensor([self.tokens[row][-1:] for row in self._live])
        return self._forward(ids, self._positions[:, : self._width + self._drawn])

    def _forward(self, ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        found = self._base(
            input_ids=ids,
            attention_mask=(positions >= 0).long(),
            position_ids=positions[:, -ids.shape[1] :].clamp(min=0),
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        if self._cache.get_seq_length() != positions.shape[1]:
            what = f"`grpo` cannot sample from {self._base.config.model_type} models"
            raise DayflyError(what, "Choose a model with attention layers.")
        logits: torch.Tensor = found.logits[:, -1]
        return logits

    def _draw(self, logits: torch.Tensor) -> None:
        logs = (logits.float() / (self._temperature or 1)).log_softmax(1)
        if self._temperature:
            sums = logs.exp().cumsum_(1)
            picked = torch.searchsorted(sums, self._chances[:, self._drawn, None] * sums[:, -1:])
        else:
            picked = logs.argmax(1, keepdim=True)
        its_logs = logs.gather(1, picked.clamp_(max=logs.shape[1] - 1))[:, 0].tolist()
        if not np.isfinite(its_logs).all():
            raise DayflyError("the model's output is not finite", "Lower `recipe.learning_rate`.")
        for row, token, log in zip(self._live, picked[:, 0].tolist(), its_logs, strict=True):
            self.tokens[row].append(token)
            self.log_probabilities[row].append(log)
        self._drawn += 1
        goes_on = [self._drawn < self._most and self.tokens[row][-1] not in self._stops for row in self._live]
        if not all(goes_on):
            self._keep(goes_on)

    def _keep(self, goes_on: Sequence[bool]) -> None:
        """The last rows take the places of finished ones, so that few are moved."""
        count = sum(goes_on)
        holes = [place for place in range(count) if not goes_on[place]]
        movers = [place for place in range(count, len(goes_on)) if goes_on[place]]
        moved = dict(zip(holes, movers, strict=True))
        kept = [moved.get(place, place) for place in range(count)]
        self._live = [self._live[place] for place in kept]
        self._positions, self._chances = self._positions[kept], self._chances[kept]
        if not count:
            self._cache = None
        elif self._model.packs:
            to, of = self._positions.new_tensor([holes, movers])
            for layer in self._cache.layers:
                layer.keep(count, to, of)
        else:
            self._cache.reorder_cache(self._positions.new_tensor(kept))


class _CacheLayer(DynamicLayer):  # type: ignore[misc]
    """A layer's preallocated keys and values. The cache in transformers copies them for each token."""

    is_initialized: bool

    def __init__(self, rows: int, length: int) -> None:
        super().__init__()
        self._size = rows, length

    def fill(self, row: int, packed: Any, grid: torch.Tensor) -> None:
        both = torch.cat([packed.keys, packed.values])
        if not self.is_initialized:
            self._both = both.new_empty((2, self._size[0], both.shape[1], self._size[1], both.shape[3]))
            self.is_initialized, self.device = True, both.device
        self._both[:, row : row + len(grid), :, : grid.shape[1]] = both[:, :, grid].transpose(1, 2)
        self._hold(grid.shape[1])

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        at = self._length
        self._both[0, :, :, at : at + 1], self._both[1, :, :, at : at + 1] = keys, values
        self._hold(at + 1)
        return self.keys, self.values

    def keep(self, rows: int, to: torch.Tensor, of: torch.Tensor) -> None:
        self._both[:, to, :, : self._length] = self._both[:, of, :, : self._length]
        self._both = self._both[:, :rows]
        self._hold(self._length)

    def _hold(self, length: int) -> None:
        self._length: int = length
        self.keys, self.values = self._both[:, :, :, :length].unbind()


def _joined(parts: Sequence[Any]) -> Any:
    """The state of a cache's layer for all rows, from that for each pass of rows."""
    first = parts[0]
    if isinstance(first, dict):
        return {key: _joined([part[key] for part in parts]) for key in first}
    if isinstance(first, list):
        return [_joined(each) for each in zip(*parts, strict=True)]
    return torch.cat([*parts]) if isinstance(first, torch.Tensor) and first.ndim > 1 else first


def stop_tokens(model: Model) -> set[int]:
    return set(model.net.get_base_model().generation_config.eos_token_id or ())
