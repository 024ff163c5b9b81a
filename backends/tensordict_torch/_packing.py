"""Torch's primitives for tensors of many different shapes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tensordict.backend import get_backend
from tensordict_torch import _nested
from tensordict_torch._arrays import SIGNED, Tensor, TorchArrays, is_transformed
from tensordict_torch._private import assert_async, is_forward_ad_active
from tensordict_torch._transfers import uploaded

Shape = tuple[int, ...]

_MOST_TERMS = 1 << 12
"""Longer sums use 64 bits. In 32 bits, `index_add` has an error of 1% after a million terms."""
# The dtypes for which NumPy's results equal torch's.
_NUMPY_DTYPES = (torch.float32, torch.float64, torch.int64, torch.int32, torch.uint64, torch.bool)


def _is_narrow(array: Tensor) -> bool:
    """Tell whether the rows are so small that torch's kernels move them one element at a time."""
    return math.prod(array.shape[1:]) < 16


class TorchPacking(TorchArrays):
    """The part of the torch backend that packs, cuts and pads."""

    def cut(
        self, array: Tensor, keys: list[tuple[Any, ...]], heads: list[Shape] | None = None
    ) -> list[Tensor]:
        pieces = [array[key] for key in keys]
        return (
            pieces
            if heads is None
            else [torch.unflatten(x, 0, head) for x, head in zip(pieces, heads)]
        )

    def pad_rows(self, rows: Tensor, valid: Any, value: Any) -> Tensor:
        padded = rows.new_full((valid.size, *rows.shape[1:]), value)
        places = uploaded(torch.from_numpy(np.flatnonzero(valid)), rows.device)
        signed = SIGNED.get(rows.dtype)
        if signed is None:
            padded = padded.index_copy_(0, places, rows)
        else:
            padded.view(signed).index_copy_(0, places, rows.view(signed))
        return padded.view(*valid.shape, *rows.shape[1:])

    def pad_stack(
        self,
        arrays: list[Tensor],
        dim: int,
        lengths: list[int],
        length: int,
        value: Any,
        left: bool,
    ) -> Tensor:
        if not torch.compiler.is_compiling():
            padded: Tensor = super().pad_stack(arrays, dim, lengths, length, value, left)
            return padded.contiguous()
        # Sample by sample, which keeps the lengths symbolic.
        # A tensor for the gap would make the compiler ask whether that is 0 or 1 long.
        rows, steps = [], torch.arange(length, device=arrays[0].device)
        for x, own in zip(arrays, lengths):
            filler = x.new_full((*x.shape[:dim], 1, *x.shape[dim + 1 :]), value)
            places = (steps - (length - own) + 1).clamp(min=0) if left else steps.clamp(max=own)
            rows.append(
                torch.cat([filler, x] if left else [x, filler], dim).index_select(dim, places)
            )
        return torch.stack(rows)

    def length_mask(
        self, like: Tensor, lengths: list[int], dim: int, shape: Shape, left: bool
    ) -> Tensor:
        if not torch.compiler.is_compiling():
            return super().length_mask(like, lengths, dim, shape, left)  # type: ignore[no-any-return]
        steps = torch.arange(shape[dim], device=like.device)
        valid = torch.stack([steps >= shape[dim] - n if left else steps < n for n in lengths])
        spread = [size if d in (0, dim) else 1 for d, size in enumerate(shape)]
        return valid.view(spread).expand(shape).contiguous()

    def reduce_rows(self, name: str, array: Tensor, counts: Any) -> Tensor:
        rows = uploaded(torch.from_numpy(np.repeat(np.arange(len(counts)), counts)), array.device)
        shape = (len(counts), *array.shape[1:])
        if name == "max":
            places = rows.view(-1, *[1] * (array.ndim - 1)).expand(array.shape)
            # An initial value equal to the maximum would receive a share of the gradient.
            start = array.new_full(shape, torch.nan if array.is_floating_point() else 0)
            return start.scatter_reduce(0, places, array, "amax", include_self=False)
        # As in torch's own sum, narrow dtypes add up in wider ones.
        dtype = array[:0].sum(0).dtype
        wide = dtype
        if dtype.is_floating_point or dtype.is_complex:
            is_long = counts.max(initial=0) > _MOST_TERMS and not array.is_mps
            wide = torch.promote_types(dtype, torch.float64 if is_long else torch.float32)
        return array.new_zeros(shape, dtype=wide).index_add_(0, rows, array.to(wide)).to(dtype)

    def _suits_numpy(self, array: Tensor) -> bool:
        """Tell whether NumPy's kernels can replace torch's, which are slow on small rows."""
        if is_transformed() or is_forward_ad_active():
            return False
        return array.dtype in _NUMPY_DTYPES and self.is_plain_memory(array)

    def repeat_rows(self, array: Tensor, counts: Any) -> Tensor:
        if _is_narrow(array) and self._suits_numpy(array):
            return torch.from_numpy(np.repeat(array.numpy(), counts, 0))
        return super().repeat_rows(array, counts)  # type: ignore[no-any-return]

    def along_rows(self, array: Tensor, name: str, counts: Any) -> Tensor:
        if torch.compiler.is_compiling():  # It cannot branch on the counts.
            ends = torch.as_tensor(counts, device=array.device).cumsum(0)
            return self.along_offsets(array, name, torch.cat([ends.new_zeros(1), ends]))  # type: ignore[no-any-return]
        gives_positions = name.startswith("arg")
        array = array.detach() if gives_positions else array
        lacks_kernel = array.dtype == torch.uint64
        if (gives_positions or lacks_kernel or _is_narrow(array)) and self._suits_numpy(array):
            return torch.from_numpy(get_backend("numpy").along_rows(array.numpy(), name, counts))
        return super().along_rows(array, name, counts)  # type: ignore[no-any-return]

    def guarded(self, integers: Tensor, holds: Tensor, message: str) -> Tensor:
        if not torch.compiler.is_compiling():
            return super().guarded(integers, holds, message)  # type: ignore[no-any-return]
        assert_async(holds, message)
        return integers

    def from_nested(self, value: Any) -> tuple[Tensor, Any, Shape, str]:
        return _nested.from_nested(value)

    def watch_nested(self, value: Any, values: Tensor) -> Callable[[bool], str | None] | None:
        return _nested.watch_nested(value, values)

    def to_nested(self, values: Tensor, sizes: Any, dims: Shape, layout: str) -> Any:
        return _nested.to_nested(values, sizes, dims, layout)
