"""Natural calls that once gave a wrong result or a dead end."""

import numpy as np
import pytest

from tensordict import TensorDict, append_memmap, cat, load_memmap, nested, random


def test_a_second_key_is_not_taken_for_descending(lib):
    td = lib.make({"user": [1, 2, 1], "time": [9, 5, 3]}, [3])
    for keys in [("user", "time"), (["user", "time"],)]:
        with pytest.raises(TypeError, match="least important key first"):
            td.sort_by(*keys)
    lib.check(td.sort_by("time").sort_by("user")["time"], [3, 9, 5])


def test_rows_of_strings_from_another_container_are_stored_as_plain_lists(lib, tmp_path):
    names = TensorDict(name=["a", "b", "c"], batch_size=[3])[np.array([[0, 1], [2, 0]])]
    td = TensorDict(first=names["name"], second=list(names["name"]), batch_size=[2])
    td[1] = {"first": names["name"][0]}
    td["second"][0][0] = "changed"
    assert names["name"] == [["a", "b"], ["c", "a"]]
    td.save(tmp_path)
    assert load_memmap(tmp_path)["first"] == [["a", "b"], ["a", "b"]]


def points(lib, *shapes):
    rows = [
        lib.array(np.arange(np.prod(shape), dtype="float32").reshape(shape)) for shape in shapes
    ]
    return TensorDict(at=nested.nested_tensor(rows), batch_size=[len(rows)])


def test_rows_of_one_shape_are_appended_to_a_nested_tensor(lib, tmp_path):
    points(lib, (2, 3), (4, 3)).save(tmp_path)
    new = np.arange(6, dtype="float32").reshape(2, 1, 3)
    append_memmap(tmp_path, TensorDict(at=lib.array(new), batch_size=[2]))
    stored = load_memmap(tmp_path, backend="numpy")["at"]
    assert stored.shape == (4, -1, 3)
    assert stored.tolist()[2:] == new.tolist()
    with pytest.raises(RuntimeError, match=r"'at'.*no dimension that could be ragged"):
        append_memmap(tmp_path, TensorDict(at=lib.array(new[:, 0, 0]), batch_size=[2]))


def test_an_append_warns_only_if_a_fixed_dimension_becomes_ragged(lib, tmp_path):
    points(lib, (3, 2), (3, 4)).save(tmp_path)
    append_memmap(tmp_path, points(lib, (3, 5)))
    assert load_memmap(tmp_path, backend="numpy")["at"].shape == (3, 3, -1)
    with pytest.warns(UserWarning, match=r"'at'.*\[3, -1\].*\[-1, -1\]"):
        append_memmap(tmp_path, points(lib, (5, 3)))
    rows = load_memmap(tmp_path, backend="numpy")["at"].tolist()
    assert rows == points(lib, (3, 2), (3, 4), (3, 5), (5, 3))["at"].tolist()


def test_joining_an_array_with_a_nested_tensor_names_the_conversion(lib):
    ragged, dense = points(lib, (2, 3), (4, 3)), lib.array(np.ones((1, 5, 3), "float32"))
    with pytest.raises(RuntimeError, match=r"as_nested_tensor\(array\)"):
        cat([ragged, TensorDict(at=dense, batch_size=[1])])
    joined = cat([ragged, TensorDict(at=nested.as_nested_tensor(dense), batch_size=[1])])
    lib.check(joined["at"].lengths(), [2, 4, 5])


def test_a_slice_of_a_batch_size_has_numel(lib):
    size = lib.grid(2, 3, 4).batch_size
    assert (size[1:].numel(), size[:0].numel(), size[-1], size[1:]) == (12, 1, 4, (3, 4))


def test_tiny_weights_draw_the_same_rows_as_their_multiples(lib):
    td, key = lib.make({"row": [0, 1, 2]}, [3]), random.key(0, lib.name, lib.device)
    if lib.backend.is_lazy or lib.backend.is_on_accelerator(key):
        pytest.skip("the backend's weights are not read, so they cannot be scaled on the host")
    weights = np.array([0, 1, 3], "float32")
    tiny = random.sample(key, td, 50, weights=lib.array(weights * np.float32(2.0**-140)))
    expected = random.sample(key, td, 50, weights=lib.array(weights))
    lib.check(tiny["row"], lib.backend.to_numpy(expected["row"]))
