import pytest

from tests.clouds import smoke


@pytest.mark.engine
@pytest.mark.slow
def test_the_smoke_test_passes_and_leaves_an_empty_account(booter, cloud, job):
    cloud.booter = booter
    smoke.assert_passed(smoke.run("runpod", job), "runpod", cloud)
    assert cloud.live == {}


@pytest.mark.parametrize("stop_at", ["obeyed", "dropped"])
def test_it_finds_a_stop_time_that_runpod_drops(cloud, rehearse, monkeypatch, stop_at):
    monkeypatch.setenv("DAYFLY_MACHINE_RUNPOD_API_KEY", cloud.new_key())
    cloud.stop_at = stop_at
    (run := rehearse()).launch()
    assert smoke.module("vendors").stop_time(run.record)[0] is (stop_at == "obeyed")
