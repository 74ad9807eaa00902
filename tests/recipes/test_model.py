"""The fast path gives stock transformers' and peft's numbers."""

import pytest

from tests.recipes import tiny

pytestmark = pytest.mark.slow
WINDOW = {"sliding_window": 5}
KINDS = {
    "llama": {"tie_word_embeddings": True},
    "mistral": WINDOW,
    "qwen2": WINDOW | {"use_sliding_window": True, "max_window_layers": 1},
    "qwen3": WINDOW | {"use_sliding_window": True, "max_window_layers": 1, "head_dim": 8},
    "phi3": WINDOW,
    "smollm3": WINDOW | {"use_sliding_window": True, "no_rope_layer_interval": 2},
    "gemma": {"head_dim": 8},
    "gemma3_text": WINDOW | {"head_dim": 8, "layer_types": ["sliding_attention", "full_attention"]},
    "olmo2": {},
    "gpt2": {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
    "gpt_neox": {},
}
_DELTA = {"linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 8}
PADDED = {
    "gemma2": {"head_dim": 8, "final_logit_softcapping": 2.0},
    "granite": {"logits_scaling": 3.0},
    "cohere": {"logit_scale": 0.5},
    "opt": {"ffn_dim": 24, "word_embed_proj_dim": 8, "dropout": 0.0},  # whose decoder is one level down
    "falcon": {},
    "qwen3_5_text": _DELTA | {"linear_value_head_dim": 8, "full_attention_interval": 2},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8},
}


def loaded(folder, kind="llama", **changes):
    import torch

    given = tiny.settings(tiny.saved_model(folder, kind, **(KINDS | PADDED)[kind]), **changes)
    model = tiny.model(given)
    for name, weight in model.weights.items():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.1)
    return model


def some_rows(seed=0):
    """They branch from one another, one is the start of another, and one is there twice."""
    import numpy as np

    from dayfly.data.tokens import Example

    random = np.random.default_rng(seed)
    trunk, rows = random.integers(256, size=20), []
    for shared, own in ((20, 0), (20, 0), (9, 0), (4, 15), (12, 3), (0, 2), (0, 7), (1, 30)):
        tokens = np.concatenate([trunk[:shared], random.integers(256, size=own)]).astype(np.int32)
        scored = random.random(len(tokens)) < 0.5
        scored[:2] = False, True
        rows.append(Example(tokens, scored))
    return rows


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        *((kind, {}) for kind in KINDS | PADDED),
        ("llama", {"gradient_checkpointing": True}),
        ("llama", {"tuning": "full", "gradient_checkpointing": True}),
        ("llama", {"precision": "bf16"}),
        ("gemma2", {"gradient_checkpointing": True}),
        ("gemma2", {"tuning": "full"}),
        ("qwen3_5_text", {"tuning": "full"}),
        ("llama", {"tuning": "full", "precision": "bf16"}),
    ],
)
def test_log_probabilities_and_gradients_are_those_of_each_row_alone(tmp_path, monkeypatch, kind, changes):
    import peft
    import torch
    import transformers

    from dayfly.trainer.recipes import kernels
    from dayfly.trainer.recipes.model import PACKABLE

    monkeypatch.setitem(kernels.LOGITS_AT_ONCE, "cpu", 258 * 7)
    model, rows = loaded(tmp_path, kind, **changes), some_rows()
    assert model.packs == (kind in KINDS) and set(KINDS) == set(PACKABLE)
    stock = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager")
    if "tuning" not in changes:
        stock = peft.get_peft_model(stock, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    assert not stock.load_state_dict(model.weights, strict=False).unexpected_keys

    def alone(row):
        ids = torch.tensor(row.tokens).long()
        logs = (stock(ids[None]).logits[0, :-1] / 0.7).log_softmax(-1)
        return logs.gather(1, ids[1:, None])[row.scored[1:], 0]

    found, wanted = model.log_probabilities(rows, temperature=0.7), torch.cat([alone(row) for row in rows])
    factors = torch.randn(len(wanted))
    (found @ factors).backward()
    (wanted @ factors).backward()
    tolerance = 0.08 if "precision" in changes else 1e-4
    assert (found - wanted).abs().max() < tolerance * 2
    for name, weight in model.weights.items():
        gradient = stock.get_parameter(name).grad
        assert weight.dtype == torch.float32
        assert (weight.grad - gradient).norm() < tolerance * gradient.norm(), name


@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2", "qwen3", "phi3", "smollm3"])
def test_our_norm_is_in_use_in_training_and_in_evaluation_and_gives_the_stock_result(tmp_path, kind):
    import torch

    model = loaded(tmp_path, kind)
    norms = [module for module in model.net.modules() if type(module).__name__.endswith("RMSNorm")]
    assert len(norms) >= 5
    for switch in (model.net.eval, model.net.train):
        switch()
        for norm in norms:
            x, factors = torch.randn(3, len(norm.weight), requires_grad=True), torch.randn(len(norm.weight))
            found, wanted = norm(x), type(norm).forward(norm, x)
            assert found.grad_fn.name() == "_FrozenNormBackward" != wanted.grad_fn.name()
            torch.testing.assert_close(found, wanted)
            torch.testing.assert_close(
                *(torch.autograd.grad((y @ factors).sum(), x) for y in (found, wanted))
            )


def test_no_row_attends_to_another(tmp_path):
    import torch

    model, rows = loaded(tmp_path, "mistral", tuning="full"), some_rows()
    embedding = model.net.get_input_embeddings().weight
    shares = model.log_probabilities(rows).split([row.labels for row in rows])
    for row, own in zip(rows, shares, strict=True):
        (gradient,) = torch.autograd.grad(own.sum(), embedding, retain_graph=True)
        heeded = set(gradient.any(1).nonzero().flatten().tolist())
        assert heeded and heeded <= set(row.tokens.tolist())


def test_a_prefix_that_rows_share_is_computed_once():
    import numpy as np
    import torch

    from dayfly.data.tokens import Example
    from dayfly.trainer.recipes.packing import Packed

    tokens = ([1, 2, 3, 4, 9], [7, 2, 9], [1, 2, 5, 9], [1, 2, 3, 6, 9])
    rows = [Example(np.array(row, np.int32), np.array(row) == 9) for row in tokens]
    assert sorted(Packed(rows, torch.device("cpu")).ids[0].tolist()) == [1, 2, 2, 3, 4, 5, 6, 7]


def test_the_model_still_generates_with_and_without_its_adapter(tmp_path):
    import torch
    import transformers

    model, stock = loaded(tmp_path), transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    asked = {"input_ids": torch.tensor([[0, 5, 6], [7, 8, 9]]), "max_new_tokens": 6, "pad_token_id": 0}
    asked["attention_mask"] = torch.tensor([[0, 1, 1], [1, 1, 1]])
    with model.evaluating():
        assert not torch.equal(model.net.generate(**asked), stock.generate(**asked))
        with model.net.disable_adapter():
            assert torch.equal(model.net.generate(**asked), stock.generate(**asked))
