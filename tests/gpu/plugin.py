"""The fixtures of `make test-gpu`, its time limit, and its table of figures."""

import gc
import os
import platform
import shutil
import sys
import threading
import time
from importlib import metadata

import pytest

from tests.gpu import models

LIMIT_SECONDS = 460  # under 8 minutes with the probe before it
_began, _figures = time.monotonic(), []


def pytest_configure():
    watchdog = threading.Timer(LIMIT_SECONDS, _give_up)  # a signal does not interrupt a call to the driver
    watchdog.daemon = True
    watchdog.start()


def _give_up():
    test = os.environ.get("PYTEST_CURRENT_TEST")
    print(f"\n{_table()}\ntest-gpu: out of time in {test}", file=sys.__stdout__, flush=True)
    os._exit(1)


def _is_rehearsal(config):
    return config.pluginmanager.has_plugin("tests.gpu.rehearsal")


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.section("figures of stand-ins, not of a GPU" if _is_rehearsal(config) else "figures")
    terminalreporter.line(_table())


def _table():
    versions = [f"{name} {metadata.version(name)}" for name in ("torch", "transformers", "peft")]
    rows = [
        ("software", ", ".join([f"Python {platform.python_version()}", *versions])),
        *_figures,
        ("`make test-gpu`", f"{time.monotonic() - _began:.0f} s"),
    ]
    return "\n".join(["| measure | result |", "|---|---|", *(f"| {one} | {other} |" for one, other in rows)])


@pytest.fixture
def figure():
    """Adds a row to the table. Call it before asserting, since a miss is the figure that matters most."""
    return lambda measure, result: _figures.append((measure, result))


@pytest.fixture(scope="session")
def scale(request):
    return models.REHEARSAL if _is_rehearsal(request.config) else models.REAL


@pytest.fixture(scope="session")
def _torch(scale):
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    if not hasattr(transformers.PreTrainedModel, "activation_checkpointing_enable"):
        _add_newer_names(transformers.PreTrainedModel)
    # A recipe sets this on starting, which is too late here: the tests have used CUDA by then.
    os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    if scale.device == "cuda" and not torch.cuda.is_available():
        why = f"torch {torch.__version__} cannot use this GPU. Install a build that suits its driver."
        pytest.exit(why, returncode=1)
    return torch


def _add_newer_names(model):
    """A GPU machine may have transformers 5.17, from before two things that the recipes use were renamed."""
    call = model.__call__

    def renaming(self, *arguments, **options):
        if "cache" in options:
            options["past_key_values"] = options.pop("cache")
        return call(self, *arguments, **options)

    model.__call__, model.activation_checkpointing_enable = renaming, model.gradient_checkpointing_enable


@pytest.fixture
def torch(_torch):
    """With nothing left on the GPU by an earlier test."""
    gc.collect()
    _torch.cuda.empty_cache()
    return _torch


@pytest.fixture
def folder(tmp_path):
    """Removed at once, since checkpoints of real size fill a disk."""
    yield tmp_path
    shutil.rmtree(tmp_path)
