"""Lightning. With --best it also keeps the three best checkpoints, and exports the best."""

import argparse
import os
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from safetensors.torch import save_file
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):
    """No dropout or shuffling: Lightning does not save the random state."""

    def __init__(self, width=16):
        super().__init__()
        self.save_hyperparameters()
        self.net = torch.nn.Sequential(torch.nn.Linear(4, width), torch.nn.Tanh(), torch.nn.Linear(width, 1))

    def training_step(self, batch):
        loss = torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", torch.nn.functional.mse_loss(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.003)


parser = argparse.ArgumentParser()
parser.add_argument("folder", nargs="?")
parser.add_argument("--best", action="store_true")
options = parser.parse_args()

lightning.seed_everything(0)
model, rows = Regression(), torch.randn(80, 4)
answers = rows.sum(1, keepdim=True)
training = DataLoader(TensorDataset(rows, answers), batch_size=8)
# With the answers negated, the validation loss only rises and the first checkpoint is the best.
validation = DataLoader(TensorDataset(rows, -answers), batch_size=80)

# Lightning forgets its best models if their folder changes, and the default one does at each start.
best = ModelCheckpoint("best", monitor="val_loss", save_top_k=3)
callbacks = [best, ModelCheckpoint()] if options.best else []
trainer = lightning.Trainer(default_root_dir=options.folder, max_epochs=6, callbacks=callbacks)
saved = Path(trainer.default_root_dir).glob("lightning_logs/*/checkpoints/*.ckpt")
trainer.fit(model, training, validation, ckpt_path=max(saved, key=os.path.getmtime, default=None))

save_file(model.state_dict(), "final.safetensors")
if options.best:
    save_file(Regression.load_from_checkpoint(best.best_model_path).state_dict(), "best.safetensors")
