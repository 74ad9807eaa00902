"""Finds the known name that a user meant to type. A name that only looks similar is never the answer."""

import re
from collections.abc import Iterable

# These are one letter from a name of ours, and mean something else.
_OWN_WORDS = {"mode", "speed", "slack", "stop", "rule", "post", "tasks", "notes"}
_OWN_WORDS |= {"h20", "a400", "a500", "a1000"}  # real GPUs
_LONGEST = 200


def nearest(typed: str, known: Iterable[str], any_number: bool = False) -> str | None:
    """Another number makes another name, as in A30 and A40, unless `any_number` is set."""
    mine = _words(typed[:_LONGEST])
    found = []
    for name in known:
        theirs = _words(name)
        if (distance := _distance(mine, theirs)) is not None and (any_number or _same_numbers(mine, theirs)):
            found.append((distance, name))
    return min(found, key=lambda pair: pair[0])[1] if mine and found else None


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower())


def _distance(mine: list[str], theirs: list[str]) -> int | None:
    """None if a word was added, left out or exchanged, since that changes the meaning."""
    if "".join(mine) == "".join(theirs) or sorted(mine) == sorted(theirs):
        return 0
    if len(mine) != len(theirs):  # then the slip must be at a separator, or in a name without them
        has_extra_word = set(mine) < set(theirs) or set(theirs) < set(mine)
        return 1 if not has_extra_word and _slips("".join(mine), "".join(theirs)) == 1 else None
    total = 0
    for word, other in zip(mine, theirs, strict=True):
        if (slips := _slips(word, other)) is None:
            if not _is_short_for(word, other):
                return None
            slips = 2
        total += slips
    return total if total <= 2 else None


def _is_short_for(word: str, other: str) -> bool:
    """As `temp` is for `temperature`, and `thruput` for `throughput`."""
    if len(word) < 3 or word in _OWN_WORDS:
        return False
    letters = iter(other)
    has_its_ends = (word[:3], word[-2:]) == (other[:3], other[-2:]) and len(word) >= 0.7 * len(other)
    return other.startswith(word) or (has_its_ends and all(letter in letters for letter in word))


def _slips(word: str, other: str) -> int | None:
    """How many letters were mistyped, or None if this is more likely another word."""
    if word == other:
        return 0
    if word in _OWN_WORDS or abs(len(word) - len(other)) > 2:
        return None
    longest = max(len(word), len(other))
    # In a short word the first letter carries the meaning: cpu and gpu, qlora and lora.
    if longest < 6 and word[:1] != other[:1] and word[1::-1] != other[:2] and not word.isdigit():
        return None
    edits = _edits(word, other)
    return edits if edits <= (2 if longest >= 8 and word[:1] == other[:1] else 1) else None


def _edits(word: str, other: str) -> int:
    """The fewest letters to add, remove, change or swap with a neighbour."""
    rows = [list(range(len(other) + 1))]
    for i, letter in enumerate(word, 1):
        row = [i]
        for j, wanted in enumerate(other, 1):
            best = min(rows[-1][j] + 1, row[-1] + 1, rows[-1][j - 1] + (letter != wanted))
            if i > 1 and j > 1 and (letter, word[i - 2]) == (other[j - 2], wanted):
                best = min(best, rows[-2][j - 2] + 1)
            row.append(best)
        rows.append(row)
    return rows[-1][-1]


def _same_numbers(mine: list[str], theirs: list[str]) -> bool:
    typed, right = (re.sub(r"\D", "", "".join(words)) for words in (mine, theirs))
    miscounts_zeros = right.endswith("00") and typed in (right[:-1], f"{right}0")  # H10 and H1000 for H100
    return not right or sorted(typed) == sorted(right) or miscounts_zeros
