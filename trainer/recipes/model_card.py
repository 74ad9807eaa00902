"""The model card: what was trained, on what, how, and with what result."""

import importlib.metadata
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from dayfly.trainer.recipes.settings import Settings

_CAUSAL, _HERE = "AutoModelForCausalLM", '"path/to/this/folder"'


def text(
    settings: Settings, facts: Mapping[str, object], metrics: Mapping[str, float], loader: str = _CAUSAL
) -> str:
    """The card. The user's words appear only inside JSON strings, so they cannot become markup."""
    is_lora = settings.tuning == "lora"
    library = "peft" if is_lora else "transformers"
    header: dict[str, object] = {
        "library_name": library,
        "pipeline_tag": "text-generation",
        "tags": ["dayfly", settings.kind, *(["lora"] if is_lora else [])],
    }
    # The hub refuses a card whose base_model is not one of its names.
    if re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", settings.model) and not Path(settings.model).exists():
        header["base_model"] = settings.model
    steps = int(metrics["step"])
    ending = "" if steps >= settings.max_steps else f" of {settings.max_steps}: the run was stopped early"
    versions = {name: importlib.metadata.version(name) for name in ("torch", "transformers", "peft")}
    sections = {
        "Data": facts,
        "Settings": {key: value for key, value in asdict(settings).items() if is_lora or "lora" not in key},
        "Results": {key: float(f"{v:.5g}") if isinstance(v, float) else v for key, v in metrics.items()},
        "Made with": {"run": os.environ.get("DAYFLY_RUN_ID"), **versions},
    }
    parts = [
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in header.items()), "---"]),
        "# LoRA adapter" if is_lora else "# Fine-tuned model",
        f"Trained by dayfly's `{settings.kind}` recipe for {steps} steps{ending}.",
        f"```python\n{_use(settings, loader)}\n```",
    ]
    for title, body in sections.items():
        parts.append(f"## {title}\n\n```json\n{json.dumps(dict(body), indent=2)}\n```")
    return "\n\n".join(parts) + "\n"


def _use(settings: Settings, loader: str) -> str:
    """`loader` is the class of transformers that loads the model."""
    if settings.tuning != "lora":
        return f"from transformers import {loader}\n\nmodel = {loader}.from_pretrained({_HERE})"
    if loader == _CAUSAL:
        loader = "AutoPeftModelForCausalLM"
        return f"from peft import {loader}\n\nmodel = {loader}.from_pretrained({_HERE})"
    return (
        f"from peft import PeftModel\nfrom transformers import {loader}\n\n"
        f"base = {loader}.from_pretrained({json.dumps(settings.model)})\n"
        f"model = PeftModel.from_pretrained(base, {_HERE})"
    )
