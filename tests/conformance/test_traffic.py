"""How often each operation reads from a device, uploads to it, and calls a kernel on it.

A count is a number, or an expression in the number of entries `n`. Reads are exact. Uploads and
kernel calls are upper limits, because they depend on the framework's version.
"""

from typing import NamedTuple

import numpy as np
import pytest
from gpu.traffic import COUNTERS, counted
from helpers import device_of, grid

import tensordict
from tensordict import TensorDict, UnbatchedTensor, fuse, set_device_checks
from tensordict.nested import nested_tensor

pytestmark = pytest.mark.in_memory

ROWS = 8


class Counts(NamedTuple):
    """The reads of an operation, and its uploads and kernel calls on each backend."""

    reads: int | str
    torch: tuple[int | str, int | str]
    jax: tuple[int | str, int | str]
    array_api_strict: tuple[int | str, int | str]


TABLE = {
    "td[3]": Counts(0, (0, 0), (1, 1), (0, 0)),
    "td[1:5]": Counts(0, (0, 0), (1, 1), (0, 0)),
    "td[::-1]": Counts(0, (0, "n"), (1, 1), (0, 0)),
    "td[index]": Counts(1, (1, "n"), (1, 1), (1, "n")),
    "td[[2, 0]]": Counts(0, (1, "n"), (1, 1), (1, "n")),
    "td[mask]": Counts(1, (1, "n"), (1, 1), (1, "n")),
    "td.gather(0, index)": Counts(1, (1, "n"), (1, 1), (1, "n")),
    "put(td, 3, 7)": Counts(0, (0, "n"), (2, 1), ("n", "2 * n")),
    "put(td, slice(3), short)": Counts(0, (0, 1), (1, 1), (0, "2 * n")),
    "put(td, index, short)": Counts(1, (1, "n"), (1, 1), (1, "7 * n + 1")),
    "put(td, repeats, short)": Counts(1, (2, "2 * n"), (2, 2), (2, "8 * n + 1")),
    "put(td, [2, 0, 1], short)": Counts(0, (1, "n"), (1, 1), (1, "7 * n + 1")),
    "put(td, mask, 0)": Counts(1, (1, "2 * n"), (2, 1), ("n + 1", "7 * n + 1")),
    "td.at[index].add(short)": Counts(1, (1, "2 * n"), (1, 1), (1, "9 * n + 1")),
    "td.update_(other)": Counts(0, (0, 1), (0, 1), (0, "2 * n")),
    "td.zero_()": Counts(0, (0, 1), (1, 1), ("n", "2 * n")),
    "td.new_zeros(3)": Counts(0, (0, "n"), ("2 * n", "2 * n"), (0, "n")),
    "td.clone()": Counts(0, (0, "n"), (0, 1), (0, "n")),
    "td.reshape(2, 4)": Counts(0, (0, 0), (0, 1), (0, 0)),
    "td.expand(2, 8)": Counts(0, (0, 0), (0, 1), (0, 0)),
    "td.flip(0)": Counts(0, (0, "n"), (1, 1), (1, "n")),
    "td.roll(2, 0)": Counts(0, (0, "n"), (1, 1), (1, "n")),
    "td.repeat(2)": Counts(0, (0, "n"), (1, 1), (1, "n")),
    "td.repeat_interleave(2)": Counts(0, (1, "n"), (1, 2), (1, "n")),
    "short.repeat_interleave(repeats)": Counts(1, (1, "n"), (1, 2), (1, "n")),
    "stack([td, other])": Counts(0, (0, "n"), (0, 1), (0, "n")),
    "cat([td, other])": Counts(0, (0, "n"), (0, 1), (0, "n")),
    "cat([td, ints])": Counts("n", (0, "10 * n"), ("4 * n", "6 * n + 1"), (0, "13 * n")),
    "td.unbind(0)": Counts(0, (0, 0), (1, 1), (0, 0)),
    "td.pad([1, 2])": Counts(0, (0, "2 * n"), ("2 * n + 1", "2 * n + 2"), (0, "2 * n")),
    "td + other": Counts(0, (0, 1), (0, 1), (0, "n")),
    "td * 2": Counts(0, (0, 1), (1, 1), (0, "2 * n")),
    "td + weights": Counts(0, (0, 1), (0, 2), (0, "n")),
    "td + host_weights": Counts(0, (1, 1), (1, 1), (1, "n")),
    "td + [1.0] * 8": Counts(0, (1, 1), (1, 2), (1, "n + 1")),
    "td.add_(host_dict)": Counts(0, ("n", 1), ("2 * n", 1), ("n", "5 * n")),
    "td.add_(other)": Counts(0, (0, 1), (0, 1), (0, "3 * n")),
    "td.exp()": Counts(0, (0, 1), (0, 1), (0, "n")),
    "td == other": Counts(0, (0, "n"), (0, 1), (0, "n")),
    "td.sum(0)": Counts(0, (0, "n"), (0, 1), (0, "n")),
    "td.max(0).values": Counts(0, (0, "n"), (0, 2), (0, "2 * n")),
    "td.mean(reduce=True)": Counts(0, (0, 2), (0, "n + 2"), (0, 2)),
    "td.where(mask, other)": Counts(0, (0, "n"), (0, 2), (0, "n")),
    "td.where(mask, 0)": Counts(0, (0, "2 * n"), (1, 2), (0, "2 * n")),
    "td.where(host_mask, other)": Counts(0, (1, "n"), (1, 2), (1, "n + 1")),
    "td.masked_fill(mask, 1)": Counts(0, (0, "n + 2"), (2, 4), (0, "2 * n + 1")),
    "td.masked_fill_(mask, 1)": Counts(0, (0, "n + 2"), (4, 4), (0, "7 * n + 1")),
    "td[:].masked_fill_(mask, 1)": Counts(0, (0, "n + 2"), (7, 7), (0, "7 * n + 1")),
    "ragged.masked_fill_(mask, 1)": Counts(0, (1, "n + 4"), (5, 10), (1, "7 * n + 9")),
    "ragged.masked_fill(mask, 1)": Counts(0, (1, "n + 5"), (5, 9), (1, "2 * n + 4")),
    "unbatched.masked_fill_(mask, 1)": Counts(0, (0, "n + 2"), (6, 6), (0, "7 * n + 1")),
    "ragged.where(mask, other_ragged)": Counts(0, (1, "n + 2"), (1, 6), (1, "n + 2")),
    "lazy_stack(list(td)).where(mask, 0)": Counts(0, (0, "16 * n"), (24, 25), (0, "16 * n")),
    "ints.to('float32')": Counts(0, (0, "n"), (0, 1), (0, "n")),
    "ints.to('int8')": Counts(1, (0, "5 * n + 2"), (0, 2), (0, "7 * n + 2")),
    "small.update_(ints)": Counts(1, (0, "5 * n + 3"), (0, "n + 2"), (0, "9 * n + 2")),
    "ints.update_(td)": Counts(1, (0, "8 * n + 3"), (0, "n + 2"), (0, "12 * n + 2")),
    "pad_sequence([td, short])": Counts(0, ("n", "3 * n"), ("2 * n", "6 * n"), ("n", "4 * n")),
    "pad_sequence([td, short], return_mask=True)": Counts(
        0, ("2 * n", "3 * n"), ("3 * n", "6 * n"), ("2 * n", "5 * n")
    ),
    "unpad_sequence(pad_sequence([td, short], return_mask=True))": Counts(
        "n + 1", ("2 * n", "3 * n"), ("5 * n", "10 * n"), ("2 * n", "5 * n")
    ),
    "ragged[index]": Counts(1, (2, "n + 1"), (2, 2), (2, "n + 1")),
    "ragged[2:5]": Counts(0, (0, 0), (2, 3), (0, 0)),
    "ragged[3]": Counts(0, (0, 0), (3, 5), (0, 0)),
    "ragged.to_padded_tensor()": Counts(0, (1, 2), (2, 1), (1, 3)),
    "ragged['parts'].sum(1)": Counts(0, (1, 3), (1, 1), (1, 4)),
    "nested_tensor([weights, pair])": Counts(0, (0, 1), (0, 6), (0, 1)),
}
CHECKS = ["td[index]", "td.gather(0, index)", "td.at[index].add(short)", "ints.update_(td)"]
CHECKS += ["put(td, repeats, short)", "ints.to('int8')", "cat([td, ints])"]
CHECKS += ["put(td, index, host_rows)", "short.repeat_interleave(repeats, output_size=6)"]
CHECKS += ["ragged.flip(0).roll(1, 0).repeat_interleave(2)", "ragged['parts'] * host_scale"]


def put(td, index, value):
    td[index] = value
    return td


def variables(lib, count):
    """Return what the operations name. No container has a device, as most users' have none."""

    def numbers(start, dtype="float32", rows=ROWS):
        entries = {f"x{n}": lib.array(grid(rows, 2, start=start + n), dtype) for n in range(count)}
        return TensorDict(entries, [rows])

    def with_ragged(start):
        parts = [lib.array(grid(length, start=start), "float32") for length in range(ROWS)]
        return numbers(start).set("parts", nested_tensor(parts))

    functions = ("cat", "lazy_stack", "pad_sequence", "stack", "unpad_sequence")
    return {name: getattr(tensordict, name) for name in functions} | {
        "put": put,
        "device_of": device_of,
        "random": tensordict.random,
        "key": lib.array([0, 7]),
        "nested_tensor": nested_tensor,
        "td": numbers(0),
        "other": numbers(50),
        "fused": fuse(numbers(0)),
        "short": numbers(0, rows=3),
        "ints": numbers(0, "int32"),
        "small": numbers(0, "int8"),
        "ragged": with_ragged(0),
        "other_ragged": with_ragged(50),
        "unbatched": numbers(0).set("scale", UnbatchedTensor(lib.zeros(3))),
        "index": lib.array([3, -1, 0]),
        "repeats": lib.array([3, 3, 0]),
        "mask": lib.array(grid(ROWS) % 3 == 0),
        "weights": lib.array(grid(ROWS), "float32"),
        "pair": lib.array([1.0, 2.0]),
        "host_mask": grid(ROWS) % 3 == 0,
        "host_weights": np.ones(ROWS, "float32"),
        "host_scale": np.ones((ROWS, 1), "float32"),
        "host_rows": numbers(0, rows=3).cpu(),
        "host_dict": {f"x{n}": np.ones((ROWS, 2), "float32") for n in range(count)},
    }


def arrays_in(result):
    if isinstance(result, (list, tuple, tensordict.LazyStackedTensorDict)):
        return [array for item in result for array in arrays_in(item)]
    if isinstance(result, tensordict.NestedTensor):
        return [result.values()]
    return arrays_in(list(result.values())) if tensordict.is_tensor_collection(result) else [result]


@pytest.fixture
def measure(lib, capfd):
    """Give a function that runs an operation on some entries, and returns its traffic."""
    if not lib.is_on_accelerator:
        pytest.skip("the arrays are on the host")
    if lib.name not in COUNTERS:
        pytest.skip(f"{lib.name} has no hook that sees its transfers")

    def run(operation, count):
        eval(operation, variables(lib, count))  # Compiling has traffic of its own.
        names = variables(lib, count)
        with counted(lib.name, capfd) as traffic:
            result = eval(operation, names)
        for array in arrays_in(result.exclude("scale") if "unbatched" in operation else result):
            assert device_of(array) == device_of(names["mask"])
        return traffic

    return run


@pytest.mark.parametrize("operation", TABLE)
def test_the_traffic_of_an_operation(lib, measure, operation):
    counts = TABLE[operation]
    for n in (2, 6):
        traffic = measure(operation, n)
        expected = (counts.reads, *getattr(counts, lib.name))
        reads, uploads, kernels = [eval(str(count), {"n": n}) for count in expected]
        assert len(traffic.reads) == reads
        assert traffic.uploads <= uploads
        assert traffic.kernels <= kernels


@pytest.mark.parametrize(
    "operation",
    [
        "fused[index]",
        "put(fused, index, short)",
        "stack([fused, fused])",
        "fused.lerp_(other, 0.5)",
        "fused.cpu().to(device_of(mask))",
    ],
)
def test_a_fused_container_has_the_same_traffic_for_any_number_of_entries(measure, operation):
    few, many = measure(operation, 2), measure(operation, 6)
    assert (len(few.reads), few.uploads, few.kernels) == (
        len(many.reads),
        many.uploads,
        many.kernels,
    )


@pytest.mark.parametrize(
    "operation", ["ints.to('int8')", "small.update_(ints)", "ints.update_(td)"]
)
def test_a_narrowing_cast_reads_one_flag(measure, operation):
    assert measure(operation, 6).reads == [1]


@pytest.mark.parametrize("operation", CHECKS)
def test_with_the_checks_off_nothing_is_read(lib, measure, operation):
    is_indexed = "index" in operation or "repeats" in operation
    if is_indexed and not lib.backend.takes_device_indices:
        pytest.skip("the standard has no indexed write, so positions are planned on the host")
    with set_device_checks(False):
        assert measure(operation, 6).reads == []


@pytest.mark.parametrize(
    "draw",
    [
        "random.normal(random.fold_in(random.split(key)[1, :], index[0]), 3)",
        "random.randint(key, 3, -5, index)",
        "random.bernoulli(key, weights)",
        "random.categorical(key, weights)",
        "random.permutation(key, 3)",
        "random.sample(key, td, 3, replace=False)",
        "random.sample(key, td, 3, weights=weights)",
    ],
)
def test_a_draw_reads_nothing(lib, measure, draw):
    if "sample" in draw and not lib.backend.takes_device_indices:
        pytest.skip("the backend plans its indices on the host")
    assert measure(draw, 2).reads == []


def test_the_counter_sees_each_kind_of_traffic(lib, measure, capfd):
    array = lib.array([1.0, 2.0, 3.0])
    array + array  # This compiles.
    with counted(lib.name, capfd) as traffic:
        lib.backend.to_numpy(array + array)
        lib.backend.from_numpy(np.ones(3, "float32"), device_of(array))
    assert (traffic.reads, traffic.uploads) == ([3], 1)
    assert traffic.kernels in (1, 2)  # array-api-strict makes an array for an upload too.
