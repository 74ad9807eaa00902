"""Writes a recipe's outputs. Each file or folder appears whole or not at all."""

import contextlib
import json
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers
from transformers.utils.hub import cached_file

from dayfly.errors import DayflyError
from dayfly.report.pages.curve import svg
from dayfly.trainer.recipes import loading, merge, model_card
from dayfly.trainer.recipes.checkpoints import whole
from dayfly.trainer.recipes.model import Model
from dayfly.trainer.recipes.model_source import Source
from dayfly.trainer.recipes.settings import folder, scratch

_SHARD_SIZE = "5GB"  # a computer cannot map a file that is larger than its memory
_GENERATION = "generation_config.json"
_PROCESSOR_FILES = (
    *("processor_config.json", "chat_template.json"),
    *("preprocessor_config.json", "video_preprocessor_config.json"),
)


def weights(model: Model, facts: Mapping[str, object], metrics: Mapping[str, float]) -> None:
    """adapter.zip, or model/ after full tuning. Every process must call this."""
    is_lora, world = model.settings.has_adapter, model.world
    state = {
        name: whole(weight if is_lora else weight.detach().to(model.dtype), world)
        for name, weight in (model.weights if is_lora else dict(model.net.named_parameters())).items()
    }
    if not world.leads:
        return
    card = _card(model, facts, metrics, is_adapter=is_lora)
    if is_lora:
        _write_adapter(model, state, card)
    else:
        known = dict(model.net.named_parameters(remove_duplicate=False))  # a tied weight is written once
        rest = {name: one.cpu() for name, one in model.net.state_dict().items() if name not in known}
        _write_model(model.net, rest | state, model.dtype, model.source, card)


def merged(model: Model, facts: Mapping[str, object], metrics: Mapping[str, float]) -> None:
    """model/, from adapter.zip and the base's own files. Only the leader calls this."""
    source = model.source
    print("merging the adapter into the base model")
    dtype = model.dtype if model.dtype == torch.float32 else source.config.dtype or model.dtype
    try:
        with scratch() as room:
            shutil.unpack_archive(folder("OUTPUT") / "adapter.zip", room)
            net = merge.merged(source, Path(room), dtype)
            _write_model(net, None, dtype, source, _card(model, facts, metrics, is_adapter=False))
    except (OSError, MemoryError, safetensors.SafetensorError) as error:
        hint = "Resume the run with a larger `disk`, or merge it with peft's `merge_and_unload`."
        raise DayflyError(f"adapter.zip is written, but merging it failed: {error}", hint) from None


def _card(model: Model, facts: Mapping[str, object], metrics: Mapping[str, float], is_adapter: bool) -> str:
    loader = loading.auto_class(model.net.config, model.source.with_vision)
    base = model_card.Base(model.source.commit, loader.__name__)
    return model_card.text(model.settings, base, facts, metrics, is_adapter)


def _write_adapter(model: Model, state: dict[str, torch.Tensor], card: str) -> None:
    with _draft("adapter.zip") as draft:
        model.net.active_peft_config.revision = model.source.commit
        # "auto" would ask the hub whether the vocabulary changed.
        model.net.save_pretrained(draft.parent, state_dict=state, save_embedding_layers=False)
        model.net.get_base_model().generation_config.to_json_file(draft.parent / _GENERATION)
        with zipfile.ZipFile(draft, "w") as archive:
            archive.writestr("README.md", card)
            for name in ("adapter_config.json", "adapter_model.safetensors", _GENERATION):
                archive.write(draft.parent / name, name)
    # A run that this one continues may have merged its own adapter.
    if (older := folder("OUTPUT") / "model" / "README.md").exists() and model_card.base_in(
        older.read_text("utf-8")
    ):
        shutil.rmtree(older.parent)


def _write_model(
    net: Any, state: dict[str, torch.Tensor] | None, dtype: torch.dtype, source: Source, card: str
) -> None:
    with _draft("model") as draft:
        # transformers refuses to save some configs that it loads, like one with an unused temperature.
        generation, net.generation_config = net.generation_config, transformers.GenerationConfig()
        net.save_pretrained(draft, state_dict=state, max_shard_size=_SHARD_SIZE)
        net.generation_config = generation
        generation.to_json_file(draft / _GENERATION)
        net.config.dtype = dtype  # as written, not as trained
        net.config.save_pretrained(draft)
        source.tokenizer.save_pretrained(draft)
        # Copied, since loading a processor can take packages that training on text does not.
        for name in _PROCESSOR_FILES if net.config.get_text_config() is not net.config else ():
            with contextlib.suppress(OSError):  # no model has all of them
                if found := cached_file(source.name, name, revision=source.commit):
                    (draft / name).write_bytes(Path(found).read_bytes())
        (draft / "README.md").write_text(card, encoding="utf-8")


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


@contextlib.contextmanager
def _draft(name: str) -> Iterator[Path]:
    with scratch() as parent:
        yield Path(parent, name)
        target, beside = folder("OUTPUT") / name, folder("OUTPUT") / f"{name}.tmp"
        shutil.move(Path(parent, name), beside)  # a copy in a container, where the output is a mount
        shutil.rmtree(target, ignore_errors=True)
        beside.replace(target)
