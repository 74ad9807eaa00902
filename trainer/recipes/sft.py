"""Supervised fine-tuning, of a LoRA adapter or of every weight."""

from collections.abc import Sequence

from dayfly.data.dataset import Dataset
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.examples import Examples, tokenized
from dayfly.trainer.recipes.loop import Loop
from dayfly.trainer.recipes.model import Model
from dayfly.trainer.recipes.row_order import Order
from dayfly.trainer.recipes.settings import Settings as Settings


def train(settings: Settings, world: World) -> None:
    model, data = Model(settings, world), Dataset.of(settings)
    with tokenized(data.rows(), model.tokenizer, model.max_length, world) as examples:
        tally = examples.tally
        order = Order(tally.rows, settings.eval_fraction, settings.seed)
        held_out, epochs = order.held_out, settings.max_steps * settings.batch_size / order.training_rows
        trained = sum(weight.numel() for weight in model.weights.values())
        world.say(
            f"{order.training_rows:,} training rows, {len(held_out):,} held out; "
            f"training {trained:,} weights for {epochs:.3g} epochs"
        )
        over_long = {"rows_cut": tally.cut, "rows_dropped": tally.dropped}
        facts = {"dataset": settings.dataset, "sha256": world.share(data.sha256() if world.leads else "")}
        counts = {"training_rows": order.training_rows, "held_out_rows": len(held_out), **over_long}

        with Loop(model, facts | counts) as loop:
            loop.report(**over_long)
            if not loop.at.step:
                loop.report(eval_loss_before=held_out_loss(loop, examples, held_out))
            while loop.running():
                batch = [examples[number] for number in order.batch(loop.at.rows, settings.batch_size)]
                labels = sum(row.labels for row in batch)  # each counts the same, whichever pass it is in
                for rows in loop.passes(batch):
                    loop.backward(-model.log_probabilities(rows).sum() / labels)
                loop.step(rows=len(batch), tokens=sum(len(row.tokens) for row in batch))
                if loop.evaluation_is_due:
                    loop.report(eval_loss=held_out_loss(loop, examples, held_out))
            loop.report(eval_loss=held_out_loss(loop, examples, held_out))


def held_out_loss(loop: Loop, examples: Examples, held_out: Sequence[int]) -> float:
    """In batches of a step's size, so that no pass has more rows than in training."""
    total, labels, size = 0.0, 0, loop.settings.batch_size
    by_length = sorted((examples[number] for number in held_out), key=lambda row: len(row.tokens))
    with loop.model.evaluating():
        for start in range(0, len(by_length), size):
            for rows in loop.passes(by_length[start : start + size]):
                found = loop.model.log_probabilities(rows)
                total, labels = total - found.sum().item(), labels + len(found)
    total, count = loop.world.sum(total, labels)
    loop.world.say(f"held-out loss after {loop.at.step} steps: {total / count:.4f}")
    return total / count
