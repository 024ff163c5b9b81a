"""The private names of PyTorch's tensordict that clients use, and what TorchRL's own calls get."""

import pickle
from typing import Any

import numpy as np
import pytest
from helpers import grid, refused

import tensordict
from tensordict import (
    LazyStackedTensorDict,
    NestedKey,
    NonTensorData,
    NonTensorStack,
    TensorClass,
    TensorDict,
    is_leaf_nontensor,
    lazy_stack,
    utils,
)
from tensordict.base import _NESTED_TENSORS_AS_LISTS, NO_DEFAULT


class Point(TensorClass):
    x: Any
    label: Any = None


def test_isinstance_tells_a_key():
    assert all(isinstance(key, NestedKey) for key in ("a", ("a",), ("a", ("b", "c"))))
    assert not any(isinstance(key, NestedKey) for key in ((), ["a"], ("a", 1), None))


def test_the_functions(lib):
    assert utils._getitem_batch_size((3, 4), (lib.array([7, 8]), None)) == (2, 1, 4)
    assert utils._maybe_correct_neg_dim(-1, (3, 4)) == 1
    assert utils._maybe_correct_neg_dim(-1, None, 3) == 2
    with pytest.raises(IndexError):
        utils._maybe_correct_neg_dim(2, (3, 4))
    assert [utils._is_non_tensor(cls) for cls in (NonTensorStack, TensorDict)] == [True, False]
    assert tuple(utils._shape(lib.zeros(2, 3))) == (2, 3)
    assert [utils.is_seq_of_nested_key(keys) for keys in (["a", ("b", "c")], [1])] == [True, False]
    assert isinstance(lib.zeros(1), tensordict.base._ACCEPTED_CLASSES)


def test_getting_and_setting_one_string_key(lib):
    td = lib.grid(2)
    lib.check(td._get_str("id", NO_DEFAULT), [0, 1])
    assert (td._get_str("absent", None), td._get_str("split", None).data) == (None, "train")
    with pytest.raises(KeyError, match="'absent'"):
        td._get_str("absent", NO_DEFAULT)
    for value in (lib.array([4, 5]), lib.grid(2), NonTensorData("text")):
        td._set_str("new", value, inplace=False, validated=True)
        assert td.get("new").shape == (2,)
    with refused(td, RuntimeError, "'new'"):
        td._set_str("new", lib.zeros(3), inplace=False, validated=False)
    td.lock_()._set_str("id", lib.array([6, 7]), inplace=True, validated=True)
    lib.check(td["id"], [6, 7])
    with refused(td, RuntimeError, "locked"):
        td._set_str("late", lib.zeros(2), inplace=False, validated=True)


def test_applying_with_keys(lib):
    td, seen = lib.make({"a": [1], "n": {"b": [2]}}), []
    td.apply(lambda key, _: seen.append(key), named=True)
    emptied = td._fast_apply(lambda key, _: seen.append(key), named=True, nested_keys=True)
    assert (seen, list(emptied.keys())) == (["a", "b", "a", ("n", "b")], ["n"])


def test_apply_gives_the_non_tensor_data_of_two_records_in_one_form(lib):
    point, kinds = Point(lib.zeros(2), ["a", "b"], batch_size=[2]), []
    point.apply(lambda a, b: kinds.append(type(a) is type(b)), point, is_leaf=is_leaf_nontensor)
    assert kinds == [True, True]


def test_stacking_onto_a_container(lib):
    td = lib.grid(2)
    td._stack_onto_([lib.rows(5), lib.rows(6)], dim=0)
    lib.check_rows(td, [5, 6])


def test_the_leaves_of_each_member_are_listed_apart(lib):
    td = TensorDict(s=lazy_stack([lib.make({"a": [1], "x": [2]}), lib.make({"a": [3, 4]})]))
    items = dict(td.items(True, True, is_leaf=_NESTED_TENSORS_AS_LISTS))
    assert list(items) == [("s", "0", "a"), ("s", "0", "x"), ("s", "1", "a")]
    lib.check(items["s", "1", "a"], [3, 4])
    assert list(td.keys(True, True, is_leaf=_NESTED_TENSORS_AS_LISTS)) == [("s", "a")]
    assert (td["s"]._has_exclusive_keys, td._has_exclusive_keys) == (True, False)


def test_names_and_one_value_as_a_stack():
    assert [TensorDict({}, [2], names=[name])._has_names() for name in ("a", None)] == [True, False]
    each = NonTensorData("a", batch_size=[2]).maybe_to_stack()
    assert (type(each), each.tolist()) == (NonTensorStack, ["a", "a"])


@pytest.mark.parametrize("index", [slice(1, 3), [1, 2], [False, True, True]])
def test_a_view_of_rows_passes_new_keys_to_its_parent(lib, index):
    td = lib.make({"x": grid(3), "n": {"y": grid(3)}}, [3])
    rows = td._get_sub_tensordict(index)
    rows.set(("n", "new"), lib.array([8, 9]), inplace=True)
    rows.set_("x", lib.array([5, 6]))
    rows[0] = {"late": lib.array(4)}
    lib.check(td["n", "new"], [0, 8, 9])
    lib.check(td["x"], [0, 5, 6])
    lib.check(td["late"], [0, 4, 0])
    lib.check(rows["n", "y"], [1, 2])


def test_a_record_and_its_plain_container_share_their_keys(lib):
    td = lib.make({"x": [1, 2]}, [2])
    point = Point._from_tensordict(td)
    point.label = "a"
    point._tensordict.set("x", lib.array([3, 4]))
    assert (td["label"], type(point._tensordict)) == ("a", TensorDict)
    lib.check(point.x, [3, 4])
    lib.check(pickle.loads(pickle.dumps(point)).x, [3, 4])
    with pytest.raises(AttributeError, match="no field 'other'"):
        Point._from_tensordict(lib.make({"other": [1]}))


def test_a_record_takes_another_container_through_its_dict(lib):
    points = Point(lib.array([1]), batch_size=[1], device=lib.device)
    more = lazy_stack([*points._tensordict.unbind(0), lib.make({"x": lib.array(2)})])
    points.__dict__["_tensordict"] = more
    points._tensordict.append(lib.make({"x": lib.array(3)}))
    assert isinstance(points, LazyStackedTensorDict)
    assert [type(point) for point in points] == [Point] * 3
    lib.check(points.x, [1, 2, 3])


def test_the_attribute_hook_of_a_record_keeps_the_message_of_a_field(lib):
    points = lazy_stack([Point(lib.zeros(1), "a"), Point(lib.zeros(1))])
    with pytest.raises(AttributeError, match="Only some members have the field 'label'"):
        points.label  # noqa: B018
    with pytest.raises(AttributeError, match="'absent'"):
        Point.__getattr__(points, "absent")


def from_torchrl(code, **names):
    """Evaluate code as a module of TorchRL would."""
    return eval(code, {"__name__": "torchrl.envs", **names})


def test_only_torchrl_skips_a_key_that_the_destination_lacks(lib):
    td, source = lib.make({"x": [1]}), lib.make({"x": [2], "extra": [3]})
    with refused(td, KeyError, "'extra'"):
        td.update_(source)
    with refused(td, KeyError, "'extra'"):
        from_torchrl("td.update_(source)", td=td, source=source.select("extra"))
    from_torchrl("td.update_(source)", td=td, source=source)
    assert list(td.keys()) == ["x"]
    lib.check(td["x"], [2])


def test_only_torchrl_drops_the_keys_that_some_members_lack(lib):
    td = lazy_stack([lib.make({"n": {"x": [1], "extra": [3]}}), lib.make({"n": {"x": [2]}})])
    with pytest.raises(KeyError, match="'extra'"):
        td.contiguous()
    with pytest.warns(UserWarning, match=r"Dropped entry \('n', 'extra'\)"):
        dense = from_torchrl("td.contiguous()", td=td)
    assert list(dense.keys(True, True)) == [("n", "x")]
    assert ("n", "extra") in td[0]


@pytest.mark.in_memory
def test_where_leaves_the_old_arrays_of_torchrls_out_alone(lib):
    td = lib.make({"x": [1, 2]}, [2])
    earlier = td["x"]
    mask = np.array([True, False])
    from_torchrl("td.where(mask, 0, out=td, update_batch_size=True)", td=td, mask=mask)
    lib.check(td["x"], [1, 0])
    lib.check(earlier, [1, 2])


def test_a_view_across_a_lazy_stack_reaches_its_members(lib):
    td = lazy_stack([lib.make({"x": grid(3)}, [3]) for _ in range(2)])
    td._get_sub_tensordict((slice(None), 1)).update(
        {"x": lib.array([7, 8]), "y": lib.array([5, 6])}
    )
    lib.check(td["x"], [[0, 7, 2], [0, 8, 2]])
    lib.check(td["y"], [[0, 5, 0], [0, 6, 0]])


def test_renaming_through_a_view_keeps_the_other_rows(lib):
    td = lib.make({"x": grid(3)}, [3])
    td._get_sub_tensordict(slice(1, 2)).rename_key_("x", "y")
    lib.check(td["y"], [0, 1, 2])


def test_twins_keep_one_batch_size(lib):
    td = lib.make({"x": [1, 2]}, [2])
    point = Point._from_tensordict(td)
    plain = point._tensordict
    td.update(lib.make({"x": [1, 2, 3]}, [3]), update_batch_size=True)
    assert point.shape == plain.shape == (3,)


def test_the_attribute_hook_of_a_mixin_is_reached(lib):
    class Answers:
        def __getattr__(self, name):
            if name != "answer":
                raise AttributeError(name)
            return 42

    class Mixed(TensorClass, Answers):
        x: Any

    assert Mixed(lib.zeros(1)).answer == 42


def test_only_torchrl_gets_the_container_itself_for_a_whole_slice(lib):
    td = lib.grid(2)
    assert [from_torchrl(code, td=td) is td for code in ("td[:]", "td[0:]")] == [True, False]
    assert td[:] is not td
