"""`make test-gpu` on a machine without a GPU. These are the only tests of this folder that CI collects."""

import os
import subprocess
import sys

import pytest

from dayfly.plan import architecture
from dayfly.spec.model import JobSpec
from tests.gpu import models, runs
from tests.gpu.__main__ import FILES, HERE, MODULES
from tests.health.tools import compiler
from tests.tools import ROOT


def make(*arguments, folder=ROOT, **variables):
    command, env = ["make", "--silent", "test-gpu", *arguments], os.environ | {"MAKEFLAGS": ""} | variables
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def test_without_a_gpu_it_says_so_and_fails():
    done = make(CUDA_VISIBLE_DEVICES="")
    assert done.returncode and not done.stdout
    assert done.stderr.startswith("test-gpu: found no NVIDIA GPU: ") and "lacks" not in done.stderr


def test_without_a_venv_it_takes_the_given_python_and_names_every_missing_module(tmp_path):
    for name in ("Makefile", "src", "tests", "trainer"):
        (tmp_path / name).symlink_to(ROOT / name)
    done = make(f"PYTHON={sys.executable} -S", folder=tmp_path, CUDA_VISIBLE_DEVICES="", PYTHONPATH="")
    assert done.returncode and f"lacks {', '.join(MODULES)}." in done.stderr
    assert not (tmp_path / ".venv").exists()


def test_nothing_is_left_out():
    assert sorted(FILES) == sorted(path.name for path in HERE.glob("check_*.py"))
    kinds = [one["properties"].get("kind", {}) for one in JobSpec.model_json_schema()["$defs"].values()]
    assert {one["const"] for one in kinds if "const" in one} == {one["kind"] for one in runs.MODES.values()}
    assert {"sft lora", "sft full", "sft qlora", "dpo lora", "grpo lora"} <= runs.MODES.keys()


def test_the_models_of_real_size_are_as_large_as_their_names_say():
    for name, sizes in (models.REAL.small, *models.REAL.large):
        assert architecture.read(sizes).weights / 1e9 == pytest.approx(float(name.split()[-1][:-1]), rel=0.25)


@pytest.mark.slow
def test_every_test_passes_on_the_cpu_and_the_stand_ins(tmp_path):
    done = make(f"ARGS=--rehearse --basetemp={tmp_path}", REHEARSAL_CC=str(compiler()), OMP_NUM_THREADS="1")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout.splitlines()[-1]
    table = done.stdout.partition("| measure | result |\n|---|---|\n")[2]
    for words in ("as a rented H200", "2 directions passed", "times as fast", *runs.MODES):
        assert words in table
