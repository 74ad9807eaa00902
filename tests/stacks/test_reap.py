"""`reap` and `watch --all --once` on `local`, with the stack run in process."""

import json
import os
import shutil
import signal
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from dayfly.cli.main import main
from dayfly.components.local import machine
from dayfly.components.local.inventory import LocalInventory
from dayfly.errors import ProviderError, UsageError
from dayfly.record import formats
from dayfly.record.run_record import CLOSED
from dayfly.record.store import Store
from dayfly.spec.model import Location
from dayfly.stacks.commands.reap import reap
from dayfly.stacks.prepare.upload import has_code
from dayfly.stacks.reporter import Clock
from tests.harness import Heard, Rehearsal, wait_for

pytestmark = pytest.mark.usefixtures("workdir")
ENDLESS = {
    "provider": "local",
    "run": "echo ready; sleep 600",
    "limits": {"duration": "1h"},
    "options": {"local": {"rate": "2.5"}},
}


class Later(Clock):
    def __init__(self, **span):
        self.span = timedelta(**span)

    def now(self):
        return formats.now() + self.span


def started(job=ENDLESS):
    run = Rehearsal(job)
    run.launch()
    wait_for(lambda: "ready" in run.log())
    return run


def observed(run):
    return LocalInventory().status_of(run.request)


def lose(run):
    os.killpg(int(observed(run).id), signal.SIGKILL)
    wait_for(lambda: observed(run).state != "running")


def verdicts(lines):
    return [(line.verdict, line.kind) for line in lines]


@pytest.mark.slow
def test_an_ended_run_is_finished_and_a_healthy_one_is_not_touched():
    healthy, ended = started(), started(ENDLESS | {"run": "echo ready"})
    wait_for(lambda: observed(ended).state != "running")
    expected = {healthy.record.run_id: "left", ended.record.run_id: "would remove"}
    before = sorted(meta["path"] for meta in ended.record.store.objects(ended.record.key("")))
    assert {line.run_id: line.verdict for line in ended.reap(dry_run=True)} == expected
    assert sorted(meta["path"] for meta in ended.record.store.objects(ended.record.key(""))) == before
    assert {line.run_id: line.verdict for line in ended.reap()} == expected | {ended.record.run_id: "removed"}
    assert (ended.status().status, observed(ended), ended.stack.resources) == ("succeeded", None, [])
    assert (healthy.status().status, observed(healthy).state) == ("running", "running")


@pytest.mark.slow
def test_a_run_that_waits_to_be_resumed_loses_only_its_dead_machine_and_one_step_relaunches_it():
    run = started()
    lose(run)
    assert verdicts(run.reap(clock=Later(minutes=50))) == [("removed", "machine"), ("left", "run")]
    assert verdicts(run.reap(clock=Later(days=9))) == [("left", "run")]
    assert (run.status().status, observed(run)) == ("interrupted", None)
    assert [attempt.reason for attempt in run.lifecycle().step().attempts] == ["machine_lost", None]


@pytest.mark.slow
def test_a_hung_machine_without_a_record_is_priced_and_ended_and_its_folder_is_kept(home, skipping_clock):
    run = started()
    request = run.request
    os.killpg(int(observed(run).id), signal.SIGSTOP)
    shutil.rmtree(home / "storage")
    (leak,) = run.reap(dry_run=True)
    assert (leak.verdict, leak.run_id, leak.hourly_usd) == ("would remove", run.record.run_id, Decimal("2.5"))
    assert LocalInventory().status_of(request).state == "running"
    assert verdicts(run.reap()) == [("kept", "volume")]
    assert verdicts(run.reap(discard=True)) == [("removed", "run")]
    assert not list(home.glob("machines/*"))


@pytest.mark.slow
def test_another_installations_overdue_machine_is_left_alone(tmp_path):
    theirs, ours = started(ENDLESS | {"storage": str(tmp_path / "theirs")}), Rehearsal(ENDLESS)
    ours.destroy()
    assert ours.reap(clock=Later(days=9)) == []
    assert observed(theirs).state == "running"


def test_a_create_under_way_is_left_and_a_launch_that_died_is_cleared_but_can_be_run_again(monkeypatch):
    run, seen = Rehearsal(ENDLESS), []

    def killed(*_):
        seen.extend(line.why for line in run.reap())
        raise RuntimeError

    monkeypatch.setattr(machine.InstanceProvider, "create", killed)
    with pytest.raises(Exception, match="RuntimeError"):
        run.engine.up()
    assert seen == ["it is being launched"] and observed(run)
    assert verdicts(run.reap()) == [("removed", "machine"), ("left", "run")] and not observed(run)
    assert verdicts(run.reap(clock=Later(hours=1))) == [("removed", "run")]
    assert run.record.has(CLOSED) and not observed(run)
    assert has_code(run.record)


@pytest.mark.slow
def test_a_machine_that_appears_after_its_run_was_closed_is_removed_at_once(home, tmp_path):
    run = started()
    folder = home / "machines" / run.request.name
    tags = (folder / "tags.json").read_text()
    run.destroy()
    folder.mkdir()
    (folder / "tags.json").write_text(tags)
    assert verdicts(run.reap()) == [("removed", "machine")] and not folder.exists()


@pytest.mark.slow
def test_a_machine_that_died_while_storing_its_outputs_keeps_them(home):
    run = Rehearsal(ENDLESS | {"run": "echo precious >$DAYFLY_OUTPUT_DIR/model"})
    run.record.store.put(run.record.key("attempts/1/artifacts"), b"a file where the folder must go")
    run.launch()
    wait_for(lambda: list(home.glob("machines/*/manifest.json")))
    lose(run)
    (line,) = run.reap()
    assert (line.verdict, Path(line.id, "output", "model").read_text()) == ("kept", "precious\n")


def test_a_provider_that_this_storage_has_used_is_never_skipped_for_its_credentials(monkeypatch, tmp_path):
    def refuse(*_):
        raise UsageError("the key has expired")

    monkeypatch.setattr(LocalInventory, "find_all", refuse)
    store, heard = Store(Location(url=str(tmp_path))), Heard()
    assert reap(store, heard) == [] and heard.notes == ["skipped local: the key has expired"]
    store.put("providers/local", b"")
    assert verdicts(reap(store, heard)) == [("failed", "provider")]


def test_a_cloud_is_not_called_clean_when_no_bucket_says_whose_machines_to_look_for(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["reap", "--provider", "verda"])
    assert "no cloud can be asked" in capsys.readouterr().err


def test_a_provider_that_cannot_be_asked_is_exit_5_and_never_nothing_to_reap(monkeypatch, capsys):
    def refuse(*_):
        raise ProviderError("connection refused")

    monkeypatch.setattr(LocalInventory, "find_all", refuse)
    with pytest.raises(SystemExit, match="5"):
        main(["reap", "--json"])
    (line,) = json.loads(capsys.readouterr().out)
    assert (line["verdict"], line["id"], line["why"]) == ("failed", "local", "connection refused")
