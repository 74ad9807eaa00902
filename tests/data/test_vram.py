import copy

import pytest

from dayfly.plan import architecture, vram
from dayfly.spec.recipes import Sft
from tests.data import configs


def estimate(config=configs.LLAMA_8B, gpus=1, **settings):
    return vram.estimate(architecture.read(config), Sft(kind="sft", model="m", dataset="d", **settings), gpus)


def test_full_tuning_holds_18_bytes_a_weight_and_only_fsdp_divides_them():
    def held(**settings):
        found = estimate(tuning="full", batch_size=8, gpus=8, **settings)
        return (found.weights + found.optimizer) / 8_030_261_248

    assert held() == pytest.approx(18, rel=0.001)
    assert 2 < held(parallel="fsdp") < 3.5


def test_ddp_holds_gradients_twice_while_it_accumulates():
    def held(**settings):
        return estimate(tuning="full", micro_batch_size=1, batch_size=16, **settings).optimizer / 8.03e9

    assert [round(held(gpus=gpus)) for gpus in (1, 8, 16)] == [12, 16, 12]
    assert round(held(gpus=4, parallel="fsdp")) == 3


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
