"""A whole `dayfly run` of a job that does nothing, beside the same steps of a bare Pulumi project."""

import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from tests.harness import dayfly

from . import environments
from .figures import Figure, Row, in_turns

ROUNDS = 5
TARGET = 1.3
BARE_STEPS = ("stack init", "up --yes --skip-preview", "destroy --yes --skip-preview", "stack rm --yes")
BARE_PROGRAM = """
from pulumi import dynamic

class Nothing(dynamic.ResourceProvider):
    def create(self, props):
        return dynamic.CreateResult("id", {})

class Thing(dynamic.Resource):
    pass

for name in "abc":
    Thing(Nothing(), name, {})
"""


def measure(scratch: Path) -> Iterator[Row]:
    job, project, state = (scratch / name for name in ("job", "bare", "bare-state"))
    for folder in (job, project, state):
        folder.mkdir()
    (job / "job.yaml").write_text("provider: local\nrun: 'true'\n")
    (project / "Pulumi.yaml").write_text("name: bare\nruntime: {name: python, options: {toolchain: pip}}\n")
    (project / "__main__.py").write_text(BARE_PROGRAM)
    program = environments.of_dayfly(scratch) / "dayfly"
    env = os.environ | {
        "PULUMI_BACKEND_URL": f"file://{state}",
        "PULUMI_CONFIG_PASSPHRASE": "bench",
        "PULUMI_PYTHON_CMD": str(environments.holding(scratch / "pulumi", "pulumi", "pip") / "python"),
        "PULUMI_DIY_BACKEND_DISABLE_CHECKPOINT_BACKUPS": "true",
    }

    def ours() -> float:
        began = time.perf_counter()
        receipt = dayfly("run", job / "job.yaml", "--yes", "--json", program=program).json
        assert receipt["status"] == "succeeded"
        return time.perf_counter() - began

    def bare() -> float:
        began = time.perf_counter()
        for step in BARE_STEPS:
            command = ["pulumi", *step.split(), "--stack", "bare", "--non-interactive"]
            subprocess.run(command, cwd=project, env=env, check=True, capture_output=True)
        return time.perf_counter() - began

    in_turns(1, ours, bare)  # compiles the byte code
    run, floor = (Figure(samples, "s") for samples in in_turns(ROUNDS, ours, bare))
    ratio = run.median / floor.median
    against = f"bare Pulumi {floor}: {ratio:.2f}x"
    yield Row("`dayfly run` of a no-op on `local`", run, against, f"at most {TARGET}x", ratio <= TARGET)
