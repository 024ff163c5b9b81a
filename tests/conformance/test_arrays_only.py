"""Containers of nothing but arrays, against NumPy's values."""

import numpy as np
import pytest
from helpers import grid, host, refused

from tensordict import TensorDict, cat, lazy_stack, stack

KEYS = ["id", ("sub", "wide"), ("sub", "deep", "cube"), "last"]


def arrays_for(ids):
    ids = np.asarray(ids, "int32")
    wide = (ids[..., None] + np.array([0.25, 0.5])).astype("float32")
    return dict(zip(KEYS, [ids, wide, wide[..., None] * np.float32([1, -1, 2]), np.asarray(-ids)]))


def make(lib, ids, **options):
    nested = {}
    for key, array in arrays_for(ids).items():
        level, (*path, last) = nested, [key] if isinstance(key, str) else key
        for part in path:
            level = level.setdefault(part, {})
        level[last] = array
    return lib.make(nested, np.shape(ids), **options)


def check(lib, td, ids, factor=1):
    assert list(td.keys(True, True)) == KEYS
    assert td.batch_size == td["sub", "deep"].batch_size == np.shape(ids)
    for key, array in arrays_for(ids).items():
        lib.check(td[key], factor * array, array.dtype.name)


def test_reading_operations(lib):
    ids = grid(4, 3)
    td = make(lib, ids)
    for index in (2, -1, slice(1, 3), slice(2, 9), [3, 0, 3], (slice(None), [2, 0])):
        check(lib, td[index], ids[index])
    check(lib, td[lib.array([True, False, False, True])], ids[[0, 3]])
    check(lib, td.reshape(2, 6), ids.reshape(2, 6))
    check(lib, td.permute(1, 0), ids.T)
    check(lib, td.clone(), ids)
    check(lib, td + td, ids, 2)
    check(lib, td.apply(lambda x: x * 3), ids, 3)
    check(lib, stack([td, td[::-1]], 1), np.stack([ids, ids[::-1]], 1))
    check(lib, cat([td, td[:1]]), np.concatenate([ids, ids[:1]]))
    for dim in (0, 1):
        for place, row in enumerate(td.unbind(dim)):
            check(lib, row, ids.take(place, dim))


def test_names_follow_at_every_level(lib):
    td = make(lib, grid(2, 3), names=["env", "time"])
    for result, names in [
        (td[0], ["time"]),
        (td.permute(1, 0), ["time", "env"]),
        (td.unbind(1)[0], ["env"]),
        (td.clone(), ["env", "time"]),
        (td + td, ["env", "time"]),
        (td.apply(abs), ["env", "time"]),
    ]:
        assert result.names == result["sub", "deep"].names == names


@pytest.mark.parametrize("index", [[3, 0], slice(1, 3), [[0], [2]], [1, 1], (slice(None), [2, 0])])
def test_writing_rows(lib, index):
    ids = grid(4, 3)
    td, new = make(lib, ids), 100 + grid(*ids[index].shape)
    td[index] = make(lib, new)
    ids[index] = new
    check(lib, td, ids)


def test_writing_rows_of_a_vector_at_a_matrix_of_positions(lib):
    td = make(lib, grid(3))
    td[[[2, 0]]] = make(lib, [[7, 8]])
    check(lib, td, [8, 1, 7])


def test_writing_rows_of_a_vector_from_transposed_values(lib):
    td = lib.make({"x": grid(3, 2)}, [3])
    values = lib.make({"x": grid(2, 2, start=10)}, [2, 2]).permute(1, 0)["x"]
    td[[2, 0]] = TensorDict({"x": values}, [2])
    lib.check(td["x"], [[11, 13], [2, 3], [10, 12]])


def test_values_that_are_views_of_other_targets_are_read_first(lib):
    td = lib.make({"a": grid(2, 2), "b": grid(2, 2, start=10)}, [2])
    td[[1, 0]] = TensorDict({"a": td["b"], "b": td["a"]}, [2])
    lib.check(td["a"], [[12, 13], [10, 11]])
    lib.check(td["b"], [[2, 3], [0, 1]])


def test_a_misfit_in_the_last_entry_leaves_the_first_alone(lib):
    td, rows = make(lib, grid(4)), make(lib, [8, 9])
    rows["last"] = lib.array(grid(2, 5))
    with refused(td, RuntimeError, "last"):
        td[[0, 1]] = rows


def test_a_row_taken_earlier_still_writes_to_its_parent(lib):
    td = make(lib, grid(3))
    rows = td.unbind(0)
    td[[0]] = make(lib, [7])
    rows[2].update_(make(lib, 9))
    check(lib, td, [7, 1, 9])


def test_apply_calls_once_for_each_array_whatever_comes_back(lib):
    td, seen = make(lib, grid(2)), []
    answers = iter([None, [5, 6], {"inner": td["id"]}, "text"])
    result = td.apply(lambda x: seen.append(x.ndim) or next(answers))
    assert seen == [1, 2, 3, 1]
    assert result.to_dict(convert_tensors=True) == {
        "sub": {"wide": [5, 6], "deep": {"cube": {"inner": [0, 1]}}},
        "last": "text",
    }
    with pytest.raises(RuntimeError, match="id"):
        td.apply(lambda x: x[:1, ...])


@pytest.mark.in_memory
def test_apply_keeps_keys_and_results_together_if_the_function_edits_the_source(lib):
    td = make(lib, grid(2))
    check(lib, td.apply(lambda x: (td.pop(("sub", "wide"), None), x * 2)[1]), grid(2), 2)


def test_the_constructor_checks_every_array_and_copies_the_dicts(lib):
    good, bad = lib.zeros(2), lib.zeros(3)
    with pytest.raises(RuntimeError, match="'sub', 'bad'"):
        TensorDict({"good": good, "sub": {"good": good, "bad": bad}}, [2])
    source = {"a": good, "sub": {"b": good}}
    td = TensorDict(source, [2])
    td["c"] = td["sub", "c"] = good
    assert (list(source), list(source["sub"])) == (["a", "sub"], ["b"])
    source["sub"]["again"] = source
    with pytest.raises(RuntimeError, match="100 levels"):
        TensorDict(source, [2])


def test_sums_keep_the_batch_aligned_between_ranks(lib):
    first = lib.make({"x": grid(2, 2), "y": [1, 2]}, [2])
    second = lib.make({"x": [10, 20], "y": [1, 2]}, [2])
    lib.check((first + second)["x"], [[10, 11], [22, 23]])


@pytest.mark.parametrize("lazy", [False, True])
def test_select_takes_a_whole_container_and_its_parts_in_any_order(lib, lazy):
    td = make(lib, grid(2))
    td = lazy_stack(td.unbind(0)) if lazy else td
    for keys in (["sub", ("sub", "wide")], [("sub", "wide"), "sub"]):
        assert list(td.select(*keys).keys(True, True)) == KEYS[1:3]
    assert host(td.select(("sub", "wide"))["sub", "wide"]).tolist() == [[0.25, 0.5], [1.25, 1.5]]
    with pytest.raises(KeyError, match="other"):
        td.select("sub", ("sub", "other"))
    assert list(td.select(("id", "x"), ("sub", "other"), strict=False).keys(True)) == ["sub"]


def test_the_last_value_given_wins_in_a_container_that_is_held_twice(lib):
    inner = lib.make({"x": [0, 0]}, [2])
    td = TensorDict(a=inner, b=inner, batch_size=[2], device=lib.device)
    td[[0]] = lib.make({"b": {"x": [1]}, "a": {"x": [2]}}, [1])
    lib.check(td["b", "x"], [2, 0])


def test_a_bad_default_is_refused_although_no_key_lacks(lib):
    td = make(lib, grid(2))
    with pytest.raises(ValueError, match="default must be"):
        td.add(td, default="union")
