"""The costly steps, written to move and keep less memory than autograd would. Plain torch, any device."""

import types
from typing import Any

import peft
import torch
from torch.utils.checkpoint import checkpoint

LOGITS_AT_ONCE = {"cpu": 2**23, "cuda": 2**26}
_NORMS_LIKE_LLAMAS = ("Llama", "Mistral", "Qwen2", "Qwen3", "Phi3", "SmolLM3")


def log_probabilities(hidden: torch.Tensor, head: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The log-probability of each target, computed without ever holding all the logits."""
    rows = max(LOGITS_AT_ONCE[hidden.device.type] // len(head), 1)
    chunks = zip(torch.split(hidden, rows), torch.split(targets, rows), strict=True)
    if not torch.is_grad_enabled():
        return torch.cat([_picked(states, head, wanted) for states, wanted in chunks])
    if head.requires_grad:
        return torch.cat([checkpoint(_picked, s, head, wanted, use_reentrant=False) for s, wanted in chunks])
    frozen: Any = _FrozenHead
    return torch.cat([frozen.apply(states, head, wanted) for states, wanted in chunks])


def _picked(hidden: torch.Tensor, head: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    logits = torch.nn.functional.linear(hidden, head)
    return -torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")


class _FrozenHead(torch.autograd.Function):
    """Frees logits at once: a token's gradient is known, up to a factor, as soon as its logits are."""

    @staticmethod
    def forward(ctx: Any, hidden: torch.Tensor, head: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        logs = (hidden @ head.T).log_softmax(1, dtype=torch.float32)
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
        lora: Any = _Lora
        return lora.apply(x.flatten(0, -2), base.weight, base.bias, down, up).unflatten(0, x.shape[:-1])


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
        if type(module) is peft.tuners.lora.Linear and type(module.base_layer) is torch.nn.Linear:
            module.__class__ = _LoraLinear
