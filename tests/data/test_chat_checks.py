"""The check of the chat template before launch, and `dayfly rows`."""

import json
import os
from pathlib import Path

import pytest

from dayfly.cli.main import main
from dayfly.data import chat_notes
from dayfly.data.dataset import Dataset
from dayfly.errors import UsageError
from dayfly.spec.load import load
from dayfly.stacks.prepare.recipe import chats, checks
from dayfly.stacks.prepare.upload import Contents
from tests.data import configs
from tests.data.hub import COMMIT
from tests.recipes import tiny

NO_TOOLS = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}"
NO_TOOLS += "{{ '[assistant]' if add_generation_prompt }}"
CALLING = NO_TOOLS.replace("{{ eos", "{{ m.tool_calls | default('') | tojson }}{{ eos")
CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "clock", "arguments": "{}"}}]}
GOOD = [{"prompt": f"Double {number}.", "completion": str(2 * number)} for number in (1, 2, 3)]
CALLED = [*GOOD, {"messages": [{"role": "user", "content": "Time?"}, CALL]}]
NAMED = {
    "messages": [{"role": "user", "content": "Hi", "name": "bo"}, {"role": "assistant", "content": "Hi"}]
}
REFUSED = r"d.jsonl:4: the model's chat template leaves out the tool call of turn 2"


def write(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def described(template):
    return json.dumps({"chat_template": template, "eos_token": {"content": "</s>"}})


@pytest.fixture
def job(workdir):
    def make(rows, files=None, setup=None, **recipe):
        write(workdir / "d.jsonl", rows)
        if files is not None:
            (workdir / "m").mkdir(exist_ok=True)
            usual = {
                "config.json": json.dumps(configs.TINY),
                "model.safetensors": "?",
                "tokenizer.json": "{}",
            }
            for name, text in (usual | files).items():
                (workdir / "m" / name).write_text(text)
        recipe = {"kind": "sft", "model": "m", "dataset": "d.jsonl"} | recipe
        return load({"name": "j", "provider": "local", "recipe": recipe, "setup": setup})

    return make


def line(job):
    return checks.check_offline(job).datasets["dataset"].text


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config.json": described(NO_TOOLS)},
        {"tokenizer_config.json": described([{"name": "default", "template": NO_TOOLS}])},
        {"tokenizer_config.json": described(CALLING), "chat_template.jinja": NO_TOOLS},
        {"chat_template.jinja": CALLING, "chat_template.json": described(NO_TOOLS)},
    ],
)
def test_a_row_that_a_folders_template_would_lose_is_refused_before_launch(job, workdir, files):
    assert line(job(GOOD, files)).endswith("all pass the chat template")
    with pytest.raises(UsageError, match=REFUSED):
        line(job(CALLED, files))
    (workdir / "d.jsonl").rename(workdir / "e.jsonl")
    with pytest.raises(UsageError, match="e.jsonl:4: "):
        line(job(GOOD, files, eval_dataset="e.jsonl"))


def test_no_template_is_a_verdict_unless_setup_may_add_one(job):
    files = {"tokenizer_config.json": '{"eos_token": "</s>"}'}
    with pytest.raises(UsageError, match="d.jsonl:4: the model has no chat template"):
        line(job(CALLED, files))
    assert line(job(CALLED, files, setup="cp t.jinja m/")).endswith("checked on the machine")


def test_the_plan_says_if_only_the_first_rows_were_checked(job, monkeypatch):
    monkeypatch.setattr(chats, "_MOST_TURNS", 6)
    assert "the first 2 pass the chat template" in line(job(CALLED, {"chat_template.jinja": NO_TOOLS}))


def test_the_plan_says_what_the_template_leaves_out(job):
    given = job([NAMED, *GOOD], {"chat_template.jinja": NO_TOOLS})
    assert chat_notes.NAME in checks.check_offline(given).notes


def test_a_hub_models_template_comes_from_the_hub_or_else_from_its_cache(job, hub, workdir):
    hub.model("a/m", configs.TINY)
    hub.repositories["a/m"].files["chat_template.jinja"] = NO_TOOLS.encode()
    given = job(CALLED, model="a/m")
    assert line(given).endswith("checked on the machine")
    with pytest.raises(UsageError, match=REFUSED):
        checks.for_plan(given, Contents(given.spec), offline=False)
    cache = Path(os.environ["HF_HOME"], "hub", "models--a--m")
    for name, text in {"refs/main": COMMIT, f"snapshots/{COMMIT}/chat_template.jinja": NO_TOOLS}.items():
        (cache / name).parent.mkdir(parents=True)
        (cache / name).write_text(text)
    with pytest.raises(UsageError, match=f"{REFUSED}.*\n.*from the hub's cache"):
        line(given)


@pytest.fixture
def shown(workdir, capsys):
    """Runs `dayfly rows` with a tokenizer of single bytes. Returns the exit code, stdout and stderr."""
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = NO_TOOLS
    tokenizer.save_pretrained(workdir / "m")
    (workdir / "m" / "config.json").write_text(json.dumps(configs.TINY))
    (workdir / "job.yaml").write_text("provider: local\nrecipe: {kind: sft, model: m, dataset: d.jsonl}")

    def run(rows, *arguments):
        write(workdir / "d.jsonl", rows)
        with pytest.raises(SystemExit) as ended:
            main(["rows", str(workdir / "job.yaml"), *arguments])
        return ended.value.code or 0, *capsys.readouterr()

    return run


@pytest.mark.slow
def test_rows_shows_what_is_learnt_and_what_is_not_read(shown):
    code, out, err = shown([row | {"source": "x"} for row in GOOD], "--json", "--count", "2")
    assert code == 0 and "`source`" in err
    assert json.loads(out) == [
        {"text": f"[user]Double {n}.<|im_end|>[assistant]{2 * n}<|im_end|>", "learnt": [f"{2 * n}<|im_end|>"]}
        for n in (1, 2)
    ]
    assert chat_notes.NAME in shown([NAMED])[2]
    assert "d.jsonl:3, 29 tokens\n[user]Double 3.<|im_end|>[assistant][[6<|im_end|>]]" in shown(GOOD)[1]


@pytest.mark.slow
def test_rows_shows_what_is_left_after_max_length(shown):
    rows = [{"prompt": "a", "completion": "0123456789" * 9}, {"prompt": "a" * 50, "completion": "b"}]
    _, out, err = shown(rows, "--json", "--set", "recipe.max_length=32")
    assert [row["learnt"] for row in json.loads(out)] == [
        ["0123456789012"]
    ] and "d.jsonl:2 is left out" in err


@pytest.mark.slow
def test_rows_shows_both_sides_of_a_pair_and_a_prompt_alone(shown, workdir):
    out = shown([{"prompt": "a", "chosen": "b", "rejected": "c"}], "--json", "--set", "recipe.kind=dpo")[1]
    assert [row["learnt"] for row in json.loads(out)] == [["b<|im_end|>"], ["c<|im_end|>"]]
    alike = [{"prompt": "a", "chosen": "b" * 40, "rejected": "b" * 41}]
    _, out, err = shown(alike, "--json", "--set", "recipe.kind=dpo", "--set", "recipe.max_length=32")
    assert json.loads(out) == [] and "no difference between the two answers" in err
    recipe = {"kind": "grpo", "model": "m", "dataset": "d.jsonl", "rewards": [{"exact_match": True}]}
    (workdir / "job.yaml").write_text(json.dumps({"provider": "local", "recipe": recipe}))
    out = shown(GOOD[:1], "--json")[1]
    assert json.loads(out) == [{"text": "[user]Double 1.<|im_end|>[assistant]", "learnt": []}]


@pytest.mark.slow
def test_a_refused_row_fails_in_a_file_and_is_skipped_in_a_hub_dataset(shown, workdir, monkeypatch):
    code, _, err = shown(CALLED)
    assert code == 2 and REFUSED in err
    monkeypatch.setattr(Dataset, "files", lambda _: [(workdir / "d.jsonl", "a/b/d.jsonl")])
    code, out, err = shown(CALLED, "--json", "--set", "recipe.dataset=a/b")
    assert (code, len(json.loads(out))) == (0, 3) and f"passed over: 1; the first is a/b/{REFUSED}" in err
