"""Whole recipes at real widths, on a GPU that has no memory, in a machine with no network and no compiler.

A trace raises UnfitError for what such a machine would refuse. `python -m benchmarks.vram` traces more.
"""

import pytest

from dayfly.market.cost import GB
from dayfly.plan import architecture, vram
from tests.data import configs
from tests.recipes.meta import faults, trace

pytestmark = pytest.mark.slow
LLAMA = configs.shallow(configs.LLAMA_8B, 2)
SHORT = {"max_length": 64}
GRPO = {"kind": "grpo", "max_new_tokens": 2, "max_steps": 1}


@pytest.fixture(scope="module")
def peak():
    with trace.worker() as worker:
        yield lambda *args, **settings: worker.submit(trace.peak, *args, **settings).result()


def assert_holds(peak, config, most=1.45, held_out=1, **settings):
    """With two layers, the estimate's margin for the head and the logits is a large part of the whole."""
    traced = peak(config, held_out=held_out, **settings)
    assert traced <= trace.estimated(config, **settings) <= most * traced + GB / 2


def test_every_type_that_is_packed_or_estimated_has_a_config():
    from dayfly.trainer.recipes.model import PACKABLE

    kinds = {config.get("text_config", config)["model_type"] for config in configs.BY_TYPE.values()}
    assert set(vram.PACKED) == set(PACKABLE) <= set(architecture.KNOWN) == kinds


@pytest.mark.parametrize(
    "settings", [{"max_steps": 1}, {"tuning": "full"}, GRPO], ids=["lora", "full", "grpo"]
)
@pytest.mark.parametrize("kind", configs.BY_TYPE)
def test_each_type_runs_within_its_estimate(peak, kind, settings):
    assert_holds(peak, configs.shallow(configs.BY_TYPE[kind], 2), **settings)


@pytest.mark.parametrize("kind", ["llama", "gemma3", "qwen3_5", "mixtral"])
def test_the_estimate_is_close_at_full_depth(peak, kind):
    """Llama 3.1 8B, Gemma 3 4B, Qwen3.5 9B and Mixtral 8x7B."""
    assert_holds(peak, configs.BY_TYPE[kind], most=1.15, max_steps=1)


@pytest.mark.parametrize(
    "settings",
    [
        {"gradient_checkpointing": True},
        {"gradient_checkpointing": True, "tuning": "full"},
        {"precision": "fp32", "max_length": 2048, "batch_size": 1},
        {"tuning": "full", "batch_size": 2, "micro_batch_size": 1},
        {"tuning": "qlora", "max_steps": 1},
        {"kind": "dpo", "tuning": "full", "batch_size": 2, "micro_batch_size": 1},
        GRPO | {"kl_weight": 0.1, "updates_per_batch": 2, "max_steps": 2, "held_out": 16, "batch_size": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["llama", "gemma3"])
def test_other_settings_stay_within_their_estimate(peak, kind, settings):
    assert_holds(peak, configs.shallow(configs.BY_TYPE[kind], 2), **settings)


def test_the_recipe_fits_itself_to_the_card(peak):
    config, settings = (
        configs.shallow(configs.LLAMA_8B, 4),
        {"kind": "dpo", "tuning": "qlora", "max_steps": 1},
    )
    card = vram.least(architecture.read(config), trace.recipe(**settings)).gb
    assert peak(config, card=card, **settings) < vram.room_on(card) < peak(config, **settings)


WIDE_GEMMA = {"num_hidden_layers": 8, "num_kv_shared_layers": 6, "use_double_wide_mlp": True}
WIDE_GEMMA |= {"layer_types": ["sliding_attention", "full_attention"] * 4, "vocab_size": 512}
UNEVEN = {
    "wider layers at the end": configs.BY_TYPE["gemma4_text"] | WIDE_GEMMA,
    "no fused attention": {
        "model_type": "mpt",
        "d_model": 2048,
        "n_heads": 16,
        "n_layers": 8,
        "vocab_size": 512,
    },
}


@pytest.mark.parametrize("name", UNEVEN)
def test_layers_that_differ_from_llamas_stay_within_their_estimate(peak, name):
    assert_holds(peak, UNEVEN[name], max_steps=1, max_length=2048)


def test_evaluation_takes_no_more_than_training(peak):
    small = {"batch_size": 1, "max_steps": 1, "gradient_checkpointing": True, "max_length": 512}
    gemma = configs.shallow(configs.BY_TYPE["gemma3"], 2)
    gemma["text_config"] |= {"vocab_size": 512}
    assert peak(gemma, held_out=8, **small) == pytest.approx(peak(gemma, **small), rel=0.01)


def test_it_runs_with_the_hub_set_offline(peak):
    assert peak(LLAMA, offline=True, **SHORT) == peak(LLAMA, **SHORT)


@pytest.mark.parametrize("choice", ["flash_attention_2", "kernels-community/flash-attn2", "flex_attention"])
def test_a_config_cannot_choose_a_kernel_that_is_downloaded_or_compiled(peak, choice):
    granite = configs.shallow(configs.BY_TYPE["granite"], 2)
    assert peak(granite | {"attn_implementation": choice}, **SHORT) == peak(granite, **SHORT)


def test_torch_hands_nothing_to_triton(peak):
    assert peak(LLAMA, fault=faults.outer_product, **SHORT)


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        (faults.hub_kernels, "asks the network"),
        (faults.inductor, "needs a compiler: torch.compile"),
        (faults.outer_product_with_torchs_defaults, "needs a compiler: .*bmm.* with triton"),
        (faults.fp32_states, "mixes dtypes"),
        (faults.host_tensor, "mixes devices"),
    ],
)
def test_the_trace_finds_what_a_machine_would_refuse(peak, fault, says):
    from tests.recipes.meta.device import UnfitError

    with pytest.raises(UnfitError, match=says):
        peak(LLAMA, fault=fault, **SHORT)


def test_the_trace_finds_a_peak_above_the_estimate(peak):
    assert peak(LLAMA, fault=faults.all_logits) > 1.2 * trace.estimated(LLAMA)
