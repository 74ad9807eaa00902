"""The parts of the recipes that need no torch."""

import dataclasses
import json
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from dayfly.spec.recipes import Sft
from dayfly.trainer.recipes import model_card, row_order
from dayfly.trainer.recipes.settings import Settings
from tests.recipes import tiny

QUICK = settings(max_examples=40, derandomize=True, deadline=None)


@QUICK
@given(st.integers(2, 70), st.floats(0.001, 0.5), st.integers(0, 9))
def test_each_epoch_has_every_training_row_once_and_no_held_out_row(rows, fraction, seed):
    held_out, shuffle = tiny.held_out(rows, fraction, seed)
    count = shuffle.training_rows
    epochs = shuffle.batch(0, 2 * count)
    assert held_out and count
    assert sorted(held_out + epochs[:count]) == sorted(held_out + epochs[count:]) == [*range(rows)]
    assert count < 10 or epochs[:count] != epochs[count:]
    assert shuffle.batch(count - 1, 2) == epochs[count - 1 : count + 1]


def test_a_billion_sorted_rows_are_mixed_from_the_first_step_on():
    held_out, shuffle = tiny.held_out(10**9, 0.1, 0)
    for rows in (held_out, shuffle.batch(0, 1000)):
        tenths = Counter(row // 10**8 for row in rows)
        assert len(rows) == 1000 and all(60 < tenths[tenth] < 140 for tenth in range(10))


@QUICK
@given(st.lists(st.integers(2, 999), min_size=1, max_size=50), st.integers(1, 8), st.integers(1, 8))
def test_rows_are_dealt_once_each_in_equally_many_passes(lengths, processes, most):
    by_rank = row_order.micro_batches(lengths, lengths, processes, most)
    passes = [rows for own in by_rank for rows in own]
    assert sorted(row for rows in passes for row in rows) == sorted(lengths)
    assert len(by_rank) == processes and len({len(own) for own in by_rank}) == 1
    assert max(map(len, passes)) <= most and max(map(sum, passes)) - min(map(sum, passes)) <= max(lengths)


def test_the_machine_knows_every_setting_but_the_launchers():
    assert {field.name for field in dataclasses.fields(Settings)} == Sft.model_fields.keys() - {"vram"}


def test_full_tuning_has_a_lower_rate_unless_one_is_given():
    def rate(**more):
        return Sft(kind="sft", model="m", dataset="d", **more).learning_rate

    assert (rate(), rate(tuning="Full"), rate(tuning="full", Learning_Rate="1e-3")) == (2e-4, 2e-5, 1e-3)
    with pytest.raises(ValueError, match="micro_batch_size"):
        rate(gradient_accumulation_steps=4)


@pytest.mark.parametrize(("model", "base"), [("org/name", "org/name"), ("$X/a\n```\n---\n<b>", None)])
def test_the_card_has_the_settings_as_text(model, base):
    wanted = tiny.settings(model)
    named, metrics = model_card.Base(base and "c0ffee", "Auto"), {"step": 2, "total_steps": 6, "loss": 1 / 3}
    text = model_card.text(Settings.of(wanted), named, {"dataset": model}, metrics, is_adapter=True)
    assert model_card.base_in(text) == named
    assert YAML().load(text.split("\n---\n")[0]).get("base_model") == base
    _, data, written, results, _ = map(json.loads, re.findall(r"^```json\n(.*?)^```", text, re.M | re.S))
    assert (
        data == {"dataset": model}
        and written == dataclasses.asdict(Settings.of(wanted))
        and results["loss"] == 0.33333
    )
    assert "2 steps of 6" in text
