"""Training on images, against stock transformers. DAYFLY_ALL_MODEL_TYPES=1 compares every listed type."""

import json
import os
import zipfile
from pathlib import Path

import pytest

from dayfly.errors import UsageError
from dayfly.plan.vision_types import TOKENS
from dayfly.stacks.prepare.recipe import model_types
from tests.recipes import tiny, tiny_vision

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
SAMPLE = ("gemma3", "llava", "mistral3", "qwen2_5_vl", "smolvlm")


def turn(role, *parts):
    """As stock transformers takes it. A part that names a file is an image."""
    typed = [
        {"type": "image", "path": one} if ".png" in one else {"type": "text", "text": one} for one in parts
    ]
    return {"role": role, "content": typed}


@pytest.fixture
def chats(tmp_path):
    sizes = (24, 16), (16, 32), (16, 16)
    a, b, c = (tiny_vision.picture(tmp_path / f"{n}.png", size, n) for n, size in enumerate(sizes))
    first = [turn("user", a, "What?"), turn("assistant", "Crates")]
    return [
        first,
        [turn("user", "No image"), turn("assistant", "Fine")],
        [
            turn("user", b, c, "Both?"),
            turn("assistant", "Two"),
            turn("user", a, "And?"),
            turn("assistant", "One"),
        ],
        [turn("user", tiny_vision.picture(tmp_path / "other.png", seed=9), "What?"), first[1]],
    ]


def written(folder, rows):
    file = Path(folder, "rows.jsonl")
    file.write_text(
        "".join(json.dumps(one if isinstance(one, dict) else {"messages": one}) + "\n" for one in rows)
    )
    return str(file)


def prepared(given):
    from dayfly.data.dataset import Dataset
    from dayfly.trainer.recipes import examples
    from dayfly.trainer.recipes.model_source import Source
    from dayfly.trainer.recipes.row_store import Tally
    from dayfly.trainer.recipes.settings import Settings

    settings, tally = Settings.of(given), Tally()
    source = Source.of(settings)
    rows = [one for _, one in examples.singles(source, Dataset.of(settings).rows(), tally)]
    return settings, source, rows, tally


def stock_loss(net, kind, chat, answers):
    """The sum over these answers of the chat, which end with a stop token."""
    processor = tiny_vision.processor(kind)
    inputs = processor.apply_chat_template(chat, tokenize=True, return_dict=True, return_tensors="pt")
    ids, labels = inputs["input_ids"][0].tolist(), inputs["input_ids"] * 0 - 100
    for answer in answers:
        (start,) = (at for at in range(len(ids)) if ids[at : at + len(answer)] == answer)
        labels[0, start : start + len(answer)] = inputs["input_ids"][0, start : start + len(answer)]
    return net(**inputs, labels=labels).loss * sum(map(len, answers)), ids


def answers_of(row):
    import itertools

    runs = itertools.groupby(zip(row.tokens.tolist(), row.scored, strict=True), lambda pair: pair[1])
    return [[token for token, _ in run] for is_learnt, run in runs if is_learnt]


def test_the_listed_types_are_the_tested_ones():
    assert tiny_vision.FAMILIES.keys() == TOKENS.keys() <= model_types.ALL


@pytest.mark.parametrize("kind", sorted(TOKENS) if os.environ.get("DAYFLY_ALL_MODEL_TYPES") else SAMPLE)
def test_tokens_loss_and_gradients_of_a_mixed_batch_are_those_of_stock_transformers(tmp_path, chats, kind):
    import torch
    import transformers

    from dayfly.trainer.recipes.distributed import World
    from dayfly.trainer.recipes.model import Model

    folder = tiny_vision.saved_model(tmp_path / "model", kind)
    given = tiny.settings(folder, dataset=written(tmp_path, chats), tuning="full", max_length=4096)
    settings, source, rows, tally = prepared(given)
    assert (tally.most_tokens, tally.most_images) == (max(row.length for row in rows), 3)
    model = Model(settings, World(torch.device("cpu")), source, [tally])
    losses = [-one.sum() for one in model.log_probabilities(rows).split([row.labels for row in rows])]
    sum(losses).backward()
    stock = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    for chat, row, loss in zip(chats, rows, losses, strict=True):
        learnt = [source.tokenizer.decode(one).strip() for one in answers_of(row)]
        said = [one["content"][0]["text"] for one in chat if one["role"] == "assistant"]
        assert [one.removesuffix(source.tokenizer.eos_token).strip() for one in learnt] == said
        wanted, ids = stock_loss(stock, kind, chat, answers_of(row))
        assert row.tokens.tolist() == ids[: row.length]
        assert loss.item() == pytest.approx(wanted.item(), rel=1e-4)
        wanted.backward()
    assert rows[0].tokens.tolist() == rows[3].tokens.tolist() and abs(losses[0] - losses[3]) > 1e-3
    for name, weight in stock.named_parameters():
        assert (name in model.weights) == any(
            one in name for one in ("language_model", "text_model", "lm_head")
        )
        if name in model.weights and weight.grad is not None:
            torch.testing.assert_close(model.weights[name].grad, weight.grad, rtol=1e-3, atol=1e-3)


def test_an_image_counts_once_towards_max_length_and_is_never_cut(tmp_path, chats):
    def fitted(max_length, context):
        folder = tiny_vision.saved_model(tmp_path / "model", "qwen3_vl", max_position_embeddings=context)
        given = tiny.settings(folder, dataset=written(tmp_path, chats[2:3]), max_length=max_length)
        _, source, rows, tally = prepared(given)
        shown = [
            (len(one.images), source.tokenizer.decode(one.tokens).count("<|image_pad|>")) for one in rows
        ]
        return shown, (tally.cut, tally.dropped), tally.most_tokens

    shown, counts, whole = fitted(1024, 1024)
    assert (shown, counts) == ([(3, 8 + 4 + 6)], (0, 0))
    assert fitted(whole - 15, 1024) == (shown, counts, whole)
    inside_the_last = whole - len("And?_\n<|im_start|>assistant\nOne_") - 4
    assert fitted(1024, inside_the_last)[:2] == fitted(inside_the_last - 10, 1024)[:2] == ([(2, 12)], (1, 0))
    assert fitted(1024, 20)[:2] == ([], (0, 1))


def test_rows_and_models_that_do_not_go_together_are_refused_before_the_weights_load(tmp_path, chats):
    text_only, sees = (
        tiny.saved_model(tmp_path / "text"),
        tiny_vision.saved_model(tmp_path / "sees", "qwen3_vl"),
    )
    thin = tiny_vision.picture(tmp_path / "thin.png", (300, 1))
    for model, chat, says in (
        (sees, [turn("user", "<|image_pad|>"), chats[0][1]], "rows.jsonl:1: .*stand for 1 images"),
        (text_only, chats[0], "image"),
        (sees, [turn("user", thin, "?"), chats[0][1]], "rows.jsonl:1: the model cannot take its image"),
        (
            sees,
            [turn("user", str(tmp_path / "0.png"), "<|image_pad|>"), chats[0][1]],
            "rows.jsonl:1: .*stand for 2 images",
        ),
    ):
        Path(model, "model.safetensors").unlink(missing_ok=True)
        with pytest.raises(UsageError, match=says):
            tiny.train(tmp_path, tiny.settings(model, dataset=written(tmp_path, [chat, chats[0]])))


def preferences(chats):
    return [
        {"prompt": chat[:-1], "chosen": chat[-1:], "rejected": [turn("assistant", "No")]} for chat in chats
    ]


@pytest.mark.parametrize("changes", [{"merge": True}, {"tuning": "full"}, {"kind": "dpo", "tuning": "qlora"}])
def test_the_result_loads_as_its_card_says_and_has_learnt_with_the_vision_part_unchanged(
    tmp_path, chats, changes
):
    """Its type has a causal class too, which lacks the vision part."""
    import torch
    import transformers

    folder = tiny_vision.saved_model(tmp_path / "model", "qwen3_5")
    rows = written(tmp_path, preferences(chats) if "kind" in changes else chats)
    output = tiny.train(tmp_path, tiny.settings(folder, dataset=rows, max_steps=3, batch_size=3, **changes))
    losses = tiny.history(output, "loss")
    assert losses[3] < losses[1]
    if (output / "model").exists():
        assert (output / "model" / "preprocessor_config.json").exists()
    else:
        zipfile.ZipFile(output / "adapter.zip").extractall(output / "model")
    card = (output / "model" / "README.md").read_text().split("```python")[1].split("```")[0]
    exec(card.replace("path/to/this/folder", str(output / "model")), found := {})
    base = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    nets = found["model"], base
    tuned, before = ([one for name, one in net.named_parameters() if "visual" in name] for net in nets)
    assert before and all(torch.equal(*both) for both in zip(tuned, before, strict=True))
    answer = tiny_vision.processor("qwen3_5").tokenizer("Crates")["input_ids"]
    assert len({stock_loss(net, "qwen3_5", chats[0], [answer])[0].item() for net in nets}) == 2


def test_processes_with_and_without_images_end_like_one_also_after_a_resume(tmp_path, chats):
    import torch

    folder, runs = tiny_vision.saved_model(tmp_path / "model", "gemma3"), []
    (tmp_path / "dpo").mkdir()
    text = [[turn("user", f"Text {number}"), chats[1][1]] for number in range(2)]
    usual = {"max_steps": 2, "batch_size": 3, "micro_batch_size": 1}
    sft = tiny.settings(folder, dataset=written(tmp_path, chats + text), gradient_checkpointing=True, **usual)
    dpo = tiny.settings(
        folder, dataset=written(tmp_path / "dpo", preferences(chats + text)), kind="dpo", **usual
    )
    settings = {"ddp": dpo, "fsdp": sft | {"tuning": "full", "parallel": "fsdp"}}
    for name, given in settings.items():
        runs += [(str(tmp_path / name), given, stop_after) for stop_after in (3, None)]
    done = tiny.on_two_processes(runs)
    assert done.stdout.count("resuming after step") == 2 and not done.returncode, done.stderr
    for name, given in settings.items():
        alone = tiny.train(tmp_path / f"{name}-alone", given)
        assert tiny.history(tmp_path / name / "output", "loss") == pytest.approx(
            tiny.history(alone, "loss"), rel=1e-3
        )
        torch.testing.assert_close(
            tiny.weights(tmp_path / name / "output"), tiny.weights(alone), rtol=0, atol=2e-3
        )


def test_a_run_on_text_cannot_be_resumed_on_images_which_train_other_weights(tmp_path, chats):
    from dayfly.errors import DayflyError

    folder, text = tiny_vision.saved_model(tmp_path / "model", "llava"), [turn("user", "Again"), chats[1][1]]
    tiny.train(tmp_path, tiny.settings(folder, dataset=written(tmp_path, [chats[1], text]), max_steps=1))
    with pytest.raises(DayflyError, match="images"):
        tiny.train(tmp_path, tiny.settings(folder, dataset=written(tmp_path, chats), max_steps=2))
