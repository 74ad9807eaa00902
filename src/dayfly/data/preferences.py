"""Finds the prompt that a chosen and a rejected answer share."""

import os
import re
from collections.abc import Sequence

from dayfly.data.omissions import LeftOutError
from dayfly.data.turns import Turn
from dayfly.errors import UsageError

_NO_PROMPT = "Give the prompt in a column named `prompt`, or name it: `dataset_columns: {prompt: NAME}`."
_EQUAL = "the chosen and the rejected answer are equal"
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")


def dialogue(text: str) -> list[Turn]:
    """The turns of a text in the style of Anthropic's hh-rlhf. Empty for any other text."""
    before, *rest = _SPEAKER.split(text)
    if before or rest[:1] != ["Human"] or "Assistant" not in rest[::2]:
        return []
    return [
        {"role": "user" if speaker == "Human" else "assistant", "content": content}
        for speaker, content in zip(rest[::2], rest[1::2], strict=True)
    ]


def shared_text(chosen: str, rejected: str) -> str:
    """The whole words that both start with, short of the last of either."""
    if chosen == rejected:
        raise LeftOutError(_EQUAL)
    shared = os.path.commonprefix([chosen.rstrip(), rejected.rstrip()])  # noqa: RUF071 (these are not paths)
    whole = re.match(r"(.*\S)\s", shared, re.DOTALL)
    # Chinese and Japanese have no spaces between words.
    prompt = whole[1] if whole else "" if shared.isascii() else shared
    if not prompt.strip():
        raise UsageError("the row has no `prompt`, and its two texts do not start alike", _NO_PROMPT)
    return prompt


def sides(chosen: Sequence[Turn], rejected: Sequence[Turn]) -> list[list[Turn]]:
    """Both conversations, in which the answers that they share are only context."""
    if chosen == rejected:
        raise LeftOutError(_EQUAL)
    pairs = enumerate(zip(chosen, rejected, strict=False))
    shared = next((number for number, (one, other) in pairs if one != other), None)
    if shared is None:
        raise UsageError("one of the two conversations is only the start of the other")
    if any(side[shared]["role"] != "assistant" for side in (chosen, rejected)):
        hint = "Both must be answers to the same prompt."
        raise UsageError(f"the two conversations differ in turn {shared + 1}, which is not an answer", hint)
    prompt = [turn | {"weight": 0} if turn["role"] == "assistant" else turn for turn in chosen[:shared]]
    return [[*prompt, *side[shared:]] for side in (chosen, rejected)]
