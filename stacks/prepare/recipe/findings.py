"""What the checks of a recipe found, and what that changes in a plan."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from dayfly.errors import NoOfferError
from dayfly.market.offer import Offer
from dayfly.plan import host_memory
from dayfly.spec.model import JobSpec

if TYPE_CHECKING:
    from dayfly.data.summary import DatasetSummary
    from dayfly.plan.gpu_fit import Fit


@dataclass
class RecipeFindings:
    fit: "Fit | None" = None  # None for a job with no recipe
    gpu: tuple[str, ...] | None = None  # the choices that can run it
    disk_gb: int = 0  # for the model, checkpoints and outputs
    largest_file: int = 0  # of the model's weights, in bytes
    summary: "DatasetSummary | None" = None
    dataset: str = "checked on the machine"
    unknown: str = ""  # why there is no estimate
    hub_may_know: bool = False  # so a launch may have an estimate after all
    notes: list[str] = field(default_factory=list)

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

    def rows(self, gpus: int) -> list[tuple[str, str]]:
        """For the preview of a machine with that many GPUs."""
        if not self.fit:
            return []
        needed, found, recipe = self.fit.needs_gb(gpus), self.fit.estimate(gpus), self.fit.recipe
        if recipe.vram:
            text = f"{needed} GB a GPU, as `recipe.vram` says" + (f"; estimated {found.gb}" if found else "")
        elif found:
            parts = ", ".join(f"{name} {size}" for name, size in found.parts_gb.items())
            text = (
                f"about {needed} GB a GPU ({parts}, and a reserve), for {found.rows} x {found.length} tokens"
            )
            if self.fit.model and not self.fit.model.is_known:
                text += "; rough, as for any transformer of these sizes"
        else:
            text = f"not estimated: {self.unknown}"
        rows = [("dataset", self.dataset), ("vram", text)]
        if memory := self.memory_gb(gpus):
            rows.append(("memory", f"about {memory} GB of host memory"))
        return [*rows, *(("note", note) for note in self.notes)]

    def document(self, gpus: int) -> dict[str, object] | None:
        if not self.fit:
            return None
        found = self.fit.estimate(gpus)
        return {
            "vram_gb": self.fit.needs_gb(gpus),
            "vram_parts_gb": found and found.parts_gb,
            "memory_gb": self.memory_gb(gpus),
            "gpu": self.gpu,
            "dataset": self.summary and asdict(self.summary),
            "notes": self.notes,
        }
