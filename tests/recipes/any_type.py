"""A tiny random model of any type that transformers has, and a check that a recipe works with it."""

import inspect
import re
import zipfile
from pathlib import Path
from unittest import mock

from dayfly.spec.recipes import Grpo, of_its_kind
from dayfly.trainer.agent.outputs import check_adapter
from tests.recipes import tiny

MODES = {
    "lora": {},
    "full": {"tuning": "full"},
    "gradient_checkpointing": {"tuning": "full", "gradient_checkpointing": True},
    "lora in bf16": {"precision": "bf16"},
    "full in bf16": {"tuning": "full", "precision": "bf16"},
    "grpo": {},
}
# Not for text alone, not causal, in need of a package such as timm, or with no tiny model that works here.
_LEFT_OUT = """
    apertus1p5 bart bert bert-generation big_bird bigbird_pegasus blenderbot blenderbot-small blip blip-2
    blt camembert chameleon cpmant data2vec-text deepseek_ocr2 diffusion_gemma dots3_note dots3_note_text
    electra emu3 ernie ernie4_5_vl_moe evolla fast_vlm florence2 gemma3n gemma4_assistant
    gemma4_unified_assistant glm5_next granite4_vision hy_v4_vl idefics inkling_mm_model instructblip
    instructblipvideo janus kosmos-2 marian mbart megatron-bert molmo2 molmo3 muse_spark musicgen
    musicgen_melody mvp nemotron_h_omni paligemma pegasus perception_lm pi0 pi05 pix2struct plbart
    pp_formulanet prophetnet qwen2_5_omni_thinker qwen3_omni_moe_thinker reformer rembert roberta
    roberta-prelayernorm roc_bert roformer shieldgemma2 t5gemma2 udop vision-encoder-decoder whisper xlm
    xlm-roberta xlm-roberta-xl xlnet xmod
"""
LEFT_OUT = set(_LEFT_OUT.split())
_SMALL = {
    32: "hidden_size n_embd d_model embed_dim out_hidden_size word_embed_proj_dim mm_hidden_size "
    "projection_dim text_hidden_size vision_hidden_size embedding_dim attention_hidden_size lru_width "
    "intermediate_size ffn_dim n_inner dff ffn_hidden_size intermediate_size_mlp dense_intermediate_size "
    "projector_hidden_size block_ff_dim prefix_dense_intermediate_size",
    16: "head_dim global_head_dim kv_channels v_head_dim kv_lora_rank q_lora_rank o_lora_rank "
    "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size expert_ffn_hidden_size "
    "moe_shared_expert_intermediate_size linear_key_head_dim linear_value_head_dim linear_head_dim "
    "index_head_dim swa_head_dim mamba_head_dim mamba_d_head mamba_headdim chunk_size mamba_chunk_size",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim state_size ssm_state_size mamba_d_state "
    "hidden_size_per_layer_input",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts mamba_n_heads mamba_num_heads "
    "num_hidden_layers n_layer n_layers num_layers",
    2: "num_attention_heads n_head n_heads num_heads attention_heads num_key_value_heads num_experts_per_tok "
    "moe_k moe_topk top_k_experts linear_num_key_heads linear_num_value_heads linear_num_heads depth "
    "index_n_heads o_groups swa_num_attention_heads swa_num_key_value_heads",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace",
    300: "vocab_size unpadded_vocab_size vocab_size_per_layer_input",
}
SMALL = {key: size for size, keys in _SMALL.items() for key in keys.split()}
_OFTEN_UNSET = "head_dim|expert|vocab|key_value"
_SECTIONS = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}}
_HALF = {"rope_parameters": _SECTIONS["rope_parameters"] | {"mrope_section": [2, 1, 1]}}
_MIXED = {"layer_types": ["linear_attention", "full_attention"] * 2}
OWN = {
    **dict.fromkeys(("qwen2_vl_text", "qwen2_5_vl_text", "glm4v_text", "glm_ocr_text"), _SECTIONS),
    **dict.fromkeys(("paddleocr_vl_text", "cosmos3_edge_text", "hunyuan_vl_text"), _SECTIONS),
    **dict.fromkeys(("bailing_hybrid", "granitemoehybrid", "kimi_linear"), _MIXED),
    "bamba": {"attn_layer_indices": [1]},
    "cohere_compass_text": {"rope_parameters": {"full_attention": _SECTIONS["rope_parameters"]}},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 32, "hidden_size": 32},
    },
    "dots1": {"n_shared_experts": 1},
    "falcon_h1": {"mamba_d_ssm": 64},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "glm4v_moe_text": _HALF,
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {"index_num_heads": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 4},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "qwen4_exp_text": {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 16}
    | {"indexer_budget": 8, "indexer_compress_ratio": 2},
    "step3p5": {"sliding_window": 8},
    "zamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_hidden_layers": 8}
    | {"attention_hidden_size": 64},
    "zamba2": {"layers_block_type": ["linear_attention", "hybrid"] * 2},
    "zaya": {"num_experts_per_tok": 1},
}


def _shrunk(config):
    """What to give a config's class, instead of its defaults."""
    import transformers

    known, given = inspect.signature(type(config)).parameters, {}
    for key, value in vars(config).items():
        if isinstance(value, transformers.PreTrainedConfig):
            given[key] = _shrunk(value) | ({"model_type": value.model_type} if value.model_type else {})
        elif key not in known:
            continue
        elif key in SMALL and (type(value) is int or (value is None and re.search(_OFTEN_UNSET, key))):
            given[key] = SMALL[key]
        elif key.endswith(("_token_id", "_token_index")) and value is not None:
            given[key] = {"pad": 299, "bos": 256, "eos": 257}.get(key[:3], 260 + len(given) % 30)
    if "qk_rope_head_dim" in given and "head_dim" in given:
        given["head_dim"] = given["qk_rope_head_dim"]
    return given | OWN.get(config.model_type, {})


def saved(folder, kind):
    import torch
    import transformers

    from dayfly.trainer.recipes.loading import auto_class

    usual = transformers.AutoConfig.for_model(kind)
    config = type(usual)(**_shrunk(usual))
    auto = auto_class(config)
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        auto = transformers.AutoModelForImageTextToText  # as published: with the vision model
    with torch.device("meta"):
        assert (size := auto.from_config(config).num_parameters()) < 3e7, f"{size:,} weights are not tiny"
    torch.manual_seed(0)
    auto.from_config(config).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


def check(folder, model, mode):
    """Trains for two steps, and compares the result, as its card says to load it, with what was trained."""
    import torch

    from dayfly.trainer.recipes import export

    Path(folder).mkdir()
    (rows := Path(folder, "rows.jsonl")).write_text('{"prompt": "a", "completion": "b"}\n' * 3)
    short = {"dataset": str(rows), "max_steps": 2, "batch_size": 2}
    if mode == "grpo":
        sampling = {"rewards": {"regex": "[a-z]"}, "group_size": 3, "max_new_tokens": 3}
        given = Grpo(kind="grpo", model=model, **short, **sampling).model_dump()
    else:
        given = tiny.settings(model, **short, **MODES[mode])
    with mock.patch.object(export, "weights", wraps=export.weights) as exporting:
        output = tiny.train(folder, given)
    is_well_formed, verdict = check_adapter.check(output, of_its_kind(given))
    assert is_well_formed, verdict
    if (output / "adapter.zip").exists():
        zipfile.ZipFile(output / "adapter.zip").extractall(output / "model")
    code = (output / "model" / "README.md").read_text().split("```python")[1].split("```")[0]
    exec(code.replace("path/to/this/folder", str(output / "model")), stock := {})
    ids = torch.tensor([[1, 2, 3, 4, 5], [1, 2, 3, 4, 9]])
    nets = stock["model"], exporting.call_args.args[0].net
    found, wanted = (net.eval()(input_ids=ids, use_cache=False).logits.float() for net in nets)
    error = (found - wanted).norm() / wanted.norm()
    assert error < (0.5 if "bf16" in mode else 1e-3), f"it differs by {error:.1e}"  # bf16 picks other experts
    assert torch.allclose(wanted[0, :4], wanted[1, :4], atol=1e-4), "it sees later tokens"
