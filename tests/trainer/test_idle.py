"""`limits.idle`, with stand-ins for the vendors' programs."""

import os
import types

import pytest

from dayfly.plan.receipt import exit_code
from dayfly.trainer.agent.job import idle_limit
from tests.trainer.machine import FakeClock
from tests.trainer.test_agent import SAVES_ON_TERM, artifacts, local


@pytest.fixture
def program(tmp_path, monkeypatch):
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def write(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)

    for name in ("nvidia-smi", "amd-smi"):  # in front of any real one
        write(name, "exit 9")
    return write


@pytest.mark.parametrize(
    ("interruption", "ends_at"),
    [([0, 0], 60), ([0, 40], 115), ([], 115), ([0], 115), ([0, None], 115)],
    ids=str,
)
def test_only_an_unbroken_stretch_in_which_every_gpu_is_seen_idle_counts(interruption, ends_at):
    clock, stops, said = FakeClock(), [], []
    done = types.SimpleNamespace(wait=clock.sleep)
    idle_limit.keep_watching(
        60, 2, lambda: interruption if clock.now == 50 else [0, 0], stops.append, said.append, done, clock
    )
    assert (clock.now, [stop.reason for stop in stops]) == (ends_at, ["gpu_idle"])
    assert len(said) == (len(interruption) < 2 or None in interruption)


@pytest.mark.slow
@pytest.mark.usefixtures("workdir")
def test_idle_gpus_end_the_job_but_not_its_setup(program, tmp_path):
    # Busy from the end of setup until the job can take a signal.
    program(
        "nvidia-smi",
        f"if [ -e {tmp_path}/busy ]; then echo 0, GPU-0, 80, 9, 9; else echo 0, GPU-0, 0, 9, 9; fi",
    )
    run = SAVES_ON_TERM.replace('print("ready")', f'os.unlink("{tmp_path}/busy")')
    job = local(run, setup=f"sleep 2; touch {tmp_path}/busy", limits={"idle": "1s"})
    receipt = job.watch()
    assert (receipt.status, receipt.reason, exit_code(receipt)) == ("failed", "gpu_idle", 4)
    assert artifacts(receipt) == {"saved": "in time"} and len(receipt.attempts) == 1
    assert (
        receipt.usage[0].boot_seconds >= 2
        and job.record.state().attempts[0].result.activity.idle_seconds >= 1
    )
