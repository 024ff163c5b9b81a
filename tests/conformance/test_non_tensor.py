"""Strings and other objects as entries, and arrays that belong to the whole batch."""

import pickle

import numpy as np
import pytest
from helpers import grid, refused

from tensordict import MetaData, NonTensorData, NonTensorStack, UnbatchedTensor, cat, stack
from tensordict.utils import LinkedList


@pytest.mark.parametrize("value", ["word", None, b"raw", {1, 2}, len], ids=repr)
def test_object_is_one_value_for_every_row(lib, value):
    td = lib.make({"x": [1, 2, 3], "v": value}, [3])
    entry = td.get("v")
    assert (type(entry), entry.batch_size, entry.tolist()) == (NonTensorData, (3,), [value] * 3)
    assert td["v"] is entry.data is td[1]["v"] is td[[0, 2]]["v"] is value


def test_list_is_one_value_a_row(lib):
    td = lib.make({"v": ["a", None, {"k": 1}]}, [3])
    assert (type(td.get("v")), type(td["v"])) == (NonTensorStack, LinkedList)
    assert [row["v"] for row in td] == ["a", None, {"k": 1}]


def test_list_of_another_length_is_refused(lib):
    td = lib.grid(4)
    with refused(td, RuntimeError, "words"):
        td["words"] = ["a", "b"]


def test_rows_may_hold_lists(lib):
    td = lib.make({"v": [["a", "b"], ["c"]], "even": [["a", "b"], ["c", "d"]]}, [2])
    assert (td[1]["v"], td[::-1]["even"]) == (["c"], [["c", "d"], ["a", "b"]])


@pytest.mark.parametrize("dtype", [str, object, "T"])
def test_numpy_string_array_is_one_value_a_row(lib, dtype):
    td = lib.make({"x": [1, 2, 3], "v": np.array(["a", "b", "c"], dtype)}, [3])
    assert (td[1]["v"], td[[2, 0]]["v"], td.backend) == ("b", ["c", "a"], lib.name)


def test_set_non_tensor_keeps_numbers_and_lists_whole(lib):
    td = lib.make({}, [2]).set_non_tensor(("sub", "n"), 3).set_non_tensor("pair", ["a", "b"])
    assert type(td[0].get_non_tensor(("sub", "n"))) is int
    assert td[0]["pair"] == ["a", "b"]
    assert td.get_non_tensor("absent", "fallback") == "fallback"


def test_filter_removes_objects_at_every_level(lib):
    keys = lib.grid(4).filter_non_tensor().flatten_keys().keys()
    assert list(keys) == ["id", "obs", "inner.odd", "inner.deep.z"]


def test_comparing_the_list_with_a_string_warns_that_it_gives_no_mask(lib):
    td = lib.grid(2).set("name", ["a", "b"])
    with pytest.warns(UserWarning, match="one boolean, not one for each row"):
        assert (td["name"] == "a") is False
    with pytest.warns(UserWarning, match="value == 'a' for value in"):
        assert (td["name"] != "a") is True
    assert td["name"] == ["a", "b"]
    assert td["name"] != ["a", "c"]
    assert td[[value == "b" for value in td["name"]]]["name"] == ["b"]


def test_assigning_an_item_of_the_list_writes_to_the_container(lib):
    td = lib.grid(2, 3)
    td["tag"][1][2] = "x"
    td["tag"][0][:2] = ["y", "z"]
    assert td["tag"] == [["y", "z", "t2"], ["t3", "t4", "x"]]
    flat = lib.grid(4)
    flat["tag"][1] = "x"
    assert flat[1]["tag"] == "x"


def test_list_cannot_change_length(lib):
    td = lib.grid(4)
    with refused(td, TypeError):
        td["tag"].append("x")
    with refused(td, (RuntimeError, ValueError)):
        td["tag"][:2] = ["a", "b", "c"]
    with refused(td, IndexError):
        td["tag"][4] = "x"


def test_container_does_not_write_into_the_list_it_was_given(lib):
    words = ["a", "b"]
    lib.make({"v": words}, [2])[0] = {"v": "new"}
    assert words == ["a", "b"]


def test_constant_becomes_a_stack_when_rows_differ(lib):
    td = lib.make({"v": NonTensorData(5, batch_size=[4])}, [4])
    td[:2] = lib.make({"v": NonTensorData(5, batch_size=[2])}, [2])
    assert td["v"] == 5
    td[::3] = lib.make({"v": NonTensorData(6, batch_size=[2])}, [2])
    assert (type(td.get("v")), td["v"]) == (NonTensorStack, [6, 5, 5, 6])


def test_values_that_compare_equal_keep_their_types(lib):
    parts = [lib.make({"v": NonTensorData(value)}, [1]) for value in (1, True, 1.0)]
    td = cat(parts)
    assert [type(value) for value in td.get("v").tolist()] == [int, bool, float]


def test_first_value_of_a_new_string_key_goes_to_every_row(lib):
    td = lib.make({}, [3])
    td[1] = {"v": "b"}
    td[2] = {"v": "c"}
    assert td["v"] == ["b", "b", "c"]


def test_stacking_and_expanding_share_the_value(lib):
    value = {"sizes": [1]}
    td = lib.make({"v": NonTensorData(value)})
    for result in (stack([td, td]), td.expand(2)):
        assert type(result.get("v")) is NonTensorStack
        assert result[1]["v"] is value


def test_metadata_stays_one_value(lib):
    td = lib.make({"x": [1, 2], "config": MetaData("c")}, [2])
    for result in (stack([td, td]), cat([td, td]), td.unsqueeze(0), td.expand(3, 2), td[0]):
        assert (type(result.get("config")), result["config"]) == (MetaData, "c")
        assert result.get("config").batch_size == result.batch_size


def test_different_metadata_is_not_lost_in_a_stack(lib):
    assert stack([lib.make({"v": MetaData(value)}) for value in "ab"])["v"] == ["a", "b"]


def test_typed_metadata_checks_its_value(lib):
    assert lib.make({"v": MetaData[int](3)})["v"] == 3
    with pytest.raises(TypeError):
        MetaData[int]("three")


def test_constructor_unwraps_and_takes_names(lib):
    entry = NonTensorData(NonTensorData("a"), batch_size=[2], names=["n"])
    assert (entry.data, entry.names, entry[0].batch_size) == ("a", ["n"], ())
    assert NonTensorData(max)(1, 2) == 2


def test_stack_class_indexes_and_pickles(lib):
    entry = NonTensorStack.from_list([["a", "b", "c"], ["d", "e", "f"]])
    assert entry.batch_size == (2, 3)
    assert pickle.loads(pickle.dumps(entry[:, [2, 0]])).tolist() == [["c", "a"], ["f", "d"]]
    assert stack([NonTensorData("a"), NonTensorData("b")]).tolist() == ["a", "b"]


def test_comparisons_give_boolean_arrays(lib):
    td = lib.make({"yes": NonTensorData(True), "no": NonTensorData(False), "a": "a"}, [2])
    yes, no = td.get("yes"), td.get("no")
    for result, expected in ((yes == no, 0), (yes != no, 1), (yes ^ yes, 0), (no | yes, 1)):
        lib.check(result, [expected] * 2, "bool")
    lib.check(td.get("a") == NonTensorStack("a", "b"), [True, False])
    assert (yes == 1.5).is_empty()


def test_expand_follows_the_rules_for_arrays(lib):
    entry = NonTensorData("v", batch_size=[3])
    assert entry.expand(2, -1).tolist() == [["v"] * 3] * 2
    assert type(entry.expand(3)) is NonTensorData
    for shape in ((2,), (3, 2), ()):
        with pytest.raises(RuntimeError):
            entry.expand(shape)


def test_where_gives_a_stack_only_if_values_differ(lib):
    p, q = (NonTensorData(value, batch_size=[2]) for value in "pq")
    assert p.where(lib.array([False, True]), q).tolist() == ["q", "p"]
    same = p.where(lib.array([False, False]), q)
    assert (type(same), same.data) == (NonTensorData, "q")
    assert p.where(lib.array([False, True]), lib.make({}, [2])).data == "p"


def test_where_keeps_a_stack_whatever_the_condition(lib):
    td, other = lib.make({"tag": ["p", "p"]}, [2]), lib.make({"tag": "q"}, [2])
    assert td.where(lib.array([True, True]), other)["tag"] == ["p", "p"]
    assert td.where(lib.array([False, False]), other)["tag"] == ["q", "q"]


def test_only_a_new_dimension_turns_one_value_into_a_stack(lib):
    td = lib.make({"note": "n"}, [1])
    assert td.expand(3)["note"] == "n"
    assert td.expand(2, 1)["note"] == [["n"], ["n"]]
    assert td[0].flatten()["note"] == ["n"]


def test_where_fills_out_only_if_it_can_hold_the_result(lib):
    p, q, out = (NonTensorData(value, batch_size=[2]) for value in "pqo")
    assert p.where(lib.array([False, True]), q, out=out).tolist() == ["q", "p"]
    assert out.data == "o"
    assert p.where(lib.array([True, True]), q, out=out) is out
    assert out.data == "p"


@pytest.fixture
def with_table(lib):
    return lib.make({"x": grid(2, 3), "table": UnbatchedTensor(lib.array([1, 2, 3, 4]))}, [2, 3])


UNAFFECTED = {
    "index": lambda td: td[1, [0, 2]],
    "reshape": lambda td: td.reshape(6),
    "permute": lambda td: td.permute(1, 0),
    "expand": lambda td: td.expand(2, 2, 3),
    "unbind": lambda td: td.unbind(1)[0],
    "stack": lambda td: stack([td, td.clone()]),
    "cat": lambda td: cat([td, td]),
    "sum": lambda td: td.sum(0),
    "pad": lambda td: td.pad([1, 1]),
    "where": lambda td: td.where([True, False], td),
    "row write": lambda td: td.at[0].set(0),
}


@pytest.mark.parametrize("name", UNAFFECTED)
def test_unbatched_array_ignores_the_batch(lib, with_table, name):
    result = UNAFFECTED[name](with_table)
    lib.check(result["table"].data, [1, 2, 3, 4])
    assert result["table"].batch_size == result.batch_size


def test_unbatched_array_takes_arithmetic_and_casts(lib, with_table):
    lib.check((with_table + with_table)["table"].data, [2, 4, 6, 8])
    lib.check(with_table.apply(lambda x: -x)["table"].data, [-1, -2, -3, -4])
    lib.check(with_table.to("float32")["table"].data, [1, 2, 3, 4], "float32")
    lib.check(with_table.add_(1)["table"].data, [2, 3, 4, 5])


def test_unbatched_array_is_shared_with_views(lib, with_table):
    with_table[0].set_("table", 7)
    lib.check(with_table["table"].data, [7] * 4)


def test_different_unbatched_arrays_cannot_be_joined(with_table):
    with pytest.raises(RuntimeError, match="table"):
        stack([with_table, with_table + 1])


def test_rows_that_hold_lists_survive_writes_and_joins(lib):
    values = [["a", "b"], ["c"], ["d", "e"]]
    td = lib.make({"v": values}, [3])
    assert stack(td.unbind())["v"] == cat(td.split(1))["v"] == values
    td[1] = td[2]
    td[0] = {"v": ["f"]}
    assert td["v"] == [["f"], ["d", "e"], ["d", "e"]]


def test_samples_that_hold_lists_can_be_stacked_and_written(lib):
    samples = [lib.make({"words": words}) for words in (["a", "b"], ["c", "d"], ["e"])]
    assert stack(samples)["words"] == [["a", "b"], ["c", "d"], ["e"]]
    td = lib.make({}, [2])
    td[0], td[1] = samples[0], samples[1]
    assert td["words"] == [["a", "b"], ["c", "d"]]
    with refused(td, RuntimeError, "words"):
        td[1] = samples[2]


def test_strings_follow_a_change_of_batch_size(lib):
    td = lib.grid(2, 3)
    td.batch_size = [2]
    assert td[1]["tag"] == ["t3", "t4", "t5"]
    td = cat([td[1:], td[:1]])
    td.batch_size = [2, 3]
    lib.check_rows(td, grid(2, 3)[::-1])


def test_strings_that_differ_by_row_cannot_be_reduced(lib):
    with pytest.raises(RuntimeError, match=r"sub.*tag"):
        lib.make({"x": [1, 2], "sub": {"tag": ["a", "b"]}}, [2]).sum(0)


def test_objects_without_a_plain_equality_can_be_joined_and_written(lib):
    values = [{"weights": np.arange(3)}, {"weights": np.arange(3) + 1}]
    first, second = (lib.make({"v": NonTensorData(value)}, [1]) for value in values)
    td = cat([first, second])
    assert td[1]["v"] is values[1]
    first[0] = second[0]
    assert first[0]["v"] is values[1]


def test_empty_stack_stays_usable(lib):
    td = lib.grid(4)[:0]
    assert td["tag"] == td.clone()["tag"] == pickle.loads(pickle.dumps(td))["tag"] == []
    assert td.where(np.zeros(0, bool), td).reshape(0, 2)["tag"] == []
    assert "tag" in repr(td)
