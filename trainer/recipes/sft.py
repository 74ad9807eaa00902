"""Supervised fine-tuning, of a LoRA adapter or of every weight."""

from collections.abc import Sequence
from functools import partial

from dayfly.data.tokens import Example
from dayfly.trainer.recipes import checkpoints, examples, row_store
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.loop import Loop
from dayfly.trainer.recipes.model import Model
from dayfly.trainer.recipes.settings import Settings as Settings


def train(settings: Settings, world: World) -> None:
    source = checkpoints.source_for(settings, world)
    with (
        row_store.prepared(settings, world, source.encoder, partial(examples.singles, source)) as data,
        Loop(Model(settings, world, source, data.tallies), data) as loop,
    ):
        loop.run(partial(_step, loop), partial(_evaluate, loop))


def _step(loop: Loop[Example]) -> None:
    batch = loop.feed.batch()
    loop.fitting(partial(backward, loop), batch)
    loop.step(sum(row.length for row in batch))


def backward(loop: Loop[Example], batch: Sequence[Example]) -> None:
    labels = sum(row.labels for row in batch)  # each counts the same, whichever pass it is in
    for rows in loop.passes(batch):
        loop.backward(-loop.model.log_probabilities(rows).sum() / labels)


def _evaluate(loop: Loop[Example], suffix: str) -> None:
    """In batches of a step's size, so that no pass has more rows than in training."""

    def own_loss(batch: Sequence[Example]) -> float:
        return -sum(loop.model.log_probabilities(rows).sum().item() for rows in loop.passes(batch))

    total, labels = 0.0, 0
    with loop.model.evaluating():
        for numbered in loop.feed.evaluation(loop.settings.batch_size):
            batch = [row for _, row in numbered]
            total, labels = total + loop.fitting(own_loss, batch), labels + sum(row.labels for row in batch)
    loss = loop.world.sum(total)[0] / labels
    loop.world.say(f"held-out loss after {loop.at.step} steps: {loss:.4f}")
    loop.report(**{f"eval_loss{suffix}": loss})
