"""How rows are fitted to `max_length`, and stored."""

import functools
import tracemalloc

import pytest

from dayfly.data.dataset import Dataset
from dayfly.data.rows import Row
from dayfly.errors import UsageError
from tests.recipes import tiny

pytestmark = pytest.mark.slow


@pytest.fixture
def tokenized(tmp_path, monkeypatch):
    import contextlib
    from dataclasses import replace

    import torch

    from dayfly.data import tokens
    from dayfly.trainer.recipes import examples, row_store
    from dayfly.trainer.recipes.distributed import World
    from dayfly.trainer.recipes.model_source import Source
    from dayfly.trainer.recipes.settings import Settings

    monkeypatch.setenv("DAYFLY_OUTPUT_DIR", str(tmp_path / "output"))
    monkeypatch.setattr(tokens, "_CHARACTERS_AT_ONCE", 2000)
    given = Settings.of(tiny.settings(tiny.saved_model(tmp_path / "model")))
    (tmp_path / "model" / "chat_template.jinja").unlink()
    source_of = functools.cache(lambda max_length: Source.of(replace(given, max_length=max_length)))

    @contextlib.contextmanager
    def stored(rows, max_length, fit="singles"):
        monkeypatch.setattr(Dataset, "read_for", lambda *_: rows)
        prepare = functools.partial(getattr(examples, fit), source_of(max_length))
        with row_store.prepared(
            given, World(torch.device("cpu")), source_of(max_length).encoder, prepare
        ) as data:
            yield data.rows

    return stored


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
    assert (
        "2 were cut, and 1 are left out" in log
        and "has 12 tokens. The first: d.csv:2, d.csv:3, d.csv:4" in log
    )
    with pytest.raises(UsageError, match="fewer than 2 rows"), tokenized(rows, 4):
        pass


def test_a_pair_whose_sides_are_the_same_tokens_is_left_out_and_counted(tokenized, capsys):
    asked = ({"role": "user", "content": "q", "name": "bo"},)
    sides = ("a", "b"), ("a" * 8 + "b", "a" * 8 + "c"), ("a", "a<|im_end|>"), ("a" * 7 + "b", "a" * 7 + "c")
    rows = [Row(asked, chosen, rejected=Row(asked, rejected)) for chosen, rejected in sides]
    with tokenized(rows, 10, "pairs") as pairs:
        assert (len(pairs), pairs.tally.cut, pairs.tally.dropped) == (2, 1, 2)
    log = capsys.readouterr().out
    assert "1 were cut, and 1 are left out" in log and "both answers are the same tokens: 1" in log
    assert "leaves out the `name`" in log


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
