"""The VRAM estimate beside what the recipe's own code allocates on the CPU: `python -m benchmarks.vram`.

The models are small and random. Every tensor that an operation returns is counted until it is freed.
"""

import itertools
import weakref
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dayfly.plan import architecture, vram
from dayfly.spec.recipes import Sft
from dayfly.trainer.recipes import kernels, model
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.packing import Example
from dayfly.trainer.recipes.settings import Settings

_SIZES = {
    **{"hidden_size": 64, "intermediate_size": 192, "num_hidden_layers": 6, "vocab_size": 512},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "pad_token_id": 0},
}
CONFIGS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("llama", "qwen3", "phi3", "gemma3_text", "gemma2"), _SIZES),
    "gpt2": {"n_embd": 64, "n_layer": 6, "n_head": 4, "vocab_size": 512, "attn_pdrop": 0},
    "mixtral": _SIZES | {"num_local_experts": 4, "num_experts_per_tok": 2},
}
MODES: dict[str, dict[str, Any]] = {
    "lora": {},
    "lora, checkpointing": {"gradient_checkpointing": True},
    "lora, fp32": {"precision": "fp32"},
    "full": {"tuning": "full"},
    "full, checkpointing": {"tuning": "full", "gradient_checkpointing": True},
}
_PRODUCTS = (torch.ops.aten.mm.default, torch.ops.aten.addmm.default, torch.ops.aten.bmm.default)


class Meter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.live: dict[int, int] = {}
        self.now = self.peak = 0

    def count(self, value: object) -> None:
        for storage in (one.untyped_storage() for one in tree_leaves(value) if isinstance(one, torch.Tensor)):
            if id(storage) not in self.live:
                self.live[id(storage)] = storage.nbytes()
                self.now += storage.nbytes()
                weakref.finalize(storage, self._free, id(storage))
        self.peak = max(self.peak, self.now)

    def _free(self, key: int) -> None:
        self.now -= self.live.pop(key)

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation in _PRODUCTS and args[0].dtype == torch.bfloat16:  # which takes minutes on most CPUs
            result = operation(*(one.float() for one in args), **(kwargs or {})).bfloat16()
        else:
            result = operation(*args, **(kwargs or {}))
        self.count(result)
        return result


def compare(kind: str, mode: str, length: int = 64) -> tuple[int, int]:
    """The estimated and the measured bytes, at the peak of a pass that has gradients and Adam's state too."""
    given = {"kind": "sft", "model": kind, "dataset": "-", "precision": "bf16", "max_length": length}
    recipe = Sft.model_validate(given | MODES[mode])
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind])

    def load(name: str, dtype: torch.dtype, world: World) -> tuple[None, Any]:
        return None, transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)

    with mock.patch.object(model, "_load", load), mock.patch.object(World, "say"):
        tuned = model.Model(Settings.of(recipe.model_dump()), World(torch.device("cpu")))
    tokens = np.random.default_rng(0).integers(1, 512, (recipe.batch_size, length), np.int32)
    rows = [Example(row, np.arange(length) > 0) for row in tokens]
    for weight in tuned.weights.values():
        weight.grad = torch.zeros_like(weight)
    optimizer = torch.optim.AdamW(tuned.weights.values(), fused=True)
    optimizer.step()
    meter = Meter()
    meter.count(
        [[*tuned.net.parameters()], [one.grad for one in tuned.weights.values()], [*optimizer.state.values()]]
    )
    with mock.patch.dict(kernels.LOGITS_AT_ONCE, cpu=kernels.LOGITS_AT_ONCE["cuda"]), meter:
        torch.autograd.backward(tuned.log_probabilities(rows).sum())
    found = vram.estimate(architecture.read(config.to_dict()), recipe)
    return found.weights + found.optimizer + found.activations + found.logits, meter.peak


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    for length, kind, mode in itertools.product((64, 192), CONFIGS, MODES):
        estimated, measured = compare(kind, mode, length)
        case = f"{length:3} tokens  {kind:12} {mode:20}"
        print(f"{case} {measured / 2**20:6.1f} MB measured, estimate {estimated / measured:.2f}x")
