import types

from dayfly.trainer.agent.machine import Machine
from dayfly.trainer.agent.telemetry.journal import Journal
from dayfly.trainer.agent.telemetry.timesheet import Timesheet
from tests.plan.test_decide import RECORD, at
from tests.trainer.machine import FakeClock


def test_idle_time_is_summed_and_a_checkpoint_dates_from_its_writing():
    clock = types.SimpleNamespace(minute=0)
    sheet = Timesheet(
        lambda: at(clock.minute), FakeClock(epoch=1000)
    )  # the machine's own clock may be anywhere
    sheet.begin()
    sheet.sampled(None)
    assert sheet.activity().idle_seconds is None
    for clock.minute, is_idle in enumerate([True, True, False, None, True, True, True], 1):
        sheet.sampled(is_idle)
    sheet.saved((1000 - 120) * 10**9)
    sheet.saved((1000 - 300) * 10**9)  # an older step is stored after the newest
    seen = sheet.activity()
    assert (seen.saved_at, seen.idle_seconds, seen.unsaved_idle_seconds) == (at(5), 300, 120)


def test_a_metric_that_turns_nan_loses_its_last_value(tmp_path):
    volume = Machine(tmp_path)
    volume.metrics.write_text('{"loss": 0.1, "step": 1}\n{"loss": NaN, "step": 2}\n')
    journal = Journal(RECORD, 1, volume, lambda: at(0))
    journal.read_metrics()
    assert journal.metrics == {"step": 2}
