"""Sharing entries out among containers, renaming many, and joining entries into one array."""

import pytest
from helpers import refused

from tensordict import is_floating, lazy_stack
from tensordict.backend import BackendError


def sample(lib):
    return lib.make({"a": [1], "b": [2.0], "next": {"c": [3], "tag": "x"}}, [1], names=["row"])


def plain(td):
    return td.to_dict(convert_tensors=True)


NEXT = {"c": [3], "tag": "x"}


@pytest.mark.in_memory
def test_split_keys_takes_lists_renamings_and_functions(lib):
    td = sample(lib)
    parts = td.split_keys({"a": ("u", "v")}, is_floating, [("next", "c")])
    assert [plain(part) for part in parts] == [
        {"u": {"v": [1]}},
        {"b": [2]},
        {"next": {"c": [3]}},
        {"next": {"tag": "x"}},
    ]
    assert all(part.names == ["row"] for part in parts)
    assert parts[1]["b"] is td["b"]


def test_options_of_split_keys(lib):
    td = sample(lib)
    with refused(td, KeyError, "missing"):
        td.split_keys(["a"], ["missing"], inplace=True)
    assert plain(td.split_keys(["z"], strict=False)[0]) == {}
    assert plain(td.split_keys(["z"], strict=False, default=lib.array([7]))[0]) == {"z": [7]}
    assert plain(td.split_keys(["a"], reproduce_struct=True)[0]) == {"a": [1], "next": {}}
    assert td.split_keys(["next", "a"], inplace=True)[1] is td
    assert plain(td) == {"b": [2]}


def test_separates(lib):
    td = sample(lib)
    with refused(td, KeyError, "missing"):
        td.separates("a", "missing")
    assert plain(td.separates("a", "z", default=lib.array([0]))) == {"a": [1], "z": [0]}
    assert plain(td.separates(("next", "c"), ("next", "tag"), filter_empty=False)) == {"next": NEXT}
    assert plain(td) == {"b": [2], "next": {}}
    assert plain(td.separates("z", strict=False)) == {}
    assert plain(td) == {"b": [2]}


def test_rename_keys_moves_all_at_once(lib):
    td = sample(lib)
    assert plain(td.rename_keys({"a": "b", "b": "a"})) == {"a": [2], "b": [1], "next": NEXT}
    moved = td.rename_keys({("next", "c"): "c", "next": "rest", "z": "y"}, strict=False)
    assert plain(moved) == {"a": [1], "b": [2], "c": [3], "rest": {"tag": "x"}}
    for mapping in ({"a": "b"}, {"z": "y"}, {"a": "z", "b": "z"}):
        with refused(td, KeyError):
            td.rename_keys(mapping)


def test_empty_containers_are_made_and_dropped(lib):
    td = sample(lib)
    assert td.create_nested(("u", "v")) is td
    assert (td["u", "v"].shape, td["u", "v"].names) == ((1,), ["row"])
    with refused(td.lock_(), RuntimeError, "locked"):
        td.filter_empty_()
    assert td.unlock_().filter_empty_() is td.lock_().filter_empty_() is td
    assert plain(td) == plain(sample(lib))


def test_members_of_a_lazy_stack_keep_their_own_shapes(lib):
    td = lazy_stack([lib.make({"a": [1] * n, "b": [n]}) for n in (1, 2)])
    taken, rest = td.split_keys({"a": "z"})
    assert (plain(taken[1]), plain(rest[1])) == ({"z": [1, 1]}, {"b": [2]})
    assert plain(td.separates("a")[1]) == {"a": [1, 1]}
    assert plain(td[1]) == {"b": [2]}


def columns(lib):
    return lib.make({"b": [[1], [2]], "a": {"c": [[3], [4]]}, "tag": ["x", "y"]}, [2])


def test_all_arrays_are_joined_into_one(lib):
    td = columns(lib)
    lib.check(td.cat_from_tensordict(dim=-1), [[1, 3], [2, 4]])
    lib.check(td.cat_from_tensordict(sorted=True), [[3], [4], [1], [2]])
    lib.check(td.stack_from_tensordict(dim=2, sorted=[("a", "c"), "b"]), [[[3, 1]], [[4, 2]]])
    with pytest.raises(KeyError, match="sorted"):
        td.cat_from_tensordict(sorted=["b"])
    with pytest.raises(RuntimeError, match=r"'b'.*'z'"):
        td.set("z", lib.array([1, 2])).cat_from_tensordict()


def test_joined_array_is_written_into_out_where_arrays_are_mutable(lib):
    td, flat, deep = columns(lib), lib.zeros(2, 2), lib.zeros(2, 1, 2)
    if lib.mutable:
        assert td.cat_from_tensordict(1, out=flat) is flat
        assert td.stack_from_tensordict(-1, out=deep) is deep
        lib.check(flat, [[1, 3], [2, 4]])
        lib.check(deep, [[[1, 3]], [[2, 4]]])
    else:
        with pytest.raises(BackendError, match="immutable"):
            td.cat_from_tensordict(1, out=flat)


def test_entries_are_joined_into_an_entry(lib):
    td = columns(lib)
    with refused(td, RuntimeError):
        td.cat_tensors("b", ("a", "c"), out_key="z")
    with refused(td, RuntimeError, "tag"):
        td.stack_tensors("b", "tag", out_key="z", dim=1)
    assert td.stack_tensors("b", ("a", "c"), out_key="z", dim=1, keep_entries=True) is td
    assert td.cat_tensors("b", ("a", "c"), out_key="b", dim=1, keep_entries=False) is td
    expected = {"b": [[1, 3], [2, 4]], "a": {}, "tag": ["x", "y"], "z": [[[1], [3]], [[2], [4]]]}
    assert plain(td) == expected
