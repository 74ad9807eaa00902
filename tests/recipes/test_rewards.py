"""Rewards: as a spec names them, as the launcher checks them, and as they score."""

import dataclasses
import json
import sys

import pytest

from dayfly.data.rows import Row, Shape
from dayfly.errors import DayflyError, UsageError
from dayfly.plan import architecture, vram
from dayfly.plan.gpu_fit import Fit
from dayfly.spec.load import load
from dayfly.spec.recipes import Grpo
from dayfly.stacks.prepare.recipe import checks
from dayfly.trainer.recipes.rewards import Reply, Rewards
from dayfly.trainer.recipes.settings import GrpoSettings

pytestmark = pytest.mark.usefixtures("workdir")
RECIPE = {"kind": "grpo", "model": "m", "dataset": "rows.jsonl", "rewards": "exact_match"}
THINK = {"format": "<think>...</think><answer>...</answer>"}
HASHES = {"exact_match": True, "extract": r"#### (\S+)"}


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])


def job(**changes):
    return load({"provider": "local", "recipe": RECIPE | changes})


def rewards(*given):
    return Rewards(job(rewards=list(given)).spec.recipe.model_dump()["rewards"])


def scores(workdir, code, prompt="Hi"):
    (workdir / "mine.py").write_text(code)
    row = Shape({}, "grpo").row({"prompt": prompt, "Level": 3}, "rows.jsonl:7")
    return rewards("mine.py:f").score(
        [Reply(row, "a", [1]), Reply(row, "bc", [2, 3])], ["level", "rare"], None
    )["f"]


@pytest.mark.parametrize(
    ("reward", "expected", "passing", "failing"),
    [
        ("exact_match", "Paris", [" Paris\n"], ["paris", "Paris.", ""]),
        ("Exact Match", "1200", ["1,200", "1200.0"], ["12,00", "01200", "1200 or 3"]),
        (HASHES, "8 * 9\n#### 72", ["#### 3 no, #### 72"], ["72", "#### 72 #### 3"]),
        (HASHES, "72", ["#### 72"], ["#### 7"]),
        ({"regex": r"^\d+$"}, "", [" 12\n"], ["12 cm"]),
        ({"format": "JSON"}, "", ['{"a": 1}', "[]"], ["3", "{", "[NaN]", "[" * 10**5]),
        (
            THINK,
            "",
            ["<think>a\nb < c</think>\n<answer> 2 </answer>\n"],
            ["<think> </think><answer>2</answer>"],
        ),
        (THINK, "", [], ["<think>a</think><answer>1</answer><answer>2</answer>", "<think>" + "a " * 10**5]),
        ({"format": "Answer: ..."}, "", ["Answer: 4"], ["Answer:", "So, Answer: 4"]),
    ],
)
def test_a_built_in_reward_is_one_or_nothing(reward, expected, passing, failing):
    replies = [Reply(Row((), expected), text, []) for text in passing + failing]
    assert [*rewards(reward).score(replies, (), None).values()] == [[1] * len(passing) + [0] * len(failing)]


def test_rewards_that_apply_are_added_by_weight():
    both = rewards({"regex": "a", "weight": 2}, {"regex": "b", "weight": -0.5})
    totals = [both.total({"regex": a, "regex_2": b}) for a, b in ((1, 1), (None, 1), (None, None))]
    assert totals == [1.5, -0.5, None]


@pytest.mark.parametrize(
    ("code", "wanted"),
    [
        ("def f(completions, **kwargs): return [len(one) for one in completions]", [1, 2]),
        ("def f(completion_ids, Level): return [sum(completion_ids[1]), Level[0]]", [5, 3]),
        ("async def f(prompts, rare, **_): return (prompts == ['Hi', 'Hi'], rare[0])", [1, None]),
        ("import numpy\ndef f(log_metric, **_):\n log_metric('x', 1)\n return numpy.ones(2)", [1, 1]),
    ],
)
def test_a_function_is_called_as_trl_calls_it(workdir, code, wanted):
    assert scores(workdir, code) == wanted


def test_a_prompt_of_turns_gets_its_completions_as_turns(workdir):
    code = "def f(prompts, completions): return [len(one[1][0]['content']) for one in (prompts, completions)]"
    assert scores(workdir, code, [{"role": "user", "content": "Hello"}]) == [5, 2]


@pytest.mark.parametrize(
    ("code", "says"),
    [
        (
            "def f(**_): return [1, float('nan')]",
            "rows.jsonl:7: the reward `mine.py:f` gave nan for the completion 'bc'",
        ),
        ("def f(**_): return ['1', 1]", "gave '1' for"),
        ("def f(**_): return [1]", "a list of 1 for 2 completions"),
        ("def f(**_): return 1.0", "returned 1.0, not a list"),
        ("def f(**_):\n    return {}['x']", r"(?s)failed: KeyError: 'x'\n +File \S+mine.py\", line 2"),
        ("def f(**_): raise SystemExit(0)", "failed: SystemExit"),
        ("def f(levle): pass", "(?s)takes `levle`.*Did you mean `level`"),
        ("import no_such_module", "(?s)cannot import mine.py.*`setup`"),
    ],
)
def test_a_function_that_misbehaves_is_named(workdir, code, says):
    with pytest.raises(DayflyError, match=says):
        scores(workdir, code)


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"kind": "gpro"}, "recipe.kind: .*Did you mean `grpo`"),
        ({"group_sise": 2}, "recipe.group_sise: .*Did you mean `group_size`"),
        ({"group_size": 1}, "recipe.group_size: .*2"),
        ({"beta": 0.1}, "`kl_weight`"),
        ({"parallel": "fsdp"}, "whole model"),
        ({"rewards": []}, "empty"),
        ({"rewards": "mine.py"}, "rewards.py:NAME"),
        ({"rewards": "../mine.py:f"}, "in the workdir"),
        ({"rewards": {"regex": "("}}, "not a regular expression"),
        ({"rewards": {"regex": "a", "wieght": 2}}, "Did you mean `weight`"),
        ({"rewards": {"regex": "a", "format": "json"}}, "both given"),
        ({"rewards": {"format": "xml"}}, "not a format"),
        ({"rewards": "exact_match"}, "rows.jsonl:2: the row has no answer"),
        ({"rewards": "mien.py:f"}, "recipe.rewards.0: .*Did you mean `mine.py`"),
        ({"rewards": "mine.py:scor"}, "no function `scor`.*Did you mean `score`"),
        ({"rewards": "mine.py:typo"}, "mine.py:4: .*`anser`.*Did you mean `answer`"),
        ({"rewards": "broken.py:f"}, "broken.py:1: not valid Python"),
        ({"rewards": ["mine.py:score", "mine.py:imported", "mine.py:made"]}, None),
    ],
)
def test_the_launcher_finds_a_bad_reward_without_running_it(workdir, changes, says):
    rows = [{"prompt": "a", "answer": "b"}, {"prompt": "c"}]
    (workdir / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (workdir / "broken.py").write_text("def f(:\n")
    (workdir / "mine.py").write_text(
        "raise SystemExit\nfrom elsewhere import imported\ndef score(completions, answer, scale=2): ...\n"
        "def typo(completions, anser): ...\nmade = imported(2)\n"
    )
    if says:
        with pytest.raises(UsageError, match=f"(?s){says}"):
            checks.check_offline(job(**changes))
    else:
        assert checks.check_offline(job(**changes)).summary.rows == 2


def test_the_machine_knows_every_setting():
    assert {one.name for one in dataclasses.fields(GrpoSettings)} == Grpo.model_fields.keys() - {"vram"}


def test_the_answers_cache_counts_and_the_remedy_is_one_that_grpo_takes():
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
    model = architecture.read(
        {"model_type": "llama", "num_attention_heads": 32, "num_key_value_heads": 8, **sizes}
    )
    recipe = RECIPE | {"batch_size": 128, "group_size": 16, "max_new_tokens": 1024}
    spec = load({"provider": "aws", "gpu": "H100:2", "recipe": recipe}).spec
    keys_and_values = 64 * 16 * 2048 * 32 * 2 * 1024 * 2
    assert keys_and_values < vram.estimate(model, spec.recipe, 2).cache < keys_and_values * 1.1
    assert Fit(spec, spec.recipe, model, []).requests() == ("H100:2",)  # it samples fewer at once
    spec = load({"provider": "aws", "gpu": "L4:2", "recipe": recipe | {"max_new_tokens": 8192}}).spec
    with pytest.raises(UsageError, match="GB on each GPU") as refusal:
        Fit(spec, spec.recipe, model, []).requests()
    assert "fsdp" not in str(refusal.value)
