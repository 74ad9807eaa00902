"""Installs conda-forge packages with whatever this computer has for it."""

import asyncio
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path


def install(packages: Sequence[str], prefix: Path, dependencies: bool) -> None:
    only = [] if dependencies else ["--no-deps"]
    if tool := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
        command = [tool, "create", "-y", "-p", str(prefix), "-c", "conda-forge", *only, *packages]
    elif importlib.util.find_spec("rattler"):
        command = [sys.executable, "-m", "dayfly.stacks.engine.conda", str(prefix), *only, *packages]
    else:
        raise FileNotFoundError("none of micromamba, mamba, conda and py-rattler is installed")
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise OSError(done.stderr.strip()[-300:])


async def _with_rattler(prefix: str, *arguments: str) -> None:
    import rattler

    packages = [name for name in arguments if name != "--no-deps"]
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    if "--no-deps" in arguments:
        records = [record for record in records if record.name.normalized in packages]
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_with_rattler(*sys.argv[1:]))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
