"""How much of the data a run sees, as the plan says it."""

import pytest

from dayfly.data.coverage import Coverage
from dayfly.spec.recipes import of_its_kind

GRPO = {"kind": "grpo", "rewards": {"exact_match": True}, "updates_per_batch": 2}


@pytest.mark.parametrize(
    ("settings", "rows", "text"),
    [
        ({}, 9000, "400 of 9,000 training rows (4%), in 100 steps; `epochs: 1` takes them all"),
        ({}, 10**6, "400 of 1,000,000 training rows (0.04%), in 100 steps; `epochs: 1` takes them all"),
        ({}, 36, "11.11 epochs of 36 training rows, in 100 steps"),
        ({"epochs": 1}, 9001, "1 epoch of 9,001 training rows, in 2,251 steps"),
        ({"epochs": 0.5}, 10, "5 of 10 training rows (50%), in 2 steps"),
        ({"epochs": 2, "max_steps": 99}, 10, "2 epochs of 10 training rows, in 5 steps"),
        (
            {"epochs": 2, "max_steps": 1},
            10,
            "4 of 10 training rows (40%), in 1 step; `max_steps` ends it before `epochs: 2`",
        ),
        (GRPO | {"epochs": 1}, 10, "1 epoch of 10 training rows, in 6 steps"),
        (GRPO | {"max_steps": 5}, 12, "1 epoch of 12 training rows, in 5 steps"),
    ],
)
def test_the_lower_limit_counts(settings, rows, text):
    recipe = of_its_kind({"kind": "sft", "model": "m", "dataset": "d"} | settings)
    assert str(Coverage.of(recipe, rows)) == text
