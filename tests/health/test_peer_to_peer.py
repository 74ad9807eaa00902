"""GPUs that claim peer-to-peer access which does not work, as behind an IOMMU or PCIe's access control."""

import os
import sys
from dataclasses import replace

import pytest

from dayfly.trainer.agent.health import readings
from dayfly.trainer.agent.job import container, environment
from dayfly.trainer.agent.parameters import Timeouts
from tests.harness import Rehearsal

OFF = {"NCCL_P2P_DISABLE": "1"}


@pytest.fixture(autouse=True)
def _not_set_by_the_developer(monkeypatch):
    monkeypatch.delenv("NCCL_P2P_DISABLE", raising=False)


def variables(host, gpus=3, sold="H200", **job):
    host.gpus(*[{}] * gpus)
    health = host.check(sold, gpus, **job)
    assert health.gpu_problem() is None
    return health.variables


@pytest.mark.parametrize(("gpus", "peers"), [(1, "crash"), (2, ""), (10, ""), (2, "none")])
def test_it_stays_on_where_it_works_or_is_not_offered(host, gpus, peers):
    host.cuda(peers=peers)
    assert variables(host, gpus) == {}
    assert len(host.said) == 1


@pytest.mark.parametrize("sold", ["H200", None])
@pytest.mark.parametrize(
    ("peers", "words"),
    [
        ("lost writes", "GPU 1 to GPU 2 gave 2,304 wrong values"),
        ("bad reads", "GPU 1 to GPU 2 gave 2,304 wrong values"),
        ("error", "GPU 1 to GPU 2 broke off: cuCtxSynchronize failed"),
        ("crash", "exited with code -6"),
    ],
)
def test_it_is_turned_off_where_any_pair_fails(host, sold, peers, words):
    host.cuda(peers=peers)
    assert variables(host, sold=sold) == OFF
    assert words in host.log and "NCCL_P2P_DISABLE=1" in host.log


@pytest.mark.slow
def test_a_hang_is_cut_short_and_the_machine_is_used(host):
    host.machine = replace(host.machine, timeouts=Timeouts(gpu_exchange=0.5))
    host.cuda(peers="hang")
    assert variables(host, 2) == OFF
    assert "GPU 0 to GPU 1 hung" in host.log


def test_an_exchange_that_survives_its_kill_does_not_block_other_checks(host):
    readings.run_tool(sys.executable, "-c", "import time; time.sleep(600)", seconds=0, name=readings.EXCHANGE)
    readings._stuck[readings.EXCHANGE].wait()
    host.patch.setattr(readings._stuck[readings.EXCHANGE], "poll", lambda: None)
    assert variables(host) == OFF


@pytest.mark.slow
def test_a_slow_start_of_cuda_is_not_taken_for_a_hang(host):
    host.machine = replace(host.machine, timeouts=Timeouts(gpu_exchange=2))
    host.cuda(start_seconds=3, count=2)
    found = readings.exchange(os.environ, host.machine.timeouts)
    assert (found.pairs, found.failure) == (2, None)


@pytest.mark.slow
def test_a_machine_on_which_cuda_is_dead_after_the_hang_is_replaced(host):
    host.machine = replace(host.machine, timeouts=Timeouts(gpu_exchange=0.5))
    host.gpus({}, {})
    host.cuda(peers="wedge", wedged=host.folder / "wedged")
    assert "after the peer-to-peer test, CUDA does not start" in host.problem(count=2)


def test_a_test_that_cannot_run_changes_nothing(host):
    host.cuda(peers="lost writes", load=221)
    assert variables(host) == {}
    assert "peer-to-peer was not tested: cuModuleLoadData" in host.log


def test_the_users_own_setting_stands(host, monkeypatch):
    host.cuda(peers="lost writes")
    assert variables(host, env={"NCCL_P2P_DISABLE": "0"}) == {}
    assert variables(host, secrets=["NCCL_P2P_DISABLE"]) == {}
    monkeypatch.setenv("NCCL_P2P_DISABLE", "0")
    assert variables(host) == {"NCCL_P2P_DISABLE": "0"}  # a container would not inherit it
    assert "NCCL" not in host.log


def test_the_setting_goes_into_a_container(host, workdir):
    host.cuda(peers="lost writes")
    run = Rehearsal({"provider": "local", "run": "x"}).record.run
    run = run.model_copy(update={"spec": run.spec.model_copy(update={"image": "ubuntu"})})
    *_, job = environment.commands(run, host.machine, variables(host), False, host.check().offer)
    assert job.in_container and job.env.items() >= container.carried(OFF).items()


@pytest.mark.slow
def test_setup_and_the_job_get_the_setting(host, workdir):
    host.gpus({}, {})
    host.cuda(peers="lost writes")
    script = {name: f"echo {name} has $NCCL_P2P_DISABLE" for name in ("setup", "run")}
    run = Rehearsal({"provider": "local", **script})
    assert run.watch().status == "succeeded"
    assert "setup has 1" in run.log() and "run has 1" in run.log() and "wrong values" in run.log()
