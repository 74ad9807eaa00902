"""The choices of a multiple-choice question, which datasets keep apart from the question."""

import re
import string
from dataclasses import dataclass, field
from typing import Any

from dayfly.data.cells import columns_line, ignore_hint, is_empty, number_of, parsed, text_of
from dayfly.data.columns import Record
from dayfly.errors import UsageError

_COLUMN = re.compile(r"(?:(?:option|choice)_?|op)?([a-j])|(?:option|choice)_?([0-9])")
_ORDERS = (string.ascii_uppercase, string.digits, string.digits[1:])
_LETTERED = re.compile(r"\W*a ?[.):].*\Wb ?[.):]", re.IGNORECASE | re.DOTALL)
_KEY = re.compile(r"\(?([a-z]|[0-9]{1,2})[.)]?", re.IGNORECASE)


@dataclass(frozen=True)
class Choices:
    columns: list[str] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)  # by their letters
    is_test: bool = False  # the recipe names them, or the answer is a letter or a number

    @classmethod
    def of(cls, record: Record) -> "Choices":
        named, answer = record.columns.named, str(record.filled.get(record.first("completion"))).strip()
        is_named = "choices" in named or "answer_index" in named
        if ("prompt" in named and not is_named) or not (found := _columns(record, answer)):
            return cls()
        names, values = list(found.values()), [record.filled[name] for name in found.values()]
        value = parsed(values[0]) if len(values) == 1 else dict(zip(found, values, strict=True))
        # NumPy prints no commas, and Python then joins the texts.
        if isinstance(values[0], str) and isinstance(value, list) and len(value) == 1:
            raise UsageError(f"`{names[0]}` is not a list of several texts", "Save it as a JSON list.")
        if isinstance(value, dict) and all(isinstance(value.get(key), list) for key in ("label", "text")):
            value = dict(zip(map(str, value["label"]), value["text"], strict=False))
        if isinstance(value, list):
            value = _lettered(value)
        given = {str(key): one for key, one in value.items()} if isinstance(value, dict) else {"": value}
        is_test = is_named or answer.isdigit() or answer.strip("().").upper() in map(str.upper, given)
        is_nested = any(isinstance(one, list | dict) for one in given.values())
        is_list = all(map(_KEY.fullmatch, given)) if "" not in given else _LETTERED.match(str(value))
        if not (is_named or is_list) or (is_nested and not is_test):
            return cls()  # such as the options of a request
        if is_nested:
            raise UsageError(f"`{names[0]}` is not a list of texts", ignore_hint(names[0]))
        texts = {key: text_of(one, names[0]) for key, one in given.items() if not is_empty(one)}
        return cls(names, texts, is_test)

    def __str__(self) -> str:
        return "\n".join(
            text if not key or re.match(rf"\(?{re.escape(key)}[.):]\s", text) else f"{key}. {text}"
            for key, text in self.texts.items()
        )

    def are_in(self, prompt: str) -> bool:
        patterns = (rf"{re.escape(key)}\W+{re.escape(text)}" for key, text in self.texts.items())
        return str(self) in prompt or all(re.search(pattern, prompt) for pattern in patterns)

    def letter(self, index: object, name: str) -> str:
        if (number := number_of(index)) is None or number not in range(len(self.texts)):
            raise UsageError(f"`{name}` is not the number of one of the row's choices", "The first is 0.")
        return list(self.texts)[int(number)]

    def refuse_index(self, answer: object, name: str) -> None:
        """A number beside choices is the text to learn only if it is a choice, and too large to count one."""
        text = str(answer).strip()
        if len(self.texts) < 2 or not re.fullmatch(r"[0-9]{1,2}", text) or text in self.texts:
            return
        if int(text) <= len(self.texts) or text not in self.texts.values():
            hint = (
                f"Give its letter, or if the first is 0, set {columns_line('answer_index', name)}. "
                f"To learn the number itself, set {columns_line('completion', name)}."
            )
            raise UsageError(f"`{name}` may be the number of a choice, counted from 0 or from 1", hint)


def _lettered(items: list[Any]) -> dict[str, Any]:
    keys = string.ascii_uppercase if len(items) <= 26 else map(str, range(1, len(items) + 1))
    return dict(zip(keys, items, strict=False))


def _columns(record: Record, answer: str) -> dict[str, str]:
    """By the letters or numbers of their choices."""
    if names := record.all("choices"):
        return _lettered(names if "choices" in record.columns.named else names[:1])
    matches = (_COLUMN.fullmatch(name) for name in record.filled if name not in record.columns.taken)
    found = dict(sorted(((match[1] or match[2]).upper(), match[0]) for match in matches if match))
    if len(found) < 2 or not any(keys.startswith("".join(found)) for keys in _ORDERS):
        return {}
    # Columns `a`, `b` and `c` may as well be the numbers of a sum.
    return found if found.get("A") != "a" or answer.upper() in found or record.first("answer_index") else {}
