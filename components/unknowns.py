"""Keeps made-up values out of a preview, which shows a property that holds one as unknown."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi

from dayfly.components.deferred import unknown

MADE_UP = "not-known-yet"
"""Part of each value that an offline machine would have had to ask its provider for."""


def hidden(value: Any, stand_ins: Sequence[str]) -> Any:
    """A resource's properties, or one of them, with every text that holds a stand-in made unknown."""
    if isinstance(value, str):
        return unknown() if any(one in value for one in stand_ins) else value
    if isinstance(value, pulumi.Output):
        return value.apply(lambda known: hidden(known, stand_ins))
    if isinstance(value, Mapping):
        return {key: hidden(item, stand_ins) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [hidden(item, stand_ins) for item in value]
    if hasattr(value, "_pulumi_input_type"):  # a plugin's `...Args`
        value = copy.copy(value)
        vars(value).update(hidden(vars(value), stand_ins))
    return value
