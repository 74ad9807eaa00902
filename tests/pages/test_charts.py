"""Marks lie where their values say."""

import math
import re
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dayfly.report.pages import axes, metrics
from dayfly.report.pages.chart import Chart
from dayfly.report.pages.timeline import Timeline, attempts_of
from tests.pages.made_up import hostile, losses, page, reclaimed, sampled, traced
from tests.plan.test_decide import at
from tests.report.runs import attempt, offer, receipt, unreported


def drawn(chart, kind="line"):
    """Each path, read back off the axes."""

    def value(axis, percent):
        return pytest.approx(
            axis.low + percent / 100 * (axis.high - axis.low), abs=(axis.high - axis.low) / 2000
        )

    return [
        [
            (value(chart.x, float(x)), value(chart.y, 100 - float(y)))
            for x, y in re.findall(r"([\d.]+),([\d.]+)", path.outline)
        ]
        for path in chart.paths
        if path.kind == kind
    ]


def timeline(*attempts, **changes):
    made = receipt(*attempts, **changes).model_copy(update={"created_at": at(0)})
    return Timeline(made, attempts_of(made, at(10**6)))


def loss_chart(curves):
    (chart,), _ = metrics.charts(curves)
    return chart


@given(st.lists(st.floats(-1e100, 1e100), min_size=1, max_size=9))
def test_an_axis_holds_any_values_and_its_ticks_differ(values):
    for axis in (axes.fitting(values), axes.counting(values, "step")):
        labels = [label for _, label in axis.ticks]
        assert 1 <= len(set(labels)) == len(labels) <= 8
        slack = (axis.high - axis.low) * 1e-6
        assert axis.low - slack <= min(values) <= max(values) <= axis.high + slack
        assert 0 <= axis.at(min(values)) <= axis.at(max(values)) <= 100


@pytest.mark.parametrize(
    ("axis", "labels"),
    [
        (axes.elapsed(0), "0 1s"),
        (axes.elapsed(48), "0 10s 20s 30s 40s"),
        (axes.elapsed(72 * 3600), "0 12h 1d 1d12h 2d 2d12h 3d"),
        (axes.elapsed(366 * 86400), "0 100d 200d 300d"),
        (axes.from_zero([0.0067], label=axes.dollars), "$0 $0.002 $0.004 $0.006 $0.008"),
        (axes.from_zero([1.2], label=axes.dollars), "$0 $0.50 $1 $1.50"),
        (axes.fitting([0, 3e-5]), "0 1e-05 2e-05 3e-05"),
        (axes.fitting([1000, 1, 0.5, 0.2]), "0.1 1 10 100 1k"),
        (axes.counting([1, 2], "step"), "1 2"),
        (axes.counting([1_000_001, 1_000_003], "step"), "1,000,001 1,000,002 1,000,003"),
        (axes.calendar([at(0), at(3 * 1440)]), "Jan 01 Jan 02 Jan 03 Jan 04"),
        (axes.calendar([at(0), at(700 * 1440)]), "Jan 2026 Jul 2026 Jan 2027 Jul 2027"),
    ],
)
def test_ticks_are_round(axis, labels):
    assert " ".join(label for _, label in axis.ticks) == labels


def test_nan_breaks_the_line_and_is_marked():
    chart = loss_chart(losses([4, 3, math.nan, 2, math.inf, 1, 0]))
    assert drawn(chart) == [[(1, 4), (2, 3)], [(6, 1), (7, 0)]]
    assert sorted((mark.shape, mark.x) for mark in chart.marks) == [
        ("cross", chart.x.at(3)),
        ("cross", chart.x.at(5)),
        ("speck", chart.x.at(4)),
    ]


def test_attempts_overlap_where_steps_were_done_again():
    chart = loss_chart([*losses([4, 3, 2]), *losses([3, 2, 1], number=2, first=2)])
    assert drawn(chart) == [[(1, 4), (2, 3), (3, 2)], [(2, 3), (3, 2), (4, 1)]]
    assert len({path.colour for path in chart.paths}) == 2


def test_without_steps_attempts_follow_one_another():
    chart = loss_chart([*traced([{"loss": 4}, {"loss": 3}]), *traced([{"loss": 2}, {"loss": 1}], 2)])
    assert (drawn(chart), chart.x.title) == ([[(1, 4), (2, 3)], [(3, 2), (4, 1)]], "value number")


def test_a_reward_leads_with_its_held_out_values_and_a_constant_gets_no_chart():
    lines = [
        {"step": 0, "eval_reward_before": 0, "kl": 0, "loss": 2, "rows": 5},
        {"step": 1, "kl": 1, "rows": 5, "loss": 1, "reward": 1, "eval_reward": 2},
    ]
    (leading,), others = metrics.charts(traced(lines))
    assert [chart.title for chart in (leading, *others)] == ["reward", "loss", "kl"]
    assert [(mark.x, mark.y) for mark in leading.marks if mark.shape == "ring"] == [(0, 100), (100, 0)]


def test_an_attempt_is_cut_into_boot_work_and_loss():
    chart = timeline(reclaimed(0, 50, began=10, saved=30), attempt(60, 100, began=65)).attempts()
    assert [(bar.colour, bar.x, bar.width) for bar in chart.bars] == [
        ("grey", 0, 10),
        ("c0", 10, 20),
        ("lost", 30, 20),
        ("grey", 60, 5),
        ("c1", 65, 35),
    ]
    assert [(mark.x, mark.tip) for mark in chart.marks] == [(50, "attempt 1: provider_reclaimed")]


def test_cost_stands_still_between_attempts_and_ends_at_the_total():
    run = timeline(reclaimed(0, 60), attempt(90, 120, offer(12)))
    assert drawn(run.cost(None)) == [[(0, 0), (3600, 6), (5400, 6), (7200, 12)]]
    assert drawn(run.cost(Decimal(20)), "dashes") == [[(0, 20), (7200, 20)]]
    assert drawn(run.cost(Decimal(2000)), "dashes") == []


def test_a_volume_that_was_kept_for_days_does_not_squash_the_run():
    chart = timeline(attempt(0, 60, offer(rates={"compute": 6, "volume": 1}), removed=6000)).cost(None)
    assert drawn(chart) == [[(0, 0), (3600, 7)]] and "$106.00 in the end" in chart.note


def test_gpus_of_all_nodes_are_averaged_and_a_missing_reading_is_a_gap():
    samples = [
        sampled(0, [[100, 80, None, 60, 60]]),
        sampled(0, [[20, 20, 40, 40, None, None, 0, 0]], node=1, step=30),
    ]
    use, memory = timeline(attempt(0, 10)).gpus(samples)
    assert drawn(use) == [[(0, 60), (60, 60)], [(180, 30), (240, 60)]]
    assert drawn(use, "band")[0] == [(0, 20), (60, 40), (60, 80), (0, 100)]
    assert drawn(memory)[0] == [(0, 62.5), (60, 60)]


def test_labels_that_would_collide_are_joined():
    chart = Chart("", axes.Axis(0, 100), axes.Axis(0, 100))
    for x, y, label in [(50, 50, "A"), (51, 51, "B"), (90, 50, "C")]:
        chart.mark("dot", "c0", x, y, "", label)
    assert [(label.text, label.x, label.y) for label in chart.labels] == [("A B", 50.5, 49), ("C", 90, 50)]


def test_a_machine_that_reported_no_activity_shows_unknown_and_not_zero():
    text = page(unreported(receipt(reclaimed(0, 60))))
    assert re.search(r"Work lost</dt><dd><span[^>]*>unknown", text) and text.count(">unknown<") == 4


def test_characters_that_hide_or_reorder_text_are_spelt_out():
    text = hostile("é\u202egnp.exe\x1b[2J\0")
    assert r"é\u202egnp.exe\x1b[2J\x00" in text and text.replace("\n", "").isprintable()
