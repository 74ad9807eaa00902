"""Converts conversations in OpenAI's and ShareGPT's formats to the turns that chat templates take."""

import ast
import contextlib
import json
import math
import warnings
from typing import Any

from dayfly.errors import UsageError, suggest

Turn = dict[str, Any]
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
}
_EXAMPLE = 'Write it like [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}].'
_MAX_LITERAL = 2**18  # Python's parser takes hundreds of bytes for each character


def is_empty(value: object) -> bool:
    """pandas writes NaN for an empty cell."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value == [] or (isinstance(value, float) and math.isnan(value))


def text_of(value: object, name: str) -> str:
    if isinstance(value, str):
        try:
            value.isascii() or value.encode()
        except UnicodeError:
            raise UsageError(f"`{name}` holds half of a character, such as a cut-off emoji") from None
        return value
    if isinstance(value, int | float) and not is_empty(value):
        return json.dumps(value)
    if isinstance(value, dict) and all(key.isdigit() for key in value):
        raise UsageError(f"`{name}` is a whole column", 'In pandas, save with `orient="records"`.')
    raise UsageError(f"`{name}` is not text")


def of(value: object, name: str) -> list[Turn]:
    listed = _parsed(value)
    if not (listed and isinstance(listed, list) and all(isinstance(turn, dict) for turn in listed)):
        raise UsageError(f"`{name}` is not a list of turns", _EXAMPLE)
    said = []
    for number, turn in enumerate(listed, 1):
        try:
            said.append(_turn({str(key).strip().lower(): item for key, item in turn.items()}))
        except UsageError as error:
            raise UsageError(f"turn {number} of `{name}`: {error.what}", error.hint) from None
    return said


def of_history(value: object) -> list[Turn]:
    """Alpaca's earlier turns, which are pairs. A `history` column with anything else is ignored."""
    pairs = _parsed(value)
    if not (isinstance(pairs, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)):
        return []
    return [
        {"role": role, "content": text_of(text, "history")}
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def tools_of(value: object) -> tuple[dict[str, Any], ...]:
    listed = _parsed(value)
    return tuple(tool for tool in listed if isinstance(tool, dict)) if isinstance(listed, list) else ()


def _turn(fields: dict[str, Any]) -> Turn:
    given = str(fields.get("role") or fields.get("from") or "").strip().lower()
    if given not in _ROLES:
        what = f"`{given[:40]}` is not a role" if given else "there is no `role`"
        raise UsageError(what, suggest(given, dict.fromkeys(_ROLES.values())))
    if fields.get("weight") == 0 and _ROLES[given] == "assistant":
        raise UsageError("`weight: 0` is not supported", "Every turn of the assistant's is learned.")
    content, calls = fields.get("content", fields.get("value")), _parsed(fields.get("tool_calls"))
    if given == "function_call":
        content, calls = "", _parsed(content)
    turn: Turn = {"role": _ROLES[given], "content": _content("" if calls and content is None else content)}
    if calls:
        turn["tool_calls"] = [_call(call) for call in (calls if isinstance(calls, list) else [calls])]
    return turn | {key: fields[key] for key in ("name", "tool_call_id") if fields.get(key)}


def _content(value: object) -> str:
    if value is None:
        raise UsageError("there is no `content`")
    if not isinstance(value, list):
        return text_of(value, "content")
    if not all(isinstance(part, dict) and part.get("type") == "text" for part in value):
        raise UsageError("`content` has a part that is not text", "The recipes learn from text only.")
    return "".join(text_of(part.get("text"), "content") for part in value)


def _call(call: object) -> dict[str, Any]:
    """OpenAI keeps the arguments as JSON in a string, and templates want them parsed."""
    function = call.get("function", call) if isinstance(call, dict) else None
    if not (isinstance(call, dict) and isinstance(function, dict) and function.get("name")):
        raise UsageError("a tool call names no function")
    called = {"name": function["name"], "arguments": _parsed(function.get("arguments") or {})}
    return {"type": "function", "function": called} | ({"id": call["id"]} if call.get("id") else {})


def _parsed(value: object) -> Any:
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
