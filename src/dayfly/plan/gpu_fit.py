"""Which GPUs can run a recipe, and what to change if none that the job names can. Pure."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from dayfly.errors import UsageError
from dayfly.market.gpus import GPUS, GpuRequest
from dayfly.market.listing import Listing
from dayfly.plan import vram
from dayfly.plan.architecture import Architecture
from dayfly.spec.model import JobSpec
from dayfly.spec.recipes import Grpo, Recipe

_BEFORE_AMPERE = ("Volta", "Turing")
_COUNTS = (1, 2, 4, 8)


@dataclass(frozen=True)
class Fit:
    spec: JobSpec
    recipe: Recipe
    model: Architecture | None  # None if its config could not be had
    sold: Collection[Listing] = ()  # by the job's providers, as far as the catalog knows
    images: int = 0  # the most in one row
    image_tokens: int = 0

    def estimate(self, count: int) -> vram.Estimate | None:
        """The least that it can run in."""
        gpus, longest = max(count, 1) * self.spec.nodes, vram.Longest(0, self.images, self.image_tokens)
        return vram.least(self.model, self.recipe, gpus, longest) if self.model else None

    def likely(self, name: str, count: int) -> vram.Estimate | None:
        """What the recipe will choose on that GPU, if its longest row has `max_length` tokens."""
        gpus, longest = max(count, 1) * self.spec.nodes, vram.Longest(0, self.images, self.image_tokens)
        room = vram.room_on(GPUS[name].vram_gb)
        return vram.fitting(self.model, self.recipe, gpus, longest, room) if self.model else None

    def needs_gb(self, count: int) -> int | None:
        """On each of a machine's `count` GPUs."""
        found = self.estimate(count)
        return self.recipe.vram or (found.gb if found else None)

    def objection(self, name: str, count: int) -> str | None:
        gpu, needed, total = GPUS[name], self.needs_gb(count), count * self.spec.nodes
        if gpu.architecture in _BEFORE_AMPERE:
            return f"{name} is a {gpu.architecture} GPU, and recipes need Ampere or newer, for bf16"
        if gpu.vendor != "nvidia" and not self.spec.image:
            return f"{name} needs an `image` with torch for ROCm, since a recipe installs torch for CUDA"
        if total > self.recipe.batch_size:
            return f"a `batch_size` of {self.recipe.batch_size} would leave some of {total} GPUs idle"
        if needed and needed > gpu.vram_gb:
            return f"the recipe needs about {needed} GB on each GPU, and {name} has {gpu.vram_gb}"
        return None

    def requests(self) -> tuple[str, ...]:
        """The job's `gpu`, without what cannot run it. A size may still take in a GPU with an objection."""
        kept, sold = [], [(row.gpu, row.gpu_count) for row in self.sold if row.gpu in GPUS]
        if self.spec.gpu == ("auto",) and sold and not self._for_sale():
            raise self._refusal([one for one in sold if one[1] <= self.recipe.batch_size] or sold)
        for text, request in zip(self.spec.gpu, self.spec.gpu_requests, strict=True):
            kept += self._narrowed(self._fewest() if text == "auto" else request)
        if not kept:
            raise self._refusal([(name, one.count) for one in self.spec.gpu_requests for name in one.models])
        return tuple(dict.fromkeys(kept))

    def _fitting(self, request: GpuRequest) -> list[str]:
        return [name for name in request.models if not self.objection(name, request.count)]

    def _narrowed(self, request: GpuRequest) -> list[str]:
        fitting = self._fitting(request)
        if not fitting or fitting == request.models:
            return [str(request)] if fitting else []
        if request.name:
            return [f"{name}:{request.count}" for name in fitting]
        # Sizes, not a list of names, since a marketplace is searched once for each.
        old = max(gpu.vram_gb for gpu in GPUS.values() if gpu.architecture in _BEFORE_AMPERE)
        least = min(GPUS[name].vram_gb for name in fitting if GPUS[name].vram_gb > old)
        small = [name for name in fitting if GPUS[name].vram_gb < least]
        return [f"{choice}:{request.count}" for choice in (f"{least}GB+", *small)]

    def _fewest(self) -> GpuRequest:
        """Any GPU, in the least number for which a machine is sold."""
        counts = [row.gpu_count for row in self._for_sale()]
        counts = counts or [count for count in _COUNTS if self._fitting(GpuRequest(None, 0, count))]
        return GpuRequest(None, 0, min(counts, default=1))

    def _for_sale(self) -> list[Listing]:
        shapes = {(row.gpu, row.gpu_count) for row in self.sold if row.gpu in GPUS}
        fitting = {shape for shape in shapes if not self.objection(*shape)}
        return [row for row in self.sold if (row.gpu, row.gpu_count) in fitting]

    def _refusal(self, choices: list[tuple[str, int]]) -> UsageError:
        """Of the largest of these GPUs and counts."""
        choices = [one for one in choices if GPUS[one[0]].vendor == "nvidia" or self.spec.image] or choices
        if not choices:
            return UsageError(f"no GPU is as large as {self.spec.gpu[0]}", "`dayfly gpus` lists them.")
        name, count = max(
            choices, key=lambda one: (GPUS[one[0]].vram_gb * one[1], GPUS[one[0]].bf16_tflops or 0)
        )
        other, change = self._other_gpu(), next(self._changes(name, count), None)
        hints = [f"`gpu: {other}` fits."] if other else []
        if change:
            hints.append(f"{_label(name, count)} would do with {_settings(change)} in `recipe`.")
        if not other and (larger := self._sharded()):
            hints.append(larger)
        if (needed := self.needs_gb(count)) and needed > GPUS[name].vram_gb and not self.recipe.vram:
            hints.append("To overrule the estimate, set `recipe.vram`.")
        return UsageError(str(self.objection(name, count)), " ".join(hints) or "Lower `recipe.vram`.")

    def _other_gpu(self) -> str | None:
        """The cheapest that the job's providers list, or else the smallest."""
        listed = [(row.gpu, row.gpu_count) for row in sorted(self._for_sale(), key=lambda row: row.usd_hour)]
        by_size = sorted(GPUS, key=lambda name: GPUS[name].vram_gb)
        any_card = ((name, count) for count in _COUNTS for name in by_size if not self.objection(name, count))
        shape = listed[0] if listed else next(any_card, None)
        return _label(*shape) if shape else None

    def _changes(self, name: str, count: int) -> Iterator[dict[str, object]]:
        """Settings with which that GPU would do. Those that leave the result as it is come first."""
        recipe, total = self.recipe, count * self.spec.nodes
        samples = isinstance(recipe, Grpo)
        steps: list[tuple[str, object]] = [("batch_size", max(total, recipe.batch_size))]
        if recipe.gradient_checkpointing is False and self.model and self.model.can_checkpoint:
            steps.append(("gradient_checkpointing", True))
        if total > 1 and not samples and recipe.tuning != "qlora":
            steps.append(("parallel", "fsdp"))
        if recipe.precision == "fp32":
            steps.append(("precision", "bf16"))
        if recipe.tuning == "full":
            steps.append(("tuning", "lora"))
        steps += [("parallel", "ddp"), ("tuning", "qlora")]
        steps += [
            ("max_length", length) for length in (8192, 4096, 2048, 1024, 512) if length < recipe.max_length
        ]
        change: dict[str, object] = {}

        def does(change: dict[str, object]) -> bool:
            changed = recipe.model_copy(update=change)
            is_valid = (changed.tuning, changed.parallel) != ("qlora", "fsdp")
            return is_valid and not replace(self, recipe=changed).objection(name, count)

        for key, value in steps:
            change = {
                one: set_to
                for one, set_to in (change | {key: value}).items()
                if getattr(recipe, one) != set_to
            }
            if change and does(change):
                for earlier in list(change)[-2::-1]:  # which the last may have made needless
                    if does(without := {key: change[key] for key in change if key != earlier}):
                        change = without
                yield change

    def _sharded(self) -> str | None:
        if isinstance(self.recipe, Grpo):
            return "`grpo` needs a whole model on each GPU: take a smaller one, or lower `max_new_tokens`."
        rows = max(self.recipe.batch_size, _COUNTS[-1] * self.spec.nodes)
        change: dict[str, object] = {"parallel": "fsdp", "batch_size": rows}
        if self.recipe.tuning == "qlora":
            change["tuning"] = "lora"
        if self.recipe.gradient_checkpointing is False and self.model and self.model.can_checkpoint:
            change["gradient_checkpointing"] = True
        if other := replace(self, recipe=self.recipe.model_copy(update=change))._other_gpu():
            return f"`gpu: {other}` would do with {_settings(change)} in `recipe`."
        return (
            None if self.recipe.vram else "It needs more `nodes` with `parallel: fsdp`, or a smaller model."
        )


def _settings(change: dict[str, object]) -> str:
    return ", ".join(f"`{key}: {str(value).lower()}`" for key, value in change.items())


def _label(name: str, count: int) -> str:
    return f"{name}:{count}" if count > 1 else name
