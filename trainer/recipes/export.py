"""Writes a recipe's outputs. Each file or folder appears whole or not at all."""

import contextlib
import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from dayfly.report.pages.curve import svg
from dayfly.trainer.recipes import loading, model_card
from dayfly.trainer.recipes.checkpoints import whole
from dayfly.trainer.recipes.model import Model
from dayfly.trainer.recipes.settings import folder

_SHARD_SIZE = "5GB"  # a computer cannot map a file that is larger than its memory


def weights(model: Model, facts: Mapping[str, object], metrics: Mapping[str, float]) -> None:
    """adapter.zip, or model/ after full tuning. Every process must call this."""
    is_lora, world = model.settings.tuning == "lora", model.world
    state = {
        name: whole(weight if is_lora else weight.detach().to(model.dtype), world)
        for name, weight in model.weights.items()
    }
    if not world.leads:
        return
    readme = model_card.text(model.settings, facts, metrics, loading.auto_class(model.net.config).__name__)
    with _draft("adapter.zip" if is_lora else "model") as draft:
        if is_lora:
            # "auto" would ask the hub whether the vocabulary changed.
            model.net.save_pretrained(draft.parent, state_dict=state, save_embedding_layers=False)
            with zipfile.ZipFile(draft, "w") as archive:
                archive.writestr("README.md", readme)
                for name in ("adapter_config.json", "adapter_model.safetensors"):
                    archive.write(draft.parent / name, name)
        else:
            known = dict(model.net.named_parameters(remove_duplicate=False))  # a tied weight is written once
            rest = {name: one.cpu() for name, one in model.net.state_dict().items() if name not in known}
            model.net.save_pretrained(draft, state_dict=rest | state, max_shard_size=_SHARD_SIZE)
            model.net.config.dtype = model.dtype  # as written, not as trained
            model.net.config.save_pretrained(draft)
            model.tokenizer.save_pretrained(draft)
            (draft / "README.md").write_text(readme, encoding="utf-8")


def history(lines: Sequence[str], curve: str) -> None:
    text("metrics.jsonl", "".join(f"{line}\n" for line in lines))
    training, held_out, evaluated = [], [], (f"eval_{curve}_before", f"eval_{curve}")
    for entry in map(json.loads, lines):
        if curve in entry:
            training.append((entry["step"], entry[curve]))
        held_out += [(entry["step"], entry[name]) for name in entry if name in evaluated]
    if training:
        text(f"{curve}.svg", svg(curve, training, held_out))


def text(name: str, content: str) -> None:
    with _draft(name) as draft:
        draft.write_text(content, encoding="utf-8")


def scratch() -> "tempfile.TemporaryDirectory[str]":
    """A temporary folder on the volume, since /tmp may be small or held in memory."""
    return tempfile.TemporaryDirectory(prefix="recipe-", dir=folder("OUTPUT").parent)


@contextlib.contextmanager
def _draft(name: str) -> Iterator[Path]:
    with scratch() as parent:
        yield Path(parent, name)
        target, beside = folder("OUTPUT") / name, folder("OUTPUT") / f"{name}.tmp"
        shutil.move(Path(parent, name), beside)  # a copy in a container, where the output is a mount
        shutil.rmtree(target, ignore_errors=True)
        beside.replace(target)
