"""JAX's primitives for arrays of many different shapes.

Every new shape would cause a compilation. Arrays on the CPU are therefore processed in NumPy, and
arrays on an accelerator in `_buckets`. Tracers, sharded arrays and PRNG keys use the defaults of
the base class.
"""

from functools import partial
from typing import Any

import jax
import numpy as np

from tensordict.backend import get_backend
from tensordict_jax import _buckets
from tensordict_jax._arrays import Array, JaxArrays, is_key
from tensordict_jax._fused import has_one_device
from tensordict_jax._mesh import mesh_of

Shape = tuple[int, ...]


def _raise_unless(message: str, holds: Array, integers: Array) -> Array:
    if not holds:  # Under `vmap`, both branches of a condition run.
        raise ValueError(message)
    return integers


class JaxPacking(JaxArrays):
    """The part of the JAX backend that packs, cuts and pads."""

    def _are_plain(self, arrays: list[Array]) -> bool:
        if is_key(arrays[0]) or (not has_one_device() and mesh_of(arrays)):
            return False
        return all(self.is_concrete(x) for x in arrays)

    def _are_on_host(self, arrays: list[Array]) -> bool:
        return has_one_device() or not any(map(self.is_on_accelerator, arrays))

    def _on_one_device(self, arrays: list[Array]) -> list[Array]:
        """Bring arrays to the first device that one of them is committed to."""
        devices = [x.device for x in arrays if x.committed]
        return self.to_device(arrays, devices[0], None) if len(set(devices)) > 1 else arrays

    def _through_numpy(self, name: str, data: Any, *args: Any) -> Any:
        """Run NumPy's primitive `name`, whose first argument is an array or a list of them."""
        first = data[0] if isinstance(data, list) else data
        host = [np.asarray(x) for x in data] if isinstance(data, list) else np.asarray(data)
        return jax.device_put(
            getattr(get_backend("numpy"), name)(host, *args), self.device_of(first)
        )

    def pack(self, arrays: list[Array], ndim: int) -> Array:
        if not self._are_plain(arrays):
            return super().pack(arrays, ndim)
        if self._are_on_host(arrays):
            return self._through_numpy("pack", arrays, ndim)
        return _buckets.pack(self._on_one_device(arrays), ndim)

    def cut(
        self, array: Array, keys: list[tuple[Any, ...]], heads: list[Shape] | None = None
    ) -> list[Array]:
        if not self._are_plain([array]):
            return super().cut(array, keys, heads)
        if not self._are_on_host([array]):
            return [
                _buckets.cut(array, key, heads[n] if heads else None) for n, key in enumerate(keys)
            ]
        # Copies: a piece that aliased the buffer would be freed with it by donation.
        pieces = [np.array(x) for x in get_backend("numpy").cut(np.asarray(array), keys, heads)]
        return jax.device_put(pieces, self.device_of(array))  # type: ignore[no-any-return]

    def take_rows(self, array: Array, rows: Array) -> Array:
        if self._are_plain([array]) and self._are_on_host([array]):
            return self._through_numpy("take_rows", array, rows)
        return super().take_rows(array, rows)

    def repeat_rows(self, array: Array, counts: Array) -> Array:
        if self._are_plain([array]) and self._are_on_host([array]):
            return self._through_numpy("repeat_rows", array, counts)
        return super().repeat_rows(array, counts)

    def pad_rows(self, rows: Array, valid: Array, value: Any) -> Array:
        if not self._are_plain([rows]):
            return super().pad_rows(rows, valid, value)
        if self._are_on_host([rows]):
            return self._through_numpy("pad_rows", rows, valid, value)
        return _buckets.pad_rows(rows, valid, value)

    def pad_stack(
        self, arrays: list[Array], dim: int, lengths: list[int], length: int, value: Any, left: bool
    ) -> Array:
        if not self._are_plain(arrays):
            return super().pad_stack(arrays, dim, lengths, length, value, left)
        if self._are_on_host(arrays):
            return self._through_numpy("pad_stack", arrays, dim, lengths, length, value, left)
        return _buckets.pad_stack(self._on_one_device(arrays), dim, lengths, length, value, left)

    def along_rows(self, array: Array, name: str, counts: Array) -> Array:
        if self._are_plain([array]) and self._are_on_host([array]):
            return self._through_numpy("along_rows", array, name, counts)
        return self.along_offsets(array, name, np.concatenate([[0], np.cumsum(counts)]))

    def guarded(self, integers: Array, holds: Array, message: str) -> Array:
        if self.is_concrete(holds):
            return super().guarded(integers, holds, message)

        def failed() -> Array:
            result = jax.ShapeDtypeStruct(integers.shape, integers.dtype)  # type: ignore[no-untyped-call]
            check = partial(_raise_unless, message)
            return jax.pure_callback(check, result, holds, integers, vmap_method="sequential")

        return jax.lax.cond(holds, lambda: integers, failed)
