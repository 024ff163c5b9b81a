"""Reading and checking users' shapes, dimensions and dimension names."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from tensordict._errors import DimError, NoDimsError, ShapeError
from tensordict._typing import Names, Shape


def numel(shape: Shape) -> int:
    """Return the number of elements of a shape."""
    count = 1
    for size in shape:
        count *= size
    return count


def to_int(value: Any, what: str) -> int:
    """Return `value` as a Python integer."""
    if type(value) is int:
        return value
    if not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an integer, got {value!r}.")
    return operator.index(value)


def _to_size(value: Any, what: str) -> int:
    """Like `to_int`, but a compiler's symbolic size stays one, since converting it would fix it."""
    is_symbolic = hasattr(value, "__sym_max__") and hasattr(value, "__index__")
    return value if is_symbolic else to_int(value, f"Each item of {what}")


def to_ints(values: Any, what: str) -> Shape:
    """Return an integer, or a sequence of integers, as a plain tuple."""
    if not isinstance(values, (list, tuple, range)):
        is_vector = type(values) is not int and getattr(values, "ndim", 0) > 0
        values = [values[i] for i in range(values.shape[0])] if is_vector else (values,)
    return tuple([v if type(v) is int else _to_size(v, what) for v in values])


def spread(args: tuple[Any, ...], keyword: Any, what: str) -> Shape:
    """Read integers given one by one, as one sequence, or as a keyword."""
    if keyword is None:
        return to_ints(args[0] if len(args) == 1 else args, what)
    if args:
        raise TypeError(f"Give {what} by position or by keyword, not both.")
    return to_ints(keyword, what)


def to_shape(value: Any) -> Shape:
    """Return a user's batch size as a plain tuple."""
    if value is None:
        return ()
    shape = tuple(value) if isinstance(value, (list, tuple)) else to_ints(value, "batch_size")
    for size in shape:
        if type(size) is not int or size < 0:
            break
    else:
        return shape
    shape = to_ints(value, "batch_size")
    for size in shape:
        if size < 0:
            raise ShapeError(f"batch_size cannot have negative sizes, got {list(shape)}.")
    return shape


def ragged_shape(value: Any) -> Shape | None:
    """Return a user's batch size whose only negative size is a -1 in second place, or else None."""
    shape = to_ints(() if value is None else value, "batch_size")
    return shape if shape[1:2] == (-1,) and min(shape[:1] + shape[2:]) >= 0 else None


def to_dim(dim: Any, shape: Shape, extra: int = 0) -> int:
    """Return `dim` counted from the front. `extra` is 1 where a dimension is inserted."""
    count = len(shape) + extra
    position = to_int(dim, "dim")
    if not -count <= position < count:
        fix = f"Use one from {-count} to {count - 1}." if count else "Set batch_size first."
        kind = DimError if count else NoDimsError
        raise kind(f"dim {position} is out of range for batch size {list(shape)}. {fix}")
    return position + count if position < 0 else position


def broadcast_shapes(first: Shape, second: Shape) -> Shape | None:
    """Return the shape that both broadcast to, or None if there is none."""
    if len(first) < len(second):
        first, second = second, first
    lead = len(first) - len(second)
    shape = list(first[:lead])
    for a, b in zip(first[lead:], second):
        if a != b and a != 1 and b != 1:
            return None
        shape.append(b if a == 1 else a)
    return tuple(shape)


def common_prefix(shapes: Sequence[Shape]) -> Shape:
    """Return the longest shape that all of `shapes` start with."""
    prefix = shapes[0] if shapes else ()
    for shape in shapes:
        while shape[: len(prefix)] != prefix:
            prefix = prefix[:-1]
    return prefix


def common_sizes(shapes: Iterable[Shape]) -> Shape:
    """Return the sizes of shapes of one rank, with -1 where they differ."""
    return tuple([sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes)])


def even_prefix(shape: Shape) -> Shape:
    """Return the sizes before the first -1."""
    return shape[: shape.index(-1)] if -1 in shape else shape


def compact(names: Iterable[str | None]) -> Names | None:
    """Return names as they are stored: None when no dimension has one."""
    stored = tuple(names)
    for name in stored:
        if name is not None:
            return stored
    return None


def to_names(names: Iterable[str | None] | None, shape: Shape) -> Names | None:
    """Check a user's dimension names against a batch size."""
    if names is None:
        return None
    given = (names,) if isinstance(names, str) else tuple(names)
    if len(given) != len(shape):
        raise ShapeError(
            f"Got the names {list(given)} for batch size {list(shape)}. "
            "Give one name per batch dimension, and None for an unnamed one."
        )
    named = [name for name in given if name is not None]
    if not all(isinstance(name, str) for name in named):
        raise TypeError(f"Dimension names must be strings or None, got {list(given)}.")
    if len(set(named)) != len(named):
        raise ShapeError(f"The dimension names {list(given)} repeat. Make them unique.")
    return given if named else None


def resized(names: Names | None, ndim: int) -> Names:
    """Return `ndim` names, cut or filled with None at the end."""
    return ((names or ()) + (None,) * ndim)[:ndim]
