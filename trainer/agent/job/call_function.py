"""Calls a job's function: `python call_function.py SCRIPT NAME [ARGUMENTS]`, the last as a JSON list.

It runs on the job's Python, from 3.8 on.
"""

from __future__ import annotations

import sys

# The job must not import the modules in this file's folder by accident.
if __name__ == "__main__" and sys.path[0] == __file__.rpartition("/")[0]:
    del sys.path[0]

import functools
import importlib.machinery
import importlib.util
import inspect
import json
import os
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any


def main(script: Path, name: str, arguments: str = "[]") -> None:
    sys.argv = [str(script), *json.loads(arguments)]
    called = _watch_calls(_dayfly())
    module = _imported(script.absolute())
    if name in called:  # the script calls it itself, with no `if __name__ == "__main__"`
        return
    if not callable(function := getattr(module, name, None)):
        sys.exit(f"dayfly: {script} has no function `{name}`")
    result = function()
    if inspect.iscoroutine(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        sys.exit(f"dayfly: `{name}` is async or a generator, so calling it ran nothing")


def _dayfly() -> ModuleType:
    """Imports the job's own dayfly if it has one, or else the agent's, which child processes then get too."""
    found = importlib.util.find_spec("dayfly")
    if found is None or found.loader is None or not found.has_location:
        ours = str(Path(__file__).absolute().parents[4])
        sys.path.append(ours)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), ours]))
    return importlib.import_module("dayfly")


def _watch_calls(dayfly: ModuleType) -> set[str]:
    called: set[str] = set()

    def watched(function: Any) -> Any:
        @functools.wraps(function)
        def calling(*arguments: Any, **keywords: Any) -> Any:
            called.add(function.__name__)
            return function(*arguments, **keywords)

        return calling if inspect.isfunction(function) else function

    def training_job(function: Any = None, /, **_spec: Any) -> Any:
        return watched if function is None else watched(function)

    vars(dayfly)["training_job"] = training_job
    return called


def _imported(script: Path) -> ModuleType:
    """Imports the script under its own name, by which workers and pickles find what it defines."""
    sys.path.insert(0, str(script.parent))
    is_name_free = "." not in script.stem and script.stem not in sys.modules
    found = importlib.util.find_spec(script.stem) if is_name_free else None
    importable = found is not None and found.origin == str(script)
    loader = importlib.machinery.SourceFileLoader(script.stem if importable else "__mp_main__", str(script))
    spec = importlib.util.spec_from_file_location(loader.name, script, loader=loader)
    assert spec
    module = importlib.util.module_from_spec(spec)
    if not importable:  # multiprocessing then loads it by its path, as it does a main script
        importlib.import_module("multiprocessing")
        module.__spec__, sys.modules["__main__"] = None, module
    sys.modules[spec.name] = module
    loader.exec_module(module)
    return module


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), *sys.argv[2:])
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename.startswith((__file__, "<frozen ")):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)
