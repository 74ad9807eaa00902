"""From typing `dayfly retry` to seeing the job's first line, and a whole `dayfly exec`, on `local`."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from tests.harness import dayfly

from . import environments
from .figures import Figure, Row, in_turns

ROUNDS = 7
TARGET = 5
FILES = 2_000


def measure(scratch: Path) -> Iterator[Row]:
    (project := scratch / "project").mkdir()
    for number in range(FILES):
        (project / f"module_{number}.py").write_text(f"VALUE = {number}\n" * 400)
    (project / "job.yaml").write_text("provider: local\nsetup: sleep 5\nrun: python train.py\n")
    (script := project / "train.py").write_text("raise SystemExit(1)\n")
    program = environments.of_dayfly(scratch) / "dayfly"
    dayfly(
        "run", project / "job.yaml", "--yes", "--hold", "10m", "--stack", "held", program=program, expect=1
    )

    def retry() -> float:
        script.write_text(f"print('first line')\nraise SystemExit('{time.time()}')\n")
        began = time.perf_counter()
        with subprocess.Popen([program, "retry", "held"], stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout
            (seconds,) = (time.perf_counter() - began for line in process.stdout if line == "first line\n")
        return seconds

    def execute() -> float:
        began = time.perf_counter()
        dayfly("exec", "held", "--", "true", program=program)
        return time.perf_counter() - began

    try:
        retries, commands = (Figure(samples, "s") for samples in in_turns(ROUNDS, retry, execute))
    finally:
        dayfly("destroy", "held", program=program)
    what = f"`dayfly retry` to the job's first line, with 1 of {FILES:,} files changed"
    yield Row(what, retries, "", f"under {TARGET} s", retries.median < TARGET)
    yield Row("`dayfly exec RUN -- true`", commands)
