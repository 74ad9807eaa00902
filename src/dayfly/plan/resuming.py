"""Which settings of a recipe must stay the same when it goes on from a checkpoint."""

from collections.abc import Mapping
from typing import Any

HINT = "Keep that setting, or start a new run. To build on a run, give its model/ as `model`."


def fixed(recipe: Any) -> dict[str, object]:
    """Of a spec's recipe, or of its settings on the machine."""
    names = ("kind", "model", "tuning", *(() if recipe.tuning == "full" else ("lora_rank", "lora_alpha")))
    return {name: getattr(recipe, name) for name in names}


def objection(was: Mapping[str, object], recipe: Any) -> str | None:
    """The text goes on from the checkpoint's name."""
    changed = ((name, value) for name, value in fixed(recipe).items() if was[name] != value)
    return next(
        (f"was trained with `recipe.{name}` {was[name]}, not {value}" for name, value in changed), None
    )
