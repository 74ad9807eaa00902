import pytest

from tests.clouds import smoke


@pytest.mark.engine
@pytest.mark.slow
def test_the_smoke_test_finds_only_the_rigs_lack_of_a_firewall(booter, cloud, job):
    cloud.booter = booter
    smoke.assert_passed(smoke.run("verda", job), "verda", cloud, failing=["its ports are closed"])
    assert not cloud.contents()
