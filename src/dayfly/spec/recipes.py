"""The built-in jobs' settings. `dayfly.trainer.recipes.settings` mirrors them for the machine."""

# ruff: noqa: RUF012 (pydantic copies defaults)

from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator, model_validator

from dayfly.spec.rewards import Rewards
from dayfly.spec.section import Section, Word, lower
from dayfly.spec.text import folded
from dayfly.spec.units import Gigabytes


class Recipe(Section):
    """The settings that all recipes share."""

    model: Word
    """A Hugging Face model name, or a folder."""
    dataset: Word
    """A file or folder, in the workdir or under `$DAYFLY_INPUT_DIR`, or a Hugging Face dataset name."""
    dataset_config: Word | None = None
    """Which subset of a Hugging Face dataset to use."""
    dataset_split: Word = "train"
    """Which split to train on."""
    dataset_columns: dict[Word, Word] = {}
    """Your column for `prompt`, `completion`, `context`, `system`, `messages` or `text`."""
    max_steps: int = Field(default=100, ge=1)
    """How many optimizer steps to make."""
    max_rows: int | None = Field(default=None, ge=2)
    """Use only this many rows, from the start of the dataset."""
    batch_size: int = Field(default=4, ge=1)
    """Rows in one optimizer step, over all GPUs and nodes."""
    micro_batch_size: int = Field(default=8, ge=1)
    """The most rows that a GPU takes in one pass. Gradients are accumulated over passes."""
    learning_rate: float = Field(default=2e-4, gt=0, allow_inf_nan=False)
    """The peak rate of AdamW, or 2e-5 by default with `tuning: full`.

    It warms up over a tenth of the steps and then falls linearly. There is no weight decay, and gradients
    are clipped to norm 1.
    """
    max_length: int = Field(default=1024, ge=8)
    """Rows are cut to this many tokens, or to the model's context if that is shorter."""
    lora_rank: int = Field(default=8, ge=1)
    """The rank of the adapter, which covers every linear layer except the head."""
    lora_alpha: int = Field(default=16, ge=1)
    """The adapter is scaled by this over its rank."""
    gradient_checkpointing: bool = False
    """Compute each layer twice, to hold far fewer activations in memory."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """`auto` is `bf16` on a GPU that has it, and otherwise `fp32`. Trained weights stay in fp32."""
    parallel: Literal["ddp", "fsdp"] = "ddp"
    """`ddp` gives each GPU the whole model, and `fsdp` divides it among them."""
    vram: Gigabytes | None = Field(default=None, gt=0)
    """The memory needed on each GPU, like `20GB`, instead of dayfly's estimate."""
    eval_fraction: float = Field(default=0.1, gt=0, le=0.5)
    """The share of rows that is held out, up to 1,000 rows."""
    eval_steps: int | None = Field(default=None, ge=1)
    """Also evaluate every this many steps, and not only before and after training."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Chooses the held-out rows and the order of the rest."""
    checkpoint_seconds: int = Field(default=300, ge=1)
    """How often to write a checkpoint, or less often if saving would take a tenth of the time.

    One is also written on SIGTERM and at the end.
    """

    @model_validator(mode="before")
    @classmethod
    def _accumulation_is_derived(cls, value: Any) -> Any:
        for key in value if isinstance(value, dict) else ():
            if folded(key).startswith(("gradient_accum", "grad_accum", "per_device_")):
                raise ValueError(
                    f"`{key}` is not a setting. Give the rows of a whole step as `batch_size`, "
                    "and those that a GPU takes at once as `micro_batch_size`."
                )
        return value


class Sft(Recipe):
    """Supervised fine-tuning."""

    kind: Literal["sft"]
    tuning: Literal["lora", "full"] = "lora"
    """`lora` trains an adapter, and `full` trains every weight."""

    @model_validator(mode="before")
    @classmethod
    def _gentler_rate_for_all_weights(cls, value: Any) -> Any:
        given = {folded(key): item for key, item in value.items()} if isinstance(value, dict) else {}
        if lower(given.get("tuning")) != "full" or given.get("learning_rate") is not None:
            return value
        rest = {key: item for key, item in value.items() if folded(key) != "learning_rate"}
        return rest | {"learning_rate": 2e-5}


class Grpo(Recipe):
    """Group-relative policy optimization of a LoRA adapter."""

    kind: Literal["grpo"]
    rewards: Rewards
    """One reward or a list, whose weighted sum scores an answer. TRL's `reward_funcs`."""
    batch_size: int = Field(default=4, ge=1)
    """Prompts in one optimizer step, over all GPUs and nodes."""
    max_length: int = Field(default=1024, ge=8)
    """A prompt with more tokens is left out."""
    learning_rate: float = Field(default=2e-5, gt=0, allow_inf_nan=False)
    """The peak rate of AdamW."""
    group_size: int = Field(default=8, ge=2, le=1024)
    """Answers to each prompt, which are compared with each other. TRL's `num_generations`."""
    max_new_tokens: int = Field(default=256, ge=1, le=2**17)
    """An answer is cut here, and still scored. TRL's `max_completion_length`."""
    temperature: float = Field(default=1, ge=0.01, allow_inf_nan=False)
    """For sampling. The model's own `top_p`, `top_k` and penalties are not used."""
    eval_temperature: float = Field(default=0, ge=0, allow_inf_nan=False)
    """For held-out prompts. 0 takes the most likely token."""
    updates_per_batch: int = Field(default=1, ge=1)
    """Steps on each batch of answers, which all count towards `max_steps`. TRL's `num_iterations`."""
    clip: float = Field(default=0.2, gt=0, lt=1)
    """How far a token's probability may move in those steps and still count. TRL's `epsilon`."""
    clip_high: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """The upper bound, if it differs from `clip`. TRL's `epsilon_high`."""
    kl_weight: float = Field(default=0, ge=0, allow_inf_nan=False)
    """The weight of the KL divergence from the base model. TRL's `beta`."""

    @model_validator(mode="before")
    @classmethod
    def _not_by_trls_names(cls, value: Any) -> Any:
        for key in value if isinstance(value, dict) else ():
            if ours := _TRL_NAMES.get(folded(key)):
                raise ValueError(f"`{key}` is TRL's name. Here it is `{ours}`.")
        return value

    @field_validator("parallel")
    @classmethod
    def _whole_on_each_gpu(cls, parallel: str) -> str:
        if parallel == "fsdp":
            raise ValueError("`grpo` samples from a whole model on each GPU. Remove `parallel`.")
        return parallel


_TRL_NAMES = {
    "reward_funcs": "rewards",
    "num_generations": "group_size",
    "max_completion_length": "max_new_tokens",
    "num_iterations": "updates_per_batch",
    "epsilon": "clip",
    "epsilon_high": "clip_high",
    "beta": "kl_weight",
}


class _Kind(BaseModel, defer_build=True):
    kind: Literal["sft", "grpo"]


def model_of(value: Any) -> type[Sft | Grpo]:
    given = {folded(key): item for key, item in value.items()} if isinstance(value, dict) else {}
    kind = given.get("kind") or ("grpo" if "rewards" in given else "sft")
    return Grpo if _Kind.model_validate({"kind": folded(kind)}).kind == "grpo" else Sft


def of_its_kind(value: Any) -> Any:
    """Validates a recipe with the model for its `kind`. A union would report the errors of every kind."""
    return value if value is None or isinstance(value, Recipe) else model_of(value).model_validate(value)
