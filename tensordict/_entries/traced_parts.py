"""Parts whose lengths are data, which compiled code cannot read."""

from collections.abc import Sequence
from typing import NoReturn

from tensordict._entries.parts import Parts
from tensordict._errors import EntryError
from tensordict._plan.dims import numel
from tensordict._typing import Array, Scalar, Shape
from tensordict.backend._checks import wants_checks
from tensordict.backend._registry import backend_of
from tensordict.backend._runs import OffsetRuns, as_column, running_sum, take_or_zeros
from tensordict.backend._transfer import convert


def guarded(integers: Array, flags: Array, message: str) -> Array:
    """Return an integer array whose use fails unless all the flags are true."""
    backend = backend_of(integers)
    return backend.guarded(integers, backend.xp.all(flags), message) if wants_checks() else integers


def offsets_from(lengths: Array) -> Array:
    """Return the offsets for a vector of lengths, on its backend."""
    backend = backend_of(lengths)
    return running_sum(
        backend, backend.concat([[*backend.full([lengths], [(1,)], [0]), lengths]], 0)[0]
    )


class TracedParts(Parts):
    """Parts that are ragged in their first dimension only, between traced offsets.

    There are no tables, so whatever asks for `sizes` or `offsets` raises an error. The buffer may
    have spare rows, of any content, before and after the parts.

    Attributes:
        bounds: The offsets, as an array of default integers on the buffer's device.
    """

    __slots__ = ("bounds",)

    is_traced = True

    def __init__(self, values: Array, bounds: Array) -> None:
        self.values, self.bounds = values, bounds
        self.dims, self.head = (-1, *values.shape[1:]), 1

    @classmethod
    def of(cls, parts: Parts) -> "TracedParts":
        """Return any parts that are ragged in their first dimension only as traced ones."""
        if isinstance(parts, TracedParts):
            return parts
        if parts.head != 1:
            raise EntryError(
                f"Cannot combine a nested tensor whose rows have the shape {list(parts.dims)} with "
                "one whose lengths are traced. Only the first dimension of a row may be ragged."
            )
        return cls(parts.values, parts.offsets_array())

    @property
    def sizes(self) -> NoReturn:
        raise EntryError(
            "This operation needs the row lengths of a nested tensor, but they are traced. Do it "
            "outside the compiled function, or pass nt.with_static_lengths() to the function."
        )

    offsets = sizes

    @property
    def count(self) -> int:
        return self.bounds.shape[0] - 1  # type: ignore[no-any-return]

    def runs(self) -> OffsetRuns:
        """Return where the parts lie in the buffer."""
        return OffsetRuns(backend_of(self.values), self.bounds, self.values.shape[0])

    def with_values(self, values: Array) -> "TracedParts":
        backend = backend_of(values)
        return TracedParts(values, convert(self.bounds, backend, backend.device_of(values)))

    def operand(self) -> Array:
        backend, runs = backend_of(self.values), self.runs()
        (last,) = backend.detach([take_or_zeros(backend, self.values, self.bounds[-1:] - 1)])
        (ones,) = backend.full([last], [()], [1])  # If no row is in use, the last one is junk.
        filler = backend.xp.where(self.bounds[-1] > self.bounds[0], last, ones)
        return backend.xp.where(as_column(runs.is_used, self.values), self.values, filler)

    def summable(self) -> Array:
        backend = backend_of(self.values)
        (zero,) = backend.full([self.values], [()], [0])
        return backend.xp.where(as_column(self.runs().is_used, self.values), self.values, zero)

    def lengths_array(self) -> Array:
        """Return the length of each part."""
        return self.bounds[1:] - self.bounds[:-1]

    def offsets_array(self) -> Array:
        return self.bounds

    def owners(self) -> Array:
        return self.runs().owners()

    def positions(self) -> Array:
        return self.runs().positions()

    def flattened(self) -> "TracedParts":
        values, width = self.values, numel(self.dims[1:])
        (flat,) = backend_of(values).reshape([values], values.ndim, (values.shape[0] * width,))
        return TracedParts(flat, self.bounds * width)

    def repeated(self, array: Array) -> Array:
        return self.runs().repeat(array)

    def along(self, name: str, values: Array) -> Array:
        return backend_of(values).along_offsets(values, name, self.bounds)

    def largest(self) -> Shape:
        raise EntryError(
            "The lengths of the nested tensor are traced, so the longest is not known. "
            "Pass the length to pad to, as in length=512."
        )

    def _places(self, length: int, left: bool) -> tuple[Array, Array]:
        """Return the row of the buffer for each position of a padded array, and a mask of data."""
        backend, lengths = backend_of(self.values), self.lengths_array()
        message = f"A row is longer than length={length}. Cut it with nt[:, :{length}] first."
        lengths = guarded(lengths, lengths <= length, message)[:, None]
        steps = backend.xp.arange(length, device=backend.device_of(self.bounds))
        positions = steps + (lengths - length) if left else steps + lengths * 0
        return self.bounds[:-1, None] + positions, (positions >= 0) & (positions < lengths)

    def mask_array(self, shape: Shape, left: bool) -> Array:
        return self._places(shape[0], left)[1]

    def padded(self, shape: Shape, value: Scalar, left: bool = False) -> Array:
        if shape[1:] != self.dims[1:]:
            raise EntryError(
                "With traced lengths, only the ragged dimension can be padded. "
                "Pad the other dimensions of the result."
            )
        backend, (places, valid) = backend_of(self.values), self._places(shape[0], left)
        rows = take_or_zeros(backend, self.values, backend.xp.reshape(places, (-1,)))
        flags = as_column(backend.xp.reshape(valid, (-1,)), rows)
        filled = backend.xp.where(flags, rows, backend.full([rows], [()], [value])[0])
        return backend.reshape([filled], 1, (self.count, shape[0]))[0]

    def agreeing_with(self, other: "TracedParts") -> "TracedParts":
        """Return the same parts, whose use fails unless the others have the same lengths."""
        if other.bounds is self.bounds:
            return self
        message = "Two nested tensors have different lengths. Make them equal, or pad both."
        agree = self.lengths_array() == other.lengths_array()
        return TracedParts(self.values, guarded(self.bounds, agree, message))

    def rows_from(self, other: "TracedParts") -> Array:
        """Return the `operand` of other parts of the same lengths, at the rows of this buffer."""
        if other.bounds is self.bounds and other.values.shape[0] == self.values.shape[0]:
            return other.operand()
        shift = other.agreeing_with(self).bounds[0] - self.bounds[0]
        return take_or_zeros(backend_of(other.values), other.operand(), self.runs().rows + shift)

    def strided(self, starts: Array, lengths: Array, step: int) -> "TracedParts":
        """Return `lengths` rows of each part, from its row `starts` on and `step` apart."""
        result = TracedParts(self.values, offsets_from(lengths))
        runs = result.runs()
        rows = runs.repeat(self.bounds[:-1] + starts) + runs.positions() * step
        return result.with_values(take_or_zeros(runs.backend, self.values, rows))

    def filtered(self, flags: Array) -> "TracedParts":
        """Return the rows of each part where a vector with a flag for each row is true."""
        backend, xp = backend_of(self.values), backend_of(self.values).xp
        kept = offsets_from(xp.astype(flags & self.runs().is_used, self.bounds.dtype))
        wanted = xp.arange(flags.shape[0], dtype=kept.dtype, device=backend.device_of(kept))
        rows = xp.searchsorted(kept[1:], wanted, side="right")
        return TracedParts(
            take_or_zeros(backend, self.values, rows), xp.take(kept, self.bounds, axis=0)
        )

    @classmethod
    def end_to_end(cls, members: Sequence["TracedParts"]) -> "TracedParts":
        """Return parts that each hold the rows of that part of every member."""
        backend, xp = backend_of(members[0].values), backend_of(members[0].values).xp
        (values,) = backend.concat([[member.values for member in members]], 0)
        starts, before = [], 0
        for member in members:
            starts.append(member.bounds[:-1] + before)
            before += member.values.shape[0]
        # The pieces are parts themselves, each of which is a run of the joint buffer.
        lengths = xp.stack([member.lengths_array() for member in members], axis=1)
        bounds = offsets_from(xp.reshape(lengths, (-1,)))
        runs = OffsetRuns(backend, bounds, before)
        rows = runs.repeat(xp.reshape(xp.stack(starts, axis=1), (-1,))) + runs.positions()
        return cls(take_or_zeros(backend, values, rows), bounds[:: len(members)])
