"""The base class of adapters."""

from tensordict.backend._columns import ColumnSupport
from tensordict.backend._gradients import GradientSupport
from tensordict.backend._in_place import InPlaceSupport
from tensordict.backend._loops import LoopSupport
from tensordict.backend._memory import MemorySupport
from tensordict.backend._ragged import RaggedSupport
from tensordict.backend._random import RandomSupport
from tensordict.backend._workers import WorkerSupport


class Backend(
    InPlaceSupport,
    LoopSupport,
    ColumnSupport,
    RaggedSupport,
    RandomSupport,
    MemorySupport,
    GradientSupport,
    WorkerSupport,
):
    """The operations that containers need from an array library.

    Every method has a default that uses only the array API standard, so a subclass overrides only
    what its library does differently or faster. Most methods are *primitives*: they receive all the
    arrays of a container in one list, so that an override can process them together. Their
    arguments have already been checked, and dimensions are never negative.

    Containers are built on these members:

    - The library: `name`, `xp`, `array_types`, `mutable`, `dtype`, `dtype_name`, `device_of`.
    - Making arrays: `from_python`, `from_numpy`, `to_numpy`, `full`, `copy`, `astype`.
    - Moving elements: `reshape`, `permute`, `broadcast`, `index`, `take`, `stack`, `concat`.
    - Writing: `check_writable`, `write`.
    - Computing: `function`, `elementwise`, `reduction`, `reduce`.

    The other members support optional features: devices and sharding, tracing and lazy arrays,
    in-place kernels, fused containers, ragged rows, segments, function transforms, random numbers,
    memory mapping, gradients and worker processes.

    In these docstrings, the *host* is the CPU and its memory, and an *accelerator* is any other
    device, such as a GPU. An array is *concrete* if it has values that can be read, unlike a tracer
    inside a compiled function.

    Args:
        name: The name that users pass as `backend=`.
        xp: The library's array API namespace.

    Example:
        >>> import numpy as np
        >>> from tensordict.backend import Backend
        >>> backend = Backend("plain", np)
        >>> [x.shape for x in backend.reshape([np.zeros((6, 5)), np.zeros(6)], 1, (2, 3))]
        [(2, 3, 5), (2, 3)]
    """
