"""A language model's sizes, from its config.json alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# Other names for the same size.
_NAMES = {
    "hidden_size": ("n_embd", "d_model", "n_embed"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads"),
    "num_key_value_heads": ("num_kv_heads", "n_head_kv"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size"),
    "max_position_embeddings": ("n_positions",),
    "num_experts": ("num_local_experts", "n_routed_experts"),
    "hidden_act": ("activation_function", "hidden_activation"),
}
# A config.json leaves out what is the default for its type.
_GEMMA_3 = {"vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "gemma2": {"attn_logit_softcapping": 50.0},
    "gemma3_text": _GEMMA_3,
    "llama": {
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
    },
}
_TIED = ("gpt2", "gpt_bigcode", "opt", "bloom", "falcon", "starcoder2", "cohere", "smollm3", "gemma")
_UNGATED = (
    "gpt2",
    "gpt_bigcode",
    "gpt_neo",
    "gpt_neox",
    "gptj",
    "opt",
    "bloom",
    "falcon",
    "phi",
    "starcoder2",
)
_FUSED_QKV = ("gpt2", "gpt_bigcode", "gpt_neox", "bloom", "falcon", "phi3")
_LEARNED_POSITIONS = ("gpt2", "gpt_bigcode", "gpt_neo", "opt")
_NORMED_HEADS = ("qwen3", "gemma3", "olmo2")
Linear = tuple[int, int]  # the sizes of its input and its output


@dataclass(frozen=True)
class Layer:
    linears: tuple[Linear, ...]  # those that LoRA adapts
    hidden_units: int  # of the feed-forward blocks that one token passes through
    experts: int = 0
    expert_units: int = 0
    routes: int = 0  # how many experts one token goes to


@dataclass(frozen=True)
class Architecture:
    kind: str
    width: int
    vocabulary: int
    context: int | None
    query_width: int
    key_width: int  # less than the queries' with grouped-query attention
    capped_heads: int  # whose scores are soft-capped, which no fused attention does
    gated: bool
    activation: str
    normed: int  # values of one token that pass through a layer's norms
    layers: tuple[Layer, ...]
    embeddings: int  # weights, with the head's unless they are tied
    vision: int = 0  # weights that are loaded and never used
    stored_size: int = 2  # bytes a weight in its files

    def experts_of(self, layer: Layer) -> int:
        """Their weights, with the router's."""
        return layer.experts * self.width * (3 * layer.expert_units + 1)

    def weights_of(self, layer: Layer) -> int:
        return sum(inner * outer for inner, outer in layer.linears) + self.experts_of(layer) + 2 * self.width

    @property
    def weights(self) -> int:
        """Without biases, which are under a thousandth."""
        return self.embeddings + self.vision + sum(map(self.weights_of, self.layers))

    def lora_weights(self, rank: int) -> int:
        adapted = sum(inner + outer for layer in self.layers for inner, outer in layer.linears)
        for layer in self.layers:  # peft gives an expert's gate and up, which are one matrix, twice the rank
            if layer.experts:
                adapted += layer.experts * (3 * self.width + 5 * layer.expert_units + 1) + self.width
        return rank * adapted


class _Config:
    def __init__(self, given: Mapping[str, Any]) -> None:
        self.kind = str(given.get("model_type", ""))
        self.given = _DEFAULTS.get(self.kind, {}) | dict(given)

    def get(self, key: str) -> Any:
        return next((self.given[one] for one in (key, *_NAMES.get(key, ())) if self.given.get(one)), None)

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
    query, key, attention = _attention(text, width, heads)
    is_tied = text.given.get("tie_word_embeddings", config.get("tie_word_embeddings"))
    tables = 1 if (text.kind.startswith(_TIED) if is_tied is None else is_tied) else 2
    return Architecture(
        kind=_Config(config).kind,
        width=width,
        vocabulary=vocabulary,
        context=context or None,
        query_width=query,
        key_width=key,
        capped_heads=heads if text.get("attn_logit_softcapping") else 0,
        gated=text.kind not in _UNGATED,
        activation=str(text.get("hidden_act") or ("gelu_new" if text.kind == "gpt2" else "")),
        normed=width * (4 if text.kind.startswith(("gemma2", "gemma3")) else 2)
        + (query + key) * text.kind.startswith(_NORMED_HEADS),
        layers=tuple(_layer(text, number, attention) for number in range(text.size("num_hidden_layers"))),
        embeddings=width * (tables * vocabulary + context * (text.kind in _LEARNED_POSITIONS)),
        vision=_vision(config.get("vision_config")),
        stored_size=2 if "16" in str(config.get("dtype") or config.get("torch_dtype")) else 4,
    )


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
    outputs = (query + 2 * key,) if text.kind in _FUSED_QKV else (query, key, key)
    return query, key, (*((width, outer) for outer in outputs), (query, width))


def _layer(text: _Config, number: int, attention: tuple[Linear, ...]) -> Layer:
    width = text.size("hidden_size")
    units, experts = text.size("intermediate_size", 4 * width), text.size("num_experts", 0)

    def block(units: int) -> tuple[Linear, ...]:
        ups = (units,) if text.kind in _UNGATED else (2 * units,) if text.kind == "phi3" else (units, units)
        return (*((width, up) for up in ups), (units, width)) if units else ()

    dense = text.get("mlp_only_layers")
    is_dense = number < text.size("first_k_dense_replace", 0) or (isinstance(dense, list) and number in dense)
    if experts < 2 or is_dense or (number + 1) % text.size("decoder_sparse_step", 1):
        return Layer((*attention, *block(units)), units)
    each, routes = text.size("moe_intermediate_size", units), text.size("num_experts_per_tok", 2)
    shared = text.size("shared_expert_intermediate_size", each * text.size("n_shared_experts", 0))
    gate = [(width, 1)] if text.get("shared_expert_intermediate_size") else []
    return Layer((*attention, *block(shared), *gate), shared + routes * each, experts, each, routes)


def _vision(config: object) -> int:
    tower = _Config(config if isinstance(config, dict) else {})
    width, depth = tower.size("hidden_size", 0), tower.size("num_hidden_layers", tower.size("depth", 0))
    return depth * width * (4 * width + 2 * tower.size("intermediate_size", 4 * width))
