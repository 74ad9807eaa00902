"""Puts a row's images at their places in its turns."""

from collections.abc import Sequence
from typing import Any

from dayfly.data.cells import ignore_hint
from dayfly.data.images import Image
from dayfly.data.turns import Turn, text_in
from dayfly.errors import UsageError

MARK = "<image>"
_COUNT = (
    f'Give one image for each `{MARK}` or {{"type": "image"}}, in a column named `images`, '
    "or name the column: `dataset_columns: {images: NAME}`."
)


def placed(said: Sequence[Turn], given: Sequence[Image] | None) -> list[Turn]:
    """Each image part gets its `image`. `given` is the row's column, or None if marks are only text."""
    has_parts = any(isinstance(turn["content"], list) for turn in said)
    if not (has_parts or given):
        asked = (turn["content"].strip() for turn in said if turn["role"] == "user" and given is not None)
        if any(text.startswith(MARK) or text.endswith(MARK) for text in asked):  # elsewhere it may be a tag
            raise UsageError(f"the row has `{MARK}` and no image", f"{_COUNT} {ignore_hint('images')}")
        return list(said)
    given, said = given or (), [turn.copy() for turn in said]
    for turn in said:
        if isinstance(turn["content"], list):
            turn["content"] = _without_marks(turn)
        elif turn["role"] != "assistant":
            turn["content"] = _split(turn["content"])
    parts = [part for turn in said for part in _image_parts(turn)]
    if not parts:
        first = next((turn for turn in said if turn["role"] == "user"), None)
        if not first:
            raise UsageError("the row has images, and no turn of the user's to show them in")
        parts = [{"type": "image"} for _ in given]
        first["content"] = [*parts, *_text(first["content"])]
    bare = [part for part in parts if "image" not in part]
    if not bare and [part["image"] for part in parts] == list(given):  # the column repeats the parts
        return said
    places = [place if part.get("index") is None else part["index"] for place, part in enumerate(bare)]
    if not all(isinstance(place, int) for place in places) or set(places) != set(range(len(given))):
        raise UsageError(
            f"the row's turns and its images differ in number: {len(bare)} to show, {len(given)} given",
            _COUNT,
        )
    for part, place in zip(bare, places, strict=True):
        part["image"] = given[place]
    return said


def separated(said: Sequence[Turn]) -> tuple[list[Turn], tuple[Image, ...]]:
    """The turns as a template takes them, and their images in order."""
    found = tuple(part["image"] for turn in said for part in _image_parts(turn))
    return [
        turn | {"content": [{"type": "image"} if "image" in part else part for part in turn["content"]]}
        if isinstance(turn["content"], list)
        else turn
        for turn in said
    ], found


def _image_parts(turn: Turn) -> list[dict[str, Any]]:
    return [] if isinstance(turn["content"], str) else [p for p in turn["content"] if p["type"] == "image"]


def _without_marks(turn: Turn) -> list[dict[str, Any]]:
    """A copy of the turn's parts. Beside an image part, a mark only repeats it."""
    marks, shown = text_in(turn).count(MARK), len(_image_parts(turn))
    if marks > shown:
        raise UsageError(f"a turn has `{MARK}` {marks} times, and image parts for {shown}", _COUNT)
    parts = turn["content"]
    copies = (_text(part["text"].replace(MARK, "")) if "text" in part else [part.copy()] for part in parts)
    return [part for found in copies for part in found]


def _split(text: str) -> str | list[dict[str, Any]]:
    first, *rest = text.split(MARK)
    parts = [part for after in rest for part in ({"type": "image"}, *_text(after))]
    return [*_text(first), *parts] if rest else text


def _text(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text}] if text else []
