"""New virtual environments. Among the tests' many packages, pydantic and pip would be slower."""

import subprocess
import sys
import venv
from pathlib import Path

from tests import tools


def of_dayfly(scratch: Path) -> Path:
    source = scratch / "source"
    tools.copy_checkout(source)
    return holding(scratch / "environment", str(source))


def holding(prefix: Path, *packages: str) -> Path:
    """Its `bin`. The packages are dayfly or what that depends on."""
    venv.create(prefix, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", str(prefix / "bin" / "python"), "install", "-q"]
    offline = ["--no-index", "--no-compile", "--find-links", str(tools.wheelhouse())]
    subprocess.run([*pip, *offline, *packages], check=True)
    return prefix / "bin"
