"""JAX's primitives for arrays of many different shapes.

Every new shape would compile, so concrete arrays make a round trip through the host instead.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensordict.backend import get_backend
from tensordict_jax._arrays import Array, JaxArrays, is_key
from tensordict_jax._fused import has_one_device
from tensordict_jax._mesh import mesh_of

Shape = tuple[int, ...]


class JaxPacking(JaxArrays):
    """The part of the JAX backend that packs, cuts and pads."""

    def _can_use_host(self, arrays: list[Array]) -> bool:
        if is_key(arrays[0]) or (not has_one_device() and mesh_of(arrays)):
            return False
        return all(self.is_concrete(x) for x in arrays)

    def _on_host(self, name: str, data: Any, *args: Any) -> Any:
        """Run NumPy's primitive `name`, whose first argument is an array or a list of them."""
        first = data[0] if isinstance(data, list) else data
        host = [np.asarray(x) for x in data] if isinstance(data, list) else np.asarray(data)
        return jax.device_put(
            getattr(get_backend("numpy"), name)(host, *args), self.device_of(first)
        )

    def pack(self, arrays: list[Array], ndim: int) -> Array:
        if self._can_use_host(arrays):
            return self._on_host("pack", arrays, ndim)
        return super().pack(arrays, ndim)

    def cut(
        self, array: Array, keys: list[tuple[Any, ...]], heads: list[Shape] | None = None
    ) -> list[Array]:
        if not self._can_use_host([array]):
            return super().cut(array, keys, heads)
        # Copies: a piece that aliased the buffer would be freed with it by donation.
        pieces = [np.array(x) for x in get_backend("numpy").cut(np.asarray(array), keys, heads)]
        return jax.device_put(pieces, self.device_of(array))  # type: ignore[no-any-return]

    def take_rows(self, array: Array, rows: Array) -> Array:
        if self._can_use_host([array]):
            return self._on_host("take_rows", array, rows)
        return super().take_rows(array, rows)

    def pad_rows(self, rows: Array, valid: Array, value: Any) -> Array:
        if self._can_use_host([rows]):
            return self._on_host("pad_rows", rows, valid, value)
        return super().pad_rows(rows, valid, value)

    def pad_stack(
        self, arrays: list[Array], dim: int, lengths: list[int], length: int, value: Any, left: bool
    ) -> Array:
        if self._can_use_host(arrays):
            return self._on_host("pad_stack", arrays, dim, lengths, length, value, left)
        return super().pad_stack(arrays, dim, lengths, length, value, left)

    def reduce_rows(self, name: str, array: Array, counts: Array) -> Array:
        rows = np.repeat(np.arange(len(counts)), counts)
        if name == "max":
            return jax.ops.segment_max(array, rows, len(counts), indices_are_sorted=True)
        dtype = jax.eval_shape(jnp.sum, array).dtype
        wide = (
            jnp.promote_types(dtype, jnp.float32) if jnp.issubdtype(dtype, jnp.floating) else dtype
        )
        return jax.ops.segment_sum(
            array.astype(wide), rows, len(counts), indices_are_sorted=True
        ).astype(dtype)
