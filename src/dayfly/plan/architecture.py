"""A language model's sizes, from its config.json alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

# Other names for the same size.
_NAMES = {
    "hidden_size": ("n_embd", "d_model", "n_embed"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads"),
    "num_key_value_heads": ("num_kv_heads", "n_head_kv"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size"),
    "max_position_embeddings": ("n_positions",),
    "hc_count": ("hc_mult",),
    "num_experts": ("num_local_experts", "n_routed_experts", "moe_num_experts"),
    "num_experts_per_tok": ("top_k_experts", "moe_k", "moe_topk"),
    "hidden_act": ("activation_function", "hidden_activation"),
}
# A config.json leaves out what is the default for its type.
_GEMMA_3 = {"vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "gemma3_text": _GEMMA_3 | {"sliding_window": 1024},
    "gemma4_text": {"global_head_dim": 512},
    **{kind: {"activation_function": "gelu_new"} for kind in ("gpt2", "gptj", "gpt_neo")},
    **{kind: {"sliding_window": 4096} for kind in ("mistral", "olmo3")},
    **{kind: {"full_attention_interval": 4} for kind in ("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text")},
    "llama": {
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
    },
}
_TIED = ("gpt2", "gpt_bigcode", "opt", "bloom", "falcon", "starcoder2", "cohere", "smollm3", "gemma")
_UNGATED = (
    *("gpt2", "gpt_bigcode", "gpt_neo", "gpt_neox", "gptj"),
    *("opt", "bloom", "falcon", "mpt", "phi", "starcoder2"),
)
_FUSED_QKV = ("gpt2", "gpt_bigcode", "gpt_neox", "bloom", "falcon", "phi3")
_LEARNED_POSITIONS = ("gpt2", "gpt_bigcode", "gpt_neo", "opt")
_FUSED_UP = ("phi3", "glm4")
# transformers has no SDPA for these.
UNFUSED_ATTENTION = (
    *("bloom", "deepseek_v4", "flint", "gemma2", "git", "gpt_neo", "gpt_neox_japanese"),
    *("gpt_oss", "granite_swa", "granitemoe_swa", "hy_v4", "inkling2_loop_text", "inkling2_text"),
    *("mimo_v2_flash", "mpt", "openai-gpt", "trocr", "vaultgemma", "xglm"),
)
# The estimate is far from their traced peak. `python -m benchmarks.vram --all` traces the other types.
_UNLIKE = (
    *("bailing_hybrid", "doge", "hrm_text", "inkling2_loop_text"),
    *("kimi_linear", "llama4_text", "longcat_flash", "xlstm"),
)
# How many norms a layer has, and whether its queries and keys have theirs. Another type may have them all,
# and a gate on its attention, which keeps as much as a norm.
_NORMS = {
    **dict.fromkeys(("cohere", "falcon", "gptj", "phi"), (1, False)),
    **dict.fromkeys(("llama", "mistral", "ministral3", "mixtral", "granite", "smollm3", "phi3"), (2, False)),
    **dict.fromkeys(("qwen2", "qwen2_moe", "deepseek_v3", "gemma", "gpt_oss", "starcoder2"), (2, False)),
    **dict.fromkeys(("gpt2", "gpt_bigcode", "gpt_neo", "gpt_neox", "opt", "bloom"), (2, False)),
    **dict.fromkeys(("qwen3", "qwen3_moe", "qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"), (2, True)),
    **dict.fromkeys(("olmo2", "olmo3"), (2, True)),
    **dict.fromkeys(("gemma2", "glm4"), (4, False)),
    "gemma3_text": (4, True),
    "gemma4_text": (7, True),
}
NO_CHECKPOINTING = frozenset(("ctrl", "gpt_neox_japanese", "jetmoe", "openai-gpt"))
KNOWN = tuple(_NORMS)  # each is traced in the tests
_STATE_SPACE = ("mamba_", "ssm_", "state_size", "time_step_")
Linear = tuple[int, int]  # the sizes of its input and its output


@dataclass(frozen=True)
class Layer:
    linears: tuple[Linear, ...]  # those that LoRA adapts
    query_width: int
    key_width: int  # less than the queries' with grouped-query attention
    normed: int  # values of one token that pass through its norms
    hidden_units: int = 0  # of the feed-forward blocks that one token passes through
    experts: int = 0
    expert_units: int = 0
    routes: int = 0  # how many experts one token goes to
    state: int = 0  # values that linear attention carries along a row, instead of keys and values
    state_width: int = 0  # of that attention's output


@dataclass(frozen=True)
class Architecture:
    kind: str
    is_known: bool  # or else what its config does not tell is taken at its worst
    width: int
    vocabulary: int
    context: int | None
    heads: int
    fused_attention: bool  # without it, every score is held
    window: int | None  # of sliding attention
    gated: bool
    activation: str
    layers: tuple[Layer, ...]
    embeddings: int  # weights, with the head's unless they are tied
    streams: int = 1  # of hidden states from layer to layer; more with hyper-connections
    layer_inputs: int = 0  # values of one token that go straight to the layers
    vision: int = 0  # weights, which are never trained
    stored_size: int = 2  # bytes a weight in its files
    can_checkpoint: bool = True

    @property
    def adapts_experts(self) -> bool:
        return self.kind != "gpt_oss"

    def experts_of(self, layer: Layer) -> int:
        """Their weights, with the router's."""
        return layer.experts * self.width * (3 * layer.expert_units + 1)

    def weights_of(self, layer: Layer) -> int:
        return sum(inner * outer for inner, outer in layer.linears) + self.experts_of(layer) + 2 * self.width

    @property
    def weights(self) -> int:
        """Without biases, which are under a thousandth."""
        return self.embeddings + self.vision + sum(map(self.weights_of, self.layers))

    @property
    def quantizable(self) -> int:
        """The weights of plain linear layers. Fused experts are not, and nor is Falcon's own class."""
        linears = (inner * outer for layer in self.layers for inner, outer in layer.linears)
        return 0 if self.kind == "falcon" else sum(linears)

    def lora_weights(self, rank: int) -> int:
        adapted = sum(inner + outer for layer in self.layers for inner, outer in layer.linears)
        for layer in self.layers:  # peft gives an expert's gate and up, which are one matrix, twice the rank
            if layer.experts and self.adapts_experts:
                adapted += layer.experts * (3 * self.width + 5 * layer.expert_units + 1) + self.width
        return rank * adapted


class _Config:
    def __init__(self, given: Mapping[str, Any]) -> None:
        self.kind = str(given.get("model_type", ""))
        self.given = _DEFAULTS.get(self.kind, {}) | dict(given)

    def get(self, key: str) -> Any:
        return next((self.given[one] for one in (key, *_NAMES.get(key, ())) if self.given.get(one)), None)

    def in_layer(self, key: str, number: int) -> Any:
        """Of a list that has a value for each layer."""
        each = self.get(key)
        return each[number] if isinstance(each, list) and number < len(each) else None

    def size(self, key: str, default: int | None = None) -> int:
        value = self.get(key) or default
        if not (isinstance(value, int) and 0 <= value < (10**4 if "layers" in key else 10**9)):
            raise ValueError(f"its config.json gives no usable `{key}`")
        return value


def read(config: Mapping[str, Any]) -> Architecture:
    """ValueError, with the reason, if the config does not tell the sizes."""
    if config.get("quantization_config"):
        raise ValueError("it is quantized")
    inner = config.get("text_config")
    text = _Config(inner if isinstance(inner, dict) else config)
    width, heads = text.size("hidden_size"), text.size("num_attention_heads")
    vocabulary, context = text.size("vocab_size"), text.size("max_position_embeddings", 0)
    if any(name.startswith(_STATE_SPACE) for name in text.given):
        raise ValueError("it has state-space layers")
    if text.kind in _UNLIKE:
        raise ValueError(f"`{text.kind}` is too unlike a plain transformer")
    per_layer = text.size("hidden_size_per_layer_input", 0) * text.size("num_hidden_layers")  # as in Gemma 4
    positions = width * context * (text.kind in _LEARNED_POSITIONS)
    other_tables = positions + per_layer * text.size("vocab_size_per_layer_input", vocabulary)
    slides = text.given.get("use_sliding_window", True)
    is_tied = text.given.get("tie_word_embeddings", config.get("tie_word_embeddings"))
    tables = (
        1 if (text.kind.startswith(_TIED) or text.kind == "gpt_neo" if is_tied is None else is_tied) else 2
    )
    return Architecture(
        kind=_Config(config).kind,
        is_known=text.kind in KNOWN,
        width=width,
        vocabulary=vocabulary,
        context=context or None,
        heads=heads,
        fused_attention=text.kind not in UNFUSED_ATTENTION and not text.get("attn_logit_softcapping"),
        window=(text.size("sliding_window", 0) or None) if slides else None,
        gated=text.kind not in _UNGATED,
        activation=str(text.get("hidden_act") or ""),
        layers=tuple(_layer(_own(text, number), number) for number in range(text.size("num_hidden_layers"))),
        embeddings=width * tables * vocabulary + other_tables,
        streams=text.size("hc_count", 1),
        layer_inputs=per_layer,
        vision=_vision(config.get("vision_config")),
        stored_size=2 if "16" in str(config.get("dtype") or config.get("torch_dtype")) else 4,
        can_checkpoint=text.kind not in NO_CHECKPOINTING,
    )


def _own(text: _Config, number: int) -> _Config:
    """The config with what is different in that layer."""
    layers, kind = text.size("num_hidden_layers"), text.in_layer("layer_types", number)
    slides = (kind != "full_attention" if kind else number % 6 < 5) and number < layers - 1
    own: dict[str, Any] = {}
    if isinstance(each := text.get("per_layer_config"), dict):
        for key, one in each.items():
            own |= one if isinstance(one, dict) and str(key).zfill(4) == f"{number:04}" else {}
    elif text.get("global_head_dim") and not slides:  # Gemma 4's older form of the same
        own["head_dim"] = text.get("global_head_dim")
        if groups := text.get("attention_k_eq_v") and text.get("num_global_key_value_heads"):
            own["num_key_value_heads"] = groups
    if text.get("use_double_wide_mlp") and number >= layers - text.size("num_kv_shared_layers", 0):
        own["intermediate_size"] = 2 * text.size("intermediate_size")
    return _Config(text.given | own) if own else text


def _attention(text: _Config, width: int, heads: int) -> tuple[int, int, tuple[Linear, ...]]:
    if latent := text.size("kv_lora_rank", 0):  # DeepSeek's
        plain, rotary, value = map(text.size, ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"))
        query, low = heads * (plain + rotary), text.size("q_lora_rank", 0)
        queries = ((width, low), (low, query)) if low else ((width, query),)
        others = (width, latent + rotary), (latent, heads * (plain + value)), (heads * value, width)
        return query, query, (*queries, *others)
    head = text.size("head_dim", width // heads)
    is_single = text.get("multi_query") and not text.get("new_decoder_architecture")
    query, key = heads * head, head * (1 if is_single else text.size("num_key_value_heads", heads))
    gated = 2 * query if text.get("linear_num_value_heads") else query  # as in Qwen3.5
    outputs = (query + 2 * key,) if text.kind in _FUSED_QKV else (gated, key, key)
    return query, key, (*((width, outer) for outer in outputs), (query, width))


def _layer(text: _Config, number: int) -> Layer:
    width, (norms, normed_heads) = text.size("hidden_size"), _NORMS.get(text.kind, (5, True))
    query, key, projections = _attention(text, width, text.size("num_attention_heads"))
    if (streams := text.size("hc_count", 1)) > 1:
        norms += 4 * streams  # each block reads a mix of them, and adds to each
    layer = Layer(projections, query, key, width * norms + (query + key if normed_heads else 0))
    kind, heads = text.in_layer("layer_types", number), text.size("linear_num_value_heads", 0)
    if kind:
        is_linear = kind == "linear_attention"
    else:
        is_linear = (number + 1) % text.size("full_attention_interval", 1) > 0
    if not (heads and is_linear):
        return _with_feed_forward(text, number, layer)
    head = text.size("linear_key_head_dim")
    keys, values = head * text.size("linear_num_key_heads"), heads * text.size("linear_value_head_dim")
    projections = (width, 2 * keys + values), (width, values), (width, heads), (width, heads), (values, width)
    layer = replace(layer, linears=projections, state=head * values, state_width=values)
    return _with_feed_forward(text, number, layer)


def _with_feed_forward(text: _Config, number: int, layer: Layer) -> Layer:
    width = text.size("hidden_size")
    units, experts = text.size("intermediate_size", 4 * width), text.size("num_experts", 0)

    def block(units: int) -> tuple[Linear, ...]:
        gated = (2 * units,) if text.kind in _FUSED_UP else (units, units)
        ups = (units,) if text.kind in _UNGATED else gated
        return (*((width, up) for up in ups), (units, width)) if units else ()

    dense = text.get("mlp_only_layers")
    is_dense = number < text.size("first_k_dense_replace", 0) or (isinstance(dense, list) and number in dense)
    is_dense |= text.in_layer("mlp_layer_types", number) == "dense"
    if experts < 2 or is_dense or (number + 1) % text.size("decoder_sparse_step", 1):
        return replace(layer, linears=(*layer.linears, *block(units)), hidden_units=units)
    each, routes = text.size("moe_intermediate_size", units), text.size("num_experts_per_tok", 2)
    shared = text.size("shared_expert_intermediate_size", each * text.size("n_shared_experts", 0))
    shared += units if text.get("enable_moe_block") else 0  # Gemma 4 keeps its dense block beside them
    gate = [(width, 1)] if text.get("shared_expert_intermediate_size") else []
    layer = replace(layer, experts=experts, expert_units=each, routes=routes)
    linears = (*layer.linears, *block(shared), *gate)
    return replace(layer, linears=linears, hidden_units=shared + routes * each)


def _vision(config: object) -> int:
    tower = _Config(config if isinstance(config, dict) else {})
    width, depth = tower.size("hidden_size", 0), tower.size("num_hidden_layers", tower.size("depth", 0))
    return depth * width * (4 * width + 2 * tower.size("intermediate_size", 4 * width))
