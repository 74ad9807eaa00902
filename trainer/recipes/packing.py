"""Rows of a pass as one sequence with no padding, in which a prefix that rows share appears once.

All of a transformer but attention treats each token alone. For attention the rows are laid out side by
side again, so none can see another.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from dayfly.data.tokens import Example

ATTENTION = "dayfly"
_SHORTEST_IN_GROUP = 0.75  # of the longest; shorter rows get an attention call of their own


class Packed:
    def __init__(self, rows: Sequence[Example], device: torch.device) -> None:
        # Nothing from the last label on is an input.
        inputs = [row.tokens[: np.flatnonzero(row.scored)[-1]] for row in rows]
        places = _places(inputs)
        size = max(int(place.max()) for place in places) + 1
        ids, positions, outputs = np.empty((3, size), np.int64)
        grids, laid_out = [], 0
        for group in _by_length([len(tokens) for tokens in inputs]):
            grid = np.empty((len(group), len(inputs[group[0]])), np.int64)
            for line, number in zip(grid, group, strict=True):
                place, along = places[number], np.arange(len(places[number]))
                line[:] = np.resize(place, len(line))  # filled up with repeats: no token sees what follows it
                ids[place], positions[place], outputs[place] = inputs[number], along, laid_out + along
                laid_out += len(line)
            grids.append(grid)

        def moved(*parts: NDArray[Any]) -> torch.Tensor:
            return torch.from_numpy(np.concatenate(parts, axis=None)).long().to(device)

        self.ids, self.positions = moved(ids)[None], moved(positions)[None]
        self.shapes = [one.shape for one in grids]
        self.to_grids, self.from_grids = moved(*grids), moved(outputs)
        predicting = (np.flatnonzero(row.scored) - 1 for row in rows)
        self.sources = moved(*(place[at] for place, at in zip(places, predicting, strict=True)))
        self.targets = moved(*(row.tokens[row.scored] for row in rows))

    def hidden_states(self, decoder: Any) -> torch.Tensor:
        """The one that predicts each target."""
        return self.run(decoder, use_cache=False).squeeze(0).index_select(0, self.sources)

    def run(self, decoder: Any, **options: Any) -> torch.Tensor:
        """The last hidden state of every token."""
        no_mask = self.ids.new_ones((1, 1, 1, 1), dtype=torch.bool)  # transformers builds none, given 4 axes
        hidden: torch.Tensor = decoder(
            input_ids=self.ids, position_ids=self.positions, attention_mask=no_mask, packed=self, **options
        ).last_hidden_state
        return hidden


def _places(inputs: Sequence[NDArray[np.int32]]) -> list[NDArray[np.int64]]:
    """Where each token of each row is in the sequence."""
    places, size = {}, 0
    before, its_places = np.empty(0, np.int32), np.empty(0, np.int64)
    # In this order, no earlier row shares more with a row than the one just before it.
    for number in sorted(range(len(inputs)), key=lambda number: inputs[number].tobytes()):
        tokens = inputs[number]
        shorter = min(len(tokens), len(before))
        differing = np.flatnonzero(tokens[:shorter] != before[:shorter])
        shared = int(differing[0]) if len(differing) else shorter
        its_places = np.concatenate([its_places[:shared], size + np.arange(len(tokens) - shared)])
        places[number], before, size = its_places, tokens, size + len(tokens) - shared
    return [places[number] for number in range(len(inputs))]


def _by_length(lengths: Sequence[int]) -> list[list[int]]:
    groups: list[list[int]] = []
    for number in sorted(range(len(lengths)), key=lambda number: -lengths[number]):
        if not groups or lengths[number] < _SHORTEST_IN_GROUP * lengths[groups[-1][0]]:
            groups.append([])
        groups[-1].append(number)
    return groups


def _attention(
    module: Any, query: Any, key: Any, value: Any, mask: Any, packed: Packed | None = None, **options: Any
) -> Any:
    if packed is None:  # as when generating
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    sizes = [rows * length for rows, length in packed.shapes]
    grids = [
        states.squeeze(0).transpose(0, 1).index_select(0, packed.to_grids).split(sizes)
        for states in (query, key, value)
    ]
    window, results = options.get("sliding_window"), []
    for shape, *parts in zip(packed.shapes, *grids, strict=True):
        band = None
        if window and shape[1] > window:
            band = query.new_ones((1, 1, shape[1], shape[1]), dtype=torch.bool).tril().triu(1 - window)
        states = (part.unflatten(0, shape).transpose(1, 2) for part in parts)
        results.append(sdpa_attention_forward(module, *states, band, **options)[0].flatten(0, 1))
    return torch.cat(results).index_select(0, packed.from_grids)[None], None


transformers.AttentionInterface.register(ATTENTION, _attention)
transformers.AttentionMaskInterface.register(ATTENTION, sdpa_mask)
