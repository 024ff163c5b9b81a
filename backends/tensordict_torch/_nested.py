"""Conversions to and from torch's own nested tensors."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensordict_torch._arrays import is_transformed
from tensordict_torch._private import nested_sizes, nested_view, ragged_dim, version_of

Shape = tuple[int, ...]

# torch combines jagged tensors only if they share one offsets tensor, not merely equal ones.
_OFFSETS: dict[tuple[bytes, torch.device], Tensor] = {}
_MOST_OFFSETS = 64


def _offsets(lengths: Any, device: torch.device, given: Tensor | None = None) -> Tensor:
    key = (lengths.tobytes(), device)
    known = _OFFSETS.pop(key, None)
    if given is None:
        given = known
    if given is None:
        given = torch.from_numpy(np.concatenate([[0], np.cumsum(lengths)])).to(device)
    _OFFSETS[key] = given
    if len(_OFFSETS) > _MOST_OFFSETS:
        del _OFFSETS[next(iter(_OFFSETS))]
    return given


def from_nested(nested: Any) -> tuple[Tensor, Any, Shape, str]:
    """Take a nested tensor apart. See `Backend.from_nested`."""
    if nested.layout != torch.jagged:
        sizes = nested_sizes(nested).numpy().copy()
        differs = (sizes != sizes[0]).any(0)
        differs[0] |= not differs.any()
        dims = tuple(np.where(differs, -1, sizes[0]).tolist())
        head = len(dims) - dims[::-1].index(-1)
        rows = int(sizes[:, :head].prod(1).sum())
        values = nested.contiguous().values()[: int(sizes.prod(1).sum())]
        return values.view(rows, *dims[head:]), sizes, dims, "strided"
    # Not from `nested.shape`: some programs assign the ragged dimension, which leaves that stale.
    axis, offsets, has_gaps = ragged_dim(nested) - 1, nested.offsets(), nested.lengths() is not None
    dims = tuple([-1 if dim == axis else size for dim, size in enumerate(nested.values().shape)])
    lengths = (nested.lengths() if has_gaps else offsets.diff()).cpu().numpy().astype(np.int64)
    sizes = np.tile(np.array(dims, np.int64), (len(lengths), 1))
    sizes[:, axis] = lengths
    if axis or has_gaps or int(offsets[0]):
        values = torch.cat([part.flatten(0, axis) for part in nested.unbind()])
    else:
        _offsets(lengths, offsets.device, offsets)
        values = nested.values()
        values = values if len(values) == lengths.sum() else values[: int(lengths.sum())]
    return values, sizes, dims, "jagged"


def watch_nested(nested: Any, values: Tensor) -> Callable[[bool], str | None] | None:
    """See `Backend.watch_nested`."""
    if nested.layout != torch.jagged or is_transformed() or nested.is_inference():
        return None
    is_shared = values.untyped_storage().data_ptr() == nested.values().untyped_storage().data_ptr()
    # If the first dimension is ragged, `to_nested` returns a view, so no write can be lost.
    if not is_shared and (ragged_dim(nested) == 1 or values.is_inference()):
        return None

    def state(tensor: Tensor) -> tuple[Any, ...]:
        return None if is_shared else version_of(tensor), tensor.requires_grad

    dim, nested_state, own_state = ragged_dim(nested), state(nested), state(values)

    def written(may_read: bool) -> str | None:
        if state(values) != own_state:
            return "values"
        if state(nested) != nested_state or ragged_dim(nested) != dim:
            return "nested"
        # A write through `.data` or NumPy leaves the version as it was.
        if may_read and not is_shared and not from_nested(nested)[0].equal(values):
            return "values"
        return None

    return written


def to_nested(values: Tensor, sizes: Any, dims: Shape, layout: str) -> Tensor | None:
    """Put a nested tensor together. See `Backend.to_nested`."""
    if layout == "jagged":
        if dims.count(-1) > 1:
            return None
        axis = dims.index(-1)
        lengths = np.ascontiguousarray(sizes[:, axis])
        if axis:  # torch keeps the parts side by side along the ragged dimension.
            parts = torch.split(values, sizes[:, : axis + 1].prod(1).tolist())
            shaped = [part.reshape(size) for part, size in zip(parts, sizes.tolist())]
            values = (
                torch.cat(shaped, axis) if shaped else values.new_empty([max(n, 0) for n in dims])
            )
        return torch.nested.nested_tensor_from_jagged(
            values,
            _offsets(lengths, values.device),
            jagged_dim=axis + 1,
            min_seqlen=int(lengths.min()) if len(lengths) else 0,
            max_seqlen=int(lengths.max(initial=0)),
        )
    if not len(sizes):
        return None
    strides = np.ones_like(sizes)
    strides[:, :-1] = np.cumprod(sizes[:, :0:-1], 1)[:, ::-1]
    starts = np.cumsum(sizes.prod(1)) - sizes.prod(1)
    tables = [torch.from_numpy(np.array(table)) for table in (sizes, strides, starts)]
    if values.storage_offset():  # torch counts the starts from the beginning of the storage.
        values = values.clone()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The PyTorch API of nested tensors")
        return nested_view(values.reshape(-1), *tables)
