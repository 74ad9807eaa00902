"""`python pausing.py MARKERS SCRIPT [ARGS]` runs an unedited script, and pauses it where a test asks.

Steps and file operations are events, such as `step 25` or `open out/config.json`. MARKERS holds:

    pause-A-N   from the test: pause node N of attempt A before the event that this pattern matches
    paused-A-N  the event at which it has paused, and the job's folders; deleting this lets it go on
    first-A-N   the first step that it trained, by the framework's own count
"""

import gc
import json
import os
import re
import runpy
import signal
import sys
import time
from pathlib import Path

MARKERS = Path(sys.argv[1])


def marker(name):
    return MARKERS / f"{name}-{os.environ['DAYFLY_ATTEMPT']}-{os.environ['DAYFLY_NODE_RANK']}"


def before(event):
    if marker("pause").exists() and re.search(marker("pause").read_text(), event):
        marker("pause").unlink()
        pause(event)


def pause(event):
    if callable(handler := signal.getsignal(signal.SIGTERM)):
        # Lightning only notes the signal, and must run on to act on it.
        signal.signal(signal.SIGTERM, lambda *args: (handler(*args), marker("paused").unlink(True)))
    folders = {  # by where `dayfly fetch` puts them
        "workdir": str(Path.cwd()),
        ".": os.environ["DAYFLY_OUTPUT_DIR"],
        "checkpoints": os.environ["DAYFLY_CHECKPOINT_DIR"],
    }
    marker("draft").write_text(json.dumps({"event": event, "pid": os.getpid(), "folders": folders}))
    marker("draft").rename(marker("paused"))
    while marker("paused").exists():
        time.sleep(0.05)


def before_step(step):
    if not marker("first").exists():
        marker("first").write_text(str(step))
    before(f"step {step}")


def audit(event, args):
    is_write = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
    if (is_write or event in ("os.mkdir", "os.rename", "os.remove")) and str(MARKERS) not in str(args[0]):
        before(f"{event.removeprefix('os.')} {args[1] if event == 'os.rename' else args[0]}")


def watch_torch():
    import torch
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    def step(optimizer, *_):
        if optimizer.param_groups[0]["lr"]:  # get_state_dict makes the state with a step of size 0
            before_step(1 + int(next(iter(optimizer.state.values()), {"step": 0})["step"]))

    def close(writer, *args):  # torch.save opens its file in C++, which no audit hook sees
        before("finish torch.save")
        finish(writer, *args)

    register_optimizer_step_pre_hook(step)
    to_file = torch.serialization._open_zipfile_writer_file
    finish, to_file.__exit__ = to_file.__exit__, close


def watch_orbax():
    from orbax.checkpoint import CheckpointManager

    def save(manager, step, **options):
        manager.wait_until_finished()  # so that a pause at a step is never inside a save
        before_step(step)
        return real(manager, step, **options)

    real, CheckpointManager.save = CheckpointManager.save, save


if __name__ == "__main__":
    gc.disable()  # collecting during the imports is a good part of a short run
    sys.argv = sys.argv[2:]
    watch_orbax() if "orbax" in Path(sys.argv[0]).read_text() else watch_torch()
    sys.addaudithook(audit)
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        gc.freeze()
