"""Direct preference optimization: the model learns to prefer each chosen answer more than its base does."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch

from dayfly.trainer.recipes import checkpoints, examples, row_store
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.examples import Pair
from dayfly.trainer.recipes.loop import Loop
from dayfly.trainer.recipes.model import Model
from dayfly.trainer.recipes.settings import DpoSettings

Settings = DpoSettings
_METRICS = ("loss", "accuracy", "reward_chosen", "reward_rejected", "margin")


def train(settings: Settings, world: World) -> None:
    source = checkpoints.source_for(settings, world)
    with row_store.prepared(settings, world, source.encoder, partial(examples.pairs, source)) as data:
        frozen = None if settings.has_adapter else Model(settings, world, source, data.tallies, frozen=True)
        model = Model(settings, world, source, data.tallies)
        model.remove_dropout()  # its noise would count as a difference from the base
        with Loop(model, data) as loop:
            preferences = Preferences(loop, settings.beta, frozen)
            loop.run(preferences.step, preferences.evaluate)


@dataclass(frozen=True)
class Preferences:
    loop: Loop[Pair]
    beta: float
    frozen: Model | None  # the base, unless turning the adapter off gives it

    def step(self) -> None:
        loop, batch = self.loop, self.loop.feed.batch()
        means = self._means(loop.fitting(self.backward, batch), len(batch))
        del means["loss"]  # the loop has its own
        loop.step(sum(pair.length for pair in batch), False, **means)

    def backward(self, batch: Sequence[Pair]) -> torch.Tensor:
        """Returns this process's sums of the metrics."""
        sums = torch.zeros(len(_METRICS))
        for pairs in self.loop.passes(batch):
            found = self._summed(pairs)
            self.loop.backward(found[0] / len(batch))
            sums += found.detach().cpu()
        return sums

    def evaluate(self, suffix: str) -> None:
        loop, sums = self.loop, torch.zeros(len(_METRICS))

        def own_sums(batch: Sequence[Pair]) -> torch.Tensor:
            return torch.stack([self._summed(pairs).cpu() for pairs in loop.passes(batch)]).sum(0)

        with loop.model.evaluating():
            for numbered in loop.feed.evaluation(loop.settings.batch_size):
                sums += loop.fitting(own_sums, [pair for _, pair in numbered])
        means = self._means(sums, len(loop.feed.held_out))
        preferred = f"{means['accuracy']:.0%} of the chosen answers have gained on the rejected"
        loop.world.say(f"held-out loss after {loop.at.step} steps: {means['loss']:.4f}; {preferred}")
        shown = ("loss",) if suffix else means  # the others start at 0
        loop.report(**{f"eval_{name}{suffix}": means[name] for name in shown})

    def _summed(self, pairs: Sequence[Pair]) -> torch.Tensor:
        """The metrics of one pass. A pair's prompt is computed once, where the model can be packed."""
        model, base = self.loop.model, self.frozen or self.loop.model
        adapter_off = contextlib.nullcontext() if self.frozen else model.net.disable_adapter()
        with base.evaluating(), adapter_off:
            before = _of_answers(base, pairs)
        chosen, rejected = (self.beta * (_of_answers(model, pairs) - before)).T
        margin = chosen - rejected
        losses = -torch.nn.functional.logsigmoid(margin)
        return torch.stack([losses, (margin > 0).float(), chosen, rejected, margin]).sum(1)

    def _means(self, own_sums: torch.Tensor, count: int) -> dict[str, float]:
        sums = self.loop.world.sum(*own_sums.tolist())
        return {name: total / count for name, total in zip(_METRICS, sums, strict=True)}


def _of_answers(model: Model, pairs: Sequence[Pair]) -> torch.Tensor:
    """The log-probability of each pair's chosen and rejected answer."""
    rows = [row for pair in pairs for row in (pair.chosen, pair.rejected)]
    found = model.log_probabilities(rows)
    sums = [part.sum() for part in torch.split(found, [row.labels for row in rows])] if rows else []
    return (torch.stack(sums) if sums else found).view(-1, 2)
