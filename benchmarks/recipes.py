"""The `sft` and `dpo` recipes beside TRL's trainers: python benchmarks/recipes.py [--seeds N] [--rows KIND]

Both train a LoRA adapter on the same model-written rows, each in a process of its own, with the same model,
precision, threads, optimizer and schedule. They take turns at every step, so that a change in the machine's
speed hits both, and the first steps are not timed. Stock peft then scores both adapters.
TRL packs the rows of `sft`, which is its fastest way. With --unpacked it gets the very batches of dayfly.
Exits 1 if a seed's ratio is over 10% from the median, or if dayfly is slower, larger or learns less.
"""

import argparse
import functools
import itertools
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from dayfly.data import coverage
from dayfly.spec.recipes import of_its_kind
from dayfly.trainer.recipes.row_order import Order

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS = [json.loads(line) for line in Path(__file__).with_name("sft_rows.jsonl").read_text().splitlines()]
BATCH, HELD_OUT, EPOCHS, WARM_UP, BETA = 4, 0.2, 3, 3, 0.1
RATES = {"sft": 2e-4, "dpo": 2e-5}
TRAINERS = ("dayfly", "TRL")
TRL_PACK = 256  # tokens
Run = dict[str, float]


def turn(role: str, text: str) -> list[dict[str, str]]:
    return [{"role": role, "content": text}]


CHATS = [
    {"prompt": turn("user", one["prompt"]), "completion": turn("assistant", one["completion"])}
    for one in ROWS
]
DATA: dict[str, tuple[str, list[Any]]] = {
    "chat": ("sft", CHATS),
    # dayfly's worst case: every token has a label, and the rows share no prefix.
    "text": ("sft", [{"text": f"{row['prompt']}\n{row['completion']}"} for row in ROWS]),
    # The rejected answer is another ticket's.
    "pairs": (
        "dpo",
        [
            {"prompt": row["prompt"], "chosen": row["completion"], "rejected": other["completion"]}
            for row, other in itertools.pairwise(CHATS[:31])
        ],
    ),
}


def split(data: str, seed: int) -> tuple[list[Any], list[Any]]:
    """The training rows and the held-out ones."""
    rows = DATA[data][1]
    mixed = [rows[Order(len(rows), seed).row(place)] for place in range(len(rows))]
    count = coverage.held_out(len(rows), HELD_OUT)
    return mixed[count:], mixed[:count]


@dataclass
class Clock:
    """Times a trainer's steps. Before each, it waits for its turn."""

    steps: list[tuple[int, float]] = field(default_factory=list)  # tokens and seconds
    began: float = 0

    def start(self) -> None:
        print(sum(tokens for tokens, _ in self.steps), file=sys.__stdout__, flush=True)
        input()
        self.began = time.monotonic()

    def stop(self, tokens: int) -> None:
        self.steps.append((tokens, time.monotonic() - self.began))


def with_dayfly(data: str, seed: int, folder: Path, clock: Clock) -> None:
    from dayfly.trainer.recipes import dpo, sft
    from dayfly.trainer.recipes.distributed import World
    from dayfly.trainer.recipes.loop import Loop

    kind, files, run = DATA[data][0], {}, Loop.run
    for key, rows in zip(("dataset", "eval_dataset"), split(data, seed), strict=True):
        files[key] = str(folder / f"{key}.jsonl")
        Path(files[key]).write_text("".join(json.dumps(row) + "\n" for row in rows))
    for name in ("OUTPUT_DIR", "CHECKPOINT_DIR", "METRICS_FILE"):
        os.environ[f"DAYFLY_{name}"] = str(folder / "metrics" if "FILE" in name else folder)

    def timed(loop: Any, step: Any, _: Any) -> None:
        def in_turn() -> None:
            before = loop.at.tokens
            clock.start()
            step()
            clock.stop(loop.at.tokens - before)

        run(loop, in_turn, lambda _: None)

    Loop.run = timed
    given = {
        "kind": kind,
        "model": MODEL,
        "epochs": EPOCHS,
        "batch_size": BATCH,
        "learning_rate": RATES[kind],
    }
    recipe, settings = {"sft": sft, "dpo": dpo}[kind], of_its_kind(given | files | {"seed": seed})
    with World.joined() as world:
        recipe.train(recipe.Settings.of(settings.model_dump()), world)
    shutil.unpack_archive(folder / "adapter.zip", folder / "adapter")


def with_trl(data: str, seed: int, folder: Path, clock: Clock, packs: bool) -> None:
    import datasets
    import peft
    import torch
    import transformers
    import trl

    from dayfly.trainer.recipes.loop import schedule

    kind, on_gpu, tokens = DATA[data][0], torch.cuda.is_available(), []

    class InTurn(transformers.TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            tokens.clear()
            clock.start()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            clock.stop(sum(tokens))

    class Counting(trl.SFTTrainer if kind == "sft" else trl.DPOTrainer):
        def training_step(self, model: Any, inputs: Any, *rest: Any) -> Any:
            tokens.append(int(inputs.get("attention_mask", torch.ones_like(inputs["input_ids"])).sum()))
            return super().training_step(model, inputs, *rest)

        def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
            factor = functools.partial(schedule, steps=num_training_steps)
            self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, factor)
            return self.lr_scheduler

    rows = split(data, seed)[0]
    if kind == "sft" and packs:  # on a CPU, one pack at a time is faster than two, and one pair than several
        shape = {"packing": True, "max_length": TRL_PACK, "per_device_train_batch_size": 1}
        shape |= {"gradient_accumulation_steps": 2, "num_train_epochs": EPOCHS}
    else:
        rows = [rows[number] for number in Order(len(rows), seed).batch(0, EPOCHS * len(rows))]
        shape = {"num_train_epochs": 1, "train_sampling_strategy": "sequential"} | {
            "sft": {"padding_free": True, "max_length": None, "per_device_train_batch_size": BATCH},
            "dpo": {"beta": BETA, "per_device_train_batch_size": 1, "gradient_accumulation_steps": BATCH},
        }[kind]
    speed = {
        "pad_to_multiple_of": None,
        "gradient_checkpointing": False,
        "optim": "adamw_torch_fused",
        "dataloader_pin_memory": on_gpu,
    }
    quiet = {"save_strategy": "no", "logging_strategy": "no", "report_to": "none", "disable_tqdm": True}
    same = {"learning_rate": RATES[kind], "seed": seed, "bf16": on_gpu, "use_cpu": not on_gpu}
    transformers.set_seed(seed)
    trainer = Counting(
        transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="bfloat16" if on_gpu else "float32"),
        args=(trl.SFTConfig if kind == "sft" else trl.DPOConfig)(str(folder), **shape | speed | quiet | same),
        train_dataset=datasets.Dataset.from_list(rows),
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear"),
        callbacks=[InTurn()],
    )
    trainer.train()
    trainer.model.save_pretrained(folder / "adapter", save_embedding_layers=False)


def train(trainer: str, data: str, seed: str, folder: str, packs: bool) -> None:
    import torch

    clock, sys.stdout = Clock(), sys.stderr  # the real one is for taking turns
    work = with_dayfly if trainer == "dayfly" else functools.partial(with_trl, packs=packs)
    work(data, int(seed), Path(folder), clock)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else resident
    timed, seconds = map(sum, zip(*clock.steps[WARM_UP:], strict=True))
    run = {"tokens": sum(tokens for tokens, _ in clock.steps), "steps": len(clock.steps), "seconds": seconds}
    Path(folder, "run.json").write_text(json.dumps(run | {"speed": timed / seconds, "memory": peak / 1e9}))


def in_turns(data: str, seed: int, scratch: Path) -> dict[str, Run]:
    """The trainer that has had fewer tokens makes the next step, while the other waits."""
    processes = {}
    for name in TRAINERS:
        (folder := scratch / name).mkdir(parents=True)
        command = [sys.executable, __file__, *sys.argv[1:], "--train", name, data, str(seed), str(folder)]
        with (folder / "log").open("w") as log:
            processes[name] = subprocess.Popen(
                command, -1, None, subprocess.PIPE, subprocess.PIPE, log, text=True
            )
    waiting = {name: process.stdout.readline() for name, process in processes.items()}
    while waiting := {name: line for name, line in waiting.items() if line}:
        name = min(waiting, key=lambda name: int(waiting[name]))
        print(file=processes[name].stdin, flush=True)
        waiting[name] = processes[name].stdout.readline()
    for name, process in processes.items():
        if process.wait():
            sys.exit((scratch / name / "log").read_text())
    return {name: json.loads((scratch / name / "run.json").read_text()) for name in TRAINERS}


def held_out_losses(data: str, seed: int, scratch: Path) -> dict[str, float]:
    """By stock transformers and peft, a row at a time."""
    import peft
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")

    @torch.no_grad()
    def losses(model: Any, row: Any, answer: str) -> Any:
        """Of each token that is learnt."""
        if "text" in row:
            ids, start = tokenizer(row["text"] + tokenizer.eos_token)["input_ids"], 1
        else:
            ids = tokenizer.apply_chat_template(row["prompt"] + row[answer])["input_ids"]
            start = len(tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True)["input_ids"])
        logits = model(input_ids=torch.tensor([ids[:-1]]), logits_to_keep=len(ids) - start).logits[0]
        return torch.nn.functional.cross_entropy(logits, torch.tensor(ids[start:]), reduction="none")

    def preferences(model: Any) -> Any:
        return torch.stack(
            [losses(model, row, "rejected").sum() - losses(model, row, "chosen").sum() for row in rows]
        )

    rows, is_dpo, found = split(data, seed)[1], DATA[data][0] == "dpo", {}
    before = preferences(model) if is_dpo else None
    for name in TRAINERS:
        adapted = peft.PeftModel.from_pretrained(model, scratch / name / "adapter")
        if is_dpo:
            each = -torch.nn.functional.logsigmoid(BETA * (preferences(adapted) - before))
        else:
            each = torch.cat([losses(adapted, row, "completion") for row in rows])
        found[name], model = each.mean().item(), adapted.unload()
    return found


def spread(values: list[float], digits: int) -> str:
    extremes = f" ({min(values):.{digits}f} to {max(values):.{digits}f})"
    return f"{median(values):.{digits}f}{extremes if values[1:] else ''}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", choices=DATA, action="append")
    parser.add_argument("--unpacked", action="store_true")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--train", nargs=4, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.train:
        return train(*given.train, packs=not given.unpacked)
    os.environ["OMP_NUM_THREADS"] = given.threads
    runs: dict[str, list[dict[str, Run]]] = {data: [] for data in given.rows or DATA}
    with tempfile.TemporaryDirectory() as scratch:
        trials = [
            (data, seed, Path(scratch, f"{data}-{seed}")) for seed in range(given.seeds) for data in runs
        ]
        for data, seed, folder in trials:
            runs[data].append(in_turns(data, seed, folder))
            print(data, seed, runs[data][seed], file=sys.stderr)
        # Last, since a child's peak memory starts from that of this process.
        for data, seed, folder in trials:
            for name, loss in held_out_losses(data, seed, folder).items():
                runs[data][seed][name]["loss"] = loss
    print("| rows | trainer | tokens a second | peak GB | held-out loss |\n|---|---|---|---|---|")
    verdicts = [report(data, found) for data, found in runs.items()]
    sys.exit(0 if all(verdicts) else 1)


def report(data: str, runs: list[dict[str, Run]]) -> bool:
    """Prints medians, with the least and the most. Returns whether they are as they should be."""
    for name in TRAINERS:
        digits = {"speed": 0, "memory": 2, "loss": 3}
        figures = (spread([run[name][key] for run in runs], count) for key, count in digits.items())
        print(f"| {data} | {name} | {' | '.join(figures)} |")
    pairs = [(run["dayfly"], run["TRL"]) for run in runs]
    if any(ours["tokens"] != theirs["tokens"] for ours, theirs in pairs):
        sys.exit(f"the trainers did not see the same tokens: {pairs}")
    speed, memory = ([ours[key] / theirs[key] for ours, theirs in pairs] for key in ("speed", "memory"))
    loss = [ours["loss"] - theirs["loss"] for ours, theirs in pairs]
    print(f"| {data} | ratio, or difference | {spread(speed, 2)} | {spread(memory, 2)} | {spread(loss, 3)} |")
    repeats = all(abs(one / median(speed) - 1) <= 0.1 for one in speed)
    return repeats and min(speed) > 1 and median(memory) < 1 and median(loss) < 0.02


if __name__ == "__main__":
    main()
