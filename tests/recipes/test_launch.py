"""How a recipe starts on a machine's GPUs. torch is only told that it has some."""

import types

import pytest

from dayfly.components.local import offers
from dayfly.errors import DayflyError
from dayfly.market.offer import Offer
from dayfly.spec.model import JobSpec
from dayfly.stacks.prepare.providers import job_request
from dayfly.trainer.agent.job import environment
from dayfly.trainer.agent.machine import Machine

RECIPE = {"recipe": {"kind": "sft", "model": "a/b", "dataset": "c/d"}}


@pytest.fixture
def processes(monkeypatch):
    def count(listed, usable, **variables):
        import torch

        from dayfly.trainer.recipes import launch

        monkeypatch.setattr(torch.cuda, "is_available", lambda: usable > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: usable)
        for name, value in {"DAYFLY_GPU_COUNT": str(listed), **variables}.items():
            monkeypatch.setenv(name, value)
        return launch._processes()

    return count


@pytest.mark.slow
@pytest.mark.parametrize(("listed", "usable", "wanted"), [(8, 8, 8), (8, 2, 2), (1, 8, 1), (2, 0, 1)])
def test_no_process_is_started_for_a_gpu_that_torch_cannot_see(processes, listed, usable, wanted):
    assert processes(listed, usable) == wanted


@pytest.mark.slow
def test_a_rented_gpu_that_torch_cannot_use_is_not_paid_for_while_the_cpu_trains(
    processes, tmp_path, monkeypatch
):
    def variables(gpu, **job):
        run = types.SimpleNamespace(spec=JobSpec.model_validate(RECIPE | job))
        offer = Offer(provider="p", region="r", instance_type="t", gpu=gpu, gpu_count=1, rates={})
        found = environment.commands(run, Machine(tmp_path, devices=tmp_path), {}, False, offer)[-1].env
        assert found["TORCH_DISABLE_NATIVE_JIT"] == "1"
        return {name: value for name, value in found.items() if name.startswith("DAYFLY_")}

    (tmp_path / "nvidiactl").touch()
    assert processes(1, 0, **variables(None)) == 1  # the user's own machine
    assert processes(1, 0, **variables("L4", health={"enforce": False})) == 1
    assert processes(1, 1, **variables("L4")) == 1
    with pytest.raises(DayflyError, match="cannot use this machine's GPUs"):
        processes(1, 0, **variables("L4"))


def test_local_nodes_share_out_only_the_gpus_that_are_visible(monkeypatch):
    monkeypatch.setattr(offers, "gpus", lambda: ["L4"] * 8)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    spec = JobSpec.model_validate({"run": "x", "nodes": 2, "storage": "s3://b"})
    assert offers.offers(job_request(spec, "local"))[0].gpu_count == 1
