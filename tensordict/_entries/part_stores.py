"""What holds the parts of a nested tensor, for it and for its views."""

from typing import Any, NamedTuple

import numpy as np

from tensordict._entries.parts import Parts
from tensordict._entries.traced_parts import TracedParts
from tensordict._errors import EntryError, ShapeError
from tensordict._plan.dims import to_int
from tensordict._typing import Array
from tensordict.backend._registry import backend_of, find_backend
from tensordict.backend._transfer import convert, peek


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

    @property
    def buffer(self) -> Array:
        """The array that holds the parts, with any spare rows."""
        return self.parts.values

    def with_values(self, values: Array) -> "Store":
        """Return a store of the same kind and the same lengths, around another buffer."""
        return Store(self.parts.with_values(values))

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
        bounds: The offsets, as default integers on the device of the buffer.
    """

    __slots__ = ("_lengths", "_used", "bounds", "buffer")

    buffer: Array

    def __init__(self, buffer: Array, bounds: Array, lengths: "_Lengths | None" = None) -> None:
        self.is_shared = self.is_fetched = False
        self.buffer, self.bounds = buffer, bounds
        self._lengths = lengths
        self._used: Parts | None = None

    @classmethod
    def between(cls, buffer: Array, offsets: Array) -> "OffsetStore":
        """Make a store for a NumPy vector of offsets, or raise if they do not fit the buffer."""
        lengths = _Lengths.read(offsets, buffer.shape[0])
        return cls(buffer, lengths.on_device(buffer), lengths)

    @classmethod
    def holding(cls, parts: Parts, capacity: int) -> "OffsetStore":
        """Make a store for parts, whose buffer grows by zeros if it has fewer rows."""
        lengths = _Lengths(0, parts.sizes[:, 0], parts.offsets)
        buffer = with_spare_rows(parts.values, capacity)
        return cls(buffer, lengths.on_device(buffer), lengths)

    @property
    def parts(self) -> Parts:
        buffer, backend = self.buffer, find_backend(self.bounds)
        if backend is None or backend.is_compiling():
            return TracedParts(buffer, self.bounds)
        if self._lengths is None:
            if not backend.is_concrete(self.bounds):
                return TracedParts(buffer, self.bounds)
            self._lengths = _Lengths.read(peek(self.bounds), buffer.shape[0])
        # A view would be stale after its transform, or once gradients are turned on or off.
        if self._used is not None and not backend.requires_grad(buffer):
            return self._used
        used = self._lengths.parts_in(buffer)
        if backend.is_concrete(used.values) and not backend.requires_grad(buffer):
            self._used = used
        return used

    @parts.setter
    def parts(self, parts: Parts) -> None:
        if self._lengths is None or parts.offsets is not self._lengths.offsets:
            new = self.holding(parts, self.buffer.shape[0])
        elif backend_of(self.buffer).mutable:
            return  # The write went into the buffer.
        elif parts.values.shape[0] == self.buffer.shape[0]:
            new = OffsetStore(parts.values, self.bounds, self._lengths)
        else:
            new = self.holding(parts, self.buffer.shape[0])
        self.buffer, self.bounds, self._lengths = new.buffer, new.bounds, new._lengths
        self._used = None

    def with_values(self, values: Array) -> Store:
        """Return a store of the same capacity. `values` may include the spare rows."""
        backend = backend_of(values)
        if values.shape[0] != self.buffer.shape[0]:
            return self.holding(self.parts.with_values(values), self.buffer.shape[0])
        lengths = None if backend.is_compiling() else self._lengths
        if values is self.buffer:
            return OffsetStore(values, self.bounds, lengths)
        # New values get offsets of their own, because JAX may be given the memory of either pair.
        if lengths is not None:
            return OffsetStore(values, lengths.on_device(values), lengths)
        copy = backend_of(self.bounds).is_concrete(self.bounds) or None
        return OffsetStore(values, convert(self.bounds, backend, backend.device_of(values), copy))

    def leaves(self) -> list[Array]:
        return [self.buffer, self.bounds]


def capacity_for(used: int, capacity: int | None, multiple: int | None) -> int:
    """Read the arguments of `with_capacity`, for parts that have `used` rows."""
    if capacity is not None and multiple is not None:
        raise ValueError("Pass capacity or multiple_of, not both.")
    if multiple is not None:
        step = to_int(multiple, "multiple_of")
        if step < 1:
            raise ValueError(f"multiple_of must be positive, got {multiple}.")
        return max(-(-used // step), 1) * step
    if capacity is None:
        return 1 << max(used - 1, 0).bit_length()
    if to_int(capacity, "capacity") < used:
        raise ShapeError(
            f"The row lengths add up to {used}, which is more than capacity={capacity}. "
            "Raise the capacity, or shorten the rows, as in nt[:, :512]."
        )
    return int(capacity)


def store_of(parts: Parts) -> Store:
    """Return a new store that takes over some parts."""
    if isinstance(parts, TracedParts):
        return OffsetStore(parts.values, parts.bounds)
    return Store(parts)


def with_spare_rows(values: Array, capacity: int) -> Array:
    """Return a buffer as it is, or with rows of zeros after it if it has fewer than `capacity`."""
    used = values.shape[0]
    if used >= capacity:
        return values
    return backend_of(values).pad_rows(values, np.arange(capacity) < used, 0)


class _Lengths(NamedTuple):
    """Offsets that have been read: the first, the lengths, and the offsets from that first one."""

    start: int
    counts: Array
    offsets: Array

    @classmethod
    def read(cls, offsets: Array, capacity: int) -> "_Lengths":
        """Take a NumPy vector of offsets, or raise if they do not fit a buffer."""
        if offsets.dtype.kind not in "iu":
            raise EntryError(
                "The offsets of the nested tensor are no longer integers. jax.tree.map and "
                "jax.grad cause this, because they treat the offsets as data. Use the nested "
                "tensor's map method, or tensordict.func.grad."
            )
        own = offsets.astype(np.int64)
        lengths = own[1:] - own[:-1]
        if lengths.min(initial=0) < 0:
            row = int((lengths < 0).argmax())
            raise ShapeError(
                f"Row {row} would go from offset {offsets[row]} back to {offsets[row + 1]}. "
                "Offsets are the running sum of the lengths, after a first 0."
            )
        start, stop = int(offsets[0]), int(offsets[-1])
        if start < 0 or stop > capacity:
            raise ShapeError(
                f"The offsets go from {start} to {stop}, but the values have {capacity} rows. "
                f"Keep the offsets between 0 and {capacity}."
            )
        return cls(start, lengths, own - start if start else own)

    def on_device(self, buffer: Array) -> Array:
        """Return the offsets as a new array on the backend and device of a buffer."""
        backend = backend_of(buffer)
        return backend.from_numpy(self.offsets + self.start, backend.device_of(buffer))

    def parts_in(self, buffer: Array) -> Parts:
        """Return the parts in a buffer, as a view of the rows that they use."""
        used = int(self.offsets[-1])
        if used != buffer.shape[0]:
            (buffer,) = backend_of(buffer).cut(buffer, [(slice(self.start, self.start + used),)])
        return Parts.of_lengths(buffer, self.counts, self.offsets)
