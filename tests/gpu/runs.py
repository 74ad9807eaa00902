"""Runs a recipe through the entry that the agent calls, but in this process, which saves the imports."""

import contextlib
import io
import json
import os
import random
import runpy
import signal
import string
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import get_args
from unittest import mock

from dayfly.data import coverage
from dayfly.spec.model import JobSpec
from dayfly.spec.recipes import Recipe, of_its_kind
from dayfly.trainer.recipes.row_order import Order


def _modes():
    """Read from the spec's model, so that a new recipe or tuning mode is tested without being listed here."""
    for recipe in get_args(JobSpec.model_fields["recipe"].annotation):
        if issubclass(recipe, Recipe):
            (kind,) = get_args(recipe.model_fields["kind"].annotation)
            for tuning in get_args(recipe.model_fields["tuning"].annotation):
                yield {"kind": kind, "tuning": tuning}


MODES = {" ".join(mode.values()): mode for mode in _modes()}
REWARD = """
def score(completions, completion_ids, **_):
    return [sum(ids) % 7 for ids in completion_ids]
"""


def recipe(mode, scale, model, **changes):
    """With the settings that a random model needs, where the recipe has them."""
    given = {"model": model, "dataset": "rows.jsonl", "precision": scale.precision, **mode, **changes}
    if mode["kind"] == "grpo":  # a random model's answers must differ in their reward
        given = {"rewards": "reward.py:score", "max_new_tokens": scale.new_tokens, **given}
    return of_its_kind(given)


def texts(count, length):
    """Random letters, so that no two share a prefix for dayfly to compute once."""
    dice = random.Random(0)
    return ["".join(dice.choices(string.ascii_letters, k=length)) for _ in range(count)]


def split(rows, settings):
    """The numbers of the held-out rows, if no two rows are the same, and the order of the others."""
    count, seed = coverage.held_out(rows, settings.eval_fraction), settings.seed
    numbers = [Order(rows, seed).row(place) for place in range(count)]
    return numbers, Order(rows, seed, numbers)


def chats(kind, prompts, answers):
    """Rows for that recipe."""
    both = zip(prompts, answers, strict=True)
    if kind == "dpo":
        return [{"prompt": prompt, "chosen": text, "rejected": text[::-1]} for prompt, text in both]
    return [{"prompt": prompt, "completion": text} for prompt, text in both]


@dataclass(frozen=True)
class Run:
    output: Path
    log: str

    def history(self, name):
        entries = map(json.loads, (self.output / "metrics.jsonl").read_text().splitlines())
        return {entry["step"]: entry[name] for entry in entries if name in entry}

    def weights(self):
        from safetensors.torch import load

        if (self.output / "model").exists():
            return load((self.output / "model" / "model.safetensors").read_bytes())
        with zipfile.ZipFile(self.output / "adapter.zip") as archive:
            return load(archive.read("adapter_model.safetensors"))


def train(folder, settings, rows, scale, expect=0):
    for name in ("output", "checkpoints"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "reward.py").write_text(REWARD)
    (folder / "recipe.json").write_text(settings.model_dump_json())
    variables = {
        "DAYFLY_OUTPUT_DIR": str(folder / "output"),
        "DAYFLY_CHECKPOINT_DIR": str(folder / "checkpoints"),
        "DAYFLY_METRICS_FILE": str(folder / "metrics"),
        **({"DAYFLY_GPU_COUNT": "1", "DAYFLY_NEEDS_GPU": "1"} if scale.device == "cuda" else {}),
    }
    log, code, handler = io.StringIO(), 0, signal.getsignal(signal.SIGTERM)
    try:
        with (
            mock.patch.dict(os.environ, variables),
            mock.patch.object(sys, "argv", ["recipe", str(folder / "recipe.json")]),
            contextlib.chdir(folder),
            contextlib.redirect_stdout(log),
        ):
            runpy.run_module("dayfly.trainer.recipes", run_name="__main__")
    except SystemExit as ending:
        code = ending.code or 0
    finally:
        signal.signal(signal.SIGTERM, handler)
        print(log.getvalue())
    if code != expect:
        raise AssertionError(f"the recipe exited with {code}")
    return Run(folder / "output", log.getvalue())
