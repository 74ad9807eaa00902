"""The names that each provider's package offers to users' programs."""

import functools
import importlib
from collections.abc import Callable
from typing import Any


def lazily(package: str) -> Callable[[str], Any]:
    """The package's `__getattr__`, so that commands which only list providers do not import Pulumi."""

    @functools.cache
    def attribute(name: str) -> Any:
        if name not in ("TrainingMachine", "TrainingMachineArgs"):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        shared = getattr(importlib.import_module("dayfly.stacks.standalone.training_machine"), name)
        if name == "TrainingMachineArgs":
            return shared
        own = {"__module__": package, "__doc__": shared.__doc__, "_cloud": package.rpartition(".")[2]}
        return type(name, (shared,), own)

    return attribute
