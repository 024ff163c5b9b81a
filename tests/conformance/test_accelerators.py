"""What is read back from a GPU. Without one, torch's and JAX's CPU arrays stand in."""

import threading

import numpy as np
import pytest
from helpers import grid, host, pretend_to_be_on_gpu, refused

from tensordict import TensorDict, UnbatchedTensor, lazy_stack, nested, set_device_checks
from tensordict.backend import DataLossError

pytestmark = pytest.mark.in_memory

ROWS = 64
LONG = 1 << 14


@pytest.fixture
def reads(lib, monkeypatch):
    """Record the number of elements in each array that is read on the host."""
    pretend_to_be_on_gpu(lib, monkeypatch)
    sizes, to_numpy = [], type(lib.backend).to_numpy

    def recording(backend, array, copy=None):
        sizes.append(int(np.prod(tuple(array.shape))))
        return to_numpy(backend, array, copy)

    monkeypatch.setattr(type(lib.backend), "to_numpy", recording)
    return sizes


def numbers(lib, ids):
    ids = np.asarray(ids, "int32")
    entries = {"id": ids, "n": {"x": ids[..., None] * np.ones(3, "float32")}, "split": "train"}
    return lib.make(entries, ids.shape)


def check_numbers(lib, td, ids):
    lib.check(td["id"], ids)
    lib.check(td["n", "x"], np.asarray(ids)[..., None] * np.ones(3))


def draw(count, size=ROWS, seed=0):
    """Return positions that repeat, half of them negative."""
    return np.random.default_rng(seed).integers(-size, size, count).astype("int32")


def written(rows, values):
    expected = grid(ROWS)
    for row, value in zip(rows.ravel(), values.ravel()):
        expected[row] = value
    return expected


def test_a_short_index_is_read_once_for_all_the_entries(lib, reads):
    result = numbers(lib, grid(ROWS))[lib.array(draw(8))]
    assert len(reads) == 1
    check_numbers(lib, result, draw(8) % ROWS)


def test_a_long_index_is_checked_by_its_extremes(lib, reads):
    td, rows = numbers(lib, grid(ROWS)), draw(LONG)
    result = td[lib.array(rows)]
    assert reads == [2]
    check_numbers(lib, result, rows % ROWS)
    for wrong in (ROWS, -ROWS - 1):
        rows[77] = wrong
        with pytest.raises(IndexError, match=f"Index {wrong} is out of range for dimension 0"):
            td[lib.array(rows)]
        with refused(td, IndexError, "out of range"):
            td[lib.array(rows)] = 0


@pytest.mark.parametrize("checks", [True, False])
@pytest.mark.parametrize("shape", [(LONG,), (128, 128)])
def test_the_last_value_wins_at_an_unread_index(lib, reads, checks, shape):
    td, rows, values = numbers(lib, grid(ROWS)), draw(shape), grid(*shape, start=100)
    with set_device_checks(checks):
        td[lib.array(rows)] = numbers(lib, values)
    assert reads == [2] * checks
    check_numbers(lib, td, written(rows, values))


@pytest.mark.parametrize("second", ["on the device", "on the host"])
def test_the_last_value_wins_at_a_pair_of_indices(lib, reads, second):
    td, rows, columns = numbers(lib, grid(8, 8)), draw(200, 8), draw(200, 8, seed=1)
    index = (lib.array(rows), lib.array(columns) if second == "on the device" else columns)
    with set_device_checks(False):
        td[index] = numbers(lib, grid(200, start=100))
    assert reads == []
    expected = written(rows % 8 * 8 + columns % 8, grid(200, start=100))
    check_numbers(lib, td, expected.reshape(8, 8))


def test_an_unread_index_can_be_an_entry_that_is_written(lib, reads):
    td = numbers(lib, [2, 0, 1])
    with set_device_checks(False):
        td[td["id"]] = numbers(lib, [0, 1, 2])
    check_numbers(lib, td, [1, 2, 0])


def test_an_unread_index_adds_once_for_each_selection(lib, reads):
    td, rows = numbers(lib, grid(ROWS)), draw(LONG)
    result = td.at[lib.array(rows)].add(1)
    assert reads == [2]
    check_numbers(lib, result, grid(ROWS) + np.bincount(rows % ROWS))


@pytest.mark.parametrize("kind", ["dense", "lazy"])
def test_an_index_is_read_after_all_for_what_lives_on_the_host(lib, reads, kind):
    td = lib.grid(4).set("parts", nested.nested_tensor([lib.zeros(n) for n in range(4)]))
    td = lazy_stack(list(td.clone())) if kind == "lazy" else td
    with set_device_checks(False):
        picked = td[lib.array([3, -3])].clone()
        td[lib.array([0, -2, 0])] = picked[[1, 1, 0]].exclude("parts")
    assert [row["parts"].shape[0] for row in picked] == [3, 1]
    lib.check_rows(td.exclude("parts").contiguous(), [3, 1, 1, 3])


def test_an_unread_index_reaches_arrays_of_the_host(lib, reads):
    td = TensorDict(x=np.arange(4), batch_size=[4], backend="numpy")
    with set_device_checks(False):
        td[lib.array([-1, 0])] = td[lib.array([1, 2])]
        assert td.get_at("x", lib.array([3, 0])).tolist() == [1, 2]


def test_with_the_checks_off_nothing_is_read(lib, reads):
    td, ids = numbers(lib, grid(4, 2)), grid(4, 2)
    with set_device_checks(False):
        results = [
            (td[lib.array([3, -4])], ids[[3, 0]]),
            (td[1:, lib.array([1, 1])], ids[1:, [1, 1]]),
            (td.gather(1, lib.array([[1], [0]])), [[1], [2]]),
            (td.flip(0), ids[::-1]),
            (td.roll(1, 0), np.roll(ids, 1, 0)),
            (td.repeat(2, 1), np.tile(ids, (2, 1))),
            (td.repeat_interleave(2, 1), np.repeat(ids, 2, 1)),
            (td.to("int16"), ids),
        ]
    assert reads == []
    for result, expected in results:
        check_numbers(lib, result, expected)


def test_a_0d_index_still_gives_a_view(lib, reads):
    td = numbers(lib, grid(3))
    with set_device_checks(False):
        td[lib.array(1)].copy_(numbers(lib, 7))
    check_numbers(lib, td, [0, 7, 2])


def test_an_empty_dimension_has_no_position_even_unchecked(lib, reads):
    with set_device_checks(False), pytest.raises(IndexError, match="empty"):
        numbers(lib, grid(0))[lib.array([0])]


def test_masks_of_where_and_masked_fill_are_not_read(lib, reads):
    td, mask = numbers(lib, grid(3)), lib.array([True, False, True])
    mixed = td.clone().set("tag", ["a", "b", "c"])
    mixed["parts"] = nested.nested_tensor([lib.array([n] * n) for n in (1, 2, 3)])
    chosen, zeroed = td.where(mask, numbers(lib, [7, 8, 9])), td.where(mask, 0)
    filled = mixed.masked_fill(mask, 5)
    td.masked_fill_(mask, 6)
    assert reads == []
    for result, ids in ((chosen, [0, 8, 2]), (zeroed, [0, 0, 2]), (filled, [5, 1, 5])):
        check_numbers(lib, result, ids)
    check_numbers(lib, td, [6, 1, 6])
    assert (filled["parts"].tolist(), filled["tag"]) == ([[5], [2, 2], [5, 5, 5]], ["a", "b", "c"])


@pytest.mark.parametrize(
    ("source", "target", "culprit"),
    [
        ("int32", "int8", 128),
        ("int32", "uint8", -1),
        ("float32", "int32", 0.5),
        ("float32", "int32", np.nan),
        ("float32", "int16", -np.inf),
        ("float32", "float16", 1e5),
        ("float16", "bool", 2),
        ("complex64", "float32", 1j),
    ],
)
def test_a_narrowing_write_reads_a_few_values(lib, reads, source, target, culprit):
    td, values = lib.make({"x": np.zeros(1000, target)}, [1000]), (grid(1000) % 2).astype(source)
    if target == "float16":
        values[:3] = [np.inf, -np.inf, np.nan]  # These fit, and must not hide one that does not.
    td.update_({"x": lib.array(values)})
    assert len(reads) == 1
    assert reads[0] < 20
    np.testing.assert_array_equal(host(td["x"]), values)
    td.zero_()
    values[500] = culprit
    with refused(td, DataLossError, "'x'"):
        td.update_({"x": lib.array(values)})


def test_data_on_the_host_is_always_checked(lib, reads):
    td = lib.make({"x": np.zeros(2, "int8")}, [2])
    with set_device_checks(False):
        with refused(td, IndexError, "out of range"):
            td[np.array([2])]
        with refused(td, DataLossError, "'x'"):
            td.update_({"x": np.array([1, 300])})


def test_a_block_holds_for_its_own_thread_and_set_for_all(lib, reads):
    td, index = numbers(lib, grid(3)), lib.array([2, 0])

    def reads_in_a_thread():
        reads.clear()
        thread = threading.Thread(target=lambda: td[index])
        thread.start()
        thread.join()
        return list(reads)

    with set_device_checks(False):
        assert reads_in_a_thread() == [2]
    set_device_checks(False).set()
    try:
        assert reads_in_a_thread() == []
        set_device_checks(True)(lambda: td[index])()
        assert reads == [2]
    finally:
        set_device_checks(True).set()
    with pytest.raises(TypeError, match="True or False"):
        set_device_checks("off")


@pytest.mark.parametrize(
    ("source", "target", "kept", "lost"),
    [
        ("int32", "int8", [-128, 127], [-129, 128]),
        ("int8", "uint8", [0, 127], [-1]),
        ("uint8", "int8", [0, 127], [128]),
        ("uint32", "int32", [2**31 - 1], [2**31]),
        ("int32", "uint32", [2**31 - 1], [-1]),
        ("int32", "float16", [-65504, 65504], [-65505, 65505]),
        ("int16", "bool", [0, 1], [-1, 2]),
        ("float32", "int32", [-(2**31), 2**31 - 128], [-(2**31) - 256, 2**31]),
        ("float32", "uint8", [-0.0, 255], [-1, 256, 254.5, np.nan, np.inf]),
        ("float16", "int32", [-65504, 65504], [np.inf, -np.inf, np.nan, 0.5]),
        ("float16", "int16", [-32768, 32752], [32768]),
        ("float32", "float16", [-65504, 65504, np.inf, np.nan], [-65505, 65505]),
    ],
)
def test_the_device_tells_the_last_value_that_fits_from_the_first_that_does_not(
    lib, reads, source, target, kept, lost
):
    td = lib.make({key: np.zeros(len(kept), target) for key in "ab"}, [len(kept)])
    fitting = lib.array(kept, source)
    td.update_({"a": fitting, "b": fitting})
    assert reads == [1] or (lib.name, source) == ("torch", "uint32")  # torch cannot compare those.
    np.testing.assert_array_equal(host(td["b"]), np.array(kept, source).astype(target))
    td.zero_()
    for value in lost:
        with refused(td, DataLossError, "'b'"):
            td.update_({"a": fitting, "b": lib.array([value] * len(kept), source)})


@pytest.mark.parametrize("lengths", [(1, 2, 3), (3, 2, 1)])
def test_where_reads_its_mask_only_if_that_decides_a_length(lib, reads, lengths):
    def ragged(sizes, value):
        return lib.make({"x": nested.nested_tensor([lib.array([value] * n) for n in sizes])}, [3])

    result = ragged((1, 2, 3), 0).where(lib.array([True, False, False]), ragged(lengths, 7))
    assert reads == ([] if lengths == (1, 2, 3) else [3])
    assert result["x"].tolist() == [[0], [7, 7], [7] * lengths[2]]


def test_a_dict_of_host_data_meets_the_arrays_on_their_device(lib):
    td = lib.make({"x": [1, 2], "n": {"y": [3.0, 4.0]}}, [2], device=None)
    operand = {"x": [10, 20], "n": {"y": np.ones(2, "float32")}}
    for result in (td + operand, td.add_(operand)):
        lib.check(result["x"], [11, 22])
        lib.check(result["n", "y"], [4, 5])
    lib.check(td[0].clone().add_({"x": 3, "n": {"y": 1.0}})["x"], 14)


def test_where_chooses_ragged_rows_by_a_mask_of_the_host(lib):
    def ragged(value):
        parts = nested.nested_tensor([lib.array([value] * n) for n in (1, 2)])
        return TensorDict(x=parts, batch_size=[2])

    on_host = lib.backend.from_numpy(np.array([True, False]))
    for mask in (np.array([True, False]), on_host):
        lib.check(ragged(0).where(mask, ragged(7))["x"].values(), [0, 7, 7])


@pytest.mark.parametrize("kind", ["dense", "view", "lazy"])
def test_masked_fill_leaves_unbatched_arrays_themselves(lib, reads, kind):
    td = lib.make({"x": [1, 2, 3], "scale": UnbatchedTensor(lib.array(2.0))}, [3])
    scale = td.get("scale").data
    target = {"dense": lambda: td, "view": lambda: td[:], "lazy": lambda: lazy_stack([td], 1)}
    target[kind]().masked_fill_(lib.array([True, False, True]), 0)
    assert reads == []
    lib.check(td["x"], [0, 2, 0])
    assert td.get("scale").data is scale


def test_an_unchecked_position_out_of_range_is_no_repeat_of_another(lib, reads):
    last = lib.backend.last_occurrences([lib.array([3, 9, -3, -9, 2])], (6,))
    assert host(last)[[0, 2, 4]].tolist() == [2, 2, 4]
