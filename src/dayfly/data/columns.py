"""Which columns of a record hold which part of a row."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dayfly.data.cells import is_empty, parsed
from dayfly.errors import UsageError, suggest
from dayfly.spec.text import folded

Named = Mapping[str, str | Sequence[str]]  # a recipe's `dataset_columns`
TURN_KEY = "turns."  # before the key of a turn in `ignore`
_SIDES = ("{}", "response_{}", "text_{}", "{}_response", "{}_answer", "{}_completion", "{}_messages")
# Each part of a row, and the columns that may hold it, with the likeliest first.
PARTS: dict[str, tuple[str, ...]] = {
    "messages": ("messages", "conversations", "conversation"),
    "prompt": ("prompt", "instruction", "question", "query", "problem", "input", "user"),
    "completion": ("completion", "output", "response", "solution", "answer", "assistant", "target"),
    "text": ("text",),
    "system": ("system", "system_prompt", "system_message", "system_instruction"),
    "context": ("input", "context", "contexts", "passage", "passages"),
    "choices": ("choices", "options"),
    "answer_index": (),
    "history": ("history", "chat_history"),
    "reasoning": (
        *("reasoning_content", "reasoning", "reasoning_trace", "thinking", "thought", "chain_of_thought"),
        *("cot", "complex_cot", "thinking_trajectories", "deepseek_reasoning"),
        *("deepseek_thinking_trajectory", "gemini_thinking_trajectory"),
    ),
    "tools": ("tools", "functions"),
    "tool_calls": ("tool_calls", "function_call"),
    "images": (
        "images",
        "image",
        "image_path",
        "image_paths",
        "image_url",
        "image_urls",
        "image_file",
        "img",
    ),
    "chosen": (*(form.format("chosen") for form in _SIDES), "preferred_output", "preferred"),
    "rejected": (*(form.format("rejected") for form in _SIDES), "non_preferred_output", "dispreferred"),
    "label": ("label", "kto_tag"),
    "weight": ("weight", "train"),
    "ignore": (),
}
SHAPES = (
    "A row has `prompt` and `completion`, `instruction` and `output`, `messages`, or `text`; for `dpo`, "
    "`chosen` and `rejected`. "
    "Name other columns like this: `dataset_columns: {prompt: NAME, completion: NAME}`."
)
# Whoever names the prompt has said what it is, so fewer columns join it.
_BESIDE_NAMED_PROMPT = {
    "system": ("system", "system_prompt"),
    "context": ("input", "context"),
    "history": ("history",),
}
_SEVERAL = ("prompt", "context", "choices", "images", "label", "weight", "ignore")
# A recipe that names one of these parts reads only the shapes that have it.
_SHAPES = {
    "messages": {"messages", "completion"},
    "prompt": {"prompt", "completion"},
    "completion": {"messages", "prompt", "completion"},
    "text": {"text"},
}


class Columns:
    """The usual names, changed by those that the recipe gives."""

    def __init__(self, given: Named, answer_first: bool = False) -> None:
        self.named = {
            folded(part): tuple(map(folded, [names] if isinstance(names, str) else names))
            for part, names in given.items()
        }
        for part, names in self.named.items():
            if part not in PARTS:
                raise UsageError(f"`{part}` is not part of a row", suggest(part, PARTS))
            if len(names) != 1 and part not in _SEVERAL:
                raise UsageError(f"`{part}` takes one column", "Choose one.")
        self.ignored = self.named.get("ignore", ())
        self.taken = {name for names in self.named.values() for name in names}
        usual = PARTS | ({"completion": ("answer", *PARTS["completion"])} if answer_first else {})
        usual |= _BESIDE_NAMED_PROMPT if "prompt" in self.named else {}
        ruled_out = {
            other for part in self.named.keys() & _SHAPES for other in _SHAPES.keys() - _SHAPES[part]
        }
        self.parts = {
            part: () if part in ruled_out else tuple(dict.fromkeys(n for n in names if n not in self.taken))
            for part, names in usual.items()
        } | self.named
        self.ignored_keys = {
            name.removeprefix(TURN_KEY) for name in self.ignored if name.startswith(TURN_KEY)
        }
        self.names = {name for part, names in self.parts.items() if part != "ignore" for name in names}

    def known(self, names: Collection[str]) -> int:
        """How many of a row's main parts a header with these names would give."""
        main = ("messages", "prompt", "completion", "text", "system", "chosen", "rejected")
        found = {next((name for name in self.parts[part] if name in names), None) for part in main} - {None}
        more = {name for name in ("input", "context") if name in names and name in self.names}
        return len(found | more)


@dataclass
class Record:
    """One row's cells, and which of them have been read."""

    columns: Columns
    cells: dict[str, Any]
    # In a table of several shapes, each row leaves the others' columns empty.
    filled: dict[str, Any]
    read: dict[str, None] = field(default_factory=dict)

    @classmethod
    def of(cls, given: object, columns: Columns) -> "Record":
        if not isinstance(given, dict):
            raise UsageError("the row is not an object with keys", SHAPES)
        cells = {folded(key): value for key, value in given.items()}
        if len(cells) < len(given):
            raise UsageError("two of the row's keys differ only in case or spacing", "Rename one.")
        if "preferred_output" in cells and isinstance(request := parsed(cells.get("input")), dict):
            del cells["input"]  # OpenAI's preference rows keep the messages and tools in it
            cells |= {folded(key): value for key, value in request.items()}
        for part in columns.named.keys() & {*_SHAPES, "chosen", "rejected", "system", "context"}:
            for name in columns.named[part]:
                if name not in cells:
                    raise UsageError(f"the row has no `{name}`", suggest(name, cells))
        filled = {name: one for name, one in cells.items() if not (is_empty(one) or name in columns.ignored)}
        return cls(columns, cells, filled)

    def all(self, part: str) -> list[str]:
        """The columns that hold this part, and that have not been read."""
        names = self.columns.parts[part]
        if self.filled.keys().isdisjoint(names):  # as for most parts, and much quicker to tell
            return []
        return [name for name in names if name in self.filled and name not in self.read]

    def first(self, part: str) -> str:
        return next(iter(self.all(part)), "")

    def take(self, name: str) -> Any:
        self.read[name] = None
        return self.filled[name]

    @property
    def unread(self) -> list[str]:
        return [name for name, value in self.cells.items() if name not in self.read and not is_empty(value)]

    def lacking(self, *parts: str) -> UsageError:
        for name in (name for part in parts for name in self.columns.parts[part]):
            if name in self.cells and is_empty(self.cells[name]):
                return UsageError(f"`{name}` is empty", "Fill it in, or remove the row.")
        has = ", ".join(f"`{name[:40]}`" for name in list(self.cells)[:8]) or "nothing"
        return UsageError(f"the row has no `{parts[0]}`, only {has}", SHAPES)
