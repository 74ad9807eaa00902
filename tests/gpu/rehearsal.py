"""Stand-ins for the driver and for torch's memory counters, so that the same tests run without a GPU."""

import builtins
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.gpu.__main__ import MODULES

TESTS = Path(__file__).parents[1]
_COUNTERS = {
    "empty_cache": None,
    "reset_peak_memory_stats": None,
    "mem_get_info": (15 * 2**30, 16 * 2**30),
    "memory_reserved": 2**29,
    "max_memory_reserved": 2**29,
    "max_memory_allocated": 2**28,
}
_import, _unlisted = builtins.__import__, set()


def _noting_import(name, globals=None, locals=None, fromlist=(), level=0):
    importer, package = (globals or {}).get("__name__") or "", name.partition(".")[0]
    known = (*MODULES, *sys.stdlib_module_names, "dayfly", "tests", "_pytest", "pydantic_core")
    if importer.startswith(("dayfly.", "tests.")) and not level and package not in known:
        _unlisted.add(f"{importer} imports {package}")
    return _import(name, globals, locals, fromlist, level)


def pytest_configure():
    builtins.__import__ = _noting_import


@pytest.fixture(scope="session", autouse=True)
def _imports_are_listed():
    yield
    assert not _unlisted, "A bare GPU machine may lack these. Do without, or add them to MODULES."


@pytest.fixture(scope="session")
def _driver(tmp_path_factory):
    """Two GPUs, which are busy while a process holds some of their memory."""
    folder = tmp_path_factory.mktemp("driver")
    compiler = os.environ.get("REHEARSAL_CC", "cc")
    source = TESTS / "health" / "libcuda.c"
    subprocess.run([compiler, "-shared", "-fPIC", "-o", folder / "libcuda.so.1", source], check=True)
    (folder / "idle").write_text(json.dumps([{}, {}]))
    (folder / "busy").write_text(json.dumps([{"memory.used": 130_000, "utilization.gpu": 100}] * 2))
    (folder / "nvidia-smi").write_text(
        f"#!/bin/sh\nflock -n {folder}/idle true && state=idle || state=busy\n"
        f'RIG_GPUS={folder}/$state exec {TESTS}/clouds/rig/nvidia-smi "$@"\n'
    )
    (folder / "nvidia-smi").chmod(0o755)
    return folder


def _limiter(monkeypatch):
    """Any limit leaves room for two rows."""
    from tests.recipes import short_of_memory

    return lambda share: monkeypatch.setattr(*short_of_memory.in_forward(2)) if share < 1 else None


@pytest.fixture(autouse=True)
def _stand_ins(request, monkeypatch):
    if "torch" in request.fixturenames:
        cuda = request.getfixturevalue("_torch").cuda
        for name, value in _COUNTERS.items():  # with their real signatures
            monkeypatch.setattr(cuda, name, mock.create_autospec(getattr(cuda, name), return_value=value))
        limit = mock.create_autospec(cuda.set_per_process_memory_fraction, side_effect=_limiter(monkeypatch))
        monkeypatch.setattr(cuda, "set_per_process_memory_fraction", limit)
        return
    folder = request.getfixturevalue("_driver")
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    monkeypatch.setenv("CUDA_FAKE_COUNT", "2")
    monkeypatch.setenv("CUDA_FAKE_IN_USE", str(folder / "idle"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
