"""A hand-written loop that overwrites one file."""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

path = Path(sys.argv[1] if sys.argv[1:] else "out", "ckpt.pt")
path.parent.mkdir(parents=True, exist_ok=True)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 64), torch.nn.Dropout(0.2), torch.nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

done = 0
if path.exists():
    saved = torch.load(path)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    torch.set_rng_state(saved["random"])
    done = saved["step"]

for step in range(done + 1, 61):
    rows = torch.randn(8, 4)
    loss = torch.nn.functional.mse_loss(model(rows), rows.sum(1, keepdim=True))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    with path.with_name("log.txt").open("a") as log:
        print(step, loss.item(), file=log)
    if step % 10 == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state | {"random": torch.get_rng_state(), "step": step}, path)

save_file(model.state_dict(), "final.safetensors")
