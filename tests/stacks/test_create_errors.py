"""The loop, when `up` fails for a cause that dayfly does not know."""

import pytest

from dayfly.errors import StillBillingError
from dayfly.plan.receipt import exit_code
from dayfly.stacks.engine.driver import PulumiFailure
from tests.harness import Rehearsal

pytestmark = pytest.mark.usefixtures("workdir", "skipping_clock")
JOB = {"provider": "local", "run": "sleep 600"}


def break_engine(job, *errors):
    """The next `up`s fail before they declare anything."""
    waiting, real = list(errors), job.engine.up

    def up():
        if waiting:
            raise PulumiFailure(waiting[0], waiting.pop(0))
        real()

    job.engine.up = up


def test_an_engine_that_never_works_ends_a_new_run_with_its_last_error():
    job = Rehearsal(JOB)
    break_engine(job, "first", "second", "third", "fourth")
    receipt = job.watch()
    assert (receipt.detail, exit_code(receipt), receipt.leftovers) == ("third", 2, ())


@pytest.mark.slow
def test_a_command_that_never_waits_leaves_the_last_try_to_the_next_one():
    job = Rehearsal(JOB)
    break_engine(job, "first", "second")
    assert (job.lifecycle().step().status, len(job.record.requests())) == ("queued", 2)
    assert len(job.launch().attempts) == 1
    assert job.destroy().leftovers == ()


def test_a_broken_engine_does_not_end_a_run_that_waits_for_capacity():
    job = Rehearsal(JOB)
    break_engine(job, "full [dayfly-code=capacity_unavailable]", "wrong passphrase")
    with pytest.raises(StillBillingError, match="wrong passphrase"):
        job.launch()
    assert job.status().status == "queued"
