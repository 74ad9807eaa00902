"""Which tokens a row becomes, and which of them are learnt."""

import itertools
import tracemalloc

import pytest

from dayfly.data.rows import Row
from dayfly.errors import UsageError
from tests.recipes import tiny
from tests.tools import MODEL

pytestmark = pytest.mark.slow
TURNS = ("system", "Be brief."), ("user", "Hi?"), ("assistant", "<think>Hm.</think>Hi."), ("user", "Well?")
CHAT = Row(tuple({"role": role, "content": content} for role, content in TURNS), "Yes.", where="rows.jsonl:7")
FORGETS_REASONING = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content if loop.last else m.content.split('</think>')[-1] }}"
    "<|im_end|>{% endfor %}{{ '[assistant]' if add_generation_prompt }}"
)
OPENS_REASONING = FORGETS_REASONING.replace("'[assistant]'", "'[assistant]<think>'")
CALLS = (
    "{{ tools[0].name }}{% for m in messages %}[{{ m.role }}]{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call.name }}(){% endfor %};{% endfor %}"
    "{{ '[assistant]' if add_generation_prompt }}"
)


@pytest.fixture(scope="module")
def real():
    import transformers

    return transformers.AutoTokenizer.from_pretrained(MODEL, local_files_only=True)


def learnt(row, tokenizer):
    from dayfly.trainer.recipes import examples

    ((_, example),) = examples.encoded([row], tokenizer)
    runs = itertools.groupby(zip(example.tokens.tolist(), example.scored, strict=True), lambda pair: pair[1])
    return example.tokens.tolist(), [tokenizer.decode([t for t, _ in run]) for scored, run in runs if scored]


def test_every_answer_is_learnt_with_its_end_and_nothing_else(real):
    tokens, answers = learnt(CHAT, real)
    assert tokens == real.apply_chat_template(CHAT.conversation)["input_ids"]
    assert answers == ["<think>Hm.</think>Hi.<|im_end|>\n", "Yes.<|im_end|>\n"]
    assert learnt(Row((), "All of it."), real)[1] == [" of it.<|im_end|>"]  # nothing predicts the first token


def test_an_answer_does_not_merge_into_the_last_token_of_the_prompt(real):
    row = Row(CHAT.messages[:2], "\n\nIndented.")
    asked = real.apply_chat_template(list(row.messages), add_generation_prompt=True)["input_ids"]
    assert real.apply_chat_template(row.conversation)["input_ids"][: len(asked)] != asked
    tokens, answers = learnt(row, real)
    assert tokens[: len(asked)] == asked and answers == ["\n\nIndented.<|im_end|>\n"]


@pytest.mark.parametrize(
    ("template", "first"),
    [(None, "<think>Hm.</think>Hi."), (FORGETS_REASONING, "Hi."), (OPENS_REASONING, "Hi.")],
)
def test_answers_are_found_whatever_the_template_does_to_them(template, first):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = template
    assert learnt(CHAT, tokenizer)[1] == [f"{first}<|im_end|>", "Yes.<|im_end|>"]


def test_a_tool_call_is_learnt_and_its_result_is_not():
    tokenizer, tool = tiny.tokenizer(), {"name": "clock"}
    tokenizer.chat_template = CALLS
    call = {"role": "assistant", "content": "", "tool_calls": [tool]}
    row = Row((CHAT.messages[1], call, {"role": "tool", "content": "12"}), "Noon.", tools=(tool,))
    assert learnt(row, tokenizer)[1] == ["clock();", "Noon.;"]


def test_a_row_that_the_template_refuses_is_named():
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = "{{ raise_exception('no system role') }}"
    with pytest.raises(UsageError, match="rows.jsonl:7: .* no system role"):
        learnt(CHAT, tokenizer)


@pytest.fixture
def tokenized(tmp_path, monkeypatch):
    import torch

    from dayfly.trainer.recipes import examples
    from dayfly.trainer.recipes.distributed import World

    monkeypatch.setenv("DAYFLY_OUTPUT_DIR", str(tmp_path / "output"))
    monkeypatch.setattr(examples, "_CHARACTERS_AT_ONCE", 2000)
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = None
    return lambda rows, max_length: examples.tokenized(
        rows, tokenizer, max_length, World(torch.device("cpu"))
    )


def test_over_long_rows_are_cut_or_left_out_and_counted(tokenized, capsys):
    sizes = (3, 5), (3, 6), (9, 1), (8, 1)  # each has a line break and an end besides
    rows = [
        Row(({"role": "user", "content": "q" * asked},), "a" * answer, where=f"/work/d.csv:{line}")
        for line, (asked, answer) in enumerate(sizes, 1)
    ]
    with tokenized(rows, 10) as examples:
        assert [(len(examples[n].tokens), examples[n].labels) for n in range(3)] == [
            (10, 6),
            (10, 6),
            (10, 1),
        ]
    log = capsys.readouterr().out
    assert "2 were cut, 1 had no room" in log and "has 12. The first: d.csv:2, d.csv:3, d.csv:4" in log
    with pytest.raises(UsageError, match="fewer than 2 rows fit"), tokenized(rows, 4):
        pass


def test_memory_does_not_grow_with_the_rows(tokenized):
    def peak(count):
        tracemalloc.start()
        with tokenized((Row((), f"row {number:060}") for number in range(count)), 100) as examples:
            assert examples.tally.rows == count and len(examples[count - 1].tokens) == 65
            most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    few = peak(200)
    assert peak(3000) < few + 100_000  # their tokens are 780,000 bytes
