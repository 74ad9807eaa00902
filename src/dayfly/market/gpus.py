"""The GPU table, and what a job may ask of it."""

import functools
import re
from dataclasses import dataclass
from typing import Literal

from dayfly.errors import suggest


@dataclass(frozen=True)
class Gpu:
    name: str
    vram_gb: int  # nominal: some APIs report less
    architecture: str
    bf16_tflops: int | None  # dense, adding in FP32; 0 if it has no BF16, None if no source was found
    spellings: tuple[str, ...] = ()  # spellings that `named` cannot derive from the name
    vendor: Literal["nvidia", "amd"] = "nvidia"


# docs/dev/figures.md names the sources of the TFLOPS.
GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("T4", 16, "Turing", 0),
        Gpu("V100", 16, "Volta", 0, ("V100 PCIe", "V100 SXM2")),
        Gpu("L4", 24, "Ada", 121),
        Gpu("A10", 24, "Ampere", 125),
        Gpu("A10G", 24, "Ampere", 70),
        Gpu("A40", 48, "Ampere", 150),
        Gpu("L40", 48, "Ada", 181),
        Gpu("L40S", 48, "Ada", 362),
        Gpu("A100-40GB", 40, "Ampere", 312),
        Gpu("A100-80GB", 80, "Ampere", 312),
        Gpu("H100", 80, "Hopper", 989, ("H100 SXM", "H100 SXM5", "H100 HBM3", "H100 Mega")),
        Gpu("H100 PCIe", 80, "Hopper", 756),
        Gpu("H100 NVL", 94, "Hopper", 835),
        Gpu("H200", 141, "Hopper", 989, ("H200 SXM", "H200 SXM5")),
        Gpu("H200 NVL", 141, "Hopper", 836),
        Gpu("B200", 180, "Blackwell", 2250, ("B200 SXM", "B200 SXM6")),
        Gpu("B300", 268, "Blackwell", 2250, ("B300 SXM", "B300 SXM6", "B300 SXM6 AC", "B300 288GB")),
        Gpu("RTX 3090", 24, "Ampere", 71),
        Gpu("RTX 4090", 24, "Ada", 165),
        Gpu("RTX 5090", 32, "Blackwell", 210),
        Gpu("RTX A4000", 16, "Ampere", None),
        Gpu("RTX A5000", 24, "Ampere", 111),
        Gpu("RTX A6000", 48, "Ampere", 155),
        Gpu("RTX 4000 Ada", 20, "Ada", None),
        Gpu("RTX 6000 Ada", 48, "Ada", 364),
        Gpu("RTX PRO 4500", 32, "Blackwell", None),
        Gpu("RTX PRO 6000", 96, "Blackwell", 504, ("RTX PRO 6000 S", "RTX PRO 6000 WS")),
        Gpu("MI300X", 192, "CDNA 3", 1307, vendor="amd"),
        Gpu("MI325X", 256, "CDNA 3", 1307, vendor="amd"),
        Gpu("MI350X", 288, "CDNA 4", 2300, vendor="amd"),
        Gpu("MI355X", 288, "CDNA 4", 2500, vendor="amd"),
    )
}
_FAMILIES = {"A100": ("A100 PCIe", "A100 SXM", "A100 SXM4")}  # a name for either size
_BRANDING = "nvidia|amd|tesla|geforce|instinct|rtx|generation|blackwell|server|workstation|edition"


def named(text: str) -> str | None:
    """The name of the GPU or GPU family that this spelling stands for."""
    return _spellings().get(_squeezed(text))


def variants(name: str) -> list[str]:
    """The slower cards whose names add a suffix to this one. A request for this GPU does not accept them."""
    return [other for other in GPUS if other.startswith(f"{name} ")]


@dataclass(frozen=True)
class GpuRequest:
    """What a job asks for: a GPU model or a minimum of memory, and a count."""

    name: str | None
    min_vram_gb: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "GpuRequest":
        model, colon, count = (part.strip() for part in text.partition(":"))
        if colon and not re.fullmatch(r"0*[1-9][0-9]{0,2}", count):
            raise ValueError(f"`{text}` needs a GPU count of 1 or more. Did you mean `{model}:1`?")
        if memory := re.fullmatch(r"([0-9]{1,4})\s*Gi?B\s*\+", model, re.IGNORECASE):
            return cls(None, int(memory[1]), int(count or 1))
        if name := named(model):
            return cls(name, 0, int(count or 1))
        raise ValueError(f"`{model}` is not a known GPU or a size like `24GB+`. {_suggestion(model)}")

    def accepts(self, gpu: str, count: int) -> bool:
        is_model = self.name is None or self.name in (gpu, gpu.partition("-")[0])
        return is_model and count == self.count and GPUS[gpu].vram_gb >= self.min_vram_gb

    @property
    def models(self) -> list[str]:
        """The names of the GPUs in the table that satisfy this request."""
        return [name for name in GPUS if self.accepts(name, self.count)]

    def __str__(self) -> str:
        return f"{self.name or f'{self.min_vram_gb}GB+'}:{self.count}"


def _suggestion(text: str) -> str:
    if size := re.fullmatch(r"([0-9]{1,3})\s*(Gi?B?\s*\+?|\+)", text, re.IGNORECASE):
        return f"Did you mean `{size[1]}GB+`?"
    for pattern in (r"(?P<count>[1-9][0-9]?)\s*x(?P<model>.+)", r"(?P<model>.+)x\s*(?P<count>[1-9][0-9]?)"):
        if (counted := re.fullmatch(pattern, text, re.IGNORECASE)) and (name := named(counted["model"])):
            return f"Did you mean `{name}:{counted['count']}`?"
    model = re.sub(r"(?i)^(nvidia|amd)[\s_-]*", "", text)
    if re.search(r"\dO+\b", model, re.IGNORECASE) and (name := named(re.sub("[Oo]", "0", model))):
        return f"Did you mean `{name}`?"
    return suggest(model, [*GPUS, *_FAMILIES])


@functools.cache
def _spellings() -> dict[str, str]:
    """The ways to write a GPU's name. Each may include its memory, after the first word or at the end."""
    found = {_squeezed(text): name for name, others in _FAMILIES.items() for text in (name, *others)}
    for gpu in GPUS.values():
        model, size = gpu.name.partition("-")[0], f"{gpu.vram_gb}GB"
        for text in (model, *gpu.spellings, *_FAMILIES.get(model, ())):
            for spelling in (text, f"{text} {size}", text.replace(" ", f" {size} ", 1)):
                found.setdefault(_squeezed(spelling), gpu.name)
    return found


def _squeezed(name: str) -> str:
    return re.sub(rf"{_BRANDING}|[\s_-]", "", name.lower())
