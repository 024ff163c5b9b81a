"""torch's own functions that look for tensors in a module's arguments and results."""

import dataclasses

import pytest
from batches import KINDS, Record, assert_like, dense, record

from tensordict import TensorDict, UnbatchedTensor, lazy_stack

torch = pytest.importorskip("torch")

from torch.distributed.utils import _apply_to_tensors  # noqa: E402
from torch.nn.parallel.distributed import _find_tensors  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch.utils.data._utils.pin_memory import pin_memory  # noqa: E402

X = torch.linspace(-1, 1, 12).reshape(4, 3)
EVERY_KIND = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


def test_to_others_a_container_is_no_dataclass_and_a_record_has_its_own_fields():
    @dataclasses.dataclass
    class Holder:
        batch: TensorDict

    td = dense(X, X)
    assert not dataclasses.is_dataclass(td)
    assert not dataclasses.is_dataclass(lazy_stack([td]))
    assert type(dataclasses.asdict(Holder(td))["batch"]) is TensorDict
    names = [field.name for field in dataclasses.fields(record(X, X))]
    assert names == list(Record.__annotations__)


def test_a_cast_keeps_all_but_the_dtype():
    class Noted(TensorDict):
        def __init__(self, note, **entries):
            super().__init__(entries, [4], "cpu")
            self.note = note

    uneven = lazy_stack([TensorDict(a=torch.ones(n)) for n in range(4)])
    td = Noted("kept", tag=list("abcd"), table=UnbatchedTensor(torch.ones(7)), n=uneven).lock_()
    out = _apply_to_tensors(torch.Tensor.double, td)
    assert (type(out), out.note, out.device, out[1]["tag"]) == (Noted, "kept", td.device, "b")
    assert (out.dtype, td.dtype, out["n"][3]["a"].shape) == (torch.float64, torch.float32, (3,))
    with pytest.raises(RuntimeError, match="part of another locked"):
        out["n"].unlock_()


@pytest.mark.parametrize("read", [lambda td: td["x"].values(), lambda td: td[1]["x"]])
def test_the_gradient_of_a_jagged_entry_passes_the_tensor_that_is_found(read):
    values, offsets = torch.ones(5, requires_grad=True) * 2, torch.tensor([0, 2, 5])
    td = TensorDict(x=torch.nested.nested_tensor_from_jagged(values, offsets), batch_size=[2])
    (found,), seen = _find_tensors(td), []
    found.register_hook(seen.append)
    read(td).sum().backward()
    assert len(seen) == 1
    cast = _apply_to_tensors(torch.Tensor.double, td)["x"]
    assert (cast.dtype, [len(part) for part in cast.unbind()]) == (torch.float64, [2, 3])


@EVERY_KIND
def test_checkpoint_under_autocast_gives_the_gradients_of_a_dict(make):
    def gradients(make):
        torch.manual_seed(0)
        first, second = torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)

        def block(batch):
            return make(second(batch["x"]).tanh(), second(batch["n"]["y"]))

        with torch.autocast("cpu"):
            out = checkpoint(block, make(first(X), first(-X)), use_reentrant=False)
        assert out["x"].dtype == torch.bfloat16
        (out["x"] * out["n"]["y"]).sum().backward()
        return first.weight.grad, second.weight.grad

    torch.testing.assert_close(gradients(make), gradients(lambda x, y: {"x": x, "n": {"y": y}}))


@EVERY_KIND
def test_the_loader_pins_a_container_whole(make, monkeypatch):
    # Pinning needs an accelerator, so a change of the values stands in for it.
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor + 1)
    batch = pin_memory({"all": [make(X, X)]})["all"][0]
    assert_like(batch, make)
    assert batch["n", "y"].equal(X + 1)


def test_keys_that_a_module_sets_in_fsdps_copy_reach_the_caller():
    td = TensorDict(x=X, old=X, n={"y": X}, batch_size=[4])
    copy = _apply_to_tensors(torch.Tensor.double, td)
    copy.update({"out": X + 1, ("n", "z"): X + 2}).del_("old")
    assert list(td.keys(True, True)) == ["x", ("n", "y"), ("n", "z"), "out"]
    assert (td["x"] is X, td["out"] is copy["out"]) == (True, True)
