"""Sizes, places and layouts; the `repr`; and `assert_close`."""

import threading

import numpy as np
import pytest
from helpers import device_of, host, refused, snapshot

import tensordict
from tensordict import (
    TensorDict,
    assert_allclose_td,
    assert_close,
    get_printoptions,
    lazy_stack,
    nested,
    parse_tensor_dict_string,
    set_printoptions,
)
from tensordict.backend import BackendError


@pytest.mark.in_memory
def test_sizes(lib):
    td = lib.make({"a": lib.zeros(2, 3), "b": {"d": lib.zeros(2, dtype="int8")}, "tag": "t"}, [2])
    td["b", "c"] = td["a"]
    assert (td.param_count(), td.param_count(count_duplicates=False)) == (14, 8)
    assert (td.bytes(), td.bytes(count_duplicates=False)) == (50, 26)
    assert (td.depth, td["b"].depth, td.ndimension(), td.dim()) == (1, 0, 1, 1)
    assert (td.get_item_shape(("b", "c")), td.get_item_shape("tag")) == ((2, 3), (2,))
    assert (td.is_non_tensor("tag"), td.is_non_tensor("b")) == (True, False)
    assert (td.is_floating_point(), td.select("a").is_floating_point()) == (False, True)


def test_sizes_of_uneven_rows(lib):
    parts = [lib.zeros(1, 3), lib.zeros(2, 3)]
    lazy = lazy_stack([lib.make({"x": part}) for part in parts])
    for td in (lazy, lib.make({"x": nested.nested_tensor(parts)}, [2])):
        assert (td.param_count(), td.get_item_shape("x")) == (9, (2, -1, 3))
    assert not lazy.is_contiguous()


def test_device_questions(lib):
    td = lib.make({"x": [1]}).clear_device_()
    assert (td.device, td.is_cpu, td.is_cuda, td.is_meta) == (None, False, False, False)
    name = lib.backend.device_name(device_of(td["x"]))
    assert td.auto_device_().device == device_of(td["x"])
    assert (td.is_cpu, td.is_cuda) == (name.startswith("cpu"), name.startswith("cuda"))


def test_data_ptr_tells_what_is_shared(lib):
    td = lib.make({"inner": {"x": [1, 2]}, "tag": "a"}, [2])
    if lib.is_lazy or not any(hasattr(td["inner", "x"], name) for name in ("stride", "nbytes")):
        pytest.skip("The backend hides the memory of its arrays")
    address = td.data_ptr().to_dict(convert_tensors=True)
    assert td.copy().data_ptr().to_dict(convert_tensors=True) == address
    assert td.clone().data_ptr().to_dict(convert_tensors=True) != address
    if lib.mutable:
        assert int(td[1:].data_ptr()["inner", "x"]) == address["inner"]["x"] + 4
        assert td[1:].data_ptr(storage=True).to_dict(convert_tensors=True) == address


def test_attrs_give_each_entry_its_own_dtype(lib):
    td = lib.make({"x": [1.0], "inner": {"n": np.array([2], "int8")}})
    assert snapshot(td.to("int32").to(td.attrs()).to(lib.device)) == snapshot(td)
    attrs = td.attrs(fields=["shape"])["x"]
    assert (tuple(attrs.tgt_shape), attrs.tgt_dtype) == ((1,), None)


def strides(array):
    """Return the strides in elements, or None if the backend hides them."""
    if hasattr(array, "stride"):
        return array.stride()
    return tuple(n // array.itemsize for n in array.strides) if hasattr(array, "strides") else None


@pytest.mark.in_memory
def test_memory_format_orders_the_arrays_of_its_rank(lib):
    image = np.arange(24, dtype="float32").reshape(1, 2, 3, 4)
    td = lib.make({"image": image, "x": [1.0]}, [1])
    last = td.to(memory_format="channels_last")
    assert snapshot(last) == snapshot(td)
    assert last["x"] is td["x"]
    if strides(td["image"]) is not None:
        assert (strides(last["image"])[1:], last.is_contiguous()) == ((1, 8, 2), False)
    assert last.to(memory_format="contiguous_format").is_contiguous()
    with pytest.raises(BackendError, match="channels_last"):
        td.to(memory_format="rows_last")


@pytest.mark.parametrize("width", [1, 3])
def test_canonical_strides(lib, width):
    td = lib.make({"x": np.arange(12, dtype="int32").reshape(4, 3)}, [4, 3])[1::4, :width]
    result = td.contiguous(canonical=True)
    assert snapshot(result) == snapshot(td)
    assert strides(result["x"]) in (None, (width, 1))


def test_pinning_runs_on_the_threads_asked_for(lib, monkeypatch):
    threads = []

    def pin(arrays):
        threads.extend([threading.current_thread()] * len(arrays))
        return lib.backend.copy(arrays)

    monkeypatch.setattr(lib.backend, "pin_memory", pin)
    td = lib.grid(2)
    count = 2 * (3 if lib.fused else 4)  # Twice the buffers, or the arrays.
    lib.check_rows(td.pin_memory(), [0, 1])
    assert td.new_ones(1, pin_memory=True).shape == (1,)
    assert threads == [threading.current_thread()] * count
    threads.clear()
    assert td.pin_memory(num_threads=2, inplace=True) is td
    moved = td.clear_device_().to(device_of(td["id"]), non_blocking_pin=True, num_threads=1)
    lib.check_rows(moved, [0, 1])
    assert (len(threads), threading.current_thread() in threads) == (count, False)
    assert td.to("float32", num_threads=2).dtype == td.to("float32").dtype
    assert len(threads) == count


@pytest.mark.in_memory
def test_fast_copy_takes_plain_arrays_only(lib):
    td = lib.grid(3)
    with refused(td, RuntimeError, "fast=False"):
        td.copy_at_(td[2], 0, fast=True)
    td.copy_at_(td[2].filter_non_tensor_data(), 0, fast=True)
    assert (host(td["id"]).tolist(), td["tag"]) == ([2, 1, 2], ["t0", "t1", "t2"])
    lib.check_rows(td.copy_at_(td[2], 0, fast=False), [2, 1, 2])


@pytest.mark.in_memory
def test_print_options_hold_for_a_block(lib):
    td, before = lib.make({"b": [1], "a": [2.0]}, [1]), get_printoptions()
    with set_printoptions(verbose=False, sort_keys="alphabetical", show_batch_size=False):
        assert repr(td) == f"TensorDict(backend='{lib.name}', fields={{a: [1], b: [1]}})"
    with set_printoptions(compact=False, show_shape=False, show_storage_size=True):
        assert repr(td).splitlines()[1:] == [
            "    b: int32 4 bytes,",
            "    a: float32 4 bytes,",
            "})",
        ]
    with set_printoptions(show_grad=True, show_is_contiguous=True, show_field_device=True):
        assert "requires_grad=False is_contiguous=True" in repr(td)
    assert get_printoptions() == before
    with pytest.raises(TypeError, match="show_shape"):
        set_printoptions(show_shapes=True)


@pytest.mark.in_memory
def test_repr_can_be_read_back(lib):
    td = lib.grid(2).filter_non_tensor_data().rename("row").set("a b", lib.zeros(2)).lock_()
    assert snapshot(parse_tensor_dict_string(repr(td))) == snapshot(td.clone().zero_().lock_())
    with pytest.raises(ValueError, match="non-tensor"):
        parse_tensor_dict_string(repr(lib.grid(2)))


@pytest.mark.parametrize(
    ("setter", "getter", "ours"),
    [
        (tensordict.set_list_to_stack, tensordict.list_to_stack, True),
        (tensordict.set_lazy_legacy, tensordict.lazy_legacy, False),
        (tensordict.set_capture_non_tensor_stack, tensordict.capture_non_tensor_stack, False),
    ],
)
def test_switches_accept_only_the_behaviour_that_exists(setter, getter, ours):
    setter(ours).set()
    with setter(mode=ours):
        assert (getter(), getter(allow_none=True)) == (ours, None)
    with pytest.raises(ValueError, match=f"Only {ours}"):
        setter(not ours)


def test_classes_can_be_subscripted_in_annotations():
    assert TensorDict[str, int] is TensorDict


def test_assert_close_accepts_equal_data_in_any_form(lib):
    td = lib.grid(2)
    assert assert_close(td, lazy_stack(td.unbind(0)))
    assert assert_allclose_td(
        td, td.to_backend("numpy", "cpu") if lib.name == "cupy" else td.clone()
    )
    assert assert_close(td, td.exclude("id"), intersection=True)
    assert assert_close(td, td.replace(obs=td["obs"] + 0.1), rtol=0, atol=0.2)


def test_assert_close_names_what_differs(lib):
    td, nan = lib.grid(2), lib.make({"x": [np.nan]})
    changes = {
        "'obs' differs in 4 of 4": {"obs": td["obs"] + 0.001},
        "'id' has dtype": {"id": lib.zeros(2)},
        "'obs' has shape": {"obs": lib.zeros(2)},
        "'tag' has the value 't1'": {"tag": ["t0", "other"]},
    }
    for text, change in changes.items():
        with pytest.raises(AssertionError, match=text):
            assert_close(td, td.replace(change))
    with pytest.raises(KeyError, match="'id'"):
        assert_close(td, td.exclude("id"))
    assert assert_close(nan, nan)
    with pytest.raises(AssertionError, match=r"\('top', 'x'\).*Oh"):
        assert_close(nan, nan, equal_nan=False, msg="Oh", prefix="top")


def test_assert_close_sees_where_rows_end(lib):
    first, second = (
        lib.make({"x": nested.nested_tensor([lib.array(part) for part in parts])}, [2])
        for parts in ([[1], [2, 3]], [[1, 2], [3]])
    )
    assert assert_close(first, first.clone())
    with pytest.raises(AssertionError, match="shapes"):
        assert_close(first, second)
