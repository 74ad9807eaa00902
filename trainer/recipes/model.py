"""Adds the model's adapter, distributes it over the processes and computes log-probabilities."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import peft
import torch
import transformers

from dayfly.data.tokens import Example
from dayfly.errors import DayflyError
from dayfly.plan.vram import Sizes
from dayfly.trainer.recipes import kernels, loading, memory, packing, quantized, vision
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.model_source import Source
from dayfly.trainer.recipes.packing import Packed
from dayfly.trainer.recipes.padding import Padded
from dayfly.trainer.recipes.row_store import Tally
from dayfly.trainer.recipes.settings import Settings

# In these, tokens interact only in attention, and the head alone makes the logits. Each is tested.
PACKABLE = (
    *("llama", "mistral", "qwen2", "qwen3", "phi3", "smollm3"),
    *("gemma", "gemma3_text", "olmo2", "gpt2", "gpt_neox"),
)
_FILLER = Example(np.zeros(2, np.int32), np.array([False, True]))


class Model:
    def __init__(
        self,
        settings: Settings,
        world: World,
        source: Source,
        tallies: Sequence[Tally] = (),
        frozen: bool = False,
    ) -> None:
        """`tallies` describe its rows. A `frozen` model is the base, with nothing to train."""
        source = replace(source, with_vision=any(one.most_images for one in tallies))
        self._vision = vision.Vision(source) if source.with_vision else None
        self.settings, self.world, self.source, self.tokenizer = settings, world, source, source.tokenizer
        kernels.use_only_installed()
        self.dtype = _dtype(settings.precision, world.device)
        self.sharded = settings.parallel == "fsdp" and world.size > 1
        is_lora, is_full = settings.has_adapter and not frozen, not (settings.has_adapter or frozen)
        world.say(f"loading {settings.model} {_where(world, self.dtype, self.sharded)}")
        torch.manual_seed(settings.seed)  # so every process starts with the same weights
        # Updates are too small for bf16 to hold, so weights that are trained stay in fp32.
        held_in = torch.float32 if is_full else self.dtype
        is_quantized = settings.tuning == "qlora"
        self._base = base = loading.load(source, held_in, world, self.sharded, is_quantized)
        untrained = vision.freeze(base) if self._vision else {}
        self._with_images_only = {inner for part in untrained.values() for inner in part.modules()}
        if frozen:
            base.requires_grad_(False)
        self.packs = _packable(base.config)
        if self.packs:
            base.set_attn_implementation(packing.ATTENTION)
        else:
            world.say(f"{base.config.model_type} models run on padded rows, which takes more time and memory")
        can_checkpoint = base.supports_gradient_checkpointing
        if settings.gradient_checkpointing and not can_checkpoint:
            what = f"{base.config.model_type} models have no gradient checkpointing"
            raise DayflyError(what, "Remove `recipe.gradient_checkpointing`.")
        self.may_checkpoint = can_checkpoint and settings.gradient_checkpointing is not False
        self.net: Any = _with_lora(base, settings, [*untrained]) if is_lora else base
        if is_lora:
            kernels.speed_up(self.net)
        if is_quantized:
            quantized.prepare(self.net)
            world.say(f"{quantized.share(self.net):.0%} of its weights are held in 4 bits")
        self.sizes = Sizes(settings.micro_batch_size, checkpointing=False)
        if not frozen:
            self.resize(memory.chosen(settings, world, source, tallies, can_checkpoint))
        if not self.sizes.checkpointing:
            kernels.recompute_largest(self.net)
        autocast = is_full and not self.sharded and self.dtype != torch.float32
        self._scorer = self._spread(_Scorer(base, self.dtype if autocast else None))
        self.weights = {name: weight for name, weight in self.net.named_parameters() if weight.requires_grad}
        self.net.train(not frozen)

    def resize(self, sizes: Sizes) -> None:
        if sizes.checkpointing and not self.sizes.checkpointing:
            self._base.activation_checkpointing_enable()
            self._base.disable_input_require_grads()  # or the backward pass would go through frozen parts
        self.sizes = sizes

    def remove_dropout(self) -> None:
        for module in self.net.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0
            for name, value in vars(module).items():
                if name.endswith("dropout") and isinstance(value, float):
                    setattr(module, name, 0.0)

    def log_probabilities(self, rows: Sequence[Example], temperature: float = 1) -> torch.Tensor:
        """For the scored tokens, row after row. With no rows it still joins the collective calls."""
        given = rows or [_FILLER]
        batch = (Packed if self.packs else Padded)(given, self.world.device)
        if self._vision and isinstance(batch, Padded):
            batch.image_inputs = self._vision.inputs(given, batch.ids, self.dtype)
        found: torch.Tensor = self._scorer(batch, temperature)
        return found if rows else found[:0]

    def average_gradients(self) -> None:
        """Over the processes, after a step's passes. FSDP has done so in each pass.

        torch's DDP does it within the backward pass, where one process that ran out of memory would leave the
        others waiting.
        """
        if self.world.size == 1 or self.sharded:
            return
        weights = [*self.weights.values()]
        users = self.world.sum(*(one.grad is not None for one in weights))  # an expert may have none
        for weight, count in zip(weights, users, strict=True):
            if count and weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        self.world.average([one.grad for one in weights if one.grad is not None])

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        was_training = self.net.training
        self.net.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.net.train(was_training)
            if self.sharded:  # the outermost part otherwise stays whole until a backward pass
                self._scorer.reshard()

    def _spread(self, scorer: "_Scorer") -> Any:
        if not self.sharded:
            return scorer.to(self.world.device)
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        mesh = init_device_mesh(self.world.device.type, (self.world.size,))
        policy = MixedPrecisionPolicy(param_dtype=self.dtype, reduce_dtype=torch.float32)
        # One at a time, since each is moved to the GPU before it is divided.
        # A layer that some processes skip cannot be a unit, since all must gather it together.
        for module in [one for one in scorer.modules() if one not in self._with_images_only]:
            if isinstance(module, transformers.GradientCheckpointingLayer):
                fully_shard(loading.materialize(module, self.world), mesh=mesh, mp_policy=policy)
        return fully_shard(loading.materialize(scorer, self.world), mesh=mesh, mp_policy=policy)


class _Scorer(torch.nn.Module):
    """All that touches a weight is in one `forward`, which is what FSDP wraps."""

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


def _with_lora(base: Any, settings: Settings, untrained: Sequence[str]) -> Any:
    rank, alpha = settings.lora_rank, settings.lora_alpha
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=alpha, target_modules="all-linear")
    if untrained:
        lora.exclude_modules = rf"({'|'.join(map(re.escape, untrained))})(\..*)?"
    return peft.get_peft_model(base, lora)
