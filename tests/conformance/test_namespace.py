"""The container as an array of the standard, and as an argument of NumPy and einops."""

import numpy as np
import pytest
from array_api_compat import array_namespace
from einops import array_api as einops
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
    td = lib.rows(IDS)
    lib.check_rows(einops.rearrange(td, "env time -> (time env)"), IDS.T.ravel())
    lib.check_rows(einops.rearrange([td[0], td[1]], "env time -> time env"), IDS.T)
    lib.check_rows(einops.repeat(td[0], "time -> env time", env=2), IDS[[0, 0]])
    lib.check(einops.reduce(td.select("id"), "env time -> time", "max")["id"], IDS[1])
    lazy = einops.rearrange(lazy_stack(td.unbind(0)), "env time -> (time env)")
    lib.check_rows(lazy.contiguous(), IDS.T.ravel())
