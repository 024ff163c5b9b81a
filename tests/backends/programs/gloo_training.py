"""FSDP and DDP on two gloo ranks: a model of containers trains like a model of dicts."""

import sys
import warnings
from pathlib import Path

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModule, TensorDictSequential

sys.path.insert(0, str(Path(__file__).parents[2]))
from batches import KINDS, assert_like
from gloo_basics import RANK, main

# A tensor that passes through a module is a view to FSDP, in a dict too.
warnings.filterwarnings("ignore", "FSDP2-wrapped module")

NESTINGS = {
    "alone": (lambda batch: batch, lambda held: held),
    "in a list in a dict": (lambda batch: {"all": [batch]}, lambda held: held["all"][0]),
}


class Block(nn.Module):
    """Takes a batch and gives a new one, after checking that it has come whole."""

    def __init__(self, make, nesting, spare=False):
        super().__init__()
        self.make, (self.wrap, self.unwrap) = make, nesting
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)
        self.spare = nn.Linear(3, 3) if spare else None

    def forward(self, held):
        batch = self.unwrap(held)
        if isinstance(batch, TensorDictBase):
            assert_like(batch, self.make)
        x, y = self.first(batch["x"]).tanh(), self.second(batch["n"]["y"]).tanh()
        return self.wrap(self.make(x, y))


class Checkpointed(nn.Sequential):
    def forward(self, held):
        for block in self:
            held = checkpoint(block, held, use_reentrant=False)
        return held


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor.clone()


def train(model, batch_of, loss_of):
    """Return the first gradients, and the weights after two steps."""
    optimizer, gradients = torch.optim.SGD(model.parameters(), lr=0.1), None
    generator = torch.Generator().manual_seed(RANK)
    for _ in range(2):
        optimizer.zero_grad()
        loss_of(model(batch_of(*torch.randn(2, 4, 3, generator=generator)))).backward()
        if gradients is None:
            gradients = [whole(p.grad) for p in model.parameters() if p.grad is not None]
        optimizer.step()
    return gradients, [whole(p).detach() for p in model.parameters()]


def trained(make, nesting, parallelize, sequence=nn.Sequential, dtype=torch.float32, spare=False):
    wrap, unwrap = nesting

    def loss_of(held):
        out = unwrap(held)
        if isinstance(out, TensorDictBase):
            assert_like(out, make)
        assert out["x"].dtype == out["n"]["y"].dtype == dtype
        return out["x"].float().square().sum() + out["n"]["y"].float().sum()

    torch.manual_seed(0)
    model = parallelize(sequence(*[Block(make, nesting, spare) for _ in range(2)]))
    return train(model, lambda x, y: wrap(make(x, y)), loss_of)


def as_dict(x, y):
    return {"x": x, "n": {"y": y}}


def assert_trains_like_dicts(parallelize, **options):
    expected = trained(as_dict, NESTINGS["alone"], parallelize, **options)
    assert len(expected[0]) == 8
    for kind, make in KINDS.items():
        for place, nesting in NESTINGS.items():
            found = trained(make, nesting, parallelize, **options)
            torch.testing.assert_close(found, expected, msg=f"{kind}, {place}: {{}}".format)


def sharding(**policy):
    options = {"mesh": init_device_mesh("cpu", (2,)), "mp_policy": MixedPrecisionPolicy(**policy)}

    def shard(model):
        for block in model:
            fully_shard(block, **options)
        return fully_shard(model, **options)

    return shard


def check_fully_shard():
    assert_trains_like_dicts(sharding())


def check_fully_shard_casts_the_inputs():
    assert_trains_like_dicts(sharding(param_dtype=torch.bfloat16), dtype=torch.bfloat16)


def check_fully_shard_casts_the_outputs():
    shard = sharding(param_dtype=torch.bfloat16, output_dtype=torch.float64)
    assert_trains_like_dicts(shard, dtype=torch.float64)


def check_fully_shard_with_checkpoints():
    assert_trains_like_dicts(sharding(), sequence=Checkpointed)


def check_ddp_finds_the_unused_parameters():
    def parallelize(model):
        return DistributedDataParallel(model, find_unused_parameters=True)

    assert_trains_like_dicts(parallelize, spare=True)


def check_ddp_with_a_static_graph():
    assert_trains_like_dicts(lambda model: DistributedDataParallel(model, static_graph=True))


def check_fully_shard_of_modules_that_write_into_their_input():
    torch.manual_seed(0)
    plain = sharding()(nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)))
    expected = train(plain, lambda x, _: x, lambda out: out.square().sum())

    torch.manual_seed(0)
    steps = [TensorDictModule(nn.Linear(3, 3), [a], [b]) for a, b in ("xh", "hy")]
    model = sharding()(TensorDictSequential(*steps))
    found = train(
        model, lambda x, _: TensorDict(x=x, batch_size=[4]), lambda td: td["y"].square().sum()
    )
    torch.testing.assert_close(found, expected)


if __name__ == "__main__":
    main(globals())
