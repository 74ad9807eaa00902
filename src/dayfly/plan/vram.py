"""A recipe's peak memory on one GPU. docs/dev/figures.md has the formula and its checks."""

import math
from dataclasses import dataclass

from dayfly.market.cost import GB
from dayfly.plan.architecture import Architecture, Layer
from dayfly.spec.recipes import Recipe

_CONTEXT_BYTES = GB  # CUDA's own, and its libraries' workspaces
_USABLE = 0.93  # a "24 GB" L4 has 22.5
_FRAGMENTS = 0.1  # of what is allocated and freed in every step
# The recipes pack these types' rows, and make their logits a chunk at a time.
_PACKED = (
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "phi3",
    "smollm3",
    "gemma",
    "gemma3_text",
    "olmo2",
    "gpt2",
    "gpt_neox",
)
_CHUNK_VALUES = 2**26


@dataclass(frozen=True)
class Estimate:
    """Bytes on each GPU."""

    weights: int
    optimizer: int  # with the gradients
    activations: int
    logits: int
    cache: int  # of keys and values, while it samples
    rows: int  # in one pass
    length: int

    @property
    def gb(self) -> int:
        """The least nominal size of a card that holds it."""
        passing = max(self.activations + self.logits, self.cache) * (1 + _FRAGMENTS)
        return math.ceil((self.weights + self.optimizer + passing + _CONTEXT_BYTES) / _USABLE / GB)

    @property
    def parts_gb(self) -> dict[str, float]:
        names = ("weights", "optimizer", "activations", "logits", "cache")
        return {name: round(getattr(self, name) / GB, 1) for name in names if getattr(self, name)}


def estimate(model: Architecture, recipe: Recipe, gpus: int = 1) -> Estimate:
    """`gpus` counts those of all nodes. Every row is taken to be of the greatest length."""
    is_full, size = getattr(recipe, "tuning", "lora") == "full", 4 if recipe.precision == "fp32" else 2
    # grpo samples a group of answers for each prompt.
    group, new_tokens = getattr(recipe, "group_size", 1), getattr(recipe, "max_new_tokens", 0)
    length = min(recipe.max_length + new_tokens, model.context or recipe.max_length + new_tokens)
    own_rows = math.ceil(recipe.batch_size / gpus) * group
    rows = min(recipe.micro_batch_size, own_rows)
    tokens, shards = rows * length, gpus if recipe.parallel == "fsdp" else 1

    trained = model.weights if is_full else model.lora_weights(recipe.lora_rank)
    weights = 4 * trained if is_full else 4 * trained + size * model.weights
    optimizer = 12 * trained // shards
    if gpus > shards and own_rows > rows:  # DDP's buffers take the gradients over only in the last pass
        optimizer += 4 * trained
    if shards > 1:  # the embeddings and two layers are whole at a time
        whole = model.embeddings + model.vision + 2 * max(map(model.weights_of, model.layers))
        weights = weights // shards + whole * (size + 4 if is_full else size)
    elif is_full and size == 2:
        weights += 2 * trained  # autocast's copies

    scores = model.capped_heads * length * (4 + 2 * size)
    kept = [
        tokens * (_kept(model, layer, size, recipe.lora_rank, is_full) + scores)
        + (0 if is_full else size * model.experts_of(layer))  # peft updates a copy of each expert
        for layer in model.layers
    ]
    values = tokens * model.vocabulary
    logits = (8 + size) * min(values, _CHUNK_VALUES) if model.kind in _PACKED else 12 * values
    if is_full:  # the head's gradient, before it is added
        logits += (4 + size) * model.width * model.vocabulary
    stream = tokens * model.width * (4 if is_full else size)
    held = stream * len(kept) if recipe.gradient_checkpointing else sum(kept)
    recomputed = max(kept) if recipe.gradient_checkpointing else 0
    backward = max(kept) // 2 + recomputed  # by then the logits are gone
    activations = held + 3 * stream + max(backward - logits, 0)
    # Beside the answers' keys and values are those of the prompts that are being read, and one layer's work.
    cache = (
        (own_rows + rows) * length * 2 * model.key_width * len(kept) * size + max(kept) if new_tokens else 0
    )
    return Estimate(weights, optimizer, activations, logits, cache, rows, length)


def _kept(model: Architecture, layer: Layer, size: int, rank: int, is_full: bool) -> int:
    """The bytes that a layer keeps of one token for the backward pass."""
    is_gemma = model.kind.startswith("gemma")
    in_fp32 = model.gated and (is_gemma or model.kind not in _PACKED)  # RMSNorm as transformers has it
    norm_size = (8 if model.gated else 4) if is_full else (4 if in_fp32 else size)
    attention = size * 2 * (model.query_width + model.key_width)
    is_spelt_out = model.activation in ("gelu_new", "gelu_fast") and not is_gemma  # in several operations
    block = size * layer.hidden_units * ((3 if model.gated else 1) + (3 if is_spelt_out else 0))
    inputs = size * (2 * model.width + model.query_width + layer.hidden_units)
    own_copies = sum(inner for inner, _ in layer.linears)
    if is_full and size == 2 and model.gated:
        inputs += size * model.width * 3  # autocast's copy for each projection
    elif not is_full and size == 2 and (model.kind not in _PACKED or model.kind == "gpt2"):
        inputs = 4 * own_copies  # peft's own layers work in fp32
    # Autocast leaves experts in fp32.
    routed = layer.routes * (
        3 * size * model.width + layer.expert_units * (4 * (4 - size) if is_full else size)
    )
    adapters = 0 if is_full else 4 * rank * len(layer.linears)
    return model.normed * norm_size + attention + block + inputs + routed + adapters
