import lightning
import tiny  # noqa: F401 (only the project's requirements bring it)
import torch


class Regression(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.save_hyperparameters()
        self.net, self.epochs = torch.nn.Linear(4, 1), set()

    def training_step(self, batch):
        self.epochs.add(self.current_epoch)
        return torch.nn.functional.mse_loss(self.net(batch), batch.sum(1, keepdim=True))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.hparams.lr)
