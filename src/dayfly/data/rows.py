"""Training rows, and how each kind of recipe makes them from a dataset's records."""

import hashlib
import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

from dayfly.data import flags, image_parts, images, preferences, tools, turns
from dayfly.data.cells import TableRow, columns_line, ignore_hint, listed, number_of, parsed, text_of
from dayfly.data.columns import PARTS, Columns, Named, Record
from dayfly.data.conversations import Conversation
from dayfly.data.images import Image
from dayfly.data.omissions import LeftOutError, Omissions, count
from dayfly.data.turns import Turn, TurnReader, text_in
from dayfly.errors import UsageError

_NOT_LEARNT = "no answer in them is to be learnt"
_SOUND = re.compile(r"(audio|video|speech)s?(_(path|file|filepath|url)s?)?")
_IMAGE_FILE = re.compile(r".*\.(png|jpe?g|webp|gif|bmp|tiff?)", re.IGNORECASE)
_SOUND_FILE = re.compile(r".*\.(wav|mp3|flac|ogg|m4a|mp4|webm|mov|avi|mkv)", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """A conversation so far, and the answer to learn. Plain text is an answer with no conversation.

    A turn has `role` and `content`, and may have `tool_calls`, `reasoning_content`, `name`, `tool_call_id`.
    An assistant's turn with `weight: 0` is context, and is not learnt. `content` is text, unless the turn
    shows images: then it is a list of `{"type": "image"}` and `{"type": "text", "text": ...}`.
    """

    messages: tuple[Turn, ...]
    answer: str
    tools: tuple[dict[str, Any], ...] = ()
    calls: tuple[dict[str, Any], ...] = ()  # the tool calls that are part of the answer
    columns: dict[str, Any] = field(default_factory=dict)  # of a prompt row, for reward functions
    where: str = field(default="", compare=False)
    read: tuple[str, ...] = field(default=(), compare=False)  # the columns that it came from
    is_chat: bool = field(default=False, compare=False)  # a prompt row's prompt was given as turns
    reasoning: str = ""  # that comes before the answer
    images: tuple[Image, ...] = ()  # one for each image part of the turns, in their order
    rejected: "Row | None" = None  # of a preference row. In both, the prompt's own answers have `weight: 0`
    part_of: int | None = None  # the key of the long text that it was split from

    @property
    def conversation(self) -> list[Turn]:
        """All turns, with the answer as the last."""
        calls = {"tool_calls": list(self.calls)} if self.calls else {}
        reasoning = {"reasoning_content": self.reasoning} if self.reasoning else {}
        return [*self.messages, {"role": "assistant", "content": self.answer, **reasoning, **calls}]

    def key_for(self, kind: str) -> int:
        """Equal for rows that say the same, or that ask the same unless the recipe is `sft`.

        Checkpoints hold these, so it must not change.
        """
        turns = self.conversation if kind == "sft" else self.messages
        said = [[turn.get(name) for name in ("role", "content", "tool_calls")] for turn in turns]
        text = json.dumps([said, [image.key for image in self.images]], sort_keys=True, default=str)
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)

    @property
    def text(self) -> str | None:
        return None if self.messages else self.answer


class Shape:
    """Turns records into rows. For `grpo`, a row needs no answer, and keeps its other columns."""

    def __init__(self, columns: Named, kind: str = "sft") -> None:
        self.columns = Columns(columns, answer_first=kind == "grpo")
        self.kind, self.omitted = kind, Omissions()
        # Named in the recipe, and in no row so far.
        self.absent = {
            name for part, names in self.columns.named.items() if part != "ignore" for name in names
        }
        self._reader = TurnReader(self.columns.ignored_keys, self.omitted)

    def row(self, given: object, where: str) -> Row | None:
        """None for a row that is left out. `omitted` counts those, and all else that is not read."""
        try:
            record = Record.of(given, self.columns)
            self.absent -= record.cells.keys()
            if isinstance(given, TableRow):
                _parse_turns(record)
            make = {"sft": self._example, "dpo": self._pair, "grpo": self._prompt}[self.kind]
            row = make(record, Conversation(record, self._reader, self.kind), where)
            _refuse_unread(record, self.kind, is_text=not row.messages)
            if self.kind != "grpo":
                flags.refuse_unclear(record, row.answer, is_example=bool(row.messages and not row.rejected))
        except LeftOutError as reason:
            count(self.omitted.left_out, [f"rows left out because {reason}"])
            return None
        except UsageError as error:
            raise UsageError(error.what, error.hint or "Mend the row, or remove it.", where) from None
        except RecursionError:
            raise UsageError("a value is nested too deeply", "Mend the row, or remove it.", where) from None
        if self.kind != "grpo":
            count(self.omitted.columns, record.unread)
        return replace(row, read=tuple(record.read))

    def _example(self, record: Record, conversation: Conversation, where: str) -> Row:
        has_prompt = any(map(record.first, ("messages", "prompt", "completion")))
        flags.check_row(record, is_example=has_prompt)
        if not has_prompt and (name := record.first("text")):
            shown = record.first("images")
            if shown and ("images" in self.columns.named or not _is_link(record.filled[shown])):
                hint = f"Give each image a `prompt` and a `completion`. {ignore_hint(shown)}"
                raise UsageError(f"plain text cannot show `{shown}`", hint)
            return Row((), text_of(record.take(name), name), where=where)
        said = conversation.asked()
        is_chat = any(name in record.read for name in self.columns.parts["messages"])
        if not (is_chat and said[-1]["role"] == "assistant") or "completion" in self.columns.named:
            said = self._answered(record, conversation, said, is_chat)
        said = image_parts.placed(conversation.with_system(said), self._images(record))
        if said[-1]["role"] == "assistant":
            said[-1] = conversation.with_reasoning(said[-1])
        said = self._trimmed(said)
        self._count("answers marked as context, and not learnt", sum("weight" in turn for turn in said))
        return self._made(said, self._tools(record, said), where)

    def _answered(
        self, record: Record, conversation: Conversation, said: list[Turn], is_chat: bool
    ) -> list[Turn]:
        name, calls, chosen = record.first("completion"), record.first("tool_calls"), record.first("chosen")
        if not name and chosen and record.first("rejected"):
            only = f"To learn only the chosen answers, set `dataset_columns: {{completion: {chosen}}}`."
            what = "the row has a chosen and a rejected answer, which is data for `dpo`"
            raise UsageError(what, f"Set `kind: dpo`. {only}")
        is_whole = name and (turns.are_turns(record.filled[name]) or name in PARTS["chosen"])
        if not (said or is_whole or set(record.cells) == {record.first("system"), name}):
            raise record.lacking("prompt", "messages", "text")
        answer = None
        if index := record.first("answer_index"):
            answer = conversation.choices.letter(record.take(index), index)
        elif name:
            if "completion" not in self.columns.named:
                conversation.choices.refuse_index(record.filled[name], name)
            (said,) = conversation.answered(said, name)
        elif isinstance(spans := parsed(record.filled.get("answers")), dict) and listed(spans.get("text")):
            record.take("answers")  # SQuAD's, of which any is right
            answer, *others = dict.fromkeys(text_of(one, "answers") for one in listed(spans["text"]))
            self._count("texts in `answers` left out after the first", len(others))
        elif not (is_chat or calls):
            raise record.lacking("completion")
        if answer is not None:
            said = [*said, {"role": "assistant", "content": answer}]
        if calls and listed(record.filled[calls]) and "tool_calls" not in said[-1]:
            last = said.pop() if said[-1]["role"] == "assistant" else {"role": "assistant"}
            said += self._reader.turn(last | {"tool_calls": record.take(calls)})
        return said

    def _pair(self, record: Record, conversation: Conversation, where: str) -> Row:
        flags.check_row(record, is_example=False)
        both, shown = self._both(record, conversation), self._images(record)
        both = [image_parts.placed(conversation.with_system(side), shown) for side in both]
        if any("weight" in side[-1] for side in both):
            raise LeftOutError(_NOT_LEARNT)
        described = self._tools(record, both[0])
        both = [self._trimmed(side) for side in preferences.sides(*both)]
        chosen, rejected = (self._made(side, described, where) for side in both)
        return replace(chosen, rejected=rejected)

    def _both(self, record: Record, conversation: Conversation) -> list[list[Turn]]:
        """The chosen and the rejected conversation."""
        chosen, rejected = record.first("chosen") or record.first("completion"), record.first("rejected")
        if not rejected and record.cells.keys().isdisjoint(PARTS["chosen"] + PARTS["rejected"]):
            named = "Or name the two columns: `dataset_columns: {chosen: NAME, rejected: NAME}`."
            raise UsageError(record.lacking("chosen").what, f"For one answer, set `kind: sft`. {named}")
        if not rejected:
            raise record.lacking("rejected")
        asked = conversation.asked()
        if not chosen:  # it may be the end of `messages`
            if not (asked and asked[-1]["role"] == "assistant"):
                raise record.lacking("chosen")
            return [asked, *conversation.answered(asked[:-1], rejected)]
        both = conversation.answered(asked, chosen, rejected)
        if asked:
            return both
        if any(len(side) > 1 for side in both) or turns.are_turns(record.filled[chosen]):
            conversation.refuse_lost(both[0])
            return both
        return self._split(record, [text_in(side[0]) for side in both])

    def _split(self, record: Record, texts: list[str]) -> list[list[Turn]]:
        """Two whole texts start with their prompt, unless another column may hold it."""
        if not record.cells.keys().isdisjoint(self.columns.parts["prompt"]):
            raise record.lacking("prompt")
        later = {*record.read, *record.all("system"), *record.all("images"), *record.all("tools")}
        if others := [
            name for name, one in record.filled.items() if name not in later and number_of(one) is None
        ]:
            hint = (
                f"Name the column that holds it, as in {columns_line('prompt', others[0])}. If both texts "
                f"start with it, set {columns_line('ignore', '[' + ', '.join(others) + ']')}."
            )
            raise UsageError("the row has no `prompt`", hint)
        prompt = preferences.shared_text(*texts)
        self._count("rows with no `prompt`, whose prompt is the words that both texts start with", 1)
        asked = {"role": "user", "content": prompt}
        return [[asked, {"role": "assistant", "content": text[len(prompt) :].lstrip()}] for text in texts]

    def _prompt(self, record: Record, conversation: Conversation, where: str) -> Row:
        said = conversation.asked()
        if not said:
            if not (name := record.first("text")):
                raise record.lacking("prompt", "messages", "text")
            said = [{"role": "user", "content": text_of(record.take(name), name)}]
        source = next(iter(record.read))
        is_chat = turns.are_turns(record.filled[source])
        said = conversation.with_system(said)
        if self._images(record) or any(isinstance(turn["content"], list) for turn in said):
            hint = f"Use `kind: sft` or `kind: dpo`. {ignore_hint(next(reversed(record.read)))}"
            raise UsageError("`grpo` does not take images", hint)
        if said[-1]["role"] != "assistant":
            said.append({"role": "assistant", "content": ""})
        row = self._made(said, self._tools(record, said), where)
        if index := record.first("answer_index"):
            row = replace(row, answer=conversation.choices.letter(record.take(index), index))
        elif (not row.answer or "completion" in self.columns.named) and (name := record.first("completion")):
            answer = record.take(name)
            row = replace(row, answer=str(answer) if isinstance(answer, str | int | float) else "")
        others = {name: value for name, value in record.cells.items() if name != source}
        return replace(row, columns=others, is_chat=is_chat)

    def _trimmed(self, said: list[Turn]) -> list[Turn]:
        """Up to the last answer that is learnt."""
        answers = [number for number, turn in enumerate(said) if turn["role"] == "assistant"]
        learnt = [number for number in answers if "weight" not in said[number]]
        if not answers:
            hint = f"Add a turn of the assistant's, or set {columns_line('completion', 'NAME')}."
            raise UsageError("the row does not end with an answer to learn", hint)
        if not learnt:
            raise LeftOutError(_NOT_LEARNT)
        for number in learnt:
            if not (said[number]["content"].strip() or "tool_calls" in said[number]):
                raise UsageError(f"turn {number + 1} is an answer with nothing to learn")
        self._count("turns left out after the last answer to learn", len(said) - learnt[-1] - 1)
        return said[: learnt[-1] + 1]

    def _made(self, said: list[Turn], described: tuple[dict[str, Any], ...], where: str) -> Row:
        (*before, last), shown = image_parts.separated(said)
        if all(turn["role"] == "assistant" for turn in before):
            raise UsageError("the row has no prompt before its answer")
        count(self.omitted.turn_keys, last.keys() & {"name", "tool_call_id"})
        row = Row(tuple(before), last["content"], described, tuple(last.get("tool_calls", ())), where=where)
        return replace(row, reasoning=last.get("reasoning_content", ""), images=shown)

    def _count(self, what: str, number: int) -> None:
        count(self.omitted.left_out, [what] * number)

    def _images(self, record: Record) -> list[Image] | None:
        """None if the recipe ignores them."""
        names = record.all("images")
        if "images" not in self.columns.named:
            # `file_name` is from the hub's layout for a folder of images.
            is_shown = _IMAGE_FILE.fullmatch(str(record.filled.get("file_name")))
            names = names[:1] or (["file_name"] if is_shown else [])
        if not names and not {"images", "image"}.isdisjoint(self.columns.ignored):
            return None
        return [images.of(one, name) for name in names for one in listed(record.take(name))]

    def _tools(self, record: Record, said: list[Turn]) -> tuple[dict[str, Any], ...]:
        found = {name: tools.described(record.filled[name], name) for name in record.all("tools")}
        described = tuple(tool for one in found.values() for tool in one)
        # Hermes lists them in its system turn too, and the template would list them again.
        system = text_in(said[0]) if described and said[0]["role"] == "system" else ""
        if "<tools>" in system and all(tools.name_of(tool) in system for tool in described):
            return ()
        record.read |= dict.fromkeys(found)
        return described


def _parse_turns(record: Record) -> None:
    """An instruction may be about a chat, so its input and output stay text."""
    pair = () if "instruction" in record.all("prompt") else ("prompt", "completion")
    for name in map(record.first, (*pair, "chosen", "rejected")):
        if isinstance(text := record.filled.get(name), str):
            record.filled[name] = turns.in_cell(text, name)


def _is_link(value: object) -> bool:
    return all(str(item).startswith(("http://", "https://")) for item in listed(value))


def _refuse_unread(record: Record, kind: str, is_text: bool) -> None:
    """The answer may rest on these columns."""
    for name, value in record.filled.items():
        if name in record.read or (is_text and _is_link(value)):  # a link says where a text came from
            continue
        item = value[0] if isinstance(value, list) else value
        is_file = isinstance(item, dict) and item.keys() == {"bytes", "path"}  # as the hub stores one
        file = item["path"] if is_file else item if name == "file_name" else None
        is_prose = isinstance(value, str) and (name == "speech" or " " in value) and parsed(value) is value
        if _SOUND.fullmatch(name) and is_prose:
            file = value
        if (_SOUND.fullmatch(name) and listed(value) and not is_prose) or _SOUND_FILE.fullmatch(str(file)):
            raise UsageError(f"`{name}` holds audio or video", f"{turns.NO_SOUND} {ignore_hint(name)}")
        if kind != "grpo" and is_file:
            hint = f"If it is an image, set `dataset_columns: {{images: {name}}}`. {ignore_hint(name)}"
            raise UsageError(f"`{name}` holds a file", hint)
        if name == "chat_template_kwargs" and listed(value):
            raise UsageError(f"`{name}` is not passed to the chat template", ignore_hint(name))
