"""How many rows a recipe holds out, and how much of the rest it sees."""

import math
from dataclasses import dataclass
from typing import Any

DEFAULT_STEPS = 100
MAX_HELD_OUT = 1000


def held_out(rows: int, fraction: float) -> int:
    return min(max(round(rows * fraction), 1), MAX_HELD_OUT)


@dataclass(frozen=True)
class Coverage:
    training_rows: int
    steps: int  # of the whole run
    rows: int  # that those take. The last step of `epochs` may have fewer than the others
    epochs: float | None  # as the recipe asks

    @classmethod
    def of(cls, recipe: Any, training_rows: int, step: int = 0, rows: int = 0) -> "Coverage":
        """For a run that has taken `rows` rows in `step` steps, perhaps with another `batch_size`."""
        size, updates = recipe.batch_size, getattr(recipe, "updates_per_batch", 1)
        begun = step + -step % updates
        steps = recipe.max_steps or (math.inf if recipe.epochs else DEFAULT_STEPS)
        wanted = max(round(recipe.epochs * training_rows), 1) if recipe.epochs else math.inf
        if recipe.epochs:
            steps = min(steps, begun + math.ceil(max(wanted - rows, 0) / size) * updates)
        seen = min(rows + math.ceil(max(steps - begun, 0) / updates) * size, max(wanted, rows))
        return cls(training_rows, int(steps), int(seen), recipe.epochs)

    def __str__(self) -> str:
        share, steps = self.rows / self.training_rows, f"{self.steps:,} step{'s' if self.steps > 1 else ''}"
        if share < 1:
            percent = f"{share:.0%}" if 0.01 <= share <= 0.99 else f"{share:.2%}"
            text = f"{self.rows:,} of {self.training_rows:,} training rows ({percent}), in {steps}"
        else:
            epochs = f"{round(share, 2):,g} epoch{'' if round(share, 2) == 1 else 's'}"
            text = f"{epochs} of {self.training_rows:,} training rows, in {steps}"
        if self.epochs and self.rows < round(self.epochs * self.training_rows):
            return f"{text}; `max_steps` ends it before `epochs: {self.epochs:g}`"
        return text if self.epochs or share >= 1 else f"{text}; `epochs: 1` takes them all"
