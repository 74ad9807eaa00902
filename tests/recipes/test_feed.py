"""Which rows a run trains on and evaluates on, also when it is resumed with other data or settings."""

import json
import types
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dayfly.data.rows import Row
from dayfly.errors import UsageError
from dayfly.trainer.recipes.feed import Feed
from dayfly.trainer.recipes.settings import Settings
from tests.recipes import tiny

QUICK = settings(max_examples=150, derandomize=True, deadline=None)
KEYS = st.lists(st.integers(0, 40), min_size=2, max_size=40)


def start():
    return types.SimpleNamespace(step=0, rows=0, dataset="", rows_before=0, held_out=[], trained=bytearray())


def attempt(at, rows, evaluation=None, stop_after=10**9, **changes):
    """The batches that it trains on, and the rows that it evaluates on."""
    feed = Feed(tiny.rows_by_key(rows, evaluation), Settings.of(tiny.settings("m", **changes)), at)
    batches = []
    while at.step < feed.coverage.steps and len(batches) < stop_after:
        batches.append(feed.batch())
        feed.advance()
        at.step += 1
    return batches, [row for numbered in feed.evaluation(3) for _, row in numbered]


@QUICK
@given(st.lists(st.tuples(KEYS, st.none() | KEYS, st.integers(0, 3), st.floats(0.01, 0.5)), max_size=4))
def test_no_row_that_was_trained_on_is_evaluated_whatever_a_resume_changes(attempts):
    at, trained = start(), set()
    for rows, evaluation, seed, fraction in attempts:
        evaluation = evaluation and [*evaluation, 99]
        batches, held_out = attempt(at, rows, evaluation, 2, seed=seed, eval_fraction=fraction, max_steps=99)
        trained.update(*batches)
        assert len(batches) == 2 and not trained & {*held_out}
        assert held_out or len({*rows}) == 1 or trained >= {*rows} - {*batches[0], *batches[1]}


def test_a_resume_keeps_the_held_out_rows_when_rows_are_added_and_the_seed_changes():
    at = start()
    _, before = attempt(at, range(50), max_steps=30)
    batches, after = attempt(at, range(-20, 50), seed=7, eval_fraction=0.3, max_steps=60)
    assert before == after and {row for batch in batches for row in batch} == {*range(-20, 50)} - {*before}


def test_rows_without_copies_are_split_and_ordered_as_the_checkpoints_of_format_1_expect():
    batches, held_out = attempt(start(), range(20), seed=3, max_steps=2)
    assert (held_out, batches) == ([12, 19], [[6, 8, 15, 5], [18, 1, 0, 9]])


def test_a_row_that_is_repeated_to_give_it_weight_stays_in_training():
    for seed in range(5):
        _, held_out = attempt(start(), [*range(1, 21), *[0] * 30], seed=seed)
        assert len(held_out) == 5 and 0 not in held_out


@QUICK
@given(st.integers(2, 40), st.integers(1, 3), st.integers(1, 9), st.integers(1, 9), st.integers(0, 5))
def test_epochs_take_each_row_that_often_even_if_a_resume_changes_the_batch(rows, epochs, size, later, stop):
    at, same = start(), {"epochs": epochs, "max_steps": None}
    first, _ = attempt(at, range(rows), [-1], stop, batch_size=size, **same)
    rest, held_out = attempt(at, range(rows), [-1], batch_size=later, **same)
    assert Counter(row for batch in first + rest for row in batch) == dict.fromkeys(range(rows), epochs)
    assert all(first + rest) and held_out == [-1]


def test_another_dataset_gets_its_own_epochs_or_an_error_if_no_step_is_left():
    at, same = start(), {"epochs": 1, "max_steps": None}
    attempt(at, range(30), [-1], **same)
    first, _ = attempt(at, range(25, 34), [-1], 1, **same)
    rest, _ = attempt(at, range(25, 34), [-1], **same)
    assert sorted(row for batch in first + rest for row in batch) == [*range(25, 34)]
    with pytest.raises(UsageError, match="the dataset has changed, but all 6 steps"):
        attempt(at, range(9), max_steps=6)


def test_an_eval_dataset_needs_rows_of_its_own():
    assert attempt(start(), range(5), [3, 7, 4, 8])[1] == [7, 8]
    with pytest.raises(UsageError, match="every row of `eval_dataset` is also in `dataset`"):
        attempt(start(), range(5), [3, 4])


def test_a_rows_key_is_the_one_that_stored_checkpoints_hold():
    row = Row(({"role": "user", "content": "Grüße?"},), "Ja.", where="anywhere")
    assert (row.key_for("sft"), row.key_for("dpo")) == (
        3579238120375090317,
        -329763104823987399,
    )


@pytest.mark.slow
def test_the_checkpoint_carries_what_was_held_out_and_trained_on_to_a_run_with_another_seed(tmp_path):
    import struct

    import torch

    chosen, positions = tiny.settings(tiny.saved_model(tmp_path / "model"), max_rows=10), []
    for seed, steps in ((0, 3), (1, 6)):
        tiny.train(tmp_path, chosen | {"seed": seed, "max_steps": steps})
        positions.append(torch.load(tmp_path / "checkpoints" / f"step-{steps}.pt")["position"])
    before, after = positions
    trained = struct.unpack("<24q", after["trained"])
    assert before["held_out"] == after["held_out"] and len({*trained, *after["held_out"]}) == 10
    assert after["trained"].startswith(before["trained"]) and after["held_out"][0] not in trained


@pytest.mark.slow
def test_a_long_text_that_was_trained_on_is_not_evaluated_in_parts_of_another_length(tmp_path, capsys):
    (book := tmp_path / "book.jsonl").write_text(json.dumps({"text": " ".join(map(str, range(100)))}))
    chosen = tiny.settings(
        tiny.saved_model(tmp_path / "model"), dataset=str(book), max_length=32, max_steps=2
    )
    tiny.train(tmp_path, chosen)
    assert 3 in tiny.history(tiny.train(tmp_path, chosen | {"max_steps": 3}), "eval_loss")
    output = tiny.train(tmp_path, chosen | {"max_length": 20, "max_steps": 4})
    assert 4 not in tiny.history(output, "eval_loss") and "no evaluation" in capsys.readouterr().out


@pytest.mark.slow
def test_a_run_by_epochs_evaluates_on_the_eval_dataset_and_says_so_on_its_card(tmp_path, capsys):
    import zipfile

    for name, numbers in (("train", range(10)), ("dev", range(9, 13))):
        lines = (json.dumps({"text": f"row {number:02}"}) + "\n" for number in numbers)
        (tmp_path / f"{name}.jsonl").write_text("".join(lines))
    files = {"dataset": str(tmp_path / "train.jsonl"), "eval_dataset": str(tmp_path / "dev.jsonl")}
    chosen = tiny.settings(tiny.saved_model(tmp_path / "model"), epochs=1.5, max_steps=None, **files)
    tiny.train(tmp_path, chosen, stop_after=2)
    output = tiny.train(tmp_path, chosen)
    assert tiny.history(output, "tokens") == {1: 28, 2: 56, 3: 84, 4: 105}
    log, card = capsys.readouterr().out, zipfile.Path(output / "adapter.zip", "README.md").read_text()
    assert "1.5 epochs of 10 training rows, in 4 steps. Held out: 3" in log and "1 rows of `eval_d" in log
    assert '"training_rows": 10' in card and '"held_out_rows": 3' in card and "for 4 steps." in card
