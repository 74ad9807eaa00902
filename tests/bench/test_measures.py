import json
import threading
from types import SimpleNamespace

import pytest

from dayfly.errors import StoreError
from dayfly.record import bench
from dayfly.record.store import Store
from dayfly.spec.model import Location
from dayfly.trainer.agent.bench import hardware, step_times
from dayfly.trainer.agent.health.readings import Load
from dayfly.trainer.agent.machine import Machine
from tests.bench.made import result


@pytest.fixture
def store(tmp_path):
    return Store(Location(url=str(tmp_path / "store")))


def seen(lines, warmup=10, announces=False):
    steps = step_times.StepTimes(warmup, announces)
    for at, line in lines:
        steps.see(line if isinstance(line, bytes) else json.dumps(line).encode(), at)
    return steps


def test_a_slow_warm_up_is_left_out_of_the_rate():
    steps = seen((step if step <= 10 else 10 + (step - 10) / 4, {"step": step}) for step in range(1, 111))
    per_second, samples = step_times.rates(steps.spans(5), 32)
    assert (per_second.values, samples.values) == ((4,) * 5, (128,) * 5)


def test_the_jobs_own_count_of_samples_wins_and_without_any_they_are_missing():
    counted = seen((step, {"step": step, "samples": 7 * step}) for step in range(1, 30))
    assert step_times.rates(counted.spans(2), 32)[1].median == 7
    assert step_times.rates(seen((step, {"step": step}) for step in range(1, 30)).spans(2), None)[1] is None


def test_lines_that_a_buffer_held_back_do_not_bend_the_rate():
    steps = seen((-(-step // 20) * 2.0, {"step": step}) for step in range(1, 201))
    assert step_times.rates(steps.spans(5), None)[0].values == (10,) * 5


@pytest.mark.parametrize(("count", "repeats"), [(5, 0), (40, 0), (130, 2), (900, 5)])
def test_a_short_job_gets_fewer_repeats_or_none(count, repeats):
    assert len(seen((step / 100, {"step": step}) for step in range(1, count)).spans(5)) == repeats


def test_what_is_no_step_is_passed_over():
    odd = [
        b"[1]",
        b"{",
        b"\xff",
        b'{"step": NaN}',
        {"step": "3"},
        {"step": True},
        {"step": -1},
        {"step": 10**400},
    ]
    assert seen(enumerate(odd)).first is None


def test_a_recipes_opening_lines_are_not_its_first_step():
    lines = [(0, {"step": 40, "total_steps": 90}), (5, {"step": 40, "eval_loss": 1}), (9, {"step": 41})]
    assert seen(lines, announces=True).first == step_times.Point(9, 41)


@pytest.mark.parametrize(
    ("resumed", "lost"), [(5000, (0, 0)), (4000, (1000, 500)), (0, (5000, 2500)), (6000, (0, 0))]
)
def test_lost_work_is_what_came_after_the_checkpoint(resumed, lost):
    kept = seen((step / 2, {"step": step}) for step in range(1, 5001)).thinned()
    assert len(kept) <= 500
    assert step_times.lost(kept, resumed) == pytest.approx(lost)


def test_gpu_load_counts_only_within_the_timed_span(monkeypatch, tmp_path):
    loads = iter([[Load(0, 0, 9, 99)], [Load(0, 90, 5, 99), Load(1, 70, 6, 99)], [Load(0, None, None, None)]])
    times, gauge, done = iter([1, 2, 2, 3]), hardware.Gauge(), threading.Event()
    monkeypatch.setattr(done, "wait", lambda _: len(gauge.readings) == 4)
    monkeypatch.setattr(hardware.gpu_load, "loads", lambda *_: next(loads))
    gauge.keep_reading(Machine(tmp_path, SimpleNamespace(wall=lambda: next(times))), (), done)
    assert gauge.between(2, 3) == {"gpu_utilization_percent": 80, "peak_memory_bytes": 6}
    assert gauge.between(3, 9) == {"gpu_utilization_percent": None, "peak_memory_bytes": None}


def test_the_stores_probe_is_booked_as_egress_and_leaves_nothing(store, tmp_path, monkeypatch):
    file, booked = tmp_path / "file", []
    assert hardware.time_disk(file, 2).bytes == file.stat().st_size == 2 * 2**20
    found = hardware.time_store(store, "probe", file, lambda size: booked.append)
    assert (sum(booked), len(found.read_bytes_per_second.values)) == (3 * found.bytes, 3)

    def fail(*_):
        raise StoreError("down")

    monkeypatch.setattr(store, "stream", fail)
    with pytest.raises(StoreError):
        hardware.time_store(store, "probe", file, lambda size: booked.append)
    assert not list(store.objects(""))


def test_results_come_oldest_first_and_an_unreadable_one_is_named(store):
    for day in (10, 2):
        bench.write(store, result(day, 100))
    store.put("bench/damaged.json", b"[")
    store.put("bench/newer.json", b'{"format": 99}')
    skipped = []
    assert bench.results(store, skipped.append) == [result(2, 100), result(10, 100)]
    assert [error.what.split()[-1] for error in skipped] == ["damaged", "dayfly"]
