"""One update on a batch of answers: the clipped objective, with an optional KL penalty."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch

from dayfly.data.tokens import Example
from dayfly.trainer.recipes import row_order
from dayfly.trainer.recipes.loop import Loop
from dayfly.trainer.recipes.settings import GrpoSettings


@dataclass(eq=False)
class Answer:
    """One answer to train on. It has only plain values, since a checkpoint may hold it."""

    prompt: list[int]
    tokens: list[int]
    advantage: float
    old: list[float] | None = None  # log-probabilities before the first update on it
    base: list[float] | None = None  # and with the adapter off

    @property
    def example(self) -> Example:
        tokens = np.array(self.prompt + self.tokens, np.int32)
        return Example(tokens, np.arange(len(tokens)) >= len(self.prompt))


def spread(rewards: Sequence[float | None]) -> float:
    known = [reward for reward in rewards if reward is not None]
    return statistics.stdev(known) if len(known) > 1 else 0


def advantages(rewards: Sequence[float | None]) -> list[float]:
    """The advantages within one group. An answer without a reward has none, and does not affect the rest."""
    if not (deviation := spread(rewards)):
        return [0.0] * len(rewards)
    mean = statistics.fmean(reward for reward in rewards if reward is not None)
    return [0.0 if reward is None else (reward - mean) / (deviation + 1e-4) for reward in rewards]


def backward(loop: Loop[Any], settings: GrpoSettings, answers: Sequence[Answer]) -> dict[str, float]:
    """Every process holds all answers. Fills in their `old` and `base`, and returns metrics."""
    world = loop.world
    own, clipped, kl = loop.fitting(partial(_own_backward, loop, settings), answers)
    if settings.updates_per_batch > 1:  # a resumed run may distribute them differently
        for found in world.gather({n: (one.old, one.base) for n, one in enumerate(answers) if one in own}):
            for number, (old, its_base) in found.items():
                answers[number].old, answers[number].base = old, its_base
    clipped, kl = world.sum(clipped, kl)
    return {"clipped": clipped} | ({"kl": kl} if settings.kl_weight else {})


def _own_backward(
    loop: Loop[Any], settings: GrpoSettings, answers: Sequence[Answer]
) -> tuple[set[Answer], float, float]:
    """Returns the answers that this process took, and their shares of the metrics."""
    model, world = loop.model, loop.world
    count = sum(len(one.tokens) for one in answers)
    # Without the KL penalty, an answer with no advantage has no gradient.
    by_rank = _passes(
        [one for one in answers if one.advantage or settings.kl_weight],
        settings.group_size,
        model.sizes.rows,
        world.size,
    )
    parts, clipped, kl = by_rank[world.rank], 0.0, 0.0
    for part, rows in zip(parts, loop.own_passes([[a.example for a in part] for part in parts]), strict=True):
        lengths = [len(one.tokens) for one in part]
        if settings.kl_weight and any(one.base is None for one in part):
            with torch.no_grad(), model.net.disable_adapter():
                base = model.log_probabilities(rows, settings.temperature)
            for one, its in zip(part, torch.split(base, lengths) if part else (), strict=True):
                one.base = its.tolist()
        new = model.log_probabilities(rows, settings.temperature)
        for one, its in zip(part, torch.split(new.detach(), lengths) if part else (), strict=True):
            one.old = one.old or its.tolist()
        ratio = (new - new.new_tensor([log for one in part for log in one.old or ()])).exp()
        advantage = new.new_tensor([one.advantage for one in part for _ in one.tokens])
        bounded = ratio.clamp(1 - settings.clip, 1 + (settings.clip_high or settings.clip))
        losses = -torch.minimum(ratio * advantage, bounded * advantage)
        clipped += (bounded * advantage < ratio * advantage).sum().item()
        if settings.kl_weight:
            gap = new.new_tensor([log for one in part for log in one.base or ()]) - new
            divergence = (gap.expm1() - gap) * ratio  # the ratio makes its gradient that of the true KL
            losses, kl = losses + settings.kl_weight * divergence, kl + divergence.sum().item()
        loop.backward(losses.sum() / count)
    return {one for part in parts for one in part}, clipped / count, kl / count


def _passes(
    answers: Sequence[Answer], group_size: int, most: int, processes: int
) -> list[list[list[Answer]]]:
    """The passes of each process. A group stays together if it fits, so that its prompt is computed once."""
    size = min(most, group_size)
    groups = [list(group) for _, group in groupby(answers, lambda one: one.prompt)]
    pieces = [group[at : at + size] for group in groups for at in range(0, len(group), size)] or [[]]
    lengths = [sum(len(one.tokens) for one in piece) for piece in pieces]
    by_rank = row_order.micro_batches(pieces, lengths, processes, most // size)
    return [[[one for piece in part for one in piece] for part in own] for own in by_rank]
