"""The `update` family, and writes into one entry."""

import pytest
from helpers import grid, refused, value_refused


@pytest.fixture
def td(lib):
    return lib.make({"x": [1, 2], "tag": ["a", "b"], "sub": {"y": [0.5, 1.5]}}, [2])


def test_set_replaces_shape_and_dtype(lib, td):
    td["x"] = lib.zeros(2, 3)
    lib.check(td["x"], [[0] * 3] * 2, "float32")


@pytest.mark.in_memory
def test_set_in_place_keeps_dtype_and_memory(lib, td):
    old = td["sub", "y"]
    assert td.set_(("sub", "y"), lib.array([3, 4])) is td
    lib.check(td["sub", "y"], [3, 4], "float32")
    lib.check(old, [3, 4] if lib.mutable else [0.5, 1.5])


def test_set_in_place_needs_the_key_unless_it_is_a_flag(lib, td):
    with refused(td, KeyError, "new"):
        td.set_("new", lib.zeros(2))
    lib.check(td.set("new", lib.array([7, 8]), inplace=True)["new"], [7, 8])


@pytest.mark.parametrize("values", [[1, 2, 3], [[1, 2], [3, 4]]], ids=str)
def test_set_in_place_refuses_what_does_not_fit(lib, td, values):
    with refused(td, RuntimeError, "'x'"):
        td.set_("x", lib.array(values))


def test_set_in_place_refuses_to_truncate(lib, td):
    with value_refused(lib, td, RuntimeError, "'x'"):
        td.set_("x", lib.array([0.5, 1.0]))


def test_set_at_reaches_feature_dimensions(lib):
    td = lib.make({"x": grid(2, 3)}, [2])
    td.set_at_("x", 9, (0, slice(1, None))).set_at_("x", lib.array([7, 8]), ([1, 1], [2, 0]))
    lib.check(td["x"], [[0, 9, 9], [8, 4, 7]])
    with refused(td, IndexError):
        td.set_at_("x", 9, (0, 3))
    with refused(td, KeyError, "absent"):
        td.set_at_("absent", 9, 0)


def test_fill_and_zero(lib, td):
    lib.check(td.fill_("sub", 3)["sub", "y"], [3, 3])
    lib.check(td["x"], [1, 2])
    lib.check(td.zero_()["x"], [0, 0], "int32")
    assert td["tag"] == ["a", "b"]


def test_update_merges_nested_containers(lib, td):
    new = lib.array([7, 8])
    assert td.update({"sub": {"z": new}, ("p", "q"): new}, x=new) is td
    assert td["x"] is td["sub", "z"] is td["p", "q"] is new
    lib.check(td["sub", "y"], [0.5, 1.5])


def test_update_does_not_tie_the_structure_to_its_source(lib, td):
    source = lib.make({"new": {"a": [1, 2]}}, [2])
    td.update(source)["new", "b"] = lib.zeros(2)
    assert list(source["new"].keys()) == ["a"]


def test_update_can_clone(lib, td):
    source = lib.make({"x": [7, 8], "tag": ["c", "d"]}, [2])
    td.update(source, clone=True)[0] = {"x": 0, "tag": "new"}
    lib.check(source["x"], [7, 8])
    assert source["tag"] == ["c", "d"]


def test_update_in_place_writes_old_keys_and_adds_new_ones(lib, td):
    td.update({"sub": {"y": lib.array([3, 4])}, "new": lib.array([5, 6])}, inplace=True)
    lib.check(td["sub", "y"], [3, 4], "float32")
    lib.check(td["new"], [5, 6])


@pytest.mark.parametrize("method", ["update", "update_"])
def test_keys_to_update_limits_the_write(lib, td, method):
    source = lib.make({"x": [7, 8], "sub": {"y": [7.0, 8.0], "z": [0, 0]}}, [2])
    getattr(td, method)(source, keys_to_update=[("sub", "y")])
    lib.check(td["x"], [1, 2])
    lib.check(td["sub", "y"], [7, 8])
    assert ("sub", "z") not in td


def test_update_changes_the_batch_size_only_on_request(lib):
    td = lib.grid(2)
    with refused(td, RuntimeError):
        td.update(lib.grid(4))
    with refused(td, RuntimeError, "obs"):
        td.update(lib.grid(4).exclude("obs"), update_batch_size=True)
    lib.check_rows(td.update(lib.grid(4), update_batch_size=True), grid(4))


def test_update_at_writes_rows(lib):
    td = lib.grid(4).update_at_(lib.grid(2, start=8), [3, 0])
    lib.check_rows(td.copy_at_(lib.rows(7), 1), [9, 7, 2, 8])


def test_copy_in_place_does_not_tie_the_values_to_their_source(lib):
    source = lib.grid(4, start=4)
    td = lib.grid(4).copy_(source)
    source[0] = lib.rows(0)
    lib.check_rows(td, grid(4, start=4))


WRITES = {
    "update": lambda td, source: td.update(source),
    "update-inplace": lambda td, source: td.update(source, inplace=True),
    "update_": lambda td, source: td.update_(source),
    "update_at_": lambda td, source: td.update_at_(source, slice(None)),
    "copy_": lambda td, source: td.copy_(source),
}


@pytest.mark.parametrize("write", WRITES)
def test_bad_last_entry_undoes_the_whole_update(lib, td, write):
    source = {"x": lib.array([7, 8]), "tag": ["c", "d"], "sub": {"y": lib.zeros(3)}}
    with refused(td, RuntimeError, r"sub.*y"):
        WRITES[write](td, source)


@pytest.mark.parametrize("write", ["update_", "update_at_", "copy_"])
def test_key_that_the_destination_lacks_is_refused(lib, td, write):
    with refused(td, KeyError, r"sub.*extra"):
        WRITES[write](td, lib.make({"x": [7, 8], "sub": {"extra": [0, 0]}}, [2]))


@pytest.mark.parametrize("write", WRITES)
def test_source_must_be_a_mapping(td, write):
    with refused(td, TypeError):
        WRITES[write](td, 5)


@pytest.mark.parametrize("write", WRITES)
def test_update_from_itself_changes_nothing(lib, write):
    td = lib.grid(4)
    lib.check_rows(WRITES[write](td, td), grid(4))


def test_replace_returns_an_updated_copy(lib, td):
    lib.check(td.replace(x=lib.array([7, 8]))["x"], [7, 8])
    lib.check(td["x"], [1, 2])
