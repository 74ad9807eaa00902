"""What follows a create that failed for a cause that dayfly does not know."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dayfly.plan.decide import Launch, Nothing, decide
from dayfly.plan.receipt import exit_code, receipt_of
from tests.plan.test_decide import RECORD, A, B, at, ended, last, launched, new_run, refused

C, D = (B.model_copy(update={"zone": zone}) for zone in "cd")
OTHER = A.model_copy(update={"provider": "gcp"})
FULL = "capacity_unavailable"


def tries(state, answer=lambda offer: None, minute=0):
    """Fails each launch as soon as it is due. Gives the minute and offer of each, and the last state."""
    asked = []
    while isinstance(launch := decide(state, None, at(minute)), Launch):
        minute = max(minute, (launch.not_before - at(0)).seconds / 60 if launch.not_before else 0)
        asked.append((minute, launch.offer))
        state = refused(state, answer(launch.offer), minute)
        state = last(state, end=state.attempts[-1].end.model_copy(update={"detail": f"try {len(asked)}"}))
        assert len(asked) < 100
    return asked, state


@pytest.mark.parametrize(
    ("offers", "order"),
    [
        ((A,), [A, A, A]),
        ((A, B), [A, B, A]),
        ((A, B, C, D), [A, B, C]),
        ((A, OTHER, B), [A, OTHER, B, A, OTHER, OTHER]),
    ],
)
@pytest.mark.parametrize("queue", ["0s", "24h"])
def test_an_error_leads_to_the_next_offer_and_the_third_gives_up_its_provider(offers, order, queue):
    asked, state = tries(new_run(offers, queue=queue))
    assert [offer for _, offer in asked] == order
    assert decide(state, None, at(9)) == Nothing("failed", None, f"try {len(order)}")
    assert exit_code(receipt_of(RECORD, state, at(9))) == 2


@pytest.mark.parametrize(("queue", "minutes"), [("15m", [0, 0, 0.5]), ("0s", [0, 0, 0])])
def test_the_last_try_waits_so_that_one_short_outage_cannot_use_up_all_three(queue, minutes):
    assert [minute for minute, _ in tries(new_run((A, B, C), queue=queue))[0]] == minutes


def test_errors_far_apart_do_not_end_a_long_wait_for_capacity():
    answers = itertools.cycle([None, None, FULL])
    asked, state = tries(new_run((A,), queue="1h"), lambda offer: next(answers))
    assert (asked[-1][0] >= 60, decide(state, None, at(99)).reason) == (True, FULL)


@pytest.mark.parametrize(("queue", "minutes"), [("0s", [5, 5, 5]), ("5m", [5, 5, 5.5, 6.5, 8.5, 10.5])])
def test_a_run_that_has_trained_outlasts_errors_until_the_queue_limit(queue, minutes):
    asked, _ = tries(ended(launched(new_run(queue=queue), 0), 5), minute=5)
    assert [minute for minute, _ in asked] == minutes


def test_the_count_starts_again_after_a_usable_machine():
    state = ended(launched(refused(refused(new_run((A,), queue="0s"), None), None), 0), 5)
    assert len(tries(state, minute=5)[0]) == 3


@given(st.lists(st.sampled_from([None, FULL, "quota_exceeded", "price_limit"]), min_size=1), st.booleans())
def test_the_tries_always_end_and_errors_alone_never_end_them_before_the_third(answers, has_trained):
    state, cycle = new_run((A, B, OTHER), queue="3m"), itertools.cycle(answers)
    _, state = tries(ended(launched(state, 0), 0) if has_trained else state, lambda offer: next(cycle))
    for provider in ("aws", "gcp"):
        ends = [one.end for one in state.attempts[has_trained:] if one.request.offer.provider == provider]
        assert len(ends) >= 3 or any(end.reason for end in ends)
