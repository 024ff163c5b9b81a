"""Training with Lightning and accelerate gives the weights that batches of dicts give."""

from pathlib import Path

import lightning
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from batches import KINDS, assert_like, dense
from ranks import assert_passed, checks_in, run_ranks
from torch.utils.data import DataLoader

from tensordict import TensorDictBase

# Lightning advises on workers and loggers, and uses what torch has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

ROWS = torch.linspace(-1, 1, 24).reshape(8, 3)


def as_dict(x, y):
    return {"x": x, "n": {"y": y}}


def loader(make):
    return DataLoader(ROWS, 4, collate_fn=lambda rows: make(torch.stack(rows), -torch.stack(rows)))


def checked(batch, make, dtype):
    if isinstance(batch, TensorDictBase):
        assert_like(batch, make)
    assert batch["x"].dtype == batch["n"]["y"].dtype == dtype
    return batch


def loss_of(batch):
    return (batch["x"] - batch["n"]["y"]).square().mean()


class Model(lightning.LightningModule):
    def __init__(self, make):
        super().__init__()
        torch.manual_seed(0)
        self.make, self.layer = make, torch.nn.Linear(3, 3)

    def forward(self, batch):
        checked(batch, self.make, self.layer.weight.dtype)
        return self.make(self.layer(batch["x"]), self.layer(batch["n"]["y"]))

    def training_step(self, batch):
        loss = loss_of(self(batch))
        self.log("loss", loss, on_epoch=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.5)


def fitted(make, precision, folder):
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    trainer = lightning.Trainer(
        accelerator="cpu", precision=precision, max_epochs=1, default_root_dir=folder, **quiet
    )
    model = Model(make)
    trainer.fit(model, loader(make))
    return model.layer.weight, trainer.callback_metrics["loss_epoch"]


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("precision", ["bf16-true", "bf16-mixed", "64-true"])
def test_lightning(make, precision, tmp_path):
    found = fitted(make, precision, tmp_path)
    torch.testing.assert_close(found, fitted(as_dict, precision, tmp_path), rtol=0, atol=0)
    assert not torch.allclose(found[0].float(), Model(make).layer.weight, atol=0.01)


@pytest.fixture
def accelerator():
    yield Accelerator(cpu=True, mixed_precision="bf16")
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_accelerate(make, accelerator):
    def trained(make):
        model = Model(make)
        parts = accelerator.prepare(model, model.configure_optimizers(), loader(make))
        model, optimizer, batches = parts
        for batch in batches:
            optimizer.zero_grad()
            accelerator.backward(loss_of(checked(model(batch), make, torch.float32)))
            optimizer.step()
        return model.layer.weight

    assert trained(make).equal(trained(as_dict))


def test_accelerate_takes_a_container_as_the_data_set(accelerator):
    batches = list(accelerator.prepare(DataLoader(dense(ROWS, ROWS), 4)))
    assert_like(batches[1], dense)
    assert batches[1]["x"].equal(ROWS[4:])


def test_accelerate_on_two_ranks(tmp_path):
    program = Path(__file__).with_name("programs") / "two_ranks.py"
    assert_passed(run_ranks(program, 2, tmp_path, GLOO_SOCKET_IFNAME="lo"), checks_in(program))
