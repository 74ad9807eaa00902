from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dayfly.market.offer import Offer
from dayfly.plan.attempt_end import MachineStatus, conclude
from dayfly.plan.budget import time_to_save
from dayfly.plan.decide import KeepMachine, KeepVolume, Launch, Nothing, decide
from dayfly.plan.receipt import exit_code, receipt_of
from dayfly.record.formats import AttemptRequest, File, FrozenRun, Heartbeat, MachineInfo, Owner, Result
from dayfly.record.run_record import Attempt, RunRecord, RunState
from dayfly.record.store import Store
from dayfly.spec.model import JobSpec, Location

A, B = (
    Offer(
        provider="aws",
        region=region,
        zone=f"{region}-a",
        instance_type="t",
        rates={"compute": Decimal(price)},
    )
    for region, price in (("east", 2), ("west", 3))
)
DURATION = "max_run_duration_reached"
RECORD = RunRecord(Store(Location(url="s3://bucket")), "run")


def at(minutes):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=minutes)


def new_run(offers=(A, B), **limits):
    file, owner = File(path="", bytes=0), Owner(project="p", stack="s", name="s")
    spec = JobSpec(run="x", limits=limits)
    frozen = {"run_id": "run", "created_at": at(0), "fingerprint": "", "workdir": file, "agent": file}
    return RunState(FrozenRun(owner=owner, spec=spec, offers=offers, **frozen))


def launched(state, minute, reports=True):
    launch = decide(state, None, at(minute))
    work, life = time_to_save(launch.seconds)
    request = AttemptRequest(
        **{
            name: getattr(launch, name)
            for name in ("attempt_id", "number", "offer", "limit", "max_hourly_usd", "budget_usd")
        },
        name="m",
        created_at=at(minute),
        start_by=at(minute),
        work_seconds=work,
        life_seconds=life,
    )
    beat = Heartbeat(at=at(minute), phase="running") if reports else None
    attempt = Attempt(request, MachineInfo(instance_id="i", started_at=at(minute)), beat)
    return replace(state, attempts=(*state.attempts, attempt))


def last(state, **changes):
    return replace(state, attempts=(*state.attempts[:-1], replace(state.attempts[-1], **changes)))


def seen(state, minute=None, cause=None):
    return MachineStatus("i", "m", state, None, None if minute is None else at(minute), cause)


def ended(state, minute, cause="reclaimed"):
    return last(state, end=conclude(state.attempts[-1], seen("gone", minute, cause), at(minute)))


def refused(state, reason, minute=0):
    state = last(launched(state, minute, reports=False), machine=None)
    update = {"status": "refused" if reason else "failed", "reason": reason}
    return last(state, end=conclude(state.attempts[-1], None, at(minute)).model_copy(update=update))


def test_a_new_run_launches_the_first_offer_for_the_tighter_limit():
    assert decide(new_run(duration="6h"), None, at(0)) == Launch(1, 1, A, 21600, DURATION, 3)
    assert decide(new_run(duration="6h", budget=5), None, at(0)) == Launch(
        1, 1, A, 9000, "budget_exceeded", 2
    )


def test_a_wait_in_one_queue_is_not_followed_by_a_wait_in_another():
    queued = [offer.model_copy(update={"queues": True}) for offer in (A, B)]
    assert decide(refused(new_run((*queued, B)), "capacity_unavailable"), None, at(0)).offer == B
    assert decide(refused(new_run(queued), "quota_exceeded"), None, at(0)).offer == queued[1]


@pytest.mark.parametrize("market", ["on-demand", "spot"])
def test_a_running_machine_is_lost_only_after_a_long_silence(market):
    state = launched(new_run((A.model_copy(update={"market": market}),)), 0)
    assert decide(state, seen("running"), at(30)) == KeepMachine(state.attempts[0].request)
    assert decide(state, seen("running"), at(31)).number == 2
    assert conclude(state.attempts[0], seen("running"), at(31)).reason == "machine_lost"


@pytest.mark.parametrize("observed", [None, seen("running"), seen("gone", 5, "reclaimed")])
@pytest.mark.parametrize("cancelled", [False, True])
def test_a_committed_result_wins(observed, cancelled):
    state = last(launched(new_run(), 0), result=Result(status="succeeded", finished_at=at(5)))
    assert decide(replace(state, cancelled=cancelled), observed, at(6)) == Nothing("succeeded")


def test_a_failed_job_is_not_tried_again():
    result = Result(status="failed", reason="job_failed", exit_code=3, finished_at=at(5))
    state = last(launched(new_run(), 0), result=result)
    assert decide(state, None, at(6)) == Nothing("failed", "job_failed")
    receipt = receipt_of(RECORD, state, at(600))
    assert (receipt.exit_code, exit_code(receipt), receipt.cost.total_usd) == (3, 1, Decimal("0.1667"))


def test_limits_do_not_start_again_after_a_reclaim():
    state = launched(new_run(duration="1h"), 0)
    assert decide(state, seen("gone", 45, "reclaimed"), at(300)) == Launch(2, 2, A, 900, DURATION, 3)


def test_attempts_are_limited():
    state = ended(launched(ended(launched(new_run(attempts=2), 0), 1), 2), 3)
    assert decide(state, None, at(4)).reason == "provider_reclaimed"
    assert exit_code(receipt_of(RECORD, state, at(4))) == 4


@pytest.mark.parametrize(
    ("reports", "observed", "minute", "reason"),
    [
        (False, seen("gone", 2, "itself"), 3, "setup_failed"),
        (True, seen("running"), 62, "max_run_duration_reached"),
        (True, seen("gone", 60, "deadline"), 900, "max_run_duration_reached"),
    ],
)
def test_a_machine_that_ends_without_a_result_is_explained(reports, observed, minute, reason):
    state = launched(new_run(duration="1h"), 0, reports)
    assert decide(state, observed, at(minute)) == Nothing("failed", reason)


def test_a_kept_volume_is_kept_even_when_the_run_is_cancelled():
    state = replace(launched(new_run(), 0), cancelled=True)
    assert decide(state, seen("kept", 5), at(6)) == KeepVolume(state.attempts[0].request)


def test_a_refusal_is_no_attempt_and_costs_nothing():
    state = refused(new_run(queue="0s"), "capacity_unavailable")
    assert decide(state, None, at(1)) == Launch(2, 1, B, 86400, DURATION, 3)
    receipt = receipt_of(RECORD, refused(state, "capacity_unavailable"), at(1))
    assert (receipt.reason, receipt.attempts, receipt.cost.total_usd) == ("capacity_unavailable", (), 0)
    assert exit_code(receipt) == 3


def test_a_quota_rules_out_the_other_zones_of_its_region():
    offers = (A, A.model_copy(update={"zone": "b"}), B)
    assert decide(refused(new_run(offers), "capacity_unavailable"), None, at(1)).offer == offers[1]
    assert decide(refused(new_run(offers), "quota_exceeded"), None, at(1)).offer == B


def test_offers_without_capacity_are_asked_again_ever_more_slowly_until_the_queue_limit():
    state, minute, asked = new_run(queue="10m"), 0, []
    while isinstance(launch := decide(state, None, at(minute)), Launch):
        minute = (launch.not_before - at(0)).seconds // 60 if launch.not_before else minute
        asked.append((minute, launch.offer))
        state = refused(state, "capacity_unavailable", minute)
    assert asked == [(minute, offer) for minute in (0, 1, 3, 7, 10) for offer in (A, B)]
    receipt = receipt_of(RECORD, state, at(minute))
    assert [(line.offer, line.times) for line in receipt.passed_over] == [(str(A), 5), (str(B), 5)]
    assert (receipt.reason, receipt.attempts, exit_code(receipt)) == ("capacity_unavailable", (), 3)


def test_the_time_to_look_for_capacity_starts_again_after_a_reclaim():
    state = ended(launched(refused(new_run(), "capacity_unavailable"), 0), 600)
    state = refused(refused(state, "capacity_unavailable", 601), "capacity_unavailable", 601)
    assert decide(state, None, at(601)).not_before == at(602)


@pytest.mark.parametrize(("reason", "code"), [("credentials_rejected", 2), ("price_limit", 3)])
def test_a_refusal_that_waiting_cannot_mend_moves_on_and_is_never_repeated(reason, code):
    other = A.model_copy(update={"provider": "gcp"})
    state, asked = new_run((A, B, other)), []
    while isinstance(launch := decide(state, None, at(0)), Launch):
        asked.append(launch.offer)
        state = refused(state, reason)
    assert asked == ([A, B, other] if reason == "price_limit" else [A, other])
    assert (launch.reason, exit_code(receipt_of(RECORD, state, at(1)))) == (reason, code)


def test_the_volume_of_a_try_that_got_no_machine_is_on_the_receipt():
    offer = A.model_copy(update={"rates": {"compute": Decimal(2), "volume": Decimal("0.1")}})
    state = last(launched(new_run((offer,)), 0, reports=False), machine=None)
    receipt = receipt_of(
        RECORD, last(state, end=conclude(state.attempts[0], seen("stopped"), at(600))), at(900)
    )
    assert (receipt.attempts, receipt.cost.total_usd) == ((), 1)


def test_a_machine_that_a_launcher_gave_up_is_not_taken_for_a_healthy_one():
    assert decide(last(launched(new_run(), 0), given_up=True), seen("running"), at(1)).number == 2


def test_no_gpu_is_rented_again_for_less_time_than_it_takes_to_boot():
    state = launched(new_run((A.model_copy(update={"gpu": "L4"}),), budget=2), 0)
    assert decide(ended(state, 57), None, at(60)).seconds == 180
    assert decide(ended(state, 58), None, at(60)) == Nothing("failed", "budget_exceeded")


def test_a_create_that_lands_after_its_try_was_given_up_is_billed_and_does_not_end_the_run():
    state = last(launched(new_run(), 0, reports=False), machine=None)
    state = last(state, end=conclude(state.attempts[0], None, at(0)))
    late = replace(seen("stopped", 4, "itself"), started_at=at(1))
    assert decide(state, late, at(5)).seconds == 86400 - 180


def test_a_machine_that_never_reports_is_replaced_once_by_another_offer():
    state = launched(new_run((A, B, B.model_copy(update={"zone": "b"}))), 0, reports=False)
    assert decide(state, seen("running"), at(21)).offer == B
    state = last(state, end=conclude(state.attempts[0], seen("running"), at(21)))
    assert decide(launched(state, 21, reports=False), seen("running"), at(42)) == Nothing(
        "failed", "boot_timeout"
    )


@pytest.mark.parametrize(
    ("limits", "real", "stays"),
    [
        ({"price": 4}, "3.9", True),
        ({"price": 4}, "4.1", False),
        ({}, "2.1", False),
        ({"price": 4, "budget": 5}, "2.1", False),
        ({"price": 4, "budget": 5, "duration": "2h"}, "2.4", True),
    ],
)
def test_a_machine_dearer_than_its_quote_stays_only_within_what_was_approved(limits, real, stays):
    state = launched(new_run((A.model_copy(update={"gpu": "L4"}),), **limits), 0, reports=False)
    observed = replace(seen("running"), rates={"compute": Decimal(real)})
    assert isinstance(decide(state, observed, at(6)), KeepMachine) == stays
    receipt = receipt_of(RECORD, last(state, end=conclude(state.attempts[0], observed, at(6))), at(6))
    assert receipt.cost.total_usd == Decimal(real) / 10
    assert (receipt.reason == "price_limit") != stays


def test_a_machine_that_stopped_without_a_result_and_could_not_mark_its_volume_keeps_it():
    stopped, state = replace(seen("stopped", 5, "itself"), untagged=True), launched(new_run(), 0)
    assert decide(state, stopped, at(6)) == KeepVolume(state.attempts[0].request)
    done = last(state, result=Result(status="succeeded", finished_at=at(5)))
    assert decide(done, stopped, at(6)) == Nothing("succeeded")
    assert decide(last(state, heartbeat=None), stopped, at(6)) == Nothing("failed", "setup_failed")


def test_attempts_at_two_prices_are_summed_and_the_gap_is_free():
    state = ended(launched(new_run(duration="10h"), 0), 30)
    state = ended(launched(refused(state, "capacity_unavailable"), 120), 180)
    receipt = receipt_of(RECORD, state, at(999))
    assert [(line.number, line.usd) for line in receipt.attempts] == [(1, 1), (2, 3)]
    assert (receipt.status, receipt.cost.total_usd, receipt.cost.worst_case_usd) == ("interrupted", 4, 30)


def test_an_unwatched_machine_costs_up_to_its_deadline_unless_it_cannot_end_itself():
    for offer, total in ((A, 2), (A.model_copy(update={"ends_itself": False}), 10)):
        assert (
            receipt_of(RECORD, launched(new_run((offer,), duration="1h"), 0), at(300)).cost.total_usd == total
        )


@pytest.mark.parametrize("claimed", [-600, 10**6])
def test_a_machines_own_times_cannot_make_the_cost_negative_or_huge(claimed):
    state = last(launched(new_run(), 0), result=Result(status="succeeded", finished_at=at(claimed)))
    assert 0 <= receipt_of(RECORD, state, at(60)).cost.total_usd <= 2


@given(st.integers(1, 600), st.integers(1, 30), st.lists(st.integers(1, 200), max_size=8))
def test_no_history_of_reclaims_passes_a_limit(duration, budget, lives):
    state, minute, used = new_run(duration=f"{duration}m", budget=budget), 0, 0
    for life in lives:
        if not isinstance(launch := decide(state, None, at(minute)), Launch):
            break
        lived = min(life * 60, launch.seconds) // 60
        state = ended(launched(state, minute), minute + lived)
        minute, used = minute + lived + 7, used + lived
    cost = receipt_of(RECORD, state, at(minute)).cost
    assert used <= duration and len(state.attempts) <= 5
    assert cost.total_usd == sum(item.usd for item in cost.items) <= cost.worst_case_usd <= budget


@given(st.integers(1, 10**7))
def test_there_is_always_time_to_save_and_from_two_minutes_up_it_is_within_the_limit(seconds):
    work, life = time_to_save(seconds)
    assert 0.75 * seconds <= work <= seconds and life - work >= 30
    assert life == seconds or seconds < 120
