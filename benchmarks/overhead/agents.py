"""Finding the agent of a run on `local`."""

import contextlib

import psutil

from dayfly.home import home


def running() -> psutil.Process | None:
    for file in home().glob("machines/*/pid"):
        with contextlib.suppress(psutil.Error, OSError, ValueError):
            for process in psutil.Process(int(file.read_text())).children(recursive=True):
                if "dayfly.trainer.agent" in process.cmdline():
                    return process
    return None
