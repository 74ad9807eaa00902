"""A model's small files. They come first, so that bad rows are found before the weights are downloaded."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers
from transformers.utils.hub import cached_file

from dayfly.data.tokens import Encoder, longest_row
from dayfly.errors import DayflyError
from dayfly.trainer.recipes.settings import Settings


@dataclass(frozen=True)
class Source:
    name: str  # on the hub, or a folder
    commit: str | None  # None for a folder
    config: Any
    tokenizer: Any
    encoder: Encoder
    max_length: int  # of a row, in tokens
    with_vision: bool = False  # it is loaded with the part that reads images

    @classmethod
    def of(cls, settings: Settings) -> "Source":
        """The launcher has refused what it could, but cannot see a model that `setup` or an image brings."""
        transformers.logging.disable_progress_bar()
        name, commit = os.path.expandvars(settings.model), commit_of(settings)
        with explained(name):
            config = transformers.AutoConfig.from_pretrained(name, revision=commit, trust_remote_code=False)
            if any(getattr(part, "quantization_config", None) for part in (config, config.get_text_config())):
                raise DayflyError(f"{name} is quantized", "Give the model that it was made from.")
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                name, revision=commit, trust_remote_code=False
            )
        max_length = longest_row(config, settings.max_length)
        return cls(name, commit, config, tokenizer, Encoder(name, commit, tokenizer, max_length), max_length)


def commit_of(settings: Settings) -> str | None:
    """The commit that `revision` means now: by the hub, or by its cache if the hub cannot be asked."""
    name = os.path.expandvars(settings.model)
    if Path(name).is_dir():
        if settings.revision:
            raise DayflyError(f"{name} is a folder, which has no revisions", "Remove `recipe.revision`.")
        return None
    with explained(name):
        if not (config := cached_file(name, "config.json", revision=settings.revision)):
            raise OSError("it has no config.json")
    return Path(config).parent.name  # the cache has a folder for each commit


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError) as error:
        hint = "Give a causal language model's name or folder. A gated one needs `secrets: [HF_TOKEN]`."
        raise DayflyError(f"cannot load {name}: {str(error).strip().splitlines()[0]}", hint) from None
