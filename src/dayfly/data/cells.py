"""The values in a row, which a table or a data frame may have turned into text or NaN."""

import ast
import contextlib
import json
import math
import warnings
from typing import Any

from dayfly.errors import UsageError

_MAX_LITERAL = 2**18  # Python's parser takes hundreds of bytes for each character
_TRUE = ("true", "yes", "on", "good", "correct", "desirable", "chosen", "accepted", "thumbs_up")
_FALSE = ("false", "no", "off", "bad", "incorrect", "undesirable", "rejected", "thumbs_down")
_FLAGS = dict.fromkeys(_TRUE, 1.0) | dict.fromkeys(_FALSE, 0.0)


class TableRow(dict[str, str]):
    """A row of CSV or its relatives, whose cells can hold a list only as text."""


def is_empty(value: object) -> bool:
    """pandas writes NaN for an empty cell."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value in ([], {}) or (isinstance(value, float) and math.isnan(value))


def text_of(value: object, name: str) -> str:
    if isinstance(value, str):
        try:
            value.isascii() or value.encode()
        except UnicodeError:
            raise UsageError(f"`{name}` holds half of a character, such as a cut-off emoji") from None
        return value
    if isinstance(value, int | float) and not is_empty(value):
        return json.dumps(value)
    if value and isinstance(value, dict) and all(str(key).isdigit() for key in value):
        raise UsageError(f"`{name}` is a whole column", 'In pandas, save with `orient="records"`.')
    raise UsageError(f"`{name}` is not text")


def number_of(value: object) -> float | None:
    """A weight, or a flag as 1 or 0. None for anything else."""
    text = str(value).strip().lower()
    with contextlib.suppress(ValueError):
        return _FLAGS[text] if text in _FLAGS else float(text)
    return None


def parsed(value: object) -> Any:
    """Parses a table cell that holds a list or an object, written as JSON or as Python prints it."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(value)
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if len(value) <= _MAX_LITERAL:
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(value.strip())
    return value


def listed(value: object) -> list[Any]:
    """The items of a cell that may hold none, one or a list."""
    found = parsed(value)
    if is_empty(found) or found in ("null", "None"):
        return []
    return list(found) if isinstance(found, list | tuple) else [found]


def columns_line(part: str, names: str) -> str:
    return f"`dataset_columns: {{{part}: {names}}}`"


def ignore_hint(name: str) -> str:
    return f"To train without it, set {columns_line('ignore', name)}."
