"""The agent's health checks, against this machine's driver. The GPUs must be idle."""

import os
import subprocess
import time

import pytest

from dayfly.market.offer import Offer
from dayfly.spec.model import JobSpec
from dayfly.spec.units import format_bytes
from dayfly.trainer.agent.health import gpu_load, nvidia, readings, verdict
from dayfly.trainer.agent.health.check import HealthCheck
from dayfly.trainer.agent.machine import Machine


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setenv("DAYFLY_DRIVER_SECONDS", "0")
    return Machine(tmp_path)


def checked(machine, **health):
    """The check, its problem and its log, as on a rented machine.

    That would use every GPU, so with CUDA_VISIBLE_DEVICES, or a GPU that is not sold, it is the user's own.
    """
    cards, said = nvidia.survey(machine).cards, []
    assert cards, nvidia.survey(machine).error
    sold = None if "CUDA_VISIBLE_DEVICES" in os.environ else verdict.model_of(cards[0].name or "")
    shape = {"gpu": sold and sold.name, "gpu_count": len(cards)}
    offer = Offer(provider="p", region="r", instance_type="t", rates={}, **shape)
    spec = JobSpec.model_validate({"run": "x", "health": {"cuda": "12", **health}})
    check = HealthCheck(machine, spec, offer, False, said.append)
    problem = check.gpu_problem()
    print(*said, sep="\n")
    return check, problem, said


def test_a_sound_machine_passes_every_check(machine, figure):
    began = time.monotonic()
    check, problem, said = checked(machine)
    kind = f"a rented {check.offer.gpu}" if check.offer.gpu else "your own machine"
    figure(f"health checks, as {kind}", f"{time.monotonic() - began:.1f} s. {'; '.join(said)}")
    assert problem is None and said[0].startswith("GPUs: ")
    assert not [line for line in said if "not checked" in line or "not started" in line or "in use" in line]


def test_nvidia_smi_and_cuda_describe_the_same_gpus(machine, figure):
    cards = {card.uuid: card for card in nvidia.survey(machine).cards}
    started = readings.probe(os.environ, machine.timeouts.cuda_start)
    assert started.devices and not any(device.error for device in started.devices), started
    if any(card.is_sliced for card in cards.values()):
        pytest.skip("nvidia-smi does not describe a MIG slice")
    for device in started.devices:
        card = cards[device.uuid]
        used = [format_bytes(one) for one in (card.used_bytes, device.used_bytes)]
        figure(f"memory in use on idle GPU {card.index}", f"{used[0]}, and {used[1]} with a CUDA context")
        assert device.memory_bytes == pytest.approx(card.memory_bytes, rel=0.1)
        assert device.used_bytes - card.used_bytes <= verdict._CONTEXT_BYTES


def test_the_burn_in_kernel_computes_what_the_processor_expects(machine, scale, figure):
    _, problem, said = checked(machine, burn_in=scale.burn_in)
    results = [line for line in said if "burn-in" in line]
    figure(f"a burn-in of {scale.burn_in}", "; ".join(results))
    assert problem is None and results and all("gave no wrong value" in line for line in results)


def test_the_peer_to_peer_test_comes_to_a_result(machine, figure):
    """A failure is the host's, and is the result that the test is there for."""
    found = readings.exchange(os.environ, machine.timeouts)
    passed = f"{found.pairs} directions passed" if found.pairs else "no GPU has a peer"
    figure("peer-to-peer", found.error or found.failure or passed)
    assert not found.error and (found.pair or not found.failure)


def test_another_programs_load_is_seen_and_its_memory_makes_a_rented_gpu_unhealthy(machine, figure):
    def busy():
        loads = [load for load in gpu_load.loads(machine) if load.used_bytes and load.memory_bytes]
        return [load for load in loads if load.percent and load.used_bytes > load.memory_bytes / 2]

    with subprocess.Popen(readings.cuda_command("examine", 120), stdout=subprocess.DEVNULL) as other:
        try:
            give_up = time.monotonic() + 60
            while not (loads := busy()):
                assert time.monotonic() < give_up, gpu_load.loads(machine)
                time.sleep(0.2)
            is_listed = any(other.pid in pids for pids in nvidia.users(machine).values())
            check, problem, said = checked(machine)
        finally:
            other.kill()
    listed = "lists" if is_listed else "does not list"
    figure("beside another program", f"{loads[0].percent:.0f}% busy; nvidia-smi {listed} its id; {said[-1]}")
    assert any("in use by another program" in line for line in said)
    assert bool(problem) == bool(check.offer.gpu)
