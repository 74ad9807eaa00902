"""What a model's small files say of its chats: the template, and the tokens that end an answer."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dayfly.data import chat_forms, chat_template
from dayfly.data.chat_forms import Form
from dayfly.data.turns import Turn

_NO_TEMPLATE = (
    "{% for m in messages %}{{ m.content + (eos_token if m.role == 'assistant' else '\\n') }}{% endfor %}"
)
_MARKER = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
_CALL = {"function": {"name": "call", "arguments": {"key": "value"}}}


class RefusedError(Exception):
    """The template cannot write a row in one form. The text goes on from "the template"."""


@dataclass(frozen=True)
class ChatModel:
    templates: Mapping[str, str]  # by name: `default`, and maybe `tool_use`
    variables: Mapping[str, Any]  # such as `bos_token` and `eos_token`
    stops: Sequence[str] = ()  # that the untuned model stops at; an answer gets the first if it has none
    special: Collection[str] = field(default=(), repr=False)  # the texts that are one token anywhere

    def render(self, turns: Sequence[Turn], tools: Sequence[Any], form: Form, asking: bool = False) -> str:
        source = (tools and self.templates.get("tool_use")) or self.templates.get("default") or _NO_TEMPLATE
        variables = {"eos_token": "", **self.variables, **form.variables}
        try:
            return chat_template.render(source, form.applied(turns), form.tools(tools), asking, variables)
        except Exception as error:
            raise RefusedError(f"refuses the row: {' '.join(str(error).split())[:300]}") from None

    @cached_property
    def needs_parts(self) -> bool:
        """Some vision models' templates take no plain text as content."""
        question = chat_forms.stand_in([{"role": "user", "content": "?"}])
        try:
            return question[0]["content"] not in self.render(question, (), Form(), asking=True)
        except RefusedError:
            return True

    @cached_property
    def end_marker(self) -> str | None:
        """The token that the template ends every answer with, if the untuned model does not stop at it."""
        last, earlier = self._after(1, "user", "assistant"), self._after(1, "user", "assistant", "user")
        # Some templates open the next answer even when they are not asked to.
        opens_next = last == self._after(1, "user", "assistant", asking=True)
        closing = shared_start(last, earlier)
        found = sorted((one for one in self.special if one.strip() and one in closing), key=closing.find)
        if not found or any(stop in closing for stop in self.stops):
            return None
        return found[0 if opens_next else -1]

    @cached_property
    def opener(self) -> str:
        """What the template puts between a question and any answer, up to the tags for reasoning."""
        both = self._after(0, "user", asking=True), self._after(0, "user", "assistant", "user", asking=True)
        return shared_start(*(re.split("</?think>", text)[0] for text in both)).strip()

    def is_formatted(self, prompt: str) -> bool:
        """Whether it opens as the template opens a turn, or ends as the template asks for an answer."""
        return self._without_start(prompt).startswith(self._role_markers) or bool(
            _MARKER.search(self.opener) and prompt.rstrip().endswith(self.opener)
        )

    @cached_property
    def _role_markers(self) -> tuple[str, ...]:
        before = self._after(-1, "user"), self._after(-1, "system", "user")
        found = filter(None, (_MARKER.search(self._without_start(text)) for text in before))
        # A template may spell out a start token of its own before the first.
        first = [one for match in found for one in (match[0], match.string[: match.end()])]
        later = _MARKER.findall(self._after(1, "user", "assistant", "user"))
        # One that ends an answer opens no turn, unless nothing else does.
        return (*first, *([one for one in later if one not in self.stops] or later))

    def _without_start(self, text: str) -> str:
        return text.lstrip().removeprefix(str(self.variables.get("bos_token") or "")).lstrip()

    @cached_property
    def handovers(self) -> dict[bool, str | None]:
        """The stop that opens the next turn, as in GLM: after an answer (False), and after a call (True)."""
        after = self._after(1, "user", "assistant", "user"), self._after(1, "user", "call", "tool")
        found = (self.any_stop.search(text) for text in after)
        return {bool(calls): match and match[0] for calls, match in enumerate(found)}

    @cached_property
    def any_stop(self) -> re.Pattern[str]:
        return _any_of(self.stops)

    @cached_property
    def any_end(self) -> re.Pattern[str]:
        return _any_of([*self.stops, self.end_marker or ""])

    def _after(self, number: int, *roles: str, asking: bool = False) -> str:
        """In such a chat, what the template writes between that turn's text and the next one's.

        With -1, it is what comes before the first.
        """
        call = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
        turns = chat_forms.stand_in(
            [call if one == "call" else {"role": one, "content": "?"} for one in roles]
        )
        words = [[*chat_forms.texts(turn), *chat_forms.call_texts(turn)][-1] for turn in turns]
        for form in chat_forms.forms(turns):
            try:
                text = self.render(turns, (), form, asking)
            except RefusedError:
                continue
            if all(word in text for word in words):
                after = text.partition(words[number])[2] if number >= 0 else text
                return after.partition(words[number + 1])[0] if words[number + 1 :] else after
        return ""


def named_templates(given: object) -> dict[str, str]:
    """From a tokenizer or its config, which may have one, several or none."""
    if isinstance(given, list):
        given = {one.get("name"): one.get("template") for one in given if isinstance(one, dict)}
    named = given if isinstance(given, dict) else {"default": given}
    return {name: text for name, text in named.items() if text and isinstance(text, str)}


def processor_templates(read: Callable[[str], Mapping[str, Any]]) -> dict[str, str]:
    """A vision model's, where it is kept apart from the tokenizer's. `read` gives a JSON file, or nothing."""
    files = ("chat_template.json", "processor_config.json")
    return named_templates(next(filter(None, (read(name).get("chat_template") for name in files)), None))


def shared_start(one: str, other: str) -> str:
    return os.path.commonprefix([one, other])  # noqa: RUF071 (these are not paths)


def _any_of(texts: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(re.escape(text) for text in texts if text) or "(?!)")
