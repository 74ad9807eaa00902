"""`make test-gpu`: the tests that need a real GPU. With `--rehearse` they run on the CPU and on stand-ins.

They are in the check_*.py files, which no other pytest run collects. Other arguments go to pytest.
"""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
# All that these tests and the code under test import. The rehearsal fails on any other.
MODULES = (
    *("bitsandbytes", "huggingface_hub", "ijson", "jinja2", "numpy", "obstore", "peft", "PIL", "psutil"),
    *("pydantic", "pytest", "pytest_timeout", "safetensors", "tokenizers", "torch", "transformers"),
)
# The health checks come first, while this process holds none of the GPU.
FILES = ("check_health.py", "check_recipes.py", "check_real_size.py")
ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "TORCH_DISABLE_NATIVE_JIT": "1",  # as the agent sets it, and torch reads it on import
    "CC": "false",  # the default image has no compiler
}


def no_gpu():
    """Why there is none, by the agent's own probe, which needs only the standard library."""
    probe = HERE.parents[1] / "trainer" / "agent" / "health" / "cuda.py"
    command = [sys.executable, "-EP", probe, "examine", "0", str(os.getpid())]
    try:
        found = json.loads(subprocess.check_output(command, timeout=120).splitlines()[-1])
    except subprocess.SubprocessError as error:
        return str(error)
    return None if found.get("devices") else found.get("error", "CUDA sees none")


def obstacles(is_rehearsal):
    if not is_rehearsal and (why := no_gpu()):
        yield f"found no NVIDIA GPU: {why}. Run it on a machine that has one."
    if missing := [name for name in MODULES if not importlib.util.find_spec(name)]:
        yield f"{sys.executable} lacks {', '.join(missing)}. Install them at the pins in constraints.txt."


def main(arguments):
    is_rehearsal = "--rehearse" in arguments
    if found := list(obstacles(is_rehearsal)):
        sys.exit("\n".join(f"test-gpu: {one}" for one in found))
    os.environ |= ENVIRONMENT | ({"CUDA_VISIBLE_DEVICES": ""} if is_rehearsal else {})
    import pytest

    # tests/conftest.py would import Pulumi and much else.
    options = ["--noconftest", "-p", "no:cacheprovider", "-p", "pytest_timeout", "-p", "tests.gpu.plugin"]
    options += ["-p", "tests.gpu.rehearsal"] if is_rehearsal else []
    options += ["--verbose", "--tb=short", "--capture=sys", "--timeout=180"]
    rest = [one for one in arguments if one != "--rehearse"]
    return pytest.main([*options, *(str(HERE / name) for name in FILES), *rest])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
