"""A machine whose traffic costs money holds to its budget: the real agent on `local`, and its parts."""

import hashlib
import os
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from dayfly.components.local import offers as local_offers
from dayfly.plan.budget import Backlog
from dayfly.plan.receipt import exit_code
from dayfly.record.formats import AttemptRequest
from dayfly.record.run_record import REQUEST, attempt_key
from dayfly.record.snapshots import index
from dayfly.spec.model import JobSpec
from dayfly.trainer.agent.budget import Budget
from dayfly.trainer.agent.machine import Machine
from dayfly.trainer.agent.stops import Stops
from tests.harness import Rehearsal
from tests.trainer.machine import OLD

MB = 2**20
A_DOLLAR_A_MEGABYTE = Decimal(1024)


@pytest.fixture
def priced(workdir, monkeypatch, short_save_pause):
    offer, prices = local_offers.Offer, {"egress_usd_gb": A_DOLLAR_A_MEGABYTE}
    monkeypatch.setattr(local_offers, "Offer", lambda **fields: offer(**fields, **prices))

    def open_run(run, budget, **more):
        return Rehearsal({"provider": "local", "run": run, "limits": {"budget": budget}, **more})

    return open_run


def write(megabytes, path):
    return f"head -c {int(megabytes * MB)} /dev/urandom >{path}"


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [1, 2])
def test_a_job_that_writes_without_end_is_stopped_while_all_of_it_can_be_stored(priced, nodes):
    last_save = write(1, "$DAYFLY_OUTPUT_DIR/last")
    each = write(0.5, "$DAYFLY_CHECKPOINT_DIR/$DAYFLY_NODE_RANK-$n")
    # It waits for no clock: a machine under load gets as long as it needs to see that the money is gone.
    script = (
        f"trap '{last_save}; exit' TERM; for n in $(seq 16); do {each}; sleep 0.2; done; sleep 900 & wait"
    )
    job = priced(script, 10 * nodes, nodes=nodes)
    receipt = job.watch()
    assert (receipt.reason, exit_code(receipt), receipt.leftovers) == ("budget_exceeded", 4, ())
    assert 7 * nodes < receipt.cost.total_usd <= receipt.cost.worst_case_usd == 10 * nodes
    assert [one.bytes for one in receipt.artifacts if one.path.endswith("last")] == [MB] * nodes
    assert receipt.snapshots[-1].bytes > 7 * MB * nodes


@pytest.mark.slow
def test_an_output_that_the_budget_cannot_send_is_kept_whole_and_recovered(priced, tmp_path):
    model = "$DAYFLY_OUTPUT_DIR/model"
    job = priced(f"trap '' TERM; {write(8, model)}; sha256sum <{model} >{tmp_path}/sum", 5)
    receipt = job.watch()
    assert (receipt.reason, receipt.leftovers[0].kept) == ("upload_failed", True)
    assert receipt.cost.total_usd < 1
    assert "`dayfly recover` stores them for about $8.00" in receipt.detail
    (artifact,) = job.recover().artifacts
    assert hashlib.sha256(Path(artifact.url).read_bytes()).hexdigest() in (tmp_path / "sum").read_text()


@pytest.mark.slow
def test_a_flood_of_output_ends_the_job_and_does_not_cost_it_its_files(priced):
    script = f"{write(1, '$DAYFLY_OUTPUT_DIR/model')}; head -c {40 * MB} </dev/zero; sleep 900"
    receipt = priced(script, 12).watch()
    assert (receipt.reason, [one.path for one in receipt.artifacts]) == ("budget_exceeded", ["model"])
    assert receipt.cost.total_usd <= 12


class Metered:
    """A machine of `run` that has `usd`, costs $36 an hour, and pays a dollar a megabyte."""

    def __init__(self, run, monkeypatch, usd, seconds=1000, price="egress_usd_gb"):
        request = OLD.read(attempt_key(1, REQUEST), AttemptRequest)
        offer = request.offer.model_copy(
            update={price: A_DOLLAR_A_MEGABYTE, "rates": {"compute": Decimal(36)}}
        )
        now = datetime.fromtimestamp(run.clock.wall(), UTC)
        times = {"created_at": now, "start_by": now, "life_seconds": seconds, "work_seconds": seconds - 50}
        times["limit"] = "max_run_duration_reached"
        self.request = request.model_copy(update=times | {"offer": offer, "budget_usd": Decimal(usd)})
        monkeypatch.setattr(Machine, "can_be_kept", lambda _: True)
        self.machine = run.boot(before_staging=self._meter)

    def _meter(self, machine):
        (machine.root / "booted").write_text("0")
        self.stops = Stops(machine.run.record, self.request, machine.volume, timedelta(0))
        spec = JobSpec(run="x", limits={"budget": self.request.budget_usd})
        self.budget = machine.snapshots.budget = Budget(
            OLD.run.model_copy(update={"spec": spec, "offers": [self.request.offer]}),
            self.stops,
            machine.journal,
        )

    def rest(self, seconds):
        self.machine.rest(seconds, self.budget.check)


def test_saves_that_outrun_the_budget_are_spaced_out_and_still_taken_whole(run, monkeypatch):
    metered = Metered(run, monkeypatch, usd=50)
    machine, taken = metered.machine, set()
    while not metered.stops.current():
        file = machine.open("checkpoints/model", os.urandom(MB))
        metered.rest(4)
        machine.append("checkpoints/model", os.urandom(MB))
        file.close()
        metered.rest(16)
        taken |= {(one.number, one.line.bytes, one.doubt) for one in run.snapshots[-1:]}
    assert 10 <= len(taken) <= 20 and {one[1:] for one in taken} == {(2 * MB, None)}
    assert machine.log.count("snapshots are spaced out, to stay within limits.budget") == 1
    assert metered.stops.current().reason == "max_run_duration_reached"


def test_what_was_sent_brings_the_watchdogs_deadline_forward(run, monkeypatch):
    metered = Metered(run, monkeypatch, usd=10)
    metered.machine.save({"checkpoints/model": os.urandom(MB // 2)})
    metered.rest(1)
    deadline = int((metered.machine.root / "deadline").read_text())
    assert 948 <= deadline - metered.request.start_by.timestamp() <= 950


@pytest.mark.parametrize(("usd", "is_restored"), [(5, True), (3, False)])
def test_a_restore_is_counted_and_is_not_begun_if_it_would_take_all(run, monkeypatch, usd, is_restored):
    run.boot().save({"checkpoints/model": os.urandom(3 * MB)})
    metered = Metered(run, monkeypatch, usd, seconds=100, price="ingress_usd_gb")
    assert metered.machine.journal.fetched_bytes == (3 * MB if is_restored else 0)
    assert (metered.stops.current() is None) == is_restored
    assert index.read(run.record).snapshots[-1].line.bytes == 3 * MB


def test_a_file_is_not_torn_for_the_budgets_sake(run, monkeypatch):
    metered = Metered(run, monkeypatch, usd=12)
    file = metered.machine.open("output/model", os.urandom(MB))
    for _ in range(15):
        metered.machine.append("output/model", os.urandom(MB))
        metered.rest(0.25)
    assert metered.stops.current() is None
    file.close()
    metered.rest(5)
    assert metered.stops.current().reason == "budget_exceeded"
    assert "too little for 16" in metered.budget.begin_saving()


def test_the_log_leaves_money_for_a_file_that_has_not_been_seen_yet(run, monkeypatch):
    metered = Metered(run, monkeypatch, usd=12)
    journal = metered.machine.journal
    metered.machine.write({"checkpoints/model": os.urandom(2 * MB)})
    for _ in range(40):
        journal.append(bytes(MB // 2))
        journal.send_logs()
    metered.rest(5)
    assert journal.log_bytes > 6 * MB and metered.stops.current().reason == "budget_exceeded"
    assert metered.budget.begin_saving() is None


def test_the_backlog_counts_what_is_new_and_what_the_end_sends_again(run, monkeypatch):
    machine = Metered(run, monkeypatch, usd=1000).machine
    schedule, sizes = machine.snapshotter.schedule, {"checkpoints/a": 4, "output/b": 3, "work/log": 2}
    machine.save({name: os.urandom(size * MB) for name, size in sizes.items()})
    assert schedule.backlog() == Backlog(0, 3 * MB, 3 * MB, 9 * MB)
    (machine.root / "checkpoints/a").rename(machine.root / "checkpoints/best")
    machine.append("work/log", os.urandom(MB))
    machine.write({"output/c": os.urandom(5 * MB)})
    schedule.scan()
    assert schedule.backlog() == Backlog(6 * MB, 12 * MB, 11 * MB, 9 * MB)
