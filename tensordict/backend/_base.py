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
    """An array library, as containers see it.

    Every method has a default that needs only the array API standard. A primitive receives all
    of a container's arrays in one call, so that an override can process them together. Its
    arguments are already checked, and dimensions count from the front.

    Containers are built on these members:

    - The library: `name`, `xp`, `array_types`, `mutable`, `dtype`, `dtype_name`, `device_of`.
    - Making arrays: `from_python`, `from_numpy`, `to_numpy`, `full`, `copy`, `astype`.
    - Moving elements: `reshape`, `permute`, `broadcast`, `index`, `take`, `stack`, `concat`.
    - Writing: `check_writable`, `write`.
    - Computing: `function`, `elementwise`, `reduction`, `reduce`.

    The others are optional capabilities: devices and sharding, tracing and lazy arrays, in-place
    kernels, quick loops, fused columns, ragged rows, segments, function transforms, random bits,
    mapped memory, gradients and worker processes.

    Args:
        name: What users pass as `backend=`.
        xp: The library's array API namespace.

    Example:
        >>> import numpy as np
        >>> from tensordict.backend import Backend
        >>> backend = Backend("plain", np)
        >>> [x.shape for x in backend.reshape([np.zeros((6, 5)), np.zeros(6)], 1, (2, 3))]
        [(2, 3, 5), (2, 3)]
    """
