"""Plans that rearrange the batch dimensions."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tensordict._errors import DimError, ShapeError
from tensordict._plan.dims import compact, numel, to_dim, to_int, to_ints
from tensordict._typing import Array, Names, Shape

if TYPE_CHECKING:
    from tensordict.backend._base import Backend

Sources = tuple[int | None, ...]

DIMS = tuple(range(128))
"""Slicing this is several times faster than making a range."""


class Plan:
    """A checked change to the leading dimensions of every entry.

    Attributes:
        ndim: How many leading dimensions it replaces.
        shape: What it replaces them with.
        sources: For each new dimension, the old one whose name it takes.
    """

    __slots__ = ("ndim", "shape", "sources")

    is_unread = False
    """Whether the plan has arrays that were left on an accelerator. See `Index`."""

    def __init__(self, ndim: int, shape: Shape, sources: Sources) -> None:
        self.ndim = ndim
        self.shape = shape
        self.sources = sources

    def _run(self, backend: "Backend", arrays: list[Array]) -> list[Array]:
        """Call the backend's primitive for this plan."""
        raise NotImplementedError

    def _function(self, backend: "Backend", like: Array) -> Callable[[Array], Array] | None:
        """Return the backend's function that does the same to one array, if it has one."""
        return None

    def _shape_for(self, shape: Shape) -> Shape:
        """Return what becomes of a shape that starts with the batch size."""
        return self.shape + shape[self.ndim :]

    def _names_for(self, names: Names) -> Names | None:
        leading = [None if source is None else names[source] for source in self.sources]
        return compact([*leading, *names[self.ndim :]])


class Reshape(Plan):
    """The same elements in the same order, under another shape."""

    __slots__ = ()

    def _run(self, backend: "Backend", arrays: list[Array]) -> list[Array]:
        return backend.reshape(arrays, self.ndim, self.shape)

    def _function(self, backend: "Backend", like: Array) -> Callable[[Array], Array] | None:
        return None if type(self) is View else backend.reshaper(self.ndim, self.shape)


class View(Reshape):
    """A reshape that must not copy."""

    __slots__ = ()

    def _run(self, backend: "Backend", arrays: list[Array]) -> list[Array]:
        return backend.view(arrays, self.ndim, self.shape)


class Unsqueeze(Reshape):
    """A reshape that counts as a stack of one, which non-tensor entries tell apart."""

    __slots__ = ()


class Permute(Plan):
    """The dimensions in the order of `sources`."""

    __slots__ = ()

    def _run(self, backend: "Backend", arrays: list[Array]) -> list[Array]:
        return backend.permute(arrays, self.sources)  # type: ignore[arg-type]


class Broadcast(Plan):
    """New leading dimensions, and dimensions of size 1 repeated."""

    __slots__ = ()

    def _run(self, backend: "Backend", arrays: list[Array]) -> list[Array]:
        return backend.broadcast(arrays, self.ndim, self.shape)


class Recompute(Plan):
    """Arrays computed anew by the caller, such as a sum over some batch dimensions.

    Attributes:
        for_ragged: Gives the result for a ragged entry. The caller sets it.
    """

    __slots__ = ("for_ragged",)

    for_ragged: Callable[[Any], Any]


class Collapse(Recompute):
    """A reduction over every dimension, those of nested containers included."""

    __slots__ = ("keep",)

    def __init__(self, ndim: int, keep: bool) -> None:
        super().__init__(ndim, (1,) * ndim if keep else (), ())
        self.keep = keep

    def _shape_for(self, shape: Shape) -> Shape:
        return (1,) * len(shape) if self.keep else ()

    def _names_for(self, names: Names) -> Names | None:
        return names if self.keep else None


def _complete(target: Shape, count: int, what: str) -> Shape:
    """Fill in the -1 of `target`, which must have `count` elements."""
    if numel(target) == count and (not target or min(target) >= 0):
        return target
    unknown = [dim for dim, size in enumerate(target) if size < 0]
    shape = target
    is_solvable = len(unknown) == 1 and target[unknown[0]] == -1 and numel(target) != 0
    if is_solvable:
        dim = unknown[0]
        shape = target[:dim] + (count // -numel(target),) + target[dim + 1 :]
    if numel(shape) != count or (unknown and not is_solvable):
        raise ShapeError(
            f"Cannot give {what} of {count} elements the shape {list(target)}. "
            f"The sizes must multiply to {count}. One of them may be -1, unless another is 0."
        )
    return shape


def reshape(shape: Shape, target: Shape, kind: type[Reshape] = Reshape) -> Reshape:
    """Plan a reshape. The result has no names."""
    return kind(len(shape), _complete(target, numel(shape), "a batch"), (None,) * len(target))


def flatten(shape: Shape, start: int, end: int) -> Reshape:
    """Plan to merge the dimensions from `start` to `end`, inclusive."""
    start, end = to_dim(start, shape or (1,)), to_dim(end, shape or (1,))
    if end < start:
        raise DimError(f"flatten needs start_dim <= end_dim, got {start} and {end}.")
    if not shape:
        return unsqueeze(shape, 0)
    merged = start if start == end else None
    return Reshape(
        len(shape),
        shape[:start] + (numel(shape[start : end + 1]),) + shape[end + 1 :],
        DIMS[:start] + (merged,) + DIMS[end + 1 : len(shape)],
    )


def unflatten(shape: Shape, dim: int, sizes: Any) -> Reshape:
    """Plan to split one dimension. The last part keeps its name."""
    dim = to_dim(dim, shape)
    parts = _complete(to_ints(sizes, "the sizes"), shape[dim], f"dimension {dim}")
    if not parts:
        raise ShapeError("unflatten needs at least one size. Use squeeze to drop a dimension.")
    return Reshape(
        len(shape),
        shape[:dim] + parts + shape[dim + 1 :],
        DIMS[:dim] + (None,) * (len(parts) - 1) + DIMS[dim : len(shape)],
    )


def squeeze(shape: Shape, dim: int | None) -> Reshape:
    """Plan to drop one dimension of size 1, or all of them."""
    dims = range(len(shape)) if dim is None else (to_dim(dim, shape),)
    kept = tuple([d for d, size in enumerate(shape) if d not in dims or size != 1])
    return Reshape(len(shape), tuple([shape[d] for d in kept]), kept)


def unsqueeze(shape: Shape, dim: int) -> Reshape:
    """Plan to insert a dimension of size 1."""
    dim = to_dim(dim, shape, 1)
    sources = DIMS[:dim] + (None,) + DIMS[dim : len(shape)]
    return Unsqueeze(len(shape), shape[:dim] + (1,) + shape[dim:], sources)


def at_least(shape: Shape, ndim: int) -> Reshape:
    """Plan to insert leading dimensions of size 1 until there are `ndim`."""
    lead = max(ndim - len(shape), 0)
    return Unsqueeze(len(shape), (1,) * lead + shape, (None,) * lead + DIMS[: len(shape)])


def permute(shape: Shape, dims: Shape) -> Permute:
    """Plan to reorder the first `len(dims)` dimensions."""
    order = tuple([to_dim(dim, shape) for dim in dims])
    if sorted(order) != list(range(len(order))):
        raise DimError(
            f"{list(dims)} is not an order of the dimensions of batch size {list(shape)}. "
            "Name each dimension once."
        )
    order += tuple(range(len(order), len(shape)))
    return Permute(len(shape), tuple([shape[dim] for dim in order]), order)


def transpose(shape: Shape, first: int, second: int) -> Permute:
    """Plan to swap two dimensions."""
    first, second = to_dim(first, shape), to_dim(second, shape)
    order = list(range(len(shape)))
    order[first], order[second] = second, first
    return permute(shape, tuple(order))


def move(shape: Shape, source: Any, destination: Any) -> Permute:
    """Plan to put some dimensions in new places."""
    old = [to_dim(dim, shape) for dim in to_ints(source, "source")]
    new = [to_dim(dim, shape) for dim in to_ints(destination, "destination")]
    if not len(set(old)) == len(set(new)) == len(old) == len(new):
        raise DimError(
            f"Cannot move dimensions {old} to {new}. Give one distinct destination for each."
        )
    order = [dim for dim in range(len(shape)) if dim not in old]
    for place, dim in sorted(zip(new, old)):
        order.insert(place, dim)
    return permute(shape, tuple(order))


def expand(shape: Shape, target: Shape) -> Broadcast:
    """Plan a broadcast, in which -1 keeps the size of a dimension."""
    lead = len(target) - len(shape)
    kept = [old if new == -1 else new for old, new in zip(shape, target[max(lead, 0) :])]
    result = target[:lead] + tuple(kept)
    if (
        lead < 0
        or any(size < 0 for size in result)
        or any(old != new and old != 1 for old, new in zip(shape, kept))
    ):
        raise ShapeError(
            f"Cannot expand batch size {list(shape)} to {list(target)}. "
            "Add dimensions at the front, and change only dimensions of size 1."
        )
    return Broadcast(len(shape), result, (None,) * lead + DIMS[: len(shape)])


def reduce(shape: Shape, dims: Shape, keep: bool) -> Recompute:
    """Plan a reduction over `dims`, which count from the front."""
    if len(set(dims)) != len(dims):
        raise DimError(f"The dimensions {list(dims)} repeat. Name each one once.")
    kept = tuple([dim for dim in range(len(shape)) if keep or dim not in dims])
    return Recompute(len(shape), tuple([1 if dim in dims else shape[dim] for dim in kept]), kept)


def split_sizes(length: int, sizes: Any) -> list[int]:
    """Return the size of each part, given one size for all or a size for each."""
    if isinstance(sizes, (list, tuple)):
        parts = list(to_ints(sizes, "split_size"))
        if sum(parts) != length or any(part < 0 for part in parts):
            raise ShapeError(
                f"Cannot split a dimension of size {length} into {parts}. "
                f"Give sizes that add up to {length}, none of them negative."
            )
        return parts
    size = to_int(sizes, "split_size")
    if size <= 0:
        raise ShapeError(f"split_size must be positive, got {size}.")
    return [min(size, length - start) for start in range(0, length, size)] or [0]
