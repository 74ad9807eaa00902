"""The built-in jobs' settings. `dayfly.trainer.recipes.settings` mirrors them for the machine."""

# ruff: noqa: RUF012 (pydantic copies defaults)

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field, field_validator, model_validator

from dayfly.spec.rewards import Rewards
from dayfly.spec.section import Section, Word, lower
from dayfly.spec.text import folded
from dayfly.spec.units import Gigabytes

T = TypeVar("T")
# Left out of a record when unset, so that the agent of an open run from an earlier release still reads it.
IfSet = Annotated[T, Field(exclude_if=lambda value: not value)]


class Recipe(Section):
    """The settings that all recipes share."""

    kind: str
    """`sft`, `dpo` or `grpo`."""
    model: Word
    """A Hugging Face model name, or a folder."""
    revision: IfSet[Word | None] = None
    """A branch, tag or commit of a Hugging Face model. The model card names the commit that was trained."""
    dataset: Word
    """A file or folder, in the workdir or under `$DAYFLY_INPUT_DIR`, or a Hugging Face dataset name."""
    dataset_config: Word | None = None
    """Which subset of a Hugging Face dataset to use."""
    dataset_split: Word = "train"
    """Which split to train on."""
    dataset_columns: dict[Word, Word | list[Word]] = {}
    """Your column for `prompt`, `completion`, `context`, `system`, `messages`, `text` or `images`.

    Also `reasoning`, `tools`, `tool_calls`, `history`, `choices`, `answer_index`, `label` and `weight`.
    `ignore` lists columns, and keys of turns like `turns.mask`, to train without.
    """
    epochs: IfSet[float | None] = Field(default=None, gt=0, le=10**6, allow_inf_nan=False)
    """How many times to go through the training rows."""
    max_steps: int | None = Field(default=None, ge=1)
    """How many optimizer steps to make. With `epochs`, the lower limit counts. With neither, 100."""
    max_rows: int | None = Field(default=None, ge=2)
    """Use only this many rows, from the start of the dataset."""
    batch_size: int = Field(default=4, ge=1)
    """Rows in one optimizer step, over all GPUs and nodes."""
    micro_batch_size: int = Field(default=8, ge=1)
    """The most rows that a GPU takes in one pass. It takes fewer if they do not fit, with the same result."""
    learning_rate: float = Field(default=2e-4, gt=0, allow_inf_nan=False)
    """The peak rate of AdamW, or 2e-5 by default with `tuning: full`.

    It warms up over a tenth of the steps and then falls linearly. There is no weight decay, and gradients
    are clipped to norm 1.
    """
    max_length: int = Field(default=1024, ge=8)
    """Rows are cut to this many tokens, or to the model's context if that is shorter."""
    tuning: Literal["lora", "qlora", "full"] = "lora"
    """`lora` trains an adapter, `qlora` does so on a model held in 4 bits, and `full` trains every weight."""
    lora_rank: int = Field(default=8, ge=1)
    """The rank of the adapter, which covers every linear layer except the head."""
    lora_alpha: int = Field(default=16, ge=1)
    """The adapter is scaled by this over its rank."""
    merge: IfSet[bool] = False
    """Also write `model/`: the base model with the adapter merged into it."""
    gradient_checkpointing: bool | None = None
    """Compute each layer twice, to hold far fewer activations in memory. Default: if memory is short."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """`auto` is `bf16` on a GPU that has it, and otherwise `fp32`. Trained weights stay in fp32."""
    parallel: Literal["ddp", "fsdp"] = "ddp"
    """`ddp` gives each GPU the whole model, and `fsdp` divides it among them."""
    vram: Gigabytes | None = Field(default=None, gt=0)
    """The memory needed on each GPU, like `20GB`, instead of dayfly's estimate."""
    eval_dataset: IfSet[Word | None] = None
    """Rows to evaluate on, named like `dataset`. All of `dataset` is then trained on."""
    eval_fraction: float = Field(default=0.1, gt=0, le=0.5)
    """The share of rows that is held out without an `eval_dataset`, up to 1,000 rows."""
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

    @model_validator(mode="after")
    def _only_an_adapter_is_merged(self) -> Self:
        if self.merge and self.tuning == "full":
            raise ValueError(
                "`tuning: full` writes a whole model, so there is nothing to merge. Remove `merge`."
            )
        return self

    @model_validator(mode="after")
    def _quantized_weights_are_not_sharded(self) -> Self:
        if self.tuning == "qlora" and self.parallel == "fsdp":
            raise ValueError(
                "`tuning: qlora` holds a whole model on each GPU. Remove `parallel`, or use `tuning: lora`."
            )
        return self


class Sft(Recipe):
    """Supervised fine-tuning."""

    kind: Literal["sft"]

    @model_validator(mode="before")
    @classmethod
    def _gentler_rate_for_all_weights(cls, value: Any) -> Any:
        return _with_full_rate(value, 2e-5)


class Dpo(Recipe):
    """Direct preference optimization, on rows with a chosen and a rejected answer."""

    kind: Literal["dpo"]
    dataset_columns: dict[Word, Word | list[Word]] = {}
    """Your column for `prompt`, `chosen`, `rejected`, `context`, `system`, `messages` or `images`.

    `ignore` lists columns, and keys of turns like `turns.mask`, to train without.
    """
    learning_rate: float = Field(default=1e-5, gt=0, allow_inf_nan=False)
    """The peak rate of AdamW, or 1e-6 by default with `tuning: full`."""
    beta: float = Field(default=0.1, gt=0, allow_inf_nan=False)
    """The higher it is, the closer the model stays to the base model."""

    @model_validator(mode="before")
    @classmethod
    def _gentler_rate_for_all_weights(cls, value: Any) -> Any:
        return _with_full_rate(value, 1e-6)


def _with_full_rate(value: Any, rate: float) -> Any:
    given = {folded(key): item for key, item in value.items()} if isinstance(value, dict) else {}
    if lower(given.get("tuning")) != "full" or given.get("learning_rate") is not None:
        return value
    rest = {key: item for key, item in value.items() if folded(key) != "learning_rate"}
    return rest | {"learning_rate": rate}


class Grpo(Recipe):
    """Group-relative policy optimization of a LoRA adapter."""

    kind: Literal["grpo"]
    tuning: Literal["lora", "qlora"] = Field(default="lora", exclude_if=lambda tuning: tuning == "lora")
    """`qlora` holds the model in 4 bits."""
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
    kind: Literal["sft", "dpo", "grpo"]


def model_of(value: Any) -> type[Recipe]:
    given = {folded(key): item for key, item in value.items()} if isinstance(value, dict) else {}
    kind = given.get("kind") or ("grpo" if "rewards" in given else "sft")
    models: dict[str, type[Recipe]] = {"sft": Sft, "dpo": Dpo, "grpo": Grpo}
    return models[_Kind.model_validate({"kind": folded(kind)}).kind]


def of_its_kind(value: Any) -> Any:
    """Validates a recipe with the model for its `kind`. A union would report the errors of every kind."""
    return value if value is None or isinstance(value, Recipe) else model_of(value).model_validate(value)
