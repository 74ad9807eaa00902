"""Sizes like those of well-known models, one for each way in which a config can differ."""


def config(kind, width, units, layers, heads, groups, vocabulary, **more):
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    sizes = dict(zip(names, (width, units, layers, heads), strict=True))
    grouped = {"num_key_value_heads": groups} if groups else {}
    return {"model_type": kind, **sizes, **grouped, "vocab_size": vocabulary, **more}


TINY = config("llama", 576, 1536, 30, 9, 3, 49152, tie_word_embeddings=True, max_position_embeddings=8192)
LLAMA_8B = config("llama", 4096, 14336, 32, 32, 8, 128256, max_position_embeddings=131072)
LLAMA_70B = config("llama", 8192, 28672, 80, 64, 8, 128256)
_EXPERTS = {"num_experts_per_tok": 8, "moe_intermediate_size": 768}
_LATENT = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
ALL = {
    "tied": TINY,
    "grouped queries": LLAMA_8B,
    "qwen2": config("qwen2", 3584, 18944, 28, 28, 4, 152064),
    "a head size of its own": config(
        "qwen3", 1024, 3072, 28, 16, 8, 151936, head_dim=128, tie_word_embeddings=True
    ),
    "fused projections": config("phi3", 3072, 8192, 32, 32, 32, 32064),
    "tied by default": config("gemma2", 2304, 9216, 26, 8, 4, 256000, head_dim=256),
    "gpt2": {
        "model_type": "gpt2",
        "n_embd": 768,
        "n_layer": 12,
        "n_head": 12,
        "n_positions": 1024,
        "vocab_size": 50257,
    },
    "neox": config("gpt_neox", 2048, 8192, 24, 16, None, 50304),
    "one key head": config("falcon", 4544, None, 32, 71, None, 65024, multi_query=True),
    "mixtral": config("mixtral", 4096, 14336, 32, 32, 8, 32000, num_local_experts=8, num_experts_per_tok=2),
    "small experts": config(
        "qwen3_moe", 2048, 6144, 48, 32, 4, 151936, head_dim=128, num_experts=128, **_EXPERTS
    ),
    "a shared expert": config(
        "qwen2_moe",
        2048,
        5632,
        24,
        16,
        16,
        151936,
        num_experts=60,
        shared_expert_intermediate_size=5632,
        **_EXPERTS,
    ),
    "latent attention": config(
        "deepseek_v3",
        2048,
        10944,
        27,
        16,
        16,
        102400,
        n_routed_experts=64,
        n_shared_experts=2,
        first_k_dense_replace=1,
        n_group=1,
        topk_group=1,
        q_lora_rank=None,
        **_EXPERTS,
        **_LATENT,
    ),
    "nested, with defaults left out": {
        "model_type": "gemma3",
        "text_config": {
            "model_type": "gemma3_text",
            "hidden_size": 2560,
            "intermediate_size": 10240,
            "num_hidden_layers": 34,
        },
        "vision_config": {
            "model_type": "siglip_vision_model",
            "hidden_size": 1152,
            "intermediate_size": 4304,
            "num_hidden_layers": 27,
            "num_attention_heads": 16,
            "vision_use_head": False,
        },
    },
}
GEMMA_3_4B = ALL["nested, with defaults left out"]
_DELTA = {"linear_num_key_heads": 16, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
_DELTA |= {"full_attention_interval": 4}
QWEN_3_5_9B = {
    "model_type": "qwen3_5",
    "text_config": config(
        "qwen3_5_text", 4096, 12288, 32, 16, 4, 248320, head_dim=256, linear_num_value_heads=32, **_DELTA
    ),
    "vision_config": {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304},
}
_HEAD, _GELU = {"head_dim": 128}, {"hidden_act": "gelu_pytorch_tanh"}
_GPT = {"n_embd": 4096, "n_layer": 28, "n_head": 16, "n_positions": 2048, "vocab_size": 50400}
_MIXED = {"head_dim": 256, "linear_num_value_heads": 32, "shared_expert_intermediate_size": 512, **_DELTA}
_MIXED |= {"num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512}
_GEMMA_4 = {"head_dim": 256, "hidden_size_per_layer_input": 256, "sliding_window": 512}
_MORE = [
    QWEN_3_5_9B,
    config("mistral", 4096, 14336, 32, 32, 8, 32768),
    config("ministral3", 4096, 14336, 34, 32, 8, 131072, **_HEAD),
    config("smollm3", 2048, 11008, 36, 16, 4, 128256),
    config("gemma", 3072, 24576, 28, 16, 16, 256000, head_dim=256, **_GELU),
    config("gemma3_text", 1152, 6912, 26, 4, 1, 262144, head_dim=256, sliding_window=512),
    config("gemma4_text", 2560, 10240, 42, 8, 2, 262144, **_GEMMA_4),
    config("olmo2", 4096, 11008, 32, 32, 32, 100352),
    config("olmo3", 4096, 11008, 32, 32, 32, 100278),
    config("granite", 4096, 12800, 40, 32, 8, 49159, tie_word_embeddings=True, logits_scaling=16.0),
    config("cohere", 4096, 14336, 32, 32, 8, 256000),
    config("glm4", 4096, 13696, 40, 32, 2, 151552, **_HEAD),
    config("phi", 2560, 10240, 32, 32, 32, 51200, hidden_act="gelu_new", resid_pdrop=0.1),
    config("starcoder2", 3072, 12288, 30, 24, 2, 49152, attention_dropout=0.1, residual_dropout=0.1),
    config("opt", 4096, None, 32, 32, None, 50272, ffn_dim=16384, max_position_embeddings=2048),
    config(
        "gpt_oss", 2880, 2880, 24, 64, 8, 201088, head_dim=64, num_local_experts=32, num_experts_per_tok=4
    ),
    config("qwen3_next", 2048, 5120, 48, 16, 2, 151936, **_MIXED),
    {
        "model_type": "qwen3_5_moe",
        "text_config": config("qwen3_5_moe_text", 2048, None, 40, 16, 2, 248320, **_MIXED),
    },
    {"model_type": "bloom", "hidden_size": 4096, "n_layer": 30, "n_head": 32, "vocab_size": 250880},
    {"model_type": "gptj", **_GPT},
    {"model_type": "gpt_bigcode", "multi_query": True, **_GPT, "n_embd": 6144, "n_head": 48},
    {
        **{"model_type": "gpt_neo", "hidden_size": 2048, "num_layers": 24, "num_heads": 16},
        **{
            "vocab_size": 50257,
            "max_position_embeddings": 2048,
            "attention_types": [[["global", "local"], 12]],
        },
    },
]
BY_TYPE = {
    one["model_type"]: {key: value for key, value in one.items() if value is not None or key == "q_lora_rank"}
    for one in (*ALL.values(), *_MORE)
}


def shallow(config, layers):
    """With that even number of layers."""
    if "text_config" in config:
        tower = {key: 1 for key in ("num_hidden_layers", "depth") if key in config.get("vision_config", ())}
        vision = {"vision_config": config["vision_config"] | tower} if tower else {}
        return config | vision | {"text_config": shallow(config["text_config"], layers)}
    changes = dict.fromkeys(("num_hidden_layers", "n_layer", "num_layers"), layers)
    changes["full_attention_interval"] = min(layers, 4)
    changes["attention_types"] = [[["global", "local"], layers // 2]]
    return config | {key: value for key, value in changes.items() if key in config}
