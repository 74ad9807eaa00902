"""torch.distributed.checkpoint, in one process or sharded over WORLD_SIZE of them."""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

parser = argparse.ArgumentParser()
parser.add_argument("folder", nargs="?", default="checkpoint")
parser.add_argument("--async-save", action="store_true")
options = parser.parse_args()

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.Dropout(0.2), torch.nn.Linear(16, 2))
rank, is_sharded = 0, "WORLD_SIZE" in os.environ
if is_sharded:
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    fully_shard(model, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
    torch.manual_seed(rank)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


def state():
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, f"random-{rank}": torch.get_rng_state()}


done = max((int(path.name.removeprefix("step-")) for path in Path(options.folder).glob("step-*")), default=0)
if done:
    dcp.load(saved := state(), checkpoint_id=f"{options.folder}/step-{done}")
    set_state_dict(model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"])
    torch.set_rng_state(saved[f"random-{rank}"])

saving = None
for step in range(done + 1, 61):
    rows = torch.randn(8, 4)
    torch.nn.functional.mse_loss(model(rows), rows[:, :2]).backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 10 == 0 and options.async_save:
        if saving:
            saving.result()
        saving = dcp.async_save(state(), checkpoint_id=f"{options.folder}/step-{step}")
    elif step % 10 == 0:
        dcp.save(state(), checkpoint_id=f"{options.folder}/step-{step}")
if saving:
    saving.result()

weights = model.state_dict()
if is_sharded:
    weights = {name: shard.full_tensor() for name, shard in weights.items()}
    dist.destroy_process_group()
if rank == 0:
    save_file(weights, "final.safetensors")
