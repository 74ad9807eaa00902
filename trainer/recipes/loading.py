"""Reads a model and its tokenizer from the hub or a folder, with at most one copy in host memory."""

import os
from typing import Any

import torch
import transformers
from torch.distributed.tensor import DTensor

from dayfly.errors import DayflyError
from dayfly.trainer.recipes.distributed import World


def load(model: str, dtype: torch.dtype, world: World, sharded: bool = False) -> tuple[Any, Any]:
    """The weights go straight to the device.

    A `sharded` model may not fit there. The leader holds it on the CPU, and the others get only its shapes,
    until `materialize`.
    """
    transformers.logging.disable_progress_bar()
    name, device = os.path.expandvars(model), world.device
    if sharded:
        device = torch.device("cpu" if world.leads else "meta")
    if world.local_rank:
        world.wait()  # for the first of each node to download it
    try:
        loaded = _read(name, dtype, device)
    except (OSError, ValueError, ImportError) as error:
        hint = "Give a causal language model's name or folder. A gated one needs `secrets: [HF_TOKEN]`."
        raise DayflyError(f"cannot load {name}: {str(error).strip().splitlines()[0]}", hint) from None
    if not world.local_rank:
        world.wait()
    world.wait()
    return loaded


def materialize(module: torch.nn.Module, world: World) -> torch.nn.Module:
    """Gives every process the leader's values, on its device, for all of the module that is not sharded."""
    made: dict[torch.Tensor, torch.Tensor] = {}  # so that tied weights stay tied
    for part in module.modules():
        for name, tensor in (*part.named_parameters(recurse=False), *part.named_buffers(recurse=False)):
            if isinstance(tensor, DTensor):
                continue
            if tensor not in made:
                made[tensor] = world.broadcast(tensor.detach())
                if isinstance(tensor, torch.nn.Parameter):
                    made[tensor] = torch.nn.Parameter(made[tensor], tensor.requires_grad)
            setattr(part, name, made[tensor])
    return module


def auto_class(config: Any) -> Any:
    """A text model inside a vision model, as in `mistral3`, is loaded with its wrapper."""
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if not is_causal and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _read(name: str, dtype: torch.dtype, device: torch.device) -> tuple[Any, Any]:
    """The launcher has refused what it could, but it cannot see a model that `setup` or an image brings."""
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if any(getattr(part, "quantization_config", None) for part in (config, config.get_text_config())):
        raise DayflyError(f"{name} is quantized", "Give the model that it was made from.")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    base, report = auto_class(config).from_pretrained(
        name,
        dtype=dtype,
        device_map=device,
        trust_remote_code=False,
        use_kernels=False,  # the hub's kernels need the network and a compiler, and replace ours
        attn_implementation=None,  # a config.json could name such a kernel too
        experts_implementation=None,
        output_loading_info=True,
    )
    ends = base.get_input_embeddings(), base.get_output_embeddings()
    missing = [weight for key, weight in base.named_parameters() if key in report["missing_keys"]]
    if any(weight is getattr(end, "weight", None) for weight in missing for end in ends):
        what = f"{name} has no weights for predicting the next token"  # transformers would make them up
        raise DayflyError(what, "Give the language model that it was made from.")
    return tokenizer, base
