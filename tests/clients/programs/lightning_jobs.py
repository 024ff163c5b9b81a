"""Lightning: a fit whose batches are containers, with a checkpoint and predictions."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader

from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential

QUIET = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = TensorDictSequential(
            TensorDictModule(nn.Sequential(nn.Linear(3, 8), nn.Tanh()), [("input", "x")], ["code"]),
            TensorDictModule(nn.Linear(8, 1), ["code"], ["guess"]),
        )
        self.losses = []

    def forward(self, batch):
        return self.model(batch)

    def error(self, batch):
        return nn.functional.mse_loss(self(batch)["guess"], batch["target"])

    def training_step(self, batch):
        loss = self.error(batch)
        self.losses.append(loss.detach())
        return loss

    def validation_step(self, batch):
        self.log("error", self.error(batch), batch_size=len(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def loader(shuffle=False):
    x = torch.randn(20, 3)
    data = TensorDict({"input": {"x": x}, "target": x.sum(-1, keepdim=True)}, batch_size=[20])
    return DataLoader(data, batch_size=8, shuffle=shuffle, collate_fn=lambda batch: batch)


def fit():
    model, trainer = Regression(), lightning.Trainer(max_epochs=3, accelerator="cpu", **QUIET)
    trainer.fit(model, loader(shuffle=True), loader())
    error = trainer.callback_metrics["error"]
    trainer.save_checkpoint("model.ckpt")
    predictions = trainer.predict(Regression.load_from_checkpoint("model.ckpt"), loader())
    return {
        "losses": model.losses,
        "error": error,
        "weights": model.state_dict(),
        "predictions": predictions,
    }


PROGRAMS = [fit]
