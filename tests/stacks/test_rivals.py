"""Commands that overlap, computers that lack the Pulumi state, wrong clocks and short outages."""

import os
import signal
from datetime import timedelta

import pytest

from dayfly.components.local import machine
from dayfly.components.local.inventory import LocalInventory
from dayfly.errors import ProviderError, StillBillingError
from dayfly.record import formats
from dayfly.record.run_record import CLOSED
from dayfly.stacks.reporter import Reporter
from dayfly.stacks.runs.loop import Lifecycle
from tests.harness import Rehearsal, wait_for

pytestmark = pytest.mark.usefixtures("workdir")
ENDLESS = {"provider": "local", "run": "echo ready; sleep 600", "limits": {"duration": "8m"}}


def during_the_create(monkeypatch, action):
    real = machine.InstanceProvider.create
    monkeypatch.setattr(machine.InstanceProvider, "create", lambda *given: (action(), real(*given))[1])


def lose(run):
    wait_for(lambda: "ready" in run.log())
    os.killpg(int(run.status().attempts[-1].instance_id), signal.SIGKILL)
    wait_for(lambda: LocalInventory().status_of(run.request).state != "running")


def test_cron_leaves_another_commands_create_alone(monkeypatch):
    run = Rehearsal(ENDLESS)

    class Locked:
        def up(self):
            cron.detach.set()

    cron = Lifecycle(run.record, Reporter(), Locked())
    during_the_create(monkeypatch, cron.step)
    assert [attempt.ended_at for attempt in run.launch().attempts] == [None]
    assert len(run.record.requests()) == 1


@pytest.mark.slow
def test_a_destroy_without_the_stack_waits_for_a_create_and_one_that_lands_later_still_goes(
    monkeypatch, skipping_clock, home
):
    run, waited = Rehearsal(ENDLESS), []

    def destroy():
        folder = home / "machines" / run.request.name
        script = (folder / "startup.sh").read_text()
        elsewhere = Lifecycle(run.record, Reporter())  # the stack is not in its folder of state
        elsewhere.destroy()
        waited.append(elsewhere.clock.now() - run.request.created_at)
        folder.mkdir()
        (folder / "startup.sh").write_text(script)

    during_the_create(monkeypatch, destroy)
    receipt = run.watch()
    assert waited[0] >= timedelta(minutes=5)
    assert (receipt.status, len(receipt.attempts), receipt.leftovers) == ("cancelled", 1, ())
    assert not list(home.glob("machines/*")) and not run.stack.resources


@pytest.mark.slow
def test_without_the_stack_a_lost_machine_is_removed_and_the_run_stays_open_until_destroyed(home):
    run = Rehearsal(ENDLESS)
    run.launch()
    lose(run)
    with pytest.raises(StillBillingError, match="on another computer"):
        Lifecycle(run.record, Reporter()).watch()
    assert run.status().status == "interrupted" and not list(home.glob("machines/*"))
    assert Lifecycle(run.record, Reporter()).destroy().leftovers == () and run.record.has(CLOSED)
    assert not (home / "state").exists()


@pytest.mark.slow
@pytest.mark.parametrize("minutes", [10, -10])
def test_a_wrong_clock_on_the_launcher_ends_no_run_and_changes_no_cost(monkeypatch, minutes):
    right = formats.now
    monkeypatch.setattr(formats, "now", lambda: right() + timedelta(minutes=minutes))
    run = Rehearsal(ENDLESS | {"options": {"local": {"rate": 3600}}})
    began = right()
    run.launch()
    wait_for(lambda: "ready" in run.log() and right() > began + timedelta(seconds=4))
    assert run.lifecycle().step().status == "running"
    assert [line.why for line in run.reap()] == ["it is running"]
    assert 0 < run.destroy().cost.total_usd <= (right() - began).total_seconds() + 1


@pytest.mark.slow
def test_watch_outlasts_an_outage_between_two_attempts(monkeypatch, skipping_clock):
    run = Rehearsal(ENDLESS | {"run": "[ $DAYFLY_ATTEMPT = 2 ] || { echo ready; sleep 600; }"})
    run.launch()
    lose(run)
    real, failures = LocalInventory.status_of, iter(range(20))

    def look(*given):
        if next(failures, None) is not None:
            raise ProviderError("503")
        return real(*given)

    monkeypatch.setattr(LocalInventory, "status_of", look)
    lifecycle = run.lifecycle()
    run.heard.note = lambda text: text.startswith("attempt 2") and lifecycle.detach.set()
    assert [attempt.reason for attempt in lifecycle.watch().attempts] == ["machine_lost", None]
