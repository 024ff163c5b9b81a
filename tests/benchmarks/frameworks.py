"""The native functions that hand-written loops call. A process imports one framework only."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any


@dataclass(frozen=True)
class Framework:
    """One array library, on one device.

    Attributes:
        array: Converts a NumPy array, and moves it to the device.
        to_numpy: Reverses `array`.
        host_array: Converts a NumPy array to what the library's users keep on the host.
        to_device: Moves a `host_array` to the device.
        to_host: Reverses `to_device`.
        pad: Pads arrays with zeros along their first dimension, and stacks them.
        tree_map: `jax.tree.map` on JAX, or another library's for its column.
        container: Takes the place of `TensorDict`, for the column of another class.
        device_put: `jax.device_put`, on JAX.
        jagged: Copies arrays into a `torch.nested` tensor of the jagged layout, on torch.
        wait: Blocks until a result is computed, where calls can return before that.
    """

    array: Callable[[np.ndarray], Array]
    copy: Callable[[Array], Array]
    stack: Callable[[Any], Array]
    concat: Callable[..., Array]
    pad: Callable[[list[Array]], Array]
    to_numpy: Callable[[Array], np.ndarray] = np.asarray
    host_array: Callable[[np.ndarray], Array] = np.asarray
    to_device: Any = None
    to_host: Any = None
    tree_map: Any = None
    container: Any = None
    device_put: Any = None
    jagged: Any = None
    wait: Callable[[Any], Any] | None = None


def pad_by_rows(arrays: list[Array], xp: Any = np) -> Array:
    """Pad and stack arrays of NumPy, or of a library like it."""
    first = arrays[0]
    padded = xp.zeros((len(arrays), max(map(len, arrays)), *first.shape[1:]), first.dtype)
    for row, x in zip(padded, arrays):
        row[: len(x)] = x
    return padded


def waiting_with(synchronize: Callable[[], object]) -> Callable[[Any], Any]:
    """Return a `Framework.wait` that waits for all the work on the device."""

    def wait(result: Any) -> Any:
        synchronize()
        return result

    return wait


def load_torch(device: str) -> Framework:
    """Import torch."""
    import torch

    def to_numpy(x: Array) -> np.ndarray:
        if not torch.is_tensor(x):
            return np.asarray(x)
        not_in_numpy = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
        return x.to(not_in_numpy.get(x.dtype, x.dtype)).numpy(force=True)

    torch.set_num_threads(1)
    return Framework(
        lambda array: torch.from_numpy(array).to(device),
        torch.Tensor.clone,
        torch.stack,
        torch.cat,
        lambda arrays: torch.nn.utils.rnn.pad_sequence(arrays, batch_first=True),
        to_numpy=to_numpy,
        host_array=torch.from_numpy,
        to_device=lambda x: x.to(device),
        to_host=torch.Tensor.cpu,
        jagged=lambda arrays: torch.nested.nested_tensor(arrays, layout=torch.jagged),
        wait=waiting_with(torch.cuda.synchronize) if device == "cuda" else None,
    )


def load_numpy(device: str) -> Framework:
    """Describe NumPy."""
    return Framework(np.asarray, np.ndarray.copy, np.stack, np.concatenate, pad_by_rows)


def load_cupy(device: str) -> Framework:
    """Import CuPy."""
    import cupy

    return Framework(
        cupy.asarray,
        cupy.ndarray.copy,
        cupy.stack,
        cupy.concatenate,
        lambda arrays: pad_by_rows(arrays, cupy),
        to_numpy=cupy.asnumpy,
        to_device=cupy.asarray,
        to_host=cupy.asnumpy,
        wait=waiting_with(cupy.cuda.Device().synchronize),
    )


def load_jax(device: str) -> Framework:
    """Import JAX. Its arrays are on its default device, which the environment chooses."""
    import jax
    import jax.numpy as jnp

    host, default = jax.devices("cpu")[0], jax.devices(device)[0]

    def wait(result: Any) -> Any:
        arrays = result
        if isinstance(result, dict):  # JAX would visit each string of a list, at the loop's cost.
            arrays = [x for x in result.values() if not isinstance(x, list)]
        jax.block_until_ready(arrays)
        return result

    return Framework(
        jnp.asarray,
        jnp.copy,
        jnp.stack,
        jnp.concatenate,
        # jnp.pad would compile for every length, so nobody who measures would write that.
        lambda arrays: jnp.asarray(pad_by_rows([np.asarray(x) for x in arrays])),
        host_array=lambda array: jax.device_put(array, host),
        to_device=lambda x: jax.device_put(x, default),
        to_host=lambda x: jax.device_put(x, host),
        tree_map=jax.tree.map,
        device_put=jax.device_put,
        wait=wait,
    )


FRAMEWORKS = {"torch": load_torch, "numpy": load_numpy, "jax": load_jax, "cupy": load_cupy}
FRAMEWORKS_ON = {"cpu": ["torch", "numpy", "jax"], "cuda": ["torch", "cupy", "jax"]}
