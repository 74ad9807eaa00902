"""Turns a pydantic error into one that names the line and says what to do."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from dayfly.errors import suggest
from dayfly.spec.document import Document
from dayfly.spec.key_hints import key_hint
from dayfly.spec.text import KeyPath

M = TypeVar("M", bound=BaseModel)
_EXPECTED = {
    "string_type": "expected text, not a list or keys. Put quotes around it.",
    "dict_type": "expected keys and values, like `{KEY: value}`.",
    "model_type": "expected keys and values, like `{key: value}`.",
    "tuple_type": "expected one value or a list.",
    "int_parsing": "expected a whole number, with no separators.",
    "float_parsing": "expected a number like `0.5` or `2e-4`.",
    "string_too_short": "the value is empty. Fill it in or remove the key.",
    "missing": "this key is required. Add it.",
}


def validated(model: type[M], data: object, document: Document, at: KeyPath = ()) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        # An unknown key explains a missing one, so it comes first.
        error = min(failure.errors(), key=lambda item: item["type"] != "extra_forbidden")
    path = tuple(key for key in error["loc"] if key != "[key]")
    if error["type"] == "extra_forbidden":
        raise document.error((*at, *path), "unknown key", key_hint(model, path, data))
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"].split("'")[1::2]
        given = str(error["input"])
        raise document.error((*at, *path), f"`{given}` is not a choice", suggest(given, choices))
    message = _EXPECTED.get(error["type"], error["msg"].removeprefix("Value error, "))
    if error["type"] in ("dict_type", "model_type") and (*at, *path) in document.overridden:
        example = ".".join(map(str, (*at, *path, "KEY=VALUE")))
        message = f"expected keys and values. Set one at a time, like `{example}`."
    if error["input"] is None:
        message = "the value is missing. Fill it in or remove the key."
    what, _, hint = message.replace("Input should", "it should").partition(". ")
    while path and isinstance(path[-1], int) and not document.line_of((*at, *path)):
        path = path[:-1]
    raise document.error((*at, *path), what.rstrip("."), hint or None)
