"""`grpo` on tiny random models: against TRL, against itself, and through the command."""

import json
import os
import zipfile
from unittest import mock

import pytest

from dayfly.errors import DayflyError
from dayfly.spec.recipes import Grpo
from tests.harness import dayfly
from tests.recipes import tiny
from tests.recipes.test_runs import ENV

pytestmark = pytest.mark.slow
PROMPTS = [f"Say {'a' * number}." for number in range(12)]
REWARDS = """
def letters(completions, **kwargs):
    return [sum(letter.isascii() and letter.isalpha() for letter in text) / 6 for text in completions]

def fails_late(completions, trainer_state):
    return [1 / (3 - trainer_state.global_step) for _ in completions]
"""
STOPS = list(range(0, 256, 8))  # so that answers end at different times


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    import torch

    torch.set_num_threads(1)
    return tiny.saved_model(tmp_path_factory.mktemp("model"), eos_token_id=STOPS, attention_dropout=0.3)


@pytest.fixture
def given(model, workdir):
    (workdir / "rewards.py").write_text(REWARDS)
    (workdir / "rows.jsonl").write_text("".join(json.dumps({"prompt": text}) + "\n" for text in PROMPTS))
    recipe = {"kind": "grpo", "model": model, "dataset": "rows.jsonl", "rewards": "rewards.py:letters"}
    sizes = {"max_steps": 6, "batch_size": 3, "group_size": 4, "max_new_tokens": 6, "eval_fraction": 0.25}
    return lambda **changes: Grpo(**recipe | sizes | {"learning_rate": 0.01} | changes).model_dump()


def policy(given):
    """With an adapter that already changes the model."""
    import torch

    model = tiny.model(given)
    model.remove_dropout()
    for weight in model.weights.values():
        weight.data += torch.randn_like(weight) / 20
    return model


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {}),
        ("mistral", {"sliding_window": 5}),
        (
            "gemma3_text",
            {"sliding_window": 5, "head_dim": 8, "layer_types": ["sliding_attention", "full_attention"]},
        ),
        ("gpt2", {}),
        ("gpt_neox", {}),
        ("gemma2", {"sliding_window": 5, "head_dim": 8}),  # not packed
        (
            "qwen3_5_text",
            {"full_attention_interval": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 8},
        ),
    ],
)
def test_answers_are_drawn_with_the_probabilities_that_training_finds(tmp_path, given, kind, changes):
    import numpy as np
    import torch

    from dayfly.trainer.recipes.grpo_loss import Answer
    from dayfly.trainer.recipes.grpo_sampling import Sampler

    model = policy(
        given(model=tiny.saved_model(tmp_path, kind, eos_token_id=STOPS, **changes), micro_batch_size=2)
    )
    prompts = [np.array(one, np.int32) for one in ([1, 2, 3, 4, 5, 6, 7], [1, 2, 9], [5])]
    chances = 1 - np.random.default_rng(0).random((3, 4, 12), np.float32)
    with model.evaluating():
        sampler, alone = (
            Sampler(model, prompts, chances, 0.7),
            Sampler(model, prompts[1:2], chances[1:2], 0.7),
        )
        assert not sampler.advance(12) and not alone.advance(12)
    assert alone.tokens == sampler.tokens[4:8] and len({len(one) for one in sampler.tokens}) > 2
    for *start, last in sampler.tokens:
        assert not set(start) & set(STOPS) and (
            last in (*STOPS, model.tokenizer.eos_token_id) or len(start) == 11
        )
    rows = [Answer(prompts[n // 4].tolist(), tokens, 0).example for n, tokens in enumerate(sampler.tokens)]
    drawn = torch.tensor([log for logs in sampler.log_probabilities for log in logs])
    torch.testing.assert_close(drawn, model.log_probabilities(rows, 0.7), atol=1e-4, rtol=0)


def test_a_token_is_drawn_as_often_as_it_is_likely(given):
    import numpy as np
    import torch

    from dayfly.trainer.recipes.grpo_sampling import Sampler

    model, prompt = policy(given()), np.array([3, 4], np.int32)
    evenly = np.linspace(0, 1, 2001, dtype=np.float32)[1:].reshape(1, -1, 1)
    with model.evaluating():
        sampler, greedy = Sampler(model, [prompt], evenly, 0.5), Sampler(model, [prompt], evenly[:, :1], 0)
        sampler.advance(1), greedy.advance(1)
        wanted = (model.net(torch.tensor([[3, 4]])).logits[0, -1] / 0.5).softmax(0)
    shares = torch.tensor(sampler.tokens)[:, 0].bincount(minlength=len(wanted)) / 2000
    torch.testing.assert_close(shares, wanted, atol=1 / 1900, rtol=0)
    assert greedy.tokens == [[wanted.argmax()]]


@pytest.mark.parametrize("kl_weight", [0, 0.3])
def test_loss_and_gradients_are_trls_before_and_after_the_weights_have_moved(tmp_path, given, kl_weight):
    import datasets
    import peft
    import torch
    import transformers
    import trl

    from dayfly.trainer.recipes import grpo_loss
    from dayfly.trainer.recipes.loop import Loop

    same = {
        "temperature": 0.8,
        "clip": 0.1,
        "clip_high": 0.15,
        "kl_weight": kl_weight,
        "updates_per_batch": 2,
    }
    model = policy(given(micro_batch_size=3, **same))
    rewards = [0.0, 1.0, 3.0, 1.5, 2.0, 2.0, 2.0, 2.0, None, 1.0, -1.0, 0.5]
    config = trl.GRPOConfig(
        str(tmp_path),
        **{"temperature": 0.8, "epsilon": 0.1, "epsilon_high": 0.15, "beta": kl_weight, "num_iterations": 2},
        **{"num_generations": 4, "per_device_train_batch_size": 12, "max_completion_length": 6},
        **{"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none"},
        generation_kwargs={"eos_token_id": model.tokenizer.eos_token_id, "sequence_bias": [[[257], 4.0]]},
    )
    trainer = trl.GRPOTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(model.settings.model, attention_dropout=0.0),
        lambda **_: rewards,
        config,
        train_dataset=datasets.Dataset.from_dict({"prompt": PROMPTS}),
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear"),
    )
    theirs = {name: weight for name, weight in trainer.model.named_parameters() if weight.requires_grad}
    trainer.model.load_state_dict(model.weights, strict=False)
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    batch = trainer._generate_and_score_completions([{"prompt": p} for p in PROMPTS[:3] for _ in range(4)])

    def unpadded(part):
        return [
            ids[mask == 1].tolist()
            for ids, mask in zip(batch[f"{part}_ids"], batch[f"{part}_mask"], strict=True)
        ]

    advantages = [one for at in (0, 4, 8) for one in grpo_loss.advantages(rewards[at : at + 4])]
    answers = list(map(grpo_loss.Answer, unpadded("prompt"), unpadded("completion"), advantages))
    assert len({len(one.tokens) for one in answers}) > 2
    with mock.patch.dict(os.environ, tiny.variables(tmp_path)):
        loop = Loop(model, tiny.rows_by_key(range(9)))
        for has_moved in (False, True):
            loss = trainer.compute_loss(trainer.model, batch)
            wanted = dict(zip(theirs, torch.autograd.grad(loss, list(theirs.values())), strict=True))
            metrics, its_metrics = (
                grpo_loss.backward(loop, model.settings, answers),
                trainer._metrics["train"],
            )
            torch.testing.assert_close(
                {n: w.grad for n, w in model.weights.items()}, wanted, atol=1e-5, rtol=1e-4
            )
            loop.step(tokens=1)
            assert (
                loop.metrics["loss"] == pytest.approx(loss.item(), abs=1e-5)
                and loop.metrics["grad_norm"] > 0.01
            )
            assert (metrics["clipped"] > 0.2) == has_moved
            assert metrics["clipped"] == pytest.approx(its_metrics["clip_ratio/region_mean"][-1])
            assert not kl_weight or metrics["kl"] == pytest.approx(its_metrics["kl"][-1], rel=1e-3)
            trainer.model.load_state_dict(model.weights, strict=False)


def test_a_run_stopped_between_updates_or_spread_over_two_processes_ends_with_the_same_weights(
    tmp_path, given
):
    import torch

    reused = given(updates_per_batch=2, kl_weight=0.1, gradient_checkpointing=True)
    wanted = tiny.train(tmp_path / "whole", reused)
    assert max(tiny.history(wanted, "clipped").values()) > 0 and tiny.history(wanted, "kl")[6] > 0
    for stop_after, step in ((7, 3), (3, 4)):  # a step has two passes
        stopped = tiny.train(tmp_path / "stopped", reused, stop_after=stop_after)
        assert max(tiny.history(stopped, "reward")) == step
    resumed = tiny.train(tmp_path / "stopped", reused)
    torch.testing.assert_close(tiny.weights(resumed), tiny.weights(wanted), atol=0, rtol=0)

    # One prompt leaves a process with nothing to draw or to learn from.
    lone = given(batch_size=1, updates_per_batch=2, kl_weight=0.1)
    runs = [(str(tmp_path / "two"), reused, 3), (str(tmp_path / "lone"), lone, None)]
    done = tiny.on_two_processes(runs)
    assert "weights after step 3" in done.stdout and not done.returncode, done.stdout + done.stderr
    for found, alike in (
        (tiny.train(tmp_path / "two", reused), wanted),
        (tmp_path / "lone" / "output", tiny.train(tmp_path / "one", lone)),
    ):
        torch.testing.assert_close(tiny.weights(found), tiny.weights(alike), atol=2e-4, rtol=0)
        for name in ("reward", "eval_reward", "kl", "grad_norm"):
            assert tiny.history(found, name) == pytest.approx(tiny.history(alike, name), rel=1e-3, abs=1e-6)


def test_a_reward_that_crashes_is_named_and_the_steps_before_it_are_kept(tmp_path, given):
    with pytest.raises(DayflyError, match=r"(?s)`rewards.py:fails_late` failed: ZeroDivisionError.*line 6"):
        tiny.train(tmp_path, given(rewards="rewards.py:fails_late"))
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step-3.pt"]


@pytest.mark.engine
def test_a_trial_raises_the_held_out_reward_and_leaves_every_output(tmp_path, workdir, given, home):
    (workdir / ".dayflyignore").write_text("rewards.py\n")
    (workdir / "rows.jsonl").write_text("".join(f'{{"prompt": "Say {n}."}}\n' for n in range(64)))
    rewards = ["rewards.py:letters", {"regex": "^[a-z]", "weight": 0.1}]
    recipe = given(rewards=rewards, max_steps=500, group_size=16, eval_temperature=1, eval_fraction=0.5)
    (workdir / "job.json").write_text(json.dumps({"provider": "local", "env": ENV, "recipe": recipe}))
    done = dayfly("run", "job.json", "--trial", "--yes", "--json", "--output", output := tmp_path / "out")
    metrics = done.json["metrics"]
    assert "step 10/10  reward" in done.stderr and "well-formed PEFT adapter" in done.stderr
    assert metrics["eval_reward_letters"] > metrics["eval_reward_letters_before"]
    assert metrics["reward"] == pytest.approx(metrics["reward_letters"] + metrics["reward_regex"] / 10)
    answers = [json.loads(line) for line in (output / "answers.jsonl").read_text().splitlines()]
    assert sum(one["reward"] for one in answers) / 32 == pytest.approx(metrics["eval_reward"])
    assert {"answers_before.jsonl", "metrics.jsonl", "reward.svg"} < {path.name for path in output.iterdir()}
    assert '"function": "rewards.py:letters"' in zipfile.Path(output / "adapter.zip", "README.md").read_text()
