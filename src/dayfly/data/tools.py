"""Converts tools and calls to them, in OpenAI's and Anthropic's formats, to what chat templates take."""

from typing import Any

from dayfly.data.cells import ignore_hint, is_empty, listed, parsed
from dayfly.errors import UsageError

_ARGUMENTS = ("arguments", "parameters", "args", "input")


def described(value: object, name: str) -> list[dict[str, Any]]:
    tools = [parsed(tool) for tool in listed(value)]
    if not all(isinstance(tool, dict) for tool in tools):
        hint = f"Write it as a JSON list of objects. {ignore_hint(name)}"
        raise UsageError(f"`{name}` is not a list of tools", hint)
    return [_tool(tool, is_bare=name == "functions") for tool in tools]


def _tool(tool: dict[str, Any], is_bare: bool) -> dict[str, Any]:
    if "function" not in tool and (is_bare or "input_schema" in tool):
        function = {"parameters" if key == "input_schema" else key: item for key, item in tool.items()}
        return {"type": "function", "function": function}
    return tool


def call_of(value: object) -> tuple[dict[str, Any], list[str]]:
    """With the keys that are not read. OpenAI has the arguments as JSON text; templates want them parsed."""
    call = parsed(value)
    function = parsed(call.get("function") or call) if isinstance(call, dict) else None
    if not (isinstance(function, dict) and function.get("name")):
        raise UsageError("a tool call names no function", 'Write it like {"name": "f", "arguments": {...}}.')
    given = {key: item for key, item in (call | function).items() if not is_empty(item)}
    key = next((key for key in _ARGUMENTS if key in given), "")
    unread = [str(one) for one in given if one not in ("type", "id", "function", "name", key)]
    if not key and (holder := next((one for one in unread if isinstance(parsed(given[one]), dict)), None)):
        raise UsageError(f"a tool call has `{holder[:40]}`, and no `arguments`", "Rename it to `arguments`.")
    arguments = parsed(given.get(key, {}))
    if isinstance(arguments, str) and arguments.lstrip().startswith(("{", "[")):
        raise UsageError(f"a tool call's `{key}` is not valid JSON, and may be cut off")
    called = {"name": function["name"], "arguments": arguments}
    return {"type": "function", "function": called} | ({"id": call["id"]} if call.get("id") else {}), unread


def name_of(tool: dict[str, Any]) -> str:
    function = tool.get("function")
    return str((function if isinstance(function, dict) else tool).get("name"))
