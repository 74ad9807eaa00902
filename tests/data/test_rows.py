import csv
import gzip
import io
import itertools
import json
import math
import re
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dayfly.data import summary
from dayfly.data.dataset import Dataset
from dayfly.data.rows import Row
from dayfly.errors import UsageError
from dayfly.spec import encoding

PAIRS = [{"prompt": "Où, “groß”?", "completion": 'Say "hi"\nthere'}, {"prompt": "1+1", "completion": "2"}]
JSONL = "".join(json.dumps(pair, ensure_ascii=False) + "\n" for pair in PAIRS)
CSV = 'prompt,completion\n"Où, “groß”?","Say ""hi""\nthere"\n1+1,2\n'
SEMICOLONS = 'prompt;completion\nOù, “groß”?;"Say ""hi""\nthere"\n1+1;2\n'


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def rows_of(pairs):
    return [Row((user(pair["prompt"]),), pair["completion"]) for pair in pairs]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="d", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Dataset(str(tmp_path / name), **options)

    return save


@pytest.mark.parametrize(
    "text",
    [
        JSONL,
        JSONL.replace("}\n", "},\n \n").replace('"prompt"', '" Prompt"').replace('"2"', "2"),
        json.dumps(PAIRS),
        json.dumps(PAIRS, indent=2, ensure_ascii=False),
        "".join(json.dumps(pair, indent=2) for pair in PAIRS),
        json.dumps({"version": 1, "data": PAIRS, "by": "x"}, indent=1),
        CSV,
        SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        f"sep=;\n{SEMICOLONS}",
        f"Tickets, May;\n;\n\n{SEMICOLONS.replace('prompt;completion', 'PROMPT;Completion;;')};\n\n",
        CSV.replace("\n1+1", "\nprompt,completion\n1+1"),
        'Question, Answer\n"Où, “groß”?", "Say ""hi""\nthere"\n1+1 , 2\n',
    ],
    ids=range(13),
)
def test_a_file_reads_the_same_however_it_was_saved(saved, text):
    for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"):
        for newline in ("\n", "\r\n", "\r"):
            assert list(saved(text.replace("\n", newline).encode(name)).rows()) == rows_of(PAIRS)
    assert list(saved(gzip.compress(text.encode())).rows()) == rows_of(PAIRS)


def test_parquet_is_read_and_a_bad_row_is_named_by_number(saved, tmp_path):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([*PAIRS, {"prompt": "a"}]), tmp_path / "p")
    whole = (tmp_path / "p").read_bytes()
    assert list(saved(whole, max_rows=2).rows()) == rows_of(PAIRS)
    with pytest.raises(UsageError, match="d:row 3: `completion`"):
        list(saved(whole).rows())
    with pytest.raises(UsageError, match="/d: .*Parquet"):
        list(saved(whole[:-9]).rows())


CHAT = [{"role": "system", "content": "s"}, user("a"), assistant("b"), user("c"), assistant("d")]
SHAREGPT = [{"from": who, "value": text} for who, text in zip(["human", "gpt"] * 2, "abcd", strict=True)]


@pytest.mark.parametrize(
    "record",
    [
        {"messages": CHAT, "prompt": "a"},
        {"messages": repr(CHAT)},
        {"messages": [*CHAT[:4], assistant([{"type": "text", "text": "d"}])]},
        {"system": "s", "conversations": SHAREGPT},
        {"messages": CHAT[:4], "completion": CHAT[4:]},
        {"system": "s", "history": [["a", "b"]], "instruction": "c", "input": "", "output": "d", "text": "x"},
    ],
)
def test_every_shape_of_a_conversation_gives_the_same_turns(saved, record):
    assert [row.conversation for row in saved(json.dumps(record)).rows()] == [CHAT]


def test_alpaca_text_tools_and_named_columns(saved):
    call = {"type": "function", "function": {"name": "f", "arguments": {"x": 1}}}
    as_sent = {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"function": {"name": "f", "arguments": '{"x": 1}'}}],
    }
    records = [{"instruction": "Add", "input": "1 2", "output": "3"}, {"text": "t"}]
    records.append({"messages": [user("a"), as_sent], "tools": [{"name": "f"}]})
    assert list(saved(json.dumps(records)).rows()) == [
        Row((user("Add\n\n1 2"),), "3"),
        Row((), "t"),
        Row((user("a"),), "", ({"name": "f"},), (call,)),
    ]
    assert [row.text for row in saved("text\n\none, two\n", "d.txt").rows()] == ["text", "one, two"]
    named = saved("Text,The Label,prompt\na,b,c\n", columns={"prompt": "text", "completion": "The Label"})
    assert list(named.rows()) == [Row((user("a"),), "b")]


def test_a_tables_cell_may_hold_turns(saved):
    assert list(saved(f'prompt,completion\n"{[user("q")]}",a\n').rows()) == [Row((user("q"),), "a")]


def test_a_prompt_row_keeps_its_other_columns(saved):
    records = [{"Question": "q", "answer": 4, "Nums": [1, 3]}, {"prompt": [user("p")]}, {"messages": CHAT}]
    assert list(saved(json.dumps(records)).prompts()) == [
        Row((user("q"),), "4", columns={"answer": 4, "nums": [1, 3]}),
        Row((user("p"),), ""),
        Row(tuple(CHAT[:4]), "d"),
    ]


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (JSONL + '\n{"prompt": "a"\n' + JSONL, 4, "JSON"),
        (JSONL + '{"prompt": "a\n' + JSONL, 3, "JSON"),
        (JSONL + '{"prompt": "a", "answr": "b"}', 3, "`completion`.*`answr`"),
        (JSONL + '{"prompt": "a", "completion": NaN}', 3, "`completion` is empty"),
        (JSONL + '{"prompt": "a", "prompt": "b"}', 3, "`prompt`.*twice"),
        (JSONL + '{"text": "\\ud83d"}', 3, "`text`.*half"),
        ('[\n{"text": "\\ud83d"}]', 2, "`text`.*half"),
        (JSONL + json.dumps({"messages": CHAT[:2]}), 3, "an answer"),
        (JSONL + '{"messages": [{"role": "usr"}]}', 3, "turn 1 of `messages`: `usr`"),
        (JSONL + "[" * 10**5, 3, "JSON"),
        (JSONL + '{"text": "' + "x" * 9 * 2**20, 3, "4 MB"),
        (json.dumps([*PAIRS, {"text": []}], indent=1), 10, "`text` is empty"),
        (json.dumps(PAIRS, indent=1)[:-2], 9, "JSON.*too early"),
        (json.dumps(PAIRS, indent=1)[:-7], 8, "JSON.*too early"),
        ('[{"text": "a"}\n{"text": "b"}]', 2, "JSON"),
        ('{"data": [{"text": "a"}],\n"rows": []}', 2, "`data` and `rows`"),
        ('{"prompt": {"0": "a"}, "completion": {"0": "b"}}', 1, "whole column"),
        (CSV + "\na,b,c\n", 6, "3 cells"),
        (CSV + 'a,"b\nc,d\n', 5, "quotes"),
        (CSV + "a\n", 5, "`completion` is empty"),
        (CSV + "a,#NAME?\n", 5, "#NAME"),
        ("Title\nfrage;antwort\na;b\n", 2, "`frage`, `antwort`"),
        ("prompt,Prompt,completion\n", 1, "two .*`prompt`"),
        (CSV.encode() + b"caf\xe9,b\n", 5, "not UTF-8"),
        (CSV.encode("cp1252") + "café,b\n".encode(), 5, "mixes encodings"),
        (CSV.encode("cp1252") + b"a,b\n" * 20_000 + "café,b\n".encode(), 20_005, "Windows-1252"),
        ("text\nПривет\n".encode("cp1251"), 2, "not UTF-8"),
        ("text\ncafé\n".encode("mac-roman"), 2, "not UTF-8"),
        (gzip.compress(JSONL.encode())[:-9], None, "gzip"),
        (b"PK\x03\x04", None, "spreadsheet"),
    ],
    ids=itertools.count(),
)
def test_a_bad_row_is_named_by_line(saved, content, line, cause):
    dataset = saved(content)
    with pytest.raises(UsageError) as caught:
        list(dataset.rows())
    assert caught.value.where == (f"{dataset.name}:{line}" if line else dataset.name)
    assert re.search(cause, caught.value.what)


def test_an_array_may_hold_what_python_writes_and_end_with_a_comma(saved):
    text = json.dumps([{"prompt": "NaN", "a": math.inf, "b": -math.inf, "c": math.nan, "d": -(2**70)}])
    (row,) = saved(text[:-1] + ",\n]").prompts()
    assert json.dumps([{"prompt": row.messages[0]["content"], **row.columns}]) == text


def test_a_row_that_lists_examples_is_not_taken_for_a_wrapper(saved):
    assert list(saved(JSONL.replace("{", '{"examples": [{"a": 1}], ')).rows()) == rows_of(PAIRS)


@pytest.mark.parametrize("name", ["utf-8", "cp1252"])
def test_the_encoding_is_found_however_late_it_shows(saved, name):
    dataset = saved(b"text\n" + f"{'a' * 99}\n".encode() * 5000 + "un café\n".encode(name))
    assert list(dataset.rows())[-1].text == "un café"


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), min_size=1).filter(str.strip)


@settings(max_examples=25)
@given(st.lists(st.fixed_dictionaries({"prompt": TEXT, "completion": TEXT}), min_size=1), st.integers(20, 40))
def test_any_text_survives_wherever_the_pieces_end(tmp_path_factory, pairs, piece):
    table, path = io.StringIO(), tmp_path_factory.getbasetemp() / "any"
    csv.writer(table).writerows([PAIRS[0], *(map(pair.get, PAIRS[0]) for pair in pairs)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding, "_PIECE_CHARACTERS", piece)
        for text in (table.getvalue(), json.dumps([pair | {"n": -1.5e300, "b": False} for pair in pairs])):
            path.write_bytes(text.encode())
            assert list(Dataset(str(path)).rows()) == rows_of(pairs)


def test_memory_does_not_grow_with_a_file_on_one_line(saved):
    dataset = saved(json.dumps([{"text": "x" * 20_000}] * 1000))
    tracemalloc.start()
    try:
        assert sum(1 for _ in dataset.rows()) == 1000
        assert tracemalloc.get_traced_memory()[1] < 20e6 / 2
    finally:
        tracemalloc.stop()


def test_rows_in_a_wrapper_may_pass_the_limit_of_one_row(saved):
    dataset = saved(json.dumps({"rows": [{"text": "x" * 20_000}] * 500}))
    assert sum(1 for _ in dataset.rows()) == 500


def test_long_rows_are_counted_by_words_and_by_bytes(saved):
    found = summary.summarize(saved(f"short\n{'x' * 50}\n{'a ' * 12}\n", "d.txt").rows(), max_tokens=10)
    assert (found.rows, found.surely_long, found.likely_long, found.first_long[-7:]) == (3, 1, 2, "d.txt:2")
