"""What lazy stacks have beyond their dense twins: members that differ, and ways to read them."""

import pickle

import numpy as np
import pytest
from helpers import grid, host, snapshot

from tensordict import (
    LazyStackedTensorDict,
    NestedTensor,
    NonTensorData,
    TensorDict,
    cat,
    lazy_stack,
    maybe_dense_stack,
    stack,
)

T, F = True, False
ROWS = [[1], [2, 3, 4], [5, 6]]


@pytest.fixture
def members(lib):
    return [lib.make({"sub": {"x": row}, "n": len(row), "tag": f"t{len(row)}"}) for row in ROWS]


@pytest.fixture
def td(members):
    return lazy_stack(members)


@pytest.fixture
def uneven(lib):
    """A stack whose members differ in batch size."""
    return lazy_stack([lib.rows(row) for row in ROWS])


def same(td, members):
    return list(map(id, td.tensordicts)) == list(map(id, members))


def rows(td, key=("sub", "x")):
    return [host(part).tolist() for part in td.get(key, as_list=True)]


def test_members_are_kept_and_shared(lib, td, members):
    assert (td.batch_size, td.stack_dim, same(td, members)) == ((3,), 0, T)
    assert td[1] is members[1]
    assert same(td[[2, 0]], members[::-2])
    members[0]["n"] = 9
    lib.check(td["n"], [9, 3, 2])
    td["n"] = lib.array([4, 5, 6])
    lib.check(members[2]["n"], 6)


def test_the_keys_are_those_that_all_members_have(lib, td, members):
    members[1]["own"] = 1
    assert (list(td.keys()), td.get("own")) == (["sub", "n", "tag"], None)
    assert "in_some_members=['own']" in repr(td)
    with pytest.raises(KeyError, match="own"):
        td["own"]
    lib.check(pickle.loads(pickle.dumps(td.clone() + 1))[1]["own"], 2)


def test_a_new_key_goes_only_into_the_members_that_are_written(lib, td, members):
    td[1:] = {"new": lib.array([7, 8])}
    assert ["new" in member for member in members] == [F, T, T]


@pytest.mark.parametrize("index", [0, 1, -1, 9, -9])
def test_insert_places_as_a_list_does(lib, td, members, index):
    new = lib.make({"other": [1.0]})
    td.insert(index, new)
    members.insert(index, new)
    assert (td.batch_size, same(td, members)) == ((4,), T)


@pytest.mark.parametrize("dim", [0, 1])
def test_an_empty_stack_grows(lib, dim):
    td = LazyStackedTensorDict(stack_dim=dim, batch_size=[2], device=lib.device)
    assert td.batch_size == [(0, 2), (2, 0)][dim]
    td.append(lib.rows([0, 1]))
    td.extend([lib.rows([2, 3]), lib.rows([4, 5])])
    lib.check_rows(td, np.moveaxis(grid(3, 2), 0, dim))


def test_a_member_that_does_not_fit_is_refused(lib, td, members):
    with pytest.raises(ValueError, match="batch size"):
        td.extend([lib.make(), lib.grid(2)])
    with pytest.raises(TypeError, match="dict"):
        td.append({"n": 1})
    with pytest.raises(TypeError, match="Member 3"):
        td.append(lib.make().set("outer", td))
    with pytest.raises(RuntimeError, match="locked"):
        td.lock_().append(lib.make())
    assert same(td, members)


def test_members_must_share_a_device_and_a_rank(lib):
    with pytest.raises(ValueError, match="device"):
        lazy_stack([TensorDict(), TensorDict(device="cpu")])
    with pytest.raises(RuntimeError, match="member 1"):
        lazy_stack([lib.grid(2), lib.grid(2, 1)])
    with pytest.raises(RuntimeError, match="strict_shape"):
        lazy_stack([lib.grid(2), lib.grid(3)], strict_shape=True)


def test_arrays_and_non_tensor_data_are_really_stacked(lib):
    lib.check(lazy_stack([lib.array([1, 2]), lib.array([3, 4])], -1), [[1, 3], [2, 4]])
    assert lazy_stack([NonTensorData("a"), NonTensorData("b")]).tolist() == ["a", "b"]


@pytest.mark.parametrize(
    "read",
    [lambda td: td["sub", "x"], lambda td: td["sub"].pop("x"), lambda td: td.contiguous()],
)
def test_a_plain_read_of_uneven_shapes_names_the_options(td, read):
    with pytest.raises(RuntimeError, match=r"'x'.*as_padded_tensor"):
        read(td)
    assert rows(td) == ROWS


@pytest.mark.in_memory
def test_get_reads_uneven_shapes_in_three_forms(lib, td, members):
    key = "sub", "x"
    assert td.get(key, as_list=True)[1] is members[1][key]
    lib.check(td.get(key, as_padded_tensor=True), [[1, 0, 0], [2, 3, 4], [5, 6, 0]], "int32")
    left = td.get(key, as_padded_tensor=True, padding_side="left", padding_value=-1)
    lib.check(left, [[-1, -1, 1], [2, 3, 4], [-1, 5, 6]])
    assert td.get(key, as_nested_tensor=True).tolist() == td.get_nestedtensor(key).tolist() == ROWS
    lib.check(td.get("n", as_padded_tensor=True), [1, 3, 2])
    assert td.get("absent", 7, as_list=True) == td.get_nestedtensor("absent", 7) == 7
    assert [td.get_item_shape(k) for k in (key, "n", "tag", "sub")] == [(3, -1), (3,), (3,), (3,)]


def test_get_pads_every_dimension_and_promotes(lib):
    td = lazy_stack([lib.make({"x": [[1, 2]]}), lib.make({"x": [[0.5], [1.5]]})])
    lib.check(td.get("x", as_padded_tensor=True), [[[1, 2], [0, 0]], [[0.5, 0], [1.5, 0]]])


def test_get_puts_the_members_first_whatever_the_stack_dimension(lib):
    td = lazy_stack([lib.make({"x": grid(2, n, start=1)}, [2]) for n in (1, 2)], 1)
    lib.check(td.get("x", as_padded_tensor=True), [[[1, 0], [2, 0]], [[1, 2], [3, 4]]])
    assert td.get_item_shape("x") == (2, 2, -1)
    assert td.densify()["x"].tolist() == [[[1], [1, 2]], [[2], [3, 4]]]


@pytest.mark.parametrize(
    ("key", "options", "error", "match"),
    [
        ("x", {"as_list": T, "as_padded_tensor": T}, TypeError, "only one of as_list"),
        ("x", {"padding_value": 1}, TypeError, "as_padded_tensor"),
        ("x", {"as_padded_tensor": T, "padding_side": "top"}, ValueError, "top"),
        ("x", {"as_padded_tensor": T, "padding_value": 0.5}, ValueError, "'x'"),
        ("x", {"as_nested_tensor": T, "layout": "sparse"}, ValueError, "sparse"),
        ("n", {"as_nested_tensor": T}, RuntimeError, "'n'.*no dimensions"),
        ("tag", {"as_padded_tensor": T}, RuntimeError, "'tag'"),
    ],
    ids=str,
)
def test_get_refuses_what_it_cannot_give(td, key, options, error, match):
    with pytest.raises(error, match=match):
        td.get(("sub", "x") if key == "x" else key, **options)


@pytest.mark.parametrize("form", ["as_list", "as_nested_tensor"])
def test_uneven_values_can_be_set(td, members, form):
    td["y"] = td[::-1].get(("sub", "x"), **{form: True})
    assert [host(member["y"]).tolist() for member in members] == ROWS[::-1]


def test_contiguous_is_a_dense_copy(lib):
    td = lazy_stack([lib.rows([0, 2]), lib.rows([1, 3])], 1, stack_dim_name="agent")
    dense = td.contiguous()
    assert (type(dense), type(dense["inner"])) == (TensorDict, TensorDict)
    assert dense.names == [None, "agent"]
    lib.check_rows(dense, grid(2, 2))
    dense.zero_()
    lib.check_rows(td, grid(2, 2))
    td[:, 0]["own"] = lib.zeros(2)
    with pytest.raises(KeyError, match="own"):
        td.contiguous()


def test_densify_makes_nested_tensors_only_where_shapes_differ(lib, td):
    dense = td.densify()
    assert (type(dense), type(dense["sub", "x"])) == (TensorDict, NestedTensor)
    assert (dense["sub", "x"].tolist(), dense["tag"]) == (ROWS, ["t1", "t3", "t2"])
    lib.check(dense["n"], [1, 3, 2])
    assert dense.densify() is dense
    assert lib.make({"stack": td}, [3]).densify()["stack", "sub", "x"].tolist() == ROWS
    assert rows(dense.to_lazystack()) == ROWS


def test_densify_leaves_a_gap_for_a_missing_key(td, members):
    del members[0]["sub"], members[1]["tag"]
    dense = td.densify()
    assert (dense["sub", "x"].tolist(), dense["tag"]) == ([[], *ROWS[1:]], ["t1", None, "t2"])
    del members[2]["n"]
    with pytest.raises(RuntimeError, match="Only some members of the lazy stack have entry 'n'"):
        td.densify()


@pytest.mark.parametrize("held", [lambda td: td, lambda td: td.densify()], ids=["lazy", "nested"])
def test_to_padded_tensor(lib, td, held):
    padded = held(td).to_padded_tensor(-1, mask_key=("sub", "valid"))
    lib.check(padded["sub", "x"], [[1, -1, -1], [2, 3, 4], [5, 6, -1]])
    lib.check(padded["sub", "valid"], [[T, F, F], [T, T, T], [T, T, F]], "bool")
    assert (padded.batch_size, padded["tag"]) == ((3,), ["t1", "t3", "t2"])
    with pytest.raises(ValueError, match="replace entry 'n'"):
        held(td).to_padded_tensor(mask_key="n")
    td["y"] = td[::-1].get(("sub", "x"), as_list=True)
    with pytest.raises(RuntimeError, match="stores a single mask"):
        held(td).to_padded_tensor(mask_key="valid")


@pytest.mark.parametrize("dim", [0, -1])
def test_to_lazystack_gives_views(lib, dim):
    dense = lib.grid(2, 3).refine_names("a", "b")
    td = dense.to_lazystack(dim)
    assert (td.stack_dim, td.names, td.to_lazystack(dim) is td) == (dim % 2, ["a", "b"], T)
    td[1, 2] = lib.rows(9)
    lib.check_rows(dense, [[0, 1, 2], [3, 4, 9]])
    with pytest.raises(RuntimeError, match="empty"):
        dense[:0].to_lazystack()


def test_maybe_dense_stack_is_lazy_only_where_it_must_be(lib, members):
    dense = maybe_dense_stack([lib.rows([0, 2]), lib.rows([1, 3])], -1)
    assert type(dense) is type(dense["inner", "deep"]) is TensorDict
    lib.check_rows(dense, grid(2, 2))
    mixed = maybe_dense_stack(members)
    assert (type(mixed), type(mixed["sub"])) == (TensorDict, LazyStackedTensorDict)
    assert (list(mixed.keys()), rows(mixed[::-1])) == (["sub", "n", "tag"], ROWS[::-1])
    for other in ({"b": 1}, {"a": [1]}, {"a": "text"}, {"a": {"b": 1}}):
        pair = [lib.make({"a": 1}), lib.make(other)]
        assert same(maybe_dense_stack(pair), pair)


def test_members_of_different_batch_sizes(lib, uneven):
    assert (uneven.batch_size, uneven.numel()) == ((3, -1), 6)
    assert (uneven.densify().batch_size, uneven.densify()["id"].tolist()) == ((3,), ROWS)
    assert rows(cat([uneven[1:], uneven[:1]]), "id") == [*ROWS[1:], ROWS[0]]
    padded = uneven.to_padded_tensor(mask_key="valid")
    assert (padded.batch_size, padded["tag"][0]) == ((3, 3), ["t1", None, None])
    lib.check_rows(padded[padded["valid"]], range(1, 7))
    uneven.append(lib.grid(5))
    assert uneven.batch_size == (4, -1)


UNEVEN_INDICES = [
    (np.s_[1, -1], 4),
    (np.s_[1, ::2], [2, 4]),
    (np.s_[1, [T, F, T]], [2, 4]),
    (np.s_[:, 0], [1, 2, 5]),
    (np.s_[..., -1], [1, 4, 6]),
    (np.s_[::-1, :1], [[5], [2], [1]]),
    (np.s_[1:, [1, 0]], [[3, 2], [6, 5]]),
    (np.s_[[F, T, T], 1], [3, 6]),
    (np.s_[[2, 1], [0, -1]], [5, 4]),
    (np.s_[None, 1:, :2], [[[2, 3], [5, 6]]]),
    (np.s_[np.array(1), np.int64(1)], 3),
]


@pytest.mark.parametrize(("index", "ids"), UNEVEN_INDICES, ids=str)
def test_each_member_reads_an_index_into_an_uneven_dimension(lib, uneven, index, ids):
    lib.check_rows(uneven[index], ids)
    uneven[index] = lib.rows(np.add(ids, 100))
    for member, row in zip(uneven.tensordicts, ROWS):
        lib.check_rows(member, row + 100 * np.isin(row, ids))


def test_a_slice_of_an_uneven_dimension_stays_uneven(lib, uneven):
    tails = uneven.refine_names("episode", "step")[:, 1:]
    assert (tails.batch_size, tails.names) == ((3, -1), ["episode", "step"])
    assert (rows(tails, "id"), uneven[:, 0].names) == ([[], [3, 4], [6]], ["episode"])
    uneven[:, :-1] = tails.clone()
    assert rows(uneven, "id") == [[1], [3, 4, 4], [6, 6]]
    tails.zero_()
    assert rows(uneven, "id") == [[1], [3, 0, 0], [6, 0]]


def test_an_uneven_stack_takes_more_dimensions(lib, uneven):
    for wider in (uneven[None], uneven.unsqueeze(0), stack([uneven])):
        assert wider.batch_size == (1, 3, -1)
        lib.check_rows(wider[0, 1], ROWS[1])
        lib.check_rows(wider[:, :, -1], [[1, 4, 6]])
    assert uneven.unsqueeze(-1).batch_size == (3, -1, 1)


@pytest.mark.parametrize(
    "operation",
    [
        lambda td: td.unbind(1),
        lambda td: td.to_lazystack(1),
        lambda td: td.split(1, 1),
        lambda td: td.transpose(0, 1),
        lambda td: td[[[0], [1]], [0]],
    ],
)
def test_what_needs_one_size_is_refused(uneven, operation):
    with pytest.raises(RuntimeError, match="to_padded_tensor"):
        operation(uneven)


def test_a_write_that_one_member_refuses_changes_none(lib, uneven):
    before = [snapshot(member) for member in uneven.tensordicts]
    with pytest.raises(IndexError, match="size 1"):
        uneven[::-1, 1] = 0
    with pytest.raises(RuntimeError, match=r"'id'|batch"):
        uneven[1:, 1:] = lib.grid(2, 2)
    assert [snapshot(member) for member in uneven.tensordicts] == before


def test_a_stack_is_built_from_dicts(lib):
    rows = [{"x": lib.array([1])}, {"x": lib.array([2, 3])}]
    for source in (rows, {"1": rows[1], "0": rows[0]}):
        td = LazyStackedTensorDict.from_dict(source, stack_dim_name="row")
        assert (td.names, td.get("x", as_nested_tensor=True).tolist()) == (["row"], [[1], [2, 3]])
    with pytest.raises(KeyError, match="list of dicts"):
        LazyStackedTensorDict.from_dict(rows[0])


def test_arrays_are_stacked_in_the_form_asked_for(lib):
    arrays = [lib.array([1]), lib.array([2, 3])]
    padded = LazyStackedTensorDict.lazy_stack(items=arrays, as_padded_tensor=True, padding_value=9)
    lib.check(padded, [[1, 9], [2, 3]])


def test_a_strict_stack_needs_the_keys_of_its_output(lib):
    rows, out = list(lib.grid(2)), lib.grid(2, start=5)
    with pytest.raises(RuntimeError, match="'id'"):
        LazyStackedTensorDict.maybe_dense_stack(rows, out=out.exclude("id"), strict=True)
    lib.check_rows(LazyStackedTensorDict.maybe_dense_stack(rows, out=out, strict=True), [0, 1])
