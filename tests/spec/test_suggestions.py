"""A suggestion mends a slip, and never offers a name with another meaning."""

import random
import string

import pytest

from dayfly.errors import UsageError, suggest
from dayfly.market.gpus import GpuRequest
from dayfly.spec.load import load
from dayfly.spec.model import JobSpec, Limits
from dayfly.spec.policy import Rules
from dayfly.spec.recipes import Grpo
from dayfly.typos import nearest
from tests.cli.test_commands import cli as cli

MODELS = (JobSpec, Limits, Rules, Grpo)


@pytest.mark.parametrize(
    ("typed", "known"),
    [
        ("eval_dataset", "dataset"),
        ("evalDataset", "dataset"),
        ("monthly_budget", "max_budget"),
        ("min_price", "max_price"),
        ("max_running", "max_duration"),
        ("max_runs", "max_rows"),
        ("save_steps", "eval_steps"),
        ("warmup_steps", "max_steps"),
        ("eval_batch_size", "batch_size"),
        ("lora_dropout", "lora_rank"),
        ("private_ip", "public_ip"),
        ("ssh_private_key", "ssh_public_key"),
        ("after_launch", "before_launch"),
        ("n_gpu", "gpu"),
        ("cpu", "gpu"),
        ("mode", "model"),
        ("qlora", "lora"),
        ("orpo", "grpo"),
        ("fp16", "bf16"),
        ("soc1", "soc2"),
        ("us-west-1", "us-east-1"),
        ("val_loss", "loss"),
        ("test.jsonl", "train.jsonl"),
    ],
)
def test_a_name_with_another_meaning_is_not_offered(typed, known):
    assert suggest(typed, [known]) == f"Choose from: {known}."


@pytest.mark.parametrize(
    ("keys", "hint"),
    [
        ({"gup": "L4"}, "Did you mean `gpu`?"),
        ({"secret": "A"}, "Did you mean `secrets`?"),
        ({"work_dir": "."}, "Did you mean `workdir`?"),
        ({"command": "x"}, "Did you mean `run`?"),
        ({"duration": "1h"}, "It belongs under `limits`."),
        ({"max_steps": 5}, "It belongs under `recipe`."),
        ({"steps": 5}, "Did you mean `max_steps`, under `recipe`?"),
        ({"keep": 5}, "It belongs under `checkpoints`."),
        ({"budgte": 5}, "Did you mean `budget`, under `limits`?"),
        ({"timeout": "1h"}, "Did you mean `duration`, under `limits`?"),
        ({"limits": {"max_price": 1}}, "Did you mean `price`?"),
        ({"limits": {"gpu": "L4"}}, "`gpu` is a top-level key."),
        ({"limits": {"daily_budget": 1}}, "Choose from: price, budget"),
        ({"recipe": {"learningRate": 1}}, "Did you mean `learning_rate`?"),
        ({"recipe": {"lr": 1}}, "Did you mean `learning_rate`?"),
        ({"recipe": {"max_len": 1}}, "Did you mean `max_length`?"),
        ({"recipe": {"steps": 1}}, "Did you mean `max_steps`?"),
        ({"recipe": {"reward_dataset": "a"}}, "Choose from"),
    ],
)
def test_a_misspelt_or_misplaced_key_is_helped(keys, hint):
    with pytest.raises(UsageError) as refused:
        load({"provider": "local", "run": "x", **keys})
    assert refused.value.hint.startswith(hint)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((other, None) for other in ("A30", "A800", "H20", "H800", "GH200", "P100", "B100", "L20", "A1000")),
        *((other, None) for other in ("RTX 4080", "RTX 3090 Ti", "MI250X", "V100 32GB")),
        ("H1OO", "H100"),
        ("MI300", "MI300X"),
        ("RXT 4090", "RTX 4090"),
    ],
)
def test_another_gpu_is_not_offered(typed, meant):
    with pytest.raises(ValueError, match=f"Did you mean `{meant}`" if meant else "Choose from"):
        GpuRequest.parse(typed)


@pytest.mark.parametrize(
    ("arguments", "meant"),
    [
        ("ls --stauts", "--status"),
        ("ls --tags", "--tag"),
        ("ls --stage", None),
        ("run --env", None),
        ("gpus --min-price", None),
        ("restart", None),
        ("login", None),
    ],
)
def test_flags_and_commands_follow_the_same_rule(cli, arguments, meant):
    said = cli(*arguments.split(), expect=2).err
    assert f"Did you mean '{meant}'?" in said if meant else "Did you mean" not in said


def test_a_slip_in_any_key_is_mended_and_a_further_word_is_not():
    rng = random.Random(1)
    for model in MODELS:
        keys = list(model.model_fields)
        for key in keys:
            for word in rng.sample(["test", "daily", "extra", "min", "no", "default", "n"], 2):
                assert nearest(rng.choice([f"{word}_{key}", f"{key}_{word}"]), keys) is None
            at, letter = rng.randrange(1, len(key) - 1), rng.choice(string.ascii_lowercase)
            before, here, after = key[:at], key[at], key[at + 1 :]
            slips = (after, here * 2 + after, letter + after, after[0] + here + after[1:])
            for typed in (before + slip for slip in slips if "_" not in key[at - 1 : at + 2]):
                assert nearest(typed, [key]) == key, typed
