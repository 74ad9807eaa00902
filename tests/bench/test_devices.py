"""Which device the built-in work takes. torch's answers about GPUs are model-written."""

import os
from types import SimpleNamespace

import pytest

from dayfly.market.offer import Offer
from dayfly.spec.model import JobSpec
from dayfly.trainer.agent.job import environment
from dayfly.trainer.agent.machine import Machine


def test_it_needs_no_c_compiler_on_the_machine(tmp_path):
    run = SimpleNamespace(spec=JobSpec.model_validate({"bench": {"kind": "speed"}}))
    offer = Offer(provider="p", region="r", instance_type="t", gpu="L4", gpu_count=1, rates={})
    assert environment.commands(run, Machine(tmp_path), {}, False, offer)[-1].env["TORCH_DISABLE_NATIVE_JIT"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("listed", "usable", "said"), [(1, 0, "cannot use"), (4, 1, "only 1 of"), (0, 1, "starts with ''$")]
)
def test_it_times_only_the_devices_that_its_result_names(tmp_path, monkeypatch, listed, usable, said):
    from dayfly.trainer.bench import work

    def start(*_):
        raise SystemExit(f"starts with {os.environ['CUDA_VISIBLE_DEVICES']!r}")

    variables = {"GPU_COUNT": listed, "NUM_NODES": 2, "CHECKPOINT_DIR": tmp_path}
    for name, value in variables.items():
        monkeypatch.setenv(f"DAYFLY_{name}", str(value))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(work.torch.cuda, "is_available", lambda: usable > 0)
    monkeypatch.setattr(work.torch.cuda, "device_count", lambda: usable)
    monkeypatch.setattr(work.torchrun, "start", start)
    (settings := tmp_path / "bench.json").write_text("{}")
    with pytest.raises(SystemExit, match=said):
        work.main(str(settings))
