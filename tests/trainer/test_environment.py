"""What a job finds on `local`, and what a container would be given."""

import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from uv import find_uv_bin

from dayfly.record.formats import AttemptRequest
from dayfly.record.run_record import REQUEST, attempt_key
from dayfly.spec import expansion
from dayfly.spec.model import JobSpec
from dayfly.trainer.agent.job import container, environment
from dayfly.trainer.agent.machine import Machine
from tests.harness import Rehearsal
from tests.trainer.machine import OLD

ASKED = OLD.read(attempt_key(1, REQUEST), AttemptRequest)
PROJECT = """
[project]
name = "mine"
version = "1"
requires-python = ">=3.11"
dependencies = ["tiny"]

[tool.uv]
no-index = true
find-links = ["wheels"]
"""
REPORT = """
import sys, tiny
print("tiny in", tiny.__file__.startswith(sys.prefix), "hooked", "_dayfly_bars" in sys.modules, sys.argv[1:])
"""


def job_of(root, secrets=None, **fields):
    run, machine = SimpleNamespace(spec=JobSpec.model_validate(fields), run_id="r1"), Machine(root)
    variables = environment.variables(run, ASKED, machine, secrets or {}, None)
    return environment.commands(run, machine, variables, False, ASKED.offer)[-1]


@pytest.mark.parametrize("image", [None, "python:3.12"])
def test_only_our_variables_are_expanded_in_env(tmp_path, image):
    text = "$HOME ${USER} pa$$word $ ~ `id` \\$"
    env = {"A": "$DAYFLY_SCRATCH_DIR/${DAYFLY_RUN_ID}x$DAYFLY_TRIAL", "B": text, "C": "$$DAYFLY_RUN_ID"}
    job = job_of(tmp_path, {"S": "$DAYFLY_RUN_ID"}, run="true", env=env, image=image)
    wanted = {"A": f"{tmp_path}/scratch/r1x", "B": text, "C": "$DAYFLY_RUN_ID", "S": "$DAYFLY_RUN_ID"}
    assert (container.carried(wanted) if image else wanted).items() <= job.variables(False).items()


def test_every_variable_of_the_job_can_be_named_in_env(tmp_path):
    run = SimpleNamespace(spec=JobSpec.model_validate({"run": "a", "trial": {"enabled": True}}), run_id="r1")
    given = environment.variables(run, ASKED, Machine(tmp_path), {}, None)
    assert {name for name in given if name.startswith("DAYFLY_")} == set(expansion.NAMES)


@pytest.mark.parametrize("run", [".venv/bin/python train.py", "uv venv && uv run train.py"])
def test_a_job_with_a_venv_of_its_own_keeps_it(tmp_path, run):
    assert "UV_PROJECT_ENVIRONMENT" in job_of(tmp_path, setup="uv sync # no .venv", run="a").env
    assert "UV_PROJECT_ENVIRONMENT" not in job_of(tmp_path, setup="uv sync", run=run).env


def write_tiny_wheel(folder):
    folder.mkdir()
    with zipfile.ZipFile(folder / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr(
            "tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("tiny-1.dist-info/RECORD", "")


@pytest.fixture
def uv_project(workdir, monkeypatch):
    """With a lock file, and a PATH that has no uv but has a pip of the user's."""
    write_tiny_wheel(workdir / "wheels")
    (workdir / "pyproject.toml").write_text(PROJECT)
    (workdir / "train.py").write_text(REPORT)
    (own := workdir.parent / "own-bin").mkdir()
    (own / "pip").write_text("#!/bin/sh\nexit 9\n")
    (own / "pip").chmod(0o755)
    monkeypatch.setenv("PATH", f"{own}{os.pathsep}{os.defpath}")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(workdir.parent / "cache"))
    subprocess.run([find_uv_bin(), "lock", "--python", sys.executable], check=True)
    monkeypatch.setenv("UV_PROJECT_ENVIRONMENT", str(workdir.parent / "users-own"))
    return workdir


@pytest.mark.slow
def test_uv_sync_installs_into_the_jobs_environment_and_no_other(uv_project):
    ours = Path(sysconfig.get_path("purelib"))
    before = sorted(ours.glob("*-info"))
    run = 'python train.py "$@"\nuv run train.py\npython -c "import rich"\npip --version\ntest ! -e .v[e]nv'
    rehearsal = Rehearsal({"provider": "local", "setup": "uv sync --locked", "run": run, "args": ["a b", ""]})
    rehearsal.launch()
    assert rehearsal.watch().status == "succeeded", rehearsal.log()
    assert "tiny in True hooked True ['a b', '']\ntiny in True hooked True []\n" in rehearsal.log()
    assert sorted(ours.glob("*-info")) == before and not (uv_project.parent / "users-own").exists()


@pytest.mark.slow
def test_an_environment_that_uv_makes_anew_gets_the_hooks_and_a_pip(uv_project):
    (uv_project / "job.py").write_text("def main():\n    import train\n")
    setup = f'rm -r "$VIRTUAL_ENV"\nuv sync --python {sys.executable}\npip --version'
    rehearsal = Rehearsal(
        {"provider": "local", "setup": setup, "function": "job.py:main", "args": ["", "$A"]}
    )
    rehearsal.launch()
    assert rehearsal.watch().status == "succeeded", rehearsal.log()
    assert "/venv/lib/" in rehearsal.log() and "tiny in True hooked True ['', '$A']" in rehearsal.log()


@pytest.mark.slow
def test_asking_for_the_commands_again_leaves_the_environment_and_a_running_script_alone(tmp_path):
    def job(text):
        run = SimpleNamespace(spec=JobSpec.model_validate({"run": text}))
        return environment.commands(run, Machine(tmp_path), {}, True, ASKED.offer)[-1]

    with job("first").script.open() as running:
        (tmp_path / "venv" / "pyvenv.cfg").write_text("made by uv")
        assert (job("second").script.read_text(), running.read()) == ("second\n", "first\n")
    assert (tmp_path / "venv" / "pyvenv.cfg").read_text() == "made by uv"


def test_our_variables_are_expanded_in_args_too(tmp_path):
    job = job_of(tmp_path, run="printf '%s|'", args=["--out=$DAYFLY_OUTPUT_DIR/a b", "$HOME"])
    assert subprocess.check_output(job.argv, text=True) == f"--out={tmp_path}/output/a b|$HOME|"
