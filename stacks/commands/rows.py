"""A recipe's first rows, tokenized on this computer as the machine will do it."""

import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from dayfly.data.dataset import Dataset
from dayfly.data.image_folders import ImageFolders
from dayfly.errors import UsageError, install_hint
from dayfly.spec.load import Job
from dayfly.spec.recipes import Recipe
from dayfly.stacks.prepare.recipe.files import Place, check_columns, place_of, present
from dayfly.stacks.prepare.recipe.hub import Hub

if TYPE_CHECKING:
    from dayfly.data.tokens import Encoder, Example


@dataclass(frozen=True)
class ShownRow:
    where: str
    parts: tuple[tuple[str, bool], ...]  # of its text, each with whether it is learnt
    remarks: tuple[str, ...] = ()

    @property
    def document(self) -> dict[str, object]:
        learnt = [text for text, is_learnt in self.parts if is_learnt]
        return {"text": "".join(text for text, _ in self.parts), "learnt": learnt}


def first_rows(job: Job, count: int, note: Callable[[str], None]) -> list[ShownRow]:
    if not (recipe := job.spec.recipe):
        raise UsageError("the job has no `recipe`", "Only a recipe has rows to show.", job.document.name)
    check_columns(job, recipe)
    path = _place(job, "dataset").path
    if token := Hub(job.spec).token:  # which may be from an env file, where the hub's client does not look
        os.environ["HF_TOKEN"] = token
    encoder = _encoder(job, recipe)
    most = min(count, recipe.max_rows or count)
    check = partial(encoder.check, kind=recipe.kind)
    dataset = replace(Dataset.of(recipe), path=path, max_rows=most, note=note, check=check)
    if path:
        dataset = replace(dataset, image_folders=ImageFolders.of_job(job.spec))
    shown = list(_shown(encoder, dataset, recipe.kind, note))
    for one in encoder.writer.notes:
        note(one)
    return shown


def _shown(
    encoder: "Encoder", dataset: Dataset, kind: str, note: Callable[[str], None]
) -> Iterator[ShownRow]:
    from dayfly.data.tokens import why_left_out

    most = encoder.max_length
    for row in dataset.read_for(kind):
        if kind == "grpo":
            yield ShownRow(row.where, ((_decoded(encoder, encoder.prompt(row)), False),))
            continue
        examples = [example for _, example in encoder.examples([row])]
        for number, example in enumerate(examples):
            remarks = [f"part {number + 1} of {len(examples)}"] if len(examples) > 1 else []
            if row.rejected:
                remarks = ["rejected" if number else "chosen"]
            if why := why_left_out([one.cut(most) for one in (examples if row.rejected else [example])]):
                which = ", ".join([row.where, *remarks])
                note(f"{which} is left out, since its first {most:,} tokens hold {why}")
                continue
            cut = f"cut from {example.length:,} tokens to {most:,}"
            remarks.append(cut if example.length > most else f"{example.length:,} tokens")
            if example.images:
                remarks.append("before each image's placeholder is expanded")
            yield ShownRow(row.where, _parts(encoder, example), tuple(remarks))


def _parts(encoder: "Encoder", example: "Example") -> tuple[tuple[str, bool], ...]:
    """Each run is decoded after those before it, since a tokenizer may drop a text's first space."""
    tokens, parts, count, done = example.tokens.tolist(), [], 0, 0
    for is_learnt, run in itertools.groupby(example.scored[: encoder.max_length].tolist()):
        count += len(list(run))
        text = _decoded(encoder, tokens[:count])
        parts.append((text[done:], is_learnt))
        done = len(text)
    return tuple(parts)


def _decoded(encoder: "Encoder", tokens: list[int]) -> str:
    return str(encoder.tokenizer.decode(tokens, clean_up_tokenization_spaces=False))


def _place(job: Job, key: str) -> Place:
    place = place_of(job, key)
    if not (place.on_hub or present(job, key, place)):
        hint = f"Give a copy that is, with `--set recipe.{key}=PATH`."
        raise job.document.error(("recipe", key), f"the {key} is not on this computer", hint)
    return place


def _encoder(job: Job, recipe: Recipe) -> "Encoder":
    name = str(_place(job, "model").path or recipe.model)
    try:
        import transformers

        from dayfly.data.tokens import Encoder, longest_row
    except ImportError:
        raise UsageError("showing rows needs transformers", install_hint("data")) from None
    transformers.logging.disable_progress_bar()
    options: dict[str, Any] = {"revision": recipe.revision, "trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(name, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    except (OSError, ValueError, ImportError) as error:
        what = f"cannot load the tokenizer of `{recipe.model}`: {str(error).strip().splitlines()[0]}"
        hint = "Check the name. A gated model needs `secrets: [HF_TOKEN]`."
        raise job.document.error(("recipe", "model"), what, hint) from None
    return Encoder(name, recipe.revision, tokenizer, longest_row(config, recipe.max_length))
