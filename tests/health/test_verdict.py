"""What counts as a fault, with no program run."""

import re

import pytest

from dayfly.errors import UsageError
from dayfly.market.gpus import GPUS
from dayfly.plan.cuda import TORCH_CUDA, cuda_of
from dayfly.spec.load import load
from dayfly.spec.model import JobSpec
from dayfly.trainer.agent.health.readings import MIB, Card, Device, Probe, Survey
from dayfly.trainer.agent.health.verdict import Expected, judge, model_of, short_of_disk
from tests.tools import ROOT

REPORTS_AS = {
    "T4": ["Tesla T4"],
    "V100": ["Tesla V100-SXM2-16GB", "Tesla V100-PCIE-16GB"],
    "A100-40GB": ["NVIDIA A100-SXM4-40GB", "NVIDIA A100-PCIE-40GB", "A100-SXM4-40GB"],
    "A100-80GB": ["NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe"],
    "H100": ["NVIDIA H100 80GB HBM3"],
    "B300": ["NVIDIA B300 SXM6 AC"],
    **{name: [f"NVIDIA GeForce {name}"] for name in ("RTX 3090", "RTX 4090", "RTX 5090")},
    **{name: [f"NVIDIA {name} Generation"] for name in ("RTX 4000 Ada", "RTX 6000 Ada")},
    "RTX PRO 4500": ["NVIDIA RTX PRO 4500 Blackwell"],
    "RTX PRO 6000": [
        f"NVIDIA RTX PRO 6000 Blackwell {kind} Edition"
        for kind in ("Server", "Workstation", "Max-Q Workstation")
    ],
    **{
        name: [f"AMD Instinct {name}{suffix}" for suffix in ("", " VF", " OAM")]
        for name in ("MI300X", "MI325X", "MI350X", "MI355X")
    },
}
RECIPE = {"recipe": {"kind": "sft", "model": "m/m", "dataset": "d.jsonl"}}


def verdict_on(sold, name, mib, need=None, cuda=13000, driver="580.95.05"):
    survey = Survey(
        (Card(0, name, memory_bytes=mib and mib * MIB, uncorrectable=0),), driver, has_answered=True
    )
    probe = Probe(version=cuda, devices=(Device(),)) if cuda else Probe(error="no library")
    return judge(Expected("nvidia", 1, GPUS[sold], need), survey, probe)


@pytest.mark.parametrize("sold", GPUS)
def test_every_gpu_of_the_table_passes_under_its_own_names(sold):
    for name in REPORTS_AS.get(sold, [f"NVIDIA {sold}"]):
        found = verdict_on(sold, name, int(GPUS[sold].vram_gb * 1024 * 0.92))
        assert (model_of(name), found.faults, found.notes) == (GPUS[sold], [], [])


@pytest.mark.parametrize(
    ("sold", "name", "mib", "is_fault"),
    [
        ("H100", "NVIDIA H100 PCIe", 81559, True),
        ("H100", "NVIDIA A100-SXM4-80GB", 81920, True),
        ("A100-80GB", "NVIDIA A100-SXM4-40GB", None, True),
        ("A10", "NVIDIA A10-12Q", 12288, True),
        ("H100", "NVIDIA H200", 143771, False),
        ("V100", "Tesla V100-SXM2-32GB", 32768, False),
        ("B200", "NVIDIA Graphics Device", 183359, False),
        ("MI300X", "Aqua Vanjaram [Instinct MI300X]", 196592, False),
        ("H100", None, None, False),
    ],
)
def test_only_a_gpu_that_is_known_to_be_less_is_refused(sold, name, mib, is_fault):
    found = verdict_on(sold, name, mib)
    assert (len(found.faults), len(found.notes)) == (is_fault, not is_fault)


@pytest.mark.parametrize(
    ("job", "version"),
    [
        (RECIPE, (13, 0)),
        (RECIPE | {"setup": "pip install torch==2.9.0"}, None),
        (RECIPE | {"env": {"UV_TORCH_BACKEND": "cu126"}}, None),
        (RECIPE | {"image": "me/mine"}, None),
        ({"run": "x"}, None),
        ({"run": "x", "health": {"cuda": "12"}, "image": "nvidia/cuda:13.0.1-base-ubuntu24.04"}, (12, 0)),
        ({"run": "x", "image": "nvcr.io/nvidia/cuda:12.8.1-devel-ubuntu24.04"}, (12, 8)),
        ({"run": "x", "image": "pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime"}, (12, 4)),
        ({"run": "x", "image": "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404"}, (12, 8)),
        ({"run": "x", "image": "nvcr.io/nvidia/pytorch:25.01-py3"}, None),
        ({"run": "x", "image": "me/barracuda13.1"}, None),
    ],
)
def test_the_cuda_that_a_job_needs(job, version):
    need = cuda_of(JobSpec.model_validate(job), installs_torch=True)
    assert (need and need.version) == version


def test_the_recipes_torch_is_the_one_whose_cuda_is_known():
    pins = (ROOT / "trainer/recipes/requirements.txt").read_text()
    assert re.findall(r"(?m)^torch==(\S+)", pins) == list(TORCH_CUDA)


@pytest.mark.parametrize(
    ("job", "sold", "cuda", "driver", "is_fault"),
    [
        ({"health": {"cuda": "13.0"}}, "L4", 12080, "570.1", True),
        ({"health": {"cuda": "12.8"}}, "L4", 12020, "535.1", False),
        ({"health": {"cuda": "11.8"}}, "L4", 13000, "580.1", False),
        ({"health": {"cuda": "13.0"}}, "L4", 13000, "535.1", False),  # with the compatibility libraries
        ({"health": {"cuda": "13.0"}}, "L4", None, "575.57.08", True),
        ({"health": {"cuda": "13.0"}}, "L4", None, "[N/A]", False),
        ({"health": {"cuda": "14.0"}}, "L4", None, "650.1", False),
        ({"image": "nvidia/cuda:13.0.1-base"}, "L4", 12080, "570.1", False),
        ({"image": "nvidia/cuda:13.0.1-base"}, "RTX 4090", 12080, "570.1", True),
        ({"image": "pytorch/pytorch:2.9.0-cuda13.0-cudnn9-runtime"}, "L4", 12080, "570.1", True),
    ],
)
def test_only_an_older_major_version_is_a_fault(job, sold, cuda, driver, is_fault):
    need = cuda_of(JobSpec.model_validate({"run": "x"} | job), False)
    found = verdict_on(sold, REPORTS_AS.get(sold, [sold])[0], 23034, need, cuda, driver)
    assert ["needs CUDA" in fault for fault in found.faults] == [True] * is_fault


@pytest.mark.parametrize(
    ("free", "total", "needed", "ordered", "is_to_blame"),
    [
        (5, 10, 20, 100, True),
        (0.1, 4000, 0, 100, True),
        (30, 4000, 20, 100, False),
        (5, 97, 20, 100, False),
        (5, 4000, 200, 100, False),
        (0, 100, 20, None, False),
    ],
)
def test_a_machine_is_blamed_only_for_a_disk_that_is_not_the_one_ordered(
    free, total, needed, ordered, is_to_blame
):
    assert short_of_disk(free * 2**30, total * 2**30, needed * 2**30, ordered) == is_to_blame


@pytest.mark.parametrize(
    ("health", "words"),
    [
        ({"cuda": "cu128"}, "like `12.8`"),
        ({"burn_in": "true"}, "not a duration"),
        ({"burn_in": "1d"}, "use up"),
    ],
)
def test_bad_settings_are_refused_before_a_launch(workdir, health, words):
    with pytest.raises(UsageError, match=words):
        load({"run": "x", "health": health})
