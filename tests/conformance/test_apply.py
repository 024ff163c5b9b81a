"""Calling a function on every entry."""

import pytest
from helpers import grid, refused


@pytest.fixture
def td(lib):
    return lib.make({"x": [1, 2], "sub": {"y": [3, 4]}, "tag": ["a", "b"]}, [2])


def plain(td):
    return td.to_dict(convert_tensors=True)


def test_apply_maps_arrays_and_keeps_strings(td):
    result = td.apply(lambda x: x * 2)
    assert plain(result) == {"x": [2, 4], "sub": {"y": [6, 8]}, "tag": ["a", "b"]}
    result["tag"][0] = "new"
    assert plain(td) == {"x": [1, 2], "sub": {"y": [3, 4]}, "tag": ["a", "b"]}


def test_other_containers_are_matched_by_key(lib, td):
    other = lib.make({"sub": {"y": [1, 1]}, "x": [10, 10]}, [2])
    result = td.apply(lambda a, b: a - b, other)
    assert (plain(result)["x"], plain(result)["sub"]) == ([-9, -8], {"y": [2, 3]})


def test_missing_operand_is_named_or_takes_the_default(lib, td):
    other = lib.make({"x": [10, 10], "sub": {}}, [2])
    with pytest.raises(KeyError, match=r"sub.*y"):
        td.apply(lambda a, b: a + b, other)
    lib.check(td.apply(lambda a, b: a + b, other, default=100)["sub", "y"], [103, 104])


def test_named_apply_passes_keys(td):
    keys = []
    td.named_apply(lambda key, x: keys.append(key))
    td.named_apply(lambda key, x: keys.append(key), nested_keys=True)
    assert keys == ["x", "y", "x", ("sub", "y")]


def test_none_drops_an_entry(td):
    def only_x(key, x):
        return x if key == "x" else None

    assert list(td.named_apply(only_x).keys()) == ["x", "tag"]
    assert list(td.named_apply(only_x, filter_empty=False).keys()) == ["x", "sub", "tag"]
    assert td.exclude("tag").apply(lambda x: None) is None


def test_result_must_fit_the_batch_size(lib):
    td = lib.make({"sub": {"culprit": grid(2, 3)}}, [2, 3])
    with pytest.raises(RuntimeError, match=r"sub.*culprit"):
        td.apply(lambda x: x[0, ...])
    result = td.apply(lambda x: x[0, ...], batch_size=[3], names=["n"])
    assert (result["sub"].batch_size, result.names) == ((3,), ["n"])
    lib.check(result["sub", "culprit"], [0, 1, 2])


def test_apply_in_place_writes_into_a_locked_container(lib, td):
    assert td.lock_().apply_(lambda x: x + 1) is td
    assert plain(td) == {"x": [2, 3], "sub": {"y": [4, 5]}, "tag": ["a", "b"]}


def test_apply_in_place_that_fails_halfway_writes_nothing(td):
    with refused(td, ZeroDivisionError):
        td.named_apply(lambda key, x: x + 1 if key == "x" else 1 / 0, inplace=True)


def test_call_on_nested_passes_top_level_entries(td):
    seen = []
    td.named_apply(lambda key, entry: seen.append(key), call_on_nested=True)
    assert seen == ["x", "sub", "tag"]


def test_apply_writes_into_out(lib, td):
    out = lib.make({"kept": [0, 0]}, [2])
    assert td.apply(lambda x: -x, out=out) is out
    assert (plain(out)["x"], plain(out)["kept"]) == ([-1, -2], [0, 0])


def test_lock_propagates_on_request(td):
    assert not td.lock_().apply(abs).is_locked
    assert td.apply(abs, propagate_lock=True).is_locked


def test_functions_can_be_entries(lib):
    td, steps = lib.make({"a": [1], "b": [1]}), {"a": lambda x: x * 5, "b": lambda x: -x}
    assert plain(td.apply(lambda x, step: step(x), lib.make(steps))) == {"a": [5], "b": [-1]}
