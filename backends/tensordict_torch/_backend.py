"""Torch's primitives."""

from collections.abc import Callable
from multiprocessing.context import get_spawning_popen
from operator import getitem, itemgetter
from typing import Any

import torch
from torch import index_select, unflatten
from torch.compiler import is_compiling

from tensordict.backend import BackendError, Index, any_overlap
from tensordict_torch._arrays import SIGNED, Tensor, is_transformed
from tensordict_torch._functions import FUNCTIONS, REDUCTIONS
from tensordict_torch._mapped import MemoryMappedTensor
from tensordict_torch._overlap import Span, shares_with, span_of
from tensordict_torch._packing import TorchPacking
from tensordict_torch._transfers import uploaded

Shape = tuple[int, ...]
ALL = slice(None)

_COMMON = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_COMMON |= {torch.bfloat16, torch.float16, torch.float32, torch.float64}
_FOREACH = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}
_CLONES_LISTS = hasattr(torch, "_foreach_clone")  # torch 2.11 does not.


def _as_signed(function: Callable[..., Tensor], x: Tensor, *args: Any) -> Tensor:
    """Call a function that only moves elements, also on the dtypes that it lacks."""
    signed = SIGNED.get(x.dtype)
    return function(x, *args) if signed is None else function(x.view(signed), *args).view(x.dtype)


def _forwards(index: Index) -> tuple[tuple[Any, ...], list[int]]:
    """Return the basic index with positive steps, and the dimensions to flip after it."""
    basic, flipped, dim = [], [], 0
    for item in index.basic:
        if isinstance(item, slice) and item.step is not None and item.step < 0:
            step, lowest = -item.step, 0 if item.stop is None else item.stop + 1
            item = slice(lowest + (item.start - lowest) % step, item.start + 1, step)
            flipped.append(dim)
        basic.append(item)
        dim += 1 if isinstance(item, slice) or item is None else 0
    return tuple(basic), flipped


def _sliced(arrays: list[Tensor], basic: tuple[Any, ...]) -> list[Tensor]:
    """Apply a basic index whose steps are positive."""
    if not is_compiling():
        return [x[basic] for x in arrays]
    # A tuple that holds a slice would fix the compiler's symbolic sizes.
    dim = 0
    for item in basic:
        if isinstance(item, slice):
            if item.step is not None:
                bounds = (item.start, item.stop, item.step)
                arrays = [torch.ops.aten.slice(x, dim, *bounds) for x in arrays]
            dim += 1
        elif item is None:
            arrays = [x.unsqueeze(dim) for x in arrays]
            dim += 1
        else:
            arrays = [x.select(dim, item) for x in arrays]
    return arrays


def _vector_of(index: Index) -> Tensor | None:
    """Return the positions of an index that is one checked vector, which has faster kernels."""
    if len(index.arrays) != 1 or len(index.basic) or index.order is not None:
        return None
    (rows,) = index.arrays
    return None if isinstance(rows, Tensor) or rows.ndim != 1 else torch.from_numpy(rows)


def _positions_for(arrays: list[Tensor], positions: tuple[Any, ...]) -> list[tuple[Tensor, ...]]:
    """Return the arrays of an index for each tensor, uploaded once for each device."""
    given = tuple(
        [rows.long() if isinstance(rows, Tensor) else torch.from_numpy(rows) for rows in positions]
    )
    if not given or False not in [x.is_cpu for x in arrays]:
        return [given] * len(arrays)
    devices = [x.device for x in arrays]
    copies = {
        device: tuple([uploaded(rows, device) for rows in given])
        for device in dict.fromkeys(devices)
    }
    return [copies[device] for device in devices]


def _are_ordinary(arrays: list[Tensor], values: list[Tensor]) -> bool:
    """Tell, in one pass, that no write of CPU tensors can fail or can change another's value."""
    spans: list[Span] = []
    try:
        for x, value in zip(arrays, values):
            if x.requires_grad or value.requires_grad or x.is_inference():
                return False
            if not (x.dtype in _COMMON and x.is_cpu and value.is_cpu):
                return False
            if not (x.is_contiguous() and value.is_contiguous()):
                return False
            written, read = x.data_ptr(), value.data_ptr()
            spans += (written, written + x.nbytes), (read, read + value.nbytes)
    except RuntimeError:  # A sparse tensor has no storage.
        return False
    return not any_overlap(spans)


def _is_plain(arrays: list[Tensor]) -> bool:
    """Tell whether a `_foreach` call is safe: it defeats transforms, and spreads gradients."""
    return not is_transformed() and True not in [x.requires_grad for x in arrays]


def _fusable(name: str, arrays: list[Tensor], operand: Any) -> bool:
    """Tell whether one `_foreach` call gives what a loop of the operator `name` would."""
    if name not in _FOREACH or not isinstance(arrays, list) or isinstance(operand, (bool, complex)):
        return False
    if not arrays or arrays[0].is_cpu:  # There it is the same loop, and the checks cost more.
        return False
    tensors = arrays + operand if isinstance(operand, list) else arrays
    return _is_plain(tensors) and False not in [x.is_floating_point() for x in tensors]


class TorchBackend(TorchPacking):
    """The backend of torch tensors."""

    def reshape(self, arrays: list[Tensor], ndim: int, shape: Shape) -> list[Tensor]:
        return [x.reshape((*shape, *x.shape[ndim:])) for x in arrays]

    def reshaper(self, ndim: int, shape: Shape) -> Callable[[Tensor], Tensor] | None:
        if not shape or is_compiling():
            return None
        if ndim == 1:
            return lambda x: unflatten(x, 0, shape)
        if ndim and len(shape) == 1:
            return lambda x: x.flatten(0, ndim - 1)
        return lambda x: x.reshape(*shape, *x.shape[ndim:])

    def view(self, arrays: list[Tensor], ndim: int, shape: Shape) -> list[Tensor]:
        return [x.view((*shape, *x.shape[ndim:])) for x in arrays]

    def permute(self, arrays: list[Tensor], order: Shape) -> list[Tensor]:
        return [x.permute((*order, *range(len(order), x.ndim))) for x in arrays]

    def broadcast(self, arrays: list[Tensor], ndim: int, shape: Shape) -> list[Tensor]:
        return [x.expand((*shape, *x.shape[ndim:])) for x in arrays]

    def index(self, arrays: list[Tensor], index: Index) -> list[Tensor]:
        if index.backwards:
            basic, flipped = _forwards(index)
            arrays = [_as_signed(torch.flip, x, flipped) for x in _sliced(arrays, basic)]
        elif len(index.basic):  # The truth of a slice would fix a compiler's symbolic sizes.
            arrays = _sliced(arrays, index.basic)
        if index.order is not None:
            arrays = self.permute(arrays, index.order)
        return self.take(arrays, index.at, index.arrays) if index.arrays else arrays

    def indexer(self, index: Index, like: Tensor) -> Callable[[Tensor], Tensor] | None:
        if index.backwards or index.order is not None or is_compiling():
            return None
        if not index.arrays:
            basic = index.basic
            return itemgetter(basic[0] if len(basic) == 1 else basic) if basic else None
        at, rows = index.at, _vector_of(index) if like.is_cpu else None
        return None if rows is None else lambda x: index_select(x, at, rows)

    def take(self, arrays: list[Tensor], at: int, positions: tuple[Any, ...]) -> list[Tensor]:
        if all(rows.ndim == 0 for rows in positions):
            # torch would read the values of 0-d indices, which a transform cannot give.
            vectors = tuple([rows[None] for rows in positions])
            return [x.squeeze(at) for x in self.take(arrays, at, vectors)]
        pairs = zip(arrays, _positions_for(arrays, positions))
        # index_select is faster, but takes one vector without negative positions.
        if len(positions) == 1 == positions[0].ndim and not isinstance(positions[0], Tensor):
            return [_as_signed(index_select, x, at, rows[0]) for x, rows in pairs]
        return [_as_signed(getitem, x, (ALL,) * at + rows) for x, rows in pairs]

    def unbind(self, arrays: list[Tensor], dim: int) -> list[Any]:
        return [x.unbind(dim) for x in arrays]

    def shares_memory(self, index: Index) -> bool:
        return not index.backwards

    def check_writable(self, arrays: list[Tensor]) -> None:
        if is_compiling():
            return  # The compiler makes these checks before anything runs.
        strided = torch.strided
        for x in arrays:
            if (
                x.requires_grad
                or x.layout is not strided
                or not x.is_contiguous()
                or x.is_inference()
            ):
                _check_unusual(x)

    def check_write(self, arrays: list[Tensor], values: list[Any]) -> None:
        self.check_writable(arrays)
        _check_views(arrays, values)

    def identity(self, array: Tensor) -> Any:
        if array.is_meta or not array.numel():
            return id(array)
        return array.data_ptr(), array.shape, array.stride(), array.dtype

    def may_overlap(self, arrays: list[Tensor]) -> bool:
        return any_overlap([span_of(x) for x in arrays])

    def _independent(self, arrays: list[Tensor], values: list[Any]) -> list[Any]:
        """Return `values` on their targets' devices, and copied if a write could change them."""
        is_written = None if is_transformed() else shares_with(arrays)
        safe = []
        for x, value in zip(arrays, values):
            if not isinstance(value, Tensor):
                value = torch.full((), value, dtype=x.dtype, device=x.device)
            elif not (value.is_cpu and x.is_cpu) and value.device != x.device:
                value = value.to(x.device)
            elif is_written is None or is_written(value):
                value = value.clone()
            safe.append(value)
        return safe

    def write(
        self,
        arrays: list[Tensor],
        index: Index,
        values: list[Any],
        *,
        add: bool = False,
        donate: bool = False,
    ) -> list[Tensor]:
        values = self._independent(arrays, values)
        _check_views(arrays, values)
        basic, flipped = _forwards(index) if index.backwards else (index.basic, [])
        has_rows = bool(index.arrays and index.arrays[0].ndim)
        plain = not len(basic) and not index.at and index.order is None and has_rows
        for x, value, rows in zip(arrays, values, _positions_for(arrays, index.arrays)):
            if x.dtype in SIGNED:
                x, value = x.view(SIGNED[x.dtype]), value.view(SIGNED[x.dtype])
            if plain:
                torch.index_put_(x, rows, value, add)
                continue
            (view,) = _sliced([x], basic) if len(basic) else (x,)
            target = result = view.flip(flipped) if flipped else view
            if index.order is not None:
                (target,) = self.permute([target], index.order)
            if rows:
                _scatter(target, index.at, rows, value, add)
            elif add:
                target.add_(value)
            else:
                target.copy_(value)
            if flipped:
                view.copy_(result.flip(flipped))
        return arrays

    def try_write(self, arrays: list[Tensor], index: Index, values: list[Tensor]) -> bool:
        rows = None if is_transformed() else _vector_of(index)
        if rows is None or not _are_ordinary(arrays, values):
            return super().try_write(arrays, index, values)
        for x, value in zip(arrays, values):
            x.index_copy_(index.at, rows, value)
        return True

    def stack(self, groups: list[list[Tensor]], dim: int) -> list[Tensor]:
        return [torch.stack(group, dim) for group in groups]

    def concat(self, groups: list[list[Tensor]], dim: int) -> list[Tensor]:
        return [torch.cat(group, dim) for group in groups]

    def promote(self, arrays: list[Tensor]) -> list[Tensor]:
        dtype = arrays[0].dtype
        for x in arrays:
            if x.dtype != dtype:
                dtype = torch.promote_types(dtype, x.dtype)
        return self.astype(arrays, dtype)

    def full(self, like: list[Tensor], shapes: list[Shape], values: list[Any]) -> list[Tensor]:
        return [x.new_full(shape, value) for x, shape, value in zip(like, shapes, values)]

    def copy(self, arrays: list[Tensor]) -> list[Tensor]:
        if _CLONES_LISTS and _is_plain(arrays) and arrays:
            return list(torch._foreach_clone(arrays))
        return [x.clone() for x in arrays]

    def contiguous(self, arrays: list[Tensor]) -> list[Tensor]:
        return [x.contiguous() for x in arrays]

    def reinterpret(self, arrays: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
        return [x.view(dtype) for x in arrays]

    def compact(self, array: Tensor) -> Tensor:
        if type(array) is MemoryMappedTensor:
            return array.clone()
        if type(array) is not Tensor or array.requires_grad or array.layout != torch.strided:
            return array
        # torch pickles a view's whole storage.
        return array.clone() if array.untyped_storage().nbytes() > array.nbytes else array

    def draw_seed(self, generator: Any) -> int | None:
        if generator is not None and not isinstance(generator, torch.Generator):
            return None
        device = "cpu" if generator is None else generator.device
        return int(torch.randint(2**32, (), generator=generator, device=device))

    def prepare_worker(self, seed: int, threads: int, settings: Any) -> None:
        torch.manual_seed(seed)
        torch.set_num_threads(threads)

    def for_process(self, array: Tensor) -> Tensor:
        # While a worker is being spawned, a copy would be freed before it arrives.
        is_sent = get_spawning_popen() is not None or (array.is_cpu and array.is_shared())  # type: ignore[no-untyped-call]
        return array if is_sent and type(array) is Tensor else self.compact(array)

    def astype(self, arrays: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
        return [x if x.dtype == dtype else x.to(dtype) for x in arrays]

    def elementwise(self, name: str, *operands: Any) -> list[Tensor]:
        if len(operands) == 2 and _fusable(name, *operands):
            return list(getattr(torch, f"_foreach_{_FOREACH[name]}")(*operands))
        return super().elementwise(name, *operands)

    def combiner(self, name: str, like: Tensor) -> Callable[[Tensor, Tensor], Tensor] | None:
        return self.function(name) if like.is_cpu else None

    def elementwise_in_place(self, name: str, arrays: list[Tensor], *operands: Any) -> list[Tensor]:
        if len(operands) == 1 and _fusable(name, arrays, operands[0]):
            others = operands[0] if isinstance(operands[0], list) else []
            is_written = shares_with(arrays)
            if not self.may_overlap(arrays) and all(
                not is_written(other) and other.device == x.device
                for x, other in zip(arrays, others)
            ):
                getattr(torch, f"_foreach_{_FOREACH[name]}_")(arrays, *operands)
                return arrays
        # Autograd may save the inputs for the backward pass, and the write would spoil them.
        columns = (arrays, *operands)
        tensors = [x for column in columns if isinstance(column, list) for x in column]
        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
            columns = tuple([self.copy(c) if isinstance(c, list) else c for c in columns])
        results = self.elementwise(name, *columns)
        _check_views(arrays, results)
        if not is_transformed() and self.may_overlap(arrays):
            return super().elementwise_in_place(name, arrays, *operands)
        for x, result in zip(arrays, results):
            x.copy_(result)
        return arrays

    def function(self, name: str) -> Callable[..., Tensor]:
        return FUNCTIONS[name] if name in FUNCTIONS else super().function(name)

    def reduction(self, name: str) -> Callable[..., Tensor]:
        return REDUCTIONS[name] if name in REDUCTIONS else super().reduction(name)


def _scatter(target: Tensor, at: int, rows: tuple[Tensor, ...], value: Tensor, add: bool) -> None:
    """Write `value` at `rows`, which index the dimensions from `at` on."""
    block = max([row.ndim for row in rows])
    if at:  # index_put_ indexes the first dimensions, so the others go behind them.
        ndim = target.ndim - len(rows) + block
        value = value[(None,) * (ndim - value.ndim)] if value.ndim < ndim else value
        value = value.permute((*range(at, at + block), *range(at), *range(at + block, ndim)))
        stop = at + len(rows)
        target = target.permute((*range(at, stop), *range(at), *range(stop, target.ndim)))
    if not block:
        rows = tuple([row[None] for row in rows])
    target.index_put_(rows, value, add)


def _check_views(arrays: list[Tensor], values: list[Any]) -> None:
    """Raise if autograd would refuse to record one of the writes, as it does after `unbind`."""
    if not torch.is_grad_enabled() or is_transformed():
        return
    for x, value in zip(arrays, values):
        if (x.requires_grad or getattr(value, "requires_grad", False)) and x._is_view():
            autograd: Any = torch._C._autograd
            if autograd._get_creation_meta(x) != autograd.CreationMeta.DEFAULT:
                raise BackendError(
                    "Autograd cannot record a write into a result of unbind, or into a view made "
                    "under no_grad. Write through the parent: td[index] = value."
                )


def _check_unusual(x: Tensor) -> None:
    """Raise if a tensor cannot be written."""
    base = x if x._base is None else x._base
    if x.requires_grad and torch.is_grad_enabled() and base.is_leaf and base.requires_grad:
        raise BackendError(
            "The tensor is a leaf that requires a gradient. "
            "Write under torch.no_grad(), or into a clone()."
        )
    if x.layout is not torch.strided:
        raise BackendError("A sparse tensor cannot be written. Replace it with set().")
    if not x.is_contiguous() and any(n > 1 and not step for step, n in zip(x.stride(), x.shape)):
        raise BackendError(
            "Elements of the tensor share memory, as after expand. Write into a clone()."
        )
    if x.is_inference() and not torch.is_inference_mode_enabled():
        raise BackendError("The tensor was made in inference mode. Write into a clone().")
