"""`dayfly try`. The quickstart's test runs the whole command."""

import json
import shutil
import types
from pathlib import Path

import pytest

from dayfly.errors import DayflyError
from dayfly.stacks.commands import try_
from tests.harness import Heard, Rehearsal
from tests.recipes import tiny, tiny_vision
from tests.recipes.test_outputs import NEW, SHORT, as_its_card_says, refs  # noqa: F401 (a fixture)


def opened(given, output, images=(), system=None, plain=False):
    from dayfly.trainer.recipes.answers import Models

    models = Models()
    return models, models.open(given, str(output), images)["notes"] + models.load(6, system, plain)["notes"]


def stock_answer(model, text):
    words = tiny.tokenizer()
    prompt = words(text, return_tensors="pt")
    tokens = model.generate(**prompt, max_new_tokens=6, do_sample=False, repetition_penalty=1.0)
    return words.decode(tokens[0, prompt["input_ids"].shape[1] :]).removesuffix(words.eos_token)


def chat(*said):
    turns = [{"role": role, "content": text} for role, text in zip(("system", "user")[-len(said) :], said)]  # noqa: B905
    return tiny.tokenizer().apply_chat_template(turns, tokenize=False, add_generation_prompt=True)


@pytest.mark.slow
@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_both_answer_as_with_stock_libraries_at_the_trained_commit(tmp_path, refs, tuning):  # noqa: F811
    import transformers

    rows = [{"system": "Be brief.", "prompt": f"{n}?", "completion": "yes"} for n in range(4)]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    given = tiny.settings("org/tiny", dataset=str(file), tuning=tuning, **SHORT)
    output, base = tiny.train(tmp_path, given), transformers.AutoModelForCausalLM.from_pretrained("org/tiny")
    tuned = as_its_card_says(output / ("model" if tuning == "full" else "adapter.zip"))
    (refs / "main").write_text(NEW)
    for prompt, options, text in [
        ("Hi", {}, chat("Be brief.", "Hi")),
        ("Hi", {"system": ""}, chat("Hi")),
        (None, {"system": "Shout."}, chat("Shout.", "0?")),
    ]:
        found = opened(given, output, **options)[0].answers(prompt)
        assert found["tuned"] == stock_answer(tuned, text) != stock_answer(base, text) == found["base"]


@pytest.mark.slow
def test_plain_text_is_continued_greedily_and_no_code_of_the_model_runs(tmp_path):
    base = Path(tiny.saved_model(tmp_path / "base"))
    (base / "generation_config.json").write_text('{"do_sample": true, "repetition_penalty": 0.1}')
    (base / "custom_generate").mkdir()
    (base / "custom_generate" / "generate.py").write_text("raise SystemExit('it ran')")
    (rows := tmp_path / "rows.txt").write_text("".join(f"line {n} of a text\n" for n in range(4)))
    given = tiny.settings(str(base), dataset=str(rows), merge=True, **SHORT)
    output = tiny.train(tmp_path, given)
    wanted = stock_answer(as_its_card_says(output / "model"), "line 0")
    found = opened(given, output)[0].answers(None)
    assert (found["prompt"], found["tuned"], found["cut"]) == ("line 0", wanted, ["tuned", "base"])

    shutil.rmtree(base)
    rows.unlink()
    models, notes = opened(given, output, plain=True)
    assert models.answers("line 0") == found | {"base": None, "cut": ["tuned"]}
    assert "only the tuned model answers" in notes[0]
    with pytest.raises(DayflyError, match="there is no prompt"):
        models.answers(None)
    shutil.rmtree(output / "model")
    with pytest.raises(DayflyError, match="on the run's machine, and is not stored"):
        opened(given, output)


@pytest.mark.slow
@pytest.mark.parametrize("how", [{"tuning": "full"}, {"merge": True}])
def test_an_image_is_shown_as_the_processor_of_the_result_shows_it(tmp_path, how):
    from PIL import Image

    from dayfly.trainer.recipes.vision import processor_class

    image = tiny_vision.picture(tmp_path / "a.png")
    rows = [{"prompt": f"{n}?", "completion": "yes", "image": "a.png"} for n in range(4)]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    base = tiny_vision.saved_model(tmp_path / "base", "qwen3_5")
    given = tiny.settings(base, dataset=str(file), **how, **SHORT)
    output = tiny.train(tmp_path, given)
    processor = processor_class("Qwen3VLProcessor").from_pretrained(output / "model", video_processor=False)
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "0?"}]}
    text = processor.apply_chat_template([turn], add_generation_prompt=True, enable_thinking=False)
    inputs = processor(text=[text], images=[Image.open(image)], return_tensors="pt")
    tokens = as_its_card_says(output / "model").generate(**inputs, max_new_tokens=6)
    wanted = processor.decode(tokens[0, inputs["input_ids"].shape[1] :]).removesuffix("<|im_end|>")
    assert opened(given, output, [image])[0].answers("0?")["tuned"] == wanted
    assert opened(given, output)[0].answers(None)["tuned"] == wanted


@pytest.mark.slow
def test_a_model_that_is_too_large_is_refused_before_its_weights_are_needed(tmp_path, monkeypatch):
    import psutil

    given = tiny.settings(base := tiny.saved_model(tmp_path / "base"), **SHORT)
    output = tiny.train(tmp_path, given)
    Path(base, "model.safetensors").unlink()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(total=2**14))
    with pytest.raises(DayflyError, match="of memory, and this computer has"):
        opened(given, output)


@pytest.mark.parametrize(
    ("job", "missing", "says"),
    [
        ({"run": "true"}, None, "is not a recipe's"),
        ({"recipe": {"kind": "sft", "model": "org/tiny", "dataset": "org/rows"}}, "peft", "`trainer` extra"),
        ({"recipe": {"kind": "sft", "model": "org/tiny", "dataset": "org/rows"}}, None, "has no result yet"),
    ],
)
def test_a_run_that_cannot_be_tried_says_why(workdir, monkeypatch, job, missing, says):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    record = Rehearsal({"provider": "local", **job}).record
    monkeypatch.setattr(try_, "find_spec", lambda name: name != missing)
    with (
        pytest.raises(DayflyError, match=says),
        try_.comparison(record, try_.Options(1, None, False), Heard()),
    ):
        pass
