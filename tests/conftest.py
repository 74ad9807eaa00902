import json
import math
import os
import pickle
import time
from datetime import timedelta

import pytest
from hypothesis import settings

from dayfly.cloud_init.render import TIMEOUTS
from dayfly.components.local.inventory import stop_processes
from dayfly.record import formats
from dayfly.stacks.reporter import Clock
from dayfly.trainer.agent.parameters import Timeouts
from tests import minio as minio_server
from tests import sandbox

pytest.register_assert_rewrite("tests.components.contract_suite", "tests.harness")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Gives each test its own DAYFLY_HOME, and keeps the developer's accounts out of its reach."""
    for name in list(os.environ):
        if name.startswith(sandbox.AMBIENT):
            monkeypatch.delenv(name)
    root = tmp_path_factory.mktemp("user")
    for name, value in sandbox.variables(root).items():
        monkeypatch.setenv(name, value)
    yield root / "dayfly"
    for machine in root.glob("dayfly/machines/*"):  # what a failed test left running
        stop_processes(machine)


@pytest.fixture(autouse=True)
def _stock_pickler(monkeypatch):
    """Pulumi wraps these anew for each dynamic resource, until pickling a dict overflows the stack."""
    for name in ("_batch_setitems", "save_dict"):
        monkeypatch.setattr(pickle._Pickler, name, getattr(pickle._Pickler, name))


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with minio_server.serve(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def skipping_clock(monkeypatch):
    """The launcher's waits take no real time, and its clock moves on as if they had."""
    skipped = timedelta(0)

    def sleep(_clock, seconds):
        nonlocal skipped
        skipped += timedelta(seconds=math.ceil(seconds))
        time.sleep(0.005)

    monkeypatch.setattr(Clock, "sleep", sleep)
    monkeypatch.setattr(Clock, "now", lambda _clock: formats.now() + skipped)


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """An empty folder to be in, so that a job given as a dict uploads nothing by accident."""
    folder = tmp_path / "workdir"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def agent_timeouts(monkeypatch):
    """Sets some of the `Timeouts` for the machines that are created from now on, and resets the others."""

    def set_timeouts(**seconds):
        Timeouts(**seconds)  # a machine would ignore a misspelt name
        monkeypatch.setenv(TIMEOUTS, json.dumps(seconds))

    return set_timeouts


@pytest.fixture
def impatient_agent(agent_timeouts):
    """Machines give up on a failing store after a second, not two minutes."""
    agent_timeouts(failing_upload=1)
