"""Whether a recipe can train a model, judged by its config.json and the names of its files. Pure."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from dayfly.errors import UsageError
from dayfly.plan import vision_types
from dayfly.spec.recipes import Grpo, Recipe
from dayfly.stacks.prepare.recipe import model_types

_WEIGHTS = re.compile(r"(?:model|pytorch_model)[^/]*\.(?:safetensors|bin)")
_SHARD = re.compile(r"(.*)-(\d+)-of-(\d{1,5})(\.\w+)")
_HEADLESS = re.compile(r"\w+((?<!LMHead)Model|Classification|QuestionAnswering)")
_TOKENIZER = re.compile(r"tokenizer\.json|vocab\.[^/]*")
# ModelOpt, and early GPTQ and AWQ, may leave no word in config.json.
_QUANTIZED = ("hf_quant_config.json", "quantize_config.json", "quant_config.json")
_PROCESSOR = ("preprocessor_config.json", "processor_config.json")
_GENERATES = re.compile(r"CausalLM|LMHeadModel|ConditionalGeneration|ImageTextToText")
_UPGRADE_FLAG = r"\s(?:-[a-z]*U[a-z]*|--upgrade)\b"
_UPGRADES = re.compile(
    rf"(?m)^[^#\n]*(?:{_UPGRADE_FLAG}[^#\n]*\s[\"']?transformers(?![\w-])"
    rf"|(?<![\w-])transformers(?:\[\S*\])?(?: *[<>=~@]|\.git|[^#\n]*{_UPGRADE_FLAG})"
    r"|/transformers(?![\w-]))"
)
_SAVED = "Give a model that `save_pretrained` wrote, with its tokenizer."
_CAUSAL = "Recipes tune causal language models, such as Llama, Qwen or Gemma."


class _Incomplete(UsageError):
    """A file is missing."""


@dataclass(frozen=True)
class ModelSource:
    """What the launcher could see of a model."""

    config: object = None
    files: Mapping[str, int] | None = None  # with their sizes
    made_from: str | None = None  # as its card on the hub says
    may_grow: bool = False  # `setup` can add files to its folder
    read: Callable[[str], bytes | None] | None = None  # one of its small files, if it is in a store

    @property
    def weights(self) -> dict[str, int]:
        """The files that transformers would read them from."""
        sizes = {name: size for name, size in (self.files or {}).items() if _WEIGHTS.fullmatch(name)}
        return {name: size for name, size in sizes.items() if name.endswith(".safetensors")} or sizes


def check(source: ModelSource, recipe: Recipe, setup: str | None, has_images: bool = False) -> list[str]:
    """Raises UsageError with the reason and what to use instead. Returns notes."""
    name, config = f"`{recipe.model}`", source.config if isinstance(source.config, dict) else None
    original = "the model that it was made from" + (f", `{source.made_from}`" if source.made_from else "")
    if config is not None:
        _check_config(name, config, original)
    notes = [] if config is None else _check_type(name, config, recipe, setup or "")
    if has_images and config is not None:
        vision_types.check(name, config)
    if source.files is not None:
        try:
            _check_weights(name, source.files, config or {}, original)
            _check_tokenizer(name, source.files, setup or "")
            if has_images and source.files.keys().isdisjoint(_PROCESSOR):
                raise _Incomplete(f"{name} has no {_PROCESSOR[0]}", "Save the model's processor beside it.")
        except _Incomplete as error:
            if not source.may_grow:
                raise
            notes.append(f"{error.what}, so `setup` must complete it")
    return notes


def _check_config(name: str, config: dict[str, Any], original: str) -> None:
    parts = [part for part in (config, config.get("text_config")) if isinstance(part, dict)]
    for part in parts:
        for key in ("quantization_config", "compression_config", "quantization"):  # the last is MLX's
            if found := part.get(key):
                method = found.get("quant_method") if isinstance(found, dict) else None
                what = f"{name} is quantized" + (f" ({_word(method)})" if method else "")
                raise UsageError(what, f"Recipes train weights in bf16 or fp32. Give {original}.")
        if part.get("use_bidirectional_attention") in (True, "all") or part.get("is_causal") is False:
            raise UsageError(f"{name} is an encoder, whose tokens see those after them", _CAUSAL)
    if config.get("is_encoder_decoder"):
        raise UsageError(f"{name} is an encoder-decoder model", _CAUSAL)
    classes = config.get("architectures")
    saved_as = str(classes[0]) if isinstance(classes, list) and classes else ""
    is_untied = {part.get("tie_word_embeddings") is False for part in parts if "tie_word_embeddings" in part}
    if (
        _HEADLESS.fullmatch(saved_as)
        and is_untied == {True}
        and str(config.get("model_type")) in model_types.ALL
    ):
        what = f"{name} is a {_word(saved_as)}, which has no weights for predicting the next token"
        raise UsageError(what, f"Give {original}.")
    is_known = str(config.get("model_type")) in model_types.ALL or config.get("auto_map")
    if saved_as and not is_known and not _GENERATES.search(saved_as):  # no newer transformers would help
        raise UsageError(f"{name} has the type {_word(saved_as)}, which does not generate text", _CAUSAL)


def _check_type(name: str, config: dict[str, Any], recipe: Recipe, setup: str) -> list[str]:
    if not isinstance(kind := config.get("model_type"), str) or not kind:
        raise UsageError(f"the config.json of {name} has no `model_type`", _SAVED)
    text = inner if isinstance(inner := config.get("text_config"), dict) else {}
    is_foreign = (text.get("auto_map") and str(text.get("model_type")) not in model_types.ALL) or (
        "llava" in kind and not text  # as its authors' own code saved it
    )
    if kind in model_types.ALL and not is_foreign:
        problem = _unsupported_setting(kind, recipe) or _unsupported_setting(
            str(text.get("model_type")), recipe
        )
    elif is_foreign or config.get("auto_map"):
        what = f"{name} needs code of its own, which recipes never run"
        problem = UsageError(what, "Give a version that transformers itself loads, or use `run`.")
    else:
        what = f"recipes cannot train `{_word(kind)}` models with transformers {model_types.TRANSFORMERS}"
        upgrade = "For a newer type, get a newer transformers in `setup` with `pip install -U transformers`."
        problem = UsageError(what, f"{_CAUSAL} {upgrade}")
    # An `image` makes no difference, since the pinned version is installed into it.
    if problem and not _UPGRADES.search(setup.replace("\\\n", " ")):
        raise problem
    return [f"{problem.what}, so the transformers of `setup` must make it work"] if problem else []


def _unsupported_setting(kind: str, recipe: Recipe) -> UsageError | None:
    is_full = recipe.tuning == "full"
    for is_used, lacking, what, hint in (
        (isinstance(recipe, Grpo), model_types.NO_GRPO, "with `grpo`", "Use `sft`, or another model."),
        (not is_full, model_types.NO_LORA, "with LoRA", "Set `recipe.tuning: full`."),
        (recipe.tuning == "qlora", model_types.NO_QLORA, "with `tuning: qlora`", "Remove `recipe.tuning`."),
        (is_full, model_types.NO_FULL, "with `tuning: full`", "Remove `recipe.tuning`, to use LoRA."),
        (
            bool(recipe.gradient_checkpointing),
            model_types.NO_CHECKPOINTING,
            "with `gradient_checkpointing`",
            "",
        ),
        (recipe.parallel == "fsdp", model_types.NO_FSDP, "with `parallel: fsdp`", ""),
    ):
        if is_used and kind in lacking:
            return UsageError(f"`{kind}` models cannot be trained {what}", hint or "Remove that setting.")
    return None


def _check_weights(name: str, files: Mapping[str, int], config: dict[str, Any], original: str) -> None:
    if "adapter_config.json" in files:
        raise UsageError(f"{name} is an adapter", f"Give {original}, or merge the two and give the result.")
    if any(one in files for one in _QUANTIZED):
        raise UsageError(f"{name} is quantized", f"Recipes train weights in bf16 or fp32. Give {original}.")
    whole = ("model.safetensors", "pytorch_model.bin")
    known = (
        config.get("transformers_weights"),
        *(end for one in whole for end in (one, f"{one}.index.json")),
    )
    first = next((one for one in known if isinstance(one, str) and one in files), None)
    if not first and any(one.lower().endswith(".gguf") for one in files):
        raise UsageError(f"{name} has its weights only as GGUF", f"Give {original}.")
    if "config.json" not in files:
        raise _Incomplete(f"{name} has no config.json", _SAVED)
    if not first:
        raise _Incomplete(f"{name} has no weights that transformers reads, such as model.safetensors", _SAVED)
    if first.endswith(".index.json"):
        suffix = first.removesuffix(".index.json").rpartition(".")[2]
        stored = [one for one in files if one.endswith(f".{suffix}")]
        shards = [found for one in stored if (found := _SHARD.fullmatch(one))]
        counts = {(one[1], int(one[3])) for one in shards}
        is_whole = any(sum((one[1], int(one[3])) == key for one in shards) >= key[1] for key in counts)
        if not stored or (shards and not is_whole):
            raise _Incomplete(f"{name} lacks some of the files that {first} lists", "Get a whole copy of it.")


def _check_tokenizer(name: str, files: Mapping[str, int], setup: str) -> None:
    if any(map(_TOKENIZER.fullmatch, files)):
        return
    if not any(one.endswith((".model", ".tiktoken", "tekken.json")) for one in files):
        raise _Incomplete(f"{name} has no tokenizer", _SAVED)
    if not any(_names(setup, one) for one in ("sentencepiece", "tiktoken", "mistral.common")):
        hint = "Install what reads its tokenizer, like `setup: pip install sentencepiece protobuf tiktoken`."
        raise UsageError(f"{name} has no tokenizer.json", hint)


def _names(setup: str, package: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){package}(?!\w)", setup))


def _word(value: object) -> str:
    """Someone else wrote the config."""
    return re.sub(r"[^\w.-]", "?", str(value))[:60]
