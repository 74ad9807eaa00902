"""What each public layout of a row means, and that nothing in a row is dropped without a word."""

import base64
import csv
import json
from pathlib import Path

import pytest

from dayfly.data import summary
from dayfly.data.cells import TableRow
from dayfly.data.dataset import Dataset
from dayfly.data.images import Image
from dayfly.data.rows import Row, Shape
from dayfly.errors import UsageError
from tests.data.test_rows import assistant, user

CASES = Path(__file__).parent / "cases"
SYSTEM, SHOWN = {"role": "system", "content": "s"}, {"type": "image"}
CALL = {"type": "function", "function": {"name": "f", "arguments": {"x": 1}}}
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
PAIR = {"prompt": "q", "completion": "a"}
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def read(record, kind="sft", **columns):
    shape = Shape(columns, kind)
    return shape.row(record, "d:1"), shape.omitted


def text(words):
    return {"type": "text", "text": words}


def chat(*turns, **columns):
    return {"messages": list(turns), **columns}


def context(words):
    return assistant(words) | {"weight": 0}


def test_the_files_that_were_once_misread():
    lines = {path.stem: path.read_text().splitlines() for path in CASES.iterdir()}
    found = {name: [row for line in lines[name] if (row := read(json.loads(line))[0])] for name in lines}
    assert [row.answer for row in found["label-false"]] == ["2", "6", "10"]
    assert found["train-false"][0].messages[1] == context("Ninety.")
    assert found["io-plus-question"][0].messages == (user("Answer briefly.\n\nWhat is twice 1?"),)
    assert found["reasoning"][0].reasoning == "Add 1 to itself."
    assert found["think-inline"][0].answer.startswith("<think>")
    assert found["typed-parts"][0] == Row((user("Double 1."),), "2")
    assert found["system-only"][0].answer == "Hello, visitor 1."
    assert found["images-column"][0].images == (Image("yard1.png"),)
    old, new = found["legacy-functions"][0], found["tool-calls"][0]
    assert (old.tools, old.messages[1]["tool_calls"][0]["function"]) == (new.tools, new.calls[0]["function"])


def test_all_that_is_not_read_is_listed():
    asked = user([text("q") | {"cache_control": {"type": "ephemeral"}}]) | {"at": 3, "weight": 0}
    answer = assistant("a") | {"name": "Al", "tool_calls": [CALL | {"index": 0}], "score": None}
    _, omitted = read(chat(asked, answer, id=7, answer="b", empty=""))
    assert omitted.notes() == [
        "columns that are not read: `id`, `answer`",
        "keys of turns that are not read: `at`, `tool_calls.index`, `name`",
        "keys of parts that are not read: `cache_control`",
    ]
    assert read(PAIR | {"id": 7}, "grpo")[1].notes() == []


@pytest.mark.parametrize(
    "flag",
    [
        *({"label": value} for value in (False, "False", " FALSE")),
        {"kto_tag": 0},
        {"weight": "0.0"},
        {"train": False},
    ],
    ids=str,
)
def test_a_row_that_is_marked_as_bad_is_left_out_and_counted(flag):
    for record in (PAIR, chat(user("q"), assistant("a"))):
        row, omitted = read(record | flag)
        ((reason, number),) = omitted.left_out.items()
        assert (row, number) == (None, 1) and f"`{next(iter(flag))}`" in reason


def test_a_class_is_not_taken_for_a_flag():
    assert read({"text": "t", "label": 0})[0] == Row((), "t")
    assert read({"text": "t", "label": 0}, prompt="text", completion="label")[0].answer == "0"
    assert read(PAIR | {"label": "sports", "loss": 0.7, "rating": 0})[0].answer == "a"
    assert read(PAIR | {"completion": "False", "verdict": False})[0].answer == "False"
    assert read(chat(user("q"), assistant("bad"), rating="bad"))[0].answer == "bad"
    assert read({"text": "t", "image_url": "https://a/b.png", "video_url": "https://a/b"})[0].text == "t"
    assert read(PAIR | {"label": 0}, label="label")[0] is None


@pytest.mark.parametrize(
    "flag",
    [{"weight": 0.0}, {"train": "false"}, {"training": False}, {"mask": True}, {"loss_mask": 0}],
    ids=str,
)
def test_a_row_ends_at_its_last_learnt_answer(flag):
    bad = assistant("bad") | flag
    row, omitted = read(chat(user("a"), bad, user("b"), assistant("good") | {"weight": 1}, user("c"), bad))
    assert row.conversation == [user("a"), context("bad"), user("b"), assistant("good")]
    assert (list(omitted.left_out.values()), omitted.turn_keys) == ([2, 1], {})
    assert read(chat(user("a"), bad))[0] is None


@pytest.mark.parametrize(
    ("record", "ignored", "says"),
    [
        (PAIR | {"label": 0}, "label", "or be a class"),
        (PAIR | {"completion": "False", "label": False}, "label", "or be a class"),
        (PAIR | {"label": "bad"}, "label", "or be a class"),
        (PAIR | {"approved": "no"}, "approved", "or be a class"),
        (PAIR | {"completion": "No", "is_correct": False}, "is_correct", "or be a class"),
        (PAIR | {"rating": "thumbs_down"}, "rating", "or be a class"),
        (PAIR | {"rejected": True}, "rejected", "or be a class"),
        (PAIR | {"sample_weight": 2}, "sample_weight", "not supported"),
        (PAIR | {"article": "A long one"}, "article", "is about"),
        (PAIR | {"text": "Fine"}, "text", "is about"),
        (PAIR | {"completion": "Yes", "choices": ["Yes", "Sure"]}, "choices", "a model's answers"),
        (PAIR | {"speech": "my talk.wav"}, "speech", "audio or video"),
        (PAIR | {"weight": 0.5}, "weight", "weight: 0.5"),
        (PAIR | {"history": "earlier"}, "history", "pairs"),
        (PAIR | {"tools": "[{broken"}, "tools", "list of tools"),
        (PAIR | {"audio": {"bytes": b"x", "path": None}}, "audio", "audio or video"),
        (PAIR | {"videos": ["a.mp4"]}, "videos", "audio or video"),
        (PAIR | {"scan": {"bytes": PNG, "path": None}}, "scan", "holds a file"),
        (PAIR | {"prompt": "<image>\nq"}, "images", "no image"),
        (PAIR | {"context": {"title": "t"}}, "context", "not text"),
        (PAIR | {"chat_template_kwargs": {"enable_thinking": False}}, "chat_template_kwargs", "template"),
        ({"text": "a cat", "image": "a.png"}, "image", "plain text"),
        (
            chat(user("q"), assistant("a"), documents=[{"text": "fact"}]),
            "documents",
            "not in the row's turns",
        ),
        (chat(user("q"), assistant("a") | {"weight": 2}), "turns.weight", "weight: 2"),
        (chat(user("q"), assistant("a") | {"mask": 1}), "turns.mask", "may mean"),
        (chat(user("q"), assistant("a") | {"train_detail": [{}]}), "turns.train_detail", "not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused_until_it_is_ignored(record, ignored, says):
    with pytest.raises(UsageError, match=f"d:1: .*{says}.*\n.*{{ignore: {ignored}}}"):
        read(record)
    assert read(record, ignore=["other", ignored])[0].answer


@pytest.mark.parametrize(
    ("record", "kind", "says"),
    [
        (chat(user([{"type": "input_audio"}]), assistant("a")), "sft", "audio or video"),
        (chat(user("q"), assistant([text("a") | {"train": False}])), "sft", "one part"),
        (chat(user("q"), assistant(""), user("q"), assistant("a")), "sft", "turn 2 .*nothing"),
        (chat(user("q"), assistant([SHOWN]), images=["a"]), "sft", "`image` is not supported"),
        (chat(user("<image><image>"), assistant("a"), images=["a"]), "sft", "2 to show, 1 given"),
        (chat(user([SHOWN]), assistant("a")), "sft", "1 to show, 0 given"),
        (PAIR | {"cot": "x", "thinking": "y."}, "sft", "{reasoning: thinking}"),
        ({"question": "q", "choices": ["x", "y"], "answer": 1}, "sft", "{answer_index: answer}"),
        ({"question": "q", "choices": "['x' 'y']", "answer": "A"}, "sft", "several texts"),
        ({"system": "s", "frage": "q", "answer": "a"}, "sft", "no `prompt`"),
        ({"prompt": "q", "chosen": "No", "rejected": "True"}, "sft", "kind: dpo"),
        ({"chosen": "q a", "rejected": "q b"}, "sft", "kind: dpo"),
        (chat(user("q"), chosen=assistant("a"), rejected=assistant("b")), "sft", "kind: dpo"),
        (PAIR | {"label": True}, "dpo", "kind: sft"),
        ({"prompt": "q", "chosen": "a", "rejected": ""}, "dpo", "`rejected` is empty"),
        ({"prompt": "", "chosen": "It is a", "rejected": "It is b"}, "dpo", "`prompt` is empty"),
        ({"chosen": "a", "rejected": "b"}, "dpo", "no `prompt`"),
        ({"chosen": [user("p"), assistant("a")], "rejected": [user("q"), assistant("b")]}, "dpo", "turn 1"),
        ({"prompt": "p", "chosen": [user("q"), assistant("a")], "rejected": "b"}, "dpo", "not that of"),
        (TableRow(prompt="q", chosen="[{'role': 'user'}\n {'role': 'gpt'}]", rejected="b"), "dpo", "turns"),
        ({"context": "q", "chosen": "It is a", "rejected": "It is b"}, "dpo", "{prompt: context}"),
        (chat(user("q"), assistant("c"), chosen="a", rejected="b"), "dpo", "is another"),
        (PAIR | {"prompt": [user("q"), assistant("It is")]}, "sft", "is another"),
        (PAIR | {"completion": ["a", "b"]}, "sft", "not one answer"),
        (PAIR | {"question": "Why?"}, "sft", r"{prompt: \[prompt, question]}.*{prompt: prompt}"),
        (
            PAIR | {"prompt": "[INST] Sum [/INST] a </s>", "instruction": "Sum"},
            "sft",
            "{prompt: instruction}",
        ),
        (TableRow(question="6/2", choices="[1, 2, 3]", answer="2"), "sft", "{completion: answer}"),
        (PAIR | {"tool_calls": [{"name": "f", "arguments": '{"x": "Os'}]}, "sft", "cut off"),
        (PAIR | {"image": "a.png"}, "grpo", "does not take images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_row_that_could_be_misread_is_refused(record, kind, says):
    with pytest.raises(UsageError, match=says):
        read(record, kind)


@pytest.mark.parametrize(
    ("record", "prompt"),
    [
        ({"instruction": "i", "question": "q", "input": "x", "context": "c"}, "i\n\nq\n\nx\n\nc"),
        ({"instruction": "Add 2 to it", "input": "2"}, "Add 2 to it\n\n2"),
        ({"prompt": "Is this a noun?", "input": "a"}, "Is this a noun?\n\na"),
        ({"prompt": "Solve: 1+1", "question": "1+1", "user": "u17"}, "Solve: 1+1"),
        (
            {"question": "Who wrote the Danish play?", "context": "Who wrote the Danish play? He did."},
            "Who wrote the Danish play?\n\nWho wrote the Danish play? He did.",
        ),
        ({"instruction": "Is it a noun?", "question": "a"}, "Is it a noun?\n\na"),
        ({"instruction": "Say\n'it'", "text": "<s>[INST] Say it [/INST] A</s>"}, "Say\n'it'"),
        ({"question": "q", "query": "SELECT 1", "story": "A", "document": "doc_1"}, "q"),
        ({"question": "q", "options": {"temperature": 0.2, "top_p": 1}}, "q"),
        ({"question": "q", "options": "a ) x , b ) y"}, "q\n\na ) x , b ) y"),
        ({"question": "q", "option1": "x", "option2": "y"}, "q\n\n1. x\n2. y"),
        ({"instruction": "Shorten", "text": "### Shorten\nA"}, "Shorten"),
        ({"question": "q", "passages": ["x", "y"]}, "q\n\nx\n\ny"),
        ({"question": "q", "choices": '["x", "y"]'}, "q\n\nA. x\nB. y"),
        ({"question": "q", "choices": {"label": ["A", "B"], "text": ["x", "y"]}}, "q\n\nA. x\nB. y"),
        ({"question": "q", "A": "x", "B": "y"}, "q\n\nA. x\nB. y"),
        ({"question": "q (A) x (B) y", "options": {"A": "x", "B": "y"}}, "q (A) x (B) y"),
    ],
)
def test_every_column_of_a_prompt_is_in_it_once(record, prompt):
    assert read(record | {"output": "A"})[0] == Row((user(prompt),), "A")


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ({"options": {"temperature": 0.2}, "speech": "Four score", "reasoning": "multi-hop"}, {}),
        ({"thought": "It is bad.", "rating": "It is bad"}, {}),
        ({"question": "Why?", "passage": "A b", "story": "A b", "options": ["x", "y"]}, {"prompt": "prompt"}),
    ],
)
def test_a_column_that_the_row_is_complete_without_is_only_listed(more, named):
    row, omitted = read({"prompt": "q", "output": "It is bad."} | more, **named)
    assert (row, list(omitted.columns)) == (Row((user("q"),), "It is bad."), list(more))


def test_named_columns_are_used_as_named():
    record = {"q": "x y", "c": "x y", "choices": [1, 2], "answer": 1, "reasoning": "hm"}
    row, _ = read(
        record, prompt="q", context="c", choices="choices", completion="answer", reasoning="reasoning"
    )
    assert row == Row((user("x y\n\nx y\n\nA. 1\nB. 2"),), "1", reasoning="hm")
    assert read(PAIR | {"approved": "no"}, label="approved")[0] is None


def test_only_a_list_in_a_tables_cell_is_parsed_as_turns():
    one, several = json.dumps(assistant("a")), json.dumps([assistant("a")])
    assert read(TableRow(prompt=repr([user("q")]), output=several))[0] == Row((user("q"),), "a")
    assert read(TableRow(prompt="q", output=one))[0].answer == one
    assert read({"prompt": several, "output": several})[0] == Row((user(several),), several)
    assert read(TableRow(instruction="q", input=several, output=several))[0] == Row(
        (user(f"q\n\n{several}"),), several
    )


def test_each_answer_is_learnt_once_and_a_prompts_own_are_not():
    assert read(chat(user("q"), assistant("a"), output="a"), completion="output")[0] == Row((user("q"),), "a")
    row, _ = read(PAIR | {"prompt": [user("p"), assistant("b"), user("q")]})
    assert row == Row((user("p"), context("b"), user("q")), "a")
    row, omitted = read(chat(user("q"), assistant("a"), user("thanks")))
    assert (row, list(omitted.left_out.values())) == (Row((user("q"),), "a"), [1])


def test_answers_and_system_prompts_in_other_columns():
    test = {"question": "q", "choices": ["x", "y"], "answer": 1}
    assert read(test, answer_index="answer")[0].answer == "B"
    squad = {"question": "q", "context": "c", "answers": {"text": ["a", "a"], "answer_start": [0, 0]}}
    assert read(squad)[0] == Row((user("q\n\nc"),), "a")
    assert read(chat(user("q"), response="a"))[0] == Row((user("q"),), "a")
    assert read({"system": "s", "output": "a"})[0] == Row((SYSTEM,), "a")
    for column, whole in (("s", "s"), ("t", "t\n\ns")):
        assert read(chat(SYSTEM, user("q"), assistant("a"), system=column))[0].messages[0]["content"] == whole


def test_a_prompt_for_grpo_does_not_give_the_answer_away():
    assert read({"question": "q", "query": "SELECT 1"}, "grpo")[0].messages == (user("q"),)
    assert read({"instruction": "i", "question": "q"}, "grpo")[0].messages == (user("i\n\nq"),)
    row, _ = read({"prompt": "p", "problem": "x", "options": ["y"], "label": False}, "grpo")
    assert (row.messages, list(row.columns)) == ((user("p"),), ["problem", "options", "label"])


@pytest.mark.parametrize(
    "record",
    [
        chat(user("q"), assistant("a") | {"thinking": "r", "reasoning": None}),
        chat(user("q"), assistant([{"type": "thinking", "thinking": "r"}, text("a")])),
        chat(user("q"), assistant("a"), reasoning_content="r"),
        {"Question": "q", "Complex_CoT": "r", "Response": "a"},
        {"question": "q", "thinking_trajectories": ["r"], "solution": "a"},
    ],
)
def test_reasoning_is_found_wherever_it_is(record):
    assert read(record)[0] == Row((user("q"),), "a", reasoning="r")
    assert read(PAIR | {"reasoning": "on"})[0].reasoning == ""


@pytest.mark.parametrize(
    "record",
    [
        chat(
            user("q"),
            assistant([{"type": "tool_use", "name": "f", "input": {"x": 1}}]),
            user([{"type": "tool_result", "content": [text('{"y": 2}')]}]),
            assistant("a"),
            tools=[{"name": "f", "input_schema": {"type": "object"}}],
        ),
        chat(
            {"from": "human", "value": "q"},
            {"from": "function_call", "value": '{"name": "f", "parameters": {"x": 1}}'},
            {"from": "observation", "value": {"y": 2}},
            {"from": "gpt", "value": "a"},
            tools=json.dumps([json.dumps(TOOL)]),
        ),
    ],
)
def test_every_format_of_a_tool_call_gives_the_same_turns(record):
    turns = (user("q"), assistant("") | {"tool_calls": [CALL]}, {"role": "tool", "content": '{"y": 2}'})
    assert read(record)[0] == Row(turns, "a", (TOOL,))


def test_tools_that_the_system_turn_lists_are_not_listed_twice():
    system = {"role": "system", "content": f"<tools>{json.dumps([TOOL])}</tools>"}
    row, omitted = read(chat(system, user("q"), assistant("a"), tools=[TOOL]))
    assert (row.tools, list(omitted.columns)) == ((), ["tools"])


EARLIER = [user("p"), assistant("b"), user("q")]
GOOD, BAD = assistant("It is x"), assistant("It is y")


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": EARLIER, "chosen": [GOOD], "rejected": [BAD]},
        chat(*EARLIER, GOOD, chosen="It is x", rejected=BAD),
        {"chosen": [*EARLIER, GOOD], "rejected": [*EARLIER, BAD]},
        chat(*EARLIER, GOOD, prompt="p", chosen=[*EARLIER, GOOD], rejected=[*EARLIER, BAD]),
        chat(*EARLIER, GOOD, rejected_response="It is y"),
        {"conversations": EARLIER, "chosen": {"from": "gpt", "value": "It is x"}, "rejected": BAD},
        {"input": {"messages": EARLIER}, "preferred_output": [GOOD], "non_preferred_output": [BAD]},
        {"history": [["p", "b"]], "question": "q", "chosen_response": "It is x", "rejected": "It is y"},
        {
            side: f"\n\nHuman: p\n\nAssistant: b\n\nHuman: q\n\nAssistant: It is {word}"
            for side, word in (("chosen", "x"), ("rejected", "y"))
        },
        {"prompt": "Human: p\n\nAssistant: b\n\nHuman: q\n\nAssistant:", "chosen": [GOOD], "rejected": [BAD]},
    ],
)
def test_every_form_of_a_preference_gives_the_same_pair(record):
    prompt = (SYSTEM, user("p"), context("b"), user("q"))
    assert read(record | {"system": "s"}, "dpo")[0] == Row(prompt, "It is x", rejected=Row(prompt, "It is y"))


def test_preferences_as_whole_texts_and_in_named_columns():
    prompt = (user("The sky is"),)
    pair = Row(prompt, "blue.", rejected=Row(prompt, "black."))
    texts = {"chosen": "The sky is blue.", "rejected": "The sky is black."}
    assert read(texts, "dpo")[0] == pair and "no `prompt`" in read(texts, "dpo")[1].notes()[0]
    assert read(texts | {"prompt": "The sky is"}, "dpo")[0].answer == "The sky is blue."
    named = {"prompt": "The sky is", "a": "blue.", "b": "black."}
    assert read(named, "dpo", chosen="a", rejected="b")[0] == pair
    row, omitted = read(named | {"b": "blue."}, "dpo", chosen="a", rejected="b")
    assert row is None and "equal: 1" in omitted.notes()[0]
    whole = {"prompt": "p", "chosen": [*EARLIER, GOOD], "rejected": [*EARLIER, BAD]}
    assert read(whole, completion="chosen")[0].conversation == [*EARLIER, GOOD]


@pytest.mark.parametrize(
    "record",
    [
        chat(user("<image><image>q"), assistant("a"), images=["1", "2"]),
        chat(user([SHOWN, SHOWN, text("q")]), assistant("a"), images='["1", "2"]'),
        chat(
            user([SHOWN | {"index": 1}, SHOWN | {"index": 0}, text("q")]), assistant("a"), images=["2", "1"]
        ),
        chat(user([SHOWN | {"path": "1"}, SHOWN, text("<image>q")]), assistant("a"), image="2"),
        chat(
            user([{"type": "image_url", "image_url": {"url": one}} for one in "12"] + ["q"]), assistant("a")
        ),
        chat(user("q") | {"images": ["1", "2"]}, assistant("a")),
        PAIR | {"images": ["1", "2"]},
    ],
)
def test_every_way_to_show_images_gives_the_same_parts(record):
    assert read(record)[0] == Row((user([SHOWN, SHOWN, text("q")]),), "a", images=(Image("1"), Image("2")))


def test_images_follow_their_turns():
    turns = [user("a<image>"), assistant("b"), user("<image>"), context("c")]
    row, _ = read(chat(*turns, images=["1", "2"]))
    assert row == Row((user([text("a"), SHOWN]),), "b", images=(Image("1"),))
    pair, _ = read({"prompt": "q", "chosen": "a", "rejected": "b", "image": "1"}, "dpo")
    assert pair.images == pair.rejected.images == (Image("1"),)
    assert read(PAIR | {"prompt": "Is <image> a tag?", "images": "[]"})[0].images == ()


def test_a_folder_of_images_with_captions_beside_its_rows(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.png").write_bytes(PNG)
        (tmp_path / f"{name}.txt").write_text("a caption")
    (tmp_path / "metadata.csv").write_text("file_name,question,answer\na.png,q,a\n,q,b\n")
    found = summary.summarize(Dataset(str(tmp_path)).rows(), 99)
    assert (found.rows, found.most_images) == (2, 1)


def test_a_named_column_that_no_row_has_is_refused(tmp_path):
    (tmp_path / "d").write_text(json.dumps([PAIR, PAIR | {"fine": False}]))
    assert len(list(Dataset(str(tmp_path / "d"), columns={"label": "fine"}).rows())) == 1
    with pytest.raises(UsageError, match="no row has `fien`"):
        list(Dataset(str(tmp_path / "d"), columns={"label": "fien"}).rows())


def test_tables_mean_what_json_means(tmp_path):
    import pyarrow.parquet

    other = {"type": "function", "function": {"name": "g", "arguments": {"y": "2"}}}
    records = [
        chat(user("q"), context("b"), user("q"), assistant("") | {"tool_calls": [CALL]}, label=True),
        chat(user("q"), assistant("a") | {"tool_calls": [other], "reasoning": "r"}, label=True),
        chat(user("q"), assistant("bad"), label=False),
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "d.parquet")
    with (tmp_path / "d.csv").open("w", newline="") as file:
        table = [[number, *record.values()] for number, record in enumerate(records)]
        csv.writer(file).writerows([["", "messages", "label"], *table])
    for name, unread in (
        ("d.parquet", []),
        ("d.csv", ["in `dataset`, columns that are not read: `column_1`"]),
    ):
        notes = []
        rows = list(Dataset(str(tmp_path / name), note=notes.append).rows())
        assert rows == [read(record)[0] for record in records[:2]]
        assert notes[:-2] == unread and notes[-1].endswith("`label` is false or 0: 1")
