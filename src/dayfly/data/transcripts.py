"""A chat as the text that the model sees, and the parts of it that the model is to learn.

Each answer follows the very text that the model would be given to write it, and ends with a stop token.
No template is known by name. A row is tried in each form that templates take, until nothing of it is lost.
"""

import functools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

from dayfly.data import chat_forms, chat_notes
from dayfly.data.chat_forms import END_THINK, THINK, Form, call_texts, texts
from dayfly.data.chat_model import ChatModel, RefusedError, shared_start
from dayfly.data.rows import Row
from dayfly.data.tools import name_of
from dayfly.data.turns import Turn, text_in, with_text
from dayfly.errors import UsageError

T = TypeVar("T")
Span = tuple[int, int]
_MARK, _PROMPT_END = "dayflymark", "dayflyend"
_ESCAPES = str.maketrans({"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f", "\\": None})
_PRINTED_PART = re.compile(r"""["']type["']: ?["'](?:text|image)["']""")
_PRINTED_ARGUMENTS = re.compile(r"\{'dayfly\d+word': ")
_PICTURE = json.dumps([{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": _MARK}]}])
_ROLES = {"system": "the system prompt", "user": "the user's text", "tool": "the tool's result"}
_UNFORMAT = "Remove the chat template's markers from the prompt, and dayfly adds them."


class _LostError(RefusedError):
    """The template ran, but did not write all of the row."""


class _FormattedError(RefusedError):
    """The prompt has been through a template, and the answer does not follow from it."""


@dataclass
class Transcript:
    text: str
    learnt: list[Span] = field(default_factory=list)
    images: int = 0  # how many of the row's it shows


@dataclass(frozen=True)
class _Answer:
    asked: str
    body: str
    ending: str  # a stop token, with any white space that the template puts after it


class Writer:
    def __init__(self, model: ChatModel) -> None:
        self.model = model
        self.notes: dict[str, None] = {}  # for the user, on all rows so far
        self._objection = functools.lru_cache(maxsize=1024)(self._objection_to_shape)

    def sides(self, row: Row) -> list[list[Transcript]]:
        """The row's transcripts, and then those of its rejected side, which follow the same prompt.

        A side has one, unless the template rewrites an answer once more turns follow, as to drop reasoning.
        """
        if not self.model.stops:
            raise UsageError(
                "the model has no token that ends an answer", "Give its tokenizer an `eos_token`."
            )
        given = [side.conversation for side in (row, row.rejected) if side]
        made = self._in_some_form(row, given, _Chat.transcripts, is_prompt=False)
        if row.rejected and any(len(side) > 1 for side in made):
            what = "the model's chat template rewrites earlier answers, so several cannot be scored as one"
            raise UsageError(what, "Move all but the last answer of each side into the prompt.", row.where)
        return made

    def prompt(self, row: Row) -> str:
        """What comes before the row's answer."""
        turns = [turn | {"weight": 0} if turn["role"] == "assistant" else turn for turn in row.messages]
        return self._in_some_form(row, [turns], _Chat.prompt, is_prompt=True)[0]

    def _in_some_form(
        self, row: Row, given: Sequence[Sequence[Turn]], write: Callable[["_Chat"], T], is_prompt: bool
    ) -> list[T]:
        """One form for all sides, since the form can change the prompt."""
        sides = [self._prepared(row, side, is_prompt) for side in given]
        shapes = [json.dumps(chat_forms.stand_in(turns)) for turns in sides]
        errors: dict[tuple[bool, ...], RefusedError] = {}  # the greatest key says most
        for form in chat_forms.forms([turn for turns in sides for turn in turns], row.tools):
            objections = (self._objection(shape, min(len(row.tools), 2), form, is_prompt) for shape in shapes)
            if error := next(filter(None, objections), None):
                if form.parts == self.model.needs_parts:
                    errors.setdefault((False, isinstance(error, _LostError), form.inline), error)
                continue
            try:
                written = [write(_Chat(self.model, turns, row.tools, form)) for turns in sides]
                for turns in sides:
                    prompt = turns if is_prompt else turns[:-1]
                    self.notes |= dict.fromkeys(chat_notes.of(self.model, prompt, row.tools, form))
            except RefusedError as refusal:
                errors.setdefault((True, True, True), refusal)
                continue
            return written
        raise self._refusal(row, errors[max(errors)])

    def _prepared(self, row: Row, given: Sequence[Turn], is_prompt: bool) -> list[Turn]:
        turns = list(given)
        for number in chat_forms.greetings(turns):
            if turns[number].get("weight") != 0:
                turns[number] = turns[number] | {"weight": 0}
                self.notes[chat_notes.GREETING] = None
        is_lone = len(turns) == (1 if is_prompt else 2) and not (row.tools or row.images)
        asking = [turn for turn in turns if turn["role"] in ("system", "user")]
        first = next((number for number, turn in enumerate(asking) if turn["role"] == "user"), 0)
        if not is_lone and any(self.model.is_formatted(text_in(turn)) for turn in asking[: first + 1]):
            what = (
                "the prompt is already formatted, so a system prompt, turns, tools or images cannot join it"
            )
            raise UsageError(what, _UNFORMAT, row.where)
        return [self._without_stop(chat_forms.with_reasoning_apart(turn)) for turn in turns]

    def _refusal(self, row: Row, why: RefusedError) -> UsageError:
        if isinstance(why, _FormattedError):
            return UsageError(f"the prompt is already formatted, and {why}", _UNFORMAT, row.where)
        if row.images and all(self._objection(_PICTURE, 0, Form(parts=one), True) for one in (False, True)):
            what = "the row has images, and the model has no chat template that shows them"
            return UsageError(what, "Choose a vision-language model, or remove the images.", row.where)
        if not self.model.templates:
            what = f"the model has no chat template, and plain text {why}"
            return UsageError(what, "Choose a model that has one, such as its Instruct version.", row.where)
        hint = "Change the row, or choose a model whose chat template takes such turns."
        if row.tools or any("tool_calls" in turn for turn in row.conversation):
            hint = (
                "Choose a model whose chat template writes such tool calls, or put them in the text yourself."
            )
        elif END_THINK in row.answer and not row.answer.lstrip().startswith(THINK):
            hint = f"Start the answer with `{THINK}` if it has reasoning, or else remove `{END_THINK}`."
        return UsageError(f"the model's chat template {why}", hint, row.where)

    def _objection_to_shape(self, shape: str, tools: int, form: Form, is_prompt: bool) -> RefusedError | None:
        chat = _Chat(self.model, json.loads(shape), chat_forms.stand_in_tools(tools), form, is_stand_in=True)
        try:
            chat.prompt() if is_prompt else chat.transcripts()
        except RefusedError as error:
            return error.with_traceback(None)
        return None

    def _without_stop(self, turn: Turn) -> Turn:
        """An answer may come with its stop token, which the template adds too."""
        if turn["role"] == "assistant" and isinstance(turn["content"], str):
            for stop in filter(None, (*self.model.stops, self.model.end_marker)):
                if turn["content"].rstrip().endswith(stop):
                    turn = turn | {"content": turn["content"].rstrip().removesuffix(stop)}
        return turn


@dataclass(frozen=True)
class _Chat:
    """A conversation in one form."""

    model: ChatModel
    turns: Sequence[Turn]
    tools: Sequence[dict[str, Any]]
    form: Form
    is_stand_in: bool = False  # so its texts can be counted

    def prompt(self) -> str:
        asked = self._asked(len(self.turns))
        if not (given := self._formatted(asked)):
            return asked
        opener = self.model.opener
        if opener not in given:
            raise _FormattedError("does not ask for an answer as the model's chat template does")
        if not (opener and given.rstrip().endswith(opener)):
            return given
        after = asked.rpartition(opener)[2]  # the row may lack the white space that this starts with
        return given.rstrip() + after[: len(after) - len(after.lstrip())]

    def transcripts(self) -> list[Transcript]:
        made: list[Transcript] = []
        for number, answer in reversed([*self._answers()]):
            if made and (span := self._within(made[0], number, answer)):
                made[0].learnt.insert(0, span)
                continue
            text, images = (
                answer.asked + answer.body + answer.ending,
                chat_forms.image_count(self.turns[:number]),
            )
            made.insert(0, Transcript(text, [(len(answer.asked), len(text))], images))
        return made

    def _answers(self) -> Iterator[tuple[int, _Answer]]:
        for number, turn in enumerate(self.turns):
            if turn["role"] == "assistant" and turn.get("weight") != 0:
                yield number, self._answer(number)

    def _render(self, turns: Sequence[Turn], asking: bool = False) -> str:
        return self.model.render(turns, self.tools, self.form, asking)

    def _asked(self, number: int) -> str:
        asked = self._render(self.turns[:number], asking=True)
        # A tool with no name, such as a vendor's own, is looked for by its type.
        if any(name_of({"name": tool.get("type", "")} | tool) not in asked for tool in self.tools):
            raise _LostError("leaves out the row's `tools`")
        if self.is_stand_in:
            self._check_prompt(self.turns[:number], asked)
        return asked

    def _formatted(self, asked: str) -> str | None:
        """A lone prompt that has been through the template already is not put through it again."""
        content = text_in(self.turns[0])
        if not self.model.is_formatted(content):
            return None
        start = str(self.model.variables.get("bos_token") or "")
        return start + content.lstrip().removeprefix(start) if asked.startswith(start) else content.lstrip()

    def _after_formatted(self, given: str, asked: str, body: str) -> tuple[str, str]:
        """The answer starts where that prompt stops, which may be before or after the template's tags."""
        opener = self.model.opener
        if opener and opener in given and opener in asked:
            (start, _, own), usual = given.rpartition(opener), asked.rpartition(opener)[2]
            whole = usual + body
            if found := re.match(r"\s*".join(["", *map(re.escape, "".join(own.split())), ""]), whole):
                is_longer = len(found[0].rstrip()) > len(usual)
                end = found.end() if is_longer else min(found.end(), len(usual))
                return start + opener + whole[:end], whole[end:]
        raise _FormattedError("does not end where the model's chat template starts this answer")

    def _answer(self, number: int) -> _Answer:
        turn, asked = self.turns[number], self._asked(number)
        is_inline, is_open = self.form.inline and "tagged" in turn, asked.rstrip().endswith(THINK)
        # Templates may cut inline reasoning out of the content, so it is put in afterwards.
        written = turn | {"tagged": _MARK} if is_inline else turn
        reply = self._reply(number, written, asked)
        if is_inline:
            before = reply.partition(_MARK)[0]
            is_late = self.is_stand_in and any(text in before for text in call_texts(turn))
            if is_late or END_THINK in before or asked.rstrip().endswith(END_THINK):
                raise _LostError(f"has no place for the reasoning of turn {number + 1}")
            tagged = turn["tagged"].lstrip().removeprefix(THINK) if is_open else turn["tagged"]
            reply = reply.replace(_MARK, tagged.lstrip("\n") if is_open and asked.endswith("\n") else tagged)
        elif is_open and not turn.get("reasoning") and END_THINK in text_in(turn):
            raise _LostError(
                f"opens `{THINK}`, which the `{END_THINK}` in the text of turn {number + 1} would end"
            )
        elif is_open and END_THINK not in reply:  # or the answer would be learnt as reasoning
            reply = f"\n{END_THINK}\n\n{reply}" if asked.endswith("\n") else END_THINK + reply
        body, ending = self._ended(turn, reply)
        said = "".join(texts(turn))
        if said.startswith(THINK) and is_open + body.count(THINK) > said.count(THINK):
            raise _LostError(f"writes `{THINK}` itself, and turn {number + 1} opens one more")
        self._check_answer(number, body)
        if given := self._formatted(asked):
            asked, body = self._after_formatted(given, asked, body)
            if any(text not in body for text in (turn.get("reasoning", ""), *texts(turn))):
                raise _FormattedError("holds the start of the answer")
        return _Answer(asked, body, ending)

    def _reply(self, number: int, turn: Turn, asked: str) -> str:
        """What the template writes for that turn."""
        answered = self._render([*self.turns[:number], turn])
        if answered.startswith(asked):
            return answered[len(asked) :]
        # The template may rewrite earlier turns once this one follows, so compare what is after them.
        earlier = [*self.turns[: number - 1], with_text(self.turns[number - 1], after=_PROMPT_END)]

        def ending(*more: Turn) -> str:
            return self._render([*earlier, *more], asking=not more).rpartition(_PROMPT_END)[2]

        asked, answered = ending(), ending(turn)
        if answered.startswith(asked):
            return answered[len(asked) :]
        if turn.get("reasoning") and not self.form.inline:
            raise _LostError(f"has no place for the reasoning of turn {number + 1}")
        # The template asks in a way that it does not repeat. A mark shows where the turn's own text starts.
        marked = ending({"role": "assistant", "content": _MARK})
        before, mark, _ = marked.partition(_MARK)
        start = len(shared_start(before, answered))
        if not mark or before[start:].strip():
            raise _LostError(f"writes turn {number + 1} in a way that does not follow from its prompt")
        return answered[start:]

    def _ended(self, turn: Turn, reply: str) -> tuple[str, str]:
        model = self.model
        if stop := _own(model.any_stop, turn, reply):
            rest = reply[stop.end() :]
            return reply[: stop.start()], stop[0] + rest[: len(rest) - len(rest.lstrip())]
        if marker := _own(model.any_end, turn, reply):
            # An adapter is loaded with its base's stops, so one of those follows the template's marker.
            return reply[: marker.start()], marker[0] + model.stops[0]
        return reply, model.handovers["tool_calls" in turn] or model.stops[0]

    def _within(self, later: Transcript, number: int, answer: _Answer) -> Span | None:
        """Where a longer transcript has this answer, whole, after its own prompt and before a stop."""
        turn, start = self.turns[number], len(answer.asked)
        if not later.text.startswith(answer.asked):
            return None
        rest = later.text[start : later.learnt[0][0]]
        if not (end := _own(self.model.any_end, turn, rest)):
            return None
        body = rest[: end.start()]
        if body != answer.body:  # it may lack only an empty pair of tags
            dropped = answer.body.removesuffix(body)
            if "tagged" in turn or "".join(dropped.split()) != THINK + END_THINK:
                return None
        return start, start + len(body) + len(
            answer.ending if rest.startswith(answer.ending, len(body)) else end[0]
        )

    def _check_answer(self, number: int, body: str) -> None:
        turn = self.turns[number]
        reasoning = [turn["reasoning"] or END_THINK] if "tagged" in turn else []
        for what, pieces in (
            ("answer", texts(turn)),
            ("tool call", call_texts(turn)),
            ("reasoning", reasoning),
        ):
            for piece in pieces:
                # Arguments are quoted, and each template has its own escapes.
                if piece not in body and not (what == "tool call" and _unescaped(piece) in _unescaped(body)):
                    raise _LostError(f"leaves out the {what} of turn {number + 1}, or a part of it")
                is_name = any(piece == call["function"]["name"] for call in turn.get("tool_calls", ()))
                if (
                    self.is_stand_in and body.count(piece) > 1 and not is_name
                ):  # a name may also be in a header
                    raise _LostError(f"writes the {what} of turn {number + 1} twice")
        if not self.is_stand_in:
            return
        if _PRINTED_PART.search(body) or _PRINTED_ARGUMENTS.search(body):
            raise _LostError(f"prints turn {number + 1} as a Python value")
        if any(text in body for earlier in self.turns[:number] for text in texts(earlier)):
            raise _LostError(f"mixes earlier turns into turn {number + 1}")
        if chat_forms.image_count([turn]):
            raise _LostError(f"cannot teach the image in turn {number + 1}, which is the assistant's")

    def _check_prompt(self, turns: Sequence[Turn], asked: str) -> None:
        """Earlier reasoning may go by design, and so may a remark beside a tool call."""
        for number, turn in enumerate(turns, 1):
            if any(text not in asked for text in call_texts(turn) or texts(turn)):
                what = "the tool call" if "tool_calls" in turn else _ROLES.get(turn["role"], "the answer")
                raise _LostError(f"leaves out {what} of turn {number}")
        if _PRINTED_PART.search(asked):
            raise _LostError("prints the parts of a turn as a Python value")
        for number, others in chat_forms.with_an_image_less(turns):
            if self._render(others, asking=True) == asked:
                raise _LostError(f"leaves out an image of turn {number + 1}")


def _own(stops: re.Pattern[str], turn: Turn, reply: str) -> re.Match[str] | None:
    """The first stop that the template wrote, since the turn's text may quote some."""
    said = "\n".join([turn.get("reasoning", ""), *texts(turn), *call_texts(turn)])
    return next(islice(stops.finditer(reply), len(stops.findall(said)), None), None)


def _unescaped(text: str) -> str:
    return re.sub(r"\\u00([01][0-9a-f])", lambda code: chr(int(code[1], 16)), text).translate(_ESCAPES)
