"""Updating, joining and listing lazy stacks whose members differ, alone and nested."""

import pytest
from helpers import grid, refused

from tensordict import (
    LazyStackedTensorDict,
    TensorDict,
    cat,
    lazy_stack,
    maybe_dense_stack,
    stack,
)
from tensordict.nested import nested_tensor


def agents(lib, start=0):
    """Return two members that differ in the shape of "obs", and in one key."""
    first = lib.make({"obs": grid(2, start=start), "only": [start]})
    return lazy_stack([first, lib.make({"obs": grid(3, start=start)})])


def check_agents(lib, td, start):
    assert isinstance(td, LazyStackedTensorDict)
    lib.check(td[0]["obs"], grid(2, start=start))
    lib.check(td[0]["only"], [start])
    lib.check(td[1]["obs"], grid(3, start=start))
    assert "only" not in td[1]


def team(lib, start=0):
    return lib.make({"agents": agents(lib, start), "score": [start, start]}, [2])


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("held", [{}, {"id": [7, 8]}])
def test_a_dense_container_becomes_lazy_to_take_an_uneven_stack(lib, held, inplace):
    td = lib.make({"agents": held}, [2])
    td.update(team(lib, 5), inplace=inplace)
    check_agents(lib, td["agents"], 5)
    if held:
        lib.check(td["agents", "id"], [7, 8])


def test_a_failed_update_leaves_the_container_dense(lib):
    td = lib.make({"agents": {"id": [7, 8]}}, [2])
    with refused(td, RuntimeError, "'late'"):
        td.update({"agents": agents(lib), "late": lib.zeros(3)})
    assert type(td["agents"]) is TensorDict


def test_chosen_keys_are_written_into_a_nested_uneven_stack(lib):
    td = team(lib)
    td.update_(team(lib, 5), keys_to_update=[("agents", "obs")])
    lib.check(td["agents"][1]["obs"], grid(3, start=5))
    lib.check(td["agents"][0]["only"], [0])
    lib.check(td["score"], [0, 0])


def test_an_uneven_stack_takes_another_batch_size(lib):
    td = agents(lib)
    td.update(cat([agents(lib, 5), agents(lib, 9)]), update_batch_size=True)
    check_agents(lib, td[2:], 9)


def test_a_lazy_stack_of_teams_is_written_into_their_dense_stack(lib):
    out = stack([team(lib), team(lib)])
    assert lazy_stack([team(lib, 3), team(lib, 6)], out=out) is out
    lib.check(out["score"], [[3, 3], [6, 6]])
    check_agents(lib, out[1]["agents"], 6)


def test_maybe_dense_stack_joins_the_members_at_each_position(lib):
    both = maybe_dense_stack([agents(lib, 1), agents(lib, 4)])
    assert both.stack_dim == 1
    lib.check(both[:, 1]["obs"], [grid(3, start=1), grid(3, start=4)])


def test_a_nested_stack_is_listed_before_anything_in_it_is_stacked(lib):
    td = team(lib)
    values = td.values(True)
    assert next(values) is td["agents"]
    with pytest.raises(RuntimeError, match=r"^Failed to stack tensors within a tensordict.*'obs'"):
        next(values)


def test_a_container_is_in_a_stack_if_it_is_a_member(lib):
    td = agents(lib)
    assert (td[1] in td, td[1].copy() in td, "obs" in td, "only" in td) == (True, False) * 2


def test_from_list_on_the_lazy_class_is_lazy(lib):
    rows = [{"x": lib.array([n])} for n in range(3)]
    lazy, dense = (LazyStackedTensorDict.from_list(rows, lazy=each) for each in (None, False))
    assert (type(lazy), type(dense)) == (LazyStackedTensorDict, TensorDict)
    lib.check(lazy["x"], [[0], [1], [2]])


def test_the_rows_of_an_emptied_stack_take_any_shapes(lib):
    blank = team(lib).new_zeros(3, empty_lazy=True)
    assert blank["agents"].is_empty()
    blank[1:] = team(lib, 5)
    check_agents(lib, blank["agents"][1:], 5)
    lib.check(blank["score"], [0, 5, 5])


def test_a_stack_of_shared_members_is_shared():
    members = [TensorDict(x=grid(2)).share_memory_() for _ in range(2)]
    assert lazy_stack(members).is_shared()
    assert not lazy_stack([*members, TensorDict(x=grid(2))]).is_shared()


def ragged_source(lib):
    return {"obs": nested_tensor([lib.array(grid(n, 2, start=n)) for n in (1, 3)]), "task": "walk"}


@pytest.mark.in_memory
def test_a_ragged_dimension_can_be_a_batch_dimension(lib):
    td = TensorDict(ragged_source(lib), [2, -1], names=["episode", "time"])
    assert (tuple(td.batch_size), td.names) == ((2, -1), ["episode", "time"])
    assert (tuple(td[1].batch_size), td[1]["task"]) == ((3,), "walk")
    lib.check(td["obs"][1], grid(3, 2, start=3))
    assert (td["task"], sorted(td.to_dict())) == (["walk", "walk"], ["obs", "task"])
    for copy in (td.contiguous(), td.to_tensordict()):
        lib.check(copy["obs"][0], grid(1, 2, start=1))
    padded = td.to_padded_tensor(mask_key="mask")
    assert tuple(padded.batch_size) == (2, 3)
    lib.check(padded["mask"], [[True, False, False], [True] * 3])


@pytest.mark.in_memory
def test_apply_cuts_strings_into_the_rows_of_a_ragged_batch(lib):
    flat = lib.make({"x": grid(3), "tag": ["a", "b", "c"]}, [3])
    td = flat.apply(lambda x: nested_tensor([x[:1], x[1:]]), batch_size=[2, -1])
    assert [list(row["tag"]) for row in td] == [["a"], ["b", "c"]]
    lib.check(td[1]["x"], [1, 2])


@pytest.mark.in_memory
def test_a_ragged_batch_needs_entries_of_the_same_lengths(lib):
    with pytest.raises(RuntimeError, match="needs at least one row and one nested tensor"):
        TensorDict({"x": lib.zeros(2, 3)}, [2, -1])
    with pytest.raises(RuntimeError, match=r"entry 'x' has shape \[3\]"):
        TensorDict({**ragged_source(lib), "x": lib.zeros(2, 3)}, [2, -1])


def test_chosen_keys_of_an_even_stack_are_really_stacked(lib):
    source = lib.make({"a": [1, 2], "n": lazy_stack([lib.make({"x": [n]}) for n in (3, 4)])}, [2])
    td = lib.make({"a": [0, 0]}, [2]).update_(source, keys_to_update=["a", ("n", "absent")])
    assert type(td.update(source, keys_to_update=[("n", "x")])["n"]) is TensorDict
    lib.check(td["n", "x"], [[3], [4]])
