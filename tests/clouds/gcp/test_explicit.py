"""A job in the project of an explicit provider."""

import pulumi_gcp as gcp
import pytest

from dayfly.errors import UsageError
from dayfly.record import stores
from dayfly.stacks.commands.reap import reap
from tests.clouds.gcp.jobs import job
from tests.clouds.gcp.plugin import Google
from tests.clouds.kit import programs
from tests.clouds.kit.inprocess import Stack
from tests.harness import Heard

pytestmark = pytest.mark.slow


@pytest.fixture
def stack(cloud, one_clock, monkeypatch):
    """It has launched a job. The environment names a project that the emulator does not have."""
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "ambient-project")
    settings = {"project": cloud.project, "zone": "us-central1-b", "default_labels": {"team": "ml"}}
    stack = Stack(lambda: Google(cloud))
    stack.up(programs.training(job(regions=[]), lambda: gcp.Provider("team", **settings)))
    return stack


def test_the_machine_gets_the_providers_project_zone_and_labels_and_destroy_finds_it(cloud, stack):
    (vm,) = cloud.compute.created
    assert vm.disk_path.startswith(f"projects/{cloud.project}/zones/us-central1-b/")
    assert vm.resource["labels"]["team"] == "ml"
    stack.destroy()
    assert cloud.contents() == []


def test_reap_looks_in_that_project_long_after_the_deadline_and_without_a_record(cloud, stack, monkeypatch):
    store = stores.find("test-train").store
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT")
    monkeypatch.setattr("dayfly.components.gcp.api.project", no_default_project)
    cloud.compute.created[0].guest.poweroff()
    cloud.storage.buckets["records"].objects.clear()
    cloud.clock.advance(2 * 86400)
    assert [line.verdict for line in reap(store, Heard(), ["gcp"], stack_of=lambda *_: None)] == ["kept"]


def no_default_project(_chosen):
    raise UsageError("no Google Cloud project is chosen")
