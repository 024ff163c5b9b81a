"""The container as an array of the standard, and as an argument of NumPy and einops."""

import numpy as np
import pytest
from array_api_compat import array_namespace
from helpers import grid, host

from tensordict import lazy_stack

IDS = grid(2, 3)
MANIPULATIONS = {
    "broadcast_arrays": lambda xp, x: xp.broadcast_arrays(x[0], x)[0],
    "broadcast_to": lambda xp, x: xp.broadcast_to(x[0], (2, 3)),
    "concat": lambda xp, x: xp.concat([x, x], axis=1),
    "concat flat": lambda xp, x: xp.concat([x[0], x[1]], axis=None),
    "expand_dims": lambda xp, x: xp.expand_dims(x, axis=-3),
    "flip": lambda xp, x: xp.flip(x),
    "moveaxis": lambda xp, x: xp.moveaxis(x, 0, 1),
    "permute_dims": lambda xp, x: xp.permute_dims(x, (1, 0)),
    "repeat": lambda xp, x: xp.repeat(x, 2, axis=1),
    "reshape": lambda xp, x: xp.reshape(x, (3, -1), copy=True),
    "roll": lambda xp, x: xp.roll(x, 1, axis=(0, 1)),
    "squeeze": lambda xp, x: xp.squeeze(x[None], axis=0),
    "stack": lambda xp, x: xp.stack([x[1], x[0]], axis=-1),
    "take": lambda xp, x: xp.take(x, np.array([2, 0, 0]), axis=1),
    "tile": lambda xp, x: xp.tile(x, (2,)),
    "unstack": lambda xp, x: xp.unstack(x, axis=0)[1],
    "where": lambda xp, x: xp.where(IDS > 2, x, xp.flip(x)),
}


@pytest.mark.parametrize("name", MANIPULATIONS)
def test_manipulation_moves_rows_as_numpy_moves_elements(lib, name):
    td, operation = lib.rows(IDS), MANIPULATIONS[name]
    for xp in (array_namespace(td), np):
        lib.check_rows(operation(xp, td), operation(np, IDS))


X = np.array([[0.25, 0.5], [0.75, 0.125]], "float32")
N = np.array([[6, 1], [3, 2]], "int32")
ON_FLOATS = "asinh atanh conj isinf negative positive signbit square".split()  # noqa: SIM905
ON_PAIRS = "atan2 copysign hypot logaddexp nextafter less maximum subtract".split()  # noqa: SIM905


@pytest.mark.parametrize("name", ON_FLOATS + ON_PAIRS)
def test_element_wise_function(lib, name):
    td = lib.make({"x": X, "tag": "a"}, [2])
    calls = [(td,)] if name in ON_FLOATS else [(td, td), (td, -0.0), (2.0, td)]
    for operands in calls:
        expected = getattr(np, name)(*[X if x is td else x for x in operands])
        for xp in (array_namespace(td), np):
            result = getattr(xp, name)(*operands)
            np.testing.assert_allclose(host(result["x"]), expected, rtol=1e-5)
            assert (result.backend, result["tag"]) == (lib.name, "a")


def test_integer_and_boolean_functions(lib):
    td = lib.make({"n": N}, [2])
    xp = array_namespace(td)
    lib.check(xp.bitwise_left_shift(td, 1)["n"], N << 1)
    lib.check(xp.floor_divide(7, td)["n"], 7 // N)
    lib.check(xp.logical_xor(td > 1, xp.logical_not(td > 2))["n"], (N > 1) ^ (N <= 2))
    lib.check(xp.clip(td, max=2)["n"], N.clip(max=2))
    lib.check(xp.astype(td, "int8")["n"], N, "int8")


def test_numpy_functions_keep_the_backend(lib):
    td = lib.make({"x": X}, [2], names=["row"])
    assert np.exp(td).names == ["row"]
    lib.check(np.exp(td)["x"], np.exp(X))
    lib.check((np.array([1, 2], "float32") * td)["x"], X * [[1], [2]])
    lib.check(np.std(td, 0, ddof=1)["x"], X.std(0, ddof=1))
    for call in (np.linalg.norm, np.asarray, np.add.reduce, lambda x: np.exp(x, out=x)):
        with pytest.raises(TypeError):
            call(td)


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "max", "min", "std", "var", "all", "any"])
def test_statistics_are_over_the_batch_dimensions(lib, name):
    td = lib.make({"x": X}, [2])
    for xp in (array_namespace(td), np):
        lib.check(getattr(xp, name)(td)["x"], getattr(np, name)(X, 0))
        lib.check(getattr(xp, name)(td, axis=0, keepdims=True)["x"], getattr(np, name)(X, 0)[None])


def test_like_functions(lib):
    td = lib.grid(2)
    for xp in (array_namespace(td), np):
        lib.check(xp.zeros_like(td)["obs"], np.zeros((2, 2)), "float32")
        lib.check(xp.ones_like(td)["inner", "odd"], [True, True], "bool")
        lib.check(xp.full_like(td, 0.5, dtype="float32")["id"], [0.5, 0.5], "float32")
        assert xp.empty_like(td)["tag"] == ["t0", "t1"]


def test_bad_arguments_are_refused(lib):
    td = lib.grid(2)
    with pytest.raises(ValueError, match="size 2"):
        array_namespace(td).squeeze(td, axis=0)
    with pytest.raises(ValueError, match="2024"):
        td.__array_namespace__(api_version="2999.12")


def test_einops(lib):
    einops = pytest.importorskip("einops.array_api")
    td = lib.rows(IDS)
    lib.check_rows(einops.rearrange(td, "env time -> (time env)"), IDS.T.ravel())
    lib.check_rows(einops.rearrange([td[0], td[1]], "env time -> time env"), IDS.T)
    lib.check_rows(einops.repeat(td[0], "time -> env time", env=2), IDS[[0, 0]])
    lib.check(einops.reduce(td.select("id"), "env time -> time", "max")["id"], IDS[1])
    lazy = einops.rearrange(lazy_stack(td.unbind(0)), "env time -> (time env)")
    lib.check_rows(lazy.contiguous(), IDS.T.ravel())


VALUES = np.array([[[3, 0], [1, 5], [0, 2]], [[2, 7], [4, 0], [6, 1]]], "int32")
ALONG_THE_BATCH = {
    "argmax": lambda xp, x: xp.argmax(x, axis=1),
    "argmin": lambda xp, x: xp.argmin(x, axis=0, keepdims=True),
    "count_nonzero": lambda xp, x: xp.count_nonzero(x, axis=1),
    "cumulative_prod": lambda xp, x: xp.cumulative_prod(x, axis=0, include_initial=True),
    "cumulative_sum": lambda xp, x: xp.cumulative_sum(x, axis=1, include_initial=True),
    "diff": lambda xp, x: xp.diff(x, n=2, axis=1, append=x),
    "where": lambda xp, x: xp.where(x > 1, x, 0),
    "where reflected": lambda xp, x: xp.where(x > 1, -1, x * 2),
    "where of numbers": lambda xp, x: xp.where(x > 1, 1, 0),
}


@pytest.mark.parametrize("name", ALONG_THE_BATCH)
def test_functions_along_the_batch(lib, name):
    td, call = lib.make({"n": {"x": VALUES}}, [2, 3]), ALONG_THE_BATCH[name]
    lib.check(call(array_namespace(td), td)["n", "x"], call(np, VALUES))


def test_functions_of_the_last_two_batch_dimensions(lib):
    td = lib.make({"x": VALUES}, [2, 3])
    xp = array_namespace(td)
    lib.check(xp.matrix_transpose(td)["x"], VALUES.swapaxes(0, 1))
    lib.check(xp.tril(td)["x"], VALUES * np.tri(2, 3)[..., None])
    lib.check(xp.triu(td, k=1)["x"], VALUES * (1 - np.tri(2, 3))[..., None])
    lib.check(xp.take_along_axis(td, lib.array([[2, 0]]))["x"], VALUES[:, [2, 0]])
    lib.check(xp.argmax(td)["x"], VALUES.reshape(6, 2).argmax(0))


def test_a_sum_has_the_dtype_that_is_asked_for(lib):
    td = lib.make({"x": VALUES}, [2, 3])
    xp = array_namespace(td)
    lib.check(xp.sum(td, axis=0, dtype=xp.int16)["x"], VALUES.sum(0), "int16")
    lib.check(xp.cumulative_sum(td, axis=0, dtype=xp.int16)["x"], VALUES.cumsum(0), "int16")


def test_dtypes(lib):
    td = lib.make({"x": VALUES}, [2, 3])
    xp = td.__array_namespace__(api_version="2025.12")
    assert xp.int32 == td.dtype
    assert xp.float32 != td.dtype
    assert xp.isdtype(td.dtype, ("signed integer", xp.bool))
    assert not xp.isdtype(xp.float32, "integral")
    assert xp.result_type(td, xp.uint8, 1) == xp.int32
    if lib.name != "array_api_strict":  # The standard leaves a mix of kinds open.
        assert xp.result_type(td, xp.float32) == (td + td.float()).dtype
    assert xp.can_cast(td, xp.int64)
    assert not xp.can_cast(td, xp.int8)
    assert (xp.iinfo(td).max, xp.finfo(xp.float32).bits) == (2**31 - 1, 32)
    assert xp.astype(td, xp.int32, copy=False) is xp.asarray(td) is td
    with pytest.raises(ValueError, match="needs a copy"):
        xp.asarray(td, dtype=xp.float32, copy=False)


def test_what_is_left_out_says_what_to_use(lib):
    with pytest.raises(AttributeError, match="sort_by"):
        _ = array_namespace(lib.grid(2)).sort
