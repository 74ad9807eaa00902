"""The model card: what was trained, on what, how, and with what result."""

import importlib.metadata
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from dayfly.trainer.recipes.settings import Settings

_HERE = '"path/to/this/folder"'
_QUANTIZED = "The base was held in 4 bits for training. Here it has its original weights."


@dataclass(frozen=True)
class Base:
    commit: str | None  # None for a folder
    loader: str  # the class of transformers that loads it


def text(
    settings: Settings,
    base: Base,
    facts: Mapping[str, object],
    metrics: Mapping[str, float],
    is_adapter: bool,
) -> str:
    """The card. The user's words appear only inside JSON strings, so they cannot become markup."""
    is_lora = settings.has_adapter
    header: dict[str, object] = {
        "library_name": "peft" if is_adapter else "transformers",
        "pipeline_tag": "text-generation" if base.loader == "AutoModelForCausalLM" else "image-text-to-text",
        "tags": ["dayfly", settings.kind, *(["lora"] if is_lora else [])],
    }
    if base.commit:  # the hub refuses a card whose base_model is not one of its names
        header["base_model"] = os.path.expandvars(settings.model)
    steps, planned = int(metrics["step"]), int(metrics["total_steps"])
    ending = "" if steps >= planned else f" of {planned}: the run was stopped early"
    versions = {name: importlib.metadata.version(name) for name in ("torch", "transformers", "peft")}
    sections = {
        "Base model": {"model": header.get("base_model", settings.model), **asdict(base)},
        "Data": facts,
        "Settings": {key: value for key, value in asdict(settings).items() if is_lora or "lora" not in key},
        "Results": {key: float(f"{v:.5g}") if isinstance(v, float) else v for key, v in metrics.items()},
        "Made with": {"run": os.environ.get("DAYFLY_RUN_ID"), **versions},
    }
    merged = " with its LoRA adapter merged in" if is_lora else ""
    parts = [
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in header.items()), "---"]),
        "# LoRA adapter" if is_adapter else f"# Fine-tuned model{merged}",
        f"Trained by dayfly's `{settings.kind}` recipe for {steps} steps{ending}.",
        f"```python\n{_adapter_use(settings, base) if is_adapter else _model_use(base)}\n```",
        *([_QUANTIZED] if settings.tuning == "qlora" else []),
    ]
    for title, body in sections.items():
        parts.append(f"## {title}\n\n```json\n{json.dumps(dict(body), indent=2)}\n```")
    return "\n\n".join(parts) + "\n"


def base_in(card: str) -> Base | None:
    """None for the card of an earlier release."""
    if not (found := re.search(r"^## Base model\n\n```json\n(.*?)^```", card, re.M | re.S)):
        return None
    said = json.loads(found[1])
    return Base(said["commit"], said["loader"])


def _model_use(base: Base) -> str:
    return f"from transformers import {base.loader}\n\nmodel = {base.loader}.from_pretrained({_HERE})"


def _adapter_use(settings: Settings, base: Base) -> str:
    if base.commit:
        where = f'{json.dumps(os.path.expandvars(settings.model))}, revision="{base.commit}")'
    else:
        where = f"{json.dumps(settings.model)})  # or wherever you have that folder"
    return (
        f"from peft import PeftModel\nfrom transformers import {base.loader}, GenerationConfig\n\n"
        f"base = {base.loader}.from_pretrained({where}\n"
        f"base.generation_config = GenerationConfig.from_pretrained({_HERE})  # with the stop tokens\n"
        f"model = PeftModel.from_pretrained(base, {_HERE})"
    )
