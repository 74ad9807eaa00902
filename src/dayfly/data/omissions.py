"""What a dataset holds that a recipe does not learn from, so that the user can be told."""

from collections.abc import Iterable
from dataclasses import dataclass, field

_MAX_NAMES = 200  # of one kind: keys that differ in every row must not fill memory


@dataclass
class Omissions:
    """Each name or reason, with how often it was met."""

    columns: dict[str, int] = field(default_factory=dict)
    turn_keys: dict[str, int] = field(default_factory=dict)  # with those of their tool calls
    part_keys: dict[str, int] = field(default_factory=dict)
    left_out: dict[str, int] = field(default_factory=dict)  # rows and turns, by what was done and why

    def notes(self) -> list[str]:
        kinds = {"columns": self.columns, "keys of turns": self.turn_keys, "keys of parts": self.part_keys}
        unread = [
            f"{kind} that are not read: {', '.join(f'`{name}`' for name in names)}"
            + (", and perhaps more" if len(names) == _MAX_NAMES else "")
            for kind, names in kinds.items()
            if names
        ]
        return unread + [f"{reason}: {number:,}" for reason, number in self.left_out.items()]


class LeftOutError(Exception):
    """The row is well formed, but must not be learnt. The text says why."""


def count(counts: dict[str, int], names: Iterable[str]) -> None:
    for whole in names:
        name = whole[:80] if whole.isprintable() else ascii(whole[:80])
        if name in counts or len(counts) < _MAX_NAMES:
            counts[name] = counts.get(name, 0) + 1
