"""Each check finds a fault that is planted in dayfly."""

import time

import pytest

from dayfly.components.aws.inventory import AwsInventory
from dayfly.components.digitalocean.inventory import DigitalOceanInventory
from dayfly.components.runpod.api import Api
from dayfly.components.runpod.inventory import RunPodInventory
from dayfly.market import cost
from dayfly.plan import decide
from dayfly.record import sizes
from dayfly.record.snapshots import index
from dayfly.trainer.agent.snapshots import starts
from dayfly.trainer.agent.stops import Stops
from tests.chaos.scripted import scripted
from tests.chaos.simulated.stage import EPOCH
from tests.chaos.summary import summary


def test_a_machine_that_the_inventory_overlooks_is_a_leak(tmp_path, monkeypatch):
    look = DigitalOceanInventory.look
    monkeypatch.setattr(DigitalOceanInventory, "look", lambda *a: look(*a) if _early() else None)
    monkeypatch.setattr(DigitalOceanInventory, "tidy", lambda *_: None)
    outcome = scripted(tmp_path, "digitalocean", "computer lost", unattended=True)
    assert "droplet 500000001 is still there" in outcome.findings["leaked"]
    assert "| **seeds with a leaked resource** | 1 | 1 |" in summary([outcome])


def test_a_firewall_is_a_leak_though_it_is_free(tmp_path, monkeypatch):
    monkeypatch.setattr(DigitalOceanInventory, "tidy", lambda *_: None)
    outcome = scripted(tmp_path, "digitalocean", "computer lost")
    assert any(finding.startswith("firewalls dayfly-") for finding in outcome.findings["leaked"])


def test_a_job_that_starts_afresh_has_lost_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(starts, "first_choices", lambda _: [])
    (finding,) = scripted(tmp_path, "runpod", "machine killed").findings["lost"]
    assert finding.endswith("was committed, and a job got step 0")


def test_a_checkpoint_that_the_teardown_deletes_is_lost(tmp_path, monkeypatch):
    def tidy(record, _state):
        record.store.delete_under(record.key("attempts/1/checkpoints"))

    monkeypatch.setattr(sizes, "tidy", tidy)
    (finding,) = scripted(tmp_path, "runpod").findings["lost"]
    assert finding.startswith("step 6 was committed, and cannot be restored")


def test_a_live_machine_that_is_taken_for_lost_runs_the_job_twice(tmp_path, monkeypatch):
    look = RunPodInventory.look

    def blind(self, intent):
        return look(self, intent) if intent.slot > 1 or _early() else None

    monkeypatch.setattr(RunPodInventory, "look", blind)
    monkeypatch.setattr(Api, "delete_pod", lambda *_: None)
    monkeypatch.setattr(index, "superseded", lambda *_: False)
    monkeypatch.setattr(Stops, "read_record", lambda _: None)
    assert "twice" in scripted(tmp_path, "runpod").findings


@pytest.mark.parametrize(
    ("provider", "seconds"),
    [("local", 4), ("local", -4), ("runpod", 8), ("runpod", -8)],  # RunPod dates no end
)
def test_a_receipt_that_is_seconds_off_is_found(tmp_path, monkeypatch, provider, seconds):
    billed = cost.billed_seconds
    monkeypatch.setattr(cost, "billed_seconds", lambda offer, used: billed(offer, used) + seconds)
    assert list(scripted(tmp_path, provider).findings) == ["receipt"]


@pytest.mark.parametrize(
    ("provider", "inventory"), [("aws", AwsInventory), ("digitalocean", DigitalOceanInventory)]
)
def test_an_end_that_a_log_dates_is_not_excused(tmp_path, monkeypatch, provider, inventory):
    story = tmp_path, provider, "launcher killed", "store outage"
    past_the_deadline = {"seconds": 8000, "pause": 8000}
    assert not scripted(*story, **past_the_deadline).findings
    monkeypatch.setattr(inventory, "ended_at", lambda *_: None)
    assert list(scripted(*story, **past_the_deadline).findings) == ["receipt"]


def test_a_reap_that_ends_a_healthy_run_is_found(tmp_path, monkeypatch):
    assert scripted(tmp_path, "runpod", "launcher killed", last="reap").left == "healthy"
    is_over = decide.is_over
    monkeypatch.setattr(decide, "is_over", lambda *seen: is_over(*seen) or not _early())
    outcome = scripted(tmp_path, "runpod", "launcher killed", last="reap")
    assert "`reap` stopped a healthy run" in outcome.findings["other"]


def _early():
    """Until just after the job has begun."""
    return time.time() < EPOCH + 26
