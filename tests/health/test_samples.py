import random
import types
from dataclasses import replace
from datetime import timedelta

import pytest

from dayfly.plan.usage import gpu_use
from dayfly.record import samples
from dayfly.record.formats import Activity, GpuUse, Heartbeat
from dayfly.record.run_record import REQUEST, RunRecord, attempt_key
from dayfly.record.store import Store
from dayfly.spec.model import Location
from dayfly.trainer.agent.health.gpu_load import LoadHistory
from dayfly.trainer.agent.health.readings import Load
from tests.plan.test_decide import at, launched, new_run


def chart_of(readings):
    clock = types.SimpleNamespace(seconds=0)
    chart = LoadHistory(lambda: at(0) + timedelta(seconds=clock.seconds))
    for clock.seconds, loads in readings:
        chart.take(loads)
    return chart


def test_a_long_run_keeps_its_means_peaks_and_gaps_in_few_points():
    dice = random.Random(1)
    taken = {
        s: (dice.randrange(101), dice.randrange(2**36)) for s in range(0, 40_000, 5) if not 9000 < s < 9900
    }
    chart = chart_of(
        (second, [Load(0, *load, 2**36), Load(1, None, None, None)]) for second, load in taken.items()
    )
    found = chart.samples()
    first, silent = found.gpus
    assert (found.step_seconds, len(found.times), found.times[3]) == (160, 250, at(8))
    for place in range(250):
        loads = [taken[second] for second in range(place * 160, place * 160 + 160, 5) if second in taken]
        mean = round(sum(percent for percent, _ in loads) / len(loads), 1) if loads else None
        assert first.utilization_percent[place] == mean
        assert first.used_bytes[place] == max((used for _, used in loads), default=None)
    assert None in first.used_bytes and {*silent.used_bytes, *silent.utilization_percent} == {None}
    assert (chart.use().readings, chart.use().peak_memory_bytes) == (
        len(taken),
        max(u for _, u in taken.values()),
    )


def test_what_is_missing_is_not_zero():
    assert chart_of([(0, [])]).samples() is None
    assert chart_of([(0, [Load(0, None, None, None)])]).use() is None
    use = chart_of([(0, [Load(0, None, 5, None)])]).use()
    assert (use.mean_utilization_percent, use.peak_memory_bytes) == (None, 5)
    assert chart_of([(0, [Load(0, 0, 0, 8)])]).use().mean_utilization_percent == 0


def test_the_receipt_weighs_attempts_by_their_readings():
    (attempt,) = launched(new_run(), 0).attempts

    def reporting(mean, peak, readings):
        use = GpuUse(
            mean_utilization_percent=mean, peak_memory_bytes=peak, memory_bytes=99, readings=readings
        )
        return replace(attempt, heartbeat=Heartbeat(at=at(0), phase="running", activity=Activity(gpus=use)))

    group = replace(attempt, nodes=(reporting(100, 7, 30), reporting(None, 9, 0)))
    use = gpu_use([attempt, reporting(20, None, 10), group])
    assert (use.mean_utilization_percent, use.peak_memory_bytes, use.readings) == (80, 9, 40)
    assert gpu_use([attempt]) is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[50.0]", "[NaN]"),
        ("[50.0]", "[101]"),
        ("[50.0]", "[50,50]"),
        ("[50.0]", '["<script>"]'),
        ("2026-01-01", "9999-12-31"),
        pytest.param("{", " " * 2**20 + "{", id="huge"),
        ("}", ""),
    ],
)
def test_the_reader_leaves_out_what_a_machine_has_spoilt(tmp_path, old, new):
    record = RunRecord(Store(Location(url=str(tmp_path))), "run")
    sound, request = (
        chart_of([(0, [Load(0, 50, 5, 8)])]).samples(),
        launched(new_run(), 0).attempts[0].request,
    )
    for attempt_id, text in ((1, sound.model_dump_json().replace(old, new, 1)), (2, sound.model_dump_json())):
        record.write(
            attempt_key(attempt_id, REQUEST),
            request.model_copy(update={"attempt_id": attempt_id, "number": attempt_id}),
        )
        record.store.put(record.key(attempt_key(attempt_id, samples.SAMPLES)), text.encode())
    assert list(samples.read(record)) == [samples.MachineSamples(2, 0, sound)]
