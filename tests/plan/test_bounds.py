"""The range on a receipt, for each thing that can be unknown. The machine costs $0.10 a minute."""

from dataclasses import replace
from decimal import Decimal

import pytest

from dayfly.plan.attempt_end import MachineStatus, conclude, joined
from dayfly.plan.bounds import bounded, merged, seen_in
from dayfly.plan.decide import Nothing, after_ends
from dayfly.plan.receipt import as_of, kept_volume, receipt_of
from dayfly.record.formats import Heartbeat, Result, Seen
from dayfly.record.run_record import Attempt
from dayfly.report.cost.showback import showback
from dayfly.report.pages.run import page
from tests.plan.test_decide import RECORD, at, last, launched, new_run
from tests.report.runs import offer

RUNNING = MachineStatus("i", "m", "running", at(0))
WITH_VOLUME = offer(rates={"compute": Decimal(6), "volume": Decimal("0.6")})
DONE = Result(status="succeeded", finished_at=at(5))


def run(machine=None, beat=5, **limits):
    """Launched at minute 0, and last heard of at minute `beat`."""
    state = launched(new_run((machine or offer(),), **{"duration": "1h"} | limits), 0)
    return last(state, heartbeat=Heartbeat(at=at(beat), phase="running", holds_files=True))


def end_of(attempt, answers):
    """`answers` is what the provider said, by minute."""
    seen = merged(
        *(seen_in(attempt.request, said, at(minute), at(minute)) for minute, said in answers.items())
    )
    now = max(answers)
    return bounded(attempt, conclude(attempt, answers[now], at(now), False, seen.at), seen, at(now))


def ended(state, answers):
    return last(state, end=end_of(state.attempts[-1], answers))


def figures(state, minute=1000):
    cost = receipt_of(RECORD, state, at(minute)).cost
    return tuple(map(float, (cost.min_usd, cost.total_usd, cost.max_usd)))


def test_an_end_that_the_provider_reports_leaves_no_range():
    state = ended(run(), {50: replace(RUNNING, state="gone", ended_at=at(7))})
    assert figures(state) == (0.7, 0.7, 0.7)
    assert receipt_of(RECORD, state, at(60)).cost_range is None


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ({20: None}, (0.5, 0.5, 2)),
        ({8: RUNNING, 9: None, 20: None}, (0.8, 0.8, 0.9)),
        ({600: None}, (0.5, 0.5, 6.1)),
        ({90: RUNNING, 100: None}, (9, 9, 10)),
        ({0: None, 8: RUNNING, 20: None}, (0.8, 0.8, 2)),
        ({20: replace(RUNNING, state="stopped", ended_at=at(7), end_is_exact=False)}, (0.7, 0.7, 2)),
    ],
    ids=["first seen gone", "polls", "deadline", "past its deadline", "listed late", "watchdog"],
)
def test_an_unreported_end_lies_between_the_last_sign_of_life_and_the_first_absence(answers, expected):
    assert figures(ended(run(), answers)) == expected


def test_no_deadline_bounds_a_machine_that_cannot_end_its_bill():
    assert figures(ended(run(offer(ends_itself=False)), {600: None})) == (0.5, 0.5, 60)


def test_an_open_run_is_certain_only_up_to_its_last_heartbeat():
    assert figures(run(), 20) == (0.5, 2, 2)
    assert figures(last(run(), result=DONE), 20) == (0.5, 0.5, 2)
    assert receipt_of(RECORD, run(), at(5.1)).cost_range is None


def test_a_start_that_nobody_saw_may_have_been_as_late_as_the_claim():
    state = last(run(), machine=None)
    attempt, seen = state.attempts[0], Seen(started_by=at(2), ended_at=at(5), gone_by=at(9))
    end = bounded(attempt, conclude(attempt, None, at(9)), seen, at(9))
    assert figures(last(state, end=end)) == (0.3, 0.5, 0.5)
    told = Seen(machine=seen_in(attempt.request, replace(RUNNING, started_at=at(1)), at(3), at(3)).machine)
    assert figures(last(state, end=bounded(attempt, end, merged(seen, told), at(9)))) == (0.4, 0.4, 0.4)


def test_a_create_that_left_no_trace_may_have_given_a_machine():
    state = ended(last(run(), machine=None, heartbeat=None), {10: None})
    assert figures(state) == (0, 0, 1)
    assert after_ends(state).seconds == 54 * 60


def test_bytes_may_have_been_sent_after_the_last_heartbeat_but_not_after_the_result():
    state, gone = run(offer(egress_usd_gb=Decimal("0.09"))), replace(RUNNING, state="gone", ended_at=at(5))
    assert figures(ended(state, {9: gone})) == (0.5, 0.5, 0.59)
    assert figures(ended(last(state, result=DONE), {9: gone})) == (0.5, 0.5, 0.5)


def test_inputs_may_not_all_have_reached_a_machine_that_died_while_staging():
    state = last(run(offer(staging_usd=Decimal(3))), heartbeat=Heartbeat(at=at(5), phase="staging"))
    assert figures(ended(state, {5: None})) == (0.5, 3.5, 3.5)


def test_a_volume_lasted_from_when_it_was_last_seen_until_it_was_first_missed():
    kept = replace(RUNNING, state="kept", ended_at=at(5))
    state = last(run(WITH_VOLUME), result=DONE)
    assert figures(ended(state, {10: kept, 100: None})) == (0.6, 0.6, 1.5)
    assert figures(ended(state, {100: replace(kept, state="gone")})) == (0.55, 0.55, 0.55)


def test_the_upper_end_of_a_stored_receipt_rises_while_its_volume_is_kept():
    state = ended(last(run(WITH_VOLUME), result=DONE), {10: replace(RUNNING, state="kept", ended_at=at(5))})
    written = receipt_of(RECORD, state, at(10), [kept_volume(state.attempts[0], "vol")])
    assert as_of(written, at(110)).cost.bounds == (Decimal("0.6"), Decimal("1.6"))


def test_each_node_has_its_own_range():
    state = run(offer().times(2))
    whole = state.attempts[0]
    nodes = [replace(whole, request=request) for request in whole.request.nodes]
    end = joined(
        replace(whole, nodes=tuple(nodes)),
        [end_of(nodes[0], {6: None}), end_of(nodes[1], {9: RUNNING, 11: None})],
    )
    assert figures(replace(state, attempts=(Attempt.of(whole.request, nodes, end),))) == (1.4, 1.4, 1.7)


@pytest.mark.parametrize(("duration", "left"), [("30m", 22), ("1h", 49), ("24h", 24 * 60 - 25)])
def test_a_run_resumes_however_late_its_loss_is_noticed(duration, left):
    assert after_ends(ended(run(duration=duration), {7: None})).seconds > left * 60
    assert after_ends(ended(run(duration=duration), {6000: None})).seconds == left * 60


def test_a_budget_counts_the_upper_end():
    assert after_ends(ended(run(budget=3), {20: None})).seconds == 10 * 60
    assert after_ends(ended(run(budget=3), {600: None})) == Nothing("failed", "budget_exceeded")


def test_a_free_machine_that_crashed_unseen_keeps_the_rest_of_its_time():
    assert after_ends(ended(run(offer(0)), {600: None})).seconds == 55 * 60


def test_the_cost_report_and_the_page_give_the_range():
    unsure = receipt_of(RECORD, ended(run(), {20: None}), at(20))
    sure = receipt_of(RECORD, ended(run(), {5: None}), at(20))
    report = showback([unsure, sure])
    assert (report.min_usd, report.total.usd, report.max_usd, report.uncertain_runs) == (
        1,
        1,
        Decimal("2.5"),
        1,
    )
    assert "between $0.5000 and $2.00" in page(unsure, [], [], None, at(20))
    assert "between $" not in page(sure, [], [], None, at(20))
