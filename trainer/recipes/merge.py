"""Merges an adapter into its base, on the CPU. Host memory need not hold the whole model."""

import ctypes
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch

from dayfly.trainer.recipes import loading
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.model_source import Source

# glibc keeps freed blocks that lie between used ones, which would add up to the whole model.
_release_freed_memory = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)


def merged(source: Source, adapter: Path, dtype: torch.dtype) -> Any:
    """The base is read anew, since the one that was trained may be in 4 bits, or divided among GPUs.

    transformers maps its files. Each merged weight is mapped too, from a file in the adapter's folder.
    """
    base = loading.load(source, dtype, World(torch.device("cpu")))
    net = peft.PeftModel.from_pretrained(base, adapter, torch_device="cpu")
    for layer in net.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            weights = {one: one.dtype for one in layer.get_base_layer().parameters(recurse=False)}
            for weight in weights:
                weight.data = weight.data.to(torch.float32, copy=True)  # so that the sum is rounded once
            layer.merge()
            for weight, own_dtype in weights.items():
                weight.data = _mapped(weight.data.to(own_dtype), adapter)
            _release_freed_memory(0)
    return net.unload()


def _mapped(tensor: torch.Tensor, folder: Path) -> torch.Tensor:
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        file.write(tensor.contiguous().view(-1).view(torch.uint8).numpy().data)
        file.flush()
        return torch.from_file(file.name, False, tensor.numel(), dtype=tensor.dtype).view(tensor.shape)
