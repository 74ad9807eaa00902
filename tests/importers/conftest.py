import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from dayfly.spec.importers import import_task
from dayfly.spec.load import load
from dayfly.trainer.agent.job.environment import _job_commands

SAMPLES = {name: Path(__file__).with_name(f"{name}.yaml").read_text() for name in ("skypilot", "dstack")}


@pytest.fixture
def project(workdir, tmp_path, monkeypatch):
    """What the samples refer to, and a home folder for their `~`."""
    for folder in (workdir / "code", workdir / "data", tmp_path / "home"):
        folder.mkdir()
    (workdir / "code/train.sh").write_text('echo "$LR $EVALUATE $SKYPILOT_NUM_NODES$DSTACK_NODES_NUM"\n')
    (workdir / "data/rows.txt").write_text("rows\n")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return workdir


def imported(text, name="task.yaml"):
    """With the spec that its printed form loads as, and its notes by key."""
    Path(name).write_text(text)
    result = import_task(Path(name))
    Path("job.yaml").write_text(result.yaml())
    notes = {}
    for note in result.notes:
        notes[note.key] = f"{notes.get(note.key, '')}{note.kind}: {note.why} "
    return SimpleNamespace(spec=load("job.yaml").spec, yaml=result.yaml(), notes=notes)


@pytest.fixture
def perform(project, tmp_path_factory):
    """Imports a task and runs its scripts with the agent's own command lines, on a copy of its files."""

    def run(text, **variables):
        spec, root = imported(text).spec, tmp_path_factory.mktemp("machine")
        env = {"PATH": os.environ["PATH"], "HOME": os.environ["HOME"], **spec.env}
        for name, folder in {"INPUT": "inputs", "OUTPUT": "output", "CHECKPOINT": "checkpoints"}.items():
            (root / folder).mkdir()
            env[f"DAYFLY_{name}_DIR"] = str(root / folder)
        env |= {"DAYFLY_RUN_ID": "run-1", "DAYFLY_GPU_COUNT": "4", "DAYFLY_MASTER_ADDR": "127.0.0.1"}
        env |= {"DAYFLY_NODE_RANK": "0", "DAYFLY_NUM_NODES": "1", **variables}
        copies = {root / "inputs" / name: source.url for name, source in spec.inputs.items()}
        for target, source in {root / "work": spec.workdir, **copies}.items():
            subprocess.run(["cp", "-R", source, target], check=True)
        out = ""
        for step in _job_commands(spec, None, root, "python", env):
            done = subprocess.run(step.argv, cwd=root / "work", env=step.env, capture_output=True, text=True)
            out += done.stdout
            if done.returncode:
                break
        return SimpleNamespace(code=done.returncode, out=out, err=done.stderr, root=root)

    return run
