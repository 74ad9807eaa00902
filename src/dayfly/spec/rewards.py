"""The rewards with which `grpo` scores an answer."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dayfly.spec.section import Section, Word
from dayfly.spec.text import folded

_KINDS = ("function", "exact_match", "regex", "format")
_FUNCTION = re.compile(r"(?!/|~|(.*/)?\.\./).+\.(?i:py):[^\W\d]\w*")


def _function(text: str) -> str:
    if not _FUNCTION.fullmatch(text):
        hint = "Give a function in the workdir, like `rewards.py:score`."
        raise ValueError(f"`{text}` is not FILE:NAME. {hint}")
    return text


def _pattern(text: str) -> str:
    if "\b" in text:
        hint = "Put it in single quotes, which leave `\\b` as it is."
        raise ValueError(f"the pattern holds a backspace. {hint}")
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}. The syntax is Python's.") from None
    return text


def _format(text: str) -> str:
    text = "json" if folded(text) == "json" else text.replace("\u2026", "...")
    if text != "json" and ("..." not in text or not text.strip(". \n")):
        raise ValueError(f"`{text}` is not a format. Give `json`, or a template like `<answer>...</answer>`.")
    return text


Pattern = Annotated[Word, AfterValidator(_pattern)]


class Reward(Section):
    """Give one of `function`, `exact_match`, `regex` and `format`. A built-in reward scores 1 or 0."""

    function: Annotated[Word, AfterValidator(_function)] | None = None
    """`FILE:NAME`, a Python function in the workdir, with the signature that TRL's rewards have."""
    exact_match: bool = False
    """The answer equals the row's `answer` or completion. Case counts, and numbers compare by value."""
    extract: Pattern | None = None
    """For `exact_match`: compare only the last match of this pattern, or its first group."""
    regex: Pattern | None = None
    """This Python pattern is found in the answer. Put it in single quotes."""
    format: Annotated[Word, AfterValidator(_format)] | None = None
    """The answer is `json`, or fits a template in which `...` is any text without the template's tags."""
    weight: float = Field(default=1, allow_inf_nan=False)
    """Multiplies this reward, and may be negative."""

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if len(given := [kind for kind in _KINDS if getattr(self, kind)]) > 1:
            raise ValueError(f"`{given[0]}` and `{given[1]}` are both given. Make each an item of the list.")
        if not given:
            hint = "Give `function`, `exact_match: true`, `regex` or `format`."
            raise ValueError(f"the reward is of no kind. {hint}")
        if self.extract and not self.exact_match:
            raise ValueError("`extract` is for `exact_match`. Remove it.")
        return self


def _spelt_out(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if folded(value) == "exact_match":
        return {"exact_match": True}
    if ":" not in value:
        hint = "Give `exact_match`, `rewards.py:NAME`, `{regex: PATTERN}` or `{format: TEMPLATE}`."
        raise ValueError(f"`{value}` is not a reward. {hint}")
    return {"function": value}


def _listed(value: Any) -> Any:
    if value == []:
        raise ValueError("the list is empty. Add a reward, such as `exact_match`.")
    return [value] if isinstance(value, str | dict) else value


_One = Annotated[Reward, BeforeValidator(_spelt_out, json_schema_input_type=Reward | str)]
Rewards = Annotated[
    tuple[_One, ...], BeforeValidator(_listed, json_schema_input_type=list[Reward | str] | Reward | str)
]
