"""A recipe's peak memory on one GPU. docs/dev/figures.md has the formula and its checks.

The recipes import this on the machine, which has no pydantic.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from dayfly.plan.architecture import Architecture, Layer

GB = 2**30
_CONTEXT_BYTES = GB  # CUDA's own, and its libraries' workspaces
_USABLE = 0.93  # a "24 GB" L4 has 22.5
_FRAGMENTS = 0.1  # of what is allocated and freed in every step
# The recipes run these types' RMSNorm with a kernel of their own, and pack these types' rows.
_OWN_NORM = ("llama", "mistral", "qwen2", "qwen3", "phi3", "smollm3")
PACKED = (*_OWN_NORM, "gemma", "gemma3_text", "olmo2", "gpt2", "gpt_neox")
_CHUNK_VALUES = 2**26
_FLASH_HEAD = 256  # with larger heads, transformers gives each query a copy of its keys
_NF4_BYTES = 1 / 2 + 1 / 64 + 4 / (64 * 256)  # a weight, its block's scale, and the scale of those scales
_IMAGE_VALUES = 2**27  # for each, in the frozen vision tower, which keeps nothing for the backward pass


class Recipe(Protocol):
    """What is read of the spec's recipe, or of the machine's settings."""

    @property
    def kind(self) -> str: ...
    @property
    def tuning(self) -> str: ...
    @property
    def precision(self) -> str: ...
    @property
    def parallel(self) -> str: ...
    @property
    def batch_size(self) -> int: ...
    @property
    def micro_batch_size(self) -> int: ...
    @property
    def max_length(self) -> int: ...
    @property
    def lora_rank(self) -> int: ...
    @property
    def gradient_checkpointing(self) -> bool | None: ...


@dataclass(frozen=True)
class Sizes:
    """How much a GPU takes at once. It changes the speed and the memory, but not the result."""

    rows: int  # in one pass
    checkpointing: bool
    answers: int = 0  # that `grpo` samples together

    def __str__(self) -> str:
        text = f"micro batch {self.rows}, gradient checkpointing {'on' if self.checkpointing else 'off'}"
        return text + (f", sampling {self.answers} at once" if self.answers else "")


@dataclass(frozen=True)
class Longest:
    """What is known of the largest row."""

    tokens: int = 0  # in one sequence, with its images' tokens. If 0, as many as the settings allow
    images: int = 0
    image_tokens: int = 0  # an allowance for them, while `tokens` is not known


_UNKNOWN = Longest()


@dataclass(frozen=True)
class Estimate:
    """Bytes on each GPU."""

    weights: int
    optimizer: int  # with the gradients
    activations: int
    logits: int
    cache: int  # of keys and values, while it samples
    sizes: Sizes
    length: int

    @property
    def tensors(self) -> int:
        """The peak, without the reserve."""
        return self.weights + self.optimizer + max(self.activations + self.logits, self.cache)

    @property
    def needed(self) -> int:
        """With what the allocator wastes."""
        return self.tensors + int((self.tensors - self.weights - self.optimizer) * _FRAGMENTS)

    @property
    def gb(self) -> int:
        """The least nominal size of a card that holds it."""
        return math.ceil((self.needed + _CONTEXT_BYTES) / _USABLE / GB)

    @property
    def parts_gb(self) -> dict[str, float]:
        names = ("weights", "optimizer", "activations", "logits", "cache")
        return {name: round(getattr(self, name) / GB, 1) for name in names if getattr(self, name)}


def room_on(card_gb: int) -> int:
    """The bytes that torch can get of a card of that nominal size."""
    return int(card_gb * GB * _USABLE) - _CONTEXT_BYTES


def most(recipe: Recipe, gpus: int) -> Sizes:
    """What the settings allow. `gpus` counts those of all nodes."""
    own_rows = _own_rows(recipe, gpus)
    answers = own_rows if recipe.kind == "grpo" else 0
    return Sizes(min(recipe.micro_batch_size, own_rows), bool(recipe.gradient_checkpointing), answers)


def least(model: Architecture, recipe: Recipe, gpus: int = 1, longest: Longest = _UNKNOWN) -> Estimate:
    """With one row in a pass, checkpointing unless it is ruled out, and one prompt's answers at a time."""
    checkpointing = _checkpointing(model, recipe)[-1]
    return estimate(model, recipe, gpus, longest, Sizes(1, checkpointing, getattr(recipe, "group_size", 0)))


def fitting(model: Architecture, recipe: Recipe, gpus: int, longest: Longest, room: int) -> Estimate:
    """The fastest that fits in that many bytes, or else the least.

    Fewer rows come before checkpointing, which computes every layer twice.
    """
    largest, group = most(recipe, gpus), getattr(recipe, "group_size", 0)
    choices = (
        estimate(model, recipe, gpus, longest, Sizes(rows, checkpointing, prompts * group))
        for prompts in _halves(largest.answers // group if group else 1)
        for checkpointing in _checkpointing(model, recipe)
        for rows in _halves(largest.rows)
    )
    return next((one for one in choices if one.needed <= room), least(model, recipe, gpus, longest))


def _own_rows(recipe: Recipe, gpus: int) -> int:
    """Of one step. `grpo` samples a group of answers for each prompt."""
    return math.ceil(recipe.batch_size / gpus) * int(getattr(recipe, "group_size", 1))


def _checkpointing(model: Architecture, recipe: Recipe) -> tuple[bool, ...]:
    is_open = recipe.gradient_checkpointing is None and model.can_checkpoint
    return (False, True) if is_open else (bool(recipe.gradient_checkpointing),)


def _halves(count: int) -> Iterator[int]:
    yield count
    while count > 1:
        yield (count := (count + 1) // 2)


def estimate(
    model: Architecture,
    recipe: Recipe,
    gpus: int = 1,
    longest: Longest = _UNKNOWN,
    sizes: Sizes | None = None,
) -> Estimate:
    """Every row is taken to be the largest. Without `sizes`, they are the most that the settings allow."""
    is_full, size = recipe.tuning == "full", 4 if recipe.precision == "fp32" else 2
    group, new_tokens = getattr(recipe, "group_size", 1), getattr(recipe, "max_new_tokens", 0)
    allowed = recipe.max_length + new_tokens + longest.image_tokens
    length, sizes = longest.tokens or min(allowed, model.context or allowed), sizes or most(recipe, gpus)
    # Packing computes a pair's prompt once, but that prompt may be short.
    rows = sizes.rows * (2 if recipe.kind == "dpo" else 1)
    tokens, shards = rows * length, gpus if recipe.parallel == "fsdp" else 1
    if new_tokens and model.kind in PACKED:  # a group's prompt is computed once
        tokens = max(rows // group, 1) * max(length - new_tokens, 0) + rows * new_tokens
    step = _Pass(model, size, is_full, recipe.lora_rank, rows, length, tokens)

    trained = model.weights - model.vision if is_full else model.lora_weights(recipe.lora_rank)
    weights = 4 * model.weights if is_full else (4 + size) * trained + size * model.weights
    if recipe.tuning == "qlora" and model.quantizable:  # one layer at a time is dequantized
        largest = max(inner * outer for layer in model.layers for inner, outer in layer.linears)
        weights += int((_NF4_BYTES - size) * model.quantizable) + size * largest
    has_reference = is_full and recipe.kind == "dpo"  # a frozen copy of the model
    weights += size * model.weights if has_reference else 0
    optimizer = 12 * trained // shards
    if shards > 1:  # the embeddings and two layers are whole at a time
        whole = model.embeddings + model.vision + 2 * max(map(model.weights_of, model.layers))
        weights = weights // shards + whole * (size + 4 if is_full else size)
    elif is_full and size == 2:
        weights += 2 * trained  # autocast's copies

    scored = rows * (new_tokens or length)
    logits = (size + (8 if model.kind in PACKED and not is_full else 12)) * min(
        scored * model.vocabulary, _CHUNK_VALUES
    )
    if is_full:  # the gradients of the head and of the embeddings, before they are added
        logits += (8 + size) * model.width * model.vocabulary
    stream = tokens * model.streams * model.width * (4 if is_full else size)
    kept = [step.kept(layer) for layer in model.layers]
    working = max(map(step.working, model.layers))
    held = stream * len(kept) + max(kept) if sizes.checkpointing else sum(kept)
    held += tokens * model.layer_inputs * (size + 8)  # with their norm's, in fp32
    activations = held + 4 * stream + max(working - logits, 0)  # the logits are gone by then
    activations = max(activations, rows * longest.images * size * _IMAGE_VALUES)
    is_one_pass = sizes.rows == _own_rows(recipe, gpus)
    if is_full and shards == 1 and is_one_pass:  # gradients then come as the rest goes
        optimizer -= min(4 * trained, held + (2 * trained if size == 2 else 0))
    cache = _sampling(step, sizes.answers) if new_tokens else 0
    return Estimate(weights, optimizer, activations, logits, cache, sizes, length)


@dataclass(frozen=True)
class _Pass:
    model: Architecture
    size: int  # bytes a value
    is_full: bool
    rank: int
    rows: int
    length: int
    tokens: int  # fewer than rows times length, if they share a prefix

    def kept(self, layer: Layer) -> int:
        """The bytes that a layer keeps for the backward pass."""
        model, size = self.model, self.size
        if self.is_full:
            norm_size = 8 if model.gated else 4
        else:
            norm_size = 4 if model.gated and model.kind not in _OWN_NORM else size
        is_spelt_out = model.activation in ("gelu_new", "gelu_fast") and not model.gated  # in several steps
        units = layer.hidden_units - layer.routes * layer.expert_units
        block = size * units * (4 if model.gated else 5 if is_spelt_out else 2)
        if is_spelt_out and self.is_full:
            block += 3 * (4 - size) * units  # autocast takes powers in fp32
        inputs = size * model.width * (2 if model.gated else 4)  # the older types have dropout
        if self.is_full and size == 2:
            inputs += size * model.width * 3  # autocast's copy for each projection
        adapters = 0 if self.is_full else size * self.rank * len(layer.linears)
        each = layer.normed * norm_size + block + inputs + adapters + 8 * layer.experts
        recomputes = not self.is_full and model.adapts_experts and model.is_known
        experts = 0 if recomputes else self._experts(layer)
        if layer.state:
            return self.tokens * each + experts
        return self.tokens * (each + size * layer.query_width) + self._attention(layer) + experts

    def working(self, layer: Layer) -> int:
        """What its backward pass takes besides, with the parts that the recipe computes again."""
        model, experts = self.model, self._experts(layer)
        if self.is_full:  # their gradient, before it is added
            experts += 4 * model.experts_of(layer)
        elif model.adapts_experts:  # peft's copy of them, and its gradient
            experts += experts + 2 * self.size * model.experts_of(layer)
        units = layer.hidden_units - layer.routes * layer.expert_units
        block = self.tokens * self.size * (2 * units + 2 * model.width)
        scores = self._scores(layer) if self.size == 4 else 0
        return max(block, experts, self._linear_attention(layer), scores + self._attention(layer))

    def _attention(self, layer: Layer) -> int:
        model = self.model
        is_masked = not model.fused_attention or (model.window or math.inf) <= self.length
        is_repeated = is_masked or self._scores(layer) or layer.query_width > _FLASH_HEAD * model.heads
        keys = layer.query_width if is_repeated else layer.key_width
        each = 2 * (layer.query_width + keys) + (self.length if is_masked else 0)
        return self.rows * self.length * self.size * each + self._scores(layer)

    def _scores(self, layer: Layer) -> int:
        """In fp32, no fused kernel takes grouped queries."""
        model = self.model
        if model.fused_attention and (self.size == 2 or layer.key_width == layer.query_width):
            return 0
        in_fp32 = 0 if model.kind == "gpt_oss" and not self.is_full else 4
        return (
            self.rows
            * model.heads
            * self.length**2
            * (4 if model.fused_attention else in_fp32 + 2 * self.size)
        )

    def _experts(self, layer: Layer) -> int:
        size = 4 if self.is_full else self.size  # autocast leaves them in fp32
        return self.tokens * layer.routes * size * (2 * self.model.width + 4 * layer.expert_units)

    def _linear_attention(self, layer: Layer) -> int:
        """It works in fp32, on chunks of 64 tokens."""
        return self.rows * -(-self.length // 64) * 4 * (64 * 28 * layer.state_width + layer.state)


def _sampling(step: _Pass, rows: int) -> int:
    """The cache of all answers, the reading of their prompts, and the logits of their next tokens."""
    model, size, length = step.model, step.size, step.length
    each = [4 * layer.state or 2 * size * layer.key_width * length for layer in model.layers]
    reading = replace(step, tokens=step.rows * length)  # in an evaluation, no two rows share a prompt
    cache = (rows + step.rows if model.kind in PACKED else rows) * sum(each) + 2 * rows * max(each)
    block = reading.tokens * size * (3 * max(layer.hidden_units for layer in model.layers) + 3 * model.width)
    working = max(block, *map(reading.working, model.layers)) + 2 * reading.tokens * model.width * size
    return cache + working + 16 * rows * model.vocabulary
