"""Building containers, and describing their batch."""

from collections import OrderedDict

import numpy as np
import pytest
from helpers import grid, refused, snapshot

import tensordict
from tensordict import TensorDict, TensorDictBase, is_tensor_collection


def test_every_kind_of_entry_reads_back(lib):
    lib.check_rows(lib.grid(2, 3), grid(2, 3))


def test_arrays_are_stored_as_given(lib):
    array = lib.zeros(4)
    td = lib.make({}, [4]).set("x", array)
    assert td["x"] is array


def test_entries_can_be_keywords(lib):
    td = lib.make(None, [2], x=lib.array([1, 2]), sub={"y": lib.array([3, 4])})
    lib.check(td["sub", "y"], [3, 4])
    assert td["sub"].batch_size == (2,)


def test_source_and_keywords_exclude_each_other(lib):
    with pytest.raises(ValueError, match="extra"):
        lib.make({"x": [1]}, extra=lib.zeros(1))


def test_source_can_be_any_mapping_or_a_container(lib):
    lib.check(lib.make(OrderedDict({("a", "b"): [1, 2]}), [2])["a"]["b"], [1, 2])
    source = lib.grid(4)
    td = lib.make(source, [4])
    lib.check_rows(td, grid(4))
    del td["inner", "odd"]
    lib.check_rows(source, grid(4))


@pytest.mark.parametrize("given", [4, [4], (4,), np.int64(4)])
def test_batch_size_forms(lib, given):
    size = lib.make({"x": lib.zeros(4, 2)}, given).batch_size
    assert isinstance(size, tuple)
    assert (size, size.numel(), type(size[0])) == ((4,), 4, int)


def test_batch_size_is_not_inferred(lib):
    td = lib.make({"x": lib.zeros(4, 2)})
    assert (td.batch_size, td.batch_dims, td.numel(), len(td)) == ((), 0, 1, 0)


def test_size_accessors_agree(lib):
    td = lib.grid(2, 3)
    assert td.shape == td.size() == (2, 3)
    assert (td.ndim, td.dim(), td.size(-1), td.numel(), len(td)) == (2, 2, 3, 6, 2)
    with pytest.raises(IndexError):
        td.size(2)


@pytest.mark.parametrize("given", [[-1], [1.5], "ab"])
def test_malformed_batch_size_is_refused(lib, given):
    with pytest.raises((ValueError, TypeError)):
        lib.make({}, given)


@pytest.mark.parametrize("shape", [(3,), (), (2, 4)])
def test_entry_that_misses_the_batch_size_is_named(lib, shape):
    with pytest.raises(RuntimeError, match=r"outer.*culprit"):
        lib.make({"fine": lib.zeros(4), "outer": {"culprit": lib.zeros(*shape)}}, [4])


def test_host_data_takes_the_backend_and_device(lib):
    td = lib.make({"x": lib.zeros(2)}, [2])
    td["list"], td["numpy"] = [[1, 2], [3, 4]], np.array([True, False])
    lib.check(td["list"], [[1, 2], [3, 4]])
    lib.check(td["numpy"], [True, False], "bool")
    lib.check(lib.make({"number": 2.5})["number"], 2.5)
    assert td.backend == lib.name


def test_namespace_computes_on_the_entries(lib):
    td = lib.make({"x": [4.0, 9.0]}, [2])
    lib.check(td.xp.sqrt(td["x"]), [2, 3])


def test_batch_size_can_shrink_and_grow(lib):
    td = lib.make({"x": grid(2, 3), "sub": {"y": grid(2, 3, 2)}, "note": "n"}, [2])
    td.batch_size = [2, 3]
    assert td["sub"].batch_size == td.get("note").batch_size == (2, 3)
    lib.check(td[1, 2]["sub", "y"], [10, 11])
    td.batch_size = []
    assert td.batch_size == ()


def test_batch_size_that_an_entry_lacks_is_refused(lib):
    td = lib.make({"a": {"x": lib.zeros(2, 3)}, "b": {"culprit": lib.zeros(2, 4)}}, [2])
    with refused(td, RuntimeError, "culprit"):
        td.batch_size = [2, 3]


def test_nested_batch_size_cannot_leave_its_parent(lib):
    td = lib.make({"sub": {"x": lib.zeros(2, 3)}}, [2])
    with refused(td, RuntimeError):
        td["other"] = lib.make({"x": lib.zeros(3)}, [3])


def test_auto_batch_size_takes_the_common_prefix(lib):
    td = lib.make({"x": lib.zeros(2, 3, 4), "sub": {"y": lib.zeros(2, 3, 5)}, "note": "n"})
    assert td.auto_batch_size_() is td
    assert (td.batch_size, td["sub"].batch_size) == ((2, 3), (2, 3, 5))
    assert td.auto_batch_size_(1).batch_size == (2,)
    assert lib.make({"x": lib.zeros(2), "y": lib.zeros(3)}).auto_batch_size_().batch_size == ()


def test_auto_batch_size_reads_the_shape_of_non_tensor_entries(lib):
    x = lib.zeros(2, 2, 3)
    td = lib.make({"x": x, "tag": [["a", "b"], ["c", "d"]]}).auto_batch_size_()
    assert (td.batch_size, td[1, 0]["tag"]) == ((2, 2), "c")
    assert lib.make({"x": x, "tag": [["a", "b"], ["c"]]}).auto_batch_size_().batch_size == (2,)
    assert lib.make({"x": x, "note": "n"}, [2]).auto_batch_size_().batch_size == (2,)


def test_dict_round_trip(lib):
    td = lib.make({"x": [1, 2], "sub": {"y": [0.5, 1.5], "tag": ["a", "b"]}, "note": "n"}, [2])
    plain = td.to_dict()
    assert (type(plain["sub"]), plain["sub"]["tag"], plain["note"]) == (dict, ["a", "b"], "n")
    assert snapshot(tensordict.from_dict(plain, batch_size=[2])) == snapshot(td)
    assert td.to_dict(convert_tensors=True)["sub"] == {"y": [0.5, 1.5], "tag": ["a", "b"]}
    assert type(td.numpy()["x"]) is np.ndarray


def test_from_dict_infers_a_batch_size_on_request(lib):
    plain = {"x": lib.zeros(2, 3)}
    assert TensorDict.from_dict(plain).batch_size == ()
    assert TensorDict.from_dict(plain, auto_batch_size=True).batch_size == (2, 3)
    assert TensorDict.from_dict(plain, batch_dims=1, names=["n"]).names == ["n"]
    with pytest.raises(ValueError, match="batch_dims"):
        TensorDict.from_dict(plain, batch_size=[2], batch_dims=1)


def test_tolist_gives_a_dict_for_each_row(lib):
    td = lib.make({"x": [1, 2], "tag": ["a", "b"]}, [2])
    assert td.tolist(convert_tensors=True) == [{"x": 1, "tag": "a"}, {"x": 2, "tag": "b"}]


def test_container_is_recognised(lib):
    td = lib.grid(4)
    assert isinstance(td, TensorDictBase)
    assert is_tensor_collection(td)
    assert not is_tensor_collection(td["id"])


def test_container_is_neither_a_truth_value_nor_one_array(lib):
    with pytest.raises(RuntimeError):
        bool(lib.grid(4))
    with pytest.raises(TypeError):
        np.asarray(lib.grid(4))


def test_repr_shows_backend_batch_and_keys(lib):
    text = repr(lib.grid(4))
    for part in (lib.name, "[4]", "obs", "float32[4, 2]", "deep", "train"):
        assert part in text
    assert len(repr(lib.make({"tag": ["word"] * 5000}, [5000]))) < 300


def test_nested_batch_size_that_was_shortened_never_gives_wrong_rows(lib):
    td = lib.make({"sub": {"x": grid(2, 3), "note": "n"}}, [2, 3])
    try:
        td["sub"].batch_size = [2]
        row = td[:, 1]
    except RuntimeError:
        return
    lib.check(row["sub", "x"], [1, 4])
    assert row["sub"].batch_size == (2,)


def test_container_unpacks_like_a_dict(lib):
    td = lib.make({"x": [1, 2], "note": "n"}, [2])
    assert dict(td).keys() == {**td}.keys() == {"x", "note"}
