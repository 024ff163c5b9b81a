"""Train and predict with Lightning, with containers as the data set, batches and predictions."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader

from tensordict import TensorDict, cat


def make_data(rows: int = 64) -> TensorDict:
    """Return a data set whose targets are the sums of the features."""
    features = torch.randn(rows, 3, generator=torch.Generator().manual_seed(0))
    names = [f"sample-{row}" for row in range(rows)]
    return TensorDict(features=features, target=features.sum(-1), name=names, batch_size=[rows])


class Regression(lightning.LightningModule):
    """A linear model that accepts a container and returns one."""

    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(3, 1)

    def forward(self, batch: TensorDict) -> TensorDict:
        prediction = self.layer(batch["features"]).squeeze(-1)
        return batch.select("name").set("prediction", prediction)

    def training_step(self, batch: TensorDict) -> torch.Tensor:
        loss = nn.functional.mse_loss(self(batch)["prediction"], batch["target"])
        self.log("loss", loss, on_step=False, on_epoch=True, batch_size=len(batch))
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.2)


def fit_and_predict(data: TensorDict) -> TensorDict:
    """Train a model on the data, and return its prediction for each row."""
    model = Regression()
    trainer = lightning.Trainer(
        accelerator="cpu",
        precision="bf16-mixed",
        max_epochs=5,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, DataLoader(data, batch_size=16, shuffle=True))
    return cat(trainer.predict(model, DataLoader(data, batch_size=16)))


def main() -> None:
    """Run the recipe."""
    lightning.seed_everything(0)
    data = make_data()
    predictions = fit_and_predict(data)
    errors = (predictions["prediction"] - data["target"]).abs()
    worst = predictions[errors.argmax()]
    print(f"{len(predictions)} predictions. Largest error: {errors.max():.3f}, on {worst['name']}.")


if __name__ == "__main__":
    main()
