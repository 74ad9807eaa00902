"""What to tell a user who typed a key that a spec or a policy does not have."""

import typing
from typing import Any

from pydantic import BaseModel

from dayfly.errors import suggest
from dayfly.spec import recipes
from dayfly.spec.model import JobSpec, Limits, Location
from dayfly.spec.rewards import Reward
from dayfly.spec.text import KeyPath, folded
from dayfly.typos import nearest

_OF_OTHER_TOOLS = ("resources", "file_mounts", "num_nodes", "type", "commands")
# What other tools call the same thing.
_OTHER_NAMES = {
    "attempts": "max_attempts",
    "batch_size": "train_batch_size global_batch_size",
    "budget": "max_budget max_cost",
    "dataset": "dataset_name dataset_path train_dataset",
    "disk": "disk_size disk_gb",
    "duration": "max_duration timeout time_limit",
    "env": "environment env_vars",
    "gpu": "gpu_type accelerator accelerators",
    "host_image": "image ami",
    "image": "docker_image container_image",
    "instance_type": "machine_type",
    "learning_rate": "lr",
    "lora_rank": "lora_r rank",
    "max_length": "max_seq_length max_seq_len sequence_len",
    "model": "model_name model_id base_model model_name_or_path",
    "name": "job_name",
    "price": "max_price max_hourly_cost",
    "project": "project_id",
    "provider": "cloud",
    "python": "python_version",
    "require_tags": "required_tags",
    "run": "command cmd",
    "subnet": "subnet_id",
    "tags": "labels",
    "workdir": "working_dir",
}


def key_hint(root: type[BaseModel], path: KeyPath, data: Any) -> str:
    *parents, typed = path
    model, key = _model_at(root, parents, data), folded(typed)
    if model is JobSpec and key in _OF_OTHER_TOOLS:
        return "If this is a SkyPilot or dstack task, `dayfly import` makes a job of it."
    if meant := _meant(str(typed), model):
        return f"Did you mean `{meant}`?"
    for name, section in _sections(model):
        if key in section.model_fields:
            return f"It belongs under `{name}`."
        if name in ("limits", "recipe") and (meant := _meant(str(typed), section)):
            return f"Did you mean `{meant}`, under `{name}`?"
    choices = suggest(str(typed), model.model_fields)
    if model is not root and key in root.model_fields:
        return f"`{key}` is a top-level key. {choices}"
    return choices


def _meant(typed: str, model: type[BaseModel]) -> str | None:
    fields, key = model.model_fields, folded(typed)
    same = (name for name in fields if key in _OTHER_NAMES.get(name, "").split() or name == f"max_{key}")
    return next(same, None) or nearest(typed, fields)


def _model_at(model: type[BaseModel], parents: list[str | int], data: Any) -> type[BaseModel]:
    for parent in parents:
        if folded(parent) == "recipe":
            model = recipes.model_of(next(data[typed] for typed in data if folded(typed) == "recipe"))
        elif folded(parent) == "rewards":
            model = Reward
        elif field := model.model_fields.get(folded(parent)):
            model = _section_in(field.annotation) or model
    return model


def _sections(model: type[BaseModel]) -> list[tuple[str, type[BaseModel]]]:
    """The likeliest come first: a stray `duration` is a limit, not an estimate."""
    found: list[tuple[str, type[BaseModel]]] = []
    if model is JobSpec:
        found += [("limits", Limits), *(("recipe", kind) for kind in recipes.Recipe.__subclasses__())]
    for name, field in model.model_fields.items():
        if (section := _section_in(field.annotation)) and section is not Location:
            found.append((name, section))
    return found


def _section_in(annotation: object) -> type[BaseModel] | None:
    for candidate in (annotation, *typing.get_args(annotation)):
        if isinstance(candidate, type) and issubclass(candidate, BaseModel):
            return candidate
    return None
