"""Reading, setting, listing and rearranging nested keys."""

import pytest
from helpers import refused, snapshot

from tensordict import is_leaf_nontensor


@pytest.fixture
def td(lib):
    return lib.make({"b": [1, 2], "a": {"y": [3, 4], "x": {"z": [5, 6]}}, "note": "n"}, [2])


def leaves(td):
    return set(td.keys(True, True, is_leaf_nontensor))


@pytest.mark.parametrize("key", [("a", "x", "z"), (("a",), ("x", ("z",)))])
@pytest.mark.in_memory
def test_nested_tuples_spell_one_path(lib, td, key):
    lib.check(td[key], [5, 6])
    assert td.get(key) is td["a"]["x"]["z"]
    assert key in td


def test_set_creates_the_containers_on_the_way(lib, td):
    assert td.set(("p", "q", "r"), lib.array([7, 8])) is td
    assert td["p", "q"].batch_size == (2,)
    lib.check(td[1]["p", "q", "r"], 8)


def test_missing_key_is_named(td):
    for read in (td.__getitem__, td.pop, td.del_, td.select, td.get_non_tensor):
        with refused(td, KeyError, "absent"):
            read(("a", "absent"))


def test_missing_key_gives_the_default(td):
    assert td.get("absent") is None
    assert td.get(("absent", "x"), 5) == td.pop(("a", "absent"), 5) == 5


@pytest.mark.parametrize("key", [1, None, (), ("a", 1), b"a"], ids=repr)
def test_key_must_be_made_of_strings(lib, td, key):
    with refused(td, KeyError):
        td.set(key, lib.zeros(2))
    with pytest.raises(KeyError):
        lib.make({key: [1]})


def test_key_cannot_continue_past_an_array(lib, td):
    with refused(td, KeyError, "'b'"):
        td["b", "c"] = lib.zeros(2)
    with pytest.raises((KeyError, ValueError), match="'b'"):
        td["b", "c"]
    assert ("b", "c") not in td


def test_failed_set_leaves_no_new_containers(lib, td):
    with refused(td, RuntimeError, r"p.*q.*r"):
        td["p", "q", "r"] = lib.zeros(3)


def test_keys_may_look_like_attributes_or_paths(lib):
    keys = ["shape", "device", "_type", "_data", "a/b", "..", "", "é"]
    td = lib.make({key: [1, 2] for key in keys}, [2])
    assert list(td[1].clone().keys()) == keys
    assert td.shape == (2,)


def test_keys_follow_their_flags(td):
    assert list(td.keys()) == ["b", "a", "note"]
    assert list(td.keys(sort=True)) == td.sorted_keys == ["a", "b", "note"]
    assert list(td.keys(leaves_only=True)) == ["b"]
    assert list(td.keys(True, True)) == ["b", ("a", "y"), ("a", "x", "z")]
    assert set(td.keys(True)) == {"b", "a", "note", ("a", "y"), ("a", "x"), ("a", "x", "z")}
    assert leaves(td) == {"b", "note", ("a", "y"), ("a", "x", "z")}


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("leaves_only", [False, True])
def test_items_and_values_match_the_keys(td, nested, leaves_only):
    keys = td.keys(nested, leaves_only, sort=True)
    expected = [(key, snapshot(td.get(key))) for key in keys]
    assert [(k, snapshot(v)) for k, v in td.items(nested, leaves_only, sort=True)] == expected
    assert list(map(snapshot, td.values(nested, leaves_only, sort=True))) == [
        value for _, value in expected
    ]
    assert len(keys) == len(expected)


def test_keys_are_a_live_view(lib, td):
    keys = td.keys(True, True)
    td["a", "new"] = lib.zeros(2)
    assert ("a", "new") in keys
    assert "a" not in keys


def test_entries_can_be_removed(lib, td):
    lib.check(td.pop(("a", "y")), [3, 4])
    del td["b"]
    assert td.popitem()[0] == "note"
    assert leaves(td) == {("a", "x", "z")}
    assert td.del_(("a", "x", "z")).is_empty()
    assert list(td.clear().keys()) == []


def test_setdefault_sets_only_what_is_missing(lib, td):
    lib.check(td.setdefault("b", lib.zeros(2)), [1, 2])
    lib.check(td.setdefault(("a", "new"), [7, 8]), [7, 8])


@pytest.mark.in_memory
def test_select_and_exclude_share_arrays(td):
    chosen, rest = td.select("b", ("a", "x")), td.exclude("b", ("a", "x"), "absent")
    assert leaves(chosen) == {"b", ("a", "x", "z")}
    assert leaves(rest) == {"note", ("a", "y")}
    assert chosen["b"] is td["b"]
    assert rest["a", "y"] is td["a", "y"]
    assert leaves(td.select("b", "absent", strict=False)) == {"b"}


def test_select_and_exclude_copy_the_structure(td):
    before = snapshot(td)
    del td.select("a")["a", "x", "z"], td.exclude("b")["a", "y"]
    assert snapshot(td) == before


def test_select_and_exclude_in_place(td):
    assert td.exclude(("a", "y"), inplace=True) is td
    with refused(td, KeyError, "absent"):
        td.select("b", "absent", inplace=True)
    assert td.select("a", inplace=True) is td
    assert leaves(td) == {("a", "x", "z")}


def test_rename_moves_an_entry_between_levels(lib, td):
    td.rename_key_("b", ("c", "d")).rename_key_(("a", "x"), "x").rename_key_("note", ("note", "n"))
    assert leaves(td) == {("c", "d"), ("x", "z"), ("a", "y"), ("note", "n")}
    lib.check(td["c", "d"], [1, 2])


def test_rename_replaces_unless_safe(lib, td):
    with refused(td, KeyError, "'y'"):
        td.rename_key_("b", ("a", "y"), safe=True)
    lib.check(td.rename_key_("b", ("a", "y"))["a", "y"], [1, 2])
    lib.check(td.rename_key_(("a", "y"), "a")["a"], [1, 2])


def test_failed_rename_keeps_the_entry_in_its_place(lib, td):
    td["wide"] = lib.make({}, [2, 3])
    with refused(td, RuntimeError, "wide"):
        td.rename_key_("b", ("wide", "b"))
    with refused(td, KeyError, "absent"):
        td.rename_key_("absent", "c")


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.in_memory
def test_flatten_and_unflatten_keys_undo_each_other(td, inplace):
    before, array = leaves(td), td["a", "x", "z"]
    flat = td.flatten_keys("/", inplace=inplace)
    assert (set(flat.keys()), flat is td) == ({"b", "a/y", "a/x/z", "note"}, inplace)
    nested = flat.unflatten_keys("/", inplace=inplace)
    assert leaves(nested) == before
    assert nested["a", "x", "z"] is array


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("method", ["flatten_keys", "unflatten_keys"])
@pytest.mark.parametrize("order", [1, -1])
def test_keys_that_would_collide_overwrite_nothing(lib, method, inplace, order):
    td = lib.make(dict([("m.w", [1]), ("m", {"w": [2]})][::order]), [1])
    with refused(td, KeyError, r"m.*w"):
        getattr(td, method)(".", inplace=inplace)


@pytest.mark.parametrize("keys", [("m", "m.w"), ("m.w", "m"), ("m.w.v", "m.w"), ("m.w", "m.w.v")])
def test_unflatten_never_puts_a_container_over_an_array(lib, keys):
    td = lib.make({key: [1] for key in keys}, [1])
    with refused(td, KeyError):
        td.unflatten_keys(inplace=True)


@pytest.mark.parametrize("path", [("me",), ("a", "me"), ("a", "x", "new", "me")])
def test_container_cannot_hold_itself(td, path):
    with refused(td, (RuntimeError, ValueError), "me"):
        td[path] = td


def test_child_cannot_hold_its_parent(td):
    with refused(td, (RuntimeError, ValueError), "root"):
        td["a", "x"]["root"] = td
    with refused(td, (RuntimeError, ValueError), "root"):
        td["a"]["wrapper"] = {"root": td}


def test_dict_that_holds_itself_is_refused(lib, td):
    loop = {}
    loop["again"] = loop
    for write in (lambda: td.set("loop", loop), lambda: td.update(loop, clone=True)):
        with refused(td, (RuntimeError, ValueError), "100"):
            write()


def test_nesting_stops_at_100_levels(lib, td):
    td[("k",) * 100] = lib.array([1, 2])
    lib.check(td.clone()[1][("k",) * 100], 2)
    with refused(td, (RuntimeError, ValueError), "100"):
        td[("j",) * 102] = lib.zeros(2)
    with refused(td, (RuntimeError, ValueError), "100"):
        td["p", "q", "r"] = td["k"].clone()


def test_nesting_cannot_grow_past_the_limit_from_below(lib):
    def grow(node):
        for _ in range(150):
            node = node.set("k", {})["k"]

    def use(td):
        grow(td)
        td.clone()

    with pytest.raises((RuntimeError, ValueError), match="100"):
        use(lib.make({}))


def test_unflatten_keys_keeps_the_order_of_interleaved_keys(lib):
    flat = lib.make({"n.x": [1], "m.x": [2], "n.d.z": [3], "n.y": [4]}, [1])
    expected = [("n", "x"), ("n", "d", "z"), ("n", "y"), ("m", "x")]
    assert list(flat.unflatten_keys().keys(True, True)) == expected
