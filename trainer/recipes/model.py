"""Adds the model's adapter, distributes it over the processes and computes log-probabilities."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import peft
import torch
import transformers

from dayfly.errors import DayflyError
from dayfly.trainer.recipes import kernels, loading, packing
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.packing import Example, Packed
from dayfly.trainer.recipes.padding import Padded
from dayfly.trainer.recipes.settings import Settings

# In these, tokens interact only in attention, and the head alone makes the logits. Each is tested.
PACKABLE = (
    *("llama", "mistral", "qwen2", "qwen3", "phi3", "smollm3"),
    *("gemma", "gemma3_text", "olmo2", "gpt2", "gpt_neox"),
)
_FILLER = Example(np.zeros(2, np.int32), np.array([False, True]))


class Model:
    def __init__(self, settings: Settings, world: World) -> None:
        self.settings, self.world = settings, world
        kernels.use_only_installed()
        self.dtype = _dtype(settings.precision, world.device)
        self.sharded = settings.parallel == "fsdp" and world.size > 1
        is_lora = settings.tuning == "lora"
        world.say(f"loading {settings.model} {_where(world, self.dtype, self.sharded)}")
        torch.manual_seed(settings.seed)  # so every process starts with the same weights
        # Updates are too small for bf16 to hold, so weights that are trained stay in fp32.
        held_in = self.dtype if is_lora else torch.float32
        self.tokenizer, base = loading.load(settings.model, held_in, world, self.sharded)
        context = getattr(base.config.get_text_config(), "max_position_embeddings", None)
        self.max_length = min(settings.max_length, context or settings.max_length)
        self.packs = _packable(base.config)
        if self.packs:
            base.set_attn_implementation(packing.ATTENTION)
        else:
            world.say(f"{base.config.model_type} models run on padded rows, which takes more time and memory")
        if settings.gradient_checkpointing:
            if not base.supports_gradient_checkpointing:
                what = f"{base.config.model_type} models have no gradient checkpointing"
                raise DayflyError(what, "Remove `recipe.gradient_checkpointing`.")
            base.activation_checkpointing_enable()
        self.net: Any = _with_lora(base, settings) if is_lora else base
        if is_lora:
            kernels.speed_up(self.net)
        if not settings.gradient_checkpointing:
            kernels.recompute_largest(self.net)
        autocast = not is_lora and not self.sharded and self.dtype != torch.float32
        self._scorer = self._spread(_Scorer(base, self.dtype if autocast else None))
        self.weights = {name: weight for name, weight in self.net.named_parameters() if weight.requires_grad}
        self.net.train()

    def log_probabilities(self, rows: Sequence[Example], temperature: float = 1) -> torch.Tensor:
        """For the scored tokens, row after row. With no rows it still joins the collective calls."""
        given = rows or [_FILLER]
        batch = (Packed if self.packs else Padded)(given, self.world.device)
        found: torch.Tensor = self._scorer(batch, temperature)
        return found if rows else found[:0]

    def accumulating(self) -> contextlib.AbstractContextManager[None]:
        """For a pass whose gradients need not be exchanged yet. FSDP has no room to hold them back."""
        no_sync: Any = getattr(self._scorer, "no_sync", contextlib.nullcontext)
        manager: contextlib.AbstractContextManager[None] = no_sync()
        return manager

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        self.net.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.net.train()
            if self.sharded:  # the outermost part otherwise stays whole until a backward pass
                self._scorer.reshard()

    def _spread(self, scorer: "_Scorer") -> Any:
        if self.world.size == 1:
            return scorer.to(self.world.device)
        if not self.sharded:
            # An image's older torch lacks the function that replaces this one.
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
            return torch.nn.parallel.DistributedDataParallel(
                scorer.to(self.world.device),
                broadcast_buffers=False,
                init_sync=False,
                gradient_as_bucket_view=True,
                find_unused_parameters=not self.packs,  # such as an expert that no token chose
            )
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        mesh = init_device_mesh(self.world.device.type, (self.world.size,))
        policy = MixedPrecisionPolicy(param_dtype=self.dtype, reduce_dtype=torch.float32)
        # One at a time, since each is moved to the GPU before it is divided.
        for module in [*scorer.modules()]:
            if isinstance(module, transformers.GradientCheckpointingLayer):
                fully_shard(loading.materialize(module, self.world), mesh=mesh, mp_policy=policy)
        return fully_shard(loading.materialize(scorer, self.world), mesh=mesh, mp_policy=policy)


class _Scorer(torch.nn.Module):
    """All that touches a weight is in one `forward`, which is what DDP and FSDP wrap."""

    def __init__(self, base: Any, autocast: torch.dtype | None) -> None:
        super().__init__()
        self.base, self.autocast = base, autocast

    def forward(self, batch: Packed | Padded, temperature: float) -> torch.Tensor:
        with torch.autocast(batch.ids.device.type, self.autocast, enabled=bool(self.autocast)):
            if isinstance(batch, Padded):
                return batch.log_probabilities(self.base, temperature)
            hidden = batch.hidden_states(self.base.base_model) / temperature
            return kernels.log_probabilities(hidden, self.base.get_output_embeddings().weight, batch.targets)


def _dtype(precision: str, device: torch.device) -> torch.dtype:
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if precision == "bf16" or (precision == "auto" and has_bf16) else torch.float32


def _where(world: World, dtype: torch.dtype, sharded: bool) -> str:
    device = torch.cuda.get_device_name(world.device) if world.device.type == "cuda" else "the CPU"
    text = f"on {device}, in {str(dtype).removeprefix('torch.')}"
    if world.size > 1:
        text += f", in {world.size} processes with {'FSDP' if sharded else 'DDP'}"
    if world.device.type == "cpu" and int(os.environ.get("DAYFLY_GPU_COUNT", 0)) > 0:
        text += f"\nwarning: torch {torch.__version__} cannot use this machine's GPUs"
    return text


def _packable(config: Any) -> bool:
    unusual = ("final_logit_softcapping", "attn_logit_softcapping", "use_bidirectional_attention")
    return config.model_type in PACKABLE and not any(getattr(config, name, None) for name in unusual)


def _with_lora(base: Any, settings: Settings) -> Any:
    rank, alpha = settings.lora_rank, settings.lora_alpha
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=alpha, target_modules="all-linear")
    return peft.get_peft_model(base, lora)
