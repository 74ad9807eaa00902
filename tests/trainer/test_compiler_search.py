"""The search for a C compiler, with stand-ins for it and for the package managers. The rig has real ones."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from dayfly.market.offer import Offer
from dayfly.spec.model import JobSpec
from dayfly.trainer.agent.job import environment
from dayfly.trainer.agent.machine import Machine

SWITCH = "TORCH_DISABLE_NATIVE_JIT"


@pytest.fixture
def search(tmp_path):
    """Takes the machine's only programs. Gives what the search said, and the job's variables."""
    (programs := tmp_path / "bin").mkdir()

    def search(**scripts):
        for name, script in scripts.items():
            (programs / name).write_text(f"#!/bin/sh\n{script}\n")
            (programs / name).chmod(0o755)
        run = SimpleNamespace(spec=JobSpec.model_validate({"run": "true"}))
        offer = Offer(provider="p", region="r", instance_type="t", gpu="L4", gpu_count=1, rates={})
        *_, step, job = environment.commands(run, Machine(tmp_path), {}, False, offer)
        (tmp_path / "venv").symlink_to(sys.prefix)
        argv, env = [shutil.which("bash"), *step.argv[1:]], {"PATH": str(programs)}
        return subprocess.check_output(argv, env=env, cwd=tmp_path, text=True), job.variables(False)

    return search


def test_nothing_is_installed_on_the_users_own_machine_and_torch_does_without(search, tmp_path):
    said, variables = search(**{"apt-get": ": >asked"})
    assert "no C compiler" in said and variables[SWITCH] == "1"
    assert not (tmp_path / "asked").exists()


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_compiler_that_is_there_costs_no_install(search, tmp_path, monkeypatch, compiler):
    monkeypatch.setenv("DAYFLY_IS_VM", "1")
    said, variables = search(**{compiler: "", "apt-get": ": >asked"})
    assert (said, (tmp_path / "asked").exists()) == ("", False)
    assert variables.keys().isdisjoint({SWITCH, "DAYFLY_IS_VM"})


def test_a_compiler_that_cannot_find_its_headers_is_mended_with_dnf(search, monkeypatch):
    monkeypatch.setenv("DAYFLY_IS_VM", "1")
    said, variables = search(gcc="[ -e headers ]", dnf='[ "$3" = gcc ] && : >headers')
    assert (said, SWITCH in variables) == ("dayfly: installing a C compiler\n", False)


def test_a_failed_install_says_why_and_the_job_still_runs(search, monkeypatch):
    monkeypatch.setenv("DAYFLY_IS_VM", "1")
    said, variables = search(**{"apt-get": "echo E: the mirror is down >&2; exit 100"})
    assert "the mirror is down" in said and variables[SWITCH] == "1"
