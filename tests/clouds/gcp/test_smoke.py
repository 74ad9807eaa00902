import pytest

from tests.clouds import kept_disks, smoke
from tests.clouds.gcp.jobs import job
from tests.clouds.gcp.plugin import Google
from tests.clouds.kit.plugin import on_path


@pytest.mark.engine
@pytest.mark.slow
def test_the_smoke_test_passes_and_leaves_an_empty_project(booter, cloud, tmp_path):
    kept_disks.fit(booter, cloud, tmp_path / "bay")
    with on_path(lambda: Google(cloud), tmp_path / "plugins"):
        report = smoke.run("gcp", job())
    smoke.assert_passed(report, "gcp", cloud)
    assert "the machine cannot write outside its run's record" in report.marked("ok")
    assert cloud.contents() == []
