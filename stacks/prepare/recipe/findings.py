"""What the checks of a recipe found, and what that changes in a plan."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from dayfly.errors import NoOfferError
from dayfly.market.gpus import GPUS
from dayfly.market.offer import Offer
from dayfly.plan import host_memory
from dayfly.spec.model import JobSpec

if TYPE_CHECKING:
    from dayfly.data.summary import DatasetSummary
    from dayfly.plan.gpu_fit import Fit
    from dayfly.plan.vram import Estimate
    from dayfly.stacks.prepare.recipe.datasets import DatasetFindings


@dataclass
class RecipeFindings:
    fit: "Fit | None" = None  # None for a job with no recipe
    gpu: tuple[str, ...] | None = None  # the choices that can run it
    disk_gb: int = 0  # for the model, checkpoints and outputs
    largest_file: int = 0  # of the model's weights, in bytes
    datasets: dict[str, "DatasetFindings"] = field(default_factory=dict)  # by their keys in the recipe
    unknown: str = ""  # why there is no estimate
    hub_may_know: bool = False  # so a launch may have an estimate after all
    notes: list[str] = field(default_factory=list)

    @property
    def summary(self) -> "DatasetSummary | None":
        return self.datasets["dataset"].summary if self.datasets else None

    @property
    def most_images(self) -> int:
        """In one row."""
        return max((one.summary.most_images for one in self.datasets.values() if one.summary), default=0)

    def narrowed(self, spec: JobSpec) -> JobSpec:
        """With only the GPUs that fit, for asking providers. The run keeps the spec as it was written."""
        return spec.model_copy(update={"gpu": self.gpu}) if self.gpu else spec

    def memory_gb(self, gpus: int) -> int | None:
        """The host memory that a machine with that many GPUs needs."""
        if not (self.fit and self.fit.model):
            return None
        fit = self.fit
        return host_memory.recipe_gb(self.fit.model, fit.recipe, gpus, fit.spec.nodes, self.largest_file)

    def fitting(self, provider: str, offers: list[Offer]) -> list[Offer]:
        """The offers whose GPUs and memory can run the recipe. Raises NoOfferError if there is none."""
        offers = [self._with_memory(offer) for offer in offers]
        against = [self._objection(offer) for offer in offers]
        if all(against):
            raise NoOfferError(f"on {provider}, {against[0]}", "Name another `gpu` or `provider`.")
        return [offer for offer, why in zip(offers, against, strict=True) if not why]

    def _with_memory(self, offer: Offer) -> Offer:
        """Where machines of one type differ, the provider is asked for one with enough."""
        if offer.memory_gb or not (self.fit and offer.gpu and (needed := self.memory_gb(offer.gpu_count))):
            return offer
        shape = offer.provider, offer.instance_type, offer.gpu_count
        listed = (row.memory_gib for row in self.fit.sold if row.key[:3] == shape and row.memory_gib)
        return offer.model_copy(update={"memory_gb": next(listed, needed)})

    def _objection(self, offer: Offer) -> str | None:
        if not (self.fit and offer.gpu):
            return None
        needed, has = self.memory_gb(offer.gpu_count), offer.memory_gb
        if needed and has and needed > has:
            return f"the recipe needs about {needed} GB of host memory, and {offer.instance_type} has {has}"
        return self.fit.objection(offer.gpu, offer.gpu_count)

    def rows(self, gpus: int, gpu: str | None = None) -> list[tuple[str, str]]:
        """For the preview of a machine with that many of that GPU."""
        if not self.fit:
            return []
        from dayfly.stacks.prepare.recipe import datasets

        rows = [(key.replace("_", " "), one.text) for key, one in self.datasets.items()]
        rows.append(("trains on", datasets.coverage_text(self.fit.recipe, self.summary)))
        rows.append(("vram", _vram_text(self.fit, gpus) or f"not estimated: {self.unknown}"))
        if likely := self._likely(gpus, gpu):
            rows.append(
                ("passes", f"likely {likely.sizes}, in about {likely.gb} GB; shorter rows allow more")
            )
        if memory := self.memory_gb(gpus):
            rows.append(("memory", f"about {memory} GB of host memory"))
        return [*rows, *(("note", note) for note in self.notes)]

    def document(self, gpus: int, gpu: str | None = None) -> dict[str, object] | None:
        if not self.fit:
            return None
        from dayfly.stacks.prepare.recipe import datasets

        found, coverage = self.fit.estimate(gpus), datasets.coverage_of(self.fit.recipe, self.summary)
        likely = self._likely(gpus, gpu)
        return {
            "vram_gb": self.fit.needs_gb(gpus),
            "vram_parts_gb": found and found.parts_gb,
            "micro_batch_size": likely and likely.sizes.rows,
            "gradient_checkpointing": likely and likely.sizes.checkpointing,
            "memory_gb": self.memory_gb(gpus),
            "gpu": self.gpu,
            "dataset": self.summary and asdict(self.summary),
            "coverage": coverage and asdict(coverage),
            "notes": self.notes,
        }

    def _likely(self, gpus: int, gpu: str | None) -> "Estimate | None":
        return self.fit.likely(gpu, gpus) if self.fit and gpu in GPUS else None


def _vram_text(fit: "Fit", gpus: int) -> str | None:
    found, model = fit.estimate(gpus), fit.model
    if fit.recipe.vram:
        return f"{fit.recipe.vram} GB a GPU, as `recipe.vram` says" + (
            f"; estimated {found.gb}" if found else ""
        )
    if not (found and model):
        return None
    parts = ", ".join(f"{name} {size}" for name, size in found.parts_gb.items())
    sequences = 2 if fit.recipe.kind == "dpo" else 1
    text = f"at least {found.gb} GB a GPU ({parts}, and a reserve), for {sequences} x {found.length} tokens"
    if found.sizes.checkpointing:
        text += " with checkpointing"
    if fit.images:
        text += f"; rough, since a row's images are taken as {fit.image_tokens} of those"
    elif not model.is_known:
        text += "; rough, as for any transformer of these sizes"
    if fit.recipe.tuning == "qlora" and (share := model.quantizable / model.weights) < 1 / 2:
        text += f"; `qlora` can hold only {share:.0%} of this model's weights in 4 bits"
    return text
