"""`to_backend` between every pair of backends."""

import numpy as np
import pytest
from helpers import dtype_name, grid, host, refused

from tensordict import TensorDict, UnbatchedTensor

LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.transpose(1, 0),
    "stepped": lambda x: x[:, ::2],
    "reversed": lambda x: x[::-1, ::-1],
    "empty": lambda x: x[:0],
    "element": lambda x: x[1, 2],
}


def converted(td, target, **options):
    return td.to_backend(target.name, target.device, **options)


def has_dtype(lib, dtype):
    try:
        lib.array([1], dtype)
        lib.backend.dtype(dtype)
    except TypeError:
        return False
    return True


@pytest.mark.parametrize("layout", [*LAYOUTS, "broadcast"])
def test_every_layout_keeps_its_entries_and_can_be_written(source, target, layout):
    td, ids = source.grid(2, 3), grid(2, 3)
    if layout == "broadcast":
        td, ids = td[0].expand(2, 3), ids[[0, 0]]
    else:
        td, ids = LAYOUTS[layout](td), LAYOUTS[layout](ids)
    result = converted(td, target)
    target.check_rows(result, ids)
    assert result.backend == result["inner"].backend == target.name
    if source.name != target.name:
        result[...] = target.rows(grid(*ids.shape, start=50))
        target.check_rows(result, grid(*ids.shape, start=50))


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "int32", "uint32", "float16", "bfloat16", "complex64"]
)
@pytest.mark.parametrize("layout", ["contiguous", "transposed", "reversed", "empty", "element"])
def test_dtype_is_kept_or_refused_by_name(source, target, dtype, layout):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    if not has_dtype(source, dtype):
        pytest.skip(f"{source.name} has no {dtype}")
    if (source.name, dtype, layout) == ("torch", "uint32", "reversed"):
        pytest.skip("torch cannot reverse uint32")
    values = (grid(2, 3) * (1 + 2j if dtype == "complex64" else 1)).astype(dtype)
    td = LAYOUTS[layout](source.make({}, [2, 3]).set("culprit", source.array(values)))
    if not has_dtype(target, dtype):
        with pytest.raises(TypeError, match="culprit"):
            converted(td, target)
        return
    result = converted(td, target)["culprit"]
    assert dtype_name(result) == dtype
    assert host(result).tolist() == LAYOUTS[layout](values).tolist()


def test_names_lock_and_unbatched_arrays_are_kept(source, target):
    table = UnbatchedTensor(source.array([1, 2, 3]))
    td = source.make({"sub": {"table": table}}, [2], names=["row"], lock=True)
    result = converted(td, target)
    assert (result.names, result["sub"].names, result.is_locked) == (["row"], ["row"], True)
    target.check(result["sub", "table"].data, [1, 2, 3])
    assert td.backend == source.name


def test_backend_applies_to_entries_set_later(source, target):
    made = TensorDict({"sub": {}}, [2], target.device, backend=target.name)
    for td in (made, converted(source.make({"sub": {}}, [2]), target)[:].clone()):
        td["sub"]["x"] = source.array([1, 2])
        td["other"] = source.make({"y": [3, 4]}, [2])
        td["other"]["z"] = source.array([5, 6])
        td[0] = source.make({"new": source.array(7)})
        for key, values in {("sub", "x"): [1, 2], ("other", "z"): [5, 6], "new": [7, 0]}.items():
            target.check(td[key], values)
        assert td.backend == target.name


def test_copy_true_never_shares(source, target):
    td = source.grid(4)
    result = converted(td, target, copy=True)
    td[0] = source.rows(8)
    result[1] = target.rows(9)
    source.check_rows(td, [8, 1, 2, 3])
    target.check_rows(result, [0, 9, 2, 3])


@pytest.mark.parametrize("layout", ["contiguous", "stepped"])
def test_copy_false_shares_or_raises(source, target, layout):
    td = LAYOUTS[layout](source.make({"culprit": grid(2, 3)}, [2, 3]))
    if source.name == target.name and source.device == target.device:
        assert converted(td, target, copy=False)["culprit"] is td["culprit"]
        return
    try:
        result, error = converted(td, target, copy=False), ""
    except ValueError as raised:
        result, error = None, str(raised)
    if result is None:
        assert "culprit" in error
    elif source.mutable:
        td.add_(1)
        target.check(result["culprit"], host(td["culprit"]))
    else:
        with refused(td, (RuntimeError, ValueError)):
            result.add_(1)


@pytest.mark.parametrize("copy", [None, False])
@pytest.mark.parametrize("layout", ["contiguous", "transposed", "stepped", "element"])
def test_numpy_and_torch_share_memory(on_numpy, on_torch, layout, copy):
    for first, second in ((on_numpy, on_torch), (on_torch, on_numpy)):
        td = LAYOUTS[layout](first.make({"x": grid(2, 3)}, [2, 3]))
        converted(td, second, copy=copy).add_(10)
        first.check(td["x"], LAYOUTS[layout](grid(2, 3)) + 10)


def read_only(values):
    values.flags.writeable = False
    return values


AWKWARD = {
    "read-only": lambda: read_only(grid(4)),
    "reversed": lambda: grid(4)[::-1],
    "broadcast": lambda: np.broadcast_to(grid(1, start=3), (4,)),
    "big-endian": lambda: grid(4).astype(">i4"),
    "field": lambda: np.array([(0, i) for i in range(4)], "i1, i4")["f1"],
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_numpy_array_keeps_its_values(target, name):
    values = AWKWARD[name]()
    target.check(converted(TensorDict(x=values), target)["x"], values, "int32")


@pytest.mark.parametrize("name", AWKWARD)
def test_torch_never_shares_an_awkward_numpy_array(on_torch, name):
    td = TensorDict(culprit=AWKWARD[name]())
    with refused(td, ValueError, "culprit"):
        converted(td, on_torch, copy=False)
    converted(td, on_torch).zero_()
    assert td["culprit"].tolist() == AWKWARD[name]().tolist()


def test_read_only_numpy_array_is_never_written_through(target):
    values = read_only(grid(4))
    if target.name != "numpy":
        converted(TensorDict(x=values), target).zero_()
        TensorDict(x=values, backend=target.name).zero_()
    assert values.tolist() == [0, 1, 2, 3]


def test_jax_array_does_not_change_with_its_source(source, on_jax):
    td = source.make({"x": np.ones(2**16, "float32")}, [2**16])
    results = [converted(td, on_jax), TensorDict(x=td["x"], backend="jax")]
    results.append(on_jax.make({"x": on_jax.zeros(2**16)}, [2**16]).copy_(td))
    td.zero_()
    assert all(host(result["x"]).all() for result in results)


def test_jax_array_does_not_alias_aligned_numpy_memory(on_jax):
    memory = np.ones(4096 + 16, "float32")
    values = memory[-memory.ctypes.data % 64 // 4 :][:4096]
    result = TensorDict(x=values).to_backend("jax")
    values[:] = 0
    assert host(result["x"]).all()
    with pytest.raises(ValueError, match="copy"):
        TensorDict(x=values).to_backend("jax", copy=False)


def test_jax_array_does_not_change_with_its_conversion(on_jax, target):
    array = on_jax.array([1, 2])
    converted(TensorDict(x=array), target).zero_()
    on_jax.check(array, [1, 2])


@pytest.mark.parametrize(("value", "dtype"), [(2**40 + 5, "int64"), (1e300, "float64")])
def test_wide_value_is_kept_or_refused(source, target, value, dtype):
    if not has_dtype(source, dtype):
        pytest.skip(f"{source.name} has no {dtype}")
    td = source.make({"small": np.array([1], dtype), "sub": {"big": np.array([value], dtype)}})
    target.check(converted(td.select("small"), target)["small"], [1])
    if has_dtype(target, dtype):
        assert host(converted(td, target)["sub", "big"]).tolist() == [value]
    else:
        with pytest.raises(OverflowError, match=r"sub.*big"):
            converted(td, target)


def test_lazy_conjugate_of_torch_is_resolved(on_torch, target):
    td = TensorDict(x=on_torch.array([1 + 2j]).conj())
    target.check(converted(td, target)["x"], [1 - 2j])


def test_unknown_backend_lists_the_known_ones(on_numpy):
    with pytest.raises(ValueError, match=r"nonesuch.*numpy"):
        on_numpy.grid(4).to_backend("nonesuch")
