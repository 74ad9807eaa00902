"""How much of a machine's disk a recipe fills, besides its packages and its dataset."""

from dayfly.market.cost import GB
from dayfly.plan.architecture import Architecture
from dayfly.spec.recipes import Recipe

_CHECKPOINTS = 3  # one is being written, one is the newest, and the agent may still be uploading a third


def recipe_gb(model: Architecture, recipe: Recipe, is_downloaded: bool) -> int:
    """Rounded down, so a small model changes no disk."""
    is_full = recipe.tuning == "full"
    trained = model.weights if is_full else model.lora_weights(recipe.lora_rank)
    download = model.weights * model.stored_size if is_downloaded else 0
    # Its merged weights go to temporary files, and from those to the result.
    merged = 2 * (4 if recipe.precision == "fp32" else 2) * model.weights if recipe.merge else 0
    return (download + merged + trained * (12 * _CHECKPOINTS + 4)) // GB
