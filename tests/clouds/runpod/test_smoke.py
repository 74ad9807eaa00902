import pytest

from tests.clouds import smoke


@pytest.mark.engine
@pytest.mark.slow
def test_the_smoke_test_passes_and_leaves_an_empty_account(booter, cloud, job):
    cloud.booter = booter
    smoke.assert_passed(smoke.run("runpod", job), "runpod", cloud)
    assert cloud.live == {}
