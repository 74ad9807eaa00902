"""The oldest driver that a job may be rented."""

import pytest

from dayfly.plan import cuda
from dayfly.spec.model import JobSpec

RECIPE = {"run": None, "recipe": {"kind": "sft", "model": "m", "dataset": "d"}}
TORCH = {"image": "pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime"}
BASE = {"image": "nvidia/cuda:12.4.1-base-ubuntu22.04"}


def spec(job):
    return JobSpec.model_validate({"run": "python train.py"} | job)


@pytest.mark.parametrize(
    ("job", "floor"),
    [
        ({}, "13.0"),
        (RECIPE, "13.0"),
        ({"health": {"cuda": "12"}}, "12.0"),
        ({"image": "me/mine"}, "13.0"),
        ({"image": "mirror.example:5000/cuda:13.2.0-devel"}, "13.2"),
        ({"image": "me/train:cu128-on-cuda13.1", "setup": "pip install torch"}, "13.1"),
        (TORCH, "12.4"),
        (TORCH | RECIPE, "12.4"),
        (TORCH | {"setup": "pip install peft"}, "12.4"),
        (TORCH | {"setup": "pip install -U torch"}, "13.0"),
        (TORCH | {"setup": "pip install peft \\\n  vllm"}, "13.0"),
        (TORCH | {"setup": "pip install -r requirements.txt"}, "13.0"),
        (TORCH | {"run": "uv run train.py"}, "13.0"),
        (TORCH | {"run": "torchrun train.py -r 8"}, "12.4"),
        (BASE, "12.4"),
        (BASE | RECIPE, "13.0"),
        (BASE | {"setup": "pip install peft"}, "13.0"),
        (BASE | {"setup": "pip install peft", "health": {"cuda": "12.6"}}, "12.6"),
    ],
)
def test_the_floor_follows_the_job(job, floor):
    assert cuda.text(cuda.floor(spec(job))) == floor


def test_the_default_runs_the_recipes_torch():
    assert max(cuda.TORCH_CUDA.values()) <= cuda.DEFAULT
