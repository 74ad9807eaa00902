"""What the user is told of how a chat template writes rows that it does not refuse."""

from collections.abc import Iterator, Sequence
from typing import Any

from dayfly.data.chat_forms import END_THINK, THINK, Form, texts
from dayfly.data.chat_model import ChatModel
from dayfly.data.turns import Turn, with_text

THINKING = (
    "the chat template has a place for reasoning only with `enable_thinking=True` "
    "(for some, `thinking=True`), so rows with reasoning are written that way. "
    "Pass it when you use the tuned model"
)
GREETING = (
    "an opening greeting, which is an answer before the user's first turn, is context and is not learnt"
)
NAME = "the chat template leaves out the `name` of a turn"
REASONING = "the chat template leaves out the reasoning of an answer that is only context"
REMARK = "the chat template leaves out the text beside a tool call that is only context"


def of(model: ChatModel, prompt: Sequence[Turn], tools: Sequence[Any], form: Form) -> Iterator[str]:
    """Each part that may be left out becomes a word that occurs nowhere else, and is looked for."""
    if form.thinking:
        yield THINKING
    notes: dict[str, str] = {}

    def word(note: str) -> str:
        notes[made := f"dayfly{len(notes)}note"] = note
        return made

    called = [call["function"]["name"] for turn in prompt for call in turn.get("tool_calls", ())]
    marked = []
    for given in prompt:
        turn = dict(given)
        if turn.get("name") and not (turn["role"] == "tool" and turn["name"] in called):
            turn["name"] = word(NAME)
        if turn.get("weight") == 0:
            if turn.get("reasoning"):
                turn["reasoning"] = word(REASONING)
                turn["tagged"] = THINK + turn["reasoning"] + END_THINK
            elif END_THINK in turn["content"]:
                turn["content"] = turn["content"].replace(END_THINK, word(REASONING) + END_THINK, 1)
            if "tool_calls" in turn and texts(turn):
                turn = with_text(turn, after=word(REMARK))
        marked.append(turn)
    if notes:
        text = model.render(marked, tools, form, asking=True)
        yield from (note for one, note in notes.items() if one not in text)
