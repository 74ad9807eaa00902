"""Answers prompts with a run's tuned model and with its base. `dayfly try` runs it, and talks in JSON."""

import contextlib
import functools
import itertools
import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import peft
import psutil
import torch
import transformers

from dayfly.data.dataset import Dataset
from dayfly.data.images import Image, checked
from dayfly.data.rows import Row
from dayfly.data.tokens import Example, context_of
from dayfly.errors import DayflyError
from dayfly.trainer.recipes import kernels, loading, model_card
from dayfly.trainer.recipes.distributed import World
from dayfly.trainer.recipes.model_source import Source
from dayfly.trainer.recipes.settings import Settings
from dayfly.trainer.recipes.vision import Vision

_SAMPLED_ROWS = 50
_OPENING_CHARACTERS = 200  # of a plain text, as a prompt
_USABLE = 0.8  # of the memory, for weights


class Models:
    """`open` needs only the small files, and `load` the weights too."""

    def open(self, recipe: dict[str, Any], result: str, images: list[str]) -> dict[str, Any]:
        self._settings = settings = Settings.of(recipe)
        self._adapter, whole, notes = Path(result, "adapter"), Path(result, "model"), []
        if settings.has_adapter:
            shutil.unpack_archive(Path(result, "adapter.zip"), self._adapter)
        card = (self._adapter if settings.has_adapter else whole) / "README.md"
        named = model_card.base_in(card.read_text("utf-8"))
        # An adapter's names fit only the class that it was trained on.
        with_vision = bool(named and named.loader != "AutoModelForCausalLM")
        self._base: Source | None = None
        try:
            self._base = replace(_base_of(settings, named), with_vision=with_vision)
        except DayflyError as error:
            if not whole.exists():
                raise
            notes.append(f"only the tuned model answers: {error.what}")
        self._whole: Source | None = None
        if not (settings.has_adapter and self._base):
            tuned = Source.of(replace(settings, model=str(whole), revision=None))
            self._whole = replace(tuned, with_vision=with_vision)
        sources = [one for one in (self._base, self._whole) if one]
        self._source = sources[0]
        if images and not with_vision:
            raise DayflyError("the run did not train on images", "Leave out --image.")
        self._images = tuple(checked(Image(path), Path(path)) for path in images)
        self._device, self._dtype = placement(len(sources) * _weights(self._source))
        where = f"on the {'GPU' if self._device.type == 'cuda' else 'CPU'}, in {self._dtype}"
        needs = {"needs_model": bool(self._whole), "needs_images": with_vision}
        return {"notes": notes, "where": where.replace("torch.", ""), **needs}

    def load(self, max_tokens: int, system: str | None, plain: bool) -> dict[str, Any]:
        self._max_tokens, notes = max_tokens, self._read_form(system, plain)
        kernels.use_only_installed()
        self._base_net: Any = self._loaded(self._base)
        self._tuned_net: Any = self._loaded(self._whole)
        if not self._whole:
            self._tuned_net = peft.PeftModel.from_pretrained(self._base_net, self._adapter)
        return {"notes": notes}

    def answers(self, prompt: str | None) -> dict[str, Any]:
        """Without a prompt, to that of the dataset's first row."""
        prompt, row = self._of_dataset() if prompt is None else (prompt, self._asked(prompt))
        inputs, context = self._inputs(row), context_of(self._source.config)
        most = min(self._max_tokens, context - inputs["input_ids"].shape[1]) if context else self._max_tokens
        if most < 1:
            raise DayflyError(f"the prompt fills the model's {context:,} tokens", "Give a shorter one.")
        found = {"tuned": self._answer(self._tuned_net, inputs, most)}
        if self._base:
            with contextlib.nullcontext() if self._whole else self._tuned_net.disable_adapter():
                found["base"] = self._answer(self._base_net, inputs, most)
        texts = {name: text for name, (text, _) in found.items()}
        cut = [name for name, (_, is_cut) in found.items() if is_cut]
        return {"prompt": prompt, "tuned": None, "base": None} | texts | {"cut": cut}

    def _loaded(self, source: Source | None) -> Any:
        """Without the penalties and sampling that the model's own generation config may ask for."""
        if not source:
            return None
        net = loading.load(source, self._dtype, World(self._device))
        stops = net.generation_config.eos_token_id
        greedy: Any = transformers.GenerationConfig
        net.generation_config = greedy(eos_token_id=stops, pad_token_id=stops and stops[0])
        return net

    def _read_form(self, system: str | None, plain: bool) -> list[str]:
        """A prompt takes the form of the first rows: plain text, or a turn after what they all start with."""
        settings, rows, notes = self._settings, list[Row](), []
        try:
            dataset = replace(Dataset.of(settings), note=lambda _: None)
            rows += itertools.islice(dataset.read_for(settings.kind), _SAMPLED_ROWS)
        except (DayflyError, OSError):
            if not (rows or plain):
                notes.append(
                    "the run's rows cannot be read here, so a prompt is taken as a user's turn. "
                    "Give their system turn with --system, or --plain if they were plain text"
                )
        self._first = next(iter(rows), None)
        self._is_plain = plain or (bool(rows) and not system and not any(row.messages for row in rows))
        self._is_plain &= not self._images
        systems = [[turn for turn in row.messages[:1] if turn["role"] == "system"] for row in rows]
        self._tools = rows[0].tools if rows and all(row.tools == rows[0].tools for row in rows) else ()
        if self._tools:
            notes.append("prompts get the tools of the run's rows")
        self._is_system_given = system is not None
        self._system = [{"role": "system", "content": system}] if system else []
        if system is None and not plain and any(systems) and all(one == systems[0] for one in systems):
            self._system = systems[0]
            notes.append("prompts get the system turn of the run's rows; --system '' leaves it out")
        return notes

    def _asked(self, prompt: str) -> Row:
        if not prompt.strip():
            raise DayflyError("the prompt is empty", "Give some text, or leave it out.")
        if self._is_plain:
            return Row((), prompt)
        parts = [*({"type": "image"} for _ in self._images), {"type": "text", "text": prompt}]
        turn = {"role": "user", "content": parts if self._images else prompt}
        return Row((*self._system, turn), "", self._tools, images=self._images)

    def _of_dataset(self) -> tuple[str, Row]:
        if self._images or not (row := self._first):
            hint = 'Give one, like `dayfly try RUN "Hello"`, or lines on stdin.'
            raise DayflyError("there is no prompt", hint)
        if not row.messages:
            start = row.answer.lstrip()[: min(len(row.answer) // 2 + 1, _OPENING_CHARACTERS)].rsplit(" ", 1)[
                0
            ]
            return start, self._asked(start)
        if self._is_system_given:
            rest = (turn for turn in row.messages if turn["role"] != "system")
            row = replace(row, messages=(*self._system, *rest))
        said = row.messages[-1]["content"]
        return said if isinstance(said, str) else "".join(part.get("text", "") for part in said), row

    def _inputs(self, row: Row) -> dict[str, Any]:
        tokens, shown = self._source.encoder.prompt(row), []
        if row.images:
            # As an example that has one token to learn, since images are only expanded before such a token.
            scored = np.arange(len(tokens) + 1) == len(tokens)
            asked = Example(np.array([*tokens, *self._source.encoder.stop_ids[:1]]), scored, row.images)
            self._vision.check(row, asked)
            example, length = self._vision.expanded(row, asked)
            if example.length < length:
                raise DayflyError("the images do not fit in the model's context", "Give smaller ones.")
            tokens, shown = example.tokens[:-1].tolist(), [example]
        ids = torch.tensor([tokens], device=self._device)
        pixels = self._vision.inputs(shown, ids, self._dtype) if shown else {}
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids), **pixels}

    @functools.cached_property
    def _vision(self) -> Vision:
        return Vision(self._source)

    def _answer(self, net: Any, inputs: dict[str, Any], most: int) -> tuple[str, bool]:
        """The text, and whether it was cut."""
        prompt, tokens = (
            inputs["input_ids"][0].tolist(),
            net.generate(**inputs, max_new_tokens=most)[0].tolist(),
        )
        has_stopped = tokens[-1] in (net.generation_config.eos_token_id or ())
        # With the prompt, since some tokenizers drop the space that a text starts with.
        before, text = map(self._source.tokenizer.decode, (prompt, tokens[:-1] if has_stopped else tokens))
        return text[len(os.path.commonprefix([before, text])) :], not has_stopped  # noqa: RUF071 (no paths)


def _base_of(settings: Settings, base: model_card.Base | None) -> Source:
    is_folder = not base.commit if base else settings.model.startswith(("/", ".", "$"))
    if is_folder and not Path(settings.model).is_dir():
        what = f"the base model was the folder {settings.model} on the run's machine, and is not stored"
        raise DayflyError(what, "`dayfly fetch` gets the adapter, whose card says how to load it.")
    try:
        return Source.of(replace(settings, revision=base.commit if base else None))
    except DayflyError as error:
        raise DayflyError(
            error.what, "For a gated or private model, set HF_TOKEN on this computer."
        ) from None


def _weights(source: Source) -> int:
    with torch.device("meta"):
        empty = loading.auto_class(source.config, source.with_vision).from_config(
            source.config, trust_remote_code=False, attn_implementation=None, experts_implementation=None
        )
    return int(empty.num_parameters())


def placement(weights: int) -> tuple[torch.device, torch.dtype]:
    """On a CPU, fp32 is the faster if there is room for it."""
    if torch.cuda.is_available() and 2 * weights < _USABLE * torch.cuda.mem_get_info()[0]:
        return torch.device("cuda"), torch.bfloat16
    memory = psutil.virtual_memory()
    if 2 * weights > _USABLE * memory.total:
        needed, total = 2 * weights / _USABLE / 2**30, memory.total / 2**30
        what = f"answering takes about {needed:,.0f} GB of memory, and this computer has {total:,.0f} GB"
        raise DayflyError(what, "Try it on a larger one. `dayfly fetch` gets the result without loading it.")
    return torch.device("cpu"), torch.float32 if 4 * weights < _USABLE * memory.available else torch.bfloat16


def main() -> None:
    replies, models = os.fdopen(os.dup(1), "w"), Models()
    os.dup2(2, 1)  # for whatever a library prints
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            reply = getattr(models, method)(**arguments)
        except DayflyError as error:
            reply = {"error": [error.what, error.hint]}
        except torch.cuda.OutOfMemoryError:
            reply = {"error": ["the GPU is out of memory", "Set CUDA_VISIBLE_DEVICES='' to use the CPU."]}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
