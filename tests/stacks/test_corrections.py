"""A later command that learns when a machine ended corrects the receipt."""

from decimal import Decimal

import pytest

from dayfly.record.run_record import CLOSED
from tests.cli.test_commands import cli as cli
from tests.stacks import test_histories


@pytest.fixture
def run():
    """Its machine, at $2 an hour, reported at minute 3, vanished at minute 9, and it is minute 30."""
    run = test_histories.Run()
    run.open(minutes=240, budget=None, attempts=1, creates=[], forgets=True)
    cloud = run.cloud
    cloud.wait(180)
    (run.box,) = cloud.running()
    run.box.silent = True
    cloud.wait(360)
    cloud.end(run.box, None, state="gone")
    cloud.wait(1260)
    yield run
    run.teardown()


@pytest.mark.parametrize("command", ["watch", "destroy"])
def test_a_log_that_lags_corrects_a_closed_runs_receipt(run, command):
    assert run.command("destroy").cost.bounds == (Decimal("0.1"), Decimal(1))
    assert run.record.has(CLOSED)
    run.cloud.wait(600)
    assert run.command(command).cost.bounds == (Decimal("0.1"), Decimal(1))
    run.cloud.ended_at = lambda *_: run.box.ended_at
    receipt = run.command(command)
    assert (receipt.cost.total_usd, receipt.cost_range) == (Decimal("0.3"), None)
    assert receipt.attempts[0].ended_at == run.box.ended_at
    assert run.record.final_receipt() == receipt


def test_a_provider_that_cannot_be_asked_again_leaves_the_receipt_as_it_was(run):
    written, run.cloud.unreachable = run.command("destroy"), True
    assert run.command("destroy") == written
    run.cloud.unreachable = False


def test_the_commands_print_the_range(run, cli):
    run.command("destroy")
    assert "between $0.1000 and $1.00" in cli("status", run.record.url).out
    assert "0.1000-1.00" in cli("ls", "--storage", run.folder).out
    assert "between $0.1000 and $1.00" in cli("cost", "--storage", run.folder).out
