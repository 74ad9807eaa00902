"""What the checks of a recipe found, and what that changes in a plan."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from dayfly.errors import NoOfferError
from dayfly.market.offer import Offer
from dayfly.spec.model import JobSpec

if TYPE_CHECKING:
    from dayfly.data.summary import DatasetSummary
    from dayfly.plan.gpu_fit import Fit


@dataclass
class RecipeFindings:
    fit: "Fit | None" = None  # None for a job with no recipe
    gpu: tuple[str, ...] | None = None  # the choices that can run it
    disk_gb: int = 0  # for the model, checkpoints and outputs
    summary: "DatasetSummary | None" = None
    dataset: str = "checked on the machine"
    unknown: str = ""  # why there is no estimate
    hub_may_know: bool = False  # so a launch may have an estimate after all
    notes: list[str] = field(default_factory=list)

    def narrowed(self, spec: JobSpec) -> JobSpec:
        """With only the GPUs that fit, for asking providers. The run keeps the spec as it was written."""
        return spec.model_copy(update={"gpu": self.gpu}) if self.gpu else spec

    def fitting(self, provider: str, offers: list[Offer]) -> list[Offer]:
        """The offers whose GPUs can run the recipe. Raises NoOfferError if there is none."""
        against = [self.fit and one.gpu and self.fit.objection(one.gpu, one.gpu_count) for one in offers]
        if all(against):
            raise NoOfferError(f"on {provider}, {against[0]}", "Name another `gpu` or `provider`.")
        return [offer for offer, why in zip(offers, against, strict=True) if not why]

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
        else:
            text = f"not estimated: {self.unknown}"
        return [("dataset", self.dataset), ("vram", text), *(("note", note) for note in self.notes)]

    def document(self, gpus: int) -> dict[str, object] | None:
        if not self.fit:
            return None
        found = self.fit.estimate(gpus)
        return {
            "vram_gb": self.fit.needs_gb(gpus),
            "vram_parts_gb": found and found.parts_gb,
            "gpu": self.gpu,
            "dataset": self.summary and asdict(self.summary),
            "notes": self.notes,
        }
