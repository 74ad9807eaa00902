"""Runs a whole recipe on the GPU of `device.py`. Use a process of its own: see `worker`."""

import contextlib
import copy
import functools
import gc
import io
import json
import multiprocessing
import os
import random
import shutil
import socket
import string
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

from dayfly.plan import architecture, vram
from dayfly.spec.recipes import of_its_kind
from tests.recipes import tiny

_HUB = socket.socket()  # stands for the hub, and is never reached
_REWARDS = "def place(completions, **_):\n    return list(range(len(completions)))\n"


def worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def recipe(**settings):
    """Two steps, since only the second has the optimizer's state."""
    given = {"kind": "sft", "model": "model", "dataset": "rows.jsonl", "max_steps": 2} | settings
    return of_its_kind(given | ({"rewards": "rewards.py:place"} if given["kind"] == "grpo" else {}))


def estimated(config, **settings):
    """In bytes, without the reserve."""
    return vram.estimate(architecture.read(config), recipe(**settings)).tensors


def peak(config, offline=False, held_out=1, fault=contextlib.nullcontext, card=2**20, **settings):
    """The most bytes that tensors took at once, on a `card` of that many GB.

    Raises UnfitError. `fault` is entered around the run.
    """
    template, given = set_up(), recipe(**settings)

    import huggingface_hub
    import torch

    from dayfly.trainer.recipes.distributed import World
    from tests.recipes.meta import device, machine

    machine.restart()
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(contextlib.chdir(folder))
        shutil.copytree(template.name, "model")
        Path("model/config.json").write_text(json.dumps(copy.deepcopy(config)))
        Path("rewards.py").write_text(_REWARDS)
        rows = _write_rows(given, architecture.read(config).context, 2 * given.batch_size + held_out)
        stack.enter_context(mock.patch.object(huggingface_hub.constants, "HF_HUB_OFFLINE", offline))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(mock.patch("torch.cuda.mem_get_info", return_value=(vram.room_on(card),) * 2))
        stack.enter_context(fault())
        with device.Gpu() as gpu, World.joined() as world:
            tiny.train(folder, given.model_dump() | {"eval_fraction": held_out / rows}, world)
    gc.collect()
    return gpu.peak


def _write_rows(given, context, count):
    """Rows that share no prefix, and that are as long as they may be. A token is a byte."""
    draw, room = random.Random(0), (context or 2**20) - getattr(given, "max_new_tokens", 0)
    with Path(given.dataset).open("w") as file:
        for number in range(count):
            # One is shorter, so that there is padding.
            text = "".join(draw.choices(string.ascii_letters, k=min(given.max_length, room) - 1 - number % 2))
            row = {"text" if given.kind == "sft" else "prompt": text}
            if given.kind == "dpo":
                row = {"prompt": str(number), "chosen": text, "rejected": text[::-1]}
            print(json.dumps(row), file=file)
    return count


@functools.cache
def set_up():
    """Returns a model's folder that lacks only its config."""
    from tests.recipes.meta import machine

    warnings.simplefilter("ignore")
    _HUB.bind(("127.0.0.1", 0))
    os.environ["HF_ENDPOINT"] = f"http://127.0.0.1:{_HUB.getsockname()[1]}"
    machine.install()

    import safetensors.torch
    import torch
    import transformers

    from dayfly.trainer.recipes import export, save_timer
    from dayfly.trainer.recipes.loop import Loop

    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    template, words = tempfile.TemporaryDirectory(), tiny.tokenizer()
    words.chat_template = None
    words.save_pretrained(template.name)
    safetensors.torch.save_file({}, Path(template.name, "model.safetensors"))
    transformers.AutoTokenizer.from_pretrained = lambda *_, **__: words  # whatever the model's type
    # The weights are the only part that is not real, so they are neither read nor written.
    transformers.PreTrainedModel._load_pretrained_model = staticmethod(_without_values)
    transformers.PreTrainedModel._initialize_missing_keys = lambda *_: None
    Loop.save = export.weights = lambda *_: None
    save_timer.seconds_to_write = lambda *_: 0
    gc.freeze()
    return template


def _in_4_bits(weight, dtype):
    """What `Params4bit` becomes on a GPU. That class cannot hold a tensor of the trace."""
    import torch
    from bitsandbytes.functional import quantize_4bit

    whole = torch.empty(weight.shape, dtype=dtype, device="cuda")
    packed, state = quantize_4bit(
        whole, compress_statistics=weight.compress_statistics, quant_type=weight.quant_type
    )
    made = torch.nn.Parameter(packed, requires_grad=False)
    vars(made).update(vars(weight), quant_state=state)
    return made


def _without_values(model, state, files, options, *_, **__):
    import re

    import torch
    from transformers.utils.loading_report import LoadStateDictInfo

    model.tie_weights()
    made = {}
    for name, weight in model.named_parameters(remove_duplicate=False):
        kept = (dtype for part, dtype in options.dtype_plan.items() if re.search(part, name))
        if type(weight).__name__ == "Params4bit":
            made[id(weight)] = weight, _in_4_bits(weight, model.dtype)
        elif id(weight) not in made:
            empty = torch.empty(weight.shape, dtype=next(kept, weight.dtype), device="cuda")
            made[id(weight)] = weight, torch.nn.Parameter(empty, weight.requires_grad)
        owner, _, own = name.rpartition(".")
        setattr(model.get_submodule(owner), own, made[id(weight)][1])
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, torch.zeros(buffer.shape, dtype=buffer.dtype, device="cuda"))
    empty = {"mismatched_keys": set(), "conversion_errors": {}, "error_msgs": []}
    return LoadStateDictInfo(missing_keys=set(), unexpected_keys=set(), skipped_pp_keys=set(), **empty), None
