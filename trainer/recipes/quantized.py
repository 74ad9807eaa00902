"""QLoRA: a frozen model whose linear layers bitsandbytes holds in 4 bits, and its adapter's kernel."""

import logging
import types
from typing import Any

import torch
import transformers

# On some CPUs it asks for a kernel from the hub, which only repacked weights would use.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)


def config(dtype: torch.dtype) -> Any:
    """transformers leaves the head, the embeddings, tied weights and fused experts as they are."""
    four_bits: Any = transformers.BitsAndBytesConfig
    return four_bits(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )


def prepare(net: torch.nn.Module) -> None:
    """Call it once the model has its adapter."""
    for module in net.modules():
        if _is_quantized(module):
            # An evaluation on such a CPU would repack the weights, into a form that has no backward pass.
            vars(module)["support_avx512bf16_for_cpu"] = False
        if _is_quantized(getattr(module, "base_layer", None)):
            module.forward = types.MethodType(_adapted, module)


def share(net: torch.nn.Module) -> float:
    """Of the frozen weights, how many are held in 4 bits."""
    layers: list[Any] = [one for one in net.modules() if _is_quantized(one)]
    inside = sum(one.in_features * one.out_features for one in layers)
    outside = sum(
        one.numel() for one in net.parameters() if one.is_floating_point() and not one.requires_grad
    )
    return float(inside / (inside + outside))


def _is_quantized(module: object) -> bool:
    return hasattr(getattr(module, "_parameters", {}).get("weight"), "quant_state")


def _adapted(module: Any, x: torch.Tensor) -> Any:
    """peft's own would keep a copy of the input in fp32 for each layer."""
    if module.disable_adapters:
        return module.base_layer(x)
    dtype, lora = module.base_layer.compute_dtype, _Lora
    down = module.lora_A["default"].weight.to(dtype)
    up = (module.lora_B["default"].weight * module.scaling["default"]).to(dtype)
    found = lora.apply(x.flatten(0, -2).to(dtype), module.base_layer, down, up)  # type: ignore[no-untyped-call]
    return found.unflatten(0, x.shape[:-1]).to(x.dtype)


class _Lora(torch.autograd.Function):
    """As in `kernels`, but the frozen weight is dequantized again for the backward pass, and never kept."""

    @staticmethod
    def forward(ctx: Any, x: Any, base: Any, down: Any, up: Any) -> Any:
        low, ctx.weight = (down @ x.T).T, base.weight
        ctx.save_for_backward(x, down, up, low)
        return base(x).addmm_(low, up.T)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        from bitsandbytes.functional import dequantize_4bit

        x, down, up, low = ctx.saved_tensors
        of_low, of_x = (up.T @ gradient.T).T, None
        if ctx.needs_input_grad[0]:
            weight = dequantize_4bit(ctx.weight.data, ctx.weight.quant_state).to(gradient.dtype)
            of_x = (gradient @ weight).addmm_(of_low, down)
        return of_x, None, of_low.T @ x, (low.T @ gradient).T
