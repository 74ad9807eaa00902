"""Makes rich's progress bars, which draw nothing into a pipe, write their text to a file for the agent.

Telling rich that it has a terminal would rewrap the job's lines and put colours into its files. This module
is copied into the job's Python, from 3.8 on, and imported by every process, so it imports little itself.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SECONDS = 0.5
_WIDTH = 2000  # so that rich cuts no secret short, which could then not be hidden


class Finder:
    """Waits for the job to import `rich.progress`."""

    def __init__(self, file: str) -> None:
        self.file = file

    def find_spec(self, name: str, path: Any = None, _target: Any = None) -> Any:
        if name != "rich.progress":
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        spec: Any = PathFinder.find_spec(name, path)
        if spec is None or type(spec.loader) is not SourceFileLoader:  # other loaders serve many modules
            return None
        load = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            load(module)
            for method in ("update", "advance"):
                _draw_after(module.Progress, method, self.file)
            _remove_after_stop(module.Progress, self.file)

        vars(spec.loader)["exec_module"] = exec_module
        return spec


def _draw_after(progress_class: Any, name: str, file: str) -> None:
    import functools
    import threading

    method = getattr(progress_class, name)

    def draw(progress: Any) -> None:
        import contextlib

        progress._dayfly_is_due = False
        with contextlib.suppress(Exception):  # a bar must never fail the job
            _draw(progress, file)

    @functools.wraps(method)
    def changing(self: Any, *arguments: Any, **keywords: Any) -> Any:
        answer = method(self, *arguments, **keywords)
        if not getattr(self, "_dayfly_is_due", False):
            self._dayfly_is_due = True
            timer = threading.Timer(_SECONDS, draw, [self])
            timer.daemon = True
            try:  # noqa: SIM105
                timer.start()
            except RuntimeError:  # Python is exiting
                pass
        return answer

    setattr(progress_class, name, changing)


def _remove_after_stop(progress_class: Any, file: str) -> None:
    import contextlib
    import functools
    from pathlib import Path

    stop = progress_class.stop

    @functools.wraps(stop)
    def stopping(self: Any) -> None:
        with contextlib.suppress(OSError):
            Path(file).unlink()
        stop(self)

    progress_class.stop = stopping


def _draw(progress: Any, file: str) -> None:
    """Only when a count has moved: a write for a clock or a spinner would hide a hung job from the agent."""
    import io
    import os
    from pathlib import Path

    console, tasks = progress.console, [task for task in progress.tasks if task.visible]
    counts = [(task.id, task.completed, task.total) for task in tasks]
    is_shown = progress.live.is_started or getattr(console, "_live_stack", getattr(console, "_live", None))
    is_wanted = is_shown and not (progress.disable or console.quiet or console.is_terminal)
    is_new, progress._dayfly_counts = counts != getattr(progress, "_dayfly_counts", []), counts
    if is_new and is_wanted and console.file in (sys.stdout, sys.stderr):
        text = io.StringIO()
        table = progress.make_tasks_table([task for task in tasks if not task.finished] or tasks[-1:])
        plain = sys.modules["rich.console"].Console(file=text, width=_WIDTH, force_terminal=False)
        plain.print(table)
        draft = Path(f"{file}.{os.getpid()}")
        draft.write_text(text.getvalue(), "utf-8", "replace")
        draft.replace(file)


def install(file: str) -> None:
    if not any(isinstance(finder, Finder) for finder in sys.meta_path):  # a .pth file may be read twice
        sys.meta_path.insert(0, Finder(file))
