"""A job: trains on one thread, logs each step and saves now and then. Its last line has its figures."""

import json
import os
import sys
import time
from pathlib import Path

import torch

WIDTH, LAYERS, BATCH, WARM_UP_STEPS = 512, 4, 256, 10


def main(seconds: float, save_seconds: float) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    blocks = ((torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh()) for _ in range(LAYERS))
    model = torch.nn.Sequential(*(layer for block in blocks for layer in block))
    optimizer = torch.optim.AdamW(model.parameters())

    def train() -> float:
        batch = torch.randn(BATCH, WIDTH)
        loss = (model(batch) - batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    for _ in range(WARM_UP_STEPS):
        train()
    with (
        Path(os.environ["DAYFLY_OUTPUT_DIR"], "train.log").open("a", buffering=1) as log,
        Path(os.environ["DAYFLY_METRICS_FILE"]).open("a", buffering=1) as metrics,
    ):
        steps, saves, began, cpu_began = 0, 0, time.perf_counter(), time.thread_time()
        while (passed := time.perf_counter() - began) < seconds:
            steps += 1
            line = json.dumps({"step": steps, "loss": train()})
            for file in (sys.stdout, log, metrics):
                print(line, file=file, flush=True)
            if passed >= saves * save_seconds:
                saves += 1
                # In place, which is the dearer way: the agent must copy such a file before it sends it.
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                torch.save(state, Path(os.environ["DAYFLY_CHECKPOINT_DIR"], "last.pt"))
        cpu_seconds = time.thread_time() - cpu_began
    print("trained", steps, passed, cpu_seconds, flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
