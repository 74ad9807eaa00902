"""The deadline, on a machine whose clock is wrong or is set while the job runs."""

import types
from datetime import timedelta

import pytest

from dayfly.record.formats import AttemptRequest
from dayfly.record.run_record import REQUEST, attempt_key
from dayfly.trainer.agent import stops
from dayfly.trainer.agent.machine import Machine
from tests.trainer.machine import OLD

OFF = timedelta(minutes=10)
RIGHT = timedelta(0)


@pytest.mark.parametrize(
    ("at_boot", "at_start", "later", "slept"),
    [
        (OFF, OFF, OFF, 0),
        (-OFF, -OFF, -OFF, 0),
        (-OFF, RIGHT, RIGHT, 0),
        (-OFF, -OFF, RIGHT, 0),
        (OFF, OFF, RIGHT, 0),
        (RIGHT, RIGHT, RIGHT, 600),
    ],
)
def test_the_job_and_the_machine_end_by_the_stores_time(tmp_path, at_boot, at_start, later, slept):
    request = OLD.read(attempt_key(1, REQUEST), AttemptRequest).model_copy(
        update={"work_seconds": 900, "life_seconds": 1000}
    )
    world = types.SimpleNamespace(seconds=30, error=at_start, slept=0)
    clock = types.SimpleNamespace(
        monotonic=lambda: world.seconds - world.slept,
        wall=lambda: (request.created_at + world.error).timestamp() + world.seconds,
    )
    (tmp_path / "booted").write_text(str(int((request.created_at + at_boot).timestamp()) + 20))
    record = types.SimpleNamespace(clock_offset=lambda: -world.error)
    machine = stops.Stops(record, request, Machine(tmp_path, clock), -world.error)

    world.seconds, world.error, world.slept = 899, later, slept
    for _ in range(2):
        machine.follow_clock()
    assert machine.current() is None
    world.seconds = 900
    assert machine.current().reason == request.limit
    assert int((tmp_path / "deadline").read_text()) == (request.deadline + later).timestamp()
