import math
import random

import pytest

from dayfly.record.bench import Repeats
from dayfly.report import bench_regression
from tests.bench.made import result


def alarms(history, noise, drop=0.0, jitter=0.02, trials=1000):
    """The share of checks that fail. `noise` is between runs, and `jitter` between a run's repeats."""
    dice = random.Random(history)

    def run(level=1.0):
        host = dice.gauss(0, noise)
        return Repeats(values=[100 * level * math.exp(host + dice.gauss(0, jitter)) for _ in range(5)])

    def fails():
        earlier, new = [run() for _ in range(history)], run(1 - drop)
        return new.median < bench_regression.bounds(earlier, new)[1]

    return sum(fails() for _ in range(trials)) / trials


@pytest.mark.parametrize(
    ("chance", "freedom", "printed"),
    [(0.975, 1, 12.706), (0.99, 2, 6.965), (0.99, 3, 4.541), (0.995, 10, 3.169), (0.95, 21, 1.721)],
)
def test_quantiles_are_those_of_the_tables(chance, freedom, printed):
    assert bench_regression.student_t(chance, freedom) == pytest.approx(printed, abs=0.001)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("history", "noise", "jitter", "most"),
    [
        (1, 0.03, 0.02, 0.01),
        (5, 0.03, 0.02, 0.015),
        (3, 0.01, 0.2, 0.015),
        (3, 0.1, 0.02, 0.05),
        (10, 0.1, 0.02, 0.025),
    ],
)
def test_an_unchanged_machine_seldom_fails(history, noise, jitter, most):
    assert alarms(history, noise, jitter=jitter) <= most


@pytest.mark.slow
@pytest.mark.parametrize(
    ("history", "noise", "drop"), [(1, 0.03, 0.4), (5, 0.03, 0.2), (20, 0.01, 0.1), (10, 0.1, 0.4)]
)
def test_a_real_fall_is_found(history, noise, drop):
    assert alarms(history, noise, drop, trials=300) >= 0.9


def outcome(new, stored):
    (verdict,) = bench_regression.check([new], [*stored, new])
    return verdict.outcome


@pytest.mark.parametrize(("rate", "said"), [(96, "ok"), (90, "slower"), (110, "faster"), (None, "missing")])
def test_a_steady_history_tolerates_only_a_small_fall(rate, said):
    assert outcome(result(30, rate), [result(day, 100) for day in range(20)]) == said


@pytest.mark.parametrize(
    ("other", "said"),
    [
        ({"machine": {"region": "us-west-2", "market": "spot"}}, "slower"),
        ({"machine": {"provider": "gcp"}}, "no_history"),
        ({"machine": {"gpu_count": 2}}, "no_history"),
        ({"machine": {"device": "another CPU"}}, "no_history"),
        ({"settings": {"batch": "128"}}, "no_history"),
        ({"name": "transformer"}, "no_history"),
        ({"status": "failed"}, "no_history"),
        ({"baseline": False}, "no_history"),
    ],
)
def test_only_like_is_compared_with_like(other, said):
    assert outcome(result(9, 50), [result(day, 100, **other) for day in range(5)]) == said


def test_an_upgrade_that_slows_is_found_and_named():
    stored = [result(day, 100, software={"torch": "2.12"}) for day in range(5)]
    (verdict,) = bench_regression.check([result(9, 50, software={"torch": "2.13"})], stored)
    assert (verdict.outcome, verdict.changed) == ("slower", ("torch 2.12 to 2.13",))


def test_the_history_begins_at_an_accepted_run_and_holds_the_newest():
    stored = [*(result(day, 100) for day in range(30)), result(30, 50, accepted=True)]
    new = result(40, 50)
    before, after = (bench_regression.check([new], some)[0] for some in (stored[:-1], stored))
    assert (before.outcome, before.runs, after.outcome, after.runs) == ("slower", 20, "ok", 1)


def test_a_check_of_many_runs_shares_one_risk():
    stored, new = [result(day, 100) for day in range(3)], [result(day, 100) for day in range(5, 10)]
    assert bench_regression.check(new, stored)[0].floor < bench_regression.check(new[:1], stored)[0].floor
