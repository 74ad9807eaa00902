"""State on Pulumi Cloud, whose refusal of a second update names no holder. The engine is real."""

import json
import os
import subprocess
import time

import psutil
import pytest

from dayfly.record import stores
from dayfly.record.store import Store
from dayfly.spec.model import Location
from dayfly.stacks.engine import backend, driver
from dayfly.stacks.reporter import Reporter
from tests.harness import dayfly, start_dayfly, wait_for
from tests.stacks.pulumi_cloud import TOKEN, PulumiCloud, Stack, Update

pytestmark = [pytest.mark.engine, pytest.mark.slow]


@pytest.fixture
def cloud(monkeypatch):
    with PulumiCloud() as server:
        monkeypatch.setenv("PULUMI_BACKEND_URL", server.url)
        monkeypatch.setenv("PULUMI_ACCESS_TOKEN", TOKEN)
        yield server


class Waits(Exception):
    pass


class Impatient(Reporter):
    def busy(self, text):
        raise Waits(text)


def test_the_update_of_a_killed_engine_is_cancelled_and_the_stack_removed(cloud, workdir, home):
    (workdir / "job.json").write_text(json.dumps({"provider": "local", "run": "sleep 600"}))
    launcher = start_dayfly("run", "job.json", "--yes", "--stack", "ci")
    wait_for(lambda: list(home.glob("machines/*")) or launcher.poll() is not None)
    assert launcher.poll() is None, launcher.communicate()
    for process in [psutil.Process(launcher.pid), *psutil.Process(launcher.pid).children()]:
        process.kill()
    launcher.communicate()
    (stack,) = cloud.stacks.values()
    assert stack.active
    other = os.environ | {"DAYFLY_HOME": str(workdir.parent / "other")}
    record = stores.find("ci")
    assert dayfly("destroy", record.url, "--json", env=other, timeout=300).json["leftovers"] == []
    assert [update.result for update in stack.updates if update.started] == ["cancelled", "succeeded"]
    assert not [*cloud.stacks, *home.glob("machines/*"), *record.store.objects("leases")]


def test_an_update_is_left_alone_while_an_engine_lives_or_for_an_hour_if_none_is_known(cloud, tmp_path):
    update = Update("update", started=time.time() - 3000, result="in-progress")
    cloud.stacks |= {("ours", "s"): Stack(updates=[update]), ("theirs", "prod"): Stack()}
    (stack,) = driver.stacks_of("ours", Store(Location(url=str(tmp_path))), Impatient())
    assert stack.owner == backend.new_owner("ours", "s", "s") and stack.requests() == []
    with pytest.raises(Waits):
        stack.destroy()

    update.started -= 1000
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as engine, stack.leases.held(engine):
        with pytest.raises(Waits):
            stack.destroy()
        engine.communicate()
    assert update.result == "in-progress"
    stack.destroy()
    assert update.result == "cancelled" and list(cloud.stacks) == [("theirs", "prod")]
