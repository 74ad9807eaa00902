"""Reads a model's weights from the hub or a folder, with at most one copy in host memory."""

from typing import Any

import torch
import transformers
from torch.distributed.tensor import DTensor

from dayfly.errors import DayflyError
from dayfly.trainer.recipes import quantized
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.model_source import Source, explained


def load(
    source: Source, dtype: torch.dtype, world: World, sharded: bool = False, in_4_bits: bool = False
) -> Any:
    """The weights go straight to the device.

    A `sharded` model may not fit there. The leader holds it on the CPU, and the others get only its shapes,
    until `materialize`.
    """
    device = world.device
    if sharded:
        device = torch.device("cpu" if world.leads else "meta")
    if world.local_rank:
        world.wait()  # for the first of each node to download it
    with explained(source.name):
        loaded = _read(source, dtype, device, in_4_bits)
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


def auto_class(config: Any, with_vision: bool = False) -> Any:
    """A text model inside a vision model, as in `mistral3`, is loaded with its wrapper."""
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not with_vision
    if not is_causal and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _read(source: Source, dtype: torch.dtype, device: torch.device, in_4_bits: bool) -> Any:
    base, report = auto_class(source.config, source.with_vision).from_pretrained(
        source.name,
        revision=source.commit,
        dtype=dtype,
        device_map=device,
        quantization_config=quantized.config(dtype) if in_4_bits else None,
        trust_remote_code=False,
        use_kernels=False,  # the hub's kernels need the network and a compiler, and replace ours
        attn_implementation=None,  # a config.json could name such a kernel too
        experts_implementation=None,
        output_loading_info=True,
    )
    ends = base.get_input_embeddings(), base.get_output_embeddings()
    missing = [weight for key, weight in base.named_parameters() if key in report["missing_keys"]]
    if any(weight is getattr(end, "weight", None) for weight in missing for end in ends):
        what = (
            f"{source.name} has no weights for predicting the next token"  # transformers would make them up
        )
        raise DayflyError(what, "Give the language model that it was made from.")
    if source.with_vision and missing:
        what = f"{source.name} lacks {len(missing)} weights, such as `{min(report['missing_keys'])}`"
        raise DayflyError(what, "Give the whole model, with its vision part.")
    named = base.generation_config.eos_token_id
    stops = [*(named if isinstance(named, list) else [named]), *source.encoder.stop_ids]
    base.generation_config.eos_token_id = [one for one in dict.fromkeys(stops) if one is not None] or None
    return base
