"""What is native to CuPy and needs real values."""

import numpy as np
import pytest

from tensordict import TensorDict, stack

cupy = pytest.importorskip("cupy")

GPUS = cupy.cuda.runtime.getDeviceCount() if cupy.cuda.is_available() else 0

pytestmark = pytest.mark.skipif(not GPUS, reason="CuPy needs a GPU to hold values")
needs_two_gpus = pytest.mark.skipif(GPUS == 1, reason="needs two GPUs")


def on(device="cuda"):
    return TensorDict(x=np.arange(4.0), batch_size=[4]).to(device)


def test_cuda_and_cpu_cross_between_numpy_and_cupy():
    td = on()
    assert isinstance(td["x"], cupy.ndarray)
    assert td.cpu().backend == "numpy"
    assert td.cpu()["x"].tolist() == [0, 1, 2, 3]


def test_host_data_follows_the_arrays():
    td = TensorDict(a=np.ones(2), b=cupy.ones(2), c=[1, 2], batch_size=[2])
    assert td.backend == "cupy"


def test_a_later_write_to_the_source_does_not_reach_the_device():
    source = np.ones(2**22)
    td = TensorDict(x=source).to("cuda")
    source[:] = 0
    assert bool(td["x"].all())


def test_an_index_on_the_device_is_checked_where_cupy_would_wrap():
    td = on()
    assert td[cupy.asarray([-1, 0])]["x"].tolist() == [3, 0]
    with pytest.raises(IndexError, match="out of range"):
        td[cupy.asarray([4])]


def test_two_masks_in_one_index():
    td = TensorDict(x=cupy.arange(4).reshape(2, 2), batch_size=[2, 2])
    assert td[cupy.asarray([True, False]), cupy.asarray([False, True])]["x"].tolist() == [1]


def test_an_overlapping_write_reads_the_old_values():
    td = TensorDict(x=cupy.arange(2**20), batch_size=[2**20])
    td[1:] = td[:-1]
    assert bool((td["x"][1:] == cupy.arange(2**20 - 1)).all())


@needs_two_gpus
def test_work_runs_on_the_arrays_device_and_not_the_current_one():
    td = on("cuda:1")
    with cupy.cuda.Device(0):
        results = [td + 1, td[[2, 0]], td.clone(), stack([td, td]), td.to("float32"), td.sum()]
    assert {result["x"].device.id for result in results} == {1}


@needs_two_gpus
def test_rows_can_be_written_from_another_device():
    td = on("cuda:1")
    td[:2] = on("cuda:0")[2:]
    assert td.cpu()["x"].tolist() == [2, 3, 2, 3]


def test_overlap_is_found_between_two_imports_of_one_array():
    source = cupy.arange(2**22)
    first, second = cupy.from_dlpack(source[1:]), cupy.from_dlpack(source[:-1])
    TensorDict(x=first).update_({"x": second})
    assert bool((source[1:] == cupy.arange(2**22 - 1)).all())
    # Each entry takes its own update, one after the other.
    td = TensorDict(a=cupy.from_dlpack(source[:2]), b=cupy.from_dlpack(source[1:3]))
    td.zero_().add_(1)
    assert source[:3].tolist() == [1, 2, 1]


@pytest.mark.parametrize(
    "dtype",
    ["bool", "bfloat16", "complex64", "complex128", "float16", "float32", "float64"]
    + [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)],
)
@pytest.mark.parametrize("value", ["number", "array"])
def test_every_dtype_adds_once_for_each_selection(dtype, value):
    pytest.importorskip("ml_dtypes")
    one = 1 + 2j if "complex" in dtype else 1
    td = TensorDict(x=cupy.asarray(np.zeros((3, 2), dtype)), batch_size=[3])
    addend = one if value == "number" else {"x": cupy.asarray(np.full((3, 2), one, dtype))}
    result = td.at[[2, 0, 2]].add(addend)["x"].get()
    assert result.tolist() == (np.array([[1, 1], [0, 0], [2, 2]]) * one).astype(dtype).tolist()


def test_a_graph_replays_on_new_values():
    td, index, mask = on(), cupy.asarray([3, 0]), cupy.asarray([True, False])

    def program():
        return td[index].masked_fill(mask, 9) + 1

    with cupy.cuda.Stream(non_blocking=True) as stream:
        program()  # Compiles the kernels.
        stream.begin_capture()
        try:
            result = program()
            with pytest.raises(RuntimeError, match="index on the host"):
                td[[1]]
        finally:
            graph = stream.end_capture()
        index[:] = cupy.asarray([0, 2])
        graph.launch()
        assert result["x"].tolist() == [10, 3]
