"""How much of a machine's own memory a recipe needs, at whichever of its stages needs the most."""

import math
from typing import TYPE_CHECKING

from dayfly.market.cost import GB
from dayfly.spec.recipes import Recipe

if TYPE_CHECKING:
    from dayfly.plan.architecture import Architecture

# Allowances, not measurements on a GPU.
_SYSTEM_BYTES = 2 * GB  # with the agent
_PROCESS_BYTES = 3 * GB  # Python, torch and CUDA's libraries
_SHARD_BYTES = 5 * 10**9  # one file of a merged model


def recipe_gb(model: "Architecture", recipe: Recipe, gpus: int, nodes: int = 1, largest_file: int = 0) -> int:
    """For a machine with that many GPUs. Linux maps no file of weights that is larger than its memory."""
    processes = max(gpus, 1)
    needed = (
        _SYSTEM_BYTES + processes * _PROCESS_BYTES + max(stages(model, recipe, processes, nodes).values())
    )
    return math.ceil(max(needed, _SYSTEM_BYTES + largest_file) / GB)


def stages(model: "Architecture", recipe: Recipe, processes: int, nodes: int = 1) -> dict[str, int]:
    """The bytes that all processes of the first node hold, beyond files that Linux can read again."""
    is_full, size = recipe.tuning == "full", 4 if recipe.precision == "fp32" else 2
    held = 4 if is_full else size
    trained = model.weights if is_full else model.lora_weights(recipe.lora_rank)
    experts = sum(map(model.experts_of, model.layers))  # joined for training, and split again for the result
    largest = max(model.embeddings, *map(model.weights_of, model.layers), 0)
    if recipe.parallel == "fsdp" and processes * nodes > 1:
        loading = held * (model.weights + largest)  # in the leader alone
    else:
        loading = held * largest * processes  # converted on their way to the GPU
    # A base that must be converted is held whole. Otherwise it is mapped, and merged a layer at a time.
    copied = size * (experts if size == model.stored_size else model.weights)
    layer = 2 * 4 * max(map(model.weights_of, model.layers), default=0)
    merging = copied + max(layer, min(size * model.weights, _SHARD_BYTES) + size * experts)
    return {
        "loading": loading,
        "saving and resuming": 4 * min(largest, trained),
        "export": size * (trained + experts) if is_full else 2 * 4 * trained,
        "merging": merging if recipe.merge else 0,
    }
