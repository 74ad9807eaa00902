"""Each check finds a fault that is planted in dayfly."""

import dataclasses
import time

import pytest

from dayfly.components.digitalocean.inventory import DigitalOceanInventory
from dayfly.components.runpod.api import Api
from dayfly.components.runpod.inventory import RunPodInventory
from dayfly.market import cost
from dayfly.plan import decide, receipt
from dayfly.record import artifacts, sizes
from dayfly.record.snapshots import index
from dayfly.record.snapshots.writer import Writer
from dayfly.trainer.agent.saver import Saver
from dayfly.trainer.agent.snapshots import fallback
from dayfly.trainer.agent.snapshots.commit import Committer
from dayfly.trainer.agent.snapshots.exclusions import ExclusionRules
from dayfly.trainer.agent.snapshots.fallback import RestorePoint
from dayfly.trainer.agent.snapshots.manager import Snapshots
from dayfly.trainer.agent.snapshots.restore import Restorer
from dayfly.trainer.agent.snapshots.schedule import Schedule
from dayfly.trainer.agent.stops import Stops
from dayfly.trainer.agent.telemetry.journal import Journal
from tests.chaos.plans import plain_plan
from tests.chaos.scripted import cut_off, scripted
from tests.chaos.simulated.stage import EPOCH
from tests.chaos.summary import summary

_TEARS = {"plan": plain_plan(pause=30), "at": 75}  # between the two files of its second save


def test_a_machine_that_the_inventory_overlooks_is_a_leak(tmp_path, monkeypatch):
    look = DigitalOceanInventory.status_of
    monkeypatch.setattr(DigitalOceanInventory, "status_of", lambda *a: look(*a) if _early() else None)
    monkeypatch.setattr(DigitalOceanInventory, "remove_free_resources", lambda *_: None)
    outcome = scripted(tmp_path, "digitalocean", "computer lost", unattended=True)
    assert "droplet 500000001 is still there" in outcome.findings["leaked"]
    assert "| **seeds with a leaked resource** | 1 | 1 |" in summary([outcome])


def test_a_firewall_is_a_leak_though_it_is_free(tmp_path, monkeypatch):
    monkeypatch.setattr(DigitalOceanInventory, "remove_free_resources", lambda *_: None)
    outcome = scripted(tmp_path, "digitalocean", "computer lost")
    assert any(finding.startswith("firewalls dayfly-") for finding in outcome.findings["leaked"])


def test_a_job_that_starts_afresh_has_lost_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr(fallback, "first_choices", lambda _: [])
    assert "was committed, and a job got an older tree" in _lost(tmp_path, "machine killed")


def test_a_deleted_upload_that_comes_back_is_a_tree_that_the_job_never_had(tmp_path, monkeypatch):
    monkeypatch.setattr(Restorer, "_displace", lambda *_: None)
    assert "a job got a tree that it never had" in _lost(tmp_path, "machine killed")


def test_a_file_that_is_left_out_for_its_name_is_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(
        ExclusionRules, "reason_to_exclude", lambda _, path, __: path.endswith("notes") and "a draft"
    )
    lost = _lost(tmp_path)
    assert "is a tree that the job never had" in lost
    assert "its last snapshot differs in ['work/notes']" in lost


def test_a_file_that_is_stored_and_not_delivered_is_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(artifacts, "_with_other_areas", lambda outputs, *_: outputs)
    assert "its download is wrong in ['/workdir/notes', '/workdir/report']" in _lost(tmp_path)


def test_a_snapshot_that_the_teardown_deletes_is_lost(tmp_path, monkeypatch):
    def tidy(record, _state):
        record.store.delete_under(record.key("attempts/1/checkpoints"))

    monkeypatch.setattr(sizes, "delete_unused", tidy)
    lost = _lost(tmp_path)
    assert "was listed when a file of it was deleted" in lost
    assert "cannot be restored" in lost


@pytest.mark.slow
def test_a_commit_that_names_a_missing_object_is_found(tmp_path, monkeypatch):
    def pretend(self, source):
        return source.entry._replace(parts=(self._reserve(source.entry.path, source.entry.bytes),))

    monkeypatch.setattr(Writer, "_file", pretend)
    assert "snapshot 1 was committed, and 'attempts/1/checkpoints/" in _lost(tmp_path)


@pytest.mark.slow
def test_an_index_that_goes_back_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "delete_unused", lambda record, _: index.commit(record, 1, index.Index()))
    assert "and the store has only older ones" in _lost(tmp_path)


@pytest.mark.slow
def test_files_that_are_neither_stored_nor_kept_are_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(Saver, "save", lambda _, result: result)
    assert "the job finished, and its last snapshot differs" in _lost(tmp_path, provider="local")


@pytest.mark.slow
def test_a_job_that_gets_a_torn_save_falls_back(tmp_path):
    outcome = scripted(tmp_path, "runpod", "machine killed", **_TEARS)
    assert (outcome.findings, outcome.torn, outcome.given_up) == ({}, 1, 0)


def _with_a_stray_file(self, *arguments, finish=Restorer.finish):
    if self.fetched.start.is_fallback:
        (self.machine.output / "stray").touch()
    return finish(self, *arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("planted", "finding"),
    [
        ((Snapshots, "would_fall_back", lambda *_: False), "the run failed on a torn save"),
        (
            (fallback, "fallbacks", lambda *_: [RestorePoint(is_fallback=True)]),
            "fell back past the whole save",
        ),
        ((Restorer, "finish", _with_a_stray_file), "fell back to a tree that is no snapshot"),
        ((Journal, "say", lambda *_: None), "the log does not say so"),
    ],
    ids=["none", "too far", "unclean", "silent"],
)
def test_a_wrong_fallback_is_found(tmp_path, monkeypatch, planted, finding):
    monkeypatch.setattr(*planted)
    assert finding in _lost(tmp_path, "machine killed", **_TEARS)


@pytest.mark.slow
def test_a_failed_try_that_pushes_a_good_snapshot_out_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(Committer, "_protected", lambda _: [])
    plan = dataclasses.replace(_TEARS["plan"], logs=[("output/log", "appended", 2, 40)])
    assert "pushed out the save of step 1" in _lost(tmp_path, "machine killed", **_TEARS | {"plan": plan})


@pytest.mark.slow
@pytest.mark.parametrize(("pause", "finding"), [(0.3, "the save of step 1"), (400, "in 5 minutes")])
def test_a_snapshot_that_comes_late_is_found(tmp_path, monkeypatch, pause, finding):
    monkeypatch.setattr(Schedule, "is_due", False)
    (late,) = scripted(tmp_path, "runpod", plan=plain_plan(pause)).findings["late"]
    assert finding in late


@pytest.mark.slow
def test_a_crash_that_the_agent_survives_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(Schedule, "capture", lambda _: 1 / 0)
    assert "division by zero" in scripted(tmp_path, "runpod").findings["other"][0]


def test_a_live_machine_that_is_taken_for_lost_runs_the_job_twice(tmp_path, monkeypatch):
    look = RunPodInventory.status_of

    def blind(self, request):
        return look(self, request) if request.attempt_id > 1 or _early() else None

    monkeypatch.setattr(RunPodInventory, "status_of", blind)
    for call in ("delete_pod", "act", "change_pod"):
        monkeypatch.setattr(Api, call, lambda *_: None)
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


def test_a_range_that_leaves_out_what_nobody_saw_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(receipt, "costliest", lambda attempt, end: (attempt, end))
    assert list(cut_off(tmp_path, "runpod", "launcher killed").findings) == ["receipt"]


def test_a_reap_that_ends_a_healthy_run_is_found(tmp_path, monkeypatch):
    assert scripted(tmp_path, "runpod", "launcher killed", last="reap").left == "healthy"
    is_over = decide.is_over
    monkeypatch.setattr(decide, "is_over", lambda *seen: is_over(*seen) or not _early())
    outcome = scripted(tmp_path, "runpod", "launcher killed", last="reap")
    assert "`reap` stopped a healthy run" in outcome.findings["other"]


def _lost(folder, *kinds, provider="runpod", **how):
    return "\n".join(scripted(folder, provider, *kinds, **how).findings["lost"])


def _early():
    """Until just after the job has begun."""
    return time.time() < EPOCH + 26
