"""The costly steps, written to move and keep less memory than autograd would. Plain torch, any device."""

import functools
import importlib
import types
from collections.abc import Iterator
from typing import Any, NoReturn

import peft
import torch
from torch.utils.checkpoint import checkpoint
from transformers.integrations import hub_kernels

LOGITS_AT_ONCE = {"cpu": 2**24, "cuda": 2**26}
_NORMS_LIKE_LLAMAS = ("Llama", "Mistral", "Qwen2", "Qwen3", "Phi3", "SmolLM3")
_PLAIN_LINEARS = ("Linear", "Conv1D", "FalconLinear")


def use_only_installed() -> None:
    """Keeps the libraries from compiling or downloading kernels. Call it before a model is loaded."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise ImportError("recipes use no kernels from the hub")

    # Some models ask for one whatever `use_kernels` says, and do without it if they get none.
    if hub_kernels.is_kernels_available():
        vars(importlib.import_module("kernels"))["get_kernel"] = hub_kernels.get_kernel_hub = refuse
    # On CUDA, torch compiles some of its own operations on first use, which takes a C compiler.
    if native := getattr(torch.backends, "python_native", None):  # an image's older torch does not
        for language in native.available_dsls:
            getattr(native, language).disable()


def chunks(hidden: torch.Tensor, targets: torch.Tensor, vocabulary: int) -> Iterator[tuple[Any, Any]]:
    rows = max(LOGITS_AT_ONCE[hidden.device.type] // vocabulary, 1)
    return zip(torch.split(hidden, rows), torch.split(targets, rows), strict=True)


def log_probabilities(hidden: torch.Tensor, head: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The log-probability of each target, computed without ever holding all the logits."""
    parts = chunks(hidden, targets, len(head))
    if not torch.is_grad_enabled():
        return torch.cat([_picked(states, head, wanted) for states, wanted in parts])
    if head.requires_grad:
        return torch.cat([checkpoint(_picked, s, head, wanted, use_reentrant=False) for s, wanted in parts])
    frozen: Any = _FrozenHead
    return torch.cat([frozen.apply(states, head, wanted) for states, wanted in parts])


def _picked(hidden: torch.Tensor, head: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    logits = torch.nn.functional.linear(hidden, head)
    return -torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")


class _FrozenHead(torch.autograd.Function):
    """Frees logits at once: a token's gradient is known, up to a factor, as soon as its logits are."""

    @staticmethod
    def forward(ctx: Any, hidden: torch.Tensor, head: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        logits = hidden @ head.T
        in_place = logits if logits.dtype == torch.float32 else None  # fresh memory costs more than the sums
        logs = torch.log_softmax(logits, 1, dtype=torch.float32, out=in_place)
        picked = logs.gather(1, targets[:, None])
        errors = logs.exp_().scatter_(1, targets[:, None], picked.expm1())
        ctx.save_for_backward(errors.to(head.dtype) @ head)
        return picked[:, 0]

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        (slope,) = ctx.saved_tensors
        return (slope * -gradient[:, None]).to(slope.dtype), None, None


class _Lora(torch.autograd.Function):
    """x·(W + B·A)ᵀ + bias for a frozen W. The low-rank part is added in place, both ways."""

    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, bias: Any, down: Any, up: Any) -> Any:
        low = (down @ x.T).T  # a thin product is up to three times as fast this way round
        ctx.save_for_backward(x, weight, down, up, low)
        return torch.nn.functional.linear(x, weight, bias).addmm_(low, up.T)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        x, weight, down, up, low = ctx.saved_tensors
        of_low = (up.T @ gradient.T).T
        of_x = (gradient @ weight).addmm_(of_low, down) if ctx.needs_input_grad[0] else None
        return of_x, None, None, of_low.T @ x, (low.T @ gradient).T


class _LoraLinear(peft.tuners.lora.Linear):  # type: ignore[misc]
    def forward(self, x: torch.Tensor) -> Any:
        base = self.base_layer
        if self.disable_adapters or self.merged:
            return super().forward(x)
        down = self.lora_A["default"].weight.to(x.dtype)
        up = (self.lora_B["default"].weight * self.scaling["default"]).to(x.dtype)
        weight = base.weight.T if type(base).__name__ == "Conv1D" else base.weight
        lora: Any = _Lora
        return lora.apply(x.flatten(0, -2), weight, base.bias, down, up).unflatten(0, x.shape[:-1])


class _FrozenNorm(torch.autograd.Function):
    """RMSNorm in half the passes over its input, of which it keeps no copy in fp32."""

    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, epsilon: float) -> Any:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        scale = (length.square_() / x.shape[-1] + epsilon).rsqrt_()
        ctx.save_for_backward(x, weight, scale)
        return (x * scale).to(x.dtype).mul_(weight)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        x, weight, scale = ctx.saved_tensors
        gradient = (gradient * weight).float()
        along = (gradient * x).mean(-1, keepdim=True) * scale.square()
        return gradient.addcmul_(x, along, value=-1).mul_(scale).to(x.dtype), None, None


def _frozen_norm(module: Any, x: torch.Tensor) -> Any:
    norm: Any = _FrozenNorm
    return norm.apply(x, module.weight, module.variance_epsilon)


def speed_up(net: torch.nn.Module) -> None:
    """Installs these kernels in a model of which only the adapter is trained."""
    for module in net.modules():
        if type(module).__name__.removesuffix("RMSNorm") in _NORMS_LIKE_LLAMAS:
            module.forward = types.MethodType(_frozen_norm, module)
        if type(module) is peft.tuners.lora.Linear and type(module.base_layer).__name__ in _PLAIN_LINEARS:
            module.__class__ = _LoraLinear


def recompute_largest(module: torch.nn.Module) -> None:
    """Computes two parts again in the backward pass, since they would keep more than all the rest.

    peft makes a copy of every expert that it adapts, and linear attention keeps its steps in fp32.
    """
    if isinstance(module, peft.tuners.lora.ParamWrapper) or type(module).__name__.endswith("GatedDeltaNet"):
        module.forward = functools.partial(_recomputed, module.forward)
    else:
        for child in module.children():
            recompute_largest(child)


def _recomputed(forward: Any, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    return checkpoint(forward, *args, use_reentrant=False, **kwargs)
