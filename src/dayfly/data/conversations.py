"""Makes one conversation from the columns that hold its prompt and its answer."""

import re

from dayfly.data import preferences, turns
from dayfly.data.cells import columns_line, ignore_hint, listed, number_of, text_of
from dayfly.data.choices import Choices
from dayfly.data.columns import PARTS, Record
from dayfly.data.turns import Turn, TurnReader, text_in, with_text
from dayfly.errors import UsageError

_QUESTIONS = ("instruction", "question", "query", "problem")
# A prompt may rest on these, but they are as often metadata, or the answer once more.
_MAYBE_CONTEXT = ("text", "document", "documents", "article", "paragraph", "story", "schema")
_CATEGORY = re.compile(r"[a-z_/-]+( [a-z_/-]+){0,2}", re.IGNORECASE)
_END_TOKENS = re.compile(r"(<[^<>\s]{1,30}>\s*){1,4}\Z")


class Conversation:
    def __init__(self, record: Record, reader: TurnReader, kind: str) -> None:
        self.record, self.reader, self.kind = record, reader, kind
        self.choices = Choices()  # once `asked` has found them
        self.source = ""  # the column that `asked` found first
        self._systems = record.all("system")

    def asked(self) -> list[Turn]:
        """The row's `messages`, or all that makes up its prompt. Empty if it has neither."""
        record, named = self.record, self.record.columns.named
        is_pair = "completion" in named and record.first("prompt")
        if not is_pair and (name := record.first("messages")):
            said, self.source = self.reader.turns(record.take(name), name), name
            self.refuse_lost(said)
            others = record.all("context") if "context" in named else []
            return self._with_columns(said, others, has_choices="choices" in named)
        if not (names := self._prompt_columns()):
            return []
        name = next((one for one in names if self._has_turns(one)), "")
        self.source = name or names[0]
        said = self.reader.turns(record.take(name), name) if name else [{"role": "user", "content": ""}]
        if self.kind == "sft":  # this shape learns only its completion
            said = [turn | {"weight": 0} if turn["role"] == "assistant" else turn for turn in said]
        is_finished = bool(name) or (self.kind == "grpo" and "prompt" in names)
        others = [one for one in names if one != name]
        said = self._with_columns(said, others, has_choices="choices" in named or not is_finished)
        if self.kind == "dpo" and not name and (dialogue := preferences.dialogue(said[0]["content"])):
            said = dialogue if dialogue[-1]["content"].strip() else dialogue[:-1]
        if history := record.first("history"):
            start = int(said[0]["role"] == "system")
            said[start:start] = self.reader.history(record.take(history), history)
        return said

    def answered(self, asked: list[Turn], *names: str) -> list[list[Turn]]:
        """A conversation for the answer in each of these columns. `asked` may already end with one."""
        answers = {name: self._answer(name) for name in names}
        if asked and asked[-1]["role"] == "assistant":
            if _said(asked[-1]) in (_said(answer[-1]) for answer in answers.values()):
                asked = asked[:-1]
            elif name := next((name for name in names if answers[name][0]["role"] == "assistant"), ""):
                hint = f"If that turn is the start of the answer, move its text to `{name}`. Else remove it."
                raise UsageError(f"the prompt ends with an answer, and `{name}` is another", hint)
        return [self._joined(asked, answer, name) for name, answer in answers.items()]

    def _answer(self, name: str) -> list[Turn]:
        value = self.record.take(name)
        if isinstance(value, list) and not any(isinstance(item, dict) for item in value):
            hint = "Make it one text: the answer to learn, or the list written as JSON."
            raise UsageError(f"`{name}` is a list, and not one answer", hint)
        if turns.are_turns(value):
            return self.reader.turns(value, name)
        text = text_of(value, name)
        dialogue = preferences.dialogue(text) if name in PARTS["chosen"] + PARTS["rejected"] else []
        return dialogue or [{"role": "assistant", "content": text}]

    def _joined(self, asked: list[Turn], said: list[Turn], name: str) -> list[Turn]:
        """An answer's column may hold the whole conversation."""
        if not asked or said[0]["role"] == "assistant":
            return asked + said
        own = list(map(_said, said))
        missing = [turn for turn in asked if _said(turn) not in own]
        if len(missing) == len(asked) and asked[-1]["role"] != "user":
            return asked + said
        if all(turn["role"] == "system" for turn in missing):
            return missing + said
        prompt = text_in(asked[0]).strip()
        if len(asked) == 1 and any(role != "assistant" and prompt in text for role, text in own):
            return said
        column = self.source
        raise UsageError(f"`{name}` is a whole conversation, but not that of `{column}`", ignore_hint(column))

    def with_system(self, said: list[Turn]) -> list[Turn]:
        for name in self._systems[::-1]:
            text = text_in(self.reader.turn({"role": "system", "content": self.record.take(name)})[0])
            if not said or said[0]["role"] != "system":
                said = [{"role": "system", "content": text}, *said]
            elif text.strip() not in (own := text_in(said[0])):
                said = [with_text(said[0], before=f"{text}\n\n" if own else text), *said[1:]]
        return said

    def with_reasoning(self, answer: Turn) -> Turn:
        record = self.record
        texts = {name: self._text(name) for name in record.all("reasoning") if not self._is_category(name)}
        names = list(texts)
        if len(set(texts.values())) > 1:
            hint = f"Choose one: `dataset_columns: {{reasoning: {names[0]}}}`."
            raise UsageError(f"both `{names[0]}` and `{names[1]}` could be the reasoning", hint)
        if not names or "reasoning_content" in answer or "</think>" in answer["content"]:
            return answer
        if _holds(answer["content"], text := texts[names[0]]):
            return answer
        record.take(names[0])
        return answer | {"reasoning_content": text}

    def _is_category(self, name: str) -> bool:
        """Some datasets only say whether or how the answer reasons: `reasoning: on`, or `multi-hop`."""
        value = self.record.filled[name]
        is_word = name in ("reasoning", "thinking") and _CATEGORY.fullmatch(str(value).strip())
        return "reasoning" not in self.record.columns.named and (
            bool(is_word) or number_of(value) is not None
        )

    def _with_columns(self, said: list[Turn], names: list[str], has_choices: bool) -> list[Turn]:
        """Adds their text to the user's last turn."""
        record, texts = self.record, [self._text(name) for name in names]
        record.read |= dict.fromkeys(names)
        if has_choices:
            choices = self.choices = Choices.of(record)
            if not choices.are_in("\n".join(texts)):
                if "prompt" in names and not choices.is_test and choices.columns == ["choices"]:
                    hint = f"To show them, set {columns_line('choices', 'choices')}. {ignore_hint('choices')}"
                    raise UsageError("`choices` may be a question's choices, or a model's answers", hint)
                record.read |= dict.fromkeys(choices.columns)
                texts.append(str(choices))
        if texts:
            last = max((number for number, turn in enumerate(said) if turn["role"] == "user"), default=-1)
            gap = "\n\n" if said[last]["content"] else ""
            said[last] = with_text(said[last], after=gap + "\n\n".join(texts))
        return said

    def _has_turns(self, name: str) -> bool:
        return name in self.record.columns.parts["prompt"] and turns.are_turns(self.record.filled[name])

    def _prompt_columns(self) -> list[str]:
        record, named = self.record, self.record.columns.named
        names, context = record.all("prompt"), record.all("context")
        if not names:
            return []
        if "prompt" in named:
            return list(dict.fromkeys(names + context))
        first, answer = names[0], str(record.filled.get(record.first("completion"), ""))
        is_finished = self._has_turns(first) or (self.kind == "grpo" and first == "prompt")
        if "context" not in named:
            sure = [name for name in context if name in ("input", "context")]
            context = [n for n in context if n in sure or not (is_finished or self._is_in(first, n))]
        if is_finished:
            return list(dict.fromkeys([first, *context]))
        has_answer = self.kind == "dpo" or (self.kind == "sft" and (answer or "answer_index" in named))
        if has_answer and not (context or record.cells.keys() & {"input", "context"}):
            self._refuse_maybe_context(first, answer)
        return list(dict.fromkeys([first, *self._questions(names, answer), *context]))

    def _questions(self, names: list[str], answer: str) -> list[str]:
        """The prompt columns that join the first one: only the question that an `instruction` is about."""
        first, others = names[0], [name for name in names[1:] if name in _QUESTIONS]
        # Beside a question, a query is more often SQL.
        if "query" in others and ("question" in names or self.record.filled["query"] == answer):
            others.remove("query")
        if first == "instruction":
            return [name for name in others[:1] if not self._is_in(first, name, words=3)]
        for name in others if self.kind != "grpo" else ():
            as_it_is = f"To train on `{first}` as it is, set {columns_line('prompt', first)}."
            if not self._is_in(first, name):
                hint = f"To join them, set {columns_line('prompt', f'[{first}, {name}]')}. {as_it_is}"
                raise UsageError(f"`{name}` may be part of the prompt, beside `{first}`", hint)
            if _ends_with(self._text(first), answer) and not _ends_with(self._text(name), answer):
                hint = f"If it is the whole row, set {columns_line('prompt', name)}. {as_it_is}"
                raise UsageError(f"`{first}` holds `{name}`, and ends with the answer", hint)
        return []

    def _refuse_maybe_context(self, prompt: str, answer: str) -> None:
        for name in _MAYBE_CONTEXT:
            value = self.record.filled.get(name)
            if name in self.record.columns.taken or not isinstance(value, str | list):
                continue
            text, asked = " ".join(map(str, _leaves(value))), self._text(prompt)
            is_id = name != "text" and text.isascii() and " " not in text
            is_copy = (
                _holds(asked, text) or _ends_with(text, answer) or (name == "text" and _holds(text, asked))
            )
            if not (is_id or is_copy):
                hint = f"To put it in the prompt, set {columns_line('context', name)}. {ignore_hint(name)}"
                raise UsageError(f"`{name}` may be what `{prompt}` is about", hint)

    def _is_in(self, whole: str, name: str, words: int = 0) -> bool:
        """Whether one column repeats another. With fewer than `words` words, it may do so by chance."""
        text, other = str(self.record.filled[name]), self._text(whole)
        return text == other or (len(text.split()) >= words and _holds(other, text))

    def _text(self, name: str) -> str:
        value = self.record.filled[name]
        try:
            return "\n\n".join(text_of(one, name) for one in (value if isinstance(value, list) else [value]))
        except UsageError as error:
            raise UsageError(error.what, error.hint or f"Make it text. {ignore_hint(name)}") from None

    def refuse_lost(self, said: list[Turn]) -> None:
        """A chat has no place for these columns, and its answers may rest on them."""
        record, whole = self.record, "\n".join(map(text_in, said))
        if self.kind == "grpo" or "context" in record.columns.named:
            return
        for name in ("context", "contexts", "documents", "passages", "history"):
            if any(str(item).strip() not in whole for item in _leaves(listed(record.filled.get(name)))):
                hint = f"Put it in a turn, or set `dataset_columns: {{context: {name}}}`. {ignore_hint(name)}"
                raise UsageError(f"`{name}` holds text that is not in the row's turns", hint)


def _said(turn: Turn) -> tuple[str, str]:
    return turn["role"], text_in(turn).strip()


def _words(text: str) -> str:
    """Without the case, spacing and punctuation that formatting a row may change."""
    return " ".join(["", *(re.findall(r"[a-z0-9]+|[^\W_]", text.lower()) or [text]), ""])


def _holds(whole: str, part: str) -> bool:
    return _words(part) in _words(whole)


def _ends_with(whole: str, part: str) -> bool:
    return _words(_END_TOKENS.sub("", whole)).endswith(_words(part))


def _leaves(value: object) -> list[object]:
    items = list(value.values()) if isinstance(value, dict) else value
    return [leaf for item in items for leaf in _leaves(item)] if isinstance(items, list) else [value]
