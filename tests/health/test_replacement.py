import json
import shutil
import types
from decimal import Decimal

import psutil
import pytest

from dayfly.errors import DayflyError
from dayfly.plan.decide import Launch, Nothing, charges_of, decide
from dayfly.plan.receipt import exit_code, receipt_of
from dayfly.record import samples
from dayfly.record.formats import Result
from tests.harness import Rehearsal, dayfly, wait_for
from tests.health.test_check import ECC
from tests.plan.test_decide import RECORD, A, B, at, ended, last, launched, new_run

EAST, WEST = (
    one.model_copy(update={"gpu": "L4", "gpu_count": 1, "staging_usd": Decimal(5)}) for one in (A, B)
)


def unhealthy(state, minute):
    result = Result(
        status="failed", reason="gpu_unhealthy", detail=f"fault {minute}", finished_at=at(minute + 1)
    )
    return ended(last(launched(state, minute), result=result), minute + 1, "itself")


@pytest.mark.parametrize(
    ("offers", "attempts", "tried"),
    [
        ((EAST, WEST), 1000, [EAST, WEST, EAST]),
        ((EAST,), 1000, [EAST, EAST, EAST]),
        ((EAST, WEST), 2, [EAST, WEST]),
        ((A,), 1000, [A]),  # with no GPU model, it is the user's own
        ((A, EAST), 1000, [A, EAST, EAST]),
    ],
)
def test_other_offers_come_first_and_the_search_ends(offers, attempts, tried):
    state = new_run(offers, attempts=attempts)
    while isinstance(decision := decide(state, None, at(minute := 2 * len(state.attempts))), Launch):
        state = unhealthy(state, minute)
    assert [one.request.offer for one in state.attempts] == tried
    assert decision == Nothing("failed", "gpu_unhealthy", f"fault {minute - 2}")
    receipt = receipt_of(RECORD, state, at(minute))
    assert [line.fault for line in receipt.attempts] == [f"fault {2 * n}" for n in range(len(tried))]
    assert (exit_code(receipt), receipt.gpus) == (1, None)


def test_the_users_own_machine_is_not_tried_again_after_a_reclaim_elsewhere():
    state = ended(launched(unhealthy(new_run((A, EAST)), 0), 2), 10)
    assert decide(state, None, at(11)).offer == EAST


def test_inputs_that_were_never_staged_are_not_charged():
    (bad,), (good,) = (
        unhealthy(new_run((EAST,)), 0).attempts,
        ended(launched(new_run((EAST,)), 0), 1).attempts,
    )
    assert sum(charges_of(good, good.end).values()) - sum(charges_of(bad, bad.end).values()) == 5


def test_a_disk_that_is_too_small_is_found_before_staging(host, workdir, tmp_path, monkeypatch):
    (tmp_path / "rows").write_bytes(b"x" * 50_000)
    record = Rehearsal({"provider": "local", "run": "x", "inputs": {"rows": str(tmp_path / "rows")}}).record
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=40_000, total=100 * 2**30))
    with pytest.raises(DayflyError, match=r"files need 4\d\.\d KB"):
        host.check(disk_gb=100).disk_problem(record)
    assert "a disk of 500 GB was paid for" in host.check(disk_gb=500).disk_problem(record)


@pytest.mark.slow
def test_one_bad_local_node_ends_both_for_good(host, workdir):
    host.gpus({}, {ECC: 1})
    run = Rehearsal({"provider": "local", "gpu": "L4", "nodes": 2, "run": "echo training"})
    receipt = run.watch()
    assert (receipt.status, receipt.reason, len(receipt.attempts)) == ("failed", "gpu_unhealthy", 1)
    assert receipt.detail == "node 1: GPU 1 has uncorrectable ECC errors: 1"
    assert "training" not in run.log()


@pytest.mark.slow
@pytest.mark.engine
def test_the_real_command_burns_in_and_reports_the_load(host, workdir):
    host.gpus({"utilization.gpu": 90, "memory.used": 2048}, {"utilization.gpu": 30, "memory.used": 512})
    job = {"provider": "local", "health": {"burn_in": "1s"}, "run": "sleep 3"}
    (workdir / "job.json").write_text(json.dumps(job))
    done = dayfly("run", "job.json", "--yes", "--json")
    assert "GPU 1 gave no wrong value" in done.stderr
    assert (
        "mean utilization 60%, peak memory 2.0 GB of 140.4 GB" in dayfly("status", done.json["run_id"]).stdout
    )


@pytest.mark.slow
def test_the_record_holds_each_gpus_load(host, workdir):
    host.gpus({"utilization.gpu": 90, "memory.used": 2048}, {"utilization.gpu": "[N/A]"})
    run = Rehearsal({"provider": "local", "run": "sleep 3"})
    assert run.watch().gpus.mean_utilization_percent == 90
    (machine,) = samples.read(run.record)
    assert [(gpu.utilization_percent[0], gpu.used_bytes[0]) for gpu in machine.samples.gpus] == [
        (90, 2**31),
        (None, 0),
    ]


@pytest.mark.slow
def test_a_cancel_cuts_the_burn_in_short(host, workdir):
    def burning():
        found = (one.info for one in psutil.process_iter(["cmdline", "environ"], ad_value=""))
        return any("3599" in one["cmdline"] and str(host.folder) in str(one["environ"]) for one in found)

    run = Rehearsal({"provider": "local", "health": {"burn_in": "3599s"}, "run": "echo training"})
    run.launch()
    wait_for(burning)
    assert run.destroy().status == "cancelled"
    wait_for(lambda: not burning())
    assert "training" not in run.log()
