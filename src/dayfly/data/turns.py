"""Converts conversations in OpenAI's, Anthropic's and ShareGPT's formats to what chat templates take."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from dayfly.data import flags, images, tools
from dayfly.data.cells import ignore_hint, is_empty, listed, parsed, text_of
from dayfly.data.columns import TURN_KEY
from dayfly.data.omissions import Omissions, count
from dayfly.errors import UsageError, suggest
from dayfly.spec.text import folded

Turn = dict[str, Any]
Fields = dict[str, Any]  # of a turn or a part. Each is removed as it is read
NO_SOUND = "The recipes learn from text and images, not from audio or video."
_CALLERS = ("function_call", "tool_call")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", *_CALLERS), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), "tool"),
    **dict.fromkeys(("tool_response", "function_response"), "tool"),
}
_PLAIN_ROLES = tuple(speaker for speaker in _ROLES if speaker not in _CALLERS)
_REASONING = ("reasoning_content", "reasoning", "thinking", "think", "thought", "thoughts")
_CALLS = ("tool_calls", "toolcalls", "tool_call", "function_call", "function_calls", "tool_use")
# They say which characters are learnt, who is addressed, or what else the turn holds.
_UNSUPPORTED = (
    *("train_detail", "training_detail", "recipient", "channel", "tools", "functions"),
    *("audio", "audios", "video", "videos"),
)
_STARTS_TURNS = re.compile(r"""\s*\[\s*\{\s*["'](role|from|content|value)["']\s*:""")
_EXAMPLE = 'Write it like [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}].'


def are_turns(value: object) -> bool:
    """Whether a column that could be text holds turns."""
    return isinstance(value, list) or _is_turn(value)


def in_cell(text: str, name: str) -> Any:
    """The list of turns that a table's cell holds, or else its text."""
    found = parsed(text)
    if found is text and _STARTS_TURNS.match(text) and re.search(r"""["'](assistant|gpt|user)["']""", text):
        raise UsageError(f"`{name}` starts like a list of turns, but cannot be parsed", _EXAMPLE)
    return found if found and isinstance(found, list) and all(map(_is_turn, found)) else text


def _is_turn(item: object) -> bool:
    if not (isinstance(item, dict) and item.keys() & {"content", "value", "tool_calls"}):
        return False
    return folded(item.get("role") or item.get("from")) in _ROLES


def text_in(turn: Turn) -> str:
    content = turn["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def with_text(turn: Turn, before: str = "", after: str = "") -> Turn:
    if isinstance(turn["content"], str):
        return turn | {"content": before + turn["content"] + after}
    first, last = ([{"type": "text", "text": text}] if text else [] for text in (before, after))
    return turn | {"content": [*first, *turn["content"], *last]}


@dataclass(frozen=True)
class TurnReader:
    """In its turns, an image part still has its `image` or its `index`, if it came with one."""

    ignored: Collection[str]
    omitted: Omissions

    def turns(self, value: object, name: str) -> list[Turn]:
        given = [parsed(turn) for turn in listed(value)]
        if not (given and all(isinstance(turn, dict) for turn in given)):
            raise UsageError(f"`{name}` is not a list of turns", _EXAMPLE)
        said = []
        for number, turn in enumerate(given, 1):
            try:
                said += self.turn(turn)
            except UsageError as error:
                raise UsageError(f"turn {number} of `{name}`: {error.what}", error.hint) from None
        return said

    def history(self, value: object, name: str) -> list[Turn]:
        """Earlier turns, which Alpaca has as pairs."""
        items = listed(value)
        if items and all(isinstance(item, dict) for item in items):
            return self.turns(items, name)
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in items):
            hint = f'Write it like [["question", "answer"]]. {ignore_hint(name)}'
            raise UsageError(f"`{name}` is not a list of pairs or of turns", hint)
        return [
            {"role": role, "content": text_of(text, name)}
            for pair in items
            for role, text in zip(("user", "assistant"), pair, strict=True)
        ]

    def turn(self, given: Fields) -> list[Turn]:
        """Several if it holds the results of tools, as a user's turn does in Anthropic's format."""
        speaker, content = given.get("role", given.get("from")), given.get("content", given.get("value"))
        if len(given) == 2 and speaker in _PLAIN_ROLES and isinstance(content, str):  # most are, so be quick
            return [{"role": _ROLES[speaker], "content": text_of(content, "content")}]
        fields = self._fields(given, self.omitted.turn_keys)
        speaker = folded(_take(fields, "role", "from") or "")
        if speaker not in _ROLES:
            what = f"`{speaker[:40]}` is not a role" if speaker else "there is no `role`"
            raise UsageError(what, suggest(speaker, dict.fromkeys(_ROLES.values())))
        for key in _UNSUPPORTED:
            if listed(value := fields.pop(key, None)) and value not in ("all", "final"):
                raise UsageError(f"`{key}` on a turn is not supported", ignore_hint(TURN_KEY + key))
        turn: Turn = {"role": _ROLES[speaker]}
        content = _take(fields, "content", "value", "refusal")
        if turn["role"] == "tool" and content is None:  # a search may find nothing
            content = given.get("content")
        parts = [{"type": "image", "image": one} for one in listed(_take(fields, "images", "image"))]
        if speaker in _CALLERS:
            fields["tool_calls"] = [*listed(content), *listed(fields.get("tool_calls"))]
        elif turn["role"] == "tool" and not (isinstance(content, str | None) or _are_parts(content)):
            parts.append({"text": json.dumps(content, ensure_ascii=False, default=str)})
        elif content is not None:
            parts += content if isinstance(content, list) else [content]
        if turn["role"] == "assistant":
            self._answer(turn, fields)
        elif listed(_take(fields, *_CALLS)):
            raise UsageError("only the assistant can call a tool")
        else:  # these flags say what is so anyway
            fields = {key: item for key, item in fields.items() if not flags.is_off(key, item)}
        if content is None and not (parts or turn.keys() & {"tool_calls", "reasoning_content"}):
            raise UsageError("there is no `content`")
        results = self._fill(turn, parts)
        turn |= {key: value for key in ("name", "tool_call_id") if (value := fields.pop(key, None))}
        count(self.omitted.turn_keys, (key for key, item in fields.items() if not is_empty(item)))
        return results if results and not turn["content"] else [*results, turn]

    def _fields(self, given: Fields, unread: dict[str, int]) -> Fields:
        """Without the nulls that Parquet fills in for the keys of other turns."""
        fields = {
            folded(key): item for key, item in given.items() if isinstance(item, str) or not is_empty(item)
        }
        count(unread, fields.keys() & self.ignored)
        return {key: item for key, item in fields.items() if key not in self.ignored}

    def _answer(self, turn: Turn, fields: Fields) -> None:
        for call in listed(_take(fields, *_CALLS, filled=True)):
            self._add_call(turn, call)
        keys = [key for key in _REASONING if key in fields and not isinstance(fields[key], bool)]
        if (reasoning := _take(fields, *keys, filled=True)) is not None:
            turn["reasoning_content"] = text_of(reasoning, "reasoning")
        if not flags.is_learnt(fields):
            turn["weight"] = 0

    def _add_call(self, turn: Turn, value: object) -> None:
        call, unread = tools.call_of(value)
        count(self.omitted.turn_keys, (f"tool_calls.{key}" for key in unread))
        turn.setdefault("tool_calls", []).append(call)

    def _fill(self, turn: Turn, parts: list[Any]) -> list[Turn]:
        """Gives the turn its content. Returns the results of tools that were among the parts."""
        shown: list[dict[str, Any]] = []
        results: list[Turn] = []
        is_answer = turn["role"] == "assistant"
        for part in parts:
            fields = self._fields(part if isinstance(part, dict) else {"text": part}, self.omitted.part_keys)
            kind = folded(fields.pop("type", "text"))
            if kind in ("text", "input_text", "output_text", "refusal"):
                text = text_of(_take(fields, "text", "value", "content", "refusal"), "content")
                shown.append({"type": "text", "text": text})
            elif kind in ("image", "image_url", "input_image") and not is_answer:
                shown.append(_image(fields))
            elif kind in _REASONING and is_answer:
                text = text_of(_take(fields, kind, "text", "value", "content"), kind)
                turn["reasoning_content"] = "\n\n".join(filter(None, (turn.get("reasoning_content"), text)))
            elif kind in ("tool_use", *_CALLERS) and is_answer:
                self._add_call(turn, _take(fields, kind, "value") or fields.copy())
                fields.clear()
            elif kind == "tool_result":
                result = {"role": "tool", "content": fields.pop("content", "")}
                results += self.turn(result | {"tool_call_id": fields.pop("tool_use_id", None)})
            else:
                hint = NO_SOUND if "audio" in kind or "video" in kind else None
                what = f"a part of type `{kind[:40]}` is not supported for the role `{turn['role']}`"
                raise UsageError(what, hint)
            if is_answer and "weight" not in turn and not flags.is_learnt(fields):
                hint = "Give the whole turn `weight: 0`, or remove the part's flag."
                raise UsageError("one part of an answer cannot be left out of the loss", hint)
            count(self.omitted.part_keys, (key for key, item in fields.items() if not is_empty(item)))
        is_text = all(part["type"] == "text" for part in shown)
        turn["content"] = "".join(part["text"] for part in shown) if is_text else shown
        return results


def _take(fields: Fields, *keys: str, filled: bool = False) -> Any:
    """Removes and returns the first of these keys that holds something. None if there is none."""
    found = [key for key in keys if key in fields]
    chosen = [key for key in found if not is_empty(fields[key])] or ([] if filled else found)
    return fields.pop(chosen[0]) if chosen else None


def _are_parts(value: object) -> bool:
    kinds = ("text", "input_text", "image", "image_url", "input_image", "audio", "video")
    return isinstance(value, list) and all(
        isinstance(one, dict) and one.get("type") in kinds for one in value
    )


def _image(fields: Fields) -> dict[str, Any]:
    source = _take(fields, "image", "image_url", "path", "url", "value", "source", filled=True)
    if isinstance(source, dict) and source.get("type") == "base64":
        source = f"data:{source.get('media_type')};base64,{source.get('data')}"
    if source is None:
        return {"type": "image", "index": fields.pop("index", None)}
    return {"type": "image", "image": images.of(source, "image")}
