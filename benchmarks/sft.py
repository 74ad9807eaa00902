"""The `sft` recipe beside TRL's SFTTrainer: python benchmarks/sft.py [--seeds N] [--threads N]

Both train a LoRA adapter for one epoch on the same model-written rows, each in a process of its own, with the
same model, precision, threads, optimizer and schedule. Stock peft then scores both adapters.
Exits 1 unless, on chat rows, dayfly is 1.5 times as fast, takes less memory and learns as well.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from dayfly.spec.recipes import Sft
from dayfly.trainer.recipes.row_order import Order

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS = [json.loads(line) for line in Path(__file__).with_name("sft_rows.jsonl").read_text().splitlines()]
# Plain text is dayfly's worst case: every token has a label, and the rows share no prefix.
DATA = {"chat": ROWS, "plain text": [{"text": f"{row['prompt']}\n{row['completion']}"} for row in ROWS[:20]]}
BATCH, HELD_OUT, RATE, TARGET = 4, 0.2, 1e-3, 1.5
TRL_PACK = 256  # tokens
Run = dict[str, float]


def split(data: str, seed: int) -> tuple[list[Any], list[Any]]:
    """The training rows and the held-out ones as dayfly picks them, in TRL's form."""
    order = Order(len(DATA[data]), HELD_OUT, seed)
    rows = [
        row
        if "text" in row
        else {
            "prompt": [{"role": "user", "content": row["prompt"]}],
            "completion": [{"role": "assistant", "content": row["completion"]}],
        }
        for row in DATA[data]
    ]
    return [rows[n] for n in order.batch(0, order.training_rows)], [rows[n] for n in order.held_out]


def with_dayfly(data: str, seed: int, folder: Path) -> Run:
    from dayfly.trainer.recipes import sft
    from dayfly.trainer.recipes.distributed import World

    dataset, steps = folder / "rows.jsonl", len(split(data, seed)[0]) // BATCH
    dataset.write_text("".join(json.dumps(row) + "\n" for row in DATA[data]))
    for name in ("OUTPUT_DIR", "CHECKPOINT_DIR", "METRICS_FILE"):
        os.environ[f"DAYFLY_{name}"] = str(folder / "metrics" if "FILE" in name else folder)
    given = {"max_steps": steps, "batch_size": BATCH, "learning_rate": RATE, "eval_fraction": HELD_OUT}
    recipe = Sft(kind="sft", model=MODEL, dataset=str(dataset), seed=seed, **given)
    with World.joined() as world:
        sft.train(sft.Settings.of(recipe.model_dump()), world)
    shutil.unpack_archive(folder / "adapter.zip", folder / "adapter")
    last = [json.loads(line) for line in (folder / "metrics").read_text().splitlines() if "tokens" in line][
        -1
    ]
    return {"tokens": last["tokens"], "speed": last["tokens_per_second"], "steps": steps}


def with_trl(data: str, seed: int, folder: Path, **changes: Any) -> Run:
    import datasets
    import peft
    import torch
    import transformers
    import trl

    class Clock(transformers.TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            self.began = time.monotonic()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            self.seconds = time.monotonic() - self.began

    rows, clock, on_gpu = split(data, seed)[0], Clock(), torch.cuda.is_available()
    speed = {
        "packing": True,
        "padding_free": True,
        "max_length": TRL_PACK,
        "per_device_train_batch_size": 1,  # on a CPU, faster than two packs at once, and than no packing
        "gradient_accumulation_steps": 2,
        "pad_to_multiple_of": "auto" if on_gpu else None,
        "gradient_checkpointing": False,
        "optim": "adamw_torch_fused",
        "dataloader_pin_memory": on_gpu,
    }
    quiet = {"save_strategy": "no", "logging_strategy": "no", "report_to": "none", "disable_tqdm": True}
    same = {"num_train_epochs": 1, "learning_rate": RATE, "seed": seed, "bf16": on_gpu, "use_cpu": not on_gpu}
    transformers.set_seed(seed)
    trainer = trl.SFTTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="bfloat16" if on_gpu else "float32"),
        trl.SFTConfig(str(folder), **speed | quiet | same | changes),
        train_dataset=datasets.Dataset.from_list(rows),
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear"),
        callbacks=[clock],
    )
    trainer.train()
    trainer.model.save_pretrained(folder / "adapter", save_embedding_layers=False)
    tokens = sum(len(pack) for pack in trainer.train_dataset["input_ids"])
    return {"tokens": tokens, "speed": tokens / clock.seconds, "steps": trainer.state.global_step}


TRAINERS = {"dayfly": with_dayfly, "TRL": with_trl}


def train(trainer: str, data: str, seed: str, folder: str) -> None:
    import torch

    run = TRAINERS[trainer](data, int(seed), Path(folder))
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else resident
    Path(folder, "run.json").write_text(json.dumps(run | {"memory": peak / 1e9}))


def held_out_losses(data: str, seed: int, adapters: dict[str, Path]) -> dict[str, float]:
    """By stock transformers and peft, a row at a time."""
    import peft
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    rows = []
    for row in split(data, seed)[1]:
        if "text" in row:
            rows.append((tokenizer(row["text"] + tokenizer.eos_token)["input_ids"], 1))
        else:
            asked = tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True)["input_ids"]
            rows.append(
                (tokenizer.apply_chat_template(row["prompt"] + row["completion"])["input_ids"], len(asked))
            )

    @torch.no_grad()
    def loss(model: Any) -> float:
        total = 0.0
        for ids, start in rows:
            logits = model(input_ids=torch.tensor([ids[:-1]]), logits_to_keep=len(ids) - start).logits[0]
            total += torch.nn.functional.cross_entropy(
                logits, torch.tensor(ids[start:]), reduction="sum"
            ).item()
        return total / sum(len(ids) - start for ids, start in rows)

    losses = {}
    for name, folder in adapters.items():
        adapted = peft.PeftModel.from_pretrained(model, folder)
        losses[name], model = loss(adapted), adapted.unload()
    return losses


def spread(values: list[float], digits: int) -> str:
    extremes = f" ({min(values):.{digits}f} to {max(values):.{digits}f})"
    return f"{median(values):.{digits}f}{extremes if values[1:] else ''}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", default="2")
    parser.add_argument("--train", nargs=4, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.train:
        return train(*given.train)
    os.environ["OMP_NUM_THREADS"] = given.threads
    runs: dict[str, dict[str, list[Run]]] = {data: {name: [] for name in TRAINERS} for data in DATA}
    with tempfile.TemporaryDirectory() as scratch:
        trials = [*(("chat", seed) for seed in range(given.seeds)), ("plain text", 0)]
        for data, seed in trials:
            for name in sorted(TRAINERS, reverse=seed % 2 == 1):  # they take turns to go first
                (folder := Path(scratch, f"{data} {seed} {name}")).mkdir()
                command = [sys.executable, __file__, "--train", name, data, str(seed), str(folder)]
                if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                    sys.exit(done.stderr)
                runs[data][name].append(json.loads((folder / "run.json").read_text()))
                print(data, seed, name, runs[data][name][-1], file=sys.stderr)
        # Last, since a child's peak memory starts from that of this process.
        for data, seed in trials:
            adapters = {name: Path(scratch, f"{data} {seed} {name}", "adapter") for name in TRAINERS}
            for name, loss in held_out_losses(data, seed, adapters).items():
                runs[data][name][seed]["loss"] = loss
    sys.exit(0 if report(runs) else 1)


def report(runs: dict[str, dict[str, list[Run]]]) -> bool:
    """Medians, with the least and the most. Whether the target is met."""
    print("| rows | trainer | tokens a second | peak memory, GB | held-out loss |\n|---|---|---|---|---|")
    met = {}
    for data, of in runs.items():
        for name, found in of.items():
            figures = (
                spread([run[key] for run in found], n)
                for key, n in (("speed", 0), ("memory", 2), ("loss", 3))
            )
            print(f"| {data} | {name} | {' | '.join(figures)} |")
        pairs = list(zip(of["dayfly"], of["TRL"], strict=True))
        if any(ours["tokens"] != theirs["tokens"] for ours, theirs in pairs):
            sys.exit(f"the trainers did not see the same tokens: {pairs}")
        speed, memory = ([ours[key] / theirs[key] for ours, theirs in pairs] for key in ("speed", "memory"))
        loss = [ours["loss"] - theirs["loss"] for ours, theirs in pairs]
        compared = " | ".join((spread(speed, 2), spread(memory, 2), spread(loss, 3)))
        print(f"| {data} | ratio, or difference in loss | {compared} |")
        met[data] = median(speed) >= TARGET and median(memory) < 1 and median(loss) < 0.02
    return met["chat"]


if __name__ == "__main__":
    main()
