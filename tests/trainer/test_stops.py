"""The deadline, on a machine whose clock is wrong or is set while the job runs."""

import types
from datetime import timedelta

import pytest

from dayfly.record.formats import Intent
from dayfly.record.run_record import INTENT, in_slot
from dayfly.trainer.agent import stops
from dayfly.trainer.agent.volume import Volume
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
def test_the_job_and_the_machine_end_by_the_stores_time(
    tmp_path, monkeypatch, at_boot, at_start, later, slept
):
    intent = OLD.read(in_slot(1, INTENT), Intent).model_copy(
        update={"work_seconds": 900, "life_seconds": 1000}
    )
    world = types.SimpleNamespace(seconds=30, error=at_start, slept=0)
    monkeypatch.setattr(stops, "time", types.SimpleNamespace(monotonic=lambda: world.seconds - world.slept))
    monkeypatch.setattr(
        stops.Stops, "_wall", lambda _: intent.created_at + timedelta(seconds=world.seconds) + world.error
    )
    (tmp_path / "booted").write_text(str(int((intent.created_at + at_boot).timestamp()) + 20))
    record = types.SimpleNamespace(clock_offset=lambda: -world.error)
    machine = stops.Stops(record, intent, Volume(tmp_path), -world.error)

    world.seconds, world.error, world.slept = 899, later, slept
    for _ in range(2):
        machine.follow_clock()
    assert machine.current() is None
    world.seconds = 900
    assert machine.current().reason == intent.limit
    assert int((tmp_path / "deadline").read_text()) == (intent.deadline + later).timestamp()
