import pytest

from tests.clouds import smoke
from tests.clouds.vast.test_boot import rsync as rsync


@pytest.mark.engine
@pytest.mark.slow
@pytest.mark.usefixtures("rsync")
def test_the_smoke_test_passes_and_leaves_an_empty_account(booter, cloud, job):
    cloud.booter = booter
    smoke.assert_passed(smoke.run("vast", job), "vast", cloud)
    assert cloud.live == {}
