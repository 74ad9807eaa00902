"""Chooses how much a GPU takes at once, by the launcher's estimate, and less if that was too much."""

import gc
import json
from collections.abc import Sequence
from dataclasses import replace

import torch

from dayfly.plan import architecture, vram
from dayfly.plan.vram import Sizes
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.model_source import Source
from dayfly.trainer.recipes.row_store import Tally
from dayfly.trainer.recipes.settings import Settings


def chosen(
    settings: Settings, world: World, source: Source, tallies: Sequence[Tally], can_checkpoint: bool
) -> Sizes:
    """The same in every process. Without an estimate it is the most that the settings allow."""
    most, room = vram.most(settings, world.size), min(world.gather(available_bytes(world.device)))
    if not room:
        return most
    try:
        model = architecture.read(json.loads(source.config.to_json_string(use_diff=False)))
    except ValueError as why:
        world.say(f"there is no estimate of its memory, since {why}; starting with {most}")
        return most
    tokens = max((one.most_tokens for one in tallies), default=0)
    longest = vram.Longest(tokens, max((one.most_images for one in tallies), default=0))
    found = vram.fitting(replace(model, can_checkpoint=can_checkpoint), settings, world.size, longest, room)
    needs = f"about {found.needed / vram.GB:.1f} of {room / vram.GB:.1f} GB"
    world.say(f"{found.sizes}: rows of up to {found.length:,} tokens should take {needs}")
    return found.sizes


def available_bytes(device: torch.device) -> int:
    """What torch holds or can still get. 0 on the CPU, where nothing is fitted."""
    if device.type != "cuda":
        return 0
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)


def smaller(sizes: Sizes, rows: int, may_checkpoint: bool) -> Sizes | None:
    """What to try after a pass of that many rows has run out of memory."""
    if rows > 1:
        return replace(sizes, rows=(rows + 1) // 2)
    return replace(sizes, rows=1, checkpointing=True) if may_checkpoint and not sizes.checkpointing else None


def release() -> None:
    """Call it after the `except` block, since the error's traceback holds the tensors of the failed pass."""
    gc.collect()
    torch.cuda.empty_cache()
