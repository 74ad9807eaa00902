"""The `grpo` recipe: python benchmarks/grpo.py [--seeds N] [--steps N] [--threads N]

Runs examples/grpo with several seeds, and then times a few steps beside TRL's GRPOTrainer, with the same
model, prompts, rewards, precision and threads. Each run has a process of its own. 0 leaves out either part.
Exits 1 unless, with every seed, the share of held-out answers that are exactly right rises by 0.3.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest import mock

from dayfly.data import coverage
from dayfly.data.dataset import Dataset
from dayfly.spec.load import load
from dayfly.trainer.recipes.rewards import Reply, Rewards
from dayfly.trainer.recipes.row_order import Order

HERE = Path(__file__).absolute().parent
EXAMPLE, RISE = HERE.parent / "examples" / "grpo", 0.3
# With longer answers there is less of a prompt to share. This reward differs within every group.
WORK: dict[str, dict[str, Any]] = {
    "the example": {},
    "64 new tokens": {
        "dataset": str(HERE / "sft_rows.jsonl"),
        "rewards": f"{Path(__file__).name}:variety",
        "max_new_tokens": 64,
        "batch_size": 2,
    },
}
Run = dict[str, float]


def variety(completions: list[str], **_: object) -> list[float]:
    return [len(set(text.split())) / 50 for text in completions]


class Clock:
    """Adds up the time between `start` and `stop`."""

    wall = cpu = 0.0

    def start(self) -> None:
        self._began = time.monotonic(), time.process_time()

    def stop(self) -> None:
        self.wall += time.monotonic() - self._began[0]
        self.cpu += time.process_time() - self._began[1]


def with_dayfly(given: dict[str, Any], folder: Path, clock: Clock) -> Run:
    from dayfly.trainer.recipes import grpo
    from dayfly.trainer.recipes.distributed import World

    def timed(*arguments: Any, step: Any = grpo._step) -> Any:
        clock.start()
        learnt = step(*arguments)
        clock.stop()
        return learnt

    for name in ("OUTPUT_DIR", "CHECKPOINT_DIR", "METRICS_FILE"):
        os.environ[f"DAYFLY_{name}"] = str(folder / "metrics" if "FILE" in name else folder)
    with World.joined() as world, mock.patch.object(grpo, "_step", timed):
        grpo.train(grpo.Settings.of(given), world)
    lines = [json.loads(line) for line in (folder / "metrics").read_text().splitlines()]
    last = {name: value for line in lines for name, value in line.items()}
    return last | {"length": fmean(line["answer_tokens"] for line in lines if "answer_tokens" in line)}


def with_trl(given: dict[str, Any], folder: Path, clock: Clock) -> Run:
    import datasets
    import peft
    import torch
    import transformers
    import trl

    class Timing(transformers.TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            clock.start()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            clock.stop()

    rows, rewards, lengths = list(Dataset(given["dataset"]).prompts()), Rewards(given["rewards"]), []
    mixed, count = Order(len(rows), given["seed"]), coverage.held_out(len(rows), given["eval_fraction"])
    order = Order(len(rows), given["seed"], [mixed.row(place) for place in range(count)])
    asked = order.batch(0, given["max_steps"] * given["batch_size"])

    def reward(completions: Any, completion_ids: Any, row: list[int], **_: Any) -> list[float | None]:
        lengths.extend(map(len, completion_ids))
        replies = [Reply(rows[n], said[0]["content"], []) for n, said in zip(row, completions, strict=True)]
        found = rewards.score(replies, rows[0].columns, None)
        return [rewards.total({name: found[name][n] for name in found}) for n in range(len(row))]

    on_gpu = torch.cuda.is_available()
    config = trl.GRPOConfig(
        str(folder),
        **{key: given[key] for key in ("max_steps", "learning_rate", "seed", "temperature")},
        num_generations=given["group_size"],
        per_device_train_batch_size=given["batch_size"] * given["group_size"],
        max_completion_length=given["max_new_tokens"],
        shuffle_dataset=False,
        bf16=on_gpu,
        use_cpu=not on_gpu,
        gradient_checkpointing=False,
        pad_to_multiple_of="auto" if on_gpu else None,
        optim="adamw_torch_fused",
        dataloader_pin_memory=on_gpu,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    dtype = "bfloat16" if on_gpu else "float32"
    trl.GRPOTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(given["model"], dtype=dtype),
        reward,
        config,
        train_dataset=datasets.Dataset.from_list(
            [{"prompt": list(rows[n].messages), "row": n} for n in asked]
        ),
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear"),
        callbacks=[Timing()],
    ).train()
    return {"length": fmean(lengths)}


TRAINERS = {"dayfly": with_dayfly, "TRL": with_trl}


def train(trainer: str, changes: str, folder: str) -> None:
    job = load(EXAMPLE / "job.yaml", {f"recipe.{key}": value for key, value in json.loads(changes).items()})
    assert job.spec.recipe
    os.chdir(HERE if "rewards" in json.loads(changes) else EXAMPLE)
    run = TRAINERS[trainer](job.spec.recipe.model_dump(), Path(folder), clock := Clock())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    times = {"step_wall": clock.wall, "step_cpu": clock.cpu, "cpu": time.process_time(), "memory": peak / 1e9}
    Path(folder, "run.json").write_text(json.dumps(run | times))


def measured(trainer: str, **changes: Any) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        command, began = (
            [sys.executable, __file__, "--train", trainer, json.dumps(changes), folder],
            time.monotonic(),
        )
        subprocess.run(command, stdout=sys.stderr, check=True)
        run: Run = json.loads(Path(folder, "run.json").read_text())
    return run | {"wall": time.monotonic() - began}


def learns(seeds: int) -> bool:
    print("| seed | held-out reward | exactly right | wall time, s | CPU time, s |\n|---|---|---|---|---|")
    rises = []
    for seed in range(seeds):
        run = measured("dayfly", seed=seed)
        reward, right = (
            (run[f"{name}_before"], run[name]) for name in ("eval_reward", "eval_reward_exact_match")
        )
        rises.append(right[1] - right[0])
        shown = f"{reward[0]:.2f} to {reward[1]:.2f} | {right[0]:.0%} to {right[1]:.0%}"
        print(f"| {seed} | {shown} | {run['wall']:.0f} | {run['cpu']:.0f} |", flush=True)
    return min(rises) >= RISE


def race(steps: int) -> None:
    print(
        "\n| work | trainer | tokens an answer | wall time a step, s | CPU time a step, s | peak memory, GB |"
    )
    print("|---|---|---|---|---|---|")
    for number, (work, changes) in enumerate(WORK.items()):
        names = sorted(TRAINERS, reverse=number % 2 == 1)  # they take turns to go first
        runs = {name: measured(name, max_steps=steps, eval_fraction=0.001, **changes) for name in names}
        for name in TRAINERS:
            run = runs[name]
            times = f"{run['step_wall'] / steps:.1f} | {run['step_cpu'] / steps:.1f}"
            print(f"| {work} | {name} | {run['length']:.1f} | {times} | {run['memory']:.2f} |")
        ratios = (
            f"{runs['TRL'][key] / runs['dayfly'][key]:.2f}" for key in ("step_wall", "step_cpu", "memory")
        )
        print(f"| {work} | TRL over dayfly | | {' | '.join(ratios)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--threads", default="1")
    parser.add_argument("--train", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.train:
        return train(*given.train)
    os.environ["OMP_NUM_THREADS"] = given.threads
    has_learnt = not given.seeds or learns(given.seeds)
    if given.steps:
        race(given.steps)
    sys.exit(0 if has_learnt else 1)


if __name__ == "__main__":
    main()
