"""Lazy stacks that are empty, uneven, hold a member twice, or change in place."""

import pytest
from helpers import grid, host, refused

from tensordict import LazyStackedTensorDict, TensorDict, dense_stack_tds, lazy_stack


def stack_of(lib, *ids, dim=0):
    return lazy_stack([lib.rows(row) for row in ids], dim)


def uneven(lib):
    return lazy_stack([lib.make({"x": grid(n, 2)}, [n, 2]) for n in (2, 3)])


def test_an_empty_stack_keeps_its_shape():
    empty = LazyStackedTensorDict(batch_size=[3], stack_dim_name="env")
    for result in (empty.clone(), empty.contiguous(), empty.select(inplace=True)):
        assert (tuple(result.batch_size), result.names) == ((0, 3), ["env", None])
    assert tuple(empty[:, 1:].batch_size) == (0, 2)
    assert dense_stack_tds(empty) is empty
    with pytest.raises(RuntimeError, match=r"'x'\. Append to it first"):
        empty["x"] = "text"


def test_names_and_the_lock_can_be_set(lib):
    stack = LazyStackedTensorDict(lib.grid(2), lib.grid(2), names=["env", "time"])
    stack.is_locked = True
    assert (stack[0].names, stack[0].is_locked) == (["time"], True)
    stack.is_locked = False
    assert not stack[0].is_locked


def test_dense_stack_tds(lib):
    stack = stack_of(lib, [0, 1], [2, 3], dim=1).refine_names("a", "b")
    for dense in (dense_stack_tds(stack), dense_stack_tds(stack.tensordicts, 1)):
        assert type(dense) is TensorDict
        lib.check_rows(dense, [[0, 2], [1, 3]])
    assert dense_stack_tds(stack).names == ["a", "b"]


def test_clearing_a_stack_that_holds_a_member_twice(lib):
    member = lib.grid(2)
    lazy_stack([member, member]).clear()
    assert list(member.keys()) == []


def test_renaming_a_key_reaches_the_members(lib):
    stack = stack_of(lib, 0, 1).rename_key_("id", "number")
    assert [("id" in td, int(td["number"])) for td in stack.tensordicts] == [(False, 0), (False, 1)]


def test_changing_shape_in_place(lib):
    stack = stack_of(lib, [0, 1], [2, 3])
    assert stack.flatten(inplace=True) is stack
    lib.check_rows(stack.contiguous(), [0, 1, 2, 3])
    stack.masked_select([True, False, False, True], inplace=True)
    lib.check_rows(stack.contiguous(), [0, 3])


def test_an_operand_over_the_dimensions_before_the_stack(lib):
    stack = lazy_stack([lib.make({"x": row}, [2]) for row in ([1, 2], [3, 4])], 1)
    lib.check((stack * lib.array(10))["x"], [[10, 30], [20, 40]])
    lib.check((stack * lib.array([[1], [10]]))["x"], [[1, 3], [20, 40]])


def test_writes_by_key_reach_the_members(lib):
    td = lib.make({"n": lazy_stack([lib.make({"x": [n, n]}) for n in (1, 2)])}, [2])
    td.set_at_(("n", "x"), lib.array([3, 4]), 0)
    td.update({("n", "y"): lib.array([5, 6])})
    rows = [member.to_dict(convert_tensors=True) for member in td["n"].tensordicts]
    assert rows == [{"x": [3, 4], "y": 5}, {"x": [2, 2], "y": 6}]


def test_one_array_cannot_be_written_into_several_members(lib):
    stack = stack_of(lib, 0, 1)
    with refused(stack, RuntimeError, "Cannot write an array"):
        stack[:] = lib.array([5, 6])


def test_apply(lib):
    stack = lazy_stack([lib.make({"x": [n, n]}) for n in (1, 2)])
    assert stack.apply(lambda x: None) is None
    lib.check(stack.apply(lambda x: x[:1, ...], batch_size=[1])["x"], [[1, 1]])


def test_filtering_and_renaming_keep_the_members_apart(lib):
    stack = lazy_stack([lib.make({"x": [1] * n, "tag": "a"}, [n]) for n in (1, 2)])
    arrays = stack.filter_non_tensor_data()
    assert [list(member.keys()) for member in arrays.tensordicts] == [["x"], ["x"]]
    sums = lazy_stack([lib.make({"x": [1] * n}) for n in (1, 2)]).sum(
        "feature", key_transform=str.upper
    )
    assert host(sums["X"]).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ((0, 0, 0, 0), "[Tt]oo many"),
        (([0, 1], [0, 1, 1]), "this combination of arrays"),
        ((slice(0), 0), "when none is selected"),
    ],
)
def test_indices_that_an_uneven_stack_cannot_take(lib, index, message):
    with pytest.raises((IndexError, RuntimeError), match=message):
        uneven(lib)[index]


def test_entries_of_different_ranks_have_no_shape(lib):
    stack = lazy_stack([lib.make({"x": [1]}), lib.make({"x": [[1]]})])
    with pytest.raises(RuntimeError, match="'x'"):
        stack.get_item_shape("x")


def test_only_a_locked_stack_refuses_new_members(lib):
    stack = lazy_stack([lib.rows(0).lock_(), lib.rows(1)])
    stack.insert(-1, lib.rows(2))
    stack.insert(9, lib.rows(3))
    lib.check_rows(stack.contiguous(), [0, 2, 1, 3])
    for member in stack.tensordicts:
        member.lock_()
    with refused(stack, RuntimeError, "locked"):
        stack.append(lib.rows(4))


def test_a_new_member_reaches_no_other_stack_and_keeps_uneven_sizes(lib):
    stack = uneven(lib)
    copies = [stack.copy(), stack[:], stack.select("x")]
    stack.append(lib.make({"x": grid(2, 2)}, [2, 2]))
    assert tuple(stack.batch_size) == (3, -1, 2)
    assert [len(copy.tensordicts) for copy in copies] == [2, 2, 2]
