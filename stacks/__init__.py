"""dayfly's Python API: `run` a job, or declare a `TrainingJob` in your own Pulumi program."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dayfly.stacks.api import run
    from dayfly.stacks.job_args import JobArgs
    from dayfly.stacks.training_job import TrainingJob

__all__ = ["JobArgs", "TrainingJob", "run"]
_MODULES = {"run": "api", "JobArgs": "job_args", "TrainingJob": "training_job"}


def __getattr__(name: str) -> Any:
    # Lazy, so that commands which only read a record do not pay for importing Pulumi.
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"dayfly.stacks.{_MODULES[name]}"), name)
