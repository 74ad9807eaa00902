"""What the agent keeps of a job's metrics."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dayfly.record import curves
from dayfly.record.curves import CURVES, MAX_CURVES, MAX_POINTS, Curves
from dayfly.record.run_record import REQUEST, RunRecord, attempt_key
from dayfly.record.store import Store
from dayfly.spec.model import Location
from dayfly.trainer.agent.machine import Machine
from dayfly.trainer.agent.telemetry.journal import Journal
from tests.pages.made_up import losses, traced
from tests.plan.test_decide import at
from tests.report.runs import attempt, offer


@pytest.fixture
def record(tmp_path):
    record = RunRecord(Store(Location(url=str(tmp_path / "store"))), "run")
    record.write(attempt_key(1, REQUEST), attempt(0, 1, offer(nodes=2)).request)
    return record


@pytest.fixture
def report(record, tmp_path):
    """Appends to the metrics file, and answers with the curves that the record then has."""
    volume = Machine(tmp_path)
    journal = Journal(record, 1, volume, lambda: at(0))

    def report(text):
        with volume.metrics.open("a") as file:
            file.write(text)
        journal.read_metrics()
        journal.send_curves()
        return {one.curve.name: (one.curve.steps, one.curve.means) for one in curves.read(record)}

    return report


def test_each_value_is_kept_once_at_its_step(report, record):
    assert report('not JSON\n[1]\n{"note": "x", "step": 0}\n') == {}
    assert not record.has(attempt_key(1, CURVES))
    report('{"step": 1, "total_steps": 9, "loss": 3}')
    report("")
    report('\n{"step": 2, "lo')
    assert report('ss": NaN}\n{"accuracy": 0.5}\n{"step": 3, "loss": 1, "ok": true}\n') == {
        "loss": ((1, 2, 3), (3, None, 1)),
        "accuracy": ((2,), (0.5,)),
    }


def test_values_that_a_resumed_job_only_repeats_are_no_new_points(report):
    lines = '{"step": 20, "eval_loss_before": 6, "loss": 2, "restored": true}\n{"step": 21, "loss": 1}\n'
    assert report(lines) == {"loss": ((21,), (1,))}


def test_a_long_curve_is_bounded_and_keeps_its_spike_and_its_nan():
    values = [1.0] * 20_000
    values[7_000], values[15_000] = 50, math.nan
    (curve,) = (one.curve for one in losses(values))
    assert MAX_POINTS / 2 <= len(curve.means) <= MAX_POINTS and (curve.count, curve.span) == (20_000, 128)
    assert curve.ranges[7_000 // 128] == (1, 50)
    assert curve.means[7_000 // 128] == pytest.approx(1 + 49 / 128, rel=1e-5)
    assert [abs(curve.steps[place] - 15_001) < 64 for place in curve.broken] == [True]


@pytest.mark.parametrize("steps", [[None] * 3, [1, 2, 1], [5, 5, 5], [math.nan] * 3])
def test_steps_that_do_not_rise_are_not_used(steps):
    (one,) = traced({"loss": 1} | ({} if step is None else {"step": step}) for step in steps)
    assert (one.curve.steps, one.curve.count) == (None, 3)


def test_a_flood_of_names_leaves_room_for_the_loss():
    names = [one.curve.name for one in traced([{f"layer_{n}": n for n in range(500)}, {"loss": 1}])]
    assert len(names) <= MAX_CURVES and "loss" in names


@given(st.lists(st.dictionaries(st.sampled_from(["step", "loss"]), st.floats() | st.just(10**400))))
def test_whatever_numbers_a_job_reports_can_be_stored(lines):
    kept = Curves(curves=[one.curve for one in traced(lines)])
    assert Curves.model_validate_json(kept.model_dump_json()) == kept
    assert sum(curve.count for curve in kept.curves) == sum("loss" in line for line in lines)


def test_the_lowest_node_that_reports_a_metric_counts(record):
    for node, line in enumerate([{"loss": 1}, {"loss": 2, "wait": 3}]):
        record.write(attempt_key(1, CURVES, node), Curves(curves=[one.curve for one in traced([line])]))
    assert [(one.curve.name, one.curve.means) for one in curves.read(record)] == [
        ("loss", (1,)),
        ("wait", (3,)),
    ]


@pytest.mark.parametrize(
    ("changes", "found"),
    [({}, 1), ({"means": [1, 2]}, 0), ({"broken": [1]}, 0), ({"means": [math.nan]}, 0), ({"span": 0}, 0)],
)
def test_format_1_opens_and_a_damaged_file_is_left_out(record, changes, found):
    curve = {
        "name": "loss",
        "count": 2,
        "span": 2,
        "steps": [1.5],
        "means": [2],
        "ranges": [[1, 3]],
        "broken": [],
    }
    record.store.put(
        record.key(attempt_key(1, CURVES)), json.dumps({"format": 1, "curves": [curve | changes]}).encode()
    )
    assert len(list(curves.read(record))) == found
