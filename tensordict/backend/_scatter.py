"""Writing at integer-array indices, for which the array API standard has no function."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensordict._plan.dims import numel
from tensordict._typing import Array, Shape
from tensordict.backend._arrays import ArraySupport


class Upload:
    """A NumPy array whose conversion to a backend is cached until the device changes."""

    def __init__(self, backend: ArraySupport, host: Array) -> None:
        self._backend, self._host = backend, host
        self._device: Any = None
        self._copy: Array = None

    def on_device(self, array: Array) -> Array:
        """Return the values on the device of `array`."""
        device = self._backend.device_of(array)
        if self._copy is None or device != self._device:
            self._device, self._copy = device, self._backend.from_numpy(self._host, device)
        return self._copy


class Scatter:
    """A write at the same positions of several arrays.

    Args:
        backend: The backend of the arrays.
        at: The first of the adjacent dimensions that are indexed.
        positions: A NumPy array for each of those dimensions.
        sizes: The size of each.
        add: Add the values, once for each time that a position is selected.
    """

    def __init__(
        self, backend: ArraySupport, at: int, positions: tuple[Array, ...], sizes: Shape, add: bool
    ) -> None:
        self._backend, self._at, self._sizes, self._add = backend, at, sizes, add
        self._rows = np.asarray(np.ravel_multi_index(positions, sizes))
        # Only the first round is cached: most writes have no other, and all could exhaust memory.
        self._first: Upload | None = None

    def _rounds(self) -> Iterator[Upload]:
        """Yield arrays that map each row to the index of its value, or to -1 if it has none.

        A plain write needs one round, with the last value for each row. Adding needs a further
        round for each repeat of a position.
        """
        pending = np.arange(self._rows.size)
        while pending.size:
            is_first = pending.size == self._rows.size
            source = np.full(numel(self._sizes), -1)
            source[self._rows.reshape(-1)[pending]] = pending
            self._first = self._first or Upload(self._backend, source)
            yield self._first if is_first else Upload(self._backend, source)
            pending = np.setdiff1d(pending, source) if self._add else pending[:0]

    def applied(self, array: Array, value: Array) -> Array:
        """Return a new array that is `array` with `value` at the positions."""
        xp, at, count = self._backend.xp, self._at, numel(self._sizes)
        before, after = array.shape[:at], array.shape[at + len(self._sizes) :]
        value = xp.broadcast_to(value, (*before, *self._rows.shape, *after))
        value = xp.reshape(value, (*before, self._rows.size, *after))
        flat = xp.reshape(array, (*before, count, *after))
        for upload in self._rounds():
            source = upload.on_device(array)
            is_written = source >= 0
            new = xp.take(value, xp.where(is_written, source, xp.zeros_like(source)), axis=at)
            chosen = xp.reshape(is_written, (count,) + (1,) * len(after))
            flat = xp.where(chosen, flat + new if self._add else new, flat)
        return xp.reshape(flat, array.shape)
