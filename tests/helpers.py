"""What the tests share: the backends under test, the container factory and value checks."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import pytest

from tensordict import (
    NestedTensor,
    TensorDict,
    TensorDictBase,
    UnbatchedTensor,
    fuse,
    is_non_tensor,
    is_tensor_collection,
)
from tensordict._entries.on_disk import OnDisk, PartsOnDisk
from tensordict.backend import available_backends, get_backend
from tensordict.backend._builtin import ADAPTERS
from tensordict.backend._registry import find_backend

STRICT = "array_api_strict"


class Library:
    """A backend on a device. `device` is None for the backend's default one."""

    on_disk = False
    fused = False

    def __init__(self, name: str, device: Any = None) -> None:
        self.name = name
        self.device = device
        self.backend = get_backend(name)
        self.mutable = self.backend.mutable
        self.is_lazy = self.backend.is_lazy
        # Each small operation compiles, or builds and runs a graph.
        self.is_slow = self.is_lazy or name == "jax"

    def __repr__(self) -> str:
        return f"Library({self.name!r}, {self.device!r})"

    @cached_property
    def is_on_gpu(self) -> bool:
        return self.backend.device_name(device_of(self.zeros(1))).startswith("cuda")

    @cached_property
    def is_on_accelerator(self) -> bool:
        """Whether the device is a GPU, or stands in for one."""
        return self.backend.is_on_accelerator(self.zeros(1))

    @property
    def can_map(self) -> bool:
        """Whether a container can stay in its files and give arrays of this device."""
        return not (self.backend.maps_memory and self.is_on_accelerator)

    def array(self, values: Any, dtype: Any = None) -> Any:
        """Make an array with its own memory. Python numbers take 32 bits, which all have."""
        host = np.array(values, dtype=dtype)
        if dtype is None and not isinstance(values, np.ndarray):
            narrow = {"i": "int32", "f": "float32", "c": "complex64"}
            host = host.astype(narrow.get(host.dtype.kind, host.dtype))
        return self.backend.from_numpy(host, self.device)

    def zeros(self, *shape: int, dtype: str = "float32") -> Any:
        return self.array(np.zeros(shape, dtype))

    def make(self, source: Any = None, batch_size: Any = None, **options: Any) -> TensorDictBase:
        """Build the container under test. Every conformance test gets its containers here.

        Numeric lists and NumPy arrays in `source` become arrays of this library first.
        """
        options.setdefault("device", self.device)
        td = TensorDict(self._native(source), batch_size, **options)
        if self.fused:
            return fuse(td).lock_() if td.is_locked else fuse(td)
        return self._as_if_on_disk(td) if self.on_disk else td

    def _as_if_on_disk(self, td: TensorDictBase) -> TensorDictBase:
        for _, node in td._tree():
            for key, entry in list(node._data.items()) if node._members is None else ():
                if find_backend(entry) is self.backend:
                    node._data[key] = OnDisk(host(entry), self.backend, self.device)
                elif isinstance(entry, NestedTensor) and entry.backend == self.name:
                    source = entry.to_backend("numpy").copy()
                    node._data[key] = PartsOnDisk(source, self.backend, self.device)
        return td

    def rows(self, ids: Any, **options: Any) -> TensorDictBase:
        """Build a container with the batch size of `ids`, whose every entry spells those ids."""
        ids = np.asarray(ids, dtype="int32")
        entries = _entries_for(ids)
        inner = self.make({"z": entries["inner", "deep", "z"]}, (*ids.shape, 2), **options)
        source = {
            "id": entries["id"],
            "obs": entries["obs"],
            "tag": entries["tag"],
            "split": "train",
            "inner": {
                "odd": entries["inner", "odd"],
                "tag": entries["inner", "tag"],
                "deep": inner,
            },
        }
        return self.make(source, ids.shape, **options)

    def grid(self, *shape: int, start: int = 0, **options: Any) -> TensorDictBase:
        """The same as `rows(grid(*shape, start=start))`."""
        return self.rows(grid(*shape, start=start), **options)

    def check(self, array: Any, expected: Any, dtype: str | None = None) -> None:
        """Assert that an array is on this backend and device, and has these values."""
        assert get_backend(array) is self.backend
        if self.device is not None:
            device = self.backend.device_of(array)
            assert self.backend.device_name(device) == self.backend.device_name(self.device)
        expected = np.asarray(expected)
        assert tuple(array.shape) == expected.shape
        np.testing.assert_allclose(host(array), expected, rtol=1e-6)
        assert dtype in (None, dtype_name(array))

    def check_rows(self, td: TensorDictBase, ids: Any) -> None:
        """Assert that a container equals `rows(ids)`."""
        ids = np.asarray(ids, dtype="int32")
        assert tuple(td.batch_size) == tuple(td["inner"].batch_size) == ids.shape
        assert tuple(td["inner", "deep"].batch_size) == (*ids.shape, 2)
        for key, expected in _entries_for(ids).items():
            if isinstance(expected, np.ndarray) and expected.dtype != object:
                self.check(td[key], expected, expected.dtype.name)
            else:
                assert tuple(td.get(key).batch_size) == ids.shape, key
                assert td.get(key).tolist() == np.asarray(expected).tolist(), key
        assert td.get("split").tolist() == np.full(ids.shape, "train").tolist()

    def _native(self, value: Any) -> Any:
        if isinstance(value, Mapping) and not is_tensor_collection(value):
            return {key: self._native(inner) for key, inner in value.items()}
        if isinstance(value, (list, np.ndarray)) and _is_numeric(value):
            return self.array(value)
        return value


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(_is_numeric(item) for item in value)
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biufc"
    return isinstance(value, (int, float, complex))


def _spelled(prefix: str, ids: np.ndarray) -> Any:
    words = np.array([f"{prefix}{i}" for i in ids.flat], dtype=object).reshape(ids.shape)
    return words if ids.ndim else words.item()


def _entries_for(ids: np.ndarray) -> dict[Any, Any]:
    return {
        "id": ids,
        "obs": (ids[..., None] + np.array([0.25, 0.5])).astype("float32"),
        "tag": _spelled("t", ids),
        ("inner", "odd"): np.asarray(ids % 2 == 1),
        ("inner", "tag"): _spelled("n", ids),
        ("inner", "deep", "z"): (ids[..., None] * np.array([1, -1])).astype("int32"),
    }


def grid(*shape: int, start: int = 0) -> np.ndarray:
    """Return consecutive row ids in a shape."""
    return np.arange(start, start + math.prod(shape), dtype="int32").reshape(shape)


def host(array: Any) -> np.ndarray:
    """Return a NumPy copy of an array of any backend."""
    return np.array(get_backend(array).to_numpy(array))


def device_of(array: Any) -> Any:
    return get_backend(array).current_device(array)


def dtype_name(array: Any) -> str | None:
    return get_backend(array).dtype_name(array.dtype)


def snapshot(value: Any) -> Any:
    """Return all that a user can see of a container, as plain values that compare with `==`."""
    if is_non_tensor(value):
        return tuple(value.batch_size), value.tolist()
    if is_tensor_collection(value):
        entries = [(key, snapshot(entry)) for key, entry in value.items()]
        return tuple(value.batch_size), value.names, value.is_locked, entries
    array = value.data if isinstance(value, UnbatchedTensor) else value
    return get_backend(array).name, dtype_name(array), tuple(array.shape), host(array).tolist()


@contextmanager
def refused(td: TensorDictBase, error: Any, match: str | None = None) -> Iterator[None]:
    """Assert that the block raises, and leaves the container as it was."""
    before = snapshot(td)
    with pytest.raises(error, match=match):
        yield
    assert snapshot(td) == before


@contextmanager
def value_refused(lib: Library, td: TensorDictBase, error: Any, match: str) -> Iterator[None]:
    """Like `refused`, for a fault in an array's values, which a lazy one shows when computed."""
    if not lib.is_lazy:
        with refused(td, error, match):
            yield
        return
    yield
    with pytest.raises(error, match=match):
        td.to_backend("numpy")


def pretend_to_be_on_gpu(lib: Library, monkeypatch: pytest.MonkeyPatch) -> None:
    """Have the core treat the arrays of a library on the CPU as it does those on a GPU."""
    if lib.name not in ("cupy", "jax", "torch"):
        pytest.skip(f"{lib.name} has no accelerator")
    if not lib.is_on_accelerator:
        monkeypatch.setattr(type(lib.backend), "is_on_accelerator", type(lib.backend).is_concrete)


def installed_backends() -> list[str]:
    """Return the backends that are tested by default. A plug-in needs `--backend`."""
    built_in = [name for name in available_backends() if name in ADAPTERS]
    return [*built_in, *([STRICT] if find_spec(STRICT) else [])]


@cache
def libraries(name: str) -> list[Any]:
    """Return a pytest parameter for each device of a backend, or one that says why none runs."""
    if name not in available_backends():
        import_module(name)  # A library without an adapter is known once it is imported.
    if name == "cupy" and not _cupy_has_gpu():
        skip = pytest.mark.skip(reason="CuPy needs a GPU, and there is none")
        return [pytest.param(None, id=name, marks=skip)]
    found = [pytest.param(Library(name), id=name)]
    if name == STRICT:
        device = import_module(name).Device("device1")
        found.append(pytest.param(Library(name, device), id=f"{name}:device1"))
    elif name == "torch" and import_module(name).cuda.is_available():
        device = get_backend(name).device("cuda:0")
        found.append(pytest.param(Library(name, device), id=f"{name}:cuda"))
    elif name == "jax" and import_module(name).default_backend() == "gpu":
        # The GPU is then JAX's default device, so the CPU has to be asked for. Users' arrays are
        # mostly on the GPU without being committed to it.
        found = [
            pytest.param(Library(name, get_backend(name).device("cpu")), id=name),
            pytest.param(Library(name, get_backend(name).device("cuda:0")), id=f"{name}:cuda"),
            pytest.param(Library(name), id=f"{name}:uncommitted"),
        ]
    return found


def gpu_libraries(name: str) -> list[Any]:
    """Return those of `libraries(name)` that are on a GPU, of which there must be one."""
    found = [param for param in libraries(name) if param.values[0] and param.values[0].is_on_gpu]
    if not found:
        raise pytest.UsageError(f"The {name} backend finds no GPU. Install its CUDA build.")
    return found


@cache
def simulated_libraries(name: str) -> list[Any]:
    """Like `gpu_libraries`, with a device that stands in for the GPU."""
    if name == "torch":
        device = import_module("gpu.simulated").simulated_device()
        return [pytest.param(Library(name, device), id="torch:simulated")]
    if name != "jax":
        raise pytest.UsageError(f"Only torch and JAX have a simulated GPU, and {name} has none.")
    jax = import_module(name)
    jax.config.update("jax_num_cpu_devices", 3)
    # As beside a GPU, "cpu" is not the default device. Nor is the one that arrays are committed to.
    _, default, other = jax.devices("cpu")
    jax.config.update("jax_default_device", default)
    return [
        pytest.param(Library(name, other), id="jax:committed"),
        pytest.param(Library(name), id="jax:uncommitted"),
    ]


def _cupy_has_gpu() -> bool:
    try:
        return import_module("cupy").cuda.runtime.getDeviceCount() > 0
    except RuntimeError:
        return False
