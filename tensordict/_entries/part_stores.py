"""What holds the parts of a nested tensor, for it and for its views."""

from typing import Any

import numpy as np

from tensordict._entries.parts import Parts
from tensordict._entries.traced_parts import TracedParts
from tensordict._errors import ShapeError
from tensordict._plan.dims import to_int
from tensordict._typing import Array
from tensordict.backend._registry import backend_of, find_backend
from tensordict.backend._transfer import lie_with, peek


class Store:
    """The parts that an entry and its views share.

    A write may replace them, unless `is_shared` says that they lie in a file or shared memory.
    `is_fetched` marks the copy that users get of an entry on disk, where a write would be lost.
    """

    __slots__ = ("is_fetched", "is_shared", "parts")

    def __init__(self, parts: Parts, is_shared: bool = False) -> None:
        self.parts = parts
        self.is_shared = is_shared
        self.is_fetched = False

    def given(self) -> Any:
        """Return the framework's own nested tensor that has these parts, if there is one."""
        return None

    def alike(self, parts: Parts) -> "Store":
        """Return a store for the result of an operation that keeps the rows of this one."""
        return store_of(parts)

    def leaves(self) -> list[Array] | None:
        """Return the buffer and the offsets, if a compiler is to take the lengths as data."""
        return None


class GivenStore(Store):
    """The parts of a framework's own nested tensor, which users get back while the two agree.

    The parts may be a copy. They are read again after a write into the nested tensor, and the
    nested tensor is forgotten after a write into them.
    """

    __slots__ = ("_compare", "_given", "_parts", "layout")

    def __init__(self, value: Any) -> None:
        self.is_shared = self.is_fetched = False
        self._read(value)

    def _read(self, value: Any) -> None:
        backend = backend_of(value)
        values, sizes, dims, self.layout = backend.from_nested(value)
        self._parts = Parts(values, sizes, dims)
        self._compare = backend.watch_nested(value, values)
        self._given = None if self._compare is None else value

    def _catch_up(self, may_read: bool) -> None:
        if self._given is not None and self._compare is not None:
            written = self._compare(may_read)
            if written == "values":
                self._given = None
            elif written == "nested":
                self._read(self._given)

    def given(self) -> Any:
        self._catch_up(may_read=True)
        return self._given

    @property
    def parts(self) -> Parts:
        self._catch_up(may_read=False)
        return self._parts

    @parts.setter
    def parts(self, parts: Parts) -> None:
        if parts.values is not self._parts.values:
            self._given = None
        self._parts = parts


class OffsetStore(Store):
    """Parts whose offsets are an array, in a buffer that may have spare rows.

    A compiler sees only the two arrays, so other lengths need no new compilation. Where the
    offsets can be read, `parts` are ordinary ones that leave the spare rows out.

    Attributes:
        buffer: The rows of the parts, and the spare ones.
        bounds: The offsets, as default integers beside the buffer.
    """

    __slots__ = ("_read", "bounds", "buffer")

    def __init__(self, buffer: Array, bounds: Array) -> None:
        self.is_shared = self.is_fetched = False
        self.buffer, self.bounds = buffer, bounds
        # Once the offsets have been read: the first of them, and the parts.
        self._read: tuple[int, Parts] | None = None

    @classmethod
    def between(cls, buffer: Array, offsets: Array) -> "OffsetStore":
        """Make a store for a NumPy vector of offsets, or raise if they do not fit the buffer."""
        read = _read_offsets(buffer, offsets)
        store = cls(buffer, read[1].beside(offsets.astype(np.int64)))
        store._read = read
        return store

    @classmethod
    def holding(cls, parts: Parts, capacity: int, bounds: Array = None) -> "OffsetStore":
        """Make a store for parts, whose buffer grows by zeros if it has fewer rows.

        `bounds` are their offsets beside the buffer, if the caller has those.
        """
        buffer, used = parts.values, parts.values.shape[0]
        if used < capacity:
            buffer = backend_of(buffer).pad_rows(buffer, np.arange(capacity) < used, 0)
        store = cls(buffer, parts.offsets_array() if bounds is None else bounds)
        store._read = 0, parts.with_values(_used_rows(buffer, 0, used))
        return store

    @property
    def parts(self) -> Parts:
        buffer, backend = self.buffer, find_backend(self.bounds)
        if backend is None or backend.is_compiling():
            return TracedParts(buffer, self.bounds)
        if self._read is None:
            if not backend.is_concrete(self.bounds):
                return TracedParts(buffer, self.bounds)
            self._read = _read_offsets(buffer, peek(self.bounds))
        start, parts = self._read
        # A view is stale once its transform has ended, or if it was made with gradients off.
        if parts.values is not buffer and (
            backend.requires_grad(buffer) or not backend.is_concrete(parts.values)
        ):
            return parts.with_values(_used_rows(buffer, start, start + parts.values.shape[0]))
        return parts

    @parts.setter
    def parts(self, parts: Parts) -> None:
        if not (self._has_offsets_of(parts) and backend_of(self.buffer).mutable):
            new = self._refilled(parts)
            self.buffer, self.bounds, self._read = new.buffer, new.bounds, new._read

    def alike(self, parts: Parts) -> Store:
        if parts.is_traced or parts.head != 1:
            return store_of(parts)
        return self._refilled(parts)

    def _has_offsets_of(self, parts: Parts) -> bool:
        return self._read is not None and parts.offsets is self._read[1].offsets

    def _refilled(self, parts: Parts) -> "OffsetStore":
        """Return a store of at least the same capacity, for other parts."""
        starts_first = self._read is not None and not self._read[0]
        fit = starts_first and self._has_offsets_of(parts) and lie_with([parts.values], self.bounds)
        return self.holding(parts, self.buffer.shape[0], self.bounds if fit else None)

    def leaves(self) -> list[Array]:
        return [self.buffer, self.bounds]


def capacity_for(used: int, capacity: int | None, multiple: int | None) -> int:
    """Read the arguments of `with_capacity`, for parts that have `used` rows."""
    if capacity is not None and multiple is not None:
        raise ValueError("Pass either capacity or multiple_of.")
    if multiple is not None:
        step = to_int(multiple, "multiple_of")
        if step < 1:
            raise ValueError(f"multiple_of must be positive, got {multiple}.")
        return max(-(-used // step), 1) * step
    if capacity is None:
        return 1 << max(used - 1, 0).bit_length()
    if to_int(capacity, "capacity") < used:
        raise ShapeError(
            f"The parts have {used} rows together, more than capacity={capacity}. "
            "Raise the capacity, or cut the parts, as in nt[:, :512]."
        )
    return int(capacity)


def store_of(parts: Parts) -> Store:
    """Return a new store that takes over some parts."""
    if isinstance(parts, TracedParts):
        return OffsetStore(parts.values, parts.bounds)
    return Store(parts)


def _used_rows(buffer: Array, start: int, stop: int) -> Array:
    if stop - start == buffer.shape[0]:
        return buffer
    return backend_of(buffer).cut(buffer, [(slice(start, stop),)])[0]


def _read_offsets(buffer: Array, offsets: Array) -> tuple[int, Parts]:
    """Return the first of a NumPy vector of offsets and the parts between them, or raise."""
    own = offsets.astype(np.int64)
    lengths = own[1:] - own[:-1]
    if lengths.min(initial=0) < 0:
        row = int((lengths < 0).argmax())
        raise ShapeError(
            f"Row {row} would go from offset {offsets[row]} back to {offsets[row + 1]}. "
            "Offsets are the running sum of the lengths, after a first 0."
        )
    start, stop = int(offsets[0]), int(offsets[-1])
    if start < 0 or stop > buffer.shape[0]:
        raise ShapeError(
            f"The offsets go from {start} to {stop}, and the values have {buffer.shape[0]} rows. "
            "Keep the offsets between 0 and that number."
        )
    parts = Parts(buffer, lengths[:, None], (-1,), own - start if start else own)
    return start, parts.with_values(_used_rows(buffer, start, stop))
