"""Concatenating nested tensors within each row, such as each prompt with its answer."""

from typing import Any

import numpy as np

from tensordict._entries.parts import Parts
from tensordict._entries.ragged import Ragged
from tensordict._entries.traced_parts import TracedParts
from tensordict._errors import ShapeError
from tensordict._plan.dims import common_sizes
from tensordict._plan.spans import spans
from tensordict.backend._casts import promoted
from tensordict.backend._operands import on_one_device
from tensordict.backend._registry import backend_of


def cat_inside(entries: list[Ragged], axis: int) -> Any:
    """Concatenate the parts that are in the same row, along dimension `axis` of the parts."""
    first = entries[0]
    for place, entry in enumerate(entries):
        if (entry._shape, len(entry._full_shape())) != (first._shape, len(first._full_shape())):
            raise ShapeError(
                f"Tensor 0 has shape {list(first._full_shape())} and tensor {place} has "
                f"{list(entry._full_shape())}. To be joined within their rows, they must have the "
                "same number of rows and of dimensions."
            )
    members = [entry._parts() for entry in entries]
    _, buffers = on_one_device([member.values for member in members], "nested.cat")
    members = [member.with_values(own) for member, own in zip(members, promoted(buffers))]
    if any(member.is_traced for member in members):
        return first._like(_joined_traced([TracedParts.of(member) for member in members], axis))
    _check_other_sizes(first, members, axis)
    return first._like(_joined(members, axis))


def _check_other_sizes(first: Ragged, members: list[Parts], axis: int) -> None:
    for place, member in enumerate(members[1:], 1):
        differs = np.delete(member.sizes != members[0].sizes, axis, 1)
        if differs.any():
            row = int(differs.any(1).argmax())
            raise ShapeError(
                f"Row {first._row_name(row)} has shape {members[0].sizes[row].tolist()} in tensor "
                f"0 and {member.sizes[row].tolist()} in tensor {place}. They may differ only along "
                "dim. Choose another dim, or make the other sizes match."
            )


def _joined(members: list[Parts], axis: int) -> Parts:
    own = [member.dims[axis] for member in members]
    dims = list(common_sizes([member.dims for member in members]))
    dims[axis] = -1 if -1 in own else sum(own)
    members = [
        member.with_dims((*dims[:axis], size, *dims[axis + 1 :]))
        if dims[axis] >= 0
        else member.with_dims(tuple(dims))
        for member, size in zip(members, own)
    ]
    first, buffers = members[0], [member.values for member in members]
    backend = backend_of(first.values)
    if axis >= first.head:
        return first.with_values(backend.concat([buffers], axis - first.head + 1)[0])
    # Each position of the dimensions before the axis has one run of rows in every member.
    lines, counts, starts, before = first.sizes[:, :axis].prod(1), [], [], 0
    for member in members:
        counts.append(np.repeat(member.sizes[:, axis : first.head].prod(1), lines))
        starts.append(np.cumsum(counts[-1]) - counts[-1] + before)
        before += member.values.shape[0]
    rows = spans(np.stack(starts, 1).ravel(), np.stack(counts, 1).ravel())
    sizes = first.sizes.copy()
    sizes[:, axis] = sum(member.sizes[:, axis] for member in members)
    return Parts(backend.take_rows(backend.pack(buffers, 1), rows), sizes, tuple(dims))


def _joined_traced(members: list[TracedParts], axis: int) -> TracedParts:
    first = members[0]
    if len({member.dims[:axis] + member.dims[axis + 1 :] for member in members}) > 1:
        shapes = [list(member.dims) for member in members]
        raise ShapeError(
            f"Cannot join nested tensors whose parts have the shapes {shapes}. They may differ "
            "only along dim. Choose another dim, or make the other sizes match."
        )
    if not axis:
        return TracedParts.end_to_end(members)
    buffers = [first.rows_from(member) for member in members]
    return first.with_values(backend_of(first.values).concat([buffers], axis)[0])
