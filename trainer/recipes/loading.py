"""Reads a model and its tokenizer from the hub or a folder."""

import os
from typing import Any

import torch
import transformers

from dayfly.errors import DayflyError
from dayfly.trainer.recipes.distributed import World


def load(model: str, dtype: torch.dtype, world: World) -> tuple[Any, Any]:
    transformers.logging.disable_progress_bar()
    name = os.path.expandvars(model)
    if world.local_rank:
        world.wait()  # for the first of each node to download it
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        base = transformers.AutoModelForCausalLM.from_pretrained(
            name,
            dtype=dtype,
            trust_remote_code=False,
            use_kernels=False,  # the hub's kernels need the network and a compiler, and replace ours
            attn_implementation=None,  # a config.json could name such a kernel too
            experts_implementation=None,
        )
    except (OSError, ValueError, ImportError) as error:
        hint = "Give a causal language model's name or folder. A gated one needs `secrets: [HF_TOKEN]`."
        raise DayflyError(f"cannot load {name}: {str(error).strip().splitlines()[0]}", hint) from None
    if not world.local_rank:
        world.wait()
    world.wait()
    return tokenizer, base
