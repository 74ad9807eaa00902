import math
from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dayfly.cli.views.reliability import text
from dayfly.record import bench
from dayfly.record.run_record import Attempt
from dayfly.report import intervals
from dayfly.report.reliability import reliability
from tests.compare.evidence import canary, ended, refused, spot
from tests.report.runs import attempt, offer, receipt, unreported


@pytest.mark.parametrize(
    ("events", "bounds"),  # chi-squared quantiles, halved
    [(0, (0, 3.6889)), (1, (0.02532, 5.5716)), (10, (4.7954, 18.3904)), (1000, (938.97, 1063.95))],
)
def test_the_interval_of_a_count_is_the_tabulated_one(events, bounds):
    assert intervals.poisson(events) == pytest.approx(bounds, rel=1e-4)


@pytest.mark.parametrize(
    ("counts", "bounds"),
    [((0, 10), (0, 0.3085)), ((5, 10), (0.1871, 0.8129)), ((9, 10), (0.555, 0.9975)), ((1, 1), (0.025, 1))],
)
def test_the_interval_of_a_share_is_the_tabulated_one(counts, bounds):
    assert intervals.binomial(*counts) == pytest.approx(bounds, abs=1e-4)


@given(st.floats(0.01, 8))
def test_the_interval_holds_the_true_rate_at_least_95_times_in_100(mean):
    holding = (count for count, (low, high) in enumerate(BOUNDS) if low <= mean <= high)
    assert sum(math.exp(-mean) * mean**count / math.factorial(count) for count in holding) >= 0.95


BOUNDS = [intervals.poisson(count) for count in range(20)]


def only(*receipts, **more):
    (standing,) = reliability(receipts, **more).markets
    return standing


def test_a_canary_gives_the_figures_that_were_worked_out_on_paper():
    found = only(canary())
    rate = found.reclaims_per_1000_hours
    assert (rate.value, rate.low, rate.high) == pytest.approx((40, 4.844, 144.49), rel=1e-3)
    assert (found.instance_hours, found.mttf_hours, found.mttr_seconds) == (50, 25, 15 * 60)
    assert (found.rework.redone_usd, found.rework.restart_usd, found.rework.usd) == (4, 2, 6)
    assert found.rework.share == pytest.approx(60 / 2930)
    assert only(canary(), save_seconds=50).checkpoint.seconds == 3000


def test_no_reclaim_is_no_proof_of_none():
    runs = [receipt(attempt(0, 72 * 60, spot()))]
    found = only(*runs)
    assert (found.mttf_hours, found.mttr_seconds, found.checkpoint.seconds) == (None, None, None)
    shown = text(reliability(runs))
    assert "0 per 1,000 (95% interval 0 to 51.2)" in shown
    assert "none failed; by the interval at least 19h31m" in shown
    assert "34m to be safe until one has failed, if a save takes 30s (supposed)" in shown


def test_the_save_time_is_the_users_or_else_a_reported_one():
    run = canary().model_copy(update={"metrics": {"checkpoint_write_seconds": 2}})
    assert (only(run).checkpoint.seconds, only(run).checkpoint.save_is) == (600, "measured")
    assert only(run, save_seconds=8).checkpoint.seconds == 1200


def test_a_forced_reclaim_tells_only_how_long_recovery_takes():
    found = only(canary().model_copy(update={"tags": {bench.KIND_TAG: bench.INTERRUPT}}))
    assert (found.reclaims, found.reclaims_per_1000_hours, found.rework) == (0, None, None)
    assert found.mttr_seconds == 15 * 60


def test_a_lost_machine_is_a_failure_but_no_reclaim_and_a_failing_job_is_neither():
    found = only(receipt(ended(0, 60, spot(), "machine_lost"), ended(60, 120, spot(), "job_failed")))
    assert (found.reclaims, found.failures, found.mttf_hours) == (0, 1, 2)


def test_recovery_lasts_until_the_job_runs_again_and_is_held_against_the_market_that_failed():
    other = offer(12, "gcp")
    run = receipt(
        ended(0, 60, spot(), saved=60),
        ended(60, 70, other, "gpu_unhealthy", began=70),
        attempt(70, 130, other, began=75),
    )
    aws, gcp = reliability([run]).markets
    assert (aws.mttr_seconds, aws.rework.restart_usd) == (15 * 60, 3)
    assert (gcp.failures, gcp.mttr_seconds, gcp.rework.usd) == (0, None, 0)


def test_a_machine_that_is_cancelled_as_it_boots_is_no_recovery():
    run = receipt(ended(0, 60, spot()), attempt(60, 63, spot(), status="cancelled", began=63))
    assert only(run).mttr_seconds is None


def test_an_open_run_counts_until_now():
    assert only(receipt(attempt(0, 90, spot(), status=None))).instance_hours == 1.5


def test_every_node_adds_hours_but_they_are_reclaimed_as_one():
    node = ended(0, 60, spot(), saved=30)
    request = node.request.model_copy(update={"offer": spot().times(2)})
    end = node.end.model_copy(update={"nodes": (node.end, node.end)})
    found = only(receipt(Attempt.of(request, [replace(node, request=one) for one in request.nodes], end)))
    assert (found.instance_hours, found.reclaims, found.rework.usd) == (2, 1, Decimal(6))


def test_a_machine_that_reported_no_activity_gives_rates_but_no_rework():
    silent = unreported(canary())
    found = only(silent)
    assert (found.mttf_hours, found.mttr_seconds, found.rework) == (25, None, None)
    mixed = only(silent, canary()).rework
    assert (mixed.unknown_attempts, mixed.share) == (3, only(canary()).rework.share)


def test_launches_are_counted_by_region_without_the_users_own_limits():
    east, east_b, west = (
        spot().model_copy(update={"region": zone[:4], "zone": zone})
        for zone in ("east-a", "east-b", "west-a")
    )
    run = receipt(
        refused(0, east),
        refused(1, east),
        refused(2, east_b),
        refused(3, west, "quota_exceeded"),
        ended(4, 5, west, "boot_timeout"),
        attempt(5, 9, west),
    )
    found = reliability([run], [east, east_b, west]).launches
    assert [(one.region, one.succeeded, one.tried) for one in found] == [("east", 0, 3), ("west", 1, 2)]
