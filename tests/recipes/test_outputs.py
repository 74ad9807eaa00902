"""What a run delivers: from which commit of its base, merged or not, and with which stop tokens."""

import json
import shutil
import types
from pathlib import Path

import pytest

from dayfly.errors import DayflyError
from dayfly.spec.recipes import of_its_kind
from dayfly.trainer.agent.outputs import check_adapter
from tests.recipes import tiny

pytestmark = pytest.mark.slow
OLD, NEW = "a" * 40, "b" * 40
SHORT = {"max_steps": 3, "max_rows": 4, "batch_size": 1}


@pytest.fixture
def refs(tmp_path, monkeypatch):
    """`org/tiny` in the hub's cache. `main` and `v1` are at the old commit, and `v2` at the new."""
    from huggingface_hub import constants

    repository = tmp_path / "cache" / "models--org--tiny"
    tiny.saved_model(repository / "snapshots" / OLD)
    tiny.saved_model(repository / "snapshots" / NEW, initializer_range=0.1)
    (repository / "refs").mkdir()
    for name, commit in {"main": OLD, "v1": OLD, "v2": NEW}.items():
        (repository / "refs" / name).write_text(commit)
    words = tiny.tokenizer()  # which needs the real cache
    monkeypatch.setattr(tiny, "tokenizer", lambda: words)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return repository / "refs"


def as_its_card_says(path):
    if path.suffix == ".zip":
        shutil.unpack_archive(path, path := path.parent.with_name("unpacked"))
    code = (path / "README.md").read_text().split("```python")[1].split("```")[0]
    exec(code.replace("path/to/this/folder", str(path)), found := {})
    return found["model"].eval()


def logits(model):
    import torch

    return model(input_ids=torch.tensor([[1, 2, 3, 4, 5]])).logits


def test_a_resumed_run_stays_on_its_commit_after_the_branch_has_moved(tmp_path, refs):
    import torch

    given = tiny.settings("org/tiny", merge=True, **SHORT)
    wanted = logits(as_its_card_says(tiny.train(tmp_path / "whole", given) / "adapter.zip"))
    assert not (tiny.train(tmp_path, given, stop_after=1) / "model").exists()
    (refs / "main").write_text(NEW)
    tiny.train(tmp_path, given | {"revision": "main"}, stop_after=1)
    with pytest.raises(DayflyError, match=f"trained on the commit {OLD}, but .* now means {NEW}"):
        tiny.train(tmp_path, given | {"revision": "v2"})
    output = tiny.train(tmp_path, given | {"revision": "v1"})
    for name in ("adapter.zip", "model"):
        torch.testing.assert_close(logits(as_its_card_says(output / name)), wanted, atol=1e-4, rtol=0)
    assert json.loads((tmp_path / "unpacked" / "adapter_config.json").read_text())["revision"] == OLD
    assert OLD in (output / "model" / "README.md").read_text()


def test_a_process_takes_the_commit_of_the_leader_whatever_its_own_node_has(refs):
    from dayfly.trainer.recipes import checkpoints
    from dayfly.trainer.recipes.settings import Settings

    follower = types.SimpleNamespace(leads=False, share=lambda _: NEW)
    source = checkpoints.source_for(Settings.of(tiny.settings("org/tiny")), follower)
    assert (source.commit, source.config.initializer_range) == (NEW, 0.1)


def test_a_checkpoint_without_a_commit_or_a_kind_resumes_only_as_the_kind_that_it_was(tmp_path, refs):
    import torch

    given = tiny.settings("org/tiny", **SHORT)
    grpo = tiny.settings("org/tiny", kind="grpo", rewards={"regex": "a"}, **SHORT)
    tiny.train(tmp_path, given, stop_after=1)
    state = torch.load(file := tmp_path / "checkpoints" / "step-1.pt")
    released = {name: given[name] for name in ("model", "tuning", "lora_rank", "lora_alpha")}
    for identity in (state["identity"], released):
        torch.save(state | {"identity": identity}, file)
        with pytest.raises(DayflyError, match="`recipe.kind` sft, not grpo"):
            tiny.train(tmp_path, grpo)
    assert list(tiny.history(tiny.train(tmp_path, given), "loss")) == [1, 2, 3]


@pytest.mark.parametrize(
    ("kind", "changes"),
    [("llama", {"tie_word_embeddings": True}), ("gpt2", {}), ("mixtral", {"num_local_experts": 3})],
)
def test_the_merged_model_has_the_logits_of_its_base_with_the_adapter(tmp_path, kind, changes):
    import torch
    import transformers

    base = tiny.saved_model(tmp_path / "base", kind, **changes)
    stored = Path(base, "model.safetensors").read_bytes()
    output = tiny.train(tmp_path, tiny.settings(base, merge=True, **SHORT))
    merged = logits(as_its_card_says(output / "model"))
    torch.testing.assert_close(merged, logits(as_its_card_says(output / "adapter.zip")), atol=1e-4, rtol=0)
    assert (merged - logits(transformers.AutoModelForCausalLM.from_pretrained(base))).abs().max() > 0.01
    assert Path(base, "model.safetensors").read_bytes() == stored


def test_an_adapter_of_qlora_is_merged_into_the_original_weights(tmp_path):
    import torch

    base = tiny.saved_model(tmp_path / "base", hidden_size=64, intermediate_size=64)
    output = tiny.train(tmp_path, tiny.settings(base, tuning="qlora", merge=True, **SHORT))
    merged, adapted = (logits(as_its_card_says(output / name)) for name in ("model", "adapter.zip"))
    torch.testing.assert_close(merged, adapted, atol=1e-3, rtol=0)


def test_a_failed_merge_leaves_the_adapter_and_the_metrics_but_no_older_model(tmp_path, monkeypatch):
    from dayfly.trainer.recipes import merge

    def full_disk(*_):
        raise OSError("No space left on device")

    given = tiny.settings(tiny.saved_model(tmp_path / "base"), merge=True, **SHORT)
    assert check_adapter.check(output := tiny.train(tmp_path, given), of_its_kind(given))[0]
    monkeypatch.setattr(merge, "_mapped", full_disk)
    with pytest.raises(DayflyError, match="adapter.zip is written, but merging it failed: No space"):
        tiny.train(tmp_path, given | {"max_steps": 4})
    assert list(tiny.history(output, "loss")) == [1, 2, 3, 4]
    assert check_adapter.check(output, of_its_kind(given | {"merge": False}))[0]
    assert check_adapter.check(output, of_its_kind(given))[1].startswith("model/ is not a transformers model")


@pytest.mark.parametrize("how", [{"tuning": "full"}, {"merge": True}])
def test_the_result_stops_even_if_the_generation_config_of_its_base_is_invalid(tmp_path, how):
    base, words = tiny.saved_model(tmp_path / "base", eos_token_id=None), tiny.tokenizer()
    Path(base, "generation_config.json").write_text('{"do_sample": false, "temperature": 0.6}')
    (rows := tmp_path / "rows.jsonl").write_text("".join(f'{{"text": "{n}: ab"}}\n' for n in range(4)))
    given = tiny.settings(base, dataset=str(rows), max_steps=40, learning_rate=0.03, **how)
    output = tiny.train(tmp_path, given)
    for path in (output / "model", *output.glob("adapter.zip")):
        tokens = as_its_card_says(path).generate(**words("1:", return_tensors="pt"), max_new_tokens=9)
        assert words.decode(tokens[0]) == "1: ab<|im_end|>"
