"""Run under torchrun: prints how far each stage of a run raises each process's resident memory, in bytes."""

import json
import os
import re
import sys
from pathlib import Path

from dayfly.trainer.recipes import export
from dayfly.trainer.recipes.checkpoints import Checkpoints
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.model import Model
from tests.recipes import tiny


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measure(owner, name, peaks, stage):
    real = getattr(owner, name)

    def measured(*arguments):
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, result = resident("VmRSS"), real(*arguments)
        peaks[stage] = resident("VmHWM") - before
        return result

    setattr(owner, name, measured)


if __name__ == "__main__":
    folder, small, given = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
    with World.joined() as world:
        tiny.train(f"{folder}/imports", given | {"model": small}, world, stop_after=1)
        found = {}
        measure(Model, "__init__", found, "load")
        measure(Checkpoints, "save", found, "save")
        measure(Checkpoints, "load", found, "resume")
        measure(export, "weights", found, "export")
        tiny.train(folder, given, world, stop_after=1)
        first_load = found["load"]
        tiny.train(folder, given, world)
        by_rank = world.gather(found | {"load": first_load})
        if os.environ["RANK"] == "0":
            print(json.dumps(by_rank))
