"""From and to tuples, dataclasses, lists and structured arrays."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest
from helpers import refused

import tensordict
from tensordict import LazyStackedTensorDict, TensorDict, is_tensorclass, lazy_stack


class Pair(NamedTuple):
    first: Any
    second: Any


@dataclass
class Step:
    first: Any
    second: Any


IDS = [[1, 2, 3], [4, 5, 6]]


def plain(td):
    return td.to_dict(convert_tensors=True)


def test_from_any_converts_every_level(lib):
    x = lib.array(IDS)
    td = TensorDict.from_any({"a": (x, Pair(x, "p")), "b": Step(x, None)}, batch_size=[2])
    assert plain(td) == {
        "a": {"0": IDS, "1": {"first": IDS, "second": "p"}},
        "b": {"first": IDS, "second": None},
    }
    assert (td["a", "1"].shape, td["a", "0"] is x) == ((2,), True)
    assert TensorDict.from_any(x) is x
    assert tensordict.from_any(["a", "b"]).tolist() == ["a", "b"]


def test_converters_take_the_batch_size_or_find_it(lib):
    x, place = lib.array(IDS), lib.device
    pair, step, table = Pair(x, x), Step(x, x), np.zeros((2, 3), [("first", "int32")])
    model = lib.make()
    found = [
        TensorDict.from_any(pair, auto_batch_size=True, batch_dims=1, device=place),
        TensorDict.from_tuple(pair, auto_batch_size=True, batch_dims=1, device=place),
        TensorDict.from_namedtuple(pair, auto_batch_size=True, batch_dims=1, device=place),
        TensorDict.from_dataclass(step, auto_batch_size=True, batch_dims=1, device=place),
        TensorDict.from_struct_array(table, auto_batch_size=True, batch_dims=1, device=place),
        TensorDict.from_pytree({"a": x}, auto_batch_size=True, batch_dims=1),
        model.from_dict_instance({"a": x}, auto_batch_size=True, batch_dims=1, device=place),
        tensordict.from_dict({"a": x}, auto_batch_size=True, batch_dims=1, device=place),
        tensordict.from_any(pair, batch_size=[2]),
        tensordict.from_tuple(pair, batch_size=[2]),
        tensordict.from_namedtuple(pair, batch_size=[2]),
        TensorDict.from_dataclass(step, batch_size=[2]),
        tensordict.from_struct_array(table, batch_size=[2]),
        TensorDict.from_pytree({"a": x}, batch_size=[2]),
    ]
    for td in found:
        assert (td.shape, td.backend) == ((2,), lib.name)
    assert list(found[1].keys()) == ["0", "1"]
    assert list(found[2].keys()) == list(found[3].keys()) == ["first", "second"]
    assert model.from_dict_instance({"a": x}, batch_size=[2], names=["row"]).names == ["row"]
    assert tensordict.from_dict({"a": x}, batch_size=[2], names=["row"]).names == ["row"]


def test_dataclass_may_become_a_typed_record(lib):
    record = TensorDict.from_dataclass(Step(lib.array(IDS), "a"), as_tensorclass=True)
    other = TensorDict.from_dataclass(Step(record.first, "b"), dest_cls=type(record))
    assert is_tensorclass(record)
    assert (type(other), other.second) == (type(record), "b")
    assert type(record.from_dict_instance({"first": record.first, "second": "c"})) is type(record)


@pytest.mark.parametrize(
    "name", ["from_tuple", "from_namedtuple", "from_dataclass", "from_struct_array"]
)
def test_converter_refuses_another_kind_of_value(name):
    with pytest.raises(TypeError, match="from_any"):
        getattr(TensorDict, name)({"a": 1})


def test_from_list(lib):
    rows = [{"x": lib.array(ids), "tag": tag} for ids, tag in zip(IDS, "ab")]
    td = TensorDict.from_list(rows, names=["row"], device=lib.device)
    assert (type(td), td.names, plain(td)) == (TensorDict, ["row"], {"x": IDS, "tag": ["a", "b"]})
    assert TensorDict.from_list(rows, batch_size=[2, 3]).shape == (2, 3)
    assert TensorDict.from_list(rows, auto_batch_size=True).shape == (2, 3)
    assert TensorDict.from_list(rows, auto_batch_size=True, batch_dims=1).shape == (2,)
    assert TensorDict.from_list([]).shape == (0,)
    assert type(TensorDict.from_list(rows, lazy=True)) is LazyStackedTensorDict
    uneven = [{"x": lib.array([1])}, {"x": lib.array([1, 2])}]
    lib.check(TensorDict.from_list(uneven)[1]["x"], [1, 2])
    with pytest.raises(RuntimeError, match="'x'"):
        TensorDict.from_list(uneven, lazy=False)
    with pytest.raises(ValueError, match="2 items"):
        TensorDict.from_list(rows, batch_size=[3])


def test_fromkeys(lib):
    assert plain(TensorDict.fromkeys(["a", ("b", "c")], value=2)) == {"a": 2, "b": {"c": 2}}
    assert tensordict.fromkeys(["a"]).backend == lib.name


def test_to_namedtuple(lib):
    td = lib.make({"first": IDS, "second": {"tag": ["a", "b"]}}, [2])
    for source in (td, lazy_stack(td.unbind(0))):
        pair = source.to_namedtuple(dest_cls=Pair)
        assert (type(pair), pair.second.tag) == (Pair, ["a", "b"])
        lib.check(pair.first, IDS)
    assert td.to_namedtuple()._fields == ("first", "second")


def test_structured_array_round_trip(lib):
    table = lib.grid(3).exclude(("inner", "deep")).to_struct_array()
    assert (table.shape, table.dtype["obs"].shape) == ((3,), (2,))
    assert table["inner"]["tag"].tolist() == ["n0", "n1", "n2"]
    td = TensorDict.from_struct_array(table, backend=lib.name)
    assert td.tolist(convert_tensors=True)[1] == {
        "id": 1,
        "obs": [1.25, 1.5],
        "tag": "t1",
        "split": "train",
        "inner": {"odd": True, "tag": "n1"},
    }


def test_linked_list_of_rows_writes_back(lib):
    td = lib.make({"x": IDS, "tag": [list("abc"), list("def")]}, [2, 3])
    rows = td.tolist(convert_tensors=True, as_linked_list=True)
    assert rows == td.tolist(convert_tensors=True)
    rows[1][-1] = {"x": 9, "tag": "z"}
    assert rows[1][2] == plain(td[1, 2]) == {"x": 9, "tag": "z"}
    rows[0] = td[1]
    assert rows[0] == rows[1] == td[0].tolist(convert_tensors=True)
    with refused(td, TypeError, "fixed"):
        rows.append({})


def test_forms_of_tolist(lib):
    td = lib.make({"inner": lib.make({"x": [[1, 2]]}, [1, 2])}, [1])
    assert td.tolist(convert_tensors=True, tolist_first=True) == [{"inner": [{"x": 1}, {"x": 2}]}]
    assert [type(row) for row in td.tolist(convert_nodes=False)] == [TensorDict]
