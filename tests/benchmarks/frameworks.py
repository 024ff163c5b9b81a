"""The native functions that hand-written loops call. A process imports one framework only."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any


@dataclass(frozen=True)
class Framework:
    """One array library.

    Attributes:
        array: Converts a NumPy array.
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
    tree_map: Any = None
    container: Any = None
    device_put: Any = None
    jagged: Any = None
    wait: Callable[[Any], Any] | None = None


def pad_on_host(arrays: list[np.ndarray]) -> np.ndarray:
    """Pad and stack NumPy arrays."""
    first = arrays[0]
    padded = np.zeros((len(arrays), max(map(len, arrays)), *first.shape[1:]), first.dtype)
    for row, x in zip(padded, arrays):
        row[: len(x)] = x
    return padded


def load_torch() -> Framework:
    """Import torch."""
    import torch

    torch.set_num_threads(1)
    return Framework(
        torch.from_numpy,
        torch.Tensor.clone,
        torch.stack,
        torch.cat,
        lambda arrays: torch.nn.utils.rnn.pad_sequence(arrays, batch_first=True),
        jagged=lambda arrays: torch.nested.nested_tensor(arrays, layout=torch.jagged),
    )


def load_numpy() -> Framework:
    """Describe NumPy."""
    return Framework(np.asarray, np.ndarray.copy, np.stack, np.concatenate, pad_on_host)


def load_jax() -> Framework:
    """Import JAX."""
    import jax
    import jax.numpy as jnp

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
        lambda arrays: jnp.asarray(pad_on_host([np.asarray(x) for x in arrays])),
        tree_map=jax.tree.map,
        device_put=jax.device_put,
        wait=wait,
    )


FRAMEWORKS = {"torch": load_torch, "numpy": load_numpy, "jax": load_jax}
