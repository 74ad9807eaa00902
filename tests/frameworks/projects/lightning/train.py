import argparse
import os
from pathlib import Path

import lightning
import torch
from regression import Regression

EPOCHS = 2
parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--lr", type=float, default=0.01)
options = parser.parse_args()

model, rows = Regression(options.lr), torch.utils.data.DataLoader(torch.randn(16, 4), batch_size=8)
saved = max(Path(options.out).rglob("*.ckpt"), key=os.path.getmtime, default=None)
lightning.Trainer(default_root_dir=options.out, max_epochs=EPOCHS).fit(model, rows, ckpt_path=saved)
Path(options.out, "report.txt").write_text(f"{len(model.epochs)} epochs at {options.lr}")
