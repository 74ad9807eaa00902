import math
import threading

import pytest

from dayfly.components.gcp import api
from tests.clouds import kept_disks, smoke
from tests.clouds.gcp.jobs import job
from tests.clouds.gcp.plugin import Google
from tests.clouds.kit.plugin import on_path
from tests.harness import wait_for


@pytest.mark.engine
@pytest.mark.slow
def test_the_smoke_test_passes_and_leaves_an_empty_project(booter, cloud, tmp_path):
    kept_disks.fit(booter, cloud, tmp_path / "bay")
    cloud.iam.grant_delay = math.inf  # a real boot takes minutes, during which the quota is read

    def release():
        wait_for(lambda: cloud.compute.created)
        asked = len(cloud.api.seen("GET", "regions/us-central1$"))
        wait_for(lambda: len(cloud.api.seen("GET", "regions/us-central1$")) > asked)
        cloud.iam.grant_delay = 0

    threading.Thread(target=release, daemon=True).start()
    with on_path(lambda: Google(cloud), tmp_path / "plugins"):
        report = smoke.run("gcp", job())
    smoke.assert_passed(report, "gcp", cloud)
    assert "the machine cannot write outside its run's record" in report.marked("ok")
    assert cloud.contents() == []


@pytest.mark.slow
def test_a_missing_right_is_reported_with_its_remedy_and_without_the_project(cloud):
    project = api.project(None)  # the login's
    cloud.api.fault("POST", "testIamPermissions", 200, {"permissions": []}, times=math.inf)
    report = smoke.run("gcp", job())
    assert "you lack compute.instances.create" in report.text and "roles/" in report.text
    assert project not in report.text and (report.code, cloud.meter.total()) == (1, 0)
