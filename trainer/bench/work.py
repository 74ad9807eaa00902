"""The built-in job: timed workloads, and for a forced reclaim or a canary, training that saves on a timer."""

import itertools
import json
import math
import os
import signal
import statistics
import sys
import threading
import time
from pathlib import Path
from typing import Any

import torch

from dayfly.errors import DayflyError
from dayfly.trainer.bench import models, notes, timing
from dayfly.trainer.recipes import torchrun
from dayfly.trainer.recipes.distributed import STOPPED, World

_BUSY_SECONDS = 6  # of steady load, since a GPU's gauge averages over up to a second


def main(path: str) -> None:
    settings = json.loads(Path(path).read_bytes())
    gpus, nodes = int(os.environ["DAYFLY_GPU_COUNT"]), int(os.environ["DAYFLY_NUM_NODES"])
    state = Path(os.environ["DAYFLY_CHECKPOINT_DIR"], "state.pt")
    if not gpus:  # or a card that the offer does not count would be timed as the CPU
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    try:
        if gpus and not torch.cuda.is_available():  # the CPU's rate would be booked at the GPU's price
            what = f"torch {torch.__version__} cannot use this machine's GPUs"
            raise DayflyError(what, "It needs a build for them, and a driver that is new enough.")
        if gpus and (usable := torch.cuda.device_count()) < gpus:  # the result is booked for all of them
            what = f"torch sees only {usable} of this machine's {gpus} GPUs"
            raise DayflyError(what, "The built-in work uses all: take CUDA_VISIBLE_DEVICES out of `env`.")
        if max(gpus, 1) * nodes > 1 and "TORCHELASTIC_RUN_ID" not in os.environ:
            torchrun.start(max(gpus, 1), nodes, "dayfly.trainer.bench", "work", path)
    except DayflyError as error:
        sys.exit(f"error: {error}")
    torch.set_flush_denormal(True)  # gradients on one batch vanish, and denormals slow a CPU many times
    with World.joined() as world:
        is_timed = settings["kind"] != "canary" and not state.exists()
        done = _time_workloads(world, settings) if is_timed else 0
        if settings["kind"] != "speed":
            _train_and_save(world, state, done, settings["checkpoint_seconds"])


def _report(world: World, **metrics: float) -> None:
    if world.leads:
        with Path(os.environ["DAYFLY_METRICS_FILE"]).open("a") as file:
            print(json.dumps(metrics), file=file)


def _time_workloads(world: World, settings: dict[str, Any]) -> int:
    """Times each workload, and returns the number of steps that it reported."""
    warmup, repeats, done = max(settings["warmup"], 1), settings["repeats"], 0
    counts = {"mlp": settings["steps"], "transformer": math.ceil(settings["steps"] / 4)}
    total = sum(warmup + repeats * counts[name] for name in settings["workloads"])
    for name in settings["workloads"]:
        workload, steps, took = getattr(models, name)(world), counts[name], []
        for count in (1, warmup - 1, *[steps] * repeats):  # the first step's time is a figure of its own
            took.append(timing.seconds(workload.step, count, world.device))
            done += count
            _report(world, step=done, total_steps=total)
        rates = [steps / seconds for seconds in took[2:]]
        busy, median = None, statistics.median(rates)
        if world.device.type == "cuda":
            began = time.time()
            timing.seconds(workload.step, math.ceil(_BUSY_SECONDS * median), world.device)
            busy = began + 1, time.time()
        found = {
            "name": name,
            "settings": {key: str(value) for key, value in workload.settings.items()},
            "steps_per_second": {"values": rates},
            "samples_per_second": {"values": [rate * workload.samples_per_step for rate in rates]},
        }
        if world.leads:
            notes.add(workload=found, busy=busy)
        world.say(f"{name}: {median:,.1f} steps/s, {median * workload.samples_per_step:,.0f} samples/s")
        del workload
        torch.cuda.empty_cache()  # or the next one's peak would include this one's
    return done


def _train_and_save(world: World, state: Path, done: int, every: int) -> None:
    """Trains until SIGTERM. It does not save then, so it loses what a reclaim without notice would."""
    workload, signalled = models.transformer(world, tiny=True), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: signalled.set())
    if state.exists():
        saved = torch.load(state, map_location="cpu")
        workload.model.load_state_dict(saved["model"])
        workload.optimizer.load_state_dict(saved["optimizer"])
        done = saved["step"]
        world.say(f"resuming after step {done}")
    saved_at, reported_at = time.monotonic(), -math.inf
    for step in itertools.count(done + 1):
        loss = workload.step().item()
        stops, now = world.any(signalled.is_set()), time.monotonic()
        is_due = world.leads and not stops and now - saved_at >= every
        if stops or is_due or now - reported_at >= every / 20:
            _report(world, step=step, total_steps=0, loss=loss, checkpoint_seconds=every)
            reported_at = now
        if stops:
            sys.exit(STOPPED)
        if is_due:  # its time is not reported: an interval that suits 8 MB is far too short for a real model
            whole = {"model": workload.model.state_dict(), "optimizer": workload.optimizer.state_dict()}
            torch.save(whole | {"step": step}, draft := state.with_suffix(".tmp"))
            draft.replace(state)
            saved_at = time.monotonic()
