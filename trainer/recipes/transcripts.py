"""A row as the text that the model sees, and the parts of it that the model is to learn."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jinja2

from dayfly.data.rows import Row
from dayfly.errors import UsageError

Span = tuple[int, int]
_MARK = "\x00dayfly\x00"


def transcript(row: Row, tokenizer: Any) -> tuple[str, list[Span]]:
    end = tokenizer.eos_token or ""
    if not row.messages:
        return row.answer + end, [(0, len(row.answer + end))]
    if tokenizer.chat_template:
        with _template_errors(row):
            return _templated(row, tokenizer)
    if any("tool_calls" in turn for turn in row.conversation):
        raise UsageError("tool calls need a chat template", "Choose a model that has one.", row.where)
    return _plain(row.conversation, end)


def prompt(row: Row, tokenizer: Any) -> str:
    """What comes before the row's answer."""
    if not tokenizer.chat_template:
        return _plain(row.messages, tokenizer.eos_token or "")[0]
    with _template_errors(row):
        return _render(row, tokenizer, list(row.messages), asking=True)


def opening(tokenizer: Any) -> list[int]:
    """What the tokenizer puts before a text. A chat template writes its own."""
    first = tokenizer("a")["input_ids"][:1]
    return list(first) if first == [tokenizer.bos_token_id] else []


def _plain(turns: Sequence[dict[str, Any]], end: str) -> tuple[str, list[Span]]:
    text, spans = "", []
    for turn in turns:
        start, is_answer = len(text), turn["role"] == "assistant"
        text += turn["content"] + (end if is_answer else "\n")
        if is_answer:
            spans.append((start, len(text)))
    return text, spans


@contextlib.contextmanager
def _template_errors(row: Row) -> Iterator[None]:
    try:
        yield
    except (jinja2.TemplateError, TypeError, ValueError) as error:
        hint = "Change the row, or choose a model that takes such turns."
        raise UsageError(f"the model's chat template refuses the row: {error}", hint, row.where) from None


def _render(row: Row, tokenizer: Any, turns: Sequence[dict[str, Any]], asking: bool = False) -> str:
    tools = list(row.tools) or None
    return str(tokenizer.apply_chat_template(turns, tools, tokenize=False, add_generation_prompt=asking))


def _templated(row: Row, tokenizer: Any) -> tuple[str, list[Span]]:
    turns, render = row.conversation, functools.partial(_render, row, tokenizer)
    text, question = render(turns), render(turns[:-1], asking=True)
    if not text.startswith(question):  # the template opens an answer in a way that it does not repeat
        if row.calls:
            question = _shared(question, text)
        else:
            text = question + row.answer + (tokenizer.eos_token or "")
    spans = []
    for number, turn in enumerate(turns[:-1]):
        if turn["role"] != "assistant" or number == 0:  # a greeting answers nothing
            continue
        asked, answered = render(turns[:number], asking=True), render(turns[: number + 1])
        if question.startswith(answered) and answered.startswith(asked):
            spans.append((len(asked), len(answered)))
            continue
        # The template rewrites earlier answers, for example to drop reasoning. A marker finds this one.
        marked = [*turns[:number], {"role": "assistant", "content": _MARK}]
        before, _, after = render([*marked, *turns[number + 1 : -1]], asking=True).partition(_MARK)
        if not (question.startswith(before) and after and question.endswith(after)):
            raise ValueError(f"turn {number + 1} cannot be found in what it writes")
        closing = _shared(render(marked).partition(_MARK)[2], after)
        spans.append((len(before), len(question) - len(after) + len(closing)))
    return text, [*spans, (len(question), len(text))]


def _shared(one: str, other: str) -> str:
    return os.path.commonprefix([one, other])  # noqa: RUF071 (these are not paths)
