"""Which tokens a row becomes, and which of them are learnt."""

import itertools
import json
import string
from dataclasses import replace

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


@pytest.fixture(scope="module")
def real():
    import transformers

    return transformers.AutoTokenizer.from_pretrained(MODEL, local_files_only=True)


@pytest.fixture
def encoder(tmp_path):
    from dayfly.data.tokens import Encoder

    def make(tokenizer, max_length=1000, **files):
        for name, content in files.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(content))
        return Encoder(str(tmp_path), None, tokenizer, max_length)

    return make


def with_bos():
    """It puts `<|im_start|>` before a text."""
    tokenizer = tiny.tokenizer()
    tokenizer.add_bos_token = True
    assert tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id
    return tokenizer


def runs(example, tokenizer):
    found = itertools.groupby(zip(example.tokens.tolist(), example.scored, strict=True), lambda pair: pair[1])
    return [tokenizer.decode([token for token, _ in run]) for scored, run in found if scored]


def learnt(row, encoder):
    ((_, example),) = encoder.examples([row])
    return example.tokens.tolist(), runs(example, encoder.tokenizer)


def test_every_answer_is_learnt_with_its_end_and_nothing_else(real, encoder):
    tokens, answers = learnt(CHAT, encoder(real))
    assert tokens == real.apply_chat_template(CHAT.conversation)["input_ids"]
    assert answers == ["<think>Hm.</think>Hi.<|im_end|>\n", "Yes.<|im_end|>\n"]
    # Nothing predicts the first token.
    assert learnt(Row((), "All of it."), encoder(real))[1] == [" of it.<|im_end|>"]


def test_an_answer_does_not_merge_into_the_last_token_of_the_prompt(real, encoder):
    row = Row(CHAT.messages[:2], "\n\nIndented.")
    asked = real.apply_chat_template(list(row.messages), add_generation_prompt=True)["input_ids"]
    assert real.apply_chat_template(row.conversation)["input_ids"][: len(asked)] != asked
    tokens, answers = learnt(row, encoder(real))
    assert tokens[: len(asked)] == asked == encoder(real).prompt(row)
    assert answers == ["\n\nIndented.<|im_end|>\n"]


def test_without_a_template_each_turn_has_a_line_and_a_call_is_refused(encoder):
    tokenizer = with_bos()
    tokenizer.chat_template = None
    tokens, answers = learnt(CHAT, encoder(tokenizer))
    assert tokenizer.decode(tokens).startswith("<|im_start|>Be brief.\nHi?\n<think>")
    assert answers == ["<think>Hm.</think>Hi.<|im_end|>", "Yes.<|im_end|>"]
    call = {"function": {"name": "clock", "arguments": {}}}
    with pytest.raises(UsageError, match="rows.jsonl:7: the model has no chat template.*tool call"):
        learnt(replace(CHAT, calls=(call,)), encoder(tokenizer))


def test_reasoning_that_later_turns_drop_gets_an_example_of_its_own(encoder):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = FORGETS_REASONING
    found = list(encoder(tokenizer).examples([CHAT]))
    assert [runs(one, tokenizer) for _, one in found] == [
        ["<think>Hm.</think>Hi.<|im_end|>"],
        ["Yes.<|im_end|>"],
    ]
    assert len({row.key_for("sft") for row, _ in found}) == 1  # so they are held out together
    plain = Row(CHAT.messages[:2], "No.", where=CHAT.where)
    for pair in replace(CHAT, rejected=plain), replace(plain, rejected=CHAT):
        with pytest.raises(UsageError, match="rows.jsonl:7: .*cannot be scored as one"):
            list(encoder(tokenizer).examples([pair]))


def test_a_stop_of_the_generation_config_that_opens_the_next_turn_is_learnt(encoder):
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(["<|user|>", "<|assistant|>"], special_tokens=True)
    tokenizer.chat_template = (
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}"
        "{{ '<|assistant|>' if add_generation_prompt }}"
    )
    stops = tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|user|>"])
    own = encoder(tokenizer, generation_config={"eos_token_id": stops})
    assert learnt(CHAT, own)[1] == ["<think>Hm.</think>Hi.<|user|>", "Yes.<|user|>"] and own.stop_ids == stops


def test_a_base_model_can_stop_with_the_exported_config_and_with_its_own(encoder):
    tokenizer = tiny.tokenizer()
    tokenizer.add_special_tokens({"eos_token": "<|endoftext|>"})
    own = encoder(tokenizer, config={"eos_token_id": tokenizer.eos_token_id})
    assert learnt(CHAT, own)[1] == ["<think>Hm.</think>Hi.<|im_end|>", "Yes.<|im_end|><|endoftext|>"]
    assert tokenizer.convert_ids_to_tokens(own.stop_ids) == ["<|endoftext|>", "<|im_end|>"]


def test_a_processors_template_wins_over_the_tokenizers(encoder):
    own = encoder(tiny.tokenizer(), chat_template={"chat_template": FORGETS_REASONING})
    assert own.tokenizer.decode(own.prompt(Row(CHAT.messages[1:2], ""))) == "[user]Hi?<|im_end|>[assistant]"


@pytest.mark.parametrize("text", ["Hi", "<|im_start|>Hi", "Hi<|im_end|>", "<|im_start|>Hi<|im_end|>"])
def test_text_gets_its_first_and_last_token_once(encoder, text):
    own = encoder(with_bos())
    assert own.tokenizer.decode(learnt(Row((), text), own)[0]) == "<|im_start|>Hi<|im_end|>"


@pytest.mark.parametrize("length", [8, 9, 10, 17, 18, 19, 26])
@pytest.mark.parametrize("has_bos", [False, True])
def test_a_long_text_is_split_and_every_token_is_learnt_once(encoder, length, has_bos):
    own, text = encoder(with_bos() if has_bos else tiny.tokenizer(), 10), string.ascii_lowercase[:length]
    found = list(own.examples([Row((), text)]))
    assert "".join(runs(one, own.tokenizer)[0] for _, one in found) == text[not has_bos :] + "<|im_end|>"
    assert all(
        one.length <= 10 and (one.tokens[0] == own.tokenizer.bos_token_id) == has_bos for _, one in found
    )
    assert len({row.key_for("sft") for row, _ in found}) == len(found)
