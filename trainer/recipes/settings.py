"""The machine's copy of `dayfly.spec.recipes`, without pydantic. The launcher has checked the values."""

import os
import tempfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings that all recipes share."""

    kind: str
    model: str
    dataset: str
    dataset_config: str | None
    dataset_split: str
    dataset_columns: dict[str, str | list[str]]
    max_steps: int | None
    max_rows: int | None
    batch_size: int
    micro_batch_size: int
    learning_rate: float
    max_length: int
    lora_rank: int
    lora_alpha: int
    gradient_checkpointing: bool | None
    precision: str
    parallel: str
    eval_fraction: float
    eval_steps: int | None
    seed: int
    checkpoint_seconds: int
    tuning: str = "lora"
    revision: str | None = None
    epochs: float | None = None
    merge: bool = False
    eval_dataset: str | None = None

    @property
    def has_adapter(self) -> bool:
        return self.tuning != "full"

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        """Reads the settings, and ignores the keys that only the launcher uses."""
        return cls(**{field.name: given[field.name] for field in fields(cls) if field.name in given})


@dataclass(frozen=True, kw_only=True)
class DpoSettings(Settings):
    beta: float


@dataclass(frozen=True, kw_only=True)
class GrpoSettings(Settings):
    rewards: list[dict[str, Any]]
    group_size: int
    max_new_tokens: int
    temperature: float
    eval_temperature: float
    updates_per_batch: int
    clip: float
    clip_high: float | None
    kl_weight: float


def folder(name: str) -> Path:
    """The job's `OUTPUT` or `CHECKPOINT` folder."""
    return Path(os.environ[f"DAYFLY_{name}_DIR"])


def scratch() -> "tempfile.TemporaryDirectory[str]":
    """A temporary folder on the volume, since /tmp may be small or held in memory."""
    return tempfile.TemporaryDirectory(prefix="recipe-", dir=folder("OUTPUT").parent)
