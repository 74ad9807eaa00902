"""`tuning: qlora` gives the numbers of stock transformers, peft and bitsandbytes."""

import shutil

import pytest

from tests.recipes import tiny
from tests.recipes.test_model import loaded, some_rows

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:fan_in_fan_out")]


def stock_base(folder, in_4_bits=True, dtype="auto"):
    """In training mode, since some CPUs repack the weights otherwise."""
    import transformers

    from tests.gpu.stock import four_bits

    more = {"quantization_config": four_bits()} if in_4_bits else {}
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, use_kernels=False, **more
    ).train()


def stock_logs(stock, rows):
    import torch

    found = []
    for row in rows:
        ids = torch.tensor(row.tokens).long()
        logs = stock(ids[None]).logits[0, :-1].float().log_softmax(-1)
        found.append(logs.gather(1, ids[1:, None])[row.scored[1:], 0])
    return torch.cat(found)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        *((kind, {}) for kind in ("llama", "gpt2", "qwen3_moe", "qwen3_5_text")),
        ("qwen2", {"gradient_checkpointing": True}),
        ("llama", {"precision": "bf16"}),
    ],
)
def test_log_probabilities_and_gradients_are_the_stock_ones(tmp_path, monkeypatch, kind, changes):
    import peft
    import torch

    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
    model, rows = loaded(tmp_path, kind, tuning="qlora", **changes), some_rows()
    with model.evaluating():  # which must leave the weights fit for training
        evaluated = model.log_probabilities(rows)
    stock = peft.get_peft_model(
        stock_base(tmp_path, dtype=model.dtype),
        peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"),
    )
    assert not stock.load_state_dict(model.weights, strict=False).unexpected_keys
    found, wanted = model.log_probabilities(rows), stock_logs(stock.train(), rows)
    factors, tolerance = torch.randn(len(wanted)), 0.08 if "precision" in changes else 1e-4
    (found @ factors).backward()
    (wanted @ factors).backward()
    assert max((one - wanted).abs().max() for one in (found, evaluated)) < 2 * tolerance
    for name, weight in model.weights.items():
        gradient = stock.get_parameter(name).grad
        assert weight.dtype == torch.float32
        assert (weight.grad - gradient).norm() < tolerance * gradient.norm(), name
    assert model.net.get_output_embeddings().weight.dtype == model.dtype


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_resumed_run_is_exact_and_its_adapter_loads_on_either_base(tmp_path, kind):
    import peft
    import torch

    given = tiny.settings(
        tiny.saved_model(tmp_path / "model", kind), tuning="qlora", max_steps=3, max_rows=10
    )
    assert list(tiny.history(tiny.train(tmp_path / "resumed", given, stop_after=1), "loss")) == [1]
    resumed, whole = (tiny.train(tmp_path / name, given) for name in ("resumed", "whole"))
    torch.testing.assert_close(tiny.weights(resumed), tiny.weights(whole), atol=0, rtol=0)
    shutil.unpack_archive(whole / "adapter.zip", tmp_path / "adapter")
    for in_4_bits in (True, False):
        tuned = peft.PeftModel.from_pretrained(stock_base(given["model"], in_4_bits), tmp_path / "adapter")
        torch.testing.assert_close(peft.get_peft_model_state_dict(tuned), tiny.weights(whole))
        assert stock_logs(tuned.train(), some_rows()).isfinite().all()
