"""The `dpo` recipe, against TRL's trainer and against itself."""

import json
import math
import os
from unittest import mock

import pytest

from tests.recipes import tiny

pytestmark = pytest.mark.slow
PAIRS = [
    {
        "prompt": [{"role": "user", "content": f"Crate {'x' * number}?"}],
        "chosen": [{"role": "assistant", "content": f"Yes, {number}."}],
        "rejected": [{"role": "assistant", "content": "No" + "o" * number}],
    }
    for number in range(12)
]


@pytest.fixture
def given(tmp_path):
    import torch

    torch.set_num_threads(1)
    (rows := tmp_path / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in PAIRS))

    def settings(model_type="llama", **changes):
        model = tiny.saved_model(tmp_path / model_type, model_type, attention_dropout=0.3)
        return tiny.settings(model, kind="dpo", dataset=str(rows), eval_fraction=0.25, **changes)

    return settings


@pytest.mark.parametrize(("kind", "tuning"), [("llama", "lora"), ("llama", "full"), ("granite", "lora")])
def test_loss_and_gradients_are_trls(tmp_path, given, kind, tuning):
    import datasets
    import peft
    import torch
    import transformers
    import trl

    from dayfly.data.dataset import Dataset
    from dayfly.trainer.recipes import dpo, examples
    from dayfly.trainer.recipes.loop import Loop
    from dayfly.trainer.recipes.model import Model
    from dayfly.trainer.recipes.row_store import Tally

    model = tiny.model(given(kind, tuning=tuning, beta=0.3, micro_batch_size=2, max_rows=5))
    settings = model.settings
    model.remove_dropout()
    for weight in model.weights.values():  # at the start, every pair's loss is log 2
        weight.data += torch.randn_like(weight) / 20
    frozen = Model(settings, model.world, model.source, frozen=True) if tuning == "full" else None
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear")
    trainer = trl.DPOTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(settings.model, attention_dropout=0.0),
        args=trl.DPOConfig(str(tmp_path), beta=0.3, use_cpu=True, bf16=False, report_to="none"),
        train_dataset=datasets.Dataset.from_list(PAIRS[:5]),
        peft_config=None if frozen else lora,
    )
    theirs = {name: weight for name, weight in trainer.model.named_parameters() if weight.requires_grad}
    trainer.model.load_state_dict(model.weights, strict=False)
    trainer.model.train()
    if frozen:
        trainer.ref_model.eval()
    loss = trainer.compute_loss(trainer.model, trainer.data_collator(list(trainer.train_dataset)))
    wanted = dict(zip(theirs, torch.autograd.grad(loss, list(theirs.values())), strict=True))

    batch = [pair for _, pair in examples.pairs(model.source, Dataset.of(settings).read_for("dpo"), Tally())]
    with mock.patch.dict(os.environ, tiny.variables(tmp_path)):
        sums = dpo.Preferences(Loop(model, tiny.rows_by_key(range(9))), 0.3, frozen).backward(batch)
    names = ("accuracies", "chosen", "rejected", "margins")
    its_metrics = [loss.item(), *(trainer._metrics["train"][f"rewards/{name}"][0] for name in names)]
    assert (sums / 5).tolist() == pytest.approx(its_metrics, abs=1e-4) and abs(loss - math.log(2)) > 0.05
    torch.testing.assert_close({n: w.grad for n, w in model.weights.items()}, wanted, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_it_learns_the_preference_and_resumes_exactly_against_the_same_base(tmp_path, given, tuning):
    import torch

    settings = given(tuning=tuning)
    whole = tiny.train(tmp_path / "whole", settings)
    assert tiny.history(whole, "eval_loss_before")[0] == pytest.approx(math.log(2), abs=1e-5)
    assert tiny.history(whole, "eval_loss")[6] < 0.4 and tiny.history(whole, "eval_accuracy")[6] == 1
    tiny.train(tmp_path / "stopped", settings, stop_after=3)
    resumed = tiny.train(tmp_path / "stopped", settings)
    torch.testing.assert_close(tiny.weights(resumed), tiny.weights(whole), atol=0, rtol=0)
    assert tiny.history(resumed, "margin") == tiny.history(whole, "margin")
