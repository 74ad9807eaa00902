"""Runs before the job. Records its package versions, and times an all-reduce if it has torch."""

import contextlib
import hashlib
import os
import platform
import subprocess
import sys
import time
from importlib import metadata

from dayfly.trainer.bench import notes

_PATIENCE_SECONDS = 600  # another node may still be in its setup


def main() -> None:
    installed = sorted({f"{one.metadata['Name']}=={one.version}" for one in metadata.distributions()})
    packages = hashlib.sha256(" ".join(installed).encode()).hexdigest()[:12]
    notes.add(software={"python": platform.python_version(), "packages": packages})
    try:
        import torch
    except ImportError:
        return notes.add(missing={"all_reduce": "the job's environment has no torch"})
    versions = {"torch": str(torch.__version__), "cuda": torch.version.cuda, "rocm": torch.version.hip}
    notes.add(software={name: version for name, version in versions.items() if version})
    gpus, nodes = int(os.environ["DAYFLY_GPU_COUNT"]), int(os.environ["DAYFLY_NUM_NODES"])
    if not gpus:
        notes.add(threads=torch.get_num_threads())
    elif not torch.cuda.is_available():
        return notes.add(missing={"all_reduce": "the job's torch cannot use the GPUs"})
    else:
        notes.add(software={"nccl": ".".join(map(str, torch.cuda.nccl.version()))})  # type: ignore[no-untyped-call]
    if gpus * nodes == 1:
        return notes.add(missing={"all_reduce": "there is only one GPU"})
    if problem := _all_reduce(gpus or (2 if nodes == 1 else 1), nodes):
        notes.add(missing={"all_reduce": problem})


def _all_reduce(processes: int, nodes: int) -> str | None:
    """Runs without torchrun, since the job's torch may be older than recipes need, and a hang must end."""
    with contextlib.suppress(ImportError):  # without psutil, torch guesses
        from dayfly.trainer.recipes.torchrun import choose_interface

        choose_interface()
    first = int(os.environ["DAYFLY_NODE_RANK"]) * processes
    shared = {name: os.environ[f"DAYFLY_{name}"] for name in ("MASTER_ADDR", "MASTER_PORT")}
    shared |= {"WORLD_SIZE": str(processes * nodes), "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "dayfly.trainer.bench", "all_reduce"],
            env={**os.environ, **shared, "RANK": str(first + local), "LOCAL_RANK": str(local)},
        )
        for local in range(processes)
    ]
    give_up = time.monotonic() + _PATIENCE_SECONDS
    try:
        while (codes := {rank.poll() for rank in ranks}) != {0}:
            if any(codes):
                return "it failed; the run's log says how"
            if time.monotonic() > give_up:
                return f"it had not ended after {_PATIENCE_SECONDS} s"
            time.sleep(0.1)
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()
    return None
