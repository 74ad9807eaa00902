"""Training rows, and how they are made from the column layouts that datasets commonly have."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from dayfly.data import turns
from dayfly.data.turns import Turn, text_of
from dayfly.errors import UsageError, suggest
from dayfly.spec.text import folded

# Each part of a row, and the columns that may hold it. The first that a row has is taken.
PARTS = {
    "messages": ("messages", "conversations", "conversation"),
    "prompt": ("prompt", "instruction", "question", "query", "problem", "input", "user"),
    "completion": ("completion", "output", "response", "solution", "answer", "assistant", "target"),
    "text": ("text",),
    "system": ("system", "system_prompt"),
    "context": ("input", "context"),
}
SHAPES = (
    "A row has `prompt` and `completion`, `instruction` and `output`, `messages`, or `text`. "
    "Name other columns like this: `dataset_columns: {prompt: NAME, completion: NAME}`."
)
_KINDS = {"messages": "chat", "prompt": "pair", "completion": "pair", "text": "text"}


@dataclass(frozen=True)
class Row:
    """A conversation so far, and the answer to learn. Plain text is an answer with no conversation."""

    messages: tuple[Turn, ...]
    answer: str
    tools: tuple[dict[str, Any], ...] = ()
    calls: tuple[dict[str, Any], ...] = ()  # the tool calls that are part of the answer
    columns: dict[str, Any] = field(default_factory=dict)  # of a prompt row, for reward functions
    where: str = field(default="", compare=False)
    read: tuple[str, ...] = field(default=(), compare=False)  # the columns that it came from
    is_chat: bool = field(default=False, compare=False)  # a prompt row's prompt was given as turns

    @property
    def conversation(self) -> list[Turn]:
        """All turns, with the answer as the last."""
        calls = {"tool_calls": list(self.calls)} if self.calls else {}
        return [*self.messages, {"role": "assistant", "content": self.answer, **calls}]

    @property
    def text(self) -> str | None:
        return None if self.messages else self.answer


class Shape:
    """Turns records into rows. With `prompts`, a row needs no answer, and keeps its other columns."""

    def __init__(self, columns: Mapping[str, str], prompts: bool = False) -> None:
        self.named, self.prompts = {folded(ours): folded(theirs) for ours, theirs in columns.items()}, prompts
        for part in self.named.keys() - PARTS.keys():
            raise UsageError(f"`{part}` is not part of a row", suggest(part, PARTS))
        kinds = {_KINDS[part] for part in self.named if part in _KINDS}
        usual = PARTS | ({"completion": ("answer", *PARTS["completion"])} if prompts else {})
        self.parts = {
            part: tuple(name for name in names if name not in self.named.values())
            for part, names in usual.items()
            if not kinds or part not in _KINDS or _KINDS[part] in kinds
        } | {part: (name,) for part, name in self.named.items()}

    def known(self, names: Collection[str]) -> int:
        """How many of these columns a row would be made from."""
        return len(set(self._found(names).values()))

    def row(self, record: object, where: str) -> Row:
        try:
            return self._row(_fields(record), where)
        except UsageError as error:
            raise UsageError(error.what, error.hint or "Mend the row, or remove it.", where) from None

    def _found(self, names: Collection[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for part, choices in self.parts.items():
            for name in choices:
                if name in names and name not in found.values():
                    found[part] = name
                    break
        return found

    def _row(self, fields: dict[str, Any], where: str) -> Row:
        for name in self.named.values():
            if name not in fields:
                raise UsageError(f"the row has no `{name}`", suggest(name, fields))
        # In a table of several shapes, each row leaves the others' columns empty.
        found = self._found([name for name, value in fields.items() if not turns.is_empty(value)])
        if "messages" in found:
            read, said = ["messages"], turns.of(fields[found["messages"]], found["messages"])
        elif "prompt" in found:
            read, said = ["prompt", "context", "completion"], self._pair(fields, found)
        elif "text" in found and "completion" not in found:
            read, text = ["text"], text_of(fields[found["text"]], found["text"])
            if not self.prompts:
                return Row((), text, where=where, read=(found["text"],))
            said = [{"role": "user", "content": text}]
        else:
            raise self._lacking(fields, "prompt", "messages", "text")
        if "system" in found and said[0]["role"] != "system":
            said.insert(0, {"role": "system", "content": text_of(fields[found["system"]], found["system"])})
        names = tuple(found[part] for part in ("system", *read) if part in found)
        last: Turn = said.pop() if said[-1]["role"] == "assistant" else {"content": ""}
        if not any(turn["role"] == "user" for turn in said):
            raise UsageError("the row has no turn of the user's before its answer")
        tools, calls = turns.tools_of(fields.get("tools")), tuple(last.get("tool_calls", ()))
        if not self.prompts:
            if not (last["content"].strip() or calls):
                raise UsageError("the row does not end with an answer to learn")
            return Row(tuple(said), last["content"], tools, calls, {}, where, names)
        answer = fields.get(found.get("completion", ""))
        others = {name: value for name, value in fields.items() if name != found[read[0]]}
        expected = last["content"] or (str(answer) if isinstance(answer, str | int | float) else "")
        is_chat = read[0] == "messages" or isinstance(fields[found[read[0]]], list)
        return Row(tuple(said), expected, tools, calls, others, where, names, is_chat)

    def _pair(self, fields: dict[str, Any], found: dict[str, str]) -> list[Turn]:
        def part(name: str, role: str) -> list[Turn]:
            value = fields[found[name]]
            if isinstance(value, list):
                return turns.of(value, found[name])
            return [{"role": role, "content": text_of(value, found[name])}]

        said = [*turns.of_history(fields.get("history")), *part("prompt", "user")]
        if "context" in found:
            said[-1]["content"] += f"\n\n{text_of(fields[found['context']], found['context'])}"
        if self.prompts:
            return said
        if "completion" not in found:
            raise self._lacking(fields, "completion")
        return said + part("completion", "assistant")

    def _lacking(self, fields: dict[str, Any], *parts: str) -> UsageError:
        there = self._found(fields)
        for part in parts:
            if part in there and turns.is_empty(fields[there[part]]):
                return UsageError(f"`{there[part]}` is empty", "Fill it in, or remove the row.")
        has = ", ".join(f"`{name[:40]}`" for name in list(fields)[:8]) or "nothing"
        return UsageError(f"the row has no `{parts[0]}`, only {has}", SHAPES)


def _fields(record: object) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise UsageError("the row is not an object with keys", SHAPES)
    fields = {folded(key): value for key, value in record.items()}
    if len(fields) < len(record):
        raise UsageError("two of the row's keys differ only in case or spacing", "Rename one.")
    return fields
