"""Starts a recipe: in this process if there is one device, and otherwise under torchrun.

A recipe is a module with a `Settings` class and `train(settings, world)`.
"""

import importlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import torch

from dayfly.errors import DayflyError
from dayfly.trainer.recipes import torchrun
from dayfly.trainer.recipes.distributed import World


def main() -> None:
    nodes = int(os.environ.get("DAYFLY_NUM_NODES", 1))
    given = json.loads(Path(sys.argv[1]).read_bytes())
    # Passes differ in length, which fragments fixed blocks.
    os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    try:
        if "TORCHELASTIC_RUN_ID" not in os.environ and (processes := _processes()) * nodes > 1:
            torchrun.start(processes, nodes, "dayfly.trainer.recipes", sys.argv[1])
        recipe = importlib.import_module(f"dayfly.trainer.recipes.{given['kind']}")
        with World.joined() as world:
            recipe.train(recipe.Settings.of(given), world)
    except torch.OutOfMemoryError as error:
        hint = _less_memory(given)
        sys.exit(f"error: the GPU is out of memory: {str(error).partition('. If')[0]}\n{hint}")
    except (DayflyError, OSError) as error:
        sys.exit(f"error: {error}")
    except RuntimeError as error:
        if not re.search("Connection (closed|reset) by peer", str(error)):
            raise
        sys.exit("error: another process of this run has ended")  # a traceback would bury its reason


def _less_memory(given: dict[str, Any]) -> str:
    """What is left to try. Except under FSDP, the recipe has already tried one row at a time."""
    tuning, is_sharded = (
        given.get("tuning", "lora"),
        given["parallel"] == "fsdp" and "TORCHELASTIC_RUN_ID" in os.environ,
    )
    ways = []
    if is_sharded:
        ways.append("lower `micro_batch_size`, which FSDP cannot do by itself")
    if given["gradient_checkpointing"] is False or (is_sharded and not given["gradient_checkpointing"]):
        ways.append("set `gradient_checkpointing: true`")
    if tuning != "qlora" and not is_sharded:
        ways.append("set `tuning: qlora`" if tuning == "lora" else "set `tuning: lora` or `qlora`")
    if tuning != "qlora" and given["kind"] != "grpo" and not is_sharded:
        ways.append("set `parallel: fsdp` on several GPUs")
    ways.append("lower `max_length` or `max_new_tokens`" if given["kind"] == "grpo" else "lower `max_length`")
    return f"Take a larger GPU, or in `recipe` {', or '.join(ways)}."


def _processes() -> int:
    """How many processes to start on this machine. CUDA_VISIBLE_DEVICES may hide some of its GPUs."""
    if torch.cuda.is_available():
        return max(min(int(os.environ.get("DAYFLY_GPU_COUNT", 1)), torch.cuda.device_count()), 1)
    if os.environ.get("DAYFLY_NEEDS_GPU"):  # the CPU would take until the deadline, at the GPU's price
        hint = "Use a build of torch that suits their driver, or set `health.enforce: false` for the CPU."
        raise DayflyError(f"torch {torch.__version__} cannot use this machine's GPUs", hint)
    return 1
