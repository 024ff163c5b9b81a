"""Torch's primitives for fused containers, whose entries are views of columns of one buffer."""

import math

import torch
from torch.compiler import is_dynamo_compiling

from tensordict.backend import Groups
from tensordict_torch._arrays import Tensor, TorchArrays
from tensordict_torch._foreach import ORDINARY_CLASSES
from tensordict_torch._private import (
    allow_recorded_writes,
    any_requires_grad,
    are_transforms_active,
    current_transform,
    is_intercepted,
    is_transform_wrapper,
    without_interception,
)


def _joined(arrays: list[Tensor], groups: Groups, ndim: int) -> Tensor:
    parts, start = [], 0
    for shape, count in groups:
        run = arrays[start : start + count]
        start += count
        if len(shape) == 1:
            parts += run
        elif count == 1:
            parts.append(run[0].flatten(ndim) if shape else run[0].unsqueeze(ndim))
        else:  # One call for them all costs less than reshaping each.
            parts.append(torch.stack(run, ndim).flatten(ndim))
    is_new = len(parts) == 1 < len(arrays)
    return parts[0] if is_new else torch.cat(parts, ndim)


def _split(buffer: Tensor, groups: Groups) -> list[Tensor]:
    """Return a view of the buffer for each entry, with as few torch calls as possible.

    One split gives a piece for each vector entry, and one piece for each group of any other shape.
    The second kind of piece is then reshaped and unbound.
    """
    sizes = []
    for shape, count in groups:
        sizes += [shape[0]] * count if len(shape) == 1 else [math.prod(shape) * count]
    dim, start = buffer.ndim - 1, 0
    pieces = buffer.split_with_sizes(sizes, dim)
    views: list[Tensor] = []
    for shape, count in groups:
        if len(shape) == 1:
            views += pieces[start : start + count]
            start += count
            continue
        piece, start = pieces[start], start + 1
        if not shape:
            views += piece.unbind(dim)
        elif count == 1:
            views.append(torch.unflatten(piece, dim, shape))
        else:
            views += torch.unflatten(piece, dim, (count, *shape)).unbind(dim)
    return views


def _lasting_views(buffer: Tensor, groups: Groups) -> list[Tensor]:
    """Like `_split`, but return writable views that the container can cache.

    They are made outside any active mode or transform, so that they stay valid after it ends.
    """
    if are_transforms_active() and not is_transform_wrapper(buffer):
        with current_transform().lower():
            return _lasting_views(buffer, groups)
    if type(buffer) is Tensor and is_intercepted():  # An export would give fake views.
        with without_interception():
            return _lasting_views(buffer, groups)
    if buffer.requires_grad and not torch.is_grad_enabled():
        with torch.inference_mode(False), torch.enable_grad():
            return _lasting_views(buffer, groups)
    views = _split(buffer, groups)
    if buffer.requires_grad:
        # After a write, autograd can rebuild a view's history only if it was a call's first result.
        views = [view.view_as(view) for view in views]
    can_be_recorded = buffer.dtype.is_floating_point or buffer.dtype.is_complex
    if can_be_recorded and not is_transform_wrapper(buffer) and not buffer.is_inference():
        allow_recorded_writes(views)
    return views


def _traced_views(buffer: Tensor, groups: Groups) -> list[Tensor]:
    """Like `_lasting_views`, for the compiler. It can write only into views made one at a time."""
    if are_transforms_active():
        with current_transform().lower():
            return _traced_views(buffer, groups)
    views, start, lead = [], 0, buffer.shape[:-1]
    with torch.set_grad_enabled(torch.is_grad_enabled() or buffer.requires_grad):
        for shape, count in groups:
            width = math.prod(shape)
            for _ in range(count):
                views.append(buffer.narrow(-1, start, width).view((*lead, *shape)))
                start += width
    return views


def _any_traced_requires_grad(tensors: list[Tensor]) -> bool:
    return True in [x.requires_grad for x in tensors]


class TorchColumns(TorchArrays):
    """The part of the torch backend that fused containers need."""

    def can_be_column(self, array: Tensor) -> bool:
        is_dense = array.layout == torch.strided and not array.is_quantized
        return type(array) in ORDINARY_CLASSES and is_dense

    def join_columns(
        self, columns: list[list[Tensor]], groups: list[Groups], ndim: int
    ) -> list[Tensor]:
        return [_joined(arrays, runs, ndim) for arrays, runs in zip(columns, groups)]

    def split_columns(self, buffers: list[Tensor], groups: list[Groups]) -> list[list[Tensor]]:
        split = _traced_views if is_dynamo_compiling() else _lasting_views
        return list(map(split, buffers, groups))

    def place_for_compiler(self, buffers: list[Tensor]) -> str:
        # If compiled code writes into one of several inputs that share a storage, it keeps their
        # offsets from the first call. Another slice must recompile, or the wrong rows are written.
        if is_dynamo_compiling():
            return "unknown"
        offsets = list(map(Tensor.storage_offset, buffers))
        return str(offsets) if any(offsets) else ""

    def stand_for_columns(self, buffers: list[Tensor], columns: list[list[Tensor]]) -> bool:
        # After `view.requires_grad_()`, operations on the buffer would give that view no gradient.
        if torch.is_grad_enabled():
            any_require = _any_traced_requires_grad if is_dynamo_compiling() else any_requires_grad
            for buffer, views in zip(buffers, columns):
                if any_require(views) and not buffer.requires_grad:
                    return False
        return True
