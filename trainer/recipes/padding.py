"""Rows side by side, for any model that cannot be packed."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import transformers
from torch.utils.checkpoint import checkpoint

from dayfly.data.tokens import Example
from dayfly.trainer.recipes import kernels


class Padded:
    """The padding needs no mask, since no token sees what follows it. The fastest attention takes none."""

    def __init__(self, rows: Sequence[Example], device: torch.device) -> None:
        ids, scored = torch.zeros((2, len(rows), max(len(row.tokens) for row in rows))).long()
        for number, row in enumerate(rows):
            at = number, slice(len(row.tokens))
            ids[at], scored[at] = torch.tensor(row.tokens), torch.tensor(row.scored)
        places = scored.flatten().nonzero()[:, 0]
        self.ids, self.targets = ids.to(device), ids.flatten()[places].to(device)
        self.sources = (places - 1).to(device)
        self.image_inputs: dict[str, torch.Tensor] = {}

    def log_probabilities(self, base: Any, temperature: float) -> torch.Tensor:
        """Logits are made only for the scored tokens, and a chunk at a time.

        Models scale or cap them in ways of their own. So the whole model is called for each chunk, while
        its decoder only hands over that chunk's hidden states.
        """
        decoder, outputs = decoder_of(base), list[Any]()
        decode = decoder.forward

        def holding(states: torch.Tensor) -> Any:
            return type(outputs[0])(**{**outputs[0], next(iter(outputs[0])): states})

        def remembering(*args: Any, **kwargs: Any) -> Any:
            outputs.append(decode(*args, **kwargs))
            return holding(outputs[0][0][:, :1].detach())

        def picked(states: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            with _replaced(decoder, lambda *_, **__: holding(states[None])):
                logits = base(input_ids=targets[None], use_cache=False).logits.squeeze(0)
            return -torch.nn.functional.cross_entropy(logits.float() / temperature, targets, reduction="none")

        with _replaced(decoder, remembering):
            width = base(input_ids=self.ids, **self.image_inputs, use_cache=False).logits.shape[-1]
        chunks = kernels.chunks(
            outputs[0][0].flatten(0, 1).index_select(0, self.sources), self.targets, width
        )
        return torch.cat([checkpoint(picked, *chunk, use_reentrant=False) for chunk in chunks])


def decoder_of(base: Any) -> Any:
    inner = (one for one in base.modules() if isinstance(one, transformers.PreTrainedModel))
    head = base.get_output_embeddings()
    found = (one.get_decoder() for one in inner)
    return next(one for one in found if head not in one.modules())


@contextlib.contextmanager
def _replaced(module: Any, forward: Callable[..., Any]) -> Iterator[None]:
    module.forward = forward
    try:
        yield
    finally:
        del module.forward
