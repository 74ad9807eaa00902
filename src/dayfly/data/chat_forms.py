"""The forms in which chat templates take a conversation, and a stand-in that shows what a template keeps."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dayfly.data.turns import Turn

THINK, END_THINK = "<think>", "</think>"
# A model whose prompt opens the tag writes only its end. Inside a line, that is a mention.
_INLINE = re.compile(
    rf"\s*({THINK})?((?:(?!{THINK}).)*?)(?(1){END_THINK}|^{END_THINK}[ \r]*$)\s*",
    re.DOTALL | re.MULTILINE,
)


@dataclass(frozen=True)
class Form:
    inline: bool = False  # reasoning is in the content, between tags
    thinking: bool = False  # the template's switch for reasoning is turned on
    parts: bool = False  # all content is a list of parts
    json_arguments: bool = False
    numbered_calls: bool = False
    wrapped_tools: bool = False  # each is under `function`, as in OpenAI's format

    @property
    def variables(self) -> dict[str, bool]:
        return {"enable_thinking": True, "thinking": True} if self.thinking else {}

    def applied(self, turns: Sequence[Turn]) -> list[Turn]:
        return [self._turn(turn) for turn in (_numbered(turns) if self.numbered_calls else turns)]

    def tools(self, given: Sequence[dict[str, Any]]) -> Sequence[dict[str, Any]]:
        if not self.wrapped_tools:
            return given
        return [one if "function" in one else {"type": "function", "function": one} for one in given]

    def _turn(self, turn: Turn) -> Turn:
        made = {key: value for key, value in turn.items() if key not in ("tagged", "reasoning", "weight")}
        if self.inline and turn.get("tagged"):
            made["content"] = turn["tagged"] + turn["content"]
        elif turn.get("reasoning"):
            made["reasoning_content"] = made["thinking"] = turn["reasoning"]
        if self.parts and isinstance(made["content"], str):
            made["content"] = [{"type": "text", "text": made["content"]}]
        if self.json_arguments and "tool_calls" in turn:
            made["tool_calls"] = [_with_json(call) for call in turn["tool_calls"]]
        return made


def forms(turns: Sequence[Turn], tools: Sequence[dict[str, Any]] = ()) -> Iterator[Form]:
    """Those that make a difference to these turns, the most usual first."""
    reasons, calls = (any(turn.get(key) for turn in turns) for key in ("tagged", "tool_calls"))
    matters = reasons, reasons, True, calls, calls, any("function" not in tool for tool in tools)
    return itertools.starmap(Form, itertools.product(*([False, True] if one else [False] for one in matters)))


def greetings(turns: Sequence[Turn]) -> list[int]:
    """The numbers of the answers that open a chat. With no user, those after a system turn are the task."""
    has_user, found = any(turn["role"] == "user" for turn in turns), []
    for number, turn in enumerate(turns):
        if turn["role"] == "assistant" and (not number or (has_user and "tool_calls" not in turn)):
            found.append(number)
        elif turn["role"] != "system":
            break
    return found


def with_reasoning_apart(turn: Turn) -> Turn:
    """Wherever an answer had it, it is now in `reasoning`, and in `tagged` as it would start the content."""
    made, content = dict(turn), turn["content"]
    given = made.pop("reasoning_content", "").strip().removeprefix(THINK).removesuffix(END_THINK).strip()
    if turn["role"] != "assistant" or not isinstance(content, str):
        return made
    is_learnt = turn.get("weight") != 0  # the content of others is left as it is
    inline = _INLINE.match(content) if is_learnt and END_THINK in content else None
    if inline and (inline[1] or inline[2].count("```") % 2 == 0):  # or it is in a block of code
        made |= {"content": content[inline.end() :], "reasoning": inline[2].strip(), "tagged": inline[0]}
    if given and given != made.get("reasoning") and (is_learnt or END_THINK not in content):
        whole = f"{given}\n\n{made.get('reasoning', '')}".strip()
        made |= {"reasoning": whole, "tagged": f"{THINK}\n{whole}\n{END_THINK}\n\n"}
    return made


def texts(turn: Turn) -> list[str]:
    content = turn["content"]
    found = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    return [text.strip() for text in found if text.strip()]


def call_texts(turn: Turn) -> list[str]:
    """The names of its calls, and the keys and values of their arguments."""
    functions = [call["function"] for call in turn.get("tool_calls", ())]
    return [text for one in functions for text in _leaves([one["name"], one["arguments"]]) if text]


def image_count(turns: Sequence[Turn]) -> int:
    lists = (turn["content"] for turn in turns if isinstance(turn["content"], list))
    return sum(part["type"] == "image" for parts in lists for part in parts)


def with_an_image_less(turns: Sequence[Turn]) -> Iterator[tuple[int, list[Turn]]]:
    """For each image, its turn's number and the turns with empty text in its place."""
    for number, turn in enumerate(turns):
        parts = turn["content"] if isinstance(turn["content"], list) else []
        for place in (place for place, part in enumerate(parts) if part["type"] == "image"):
            content = [*parts[:place], {"type": "text", "text": ""}, *parts[place + 1 :]]
            yield number, [*turns[:number], turn | {"content": content}, *turns[number + 1 :]]


def stand_in(turns: Sequence[Turn]) -> list[Turn]:
    """Turns of the same shape, in which each text is a word that occurs nowhere else.

    A real text, such as the answer `2`, can be found in what a template writes although it was dropped.
    """
    words = (f"dayfly{number}word" for number in itertools.count())

    def part(given: dict[str, Any]) -> dict[str, Any]:
        return {"type": "text", "text": next(words)} if given.get("text", "").strip() else given

    def call(given: dict[str, Any]) -> dict[str, Any]:
        arguments = {next(words): next(words)} if given["function"]["arguments"] else {}
        return {"type": "function", "function": {"name": next(words), "arguments": arguments}}

    made = []
    for turn in turns:
        one, content = {"role": turn["role"], "weight": turn.get("weight", 1)}, turn["content"]
        one["content"] = next(words) if texts(turn) else ""
        if isinstance(content, list):
            one["content"] = [part(given) for given in content]
        if turn.get("tagged"):
            reasoning = next(words) if turn["reasoning"] else ""
            one |= {"reasoning": reasoning, "tagged": f"{THINK}{reasoning}{END_THINK}"}
        if turn.get("tool_calls"):
            one["tool_calls"] = [call(given) for given in turn["tool_calls"]]
        made.append(one)
    return _numbered(made)


def stand_in_tools(count: int) -> list[dict[str, Any]]:
    parameters = {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}}
    functions = ({"name": f"dayfly{number}tool", "description": "A tool"} for number in range(count))
    return [{"type": "function", "function": one | {"parameters": parameters}} for one in functions]


def _leaves(value: object) -> Iterator[str]:
    """Without true, false and null, which each template spells in its own way."""
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    elif not (value is None or isinstance(value, bool)):
        yield str(value).strip()


def _with_json(call: dict[str, Any]) -> dict[str, Any]:
    given = call["function"]["arguments"]
    text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, default=str)
    return call | {"function": call["function"] | {"arguments": text}}


def _numbered(turns: Sequence[Turn]) -> list[Turn]:
    """Some templates need each call to have an id of nine characters, and each result to name its call."""
    made, ids = [], (f"call{number:05}" for number in itertools.count(1))
    waiting: list[tuple[object, dict[str, str]]] = []
    for turn in turns:
        added: Turn = {}
        if given := turn.get("tool_calls"):
            added["tool_calls"] = calls = [call | {"id": next(ids)} for call in given]
            links = ({"tool_call_id": call["id"], "name": call["function"]["name"]} for call in calls)
            waiting = [(call.get("id"), link) for call, link in zip(given, links, strict=True)]
        elif turn["role"] == "tool" and waiting:
            own = next((n for n, (old, _) in enumerate(waiting) if old == turn.get("tool_call_id")), 0)
            added = dict(waiting.pop(own)[1])
        made.append(turn | added)
    return made
