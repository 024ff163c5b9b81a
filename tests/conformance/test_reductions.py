"""Reductions over batch dimensions, over features, and across entries."""

from functools import partial

import numpy as np
import pytest
from helpers import dtype_name, host

from tensordict import is_non_tensor, lazy_stack, nested
from tensordict.backend import BackendError

X = np.array([[[1, 4], [3, 0.5], [2, 2]], [[-1, 6], [5, 1.5], [0.25, 3]]], "float32")
Y = X[..., 1] + 1
HOLES = np.array([[np.nan, 1, 4], [2, np.nan, np.nan]], "float32")

REFERENCES = {
    "sum": np.sum,
    "mean": np.mean,
    "prod": np.prod,
    "nansum": np.nansum,
    "nanmean": np.nanmean,
    "std": partial(np.std, ddof=1),
    "var": partial(np.var, ddof=1),
    "amax": np.max,
    "amin": np.min,
}


def sample(lib):
    return lib.make({"x": X, "inner": {"y": Y}, "split": "train"}, [2, 3], names=["env", "time"])


def close(array, expected):
    assert tuple(array.shape) == np.shape(expected)
    np.testing.assert_allclose(host(array), expected, rtol=1e-5)


@pytest.mark.parametrize("name", REFERENCES)
def test_reduction_in_each_of_its_forms(lib, name):
    reduce, reference = getattr(sample(lib), name), REFERENCES[name]
    result = reduce(dim=-1)
    assert (result.shape, result.names, result["split"]) == ((2,), ["env"], "train")
    close(result["x"], reference(X, 1))
    close(result["inner", "y"], reference(Y, 1))
    result = reduce((0, 1), keepdim=True)
    assert (result.shape, result.names) == ((1, 1), ["env", "time"])
    close(result["x"], reference(X, (0, 1), keepdims=True))
    assert reduce().shape == ()
    close(reduce()["x"], reference(X))
    close(reduce(reduce=True), reference(np.append(X, Y)))
    close(reduce("feature", reduce=True), reference(np.dstack([X, Y]), 2))
    features = getattr(sample(lib).exclude("inner"), name)("feature")
    assert features.names == ["env", "time"]
    close(features["x"], reference(X, 2))


def test_features_start_after_the_batch_size_of_the_holder(lib):
    td = lib.make({"y": Y, "inner": lib.make({"x": X}, [2, 3])}, [2]).sum("feature")
    close(td["y"], Y.sum(1))
    close(td["inner", "x"], X.sum(2))


def test_reduce_along_a_dimension_joins_the_entries_there(lib):
    td = lib.make({"a": Y, "b": -Y}, [2, 3])
    close(td.amin(1, True, reduce=True), -Y.max(1, keepdims=True))
    assert host(td.min(1, reduce=True).indices).tolist() == (3 + Y.argmax(1)).tolist()
    with pytest.raises(RuntimeError, match="one shape"):
        sample(lib).sum(0, reduce=True)


def test_options(lib):
    td, counts = sample(lib), lib.make({"n": [1, 2], "done": [True, True]}, [2])
    close(td.var(1, correction=0)["x"], X.var(1))
    close(td.std(1, correction=2)["x"], X.std(1, ddof=2))
    assert counts.sum().to_dict(convert_tensors=True) == {"n": 3, "done": 2}
    for name, expected in {"sum": 3, "mean": 1.5, "prod": 2, "nansum": 3, "nanmean": 1.5}.items():
        lib.check(getattr(counts, name)(0, dtype="float32")["n"], expected, "float32")
    for reduce in (td.sum, td.mean, td.std, td.var, td.norm, partial(td.quantile, 0.5)):
        assert list(reduce(key_transform=str.upper).keys(True, True)) == ["X", ("INNER", "Y")]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda td: td.exclude("tag").mean(), RuntimeError, "'n'.*floating"),
        (lambda td: td.exclude("tag")[:0].amax(0), RuntimeError, "'n'.*no elements"),
        (lambda td: td.sum(0), RuntimeError, "'tag'"),
        (lambda td: td.sum(1), IndexError, "1"),
        (lambda td: td.sum("features"), IndexError, "'feature'"),
        (lambda td: td.sum("feature", True), TypeError, "keepdim"),
        (lambda td: td.max("feature"), IndexError, "amax"),
        (lambda td: td.select("n").sum(key_transform=len), TypeError, "string"),
        (lambda td: td.quantile(1.5), RuntimeError, "0 to 1"),
        (lambda td: td.quantile(0.5, interpolation="cubic"), RuntimeError, "linear"),
    ],
)
def test_bad_reduction_is_refused(lib, call, error, text):
    with pytest.raises(error, match=text):
        call(lib.make({"n": [1, 2], "tag": ["a", "b"]}, [2]))


def test_nan(lib):
    td = lib.make({"x": HOLES}, [2, 3])
    close(td.nansum(1)["x"], [5, 2])
    close(td.nanmean(1)["x"], [2.5, 2])
    close(td[:1].nanmean(0)["x"], [np.nan, 1, 4])
    close(td.quantile(0.25, 1)["x"], [np.nan, np.nan])
    for values, indices in (td.max(1), td.min(1)):
        close(values["x"], [np.nan, np.nan])
        close(indices["x"], [0, 1])
    close(td.cummax(1).values["x"], [[np.nan] * 3, [2, np.nan, np.nan]])


@pytest.mark.parametrize(("name", "locate"), [("max", np.argmax), ("min", np.argmin)])
def test_extremes_and_their_places(lib, name, locate):
    extreme, reference = getattr(sample(lib), name), getattr(np, name)
    values, indices = extreme(1, keepdim=True)
    assert values.names == indices.names == ["env", "time"]
    close(values["x"], reference(X, 1, keepdims=True))
    close(indices["inner", "y"], locate(Y, 1, keepdims=True))
    close(extreme(1, return_indices=False)["x"], reference(X, 1))
    close(extreme()["x"], reference(X))
    close(getattr(lib.make({"n": [2, 2]}, [2]), name)(0).indices["n"], 0)


def test_running_extremes(lib):
    td = lib.make({"n": [2, 1, 2, 5, 0]}, [5])
    close(td.cummax(0).values["n"], [2, 2, 2, 5, 5])
    close(td.cummax(0).indices["n"], [0, 0, 2, 3, 3])
    close(td.cummin(0).indices["n"], [0, 1, 1, 1, 4])
    close(td.cummin(0, return_indices=False)["n"], [2, 1, 1, 1, 0])
    close(td.cummax(0, reduce=True, return_indices=False), [2, 2, 2, 5, 5])
    close(td.cummin(0, reduce=True).values, [2, 1, 1, 1, 0])


@pytest.mark.parametrize("method", ["linear", "lower", "higher", "midpoint", "nearest"])
def test_quantile(lib, method):
    result = sample(lib).quantile([0.25, 0.9], 1, keepdim=True, interpolation=method)
    assert (result.shape, result.names) == ((2, 2, 1), [None, "env", "time"])
    close(result["x"], np.quantile(X, [0.25, 0.9], 1, method=method, keepdims=True))


def test_quantile_of_everything(lib):
    close(sample(lib).quantile(0.3)["x"], np.quantile(X, 0.3))
    close(sample(lib).quantile(0.3, reduce=True), np.quantile(np.append(X, Y), 0.3))


def test_norm(lib):
    out = lib.make({"n": lib.array(0.0)})
    close(sample(lib).norm()["x"], np.linalg.norm(X))
    assert lib.make({"n": [3, 4]}, [2]).norm(dtype="float32", out=out) is out
    close(out["n"], 5)


def test_exponentials_do_not_overflow(lib):
    td, out = lib.make({"x": [[1000.0, 1000.0], [-np.inf, 0.0]]}, [2, 2]), lib.make({}, [2, 1])
    close(td.softmax(1)["x"], [[0.5, 0.5], [0, 1]])
    assert td.logsumexp(1, keepdim=True, out=out) is out
    close(out["x"], [[1000 + np.log(2)], [0]])
    close(td[1, :1].logsumexp()["x"], -np.inf)
    close(sample(lib).logsumexp()["x"], np.log(np.exp(X).sum((0, 1))))
    weights = lib.make({"n": [3, 3]}, [2]).softmax(0, dtype="float32")
    lib.check(weights["n"], [0.5, 0.5], "float32")


def test_all_and_any(lib):
    td = lib.make({"n": [[1, 0], [2, 3]]}, [2, 2])
    assert (td.all(), td.any(), td[1].all()) == (False, True, True)
    assert dtype_name(td.all(1)["n"]) == "bool"
    close(td.all(dim=1)["n"], [False, True])
    close(td.any(dim=0)["n"], [True, True])


def test_rows_of_different_lengths(lib):
    parts = [[1.0, 4.0], [7.0]]
    lazy = lazy_stack([lib.make({"x": part, "tag": tag}) for part, tag in zip(parts, "ab")])
    ragged = lib.make({"x": nested.nested_tensor([lib.array(part) for part in parts])}, [2])
    for td in (lazy, ragged):
        close(td.mean("feature")["x"], [2.5, 7])
        close(td.amax("feature")["x"], [4, 7])
        close(td.mean(reduce=True), 4)
        with pytest.raises(RuntimeError, match="'x'"):
            td.sum(0)
    assert is_non_tensor(lazy.sum("feature").get("tag"))
    close(ragged.std()["x"], 3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_short_floats_are_added_in_a_wider_dtype(lib, dtype):
    try:
        td = lib.make({"x": np.ones((4096, 2), "float32")}, [4096]).to(dtype)
    except BackendError:
        pytest.skip(f"The backend has no {dtype}")
    for name, expected in {"sum": 4096, "nansum": 4096, "mean": 1, "nanmean": 1}.items():
        result = getattr(td, name)(0)
        assert dtype_name(result["x"]) == dtype
        lib.check(result.float()["x"], [expected] * 2)
