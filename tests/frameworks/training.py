"""Runs one of `scripts/` as a job on `local`, and takes its machine away at chosen points."""

import filecmp
import functools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.frameworks.tools import orbax_python
from tests.harness import Rehearsal, dayfly, wait_for

HERE = Path(__file__).parent
ENV = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
# What torchrun would set. It is left out because it imports torch once more on each node.
RENDEZVOUS = """export RANK=$DAYFLY_NODE_RANK WORLD_SIZE=$DAYFLY_NUM_NODES
export MASTER_ADDR=$DAYFLY_MASTER_ADDR MASTER_PORT=$DAYFLY_MASTER_PORT
"""
WEIGHTS = (".safetensors", ".npy")


@functools.cache
def undisturbed(script, flags, nodes):
    """The files that the script writes with no dayfly and no interruption, by path."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    ranks = [meeting | {"RANK": str(rank), "WORLD_SIZE": str(nodes)} for rank in range(nodes)]
    command = [orbax_python() if "orbax" in script else sys.executable, HERE / "scripts" / script, *flags]
    with tempfile.TemporaryDirectory() as folder:
        started = [
            subprocess.Popen(command, cwd=folder, env=os.environ | ENV | rank)
            for rank in (ranks if nodes > 1 else [{}])
        ]
        assert [process.wait() for process in started] == [0] * nodes
        return {str(path): (folder / path).read_bytes() for path in files_in(folder)}


def files_in(folder):
    return [path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file()]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Training:
    """With several nodes, it is the last one that is paused and taken away."""

    def __init__(self, script, *flags, folder="", nodes=1):
        self.script, self.flags, self.nodes = script, flags, nodes
        self.scratch = Path(tempfile.mkdtemp(dir=Path.cwd().parent))
        self.markers, self.attempt, self.reasons, self.paused = self.scratch / "markers", 1, [], None
        self.markers.mkdir()
        shutil.copy(HERE / "scripts" / script, "train.py")
        python = orbax_python() if "orbax" in script else "python"
        run = f"'{python}' '{HERE}/pausing.py' '{self.markers}' train.py {folder} {' '.join(flags)}"
        run = RENDEZVOUS + run if nodes > 1 else run
        self.job = Rehearsal({"provider": "local", "env": ENV, "run": run, "nodes": nodes})

    def run_until(self, event):
        """Launches an attempt, or lets the paused one go on. `pausing.py` describes the events."""
        pause, paused = (self._marker(name, self.attempt, self.nodes - 1) for name in ("pause", "paused"))
        pause.write_text(event)
        if self.paused:
            paused.unlink()
        else:
            self.job.launch()
        self._wait(paused.exists, f"the script to reach `{event}`")
        self.paused = json.loads(paused.read_text())

    def wait_for_snapshot(self):
        """Until one holds every file as the paused script has left it."""
        undisturbed(self.script, self.flags, self.nodes)  # is needed later, and fills this wait
        seen = set()

        def is_stored():
            new = {snapshot.number for snapshot in self.job.status().snapshots} - seen
            seen.update(new)
            return new and self._is_up_to_date(max(new))

        self._wait(is_stored, f"a snapshot of the files at `{self.paused['event']}`")

    def kill(self):
        os.killpg(leader := self._leader(), signal.SIGKILL)
        self._wait_for_end(leader, "machine_lost")

    def give_notice(self):
        os.kill(leader := self._leader(), signal.SIGTERM)
        self._wait_for_end(leader, "provider_reclaimed")

    def finish(self, first_steps, weights=("final",)):
        """Checks each attempt's first step, and that the named weights are those of an undisturbed run."""
        receipt = self.job.watch()
        log = self.job.log()
        assert receipt.status == "succeeded", f"{receipt.detail}\n{log}"
        assert [attempt.reason for attempt in receipt.attempts] == [*self.reasons, None], log
        for node in range(self.nodes):
            firsts = [self._marker("first", attempt.number, node) for attempt in receipt.attempts]
            assert [int(first.read_text()) for first in firsts] == first_steps, log
        found = {artifact.path: Path(artifact.url) for artifact in receipt.artifacts}
        wanted = undisturbed(self.script, self.flags, self.nodes)
        for name in weights:
            (path,) = (name + suffix for suffix in WEIGHTS if name + suffix in wanted)
            assert found[f"workdir/{path}"].read_bytes() == wanted[path], f"{path} differs\n{log}"
        return receipt

    def _marker(self, name, attempt, node):
        return self.markers / f"{name}-{attempt}-{node}"

    def _wait(self, condition, what):
        def is_over():
            time.sleep(0.2)  # reading the record without a break would slow the job down
            return condition() or self.job.status().status in ("succeeded", "failed")

        try:
            wait_for(is_over)
        except AssertionError as error:
            raise AssertionError(f"gave up waiting for {what}\n{self.job.log()}") from error
        assert self.job.status().status not in ("succeeded", "failed"), f"expected {what}\n{self.job.log()}"

    def _is_up_to_date(self, number):
        copy = self.scratch / f"snapshot-{self.attempt}-{number}"
        shutil.rmtree(copy, ignore_errors=True)
        dayfly("fetch", self.job.record.run_id, copy, "--snapshot", number)
        copy = copy / f"node-{self.nodes - 1}" if self.nodes > 1 else copy
        return all(
            (copy / name / path).exists() and filecmp.cmp(folder / path, copy / name / path, shallow=False)
            for name, folder in self.paused["folders"].items()
            for path in files_in(folder)
            if path.name != "train.py"
        )

    def _leader(self):
        if self.nodes == 1:
            return int(self.job.status().attempts[-1].instance_id)
        # The receipt names only node 0. A machine is the outermost session that this test is not in.
        ours = {process.pid for process in (psutil.Process(), *psutil.Process().parents())}
        above = [process.pid for process in psutil.Process(self.paused["pid"]).parents()]
        return [pid for pid in above if pid not in ours and os.getsid(pid) == pid][-1]

    def _wait_for_end(self, leader, reason):
        wait_for(lambda: not is_running(leader) and not is_running(self.paused["pid"]))
        self.attempt, self.paused = self.attempt + 1, None
        self.reasons.append(reason)
