"""The less common forms that values, indices and operands come in."""

import numpy as np
import pytest
from helpers import grid, host, refused

from tensordict import (
    MetaData,
    NonTensorData,
    NonTensorStack,
    TensorDict,
    make_tensordict,
    merge_tensordicts,
    nested,
    pad_sequence,
)

# Building.


def test_a_container_as_the_source_shares_the_arrays_and_not_the_keys(lib):
    source = lib.grid(2)
    td = TensorDict(source, [2])
    lib.check_rows(td, [0, 1])
    del td["inner", "odd"]
    lib.check_rows(source, [0, 1])


def test_spellings_of_a_nested_key_are_merged(lib):
    td = lib.make({("a", "b"): [1], "a": {"c": [2], "d": {"e": [3]}}, ("a", "d"): {"f": [4]}})
    found = {key: host(x).tolist() for key, x in td.flatten_keys().items()}
    assert found == {"a.b": [1], "a.c": [2], "a.d.e": [3], "a.d.f": [4]}


def test_a_list_of_arrays_or_of_containers_is_stacked(lib):
    td = lib.make({}, [2])
    td["arrays"] = [lib.array([0, 1]), lib.array([2, 3])]
    td["rows"] = [lib.rows(4), lib.rows(5)]
    lib.check(td["arrays"], grid(2, 2))
    lib.check_rows(td["rows"], [4, 5])


def test_a_tuple_of_objects_is_one_value(lib):
    assert lib.make({"pair": ("a", "b")}, [2]).get("pair").tolist() == [("a", "b")] * 2


def test_from_dict_keeps_a_number_as_an_object(lib):
    td = TensorDict.from_dict({"x": lib.zeros(2), "config": {"lr": 0.1}}, batch_size=[2])
    assert td.get(("config", "lr")).tolist() == [0.1, 0.1]


def test_make_tensordict_prefers_the_dict_to_keywords(lib):
    td = make_tensordict({"x": lib.array([1, 2])}, [2], x=lib.zeros(2), y=lib.array([3, 4]))
    lib.check(td["x"] + td["y"], [4, 6])
    assert tuple(td.batch_size) == (2,)


def test_a_numpy_scalar_is_an_array_without_dimensions(lib):
    td = TensorDict(x=np.int32(3), text=np.str_("a"))
    assert (host(td["x"]).tolist(), td["text"]) == (3, "a")


def test_merging_keeps_the_first_of_each_leaf(lib):
    first, second = lib.make({"n": {"a": [1]}}), lib.make({"n": {"a": [2], "b": [3]}})
    assert merge_tensordicts(first, second).to_dict(convert_tensors=True) == {
        "n": {"a": [1], "b": [3]}
    }


# Keys.


def test_keys_are_a_set(lib):
    keys = lib.make({"a": [1], "b": [2]}).keys()
    assert (keys & {"a", "c"}, "c" in keys, 0 in keys) == ({"a"}, False, False)
    assert "['a', 'b']" in repr(keys)


def test_excluding_a_container_and_a_key_in_it(lib):
    td = lib.make({"a": [1], "n": {"b": [2]}})
    assert list(td.exclude("n", ("n", "b")).keys()) == ["a"]


def test_renaming_a_key_to_itself_keeps_it(lib):
    lib.check_rows(lib.grid(2).rename_key_("id", "id"), [0, 1])


def test_update_skips_containers_without_a_wanted_key(lib):
    td = lib.make({}).update({"a": [1], "n": {"b": [2]}}, keys_to_update=["a", ("n", "c")])
    assert list(td.keys()) == ["a"]


def test_update_can_change_the_batch_size_of_a_nested_container(lib):
    td = lib.make({"n": lib.make({"x": [1, 2]}, [2])})
    td.update(lib.make({"n": lib.make({"x": [3, 4, 5]}, [3])}), update_batch_size=True)
    lib.check(td["n"][1:]["x"], [4, 5])


# Indices.


class Second:
    def __index__(self):
        return 1


def test_true_and_objects_with_an_index(lib):
    lib.check_rows(lib.grid(3)[True], [[0, 1, 2]])
    lib.check_rows(lib.grid(3)[Second()], 1)


def test_writing_many_rows_out_of_order(lib):
    td, order = lib.make({"x": grid(300)}, [300]), np.arange(300)[::-1]
    td[order] = {"x": lib.array(grid(300))}
    lib.check(td["x"], order)


# Writes.


def test_writing_lists_of_arrays_and_values_with_spare_dimensions(lib):
    td = lib.make({"x": grid(2, 2)}, [2])
    td.set_("x", [lib.array([4, 5]), lib.array([6, 7])])
    td.set_at_("x", lib.array([[[8, 9]]]), 0)
    lib.check(td["x"], [[8, 9], [6, 7]])


def test_writing_a_number_into_a_nested_container(lib):
    td = lib.make({"n": {"x": [1, 2]}, "y": [3, 4]}, [2])
    td[0] = {"n": 7}
    assert td.to_dict(convert_tensors=True) == {"n": {"x": [7, 2]}, "y": [3, 4]}


def test_writing_a_numpy_array_of_strings(lib):
    td = lib.grid(3)
    td[1:] = {"tag": np.array(["a", "b"])}
    assert td.get("tag").tolist() == ["t0", "a", "b"]


# Operands.


def test_a_dict_is_an_operand(lib):
    td = lib.make({"x": [1, 2], "n": {"y": [3, 4]}}, [2])
    total = td + {"n": {"y": lib.array([10, 10])}, "x": lib.array([20, 20])}
    assert total.to_dict(convert_tensors=True) == {"x": [21, 22], "n": {"y": [13, 14]}}


def test_a_non_tensor_entry_needs_no_match(lib):
    first, second = lib.make({"x": [1], "a": "text"}), lib.make({"x": [2], "b": "text"})
    total = first + second
    lib.check(total["x"], [3])
    assert (list(total.keys()), total["a"]) == (["x", "a"], "text")


def test_a_default_stands_in_at_every_depth(lib):
    first = lib.make({"n": {"a": [1]}, "only": {"c": [5]}})
    total = first.add(lib.make({"n": {"b": [2]}}), default=10)
    expected = {"n": {"a": [11], "b": [12]}, "only": {"c": [15]}}
    assert total.to_dict(convert_tensors=True) == expected


def test_addcmul_and_addcdiv_take_containers(lib):
    td, other = lib.make({"x": [1.0, 2.0]}, [2]), lib.make({"x": [4.0, 8.0]}, [2])
    lib.check(td.addcmul(other, td, value=2)["x"], [9, 34])
    lib.check(td.addcdiv(other, td, value=2)["x"], [9, 10])
    lib.check(td.addcmul(2.0, 3.0)["x"], [7, 8])


def test_where_broadcasts_a_container_and_takes_an_array(lib):
    td = lib.make({"x": grid(2, 2)}, [2])
    lib.check(td.where([True, False], lib.make({"x": [8, 9]}))["x"], [[0, 1], [8, 9]])
    lib.check(td.where([False, True], lib.array([8, 9]))["x"], [[8, 9], [2, 3]])


def test_a_nested_tensor_is_no_operand(lib):
    td = lib.make({"x": [1, 2]}, [2])
    with refused(td, TypeError):
        td.add(nested.nested_tensor([lib.array([1]), lib.array([2, 3])]))


def test_expand_as_follows_nested_containers(lib):
    td = lib.make({"n": {"x": [1, 2]}, "tag": "a"})
    result = td.expand_as(lib.make({"n": {"x": grid(3, 2)}}, [3]))
    lib.check(result["n", "x"], [[1, 2]] * 3)
    assert result.get("tag").tolist() == ["a"] * 3


def test_new_full_keeps_the_names_of_the_last_dimensions(lib):
    result = lib.make({"x": [1, 2]}, [2], names=["row"]).new_full([3, 2], 7)
    assert result.names == [None, "row"]
    lib.check(result["x"], [[7, 7]] * 3)


def test_flipping_no_dimension_copies(lib):
    td = lib.make({"x": [1, 2]}, [2])
    td.flip(()).set_("x", 0)
    lib.check(td["x"], [1, 2])


def test_complex_and_empty_arrays(lib):
    lib.check(lib.make({"z": [1 + 0j, 1j]}, [2]).isreal()["z"], [True, False])
    empty = lib.make({"x": lib.zeros(2, 0)}, [2, 0])
    lib.check(empty.softmax(1)["x"], np.zeros((2, 0)))
    lib.check(empty.logsumexp(1)["x"], [-np.inf] * 2)


def test_apply_with_is_leaf_and_a_device(lib):
    td = lib.make({"x": [1], "tag": "a"})
    result = td.apply(lambda x: x.data + "!", is_leaf=lambda cls: issubclass(cls, NonTensorData))
    assert (result["tag"], host(result["x"]).tolist()) == ("a!", [1])
    moved = td.apply(lambda x: x, device="cpu")
    assert moved.device == td.to("cpu").device


def test_padding_keeps_lists_of_one_length_and_containers_without_arrays(lib):
    samples = [lib.make({"x": [1] * n, "meta": {"ids": NonTensorData([n, n])}}) for n in (1, 2)]
    batch = pad_sequence(samples, return_mask=True)
    assert batch.get(("meta", "ids")).tolist() == [[1, 1], [2, 2]]
    assert list(batch["masks"].keys()) == ["x"]


# Non-tensor entries on their own.


def test_non_tensor_data_has_no_entries():
    data = NonTensorData("a", batch_size=[2])
    assert (list(data.keys()), list(data.items())) == ([], [])
    with pytest.raises(KeyError, match="no entry 'key'"):
        data["key"] = 1
    assert repr(data).startswith("NonTensorData(data=a, ")


def test_values_that_differ_have_no_data():
    assert NonTensorStack("a", "a").data == "a"
    with pytest.raises(AttributeError, match="tolist"):
        _ = NonTensorStack("a", "b").data


def test_a_stack_of_non_tensor_entries():
    rows = NonTensorData("a", batch_size=[2]), NonTensorStack("b", "c")
    assert NonTensorStack(*rows, stack_dim=1).tolist() == [["a", "b"], ["a", "c"]]


def test_metadata_of_a_generic_type_is_not_checked():
    assert MetaData[int | str](1.5).data == 1.5
