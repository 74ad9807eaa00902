"""Every chat template that TRL ships, with every kind of row."""

import collections
import functools
import importlib.util
import re
from dataclasses import replace
from pathlib import Path

import pytest

from dayfly.data import chat_notes, chat_template
from dayfly.data.chat_model import ChatModel
from dayfly.data.images import Image
from dayfly.data.rows import Row
from dayfly.data.transcripts import Writer
from dayfly.errors import UsageError

FOLDER = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
# What the models' generation configs list.
STOPS = [
    *("</s>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<turn|>", "<|END_OF_TURN_TOKEN|>"),
    *("<｜end▁of▁sentence｜>", "<|return|>", "<|call|>", "<end_of_utterance>", "</assistant>", "<|eot|>"),
    "<|content_model_end_sampling|>",
]
OWN_STOPS = {"glm": ["<|user|>", "<|observation|>"], "phi": ["<|end|>"], "gemma": ["<|tool_response>"]}
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}}
TOOLS = tuple(
    {"type": "function", "function": {"name": name, "description": "Looks it up", "parameters": PARAMETERS}}
    for name in ("get_rain", "never_called")
)


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def call(city, number=1):
    return {
        "id": f"c{number}",
        "type": "function",
        "function": {"name": "get_rain", "arguments": {"city": city}},
    }


def row(*turns, **more):
    last = turns[-1]
    calls, reasoning = tuple(last.get("tool_calls", ())), last.get("reasoning_content", "")
    return Row(turns[:-1], last["content"], calls=calls, reasoning=reasoning, where="rows.jsonl:7", **more)


user, system, answer = (functools.partial(turn, role) for role in ("user", "system", "assistant"))
RESULT = turn("tool", "Seen-9", tool_call_id="c1", name="get_rain")
PICTURE = user([{"type": "image"}, {"type": "text", "text": "Seen-1"}])
# `Learnt-N` must be learnt once, and `Seen-N` must be in the text and never be learnt. Then the least
# number of templates that must learn such a row: the others lack a place for some part of it.
KINDS = {
    "pair": (row(user("Seen-1"), answer("Learnt-1")), 202),
    "spaces": (row(user(" Seen-1\n"), answer("\n Learnt-1 \n")), 202),
    "system": (row(system("Seen-0"), user("Seen-1"), answer("Learnt-1")), 198),
    "system only": (row(system("Seen-0"), answer("Learnt-1")), 180),
    "greeting": (row(answer("Seen-0"), user("Seen-1"), answer("Learnt-1")), 186),
    "system and greeting": (row(system("Seen-0"), answer("Seen-1"), user("Seen-2"), answer("Learnt-1")), 190),
    "turns": (row(user("Seen-1"), answer("Learnt-1"), user("Seen-2"), answer("Learnt-2")), 202),
    "weight": (row(user("Seen-1"), answer("Seen-2", weight=0), user("Seen-3"), answer("Learnt-1")), 202),
    "reasoning": (row(user("Seen-1"), answer("Learnt-2", reasoning_content="Learnt-1")), 202),
    "inline": (row(user("Seen-1"), answer("<think>\nLearnt-1\n</think>\n\nLearnt-2")), 202),
    "reasoning turns": (
        row(
            user("Seen-1"),
            answer("Learnt-2", reasoning_content="Learnt-1"),
            user("Seen-2"),
            answer("<think>Learnt-3</think>Learnt-4"),
        ),
        202,
    ),
    "call": (row(user("Seen-1"), answer("", tool_calls=[call('Learnt-1 "é"\n.')]), tools=TOOLS), 131),
    "calls": (
        row(user("Seen-1"), answer("Learnt-1", tool_calls=[call("Learnt-2"), call("Learnt-3", 2)])),
        131,
    ),
    "result": (
        row(
            user("Seen-1"), answer("", tool_calls=[call("Learnt-1")]), RESULT, answer("Learnt-2"), tools=TOOLS
        ),
        131,
    ),
    "reasoned call": (
        row(
            user("Seen-1"),
            answer("", tool_calls=[call("Learnt-2")], reasoning_content="Learnt-1"),
            RESULT,
            answer("Learnt-4", reasoning_content="Learnt-3"),
            tools=TOOLS,
        ),
        113,
    ),
    "remark": (
        row(user("Seen-1"), answer("Learnt-1", tool_calls=[call("Learnt-2")]), RESULT, answer("Learnt-3")),
        133,
    ),
    "image": (row(PICTURE, answer("Learnt-1"), images=(Image("a.png"),)), 87),
}


def stops_of(name):
    return STOPS + [stop for family, own in OWN_STOPS.items() if family in name for stop in own]


def writer(name, stops=None, special=()):
    source = (FOLDER / f"{name}.jinja").read_text()
    return Writer(ChatModel({"default": source}, TOKENS, stops or stops_of(name), special))


def transcribed(own, given):
    (side,) = own.sides(given)
    return side


def learnt(transcripts):
    return [one.text[start:end] for one in transcripts for start, end in one.learnt]


def faults(given, transcripts, stops):
    said, parts = repr(given.conversation), learnt(transcripts)
    whole, last = "".join(parts), transcripts[-1].text
    found = re.findall(r"(?:Learnt|Seen)-\d", whole)
    if sorted(found) != sorted(re.findall(r"Learnt-\d", said)):
        yield "not each answer once, and nothing else"
    if "reasoning_content" in said and found != sorted(found):
        yield "reasoning does not come first"
    if any(seen not in last for seen in re.findall(r"Seen-\d", said)) or (
        given.tools and "never_called" not in last
    ):
        yield "a part of the prompt is lost"
    if "tool_calls" in said and "get_rain" not in whole:
        yield "a call has no name"
    if given.images and not re.search(r"image|img|IMG|patch", last):
        yield "no placeholder"
    if re.search(r"dayfly|'type'|\{'city|\\\"city|None|<s><s>", last):
        yield "something is printed that should not be"
    for one in transcripts:
        for start, end in one.learnt:
            part = one.text[start:end]
            if not part.rstrip().endswith(tuple(stops)) or sum(map(part.count, stops)) != 1:
                yield "not one stop, at the end"
            own = re.split(r"Seen-\d", one.text[:start])[-1].rpartition("Learnt-")[2] + part
            if re.findall("</?think>", own) not in ([], ["</think>"], ["<think>", "</think>"]):
                yield "the tags do not pair"


def framings(given, transcripts):
    """For each answer that calls no tool: whether it has reasoning, and what is learnt."""
    answers = [one for one in given.conversation if one["role"] == "assistant" and "Learnt" in repr(one)]
    for one, part in zip(answers, learnt(transcripts), strict=True):
        if "tool_calls" not in one:
            has_reasoning = "reasoning_content" in one or "<think>" in one["content"]
            yield has_reasoning, part


def framing(part):
    """Without what a prompt may hold instead: an empty pair of tags, an opening tag, or Gemma's header."""
    text = re.sub(r"Learnt-\d", "*", "".join(part.split())).rpartition("*")[0]
    return re.sub(r"^(<\|turn>model)?(<think></think>|</?think>|<\|channel>thought)?", "", text)


@pytest.mark.slow
def test_each_of_trls_templates_learns_a_row_exactly_or_refuses_it():
    counts, wrong, names = collections.Counter(), [], sorted(file.stem for file in FOLDER.glob("*.jinja"))
    for name in names:
        own = writer(name)
        simple = [framing(*learnt(transcribed(own, KINDS[kind][0]))) for kind in ("pair", "reasoning")]
        for kind, (given, _) in KINDS.items():
            try:
                transcripts = transcribed(own, given)
            except UsageError as error:
                assert error.where == "rows.jsonl:7" and error.hint
                continue
            counts[kind] += 1
            wrong += [
                (name, kind, fault, learnt(transcripts))
                for fault in faults(given, transcripts, stops_of(name))
            ]
            wrong += [
                (name, kind, "not framed as in a simple chat", part, simple[has_reasoning])
                for has_reasoning, part in framings(given, transcripts)
                if framing(part) != simple[has_reasoning]
            ]
    assert not wrong
    assert {kind: counts[kind] for kind, (_, least) in KINDS.items() if counts[kind] < least} == {}


@pytest.mark.slow
def test_templates_run_as_in_transformers_and_an_answer_follows_the_prompt_of_inference():
    from transformers.utils.chat_template_utils import render_jinja_template

    def theirs(source, turns, tools, asking):
        options = {"tools": list(tools) or None, "chat_template": source, "add_generation_prompt": asking}
        return render_jinja_template([turns], **options, **TOKENS)[0][0]

    compared = 0
    # The others differ from these in a tag, which the last has too.
    for file in (
        *(one for one in FOLDER.glob("*.jinja") if "_training" not in one.name),
        FOLDER / "qwen3_training.jinja",
    ):
        own, source = writer(file.stem), file.read_text()
        for given, _ in KINDS["turns"], KINDS["result"]:
            turns = given.conversation
            if own.model.needs_parts:
                turns = [one | {"content": [{"type": "text", "text": one["content"]}]} for one in turns]
            try:
                transcripts = transcribed(own, given)
            except UsageError:
                continue
            whole = chat_template.render(source, turns, given.tools, False, TOKENS)
            assert undated(whole) == undated(theirs(source, turns, given.tools, False)), file.name
            before = [undated(one.text[:start]) for one in transcripts for start, _ in one.learnt]
            assert before == [undated(theirs(source, turns[:n], given.tools, True)) for n in (1, 3)], (
                file.name
            )
            compared += 1
    assert compared >= 180


@pytest.mark.slow
def test_no_template_nests_a_formatted_prompt_or_gives_the_sides_of_a_pair_different_prompts():
    reasoned, plain = KINDS["reasoning"][0], KINDS["pair"][0]
    for name in (file.stem for file in FOLDER.glob("*.jinja") if "_training" not in file.name):
        own = writer(name)
        sides = own.sides(replace(plain, rejected=reasoned))
        assert len({one.text[: one.learnt[0][0]] for (one,) in sides}) == 1, name
        asked = own.prompt(plain)
        given = row(user(asked), answer("Learnt-1"))
        assert (own.prompt(given), own.sides(given)) == (asked, own.sides(plain)), name
        with pytest.raises(UsageError, match="rows.jsonl:7: the prompt is already formatted"):
            own.sides(row(system("a"), *given.conversation))


def undated(text):
    """The day may change while the test runs."""
    return re.sub(r"\d{4}-\d\d-\d\d|\d\d \w{3} \d{4}|\w+day, \w+ \d+, \d{4}", "", text)


@pytest.mark.parametrize(
    ("name", "kind", "expected"),
    [
        ("glm4moe", "turns", [[f"\n<think></think>\nLearnt-{number}<|user|>" for number in (1, 2)]]),
        ("qwen3", "turns", [["Learnt-1<|im_end|>\n", "<think>\n\n</think>\n\nLearnt-2<|im_end|>\n"]]),
        (
            "qwen3",
            "reasoning turns",
            [[f"<think>\nLearnt-{n}\n</think>\n\nLearnt-{n + 1}<|im_end|>\n"] for n in (1, 3)],
        ),
        ("deepseek_r1_distill", "inline", [["Learnt-1\n</think>\n\nLearnt-2<｜end▁of▁sentence｜>"]]),
        ("deepseek_r1_distill", "pair", [["\n</think>\n\nLearnt-1<｜end▁of▁sentence｜>"]]),
        ("gptoss", "turns", [[f"<|channel|>final<|message|>Learnt-{n}<|return|>"] for n in (1, 2)]),
        ("mistral_medium_3_5", "inline", [["[THINK]Learnt-1[/THINK]Learnt-2</s>"]]),
    ],
)
def test_answers_are_learnt_as_the_model_writes_them(name, kind, expected):
    assert [learnt([one]) for one in transcribed(writer(name), KINDS[kind][0])] == expected


def test_a_call_ends_with_the_token_that_hands_over_to_the_tool():
    assert learnt(transcribed(writer("glm4moe"), KINDS["call"][0]))[0].endswith("</tool_call><|observation|>")


@pytest.mark.parametrize("name", ["qwen2_5", "gptoss", "gemma4"])
def test_tools_need_not_be_wrapped_as_the_template_wants_them(name):
    given = replace(KINDS["call"][0], tools=tuple(tool["function"] for tool in TOOLS))
    assert not list(faults(given, transcribed(writer(name), given), stops_of(name)))


@pytest.mark.parametrize("name", ["qwen3", "deepseek_r1_distill"])
def test_reasoning_that_never_ends_does_not_open_a_second_tag(name):
    with pytest.raises(UsageError, match="turn 2 opens one more"):
        transcribed(writer(name), row(user("a"), answer("<think>It was cut")))


def test_reasoning_turns_on_the_templates_switch_only_if_it_needs_that():
    own = writer("qwen3_5_nothink")
    assert learnt(transcribed(own, KINDS["pair"][0])) == ["Learnt-1<|im_end|>\n"] and not own.notes
    (one,) = transcribed(own, KINDS["reasoning"][0])
    assert one.text.endswith("assistant\n<think>\nLearnt-1\n</think>\n\nLearnt-2<|im_end|>\n")
    assert list(own.notes) == [chat_notes.THINKING]


def written(source, *turns):
    return transcribed(Writer(ChatModel({"default": source}, TOKENS, ["</s>"])), row(*turns))


def each(content):
    return (
        "{% for m in messages %}<{{ m.role }}>"
        + content
        + "</s>{% endfor %}{{ '<assistant>' if add_generation_prompt }}"
    )


@pytest.mark.parametrize(
    ("content", "turns", "says"),
    [
        (
            "{{ m.content if m.role == 'user' else 'No 2' }}",
            [user("2"), answer("2")],
            "leaves out the answer",
        ),
        ("{{ m.content if m.role != 'system' }}", [system("a"), user("a"), answer("b")], "the system prompt"),
        ("{{ m.content * 2 }}", [user("a"), answer("b")], "answer of turn 2 twice"),
        ("{{ m.content[:30] }}", [user("a"), answer("long " * 7)], "answer of turn 2, or a part"),
        ("{{ m.content }}", [user("a"), answer("", tool_calls=[call("b")])], "leaves out the tool call"),
        ("{{ raise_exception('no such role') }}", [user("a"), answer("b")], "refuses the row: no such role"),
        ("{{ m.content }}{{ 1 / 0 }}", [user("a"), answer("b")], "refuses the row: division"),
        ("{{ m.content }}{{ m.__class__.__mro__ }}", [user("a"), answer("b")], "unsafe"),
        ("{{ m.content }}{% set n = namespace(_a=1) %}", [user("a"), answer("b")], "cannot hold"),
    ],
)
def test_a_row_that_loses_something_is_refused_with_its_place_and_the_reason(content, turns, says):
    with pytest.raises(UsageError, match=f"rows.jsonl:7: the model's chat template .*{says}.*\n.+"):
        written(each(content), *turns)


def test_arguments_are_json_text_for_a_template_that_prints_them():
    source = each(
        "{{ m.content }}{% for c in m.tool_calls %}"
        "{{ c.function.name }}{{ c.function.arguments }}{% endfor %}"
    )
    made = written(source, user("a"), answer("", tool_calls=[call("Zürich")]))
    assert learnt(made) == ['get_rain{"city": "Zürich"}</s>']


@pytest.mark.parametrize(
    ("turns", "text", "expected"),
    [
        ([user("Say 2"), answer("2")], "<user>Say 2</s><assistant>2</s>", "2</s>"),
        ([user("a"), answer("2</s>")], "<user>a</s><assistant>2</s>", "2</s>"),
        ([user("a"), answer("<s>x</s> is")], "<user>a</s><assistant><s>x</s> is</s>", "<s>x</s> is</s>"),
        ([user("<user>a</s><assistant>"), answer("2")], "<user>a</s><assistant>2</s>", "2</s>"),
        (
            [user("a"), answer("<think>r</think>2", reasoning_content="r")],
            "<user>a</s><assistant><think>r</think>2</s>",
            "<think>r</think>2</s>",
        ),
        (
            [user("a"), answer("<think>r</think>1", weight=0), user("b"), answer("2")],
            "<user>a</s><assistant><think>r</think>1</s><user>b</s><assistant>2</s>",
            "2</s>",
        ),
    ],
)
def test_what_a_row_has_already_is_neither_repeated_nor_lost(turns, text, expected):
    made = written(each("{{ m.content }}"), *turns)
    assert (made[0].text, learnt(made)) == (text, [expected])


CHATML = "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n"
EMPTY = "<think>\n\n</think>\n\n"


@pytest.mark.parametrize(
    ("name", "prompt", "said", "expected"),
    [
        ("qwen3_5_nothink", CHATML, "R", EMPTY + "R<|im_end|>\n"),
        ("qwen3_thinking_2507", CHATML, "<think>x</think>R", "<think>\nx\n</think>\n\nR<|im_end|>\n"),
        ("qwen3", CHATML + EMPTY, "R<|im_end|>", "R<|im_end|>\n"),
        ("qwen3", CHATML + "<think>\n", "x\n</think>\n\nR", "x\n</think>\n\nR<|im_end|>\n"),
        (
            "deepseek_r1_distill",
            "<s><｜User｜>Q<｜Assistant｜>",
            "<think>x</think>R",
            "<think>\nx</think>R<｜end▁of▁sentence｜>",
        ),
    ],
)
def test_an_answer_starts_where_a_formatted_prompt_stops(name, prompt, said, expected):
    given = row(user(prompt), answer(said))
    (one,) = transcribed(writer(name), given)
    assert (one.text, learnt([one]), writer(name).prompt(given)) == (prompt + expected, [expected], prompt)


@pytest.mark.parametrize(
    ("prompt", "said"),
    [
        ("<|im_start|>user\nQ", "R"),
        (CHATML + EMPTY, "<think>x</think>R"),
        (CHATML + EMPTY + "So", "So it is"),
    ],
)
def test_a_formatted_prompt_that_the_answer_cannot_follow_is_refused(prompt, said):
    with pytest.raises(UsageError, match="already formatted, and .*\nRemove"):
        transcribed(writer("qwen3"), row(user(prompt), answer(said)))


def test_a_formatted_prompt_that_asks_for_no_answer_is_refused_and_one_that_starts_it_is_kept():
    own = writer("qwen2_5")
    assert own.prompt(row(user(CHATML + "Let me see. "), answer(""))) == CHATML + "Let me see. "
    with pytest.raises(UsageError, match="already formatted, and does not ask"):
        own.prompt(row(user("<|im_start|>user\nQ"), answer("")))


@pytest.mark.parametrize("prompt", ["What is <|im_start|>user for?", "<s> is which tag?", "<b>Hi</b>"])
def test_a_prompt_that_only_has_tags_is_formatted(prompt):
    assert f"user\n{prompt}<|im_end|>" in writer("qwen3").prompt(row(user(prompt), answer("R")))


@pytest.mark.parametrize(
    "said", ['Split at "</think>" and keep the rest.', "So:\n```\n</think>\n```\nends it."]
)
def test_an_answer_that_mentions_the_closing_tag_is_kept_whole_or_refused(said):
    given = row(user("Q"), answer(said))
    assert learnt(transcribed(writer("gptoss"), given)) == [f"<|channel|>final<|message|>{said}<|return|>"]
    for name in "qwen3", "deepseek_r1_distill", "olmo3_think":
        with pytest.raises(UsageError, match="turn 2"):
            transcribed(writer(name), given)


def test_a_space_before_the_answer_is_learnt_if_the_template_moves_the_system_prompt():
    source = (
        "{% for m in messages[1:] %}{% if m.role == 'user' %}"
        "[Q]{{ messages[0].content if loop.last }}{{ m.content }}[A]"
        "{% else %} {{ m.content }}</s>{% endif %}{% endfor %}"
    )
    (one,) = written(source, system("s"), user("q"), answer("R"))
    assert (one.text, learnt([one])) == ("[Q]sq[A] R</s>", [" R</s>"])


REMARKED = answer("e", weight=0, tool_calls=[call("Oslo")])


@pytest.mark.parametrize(
    ("name", "turns", "notes"),
    [
        ("qwen3", [user("e", name="e")], [chat_notes.NAME]),
        ("qwen3", [answer("e"), user("e")], [chat_notes.GREETING]),
        ("qwen3", [system("e"), answer("e"), user("e")], [chat_notes.GREETING]),
        ("qwen3", [answer("e", weight=0), user("e")], []),
        ("qwen3", [system("e")], []),
        (
            "qwen3",
            [user("e"), answer("e", weight=0, reasoning_content="e"), user("e")],
            [chat_notes.REASONING],
        ),
        ("qwen3", [user("e"), answer("<think>e</think>e", weight=0), user("e")], [chat_notes.REASONING]),
        ("qwen2_5", [user("e"), answer("<think>e</think>e", weight=0), user("e")], []),
        ("qwen3", [user("e"), REMARKED | {"reasoning_content": "e"}, RESULT], []),
        ("gptoss", [user("e"), REMARKED, RESULT, answer("e"), user("e")], [chat_notes.REMARK]),
    ],
)
def test_what_a_template_leaves_out_or_is_not_learnt_is_noted(name, turns, notes):
    own = writer(name)
    own.sides(row(*turns, answer("R")))
    assert list(own.notes) == notes


def test_a_name_that_the_template_writes_is_not_noted():
    own = Writer(ChatModel({"default": each("{{ m.name }}{{ m.content }}")}, TOKENS, ["</s>"]))
    assert "bob" in own.prompt(row(user("a", name="bob"), answer("b"))) and not own.notes
