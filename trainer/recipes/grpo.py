"""Group-relative policy optimization: a LoRA adapter learns to prefer the better of its own answers."""

import json
import types
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from dayfly.data.rows import Row
from dayfly.data.tokens import context_of
from dayfly.errors import DayflyError
from dayfly.trainer.recipes import checkpoints, export, grpo_loss, row_store
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.grpo_loss import Answer
from dayfly.trainer.recipes.grpo_sampling import Sampler, stop_tokens
from dayfly.trainer.recipes.loop import Loop
from dayfly.trainer.recipes.model import Model
from dayfly.trainer.recipes.model_source import Source
from dayfly.trainer.recipes.rewards import Reply, Rewards
from dayfly.trainer.recipes.row_store import Tally
from dayfly.trainer.recipes.settings import GrpoSettings

Settings = GrpoSettings
_TOKENS_UNHEEDED = 16  # between checks for SIGTERM
_TRAINING, _HELD_OUT = range(2)
_FLAT_STEPS = 5  # in a row, before a warning


@dataclass(frozen=True)
class Prompt:
    row: Row
    tokens: NDArray[np.int32]


@dataclass(frozen=True)
class Scored:
    text: str
    tokens: list[int]
    surprise: float  # minus the log-probability of its tokens
    scores: dict[str, float | None]
    reward: float | None


@dataclass(frozen=True)
class Rollouts:
    """Generates and scores answers across all processes. Afterwards every process holds all of them."""

    loop: Loop[Prompt]
    settings: Settings
    columns: dict[str, None]  # that any row has
    rewards: Rewards

    def groups(
        self, asked: Sequence[Prompt], keys: Sequence[tuple[int, int]], size: int, temperature: float
    ) -> list[list[Scored]]:
        """`size` answers to each prompt. They depend on the seed and the prompt's key, not on the process."""
        loop, world = self.loop, self.loop.world
        own, shape = asked[world.rank :: world.size], (size, self.settings.max_new_tokens)
        chances = np.empty((len(own), *shape), np.float32)
        for its, key in zip(chances, keys[world.rank :: world.size], strict=True):
            its[:] = 1 - np.random.default_rng([self.settings.seed, *key]).random(shape)
        with loop.model.evaluating():
            sampler = Sampler(loop.model, [prompt.tokens for prompt in own], chances, temperature)
            while world.any(sampler.advance(_TOKENS_UNHEEDED)):
                loop.heed_sigterm()
        loop.heed_sigterm()
        try:
            scored, failure = self._scored(own, size, sampler), None
        except DayflyError as error:
            scored, failure = [], error
        everyones = world.gather((scored, failure))
        if failures := [error for _, error in everyones if error]:
            loop.save()
            world.wait()
            raise failures[0]
        places = (divmod(number, world.size) for number in range(len(asked)))
        return [everyones[rank][0][turn * size : (turn + 1) * size] for turn, rank in places]

    def _scored(self, own: Sequence[Prompt], size: int, sampler: Sampler) -> list[Scored]:
        decode = self.loop.model.tokenizer.decode
        replies = [
            Reply(own[number // size].row, decode(tokens, skip_special_tokens=True), tokens)
            for number, tokens in enumerate(sampler.tokens)
        ]
        at = self.loop.at
        state = types.SimpleNamespace(global_step=at.step, max_steps=self.loop.steps)
        found, scored = self.rewards.score(replies, self.columns, state), []
        for number, (reply, logs) in enumerate(zip(replies, sampler.log_probabilities, strict=True)):
            scores = {name: values[number] for name, values in found.items()}
            scored.append(Scored(reply.text, reply.tokens, -sum(logs), scores, self.rewards.total(scores)))
        return scored


def train(settings: Settings, world: World) -> None:
    rewards = Rewards(settings.rewards)  # first, so that a bad file fails before a long download
    source = checkpoints.source_for(settings, world)
    with row_store.prepared(
        settings, world, source.encoder, partial(_prompts, source, settings, rewards)
    ) as data:
        model = Model(settings, world, source, data.tallies)
        model.remove_dropout()  # which would train a different model from the one that answered
        with Loop(model, data, curve="reward") as loop:
            columns = {name: None for tally in data.tallies for name in tally.columns}
            rollouts, flat = Rollouts(loop, settings, columns, rewards), 0

            def step() -> None:
                nonlocal flat
                flat = 0 if _step(rollouts) else flat + 1
                if flat == _FLAT_STEPS:
                    world.say(f"warning: for {flat} steps no answer scored better than another of its group")

            loop.run(step, partial(_evaluate, rollouts))


def _prompts(
    source: Source, settings: Settings, rewards: Rewards, rows: Iterable[Row], tally: Tally
) -> Iterator[tuple[Row, Prompt]]:
    """One that is too long is left out, since cutting it would change the question."""
    room = _room(source, settings)
    for row in map(rewards.check, rows):
        if len(tokens := source.encoder.prompt(row)) > room:
            tally.count_over_long(row, len(tokens), is_kept=False)
            continue
        tally.columns |= dict.fromkeys(row.columns)
        tally.most_tokens = max(tally.most_tokens, len(tokens) + settings.max_new_tokens)
        yield row, Prompt(row, np.array(tokens, np.int32))


def _room(source: Source, settings: Settings) -> int:
    """How many tokens a prompt may have."""
    context = context_of(source.config)
    if context and context <= settings.max_new_tokens:
        what = f"the model's context of {context} tokens has no room for a prompt and an answer"
        raise DayflyError(what, "Lower `recipe.max_new_tokens`.")
    return min(settings.max_length, context - settings.max_new_tokens) if context else settings.max_length


def _step(rollouts: Rollouts) -> bool:
    """Trains on one batch, and returns whether there was anything to learn."""
    loop, settings, at = rollouts.loop, rollouts.settings, rollouts.loop.at
    if kept := at.carried:
        answers, metrics, done = [Answer(**one) for one in kept["answers"]], kept["metrics"], kept["updates"]
    else:
        (answers, metrics), done = _sampled(rollouts), 0
    found = grpo_loss.backward(loop, settings, answers)
    loop.step(sum(len(one.prompt) + len(one.tokens) for one in answers), bool(kept), **metrics | found)
    carried = {"answers": [*map(vars, answers)], "metrics": metrics, "updates": done + 1}
    at.carried = carried if done + 1 < settings.updates_per_batch else None
    return any(one.advantage for one in answers)


def _sampled(rollouts: Rollouts) -> tuple[list[Answer], dict[str, float]]:
    settings, done = rollouts.settings, rollouts.loop.at.rows
    asked = rollouts.loop.feed.batch()
    keys = [(_TRAINING, done + number) for number in range(len(asked))]
    groups = rollouts.groups(asked, keys, settings.group_size, settings.temperature)
    answers = [
        Answer(prompt.tokens.tolist(), one.tokens, advantage)
        for prompt, group in zip(asked, groups, strict=True)
        for one, advantage in zip(group, grpo_loss.advantages([one.reward for one in group]), strict=True)
    ]
    scored, stops = [one for group in groups for one in group], stop_tokens(rollouts.loop.model)
    spreads = [grpo_loss.spread([one.reward for one in group]) for group in groups]
    metrics = _means(scored) | {
        "reward_std": fmean(spreads),
        "flat_groups": fmean(not spread for spread in spreads),
        "answer_tokens": fmean(len(one.tokens) for one in scored),
        "answers_cut": fmean(one.tokens[-1] not in stops for one in scored),
        "entropy": sum(one.surprise for one in scored) / sum(len(one.tokens) for one in scored),
    }
    return answers, {f"logged_{name}": value for name, value in rollouts.rewards.logged.items()} | metrics


def _evaluate(rollouts: Rollouts, suffix: str) -> None:
    """Scores one answer to each prompt, drawn with the same random numbers every time."""
    loop, settings = rollouts.loop, rollouts.settings
    at_once, scored, lines = settings.batch_size * settings.group_size, list[Scored](), []
    for numbered in loop.feed.evaluation(at_once):
        asked, keys = [prompt for _, prompt in numbered], [(_HELD_OUT, number) for number, _ in numbered]
        groups = rollouts.groups(asked, keys, 1, settings.eval_temperature)
        for prompt, (one,) in zip(asked, groups, strict=True):
            scored.append(one)
            line = {"prompt": prompt.row.messages, "answer": one.text, "reward": one.reward}
            lines.append(json.dumps(line | {"rewards": one.scores}, default=str) + "\n")
    means = _means(scored)
    loop.report(**{f"eval_{name}{suffix}": value for name, value in means.items()})
    shown = f"{means['reward']:.4f}; the first answer is {scored[0].text[:200]!r}"
    loop.world.say(f"held-out reward after {loop.at.step} steps: {shown}")
    if loop.world.leads:
        export.text(f"answers{suffix}.jsonl", "".join(lines))


def _means(scored: Sequence[Scored]) -> dict[str, float]:
    def mean(values: Iterable[float | None]) -> float:
        return fmean([value for value in values if value is not None] or [0])

    names = scored[0].scores if len(scored[0].scores) > 1 else ()
    each = {f"reward_{name}": mean(one.scores[name] for one in scored) for name in names}
    return {"reward": mean(one.reward for one in scored), **each}
