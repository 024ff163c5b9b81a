"""Dask arrays of several blocks: nothing is computed early, and the values are NumPy's."""

import pickle

import numpy as np
import pytest
from helpers import grid, snapshot
from stores import run_python

import tensordict
from tensordict import TensorDict
from tensordict.backend import BackendError, available_backends

if "dask" not in available_backends():
    pytest.skip("Dask is not installed", allow_module_level=True)

import dask
import dask.array as da


def on_host():
    x = np.random.default_rng(0).normal(size=(6, 4, 3)).astype("float32")
    return TensorDict(x=x, sub={"n": (grid(6, 4) * 7 % 5).astype("float64")}, batch_size=[6, 4])


def in_blocks(td):
    return TensorDict(
        {
            key: da.from_array(x, chunks=((1, 3, 2), 3, 2)[: x.ndim])
            for key, x in td.items(True, True)
        },
        td.batch_size,
    )


def written(td, index, value):
    td = td.clone()
    td[index] = value
    return td


def through_a_view(td):
    td = td.clone()
    td[1:5][::2].mul_(3)
    return td


def with_nan(td):
    return td.at[[1, 4], [3, 0]].set(float("nan"))


MASK = grid(6, 4) % 3 == 0
OPERATIONS = {
    "slices": lambda td: td[4:0:-2, None, 1],
    "no rows": lambda td: td[3:3].reshape(4, 0),
    "positions": lambda td: td[[[5], [0]], [3, 3, 1]],
    "mask": lambda td: td[MASK],
    "reshape": lambda td: td.reshape(8, 3).unsqueeze(1).flatten(0, 1),
    "permute": lambda td: td.permute(1, 0).expand(2, 4, 6),
    "flip and roll": lambda td: td.flip(0).roll(2, 1),
    "join": lambda td: tensordict.cat([tensordict.stack(td.unbind(1)), td[:, :2].permute(1, 0)]),
    "pad": lambda td: tensordict.pad(td, [1, 2, 0, 1]),
    "pad_sequence": lambda td: tensordict.pad_sequence([td[:2, 0], td[1:, 1]]),
    "arithmetic": lambda td: ((td * 2 + td[0]).sigmoid() - td.abs().sqrt()).erf().clamp(-0.5, 0.1),
    "where": lambda td: td.where(td["sub", "n"] > 2, td * 0),
    "cast": lambda td: td.to("int32").to("int8"),
    "write a slice": lambda td: written(td, np.s_[5:0:-2, 1:], td[:3, :3]),
    "write a row": lambda td: written(td, np.s_[2, None], 1.5),
    "write positions": lambda td: written(td, np.s_[[4, 0, 4], ::-1], td[:3]),
    "write a mask": lambda td: written(td, MASK, td[MASK] + 1),
    "write a narrower dtype": lambda td: written(td, 0, td[1].to("float64")),
    "add": lambda td: td.at[:, [3, 0, 3, 3]].add(td),
    "view": through_a_view,
    "sums": lambda td: td.sum(0) + td.mean(0) + td.prod(0) + td.std(0) + td.var(0),
    "logsumexp": lambda td: td.logsumexp(0) + td.softmax(0)[0],
    "max": lambda td: td.max(0).values + td.min(0).indices,
    "max of NaN": lambda td: with_nan(td).max(0).indices + with_nan(td).min(0).indices,
    "nansum": lambda td: with_nan(td).nansum(0) + with_nan(td).nanmean(0),
    "cummax": lambda td: td.cummax(0).values + td.cummin(1).indices,
    "quantile": lambda td: td.quantile(0.3, 0),
    "quantiles": lambda td: td.quantile([0.3, 0.5], 1),
    "all": lambda td: (td > 0).all(1),
    "masked_fill": lambda td: td.masked_fill(td["sub", "n"] > 2, 7),
    "repr": lambda td: td if "float32[6, 4, 3]" in repr(td) else None,
}


def refuse(*args, **kwargs):
    raise AssertionError("A graph was computed.")


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_is_lazy_and_gives_numpys_values(name):
    with dask.config.set(scheduler=refuse):
        result = OPERATIONS[name](in_blocks(on_host()))
    assert result.backend == "dask"
    actual, expected = result.to_backend("numpy"), OPERATIONS[name](on_host())
    assert actual.batch_size == expected.batch_size
    for key, values in expected.items(True, True):
        assert (result[key].dtype, result[key].shape) == (values.dtype, values.shape)
        np.testing.assert_allclose(actual[key], values, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    "read",
    [
        lambda td: td.to_backend("numpy"),
        lambda td: td.numpy(),
        lambda td: td.tolist(convert_tensors=True),
        lambda td: td.all(),
    ],
)
def test_one_call_computes_shared_work_once(read):
    calls = []

    def load():
        calls.append(1)
        return np.ones(4)

    shared = da.from_delayed(dask.delayed(load)(), (4,), float)
    read(TensorDict(a=shared + 1, sub={"b": shared * 2}, batch_size=[4]))
    assert calls == [1]


def test_no_memory_is_shared_with_numpy():
    source = np.zeros(3)
    td = TensorDict(x=source, batch_size=[3], backend="dask")
    source[0] = 1
    td.to_backend("numpy")["x"][1] = 1
    td[1:].to_backend("numpy")["x"][1] = 1
    assert td["x"].compute().tolist() == [0, 0, 0]


def test_a_mask_is_computed_for_the_batch_size():
    td, expected = in_blocks(on_host()), on_host()
    picked = td[td["sub", "n"] > 2]
    assert snapshot(picked.to_backend("numpy")) == snapshot(expected[expected["sub", "n"] > 2])


def test_a_lazy_condition_chooses_among_numpy_arrays_and_strings():
    td = TensorDict(x=np.arange(3), tag=list("abc"), batch_size=[3])
    result = td.where(da.arange(3, chunks=2) > 0, td.flip(0))
    assert (result.backend, result["x"].tolist(), result["tag"]) == (
        "numpy",
        [2, 1, 2],
        list("cbc"),
    )


def test_a_pickled_slice_holds_its_own_blocks_only():
    td = TensorDict(x=da.from_array(np.arange(100_000), chunks=100), batch_size=[100_000])
    data = pickle.dumps(td[250:252])
    assert (len(data) < 5000, pickle.loads(data)["x"].compute().tolist()) == (True, [250, 251])


def test_what_dask_cannot_do_says_so():
    td, x = in_blocks(on_host()), da.ones((2, 4))
    unknown = TensorDict(y=x[:, x[0] > 0], batch_size=[2])
    for call, text in [
        (lambda: unknown[0], "'y'.*compute_chunk_sizes"),
        (lambda: unknown.sum(), "'y'.*compute_chunk_sizes"),
        (lambda: unknown.reshape(1, 2), "'y'.*compute_chunk_sizes"),
        (lambda: td.to("cuda"), "no device"),
        (lambda: td.to_backend("numpy", copy=False), "copy=None"),
        (lambda: td.data_ptr(), "no memory"),
        (lambda: td.requires_grad_(), "do not store gradients"),
    ]:
        with pytest.raises(BackendError, match=text):
            call()


def test_the_adapter_loads_when_an_array_is_first_seen():
    code = """
        import sys, tensordict
        print("dask" in tensordict.backend.available_backends(), "dask" in sys.modules)
        import dask.array
        print(tensordict.TensorDict(x=dask.array.ones(2)).backend)
    """
    assert run_python(code).split() == ["True", "False", "dask"]


def test_without_dask_the_backend_is_not_offered():
    code = """
        import sys, tensordict
        sys.modules["dask"] = None
        print("dask" in tensordict.backend.available_backends())
        try:
            tensordict.TensorDict(x=1, backend="dask")
        except tensordict.backend.BackendError as error:
            print("Install it" in str(error))
    """
    assert run_python(code).split() == ["False", "True"]
