"""What can be checked against the real CuPy without a GPU.

The arrays here lie over an address that nothing reads. Their shapes, strides and pointers tell
which elements a view selects, and must be those of the same view in NumPy.
"""

import math

import numpy as np
import pytest

from tensordict import TensorDict
from tensordict.backend import BackendError, available_backends, get_backend

cupy = pytest.importorskip("cupy")

ADDRESS = 4096


def hollow(shape, dtype="float32", device=0):
    """Return a real CuPy array whose values must not be read."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = cupy.cuda.UnownedMemory(ADDRESS, size, None, device)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


def build(make):
    fields = {"x": make((4, 6, 2), "float32"), "inner": {"y": make((4, 6), "int64")}}
    text = [[f"{row}{column}" for column in range(6)] for row in range(4)]
    return TensorDict({**fields, "text": text}, [4, 6])


@pytest.fixture
def td():
    return build(hollow)


def layout(view, base):
    """Return what determines the elements of a view. A stride of a lone element does not."""
    address = (lambda x: x.ctypes.data) if isinstance(view, np.ndarray) else (lambda x: x.data.ptr)
    strides = [step for step, size in zip(view.strides, view.shape) if size > 1]
    return view.shape, view.dtype, strides, address(view) - address(base)


def test_arrays_find_their_backend(td):
    assert "cupy" in available_backends()
    assert get_backend(td["x"]) is get_backend("cupy")
    assert td.backend == td["inner"].backend == "cupy"
    assert td.xp.__name__ == "array_api_compat.cupy"
    assert td.batch_size == (4, 6)
    assert td.batch_size.numel() == 24


def test_arrays_are_stored_as_given(td):
    array = hollow((4, 6))
    td["inner", "z"] = array
    assert td["inner", "z"] is array
    assert td.to_backend("cupy")["inner", "z"] is array
    assert td.flatten_keys()["inner.z"] is array
    assert td.select(("inner", "z")).to_dict()["inner"]["z"] is array


def test_repr_reads_no_values(td):
    assert repr(td.exclude("text")) == (
        "TensorDict(batch_size=[4, 6], backend='cupy', "
        "fields={\n    x: float32[4, 6, 2],\n    inner: {y: int64[4, 6]},\n})"
    )


@pytest.mark.parametrize("name", ["bool", "uint8", "int64", "float16", "bfloat16", "complex64"])
def test_dtypes(name):
    dtype = get_backend("cupy").dtype(name)
    td = TensorDict(x=hollow((2,), dtype))
    assert td.dtype == dtype
    assert f"{name}[2]" in repr(td)


@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize("spell", ["cuda:{}".format, int, cupy.cuda.Device])
def test_an_array_on_the_device_stays_there(number, spell):
    array = hollow((2,), device=number)
    free = TensorDict(x=array, batch_size=[2])
    assert free.device is None
    for td in (TensorDict(x=array, batch_size=[2], device=spell(number)), free.to(spell(number))):
        assert td["x"] is array
        assert td.device == td[0].device == cupy.cuda.Device(number)
        assert f"device='cuda:{number}'" in repr(td)


@pytest.mark.parametrize("device", ["cpu", "cuda:x", "cuda:-1", "mps"])
def test_a_device_that_cupy_lacks(td, device):
    with pytest.raises(BackendError, match=f"no device '{device}'"):
        td.to_backend("cupy", device=device)


VIEWS = {
    "int": lambda td: td[1],
    "negative int": lambda td: td[-1],
    "element": lambda td: td[1, 2],
    "slice": lambda td: td[1:3],
    "steps": lambda td: td[::2, 1::3],
    "reversed": lambda td: td[::-1, 4:0:-2],
    "ellipsis": lambda td: td[..., 2],
    "new dimensions": lambda td: td[None, :, None],
    "reshape": lambda td: td.reshape(2, -1),
    "view": lambda td: td.view(3, 8),
    "flatten": lambda td: td.flatten(),
    "unflatten": lambda td: td.unflatten(1, (2, 3)),
    "unsqueeze": lambda td: td.unsqueeze(1),
    "squeeze": lambda td: td[2:3].squeeze(0),
    "permute": lambda td: td.permute(1, 0),
    "transpose": lambda td: td[None].transpose(0, 2),
    "expand": lambda td: td[:, 1:2].expand(3, 4, 5),
    "unbind": lambda td: td.unbind(1)[2],
    "split": lambda td: td.split([1, 5], 1)[1],
    "chunk": lambda td: td.chunk(2)[1],
    "batches": lambda td: list(td.batches(3))[1],
}


@pytest.mark.parametrize("take_view", VIEWS.values(), ids=VIEWS)
def test_a_view_selects_what_it_does_in_numpy(td, take_view):
    model = build(np.zeros)
    view, expected = take_view(td), take_view(model)
    assert view.backend == "cupy"
    assert view.batch_size == expected.batch_size
    assert view["text"] == expected["text"]
    for key in ("x", ("inner", "y")):
        assert layout(view[key], td[key]) == layout(expected[key], model[key])


@pytest.mark.parametrize(
    "index", [4, -5, (0, 6), [0, 4], np.array([-5]), range(5), (slice(None), [2**32 + 1])], ids=repr
)
def test_an_index_out_of_range_raises_where_cupy_would_wrap(td, index):
    with pytest.raises(IndexError, match="out of range"):
        td[index]
    with pytest.raises(IndexError, match="out of range"):
        td[index] = 0


def test_a_wrong_shape_is_refused(td):
    with pytest.raises(RuntimeError, match=r"'z'.*\[3\].*\[4, 6\]"):
        td["z"] = hollow((3,))
    assert "z" not in td
    with pytest.raises(RuntimeError, match="25"):
        td.reshape(25)


def test_an_expanded_container_refuses_writes(td):
    with pytest.raises(BackendError, match=r"'x'.*clone"):
        td.exclude("text").expand(3, 4, 6)[0] = 1


def test_crossing_to_or_from_the_host_needs_a_copy(td):
    with pytest.raises(BackendError, match=r"'x'.*copy=None"):
        td.to_backend("numpy", copy=False)
    with pytest.raises(BackendError, match=r"'x'.*copy=None"):
        build(np.zeros).to_backend("cupy", copy=False)


@pytest.mark.skipif(cupy.cuda.is_available(), reason="this machine has a GPU")
def test_a_move_to_a_missing_gpu_raises_and_changes_nothing():
    td = build(np.zeros)
    with pytest.raises(RuntimeError, match=r"(?i)cuda"):
        td.to("cuda", inplace=True)
    assert (td.backend, td.device) == ("numpy", None)
