"""Checks on a schema that comes from a file, which may be damaged or hostile.

Each check raises `ValueError` with a message that lacks its subject, such as "has the invalid shape
[-1]". The format's reader puts the file's name in front.
"""

from typing import Any

import numpy as np

from tensordict._entries.parts import head_of, offsets_of
from tensordict._entries.schema import Dense, Item, Level, Nested, Objects, Stack, Unbatched
from tensordict._entries.stored_parts import fits_dims
from tensordict._io.raw import Stored
from tensordict._plan.dims import common_sizes, compact, numel
from tensordict._typing import Array, Names, Shape

MAX_RANK = 64
_MAX_ELEMENTS = 2**57

SHORT_TABLE = 4096
"""The largest number of parts of a nested tensor whose shapes are read when a file is opened.

A nested tensor with more parts is saved with an index of offsets, and is read on demand.
"""


def valid_shape(value: Any, lowest: int = 0) -> Shape:
    """Check that a JSON value is a list of sizes of at least `lowest`, and return the shape."""
    if isinstance(value, list) and len(value) <= MAX_RANK:
        count = 1
        for size in value:
            if type(size) is not int or size < lowest:
                break
            count *= size if size > 0 else 1
        else:
            if count < _MAX_ELEMENTS:
                return tuple(value)
    raise ValueError(f"has the invalid shape {str(value)[:80]}")


def valid_names(names: Any, shape: Shape) -> Names | None:
    """Return dimension names from JSON, checking for a distinct name or None for each."""
    if names is None:
        return None
    if isinstance(names, list) and len(names) == len(shape):
        named = [name for name in names if name is not None]
        if all(isinstance(name, str) for name in named) and len(set(named)) == len(named):
            return compact(names)
    raise ValueError("has dimension names that do not fit its batch size")


def check_batch(shape: Shape, batch: Shape | None) -> None:
    """Raise unless a shape starts with a batch size, if that is known."""
    if batch is not None and shape[: len(batch)] != batch:
        raise ValueError(f"has shape {list(shape)}, which contradicts the batch size {list(batch)}")


def stack_shape(shapes: list[Shape], dim: Any, count: int) -> Shape:
    """Return the batch size of a lazy stack of `count` members, given some members' shapes."""
    first = shapes[0]
    if type(dim) is not int or not 0 <= dim <= len(first):
        raise ValueError("has members whose batch sizes do not stack")
    if any(len(shape) != len(first) or shape[:dim] != first[:dim] for shape in shapes):
        raise ValueError("has members whose batch sizes do not stack")
    shape = common_sizes(shapes)
    return (*shape[:dim], count, *shape[dim:])


def empty_stack_shape(value: Any, dim: Any) -> Shape:
    """Return the batch size of a lazy stack that has no members."""
    shape = valid_shape(value)
    if type(dim) is not int or dim < 0 or shape[dim : dim + 1] != (0,):
        raise ValueError("describes a lazy stack without members")
    return shape


def check_sizes(sizes: Array) -> None:
    """Raise unless each row of a table is a shape."""
    if (sizes < 0).any() or np.prod(sizes.clip(1), 1, float).sum() > _MAX_ELEMENTS:
        raise ValueError("holds invalid shapes")


def nested_item(
    buffer: int,
    shape: Shape,
    dims: Shape,
    sizes: Array,
    offsets: Array | None,
    native: Any,
    file: str,
) -> Nested:
    """Describe a nested tensor, given the tables that are stored in `file`.

    With `offsets`, only the ends of the tables are read now, and each row is checked when it is
    used. If there are none, or they do not fit, the whole of `sizes` is read and checked.
    """
    is_alike = sizes.shape == (numel(shape), len(dims))
    if not is_alike or not shape or -1 not in dims:
        raise ValueError("does not match its metadata")
    head, native = head_of(dims), native if native in ("strided", "jagged") else None
    if offsets is not None and len(sizes) and offsets.shape == (len(sizes) + 1,):
        last = numel(tuple(sizes[-1, :head].tolist()))
        if offsets[0] == 0 and 0 <= last == int(offsets[-1]) - int(offsets[-2]) <= offsets[-1]:
            return Nested(buffer, shape, dims, sizes, offsets, native, unchecked=file)
    sizes = np.array(sizes)
    check_sizes(sizes)
    if not fits_dims(sizes, dims):
        raise ValueError("does not match its metadata")
    return Nested(buffer, shape, dims, sizes, offsets_of(sizes, head), native)


def level_item(
    shape: Any, names: Any, entries: dict[str, Item], buffers: list[Stored], record: Any = None
) -> Level:
    """Describe a container. Entries that hold one value for all rows get its batch size."""
    batch = valid_shape(shape)
    for key, item in entries.items():
        if isinstance(item, Unbatched):
            item.shape = batch
        elif isinstance(item, Objects) and item.store.items is None:
            item.shape, item.store.size = batch, numel(batch)
        else:
            own = buffers[item.buffer].shape if isinstance(item, Dense) else item.shape  # type: ignore[union-attr]
            try:
                check_batch(own, batch)
            except ValueError as error:
                raise ValueError(f"{key!r} {error}") from None
    return Level(batch, valid_names(names, batch), entries, record if type(record) is str else None)


def stack_item(members: list[Any], dim: Any, name: Any, shape_if_empty: Any) -> Stack:
    """Describe a lazy stack."""
    if not isinstance(name, str | None) or not all(isinstance(m, Level | Stack) for m in members):
        raise ValueError("does not describe a lazy stack")
    if not members:
        return Stack(empty_stack_shape(shape_if_empty, dim), dim, name, [])
    shape = stack_shape([member.shape for member in members], dim, len(members))
    return Stack(shape, dim, name, members)
