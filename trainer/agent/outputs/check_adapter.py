"""Checks that a recipe left a well-formed adapter or model, without torch and in constant memory."""

import json
import math
import re
import zipfile
from pathlib import Path
from typing import IO, Any

from dayfly.spec.recipes import Recipe

_MAX_HEADER_BYTES = 2**25
_UNREADABLE = (
    OSError,
    zipfile.BadZipFile,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    ZeroDivisionError,
)


def check(output: Path, recipe: Recipe) -> tuple[bool, str]:
    """Whether the result is well-formed, and a line for the log that says so or why not."""
    found = []
    if recipe.tuning != "full":
        found.append(("adapter.zip", "PEFT adapter", problem(output / "adapter.zip")))
    if recipe.tuning == "full" or recipe.merge:
        found.append(("model/", "transformers model", model_problem(output / "model")))
    if flaws := [f"{name} is not a {kind}: {flaw}" for name, kind, flaw in found if flaw]:
        return False, "; ".join(flaws)
    return True, ", and ".join(f"{name} is a well-formed {kind}" for name, kind, _ in found)


def model_problem(folder: Path) -> str | None:
    try:
        if not json.loads((folder / "config.json").read_bytes())["model_type"]:
            return "its config names no kind of model"
        index, shards = folder / "model.safetensors.index.json", {"model.safetensors"}
        if index.exists():
            shards = set(json.loads(index.read_bytes())["weight_map"].values())
        for name in sorted(shards):
            with (folder / name).open("rb") as file:
                if not _tensors(file, (folder / name).stat().st_size):
                    return f"{name} holds no weights"
        return None if (folder / "tokenizer_config.json").exists() else "it has no tokenizer"
    except _UNREADABLE as error:
        return f"it cannot be read: {error}"


def problem(path: Path) -> str | None:
    try:
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                return f"{damaged} is damaged"
            return _contents_problem(archive)
    except _UNREADABLE as error:
        return f"it cannot be read: {error}"


def _contents_problem(archive: zipfile.ZipFile) -> str | None:
    with archive.open("adapter_config.json") as file:
        config = json.loads(file.read(_MAX_HEADER_BYTES))
    if config["peft_type"] != "LORA" or not config["base_model_name_or_path"]:
        return "its config does not describe a LoRA adapter of a named model"
    weights = archive.getinfo("adapter_model.safetensors")
    with archive.open(weights) as file:
        tensors = _tensors(file, weights.file_size)
    down = [name for name in tensors if ".lora_A." in name]
    for name in down:
        ranks = tensors[name]["shape"][0], tensors[name.replace(".lora_A.", ".lora_B.")]["shape"][1]
        # For `target_parameters`, peft stacks the adapters of all of a layer's experts.
        stacked = ranks[0] // config["r"] if config.get("target_parameters") else 1
        if ranks != (stacked * config["r"],) * 2:
            return f"{name} does not have the rank in the config"
    return None if down else "it holds no LoRA weights"


def _tensors(file: IO[bytes], file_size: int) -> dict[str, Any]:
    """The header of a safetensors file."""
    length = int.from_bytes(file.read(8), "little")
    tensors: dict[str, Any] = json.loads(file.read(min(length, _MAX_HEADER_BYTES)))
    tensors.pop("__metadata__", None)
    size = sum(math.prod(tensor["shape"]) * _width(tensor["dtype"]) for tensor in tensors.values())
    if 8 + length + size != file_size:
        raise ValueError("its weights are not as long as their header says")
    return tensors


def _width(dtype: str) -> int:
    """Names are like BF16, I64 and F8_E4M3, and BOOL."""
    bits = re.search("[0-9]+", dtype)
    return int(bits[0]) // 8 if bits else 1
