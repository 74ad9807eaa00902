"""A recipe that runs out of memory goes on with less at once, and ends with the same weights."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.recipes import tiny

pytestmark = pytest.mark.slow
GRPO = {"kind": "grpo", "rewards": "rewards.py:score", "group_size": 4, "max_new_tokens": 4}
GRPO |= {"kl_weight": 0.1, "updates_per_batch": 2, "batch_size": 3}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    import torch

    torch.set_num_threads(1)
    return tiny.saved_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def given(model, workdir):
    def make(kind="sft", model=model, **changes):
        rows = [{"prompt": f"Say {n}.", "completion": str(n) * (1 + n % 5)} for n in range(20)]
        if kind == "dpo":
            rows = [{"prompt": row["prompt"], "chosen": row["completion"], "rejected": "no"} for row in rows]
        (workdir / f"{kind}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (workdir / "rewards.py").write_text(
            "def score(completion_ids, **_):\n  return [*map(sum, completion_ids)]"
        )
        short = {"max_steps": 3, "eval_fraction": 0.2, "learning_rate": 0.003}
        return tiny.settings(model, kind=kind, dataset=str(workdir / f"{kind}.jsonl"), **short | changes)

    return make


def train(folder, settings, fault, *arguments):
    from tests.recipes import short_of_memory

    with mock.patch.object(*getattr(short_of_memory, fault)(*arguments)):
        return tiny.train(folder, settings)


def assert_same(output, wanted):
    import torch

    torch.testing.assert_close(tiny.weights(output), tiny.weights(wanted), atol=1e-4, rtol=0)
    for name in (
        "loss",
        "grad_norm",
        "eval_loss_before",
        "eval_loss",
        "margin",
        "reward",
        "eval_reward",
        "kl",
    ):
        assert tiny.history(output, name) == pytest.approx(tiny.history(wanted, name), rel=1e-3, abs=1e-6)


@pytest.mark.parametrize(
    ("changes", "fault", "says"),
    [
        ({}, ("in_forward", 2), ["of 4; going on with micro batch 2, gradient checkpointing off"]),
        (
            {"gradient_checkpointing": True},
            ("in_forward", 1, 2),
            ["micro batch 2, gradient checkpointing on"],
        ),
        (
            {"micro_batch_size": 2},
            ("in_backward", 0, 3),
            ["1, gradient checkpointing off", "1, gradient checkpointing on"],
        ),
        ({"kind": "dpo", "tuning": "qlora"}, ("in_backward", 4), ["micro batch 2"]),
        (GRPO, ("in_backward", 3, 3), ["micro batch 2"]),
        (GRPO, ("in_sampling", 3), ["sampling 4 answers at once; going on with 2"]),
    ],
    ids=["evaluation", "checkpointed", "second pass", "dpo", "grpo", "sampling"],
)
def test_it_goes_on_with_less_and_the_result_is_the_same(tmp_path, given, capsys, changes, fault, says):
    output = train(tmp_path / "short", given(**changes), *fault)
    said = [line for line in capsys.readouterr().out.splitlines() if line.startswith("out of memory")]
    assert all(text in line for text, line in zip(says, said[-len(says) :], strict=True))
    assert_same(output, tiny.train(tmp_path / "plain", given(**changes)))


def test_the_passes_are_made_again_with_the_same_dropout(tmp_path, given):
    noisy = given(model=tiny.saved_model(tmp_path / "model", attention_dropout=0.3))
    wanted = tiny.train(tmp_path / "plain", noisy | {"micro_batch_size": 2})
    assert_same(train(tmp_path / "short", noisy, "in_backward", 2), wanted)


@pytest.mark.parametrize(("checkpointing", "most"), [(None, -1), (False, 0)])
def test_it_fails_with_what_is_left_to_try(tmp_path, given, monkeypatch, checkpointing, most):
    from dayfly.trainer.recipes import launch
    from tests.recipes import short_of_memory

    (tmp_path / "recipe.json").write_text(json.dumps(given(gradient_checkpointing=checkpointing)))
    monkeypatch.setattr(sys, "argv", ["recipe", str(tmp_path / "recipe.json")])
    monkeypatch.setattr(*short_of_memory.in_backward(most))
    with mock.patch.dict(os.environ, tiny.variables(tmp_path)), pytest.raises(SystemExit) as raised:
        launch.main()
    what, hint = raised.value.code.splitlines()
    assert "2.00 GiB" in what and "`tuning: qlora`" in hint and "micro_batch_size" not in hint
    assert ("gradient_checkpointing" in hint) == (checkpointing is False)


def test_the_card_and_the_real_rows_decide_the_micro_batch(tmp_path, given, capsys, model):
    from dayfly.plan import architecture, vram
    from dayfly.spec.recipes import Sft

    shape, settings = architecture.read(json.loads(Path(model, "config.json").read_text())), given()
    tiny.train(tmp_path / "plain", settings | {"max_steps": 1})
    room = vram.least(shape, Sft(**settings)).needed  # for one row of `max_length`, which is far longer
    for name, size, says in (
        ("large", room, "4, gradient checkpointing off"),
        ("small", 1, "1, gradient checkpointing on"),
    ):
        with mock.patch("dayfly.trainer.recipes.memory.available_bytes", return_value=size):
            tiny.train(tmp_path / name, settings | {"max_steps": 1})
        assert f"micro batch {says}: rows of up to" in capsys.readouterr().out
        assert_same(tmp_path / name / "output", tmp_path / "plain" / "output")


def test_one_of_two_processes_runs_out_and_neither_waits_for_ever(tmp_path, given):
    """Under FSDP, which comes last, the run fails."""
    runs = {
        "last pass": (given(batch_size=7, tuning="qlora"), 1, "in_backward", 2),
        "first pass": (given(batch_size=7, micro_batch_size=2, tuning="full"), 0, "in_backward", 0),
        "evaluation": (given("dpo"), 1, "in_forward", 2),
        "grpo": (given(**GRPO), 1, "in_backward", 2, 2),
        "sampling": (given(**GRPO), 1, "in_sampling", 1),
        "fsdp": (given(parallel="fsdp"), 1, "in_backward", 1),
    }
    done = tiny.on_two_processes(
        [(str(tmp_path / name), *run) for name, run in runs.items()], "tests.recipes.short_of_memory"
    )
    *logs, last = done.stdout.split("loading ")[1:]
    assert done.returncode and "FSDP" in last and "OutOfMemoryError" in done.stderr, done.stdout + done.stderr
    for log, (name, (settings, *_)) in zip(logs, runs.items(), strict=False):
        assert "out of memory" in log
        assert_same(tmp_path / name / "output", tiny.train(tmp_path / f"{name} alone", settings))
