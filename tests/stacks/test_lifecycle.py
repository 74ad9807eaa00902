"""The loop and the component on `local`, with the stack run in process."""

import os
import signal

import pulumi
import pytest

from dayfly.components.local import machine
from dayfly.components.local.inventory import LocalInventory
from dayfly.errors import ProviderError, StillBillingError, StoreError, UsageError
from dayfly.plan.receipt import exit_code
from dayfly.record import stores
from dayfly.record.run_record import CANCEL, CLOSED
from dayfly.record.store import Store
from dayfly.stacks import TrainingJob, resources, results
from dayfly.stacks.attempts.follow import Follower
from dayfly.stacks.commands import rm
from dayfly.stacks.reporter import Reporter
from dayfly.stacks.runs import start
from dayfly.stacks.runs.loop import Lifecycle
from dayfly.stacks.standalone import resources as standalone
from tests.clouds.kit.inprocess import Stack, StepFailed
from tests.harness import InProcess, Rehearsal, wait_for

pytestmark = pytest.mark.usefixtures("workdir")
QUICK, ENDLESS = {"provider": "local", "run": "true"}, {"provider": "local", "run": "echo ready; sleep 600"}


def fail_after(monkeypatch, owner, name, error):
    real = getattr(owner, name)

    def failing(*arguments):
        real(*arguments)
        raise error

    monkeypatch.setattr(owner, name, failing)


def program(job, **options):
    return lambda: pulumi.export("receipt", TrainingJob("job", job, run_name="demo", **options).receipt)


def test_an_open_run_is_joined_if_the_job_is_the_same_and_else_refused_or_replaced(workdir, monkeypatch):
    first = Rehearsal(ENDLESS, name="n")
    first.launch()
    assert Rehearsal(ENDLESS, name="n").record.url == first.record.url
    (workdir / "train.py").write_text("changed")
    with pytest.raises(UsageError, match="--replace"):
        Rehearsal(ENDLESS, name="n")
    monkeypatch.setattr("dayfly.stacks.runs.loop.stack_of", lambda *_: first.engine)
    changed = Rehearsal(ENDLESS, name="other").plan
    assert start.open_run(changed, "n", True, Reporter()).run_id == "n-2"
    assert first.status().status == "cancelled"


@pytest.mark.slow
def test_removing_an_old_record_does_not_hide_the_open_one():
    first = Rehearsal(QUICK, name="n")
    first.watch()
    assert Rehearsal(QUICK, name="n").record.run_id == "n-2"
    rm.remove(first.record)
    assert Rehearsal(QUICK, name="n").record.run_id == "n-2"


def test_a_create_that_fails_after_it_took_effect_is_found_and_removed(monkeypatch, home):
    # An agent that got to start the job would make its attempt an interrupted one.
    monkeypatch.setattr(machine.MachineArgs, "script", lambda *_: "sleep 600")
    fail_after(monkeypatch, machine.InstanceProvider, "create", RuntimeError("answered 500"))
    job = Rehearsal(ENDLESS | {"limits": {"queue": "0s"}})
    receipt = job.watch()
    assert (receipt.status, len(receipt.attempts), exit_code(receipt)) == ("failed", 3, 1)
    assert "answered 500" in receipt.detail and not list(home.glob("machines/*"))


def test_a_launch_that_never_gets_a_machine_costs_nothing_and_leaves_no_secret(monkeypatch, home):
    monkeypatch.setenv("TOKEN", "x")
    fail_after(monkeypatch, machine.OsVolumeProvider, "create", OSError("no room"))
    job = Rehearsal(
        ENDLESS | {"secrets": "TOKEN", "options": {"local": {"rate": 100}}, "limits": {"queue": "0s"}}
    )
    receipt = job.watch()
    assert (receipt.status, receipt.cost.total_usd, exit_code(receipt)) == ("failed", 0, 2)
    assert not [*home.glob("machines/*"), *home.rglob("secrets.bin")]


def test_a_cancel_during_the_launch_ends_the_run(home):
    job = Rehearsal(ENDLESS)
    lifecycle = job.lifecycle()
    job.engine.up = lambda: (
        lifecycle.cancel.set(),
        wait_for(lambda: job.record.has(CANCEL)),
        InProcess.up(job.engine),
    )
    receipt = lifecycle.watch()
    assert (receipt.status, receipt.attempts, exit_code(receipt)) == ("cancelled", (), 130)
    assert job.record.has(CLOSED)


@pytest.mark.slow
def test_a_cancel_reaches_the_machine_while_the_terminal_is_stuck():
    job = Rehearsal(ENDLESS)
    lifecycle = job.lifecycle()
    job.heard.log = lambda _: (
        lifecycle.cancel.set(),
        wait_for(lambda: job.record.state().attempts[0].result),
    )
    assert lifecycle.watch().status == "cancelled"


@pytest.mark.slow
def test_a_store_outage_is_waited_out_and_if_it_lasts_is_never_called_clean(
    monkeypatch, skipping_clock, home
):
    job = Rehearsal(ENDLESS)
    job.launch()

    def down(*_):
        raise StoreError("the store is down")

    with monkeypatch.context() as patch:
        job.heard.busy = job.heard.heartbeat = lambda _: patch.setattr(Store, "get", down)
        with pytest.raises(StillBillingError, match="dayfly watch"):
            job.watch()
        assert "record" in [leftover.kind for leftover in job.destroy().leftovers]
        job.heard.busy = job.heard.heartbeat = lambda _: None
    assert "the store is down; trying again" in job.heard.notes and list(home.glob("machines/*/keep"))
    assert job.destroy(discard=True).leftovers == ()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "step"), [(machine.StartupScriptProvider, "delete"), (LocalInventory, "remove_free_resources")]
)
def test_a_stack_that_cannot_be_destroyed_is_a_leftover_until_it_is(monkeypatch, home, owner, step):
    job = Rehearsal(QUICK)
    with monkeypatch.context() as patch:
        fail_after(patch, owner, step, ProviderError("busy"))
        receipt = job.watch()
    assert ([left.kind for left in receipt.leftovers], exit_code(receipt)) == (["stack"], 5)
    assert not list(home.glob("machines/*"))
    assert (job.destroy().leftovers, job.status().status) == ((), "succeeded")


@pytest.mark.slow
def test_a_stack_whose_destroy_died_after_it_had_closed_the_record_is_destroyed_again(monkeypatch):
    job = Rehearsal(QUICK)
    with monkeypatch.context() as patch:
        fail_after(patch, resources.RunProvider, "delete", RuntimeError("killed"))
        assert exit_code(job.watch()) == 5 and job.record.has(CLOSED)
    assert (job.destroy().leftovers, job.status().leftovers, job.stack.resources) == ((), (), [])


def test_a_result_that_cannot_be_read_releases_the_machine_and_keeps_the_volume(home):
    job = Rehearsal(ENDLESS)
    job.launch()
    job.record.store.put(job.record.key("attempts/1/result.json"), b'{"status": "won"}')
    receipt = job.watch()
    assert (receipt.status, [leftover.kept for leftover in receipt.leftovers]) == ("failed", [True])
    assert LocalInventory().status_of(job.request).state == "kept"


def test_another_stack_cannot_take_over_an_open_run(home):
    own = Stack(name="a")
    own.up(program(ENDLESS, wait=False))
    with pytest.raises(StepFailed, match="dayfly/a"):
        Stack(name="b").up(program(ENDLESS, wait=False))
    with pytest.raises(StepFailed, match="another backend"):
        Stack(name="a").up(program(ENDLESS, wait=False))
    assert len(list(home.glob("machines/*"))) == 1
    own.destroy()


def test_a_repeated_up_starts_the_next_attempt_after_a_reclaim():
    stack, job = Stack(), {"provider": "local", "run": "[ $DAYFLY_ATTEMPT = 2 ] || sleep 600"}
    (first,) = stack.up(program(job, wait=False))["receipt"]["attempts"]
    record = stores.find("demo")
    wait_for(lambda: record.state().attempts[0].heartbeat)
    os.kill(int(first["instance_id"]), signal.SIGTERM)
    wait_for(lambda: record.state().attempts[0].result)
    receipt = stack.up(program(job))["receipt"]
    assert (receipt["status"], len(receipt["attempts"])) == ("succeeded", 2)


def test_after_an_up_died_while_creating_its_machine_is_not_made_again(monkeypatch, home):
    stack = Stack()
    with monkeypatch.context() as patch, pytest.raises(StepFailed):
        fail_after(patch, machine.InstanceProvider, "create", RuntimeError("killed"))
        stack.up(program(ENDLESS))
    with pytest.raises(pulumi.RunError, match="dayfly watch demo"):
        stack.up(program(ENDLESS, wait=False))
    assert len(list(home.glob("machines/*"))) == 1
    stack.destroy()
    assert not list(home.glob("machines/*")) and stores.find("demo").has(CLOSED)


@pytest.mark.slow
def test_a_waiting_update_follows_such_a_machine_to_its_end(monkeypatch, tmp_path):
    stack, job = Stack(), QUICK | {"run": f"until [ -e {tmp_path}/go ]; do sleep 0.1; done"}
    with monkeypatch.context() as patch, pytest.raises(StepFailed):
        fail_after(patch, machine.InstanceProvider, "create", RuntimeError("killed"))
        stack.up(program(job))
    monkeypatch.setattr(Follower, "show_logs", lambda *_: (tmp_path / "go").touch())
    receipt = stack.up(program(job))["receipt"]
    assert (receipt["status"], len(receipt["attempts"])) == ("succeeded", 1)


def test_dayfly_ends_a_run_on_a_users_own_stack_but_leaves_the_stack_to_them(home):
    stack = Stack()
    stack.up(program(ENDLESS, wait=False))
    record = stores.find("demo")
    assert Lifecycle(record, Reporter()).destroy().status == "cancelled"
    assert not list(home.glob("machines/*")) and stack.resources
    assert stack.up(program(ENDLESS))["receipt"]["run_id"] == "demo"
    with pytest.raises(UsageError, match="--force"):
        rm.remove(record)
    stack.destroy()
    rm.remove(record)


def test_stored_state_finds_its_providers():
    """State names these by import path, so none may ever move."""
    classes = (resources.RunProvider, resources.AttemptProvider, resources.OutcomeProvider)
    classes += (resources.TeardownProvider, results.ResultProvider, results.ExportProvider)
    classes += (standalone.RentalProvider, standalone.LaunchProvider)
    classes += (standalone.TeardownProvider, standalone.ReadyProvider)
    classes += (machine.OsVolumeProvider, machine.StartupScriptProvider, machine.InstanceProvider)
    assert {(kind.__module__, str(vars(kind()))) for kind in classes} == {
        ("dayfly.stacks.resources", "{}"),
        ("dayfly.stacks.results", "{}"),
        ("dayfly.stacks.standalone.resources", "{}"),
        ("dayfly.components.local.machine", "{}"),
    }
