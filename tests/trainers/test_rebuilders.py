"""The functions of Lightning and accelerate that map over a batch and build it again."""

import pytest
import torch
from accelerate import utils
from batches import KINDS, Record, assert_like, dense, record
from lightning_utilities import apply_to_collection
from lightning_utilities.core.apply_func import apply_to_collections
from stores import run_python

from tensordict import MetaData, NonTensorData, TensorDict, UnbatchedTensor, lazy_stack

X = torch.arange(8.0).reshape(4, 2)

MAPS = {
    "lightning": lambda function, data: apply_to_collection(data, torch.Tensor, function),
    "accelerate": utils.recursively_apply,
}


@pytest.fixture(params=KINDS.values(), ids=KINDS)
def make(request):
    return request.param


@pytest.fixture(params=MAPS.values(), ids=MAPS)
def mapped(request):
    return request.param


def test_a_cast_keeps_everything_else_and_the_gradient(make, mapped):
    x = X.clone().requires_grad_()
    given = make(x * 2, x[:, 0])
    batch = mapped(torch.Tensor.double, {"all": [given]})["all"][0]
    assert_like(batch, make)
    assert (batch.dtype, given.dtype) == (torch.float64, torch.float32)
    assert batch.is_locked == given.is_locked
    (batch["x"].sum() + batch["n", "y"].sum()).backward()
    assert x.grad.tolist() == [[3, 2]] * 4


def test_the_batch_size_follows_the_rows(make, mapped):
    batch = mapped(lambda x: torch.cat([x, x]), make(X, X[:, 0]))
    assert_like(batch, make, rows=8)
    assert batch["n", "y"].tolist() == [0, 2, 4, 6] * 2


@pytest.mark.parametrize(
    ("function", "batch_size", "names"),
    [
        (lambda x: x[None], (1, 4), [None, "row"]),
        (lambda x: x[..., None], (4,), ["row"]),
        (lambda x: x[0], (), []),
        (torch.sum, (), []),
        (lambda x: x.sum().item(), (), []),
    ],
)
def test_other_shapes(mapped, function, batch_size, names):
    batch = mapped(function, dense(X, X[:, 0]))
    assert (batch.batch_size, batch["n"].batch_size, batch.names) == (batch_size, batch_size, names)
    assert batch.get("task").data == "reach"


def test_entries_of_every_kind_and_the_device(mapped):
    entries = {
        "x": X,
        "tag": list("abcd"),
        "config": MetaData[dict]({"a": 1}),
        "table": UnbatchedTensor(torch.ones(7)),
        "empty": TensorDict(batch_size=[4, 5]),
    }
    td = TensorDict(entries, [4], device="cpu")
    out = mapped(torch.Tensor.double, td)
    assert (out.device, out["x"].dtype, out["empty"].shape) == (td.device, torch.float64, (4, 5))
    assert (out[2]["tag"], out["config"], out[0]["table"].shape) == ("c", {"a": 1}, (7,))
    assert mapped(lambda x: x.to("meta"), td).device is None
    with pytest.raises(RuntimeError, match=r"'tag'.*Exclude"):
        mapped(lambda x: x[:2], td)
    assert mapped(torch.Tensor.double, [NonTensorData("a")])[0].data == "a"


def test_members_that_differ_are_refused(mapped):
    stack = lazy_stack([TensorDict(a=X, b=X), TensorDict(a=X)])
    with pytest.raises(RuntimeError, match=r"members differ.*tensordicts"):
        mapped(torch.Tensor.double, stack)
    assert lazy_stack(mapped(torch.Tensor.double, stack.tensordicts))[0]["b"].dtype == torch.float64


def test_a_constructor_in_the_mapped_function_is_an_ordinary_call():
    td = TensorDict(x=X, batch_size=[4])
    assert apply_to_collection([td], TensorDict, lambda td: TensorDict(dict(td)))[0].shape == ()
    assert TensorDict({key: value for key, value in td.items()}).batch_size == ()  # noqa: C416


def test_lightning_still_reaches_the_other_fields_of_a_record():
    out = apply_to_collection(record(X, X[:, 0]), str, str.upper)
    assert (type(out), out.batch_size, out.task) == (Record, (4,), "REACH")


def test_lightning_maps_two_containers():
    td = dense(X, X[:, 0]).exclude("task")
    out = apply_to_collections(td, td, torch.Tensor, torch.add)
    assert (out.batch_size, out.names, out["x"].tolist()) == ((4,), ["row"], (X * 2).tolist())


def test_accelerate_converts_and_moves(make):
    batch = make(X.bfloat16(), X[:, 0].half())
    converted, moved = utils.convert_to_fp32(batch), utils.send_to_device([batch], "meta")[0]
    assert_like(converted, make)
    assert_like(moved, make)
    assert (converted.dtype, moved["n", "y"].device.type) == (torch.float32, "meta")
    assert utils.find_batch_size(batch.exclude("task")) == 4


def test_accelerate_converts_an_unbatched_entry():
    td = TensorDict(x=X, table=UnbatchedTensor(torch.ones(7).half()), batch_size=[4])
    table = utils.convert_to_fp32(td)[0]["table"]
    assert (table.dtype, table.shape) == (torch.float32, (7,))


def test_accelerate_joins_and_slices():
    td = dense(X, X[:, 0]).exclude("task")
    joined = utils.concatenate([td, td + 1])
    assert (joined.batch_size, joined.names) == ((8,), ["row"])
    assert (utils.slice_tensors(joined, slice(4, 8)) == td + 1).all()


def test_the_library_may_be_imported_after_us():
    program = """
        import numpy as np, tensordict
        from lightning_utilities import apply_to_collection
        td = tensordict.TensorDict(x=np.ones(2), batch_size=[2])
        print(apply_to_collection(td, np.ndarray, np.negative).batch_size)
    """
    assert run_python(program) == "(2,)"


def test_a_record_of_the_main_module_is_sent_to_a_worker_by_value():
    program = """
        import cloudpickle, numpy as np, tensordict
        class Step(tensordict.TensorClass):
            x: np.ndarray
        step = cloudpickle.loads(cloudpickle.dumps(Step(np.ones(2), batch_size=[2])))
        step.x = step.x + 1
        print(step[0].x)
    """
    assert run_python(program) == "2.0"
