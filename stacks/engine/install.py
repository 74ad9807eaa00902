"""Finding the Pulumi engine, and installing it if there is none."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

from dayfly.errors import UsageError
from dayfly.home import home
from dayfly.stacks.engine import conda
from dayfly.stacks.reporter import Reporter

# The Python language host is a package of its own on conda-forge.
_CONDA_PACKAGES = ["pulumi-core", "pulumi-sdk-python"]
QUIET = {"PULUMI_SKIP_UPDATE_CHECK": "true"}


def find() -> Path | None:
    if named := os.environ.get("DAYFLY_PULUMI"):
        if not (found := shutil.which(named)):
            raise UsageError(
                f"`{named}` is not a program", "Point it at `pulumi`, or unset it.", "DAYFLY_PULUMI"
            )
        return Path(found).absolute()
    folders = [os.environ.get("PATH", ""), str(Path(sys.executable).parent)]
    if found := shutil.which("pulumi", path=os.pathsep.join(folders)):
        return Path(found).absolute()
    cache = home() / "engine"
    return cache / "bin" / "pulumi" if (cache / "installed").exists() else None


def ensure(reporter: Reporter) -> Path:
    return find() or install(home() / "engine", reporter)


def install(folder: Path, reporter: Reporter) -> Path:
    binary, failures = folder / "bin" / "pulumi", []
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for source, method in (("Pulumi's installer", _official), ("conda-forge", _conda_forge)):
            if (folder / "installed").exists():
                break
            reporter.busy(f"installing the Pulumi engine from {source}")
            shutil.rmtree(folder, ignore_errors=True)
            try:
                method(folder)
                subprocess.run([binary, "version"], check=True, capture_output=True, env=os.environ | QUIET)
                (folder / "installed").touch()
            except Exception as error:
                failures.append(f"{source}: {' '.join(str(error).split())[:150]}")
    if not (folder / "installed").exists():
        raise UsageError(
            f"the Pulumi engine is missing and could not be installed ({'; '.join(failures)})",
            "Install it as https://www.pulumi.com/docs/install/ says, or set DAYFLY_PULUMI to its binary.",
        )
    return binary


def _official(folder: Path) -> None:
    from pulumi.automation import PulumiCommand

    PulumiCommand.install(root=str(folder))


def _conda_forge(folder: Path) -> None:
    conda.install(_CONDA_PACKAGES, folder, dependencies=False)


def link(binary: Path, folder: Path) -> None:
    """Put the engine and its language hosts into a folder, such as a virtual environment's `bin`."""
    folder.mkdir(parents=True, exist_ok=True)
    for program in binary.resolve().parent.glob("pulumi*"):
        if (target := folder / program.name).resolve() != program.resolve():
            target.unlink(missing_ok=True)
            target.symlink_to(program)
