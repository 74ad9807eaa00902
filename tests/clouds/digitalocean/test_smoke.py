import pytest

from tests.clouds import smoke
from tests.clouds.kit.plugin import on_path


@pytest.mark.engine
@pytest.mark.slow
def test_the_smoke_test_passes_and_leaves_an_empty_team(booter, cloud, job, tmp_path):
    cloud.booter = booter
    with on_path(cloud.plugin, tmp_path / "plugins"):
        smoke.assert_passed(smoke.run("digitalocean", job), "digitalocean", cloud)
    assert cloud.contents() == {}


def test_it_finds_a_region_without_volumes(cloud):
    cloud.region_features.remove("storage")
    holds, evidence = smoke.module("vendors").volumes_everywhere(None)
    assert holds is False and "tor1" in evidence
