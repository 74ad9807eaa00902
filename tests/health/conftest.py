import json
import os
import subprocess
from pathlib import Path

import pytest

from dayfly.market.offer import Offer
from dayfly.spec.model import JobSpec
from dayfly.trainer.agent.health import readings
from dayfly.trainer.agent.health.check import HealthCheck
from dayfly.trainer.agent.machine import Machine
from tests.health.tools import compiler
from tests.tools import ROOT
from tests.trainer.machine import FakeClock


@pytest.fixture(scope="session")
def libcuda(tmp_path_factory):
    library = tmp_path_factory.mktemp("cuda") / "libcuda.so.1"
    source = Path(__file__).with_name("libcuda.c")
    subprocess.run([compiler(), "-shared", "-fPIC", "-o", library, source], check=True)
    return library


class Host:
    """This process's surroundings, with stand-ins in front of any real driver."""

    def __init__(self, folder, monkeypatch, libcuda):
        self.folder, self.patch, self.said = folder, monkeypatch, []
        self.listed = folder / "gpus.json"
        folder.mkdir()
        # `local` passes on only some variables, so the script names its own file.
        self.program("nvidia-smi", f'RIG_GPUS={self.listed} exec {ROOT}/tests/clouds/rig/nvidia-smi "$@"')
        self.program("amd-smi", "exit 127")
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setenv("LD_LIBRARY_PATH", str(libcuda.parent))
        monkeypatch.setenv("DAYFLY_DRIVER_SECONDS", "0")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        (folder / "kfd").touch()
        self.machine = Machine(folder, FakeClock(), devices=folder)
        monkeypatch.setattr(readings, "_stuck", {})
        self.gpus({})

    def program(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def gpus(self, *gpus):
        self.listed.write_text(json.dumps(gpus))
        self.cuda(count=sum(not gpu.get("lost") for gpu in gpus))

    def cuda(self, **settings):
        for name, value in settings.items():
            self.patch.setenv(f"CUDA_FAKE_{name.upper()}", str(value))

    def check(self, sold="H200", count=1, disk_gb=None, **job):
        offer = Offer(
            provider="p", region="r", instance_type="t", gpu=sold, gpu_count=count, disk_gb=disk_gb, rates={}
        )
        spec = JobSpec.model_validate({"run": "x", **job})
        return HealthCheck(self.machine, spec, offer, True, self.said.append)

    def problem(self, *arguments, **job):
        return self.check(*arguments, **job).gpu_problem()

    @property
    def log(self):
        return "\n".join(self.said)


@pytest.fixture
def host(tmp_path, monkeypatch, libcuda):
    return Host(tmp_path / "host", monkeypatch, libcuda)
