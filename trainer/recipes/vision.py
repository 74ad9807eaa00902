"""Shows a model images. Its own processor says which tokens stand for each, and makes the pixel inputs."""

import functools
import importlib
import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import PIL.Image
import torch
import transformers
from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

from dayfly.data import images
from dayfly.data.images import Image, Size
from dayfly.data.rows import Row
from dayfly.data.tokens import Example, context_of
from dayfly.errors import DayflyError, UsageError
from dayfly.plan import vision_types
from dayfly.trainer.recipes.model_source import Source, explained
from dayfly.trainer.recipes.padding import decoder_of

_SIZES_ONLY = {"resample": PIL.Image.Resampling.NEAREST, "do_rescale": False, "do_normalize": False}
_TOKEN_TYPES = ("token_type_ids", "mm_token_type_ids")


class Vision:
    """It needs only the model's small files."""

    def __init__(self, source: Source) -> None:
        vision_types.check(source.name, source.config.to_dict())
        self._source, self._processor = source, _processor(source)
        self._placeholder: str = self._processor.image_token
        self._id = source.tokenizer.convert_tokens_to_ids(self._placeholder)
        self._reserved = [one for one in (self._id, *self._processor.image_token_ids) if one is not None]
        self._texts = functools.lru_cache(maxsize=2**10)(self._texts_for)
        self._pixels = functools.lru_cache(maxsize=1)(self._pixels_for)  # `dpo` runs each pass twice

    def check(self, row: Row, example: Example) -> None:
        if (count := int(np.isin(example.tokens, self._reserved).sum())) != len(example.images):
            what = f"the row's tokens stand for {count} images, and it has {len(example.images)}"
            raise UsageError(what, f"Remove `{self._placeholder}` and the like from its text.", row.where)

    def expanded(self, row: Row, example: Example) -> tuple[Example, int]:
        """With its images' tokens for their placeholders, cut to the model's context. Also the uncut length.

        It ends with a learnt token, so no image is cut.
        """
        shown = example.images[: int((example.tokens == self._id).sum())]
        try:
            texts = iter(self._texts(tuple(image.size for image in shown)) if shown else ())
        except ValueError as error:
            raise UsageError(f"the model cannot take its image: {error}", "Resize it.", row.where) from None
        tokens: list[int] = []
        scored: list[bool] = []
        begun: list[int] = []  # for each image, the start of the prompt that has it
        is_learnt = example.scored & (example.tokens != self._id)
        for learnt, run in itertools.groupby(
            zip(example.tokens.tolist(), is_learnt, strict=True), lambda t: t[1]
        ):
            ids = [token for token, _ in run]
            begun += [len(tokens)] * ids.count(self._id)
            tokens += self._filled(ids, texts) if self._id in ids else ids
            scored += [learnt] * (len(tokens) - len(scored))
        end = max(np.flatnonzero(scored[: context_of(self._source.config)]).tolist(), default=-1) + 1
        kept = shown[: sum(start < end for start in begun)]
        return Example(np.array(tokens[:end], np.int32), np.array(scored[:end], bool), kept), len(tokens)

    def inputs(self, rows: Sequence[Example], ids: torch.Tensor, dtype: torch.dtype) -> dict[str, Any]:
        """What the model takes besides the rows' padded `ids`."""
        if not (shown := tuple(row.images for row in rows if row.images)):
            return {}
        made = {name: one for name, one in self._pixels(shown).items() if isinstance(one, torch.Tensor)}
        wanted = np.isin(made.pop("input_ids"), self._processor.image_token_ids).sum()
        if np.isin(ids.cpu(), self._processor.image_token_ids).sum() != wanted:
            raise DayflyError("an image has changed since the rows were read", "Keep the images as they are.")
        made.pop("attention_mask", None)
        for name in made.keys() & _TOKEN_TYPES:  # for the images' positions, or their attention in both ways
            made[name] = torch.isin(ids, ids.new_tensor(self._processor.image_token_ids)).long()
        return {
            name: one.to(ids.device, dtype if one.is_floating_point() else None) for name, one in made.items()
        }

    def _filled(self, ids: list[int], texts: Iterator[str]) -> list[int]:
        """Tokenized together with the prompt around it, since an image's line breaks can join the prompt's.

        The prompt's ends stay as they are, since some tokenizers add a space to the start of a text.
        """
        tokenizer = self._source.tokenizer
        text = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        filled = re.sub(re.escape(self._placeholder), lambda _: next(texts), text)
        before, after = tokenizer([text, filled], add_special_tokens=False, verbose=False)["input_ids"]
        head, tail = (_unchanged(before[::way], after[::way], self._id) for way in (1, -1))
        start = ids.index(self._id) - (before.index(self._id) - head)
        end = ids[::-1].index(self._id) - (before[::-1].index(self._id) - tail)
        return [*ids[: max(start, 0)], *after[head : len(after) - tail], *ids[len(ids) - max(end, 0) :]]

    def _texts_for(self, sizes: tuple[Size, ...]) -> list[str]:
        """Only an image's size decides its tokens, so no image is decoded until its step."""
        blanks = [PIL.Image.new("RGB", size) for size in sizes]
        made = self._run([blanks], return_text_replacement_offsets=True, **_SIZES_ONLY)
        return [one["replacement"] for one in made["text_replacement_offsets"][0]]

    def _pixels_for(self, shown: tuple[tuple[Image, ...], ...]) -> Any:
        with ThreadPoolExecutor() as pool:
            pictures = [pool.map(images.pixels, row) for row in shown]
            return self._run([list(row) for row in pictures], return_tensors="pt", padding=True)

    def _run(self, pictures: list[list[PIL.Image.Image]], **options: object) -> Any:
        texts = [self._placeholder * len(row) for row in pictures]
        return self._processor(text=texts, images=pictures, **options)


def freeze(base: Any) -> dict[str, torch.nn.Module]:
    """Leaves only the language model to train, and returns the other parts by name.

    So a pass without images uses the same trained weights as one with them.
    """
    trained = {decoder_of(base), base.get_output_embeddings()}
    for weight in {*base.parameters()}.difference(*(part.parameters() for part in trained)):
        weight.requires_grad_(False)
    others = dict(_apart(base, "", trained))
    for part in others.values():
        vars(part.eval())["train"] = lambda mode=True: None  # training mode would bring dropout
    return others


def _apart(module: Any, prefix: str, trained: set[Any]) -> Iterator[tuple[str, torch.nn.Module]]:
    for name, child in module.named_children():
        if trained.isdisjoint(child.modules()):
            yield prefix + name, child
        elif child not in trained:
            yield from _apart(child, f"{prefix}{name}.", trained)


def _unchanged(before: list[int], after: list[int], placeholder: int) -> int:
    """How many of the first tokens are the same, up to the first image."""
    return next(at for at, token in enumerate(before) if token == placeholder or token != after[at])


def _processor(source: Source) -> Any:
    """Without its parts for video and audio, which need torchvision and more."""
    kind, where = source.config.model_type, {"revision": source.commit, "trust_remote_code": False}
    with explained(f"the image processor of {source.name}"):
        saved, _ = transformers.ProcessorMixin.get_processor_dict(source.name, revision=source.commit)
        older, _ = transformers.ImageProcessingMixin.get_image_processor_dict(source.name, **where)
        name = saved.get("processor_class") or older.get("processor_class") or PROCESSOR_MAPPING_NAMES[kind]
        made = processor_class(name)
        unused = {*made.get_attributes()} - {"tokenizer", "image_processor"}
        processor = made.from_pretrained(source.name, **where, **dict.fromkeys(unused, False))
    processor.tokenizer.pad_token = processor.tokenizer.pad_token or processor.tokenizer.eos_token
    return processor


def processor_class(name: str) -> Any:
    """The one of that name in transformers, but content with what images need."""
    if name == "PixtralProcessor" and not transformers.utils.is_torchvision_available():
        pixtral = "transformers.models.pixtral.image_processing"  # it takes one function, which both have
        sys.modules[f"{pixtral}_pixtral"] = importlib.import_module(f"{pixtral}_pil_pixtral")
    module = importlib.import_module(getattr(transformers, name).__module__)
    if name == "SmolVLMProcessor":  # it asks for this package, and uses it only for video
        vars(module)["num2words"] = str
    return type(name, (getattr(module, name),), {"check_argument_for_proper_class": lambda *_: None})
