"""A tiny random model, and recipes run on it without the agent."""

import json
import os
import zipfile
from pathlib import Path
from unittest import mock

from dayfly.spec.recipes import of_its_kind
from tests.tools import MODEL, ROOT

TICKETS = ROOT / "examples" / "quickstart" / "tickets.jsonl"
ENV = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1", "GLOO_SOCKET_IFNAME": "lo"}
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}


def tokenizer():
    """Of single bytes, with a real model's chat template."""
    import tokenizers
    import transformers
    from huggingface_hub import try_to_load_from_cache

    config = json.loads(Path(try_to_load_from_cache(MODEL, "tokenizer_config.json")).read_text())
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({byte: n for n, byte in enumerate(alphabet)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    special = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, chat_template=config["chat_template"], **special
    )


def saved_model(folder, kind="llama", **changes):
    import torch
    import transformers

    words = tokenizer()
    shape = SIZES | {"vocab_size": len(words), "num_key_value_heads": 1, "initializer_range": 0.2}
    ids = {"pad_token_id": None, "bos_token_id": words.bos_token_id, "eos_token_id": words.eos_token_id}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **shape | ids | changes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():
        if weight.ndim == 1:  # norms and biases start as ones and zeros, which would hide their neglect
            weight.data += torch.randn_like(weight) / 5
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


def settings(model, **changes):
    """As the agent writes them."""
    given = {"kind": "sft", "model": model, "dataset": str(TICKETS), "max_steps": 6, "learning_rate": 0.01}
    return of_its_kind(given | changes).model_dump()


def model(given):
    import importlib

    import torch

    from dayfly.trainer.recipes.distributed import World
    from dayfly.trainer.recipes.model import Model
    from dayfly.trainer.recipes.model_source import Source

    chosen = importlib.import_module(f"dayfly.trainer.recipes.{given['kind']}").Settings.of(given)
    return Model(chosen, World(torch.device("cpu")), Source.of(chosen))


class _Keys(list):
    """Stands in for stored rows, each of which is its own key."""

    key = origin = list.__getitem__
    all_keys = all_origins = list.__iter__

    @property
    def tally(self):
        from dayfly.trainer.recipes.row_store import Tally

        return Tally(len(self), sha256=str(self))


def rows_by_key(keys, evaluation=None):
    from dayfly.trainer.recipes.row_store import Data

    return Data(_Keys(keys), evaluation and _Keys(evaluation))


def held_out(rows, fraction, seed):
    """The numbers of the held-out rows, if no two rows are the same, and the order of the others."""
    from dayfly.data import coverage
    from dayfly.trainer.recipes.row_order import Order

    numbers = [Order(rows, seed).row(place) for place in range(coverage.held_out(rows, fraction))]
    return numbers, Order(rows, seed, numbers)


def variables(folder):
    for name in ("output", "checkpoints"):
        Path(folder, name).mkdir(parents=True, exist_ok=True)
    return {
        "DAYFLY_OUTPUT_DIR": f"{folder}/output",
        "DAYFLY_CHECKPOINT_DIR": f"{folder}/checkpoints",
        "DAYFLY_METRICS_FILE": f"{folder}/metrics",
        "DAYFLY_HOURLY_USD": "3.60",
    }


def train(folder, given, world=None, stop_after=None):
    """In this process. With `stop_after`, the last process gets SIGTERM in the pass of that number."""
    import contextlib
    import importlib
    import itertools
    import signal

    import torch

    from dayfly.trainer.recipes.distributed import World
    from dayfly.trainer.recipes.loop import Loop

    world, passes, backward = world or World(torch.device("cpu")), itertools.count(1), Loop.backward

    def signalling(*arguments):
        backward(*arguments)
        if next(passes) == stop_after and world.rank == world.size - 1:
            signal.raise_signal(signal.SIGTERM)

    recipe = importlib.import_module(f"dayfly.trainer.recipes.{given['kind']}")
    handler = signal.getsignal(signal.SIGTERM)
    with (
        mock.patch.dict(os.environ, variables(folder)),
        mock.patch.object(Loop, "backward", signalling),
        contextlib.suppress(SystemExit),
    ):
        recipe.train(recipe.Settings.of(given), world)
    signal.signal(signal.SIGTERM, handler)
    return Path(folder, "output")


def on_two_processes(runs, module=__name__):
    """Several runs for the price of one start. `module` takes the list of them."""
    import subprocess
    import sys

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, "--nproc-per-node=2", "-m", module, json.dumps(runs)]
    return subprocess.run(
        command, env=os.environ | ENV | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True
    )


def weights(output):
    from safetensors.torch import load

    if (output / "model").exists():
        return load((output / "model" / "model.safetensors").read_bytes())
    with zipfile.ZipFile(output / "adapter.zip") as archive:
        return load(archive.read("adapter_model.safetensors"))


def history(output, name):
    entries = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
    return {entry["step"]: entry[name] for entry in entries if name in entry}


if __name__ == "__main__":  # under torchrun
    import sys

    from dayfly.trainer.recipes.distributed import World

    with World.joined() as joined:
        for folder, given, stop_after in json.loads(sys.argv[1]):
            train(folder, given, joined, stop_after)
