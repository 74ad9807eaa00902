import copy
import subprocess
import sys

import pytest

from dayfly.plan import architecture, vram
from dayfly.plan.vram import Sizes
from dayfly.spec.recipes import Sft, of_its_kind
from tests.data import configs


def estimate(config=configs.LLAMA_8B, gpus=1, **settings):
    return vram.estimate(architecture.read(config), Sft(kind="sft", model="m", dataset="d", **settings), gpus)


def test_full_tuning_holds_18_bytes_a_weight_and_only_fsdp_divides_them():
    def held(**settings):
        found = estimate(tuning="full", batch_size=16, micro_batch_size=1, gpus=8, **settings)
        return (found.weights + found.optimizer) / 8_030_261_248

    assert held() == pytest.approx(18, rel=0.001)
    assert 2 < held(parallel="fsdp") < 3.5


def fitted(card, config=configs.LLAMA_8B, tokens=0, **settings):
    recipe = of_its_kind({"kind": "sft", "model": "m", "dataset": "d"} | settings)
    return vram.fitting(architecture.read(config), recipe, 1, vram.Longest(tokens), vram.room_on(card))


def test_a_smaller_card_gets_fewer_rows_and_only_then_checkpointing():
    found = [fitted(card).sizes for card in (80, 40, 26, 20)]
    assert found == [Sizes(4, False), Sizes(2, False), Sizes(1, False), Sizes(2, True)]
    assert fitted(26, tokens=200).sizes == Sizes(4, False)
    assert fitted(80, micro_batch_size=3, gradient_checkpointing=True).sizes == Sizes(3, True)


def test_checkpointing_is_not_counted_on_where_it_is_off_or_the_type_lacks_it():
    assert fitted(8, gradient_checkpointing=False).sizes == Sizes(1, False)
    assert fitted(8, configs.LLAMA_8B | {"model_type": "jetmoe"}).sizes == Sizes(1, False)


@pytest.mark.parametrize("kind", [{}, {"kind": "dpo"}, {"kind": "grpo", "rewards": "r.py:f"}], ids=str)
def test_qlora_fits_an_8b_model_into_24_gb_with_room(kind):
    assert fitted(24, tuning="qlora", **kind).gb <= 24
    assert fitted(0, tuning="qlora", **kind).gb <= 14


def test_sampling_shrinks_by_whole_groups():
    grpo = {"kind": "grpo", "rewards": "r.py:f", "batch_size": 64}
    assert [fitted(card, **grpo).sizes.answers for card in (180, 48, 0)] == [512, 128, 8]


def test_qlora_leaves_fused_experts_as_they_are():
    mixtral = configs.BY_TYPE["mixtral"]
    assert estimate(mixtral, tuning="qlora").weights > 0.95 * estimate(mixtral).weights


def test_images_add_tokens_until_the_real_length_is_known():
    model, recipe = architecture.read(configs.BY_TYPE["gemma3"]), Sft(kind="sft", model="m", dataset="d")
    text, guessed, known = (
        vram.least(model, recipe, 1, vram.Longest(*one)) for one in ((), (0, 2, 2560), (600, 2))
    )
    assert (text.length, guessed.length, known.length) == (1024, 3584, 600) and guessed.gb > text.gb


def test_the_machine_needs_no_pydantic_for_the_estimate():
    script = "import sys; sys.modules['pydantic'] = None; import dayfly.plan.vram"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_only_the_rows_of_one_pass_count_and_no_more_tokens_than_the_model_takes():
    assert estimate(batch_size=512, micro_batch_size=4) == estimate(batch_size=16, gpus=4) == estimate()
    assert estimate(max_length=2048).activations == pytest.approx(2 * estimate().activations, rel=0.01)
    assert estimate(configs.ALL["gpt2"], max_length=4096).length == 1024


@pytest.mark.parametrize(
    "change", [{"hidden_size": "big"}, {"num_hidden_layers": 10**8}, {"quantization_config": {"bits": 4}}]
)
def test_a_config_that_does_not_tell_the_size_gives_no_estimate(change):
    with pytest.raises(ValueError, match="no usable|quantized"):
        architecture.read(configs.TINY | change)


def test_state_space_layers_are_not_taken_for_attention():
    with pytest.raises(ValueError, match="state-space"):
        architecture.read(configs.TINY | {"model_type": "granitemoehybrid", "mamba_d_state": 128})


def test_a_type_whose_trace_is_far_from_the_estimate_gets_none():
    with pytest.raises(ValueError, match="`xlstm` is too unlike"):
        architecture.read(configs.TINY | {"model_type": "xlstm"})


def test_gemma_4s_larger_heads_are_read_in_both_forms_of_its_config():
    gemma = configs.shallow(configs.BY_TYPE["gemma4_text"], 12)
    each = {"per_layer_config": {"05": {"head_dim": 512}, "11": {"head_dim": 512}}}
    for config in (gemma, gemma | each):
        assert [layer.query_width for layer in architecture.read(config).layers] == ([2048] * 5 + [4096]) * 2


def test_a_type_that_is_not_known_is_estimated_with_every_norm():
    assert estimate(configs.LLAMA_8B | {"model_type": "new"}).tensors > 1.1 * estimate().tensors


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("name", configs.ALL)
def test_weights_are_counted_as_transformers_and_peft_make_them(name):
    import peft
    import torch
    import transformers

    config = configs.ALL[name]
    config = config | {key: 2 for key in ("num_hidden_layers", "n_layer") if key in config}
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**copy.deepcopy(config))
        )
        assert architecture.read(config).weights == pytest.approx(model.num_parameters(), rel=0.002)
        if "vision_config" not in config:  # whose few adapters are left out
            tuned = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear"))
            trained, _ = tuned.get_nb_trainable_parameters()
            assert architecture.read(config).lora_weights(8) == pytest.approx(trained, rel=0.002)
