"""Chooses the rows to evaluate on. None of them says the same as a row that is or was trained on.

Rows are known by their keys, so this holds for repeated rows, and after a resume with other data or settings.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from dayfly.data import coverage
from dayfly.trainer.recipes.row_order import Order
from dayfly.trainer.recipes.row_store import Store

_CANDIDATES = 4  # for each row that is wanted
_MORE_CANDIDATES = 100


def of_own(
    rows: Store[Any], fraction: float, seed: int, before: Sequence[int], trained: Iterable[int]
) -> list[int]:
    """Rows of the training data. Those held out `before` stay so, which keeps the curve comparable."""
    wanted, order = coverage.held_out(len(rows), fraction), Order(len(rows), seed)
    places = range(min(_CANDIDATES * wanted + _MORE_CANDIDATES, len(rows)))
    origins = {rows.key(number): rows.origin(number) for number in map(order.row, places)}
    unseen = set(origins.values())
    unseen.difference_update(trained)
    drawn = [key for key, origin in origins.items() if origin in unseen]
    counted = {*before, *drawn}
    copies = Counter(key for key in rows.all_keys() if key in counted)
    chosen = {key for key in before if copies[key]} or _filling(drawn, copies, wanted)
    numbers = [number for number, key in enumerate(rows.all_keys()) if key in chosen]
    return numbers if len(numbers) < len(rows) else []


def of_others(evaluation: Store[Any], rows: Store[Any], trained: Iterable[int]) -> list[int]:
    """Rows of an `eval_dataset`."""
    unseen = set(evaluation.all_origins())
    unseen.difference_update(rows.all_origins(), trained)
    return [number for number, key in enumerate(evaluation.all_origins()) if key in unseen]


def _filling(keys: Sequence[int], copies: Counter[int], room: int) -> set[int]:
    """The first keys whose copies fit in the room, or else the one with the fewest."""
    chosen = set()
    for key in keys:
        if copies[key] <= room:
            chosen.add(key)
            room -= copies[key]
    return chosen or set(sorted(keys, key=copies.__getitem__)[:1])
