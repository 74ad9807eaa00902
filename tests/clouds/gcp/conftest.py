import time
from datetime import datetime
from types import SimpleNamespace

import pytest

from dayfly.components.gcp import api, launch
from dayfly.record import formats
from dayfly.stacks.reporter import Clock
from tests.clouds.gcp.emulator.cloud import Cloud
from tests.clouds.gcp.jobs import job
from tests.clouds.gcp.plugin import Google
from tests.harness import Rehearsal


@pytest.fixture
def cloud(request, tmp_path, workdir, monkeypatch):
    """A project with a bucket `records`, and its launcher logged in. With `booter`, machines really boot."""
    booter = request.getfixturevalue("booter") if "booter" in request.fixturenames else None
    monkeypatch.setattr(api, "RETRY_PAUSES", (0, 0))
    monkeypatch.setattr(launch, "POLL_SECONDS", 0.02)
    with Cloud(booter) as cloud:
        cloud.storage.add_bucket("records")
        for name, value in cloud.launcher_env(tmp_path).items():
            monkeypatch.setenv(name, value)
        yield cloud


@pytest.fixture
def one_clock(cloud, monkeypatch):
    """The launcher goes by the cloud's clock, and its waits move that on."""

    class CloudTime(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.fromtimestamp(cloud.clock(), tz)

    def sleep(_clock, seconds):
        cloud.clock.advance(seconds)
        time.sleep(0.001)

    monkeypatch.setattr(formats, "datetime", CloudTime)
    monkeypatch.setattr(Clock, "sleep", sleep)
    monkeypatch.setattr(api, "time", SimpleNamespace(sleep=cloud.clock.advance, monotonic=cloud.clock))


@pytest.fixture
def open_run(cloud, one_clock):
    """Opens a run of `job(...)`, to be driven in this process. Its machines do not boot."""
    return lambda name=None, **changes: Rehearsal(job(**changes), lambda: Google(cloud), name=name)
