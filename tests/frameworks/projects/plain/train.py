import argparse
from pathlib import Path

import tiny  # noqa: F401 (only the project's requirements bring it)
import torch

EPOCHS = 2
parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--lr", type=float, default=0.01)
options = parser.parse_args()

Path(options.out).mkdir(exist_ok=True)
model, rows, saved, first = torch.nn.Linear(4, 1), torch.randn(16, 4), Path(options.out, "ckpt.pt"), 0
if saved.exists():
    weights, first = torch.load(saved)
    model.load_state_dict(weights)
optimizer = torch.optim.SGD(model.parameters(), lr=options.lr)
for epoch in range(first, EPOCHS):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(rows), rows.sum(1, keepdim=True)).backward()
    optimizer.step()
    torch.save((model.state_dict(), epoch + 1), saved)
Path(options.out, "report.txt").write_text(f"{EPOCHS - first} epochs at {options.lr}")
