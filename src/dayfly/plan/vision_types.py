"""The types of model that recipes train on images, for the launcher and the machine alike.

tests/recipes/test_vision.py compares a tiny model of each with stock transformers.
"""

import re
from collections.abc import Mapping
from typing import Any

from dayfly.errors import UsageError

# By the processors of the published models: the most tokens of an image, and the pixels of a token if a
# smaller image has fewer.
_QWEN2, _QWEN3 = (16384, 28**2), (16384, 32**2)
TOKENS = {
    "gemma3": (260, 0),
    "gemma4": (282, 0),
    "glm4v": (6144, 28**2),
    "idefics3": (2920, 0),
    "internvl": (3330, 0),
    "llava": (729, 0),
    "llava_next": (2928, 0),
    "llava_onevision": (8800, 0),
    "mistral3": (3080, 28**2),
    "smolvlm": (1420, 0),
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl"), _QWEN2),
    **dict.fromkeys(("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_moe"), _QWEN3),
}
_UNSEEN_PIXELS = 10**6


def check(name: str, config: Mapping[str, Any]) -> None:
    """Raises UsageError unless a model with that config can be trained on images."""
    hint = f"Give a model of one of these types: {', '.join(sorted(TOKENS))}."
    if not any(value and re.search("vision|visual", key) for key, value in config.items()):
        raise UsageError(f"the rows have images, but {name} reads only text", hint)
    if config.get("model_type") not in TOKENS:
        raise UsageError(f"recipes can train {name} on text, but not on the rows' images", hint)


def tokens(kind: str, images: int, pixels: int) -> int:
    """At most, for a row's images. `pixels` is their sum, or 0 if that is not known."""
    most, each = TOKENS.get(kind, _QWEN2)
    return min(images * most, (pixels or images * _UNSEEN_PIXELS) // each + images) if each else images * most
