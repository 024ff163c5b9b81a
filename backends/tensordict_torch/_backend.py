"""The torch backend: indexing, writing, joining and arithmetic on lists of tensors."""

import math
from collections.abc import Callable
from functools import partial
from itertools import repeat
from multiprocessing.context import get_spawning_popen
from operator import getitem, itemgetter
from typing import Any

import torch
from torch import index_select, unflatten
from torch.compiler import is_compiling

from tensordict.backend import BackendError, Index
from tensordict_torch._arrays import SIGNED, Tensor, is_transformed
from tensordict_torch._columns import TorchColumns
from tensordict_torch._foreach import (
    ORDINARY_CLASSES,
    REALS,
    are_contiguous,
    are_on_cpu,
    are_resolved,
    are_simple,
    are_strided,
    are_unrecorded,
    as_operand,
    distinct_tensors,
    have_dtypes,
    kernel_for,
    tensors_in,
)
from tensordict_torch._func import TorchFunc
from tensordict_torch._functions import FUNCTIONS, IN_PLACE, REDUCTIONS
from tensordict_torch._mapped import MemoryMappedTensor
from tensordict_torch._overlap import may_overlap, shares_with
from tensordict_torch._packing import TorchPacking
from tensordict_torch._private import (
    base_of,
    foreach_clone,
    foreach_copy_,
    foreach_zero_,
    refuses_recorded_writes,
)
from tensordict_torch._random import TorchRandom
from tensordict_torch._transfers import uploaded

Shape = tuple[int, ...]
ALL = slice(None)

_NUMBERS = frozenset((bool, int, float, complex))
_FILLED = REALS | {torch.bool}
"""The dtypes for which `fill_` accepts every number that passes the container's own checks."""
_COMPARISONS = frozenset(("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"))
_PARTIAL_ON_INTEGERS = frozenset(("floor_divide", "remainder", "pow"))
_SERIAL_SIZE = 3000
"""Below this many elements, torch runs an indexed write on one thread, and so in order."""
_MOST_COPIES = 16
_WIDEST = torch.complex128
_FEWEST_WIDENED = 1 << 15
"""For fewer elements, viewing tensors as the widest dtype costs more than it saves."""
_DOUBLED = {torch.float32: torch.float64, torch.complex64: torch.complex128}


def _as_signed(function: Callable[..., Tensor], x: Tensor, *args: Any) -> Tensor:
    """Call a function that only moves elements, even on unsigned dtypes that it lacks."""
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


def _sliced(arrays: list[Tensor], basic: tuple[Any, ...], plain: bool = False) -> list[Tensor]:
    """Apply a basic index whose steps are positive.

    With `plain`, a view of a `MemoryMappedTensor` is an ordinary tensor, which is faster to make.
    """
    if not is_compiling():
        item = basic[0] if len(basic) == 1 else basic  # torch is quicker without the tuple.
        return list(map(Tensor.__getitem__ if plain else getitem, arrays, repeat(item)))
    # Indexing with a tuple that holds a slice would turn symbolic sizes into constants.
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
    """Return the index as a tensor if it is a single NumPy vector, which has faster kernels."""
    if len(index.arrays) != 1 or len(index.basic) or index.order is not None:
        return None
    (rows,) = index.arrays
    return None if isinstance(rows, Tensor) or rows.ndim != 1 else torch.from_numpy(rows)


def _as_slice(index: Index) -> Index:
    """Turn an index of consecutive rows, as a ring buffer uses, into a slice, which is faster."""
    if len(index.arrays) != 1 or len(index.basic) or index.order is not None or index.at:
        return index
    (rows,) = index.arrays
    if isinstance(rows, Tensor) or rows.ndim != 1 or not len(rows):
        return index
    start, stop = rows.item(0), rows.item(-1) + 1
    if stop - start != len(rows) or not (rows[1:] > rows[:-1]).all():
        return index
    return Index(index.ndim, index.shape, index.sources, (slice(start, stop, 1),))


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


class TorchBackend(TorchPacking, TorchColumns, TorchFunc, TorchRandom):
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
        elif len(index.basic):  # Without `len`, the compiler would make symbolic sizes constant.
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

    def reorderer(self, name: str, dim: int, amount: int) -> Callable[[Tensor], Tensor] | None:
        if is_compiling():
            return None
        if name == "flip":
            return lambda x: x.flip(dim)
        if name == "roll":
            return lambda x: x.roll(amount, dim)
        # `Tensor.repeat` is slow on short rows, and `cat` on many copies.
        return (lambda x: torch.cat([x] * amount, dim)) if 0 < amount <= _MOST_COPIES else None

    def take(self, arrays: list[Tensor], at: int, positions: tuple[Any, ...]) -> list[Tensor]:
        if all(rows.ndim == 0 for rows in positions):
            # torch would read the values of 0-d indices, which is impossible under a transform.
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
        self.check_write(arrays, [])

    def check_write(self, arrays: list[Tensor], values: list[Any]) -> None:
        if is_compiling():
            return  # The compiler makes these checks before anything runs.
        is_recorded = False
        if torch.is_grad_enabled():
            for x in arrays + values:
                if type(x) not in _NUMBERS and x.requires_grad:
                    is_recorded = True
                    break
        if is_recorded or not are_contiguous(arrays) or any(map(Tensor.is_inference, arrays)):
            for x in arrays:
                _check_unusual(x)
        if is_recorded:
            _check_views(arrays, values)

    def identity(self, array: Tensor) -> Any:
        if array.is_meta or not array.numel():
            return id(array)
        return array.data_ptr(), array.shape, array.stride(), array.dtype

    def may_overlap(self, arrays: list[Tensor]) -> bool:
        return may_overlap(arrays, are_contiguous(arrays))

    def independent(self, arrays: list[Tensor], values: list[Any]) -> list[Any]:
        is_written = None if is_transformed() else shares_with(arrays)
        return [
            value.clone()
            if isinstance(value, Tensor) and (is_written is None or is_written(value))
            else value
            for value in values
        ]

    def keeps_last_value(self, arrays: list[Tensor], index: Index, values: list[Tensor]) -> bool:
        for rows in index.arrays:
            if isinstance(rows, Tensor) or rows.ndim != 1:
                return False
        # Autograd would give a gradient to the values that were overwritten as well.
        if not are_unrecorded(arrays + values) or not are_on_cpu(arrays):
            return False
        if torch.get_num_threads() == 1:
            return True
        rows = math.prod(index.shape)
        return all(rows * math.prod(x.shape[index.ndim :]) < _SERIAL_SIZE for x in arrays)

    def write(
        self,
        arrays: list[Tensor],
        index: Index,
        values: list[Any],
        *,
        add: bool = False,
        donate: bool = False,
    ) -> list[Tensor]:
        if len(index.arrays):
            index = _as_slice(index)
        is_basic = not (len(index.arrays) or index.backwards or add)
        is_eager = not is_transformed()  # A compiler cannot follow the passes over whole lists.
        are_numbers = is_eager and is_basic and _NUMBERS.issuperset(map(type, values))
        if are_numbers and have_dtypes(arrays, _FILLED):
            _fill(_sliced(arrays, index.basic) if len(index.basic) else arrays, values)
            return arrays
        views = arrays
        if len(index.basic) and not index.backwards:
            are_ordinary = is_eager and ORDINARY_CLASSES.issuperset(map(type, arrays))
            views = _sliced(arrays, index.basic, plain=are_ordinary)
        # Checking the views is enough, and is faster than checking memory-mapped tensors.
        targets = views if is_eager and len(index.basic) == 1 else arrays
        is_simple = suits_list_kernel = is_eager and are_simple(targets, values)
        if not is_simple:
            values = _on_target_devices(arrays, values)
            tensors = targets + values
            if is_eager and not may_overlap(tensors, are_contiguous(tensors)):
                suits_list_kernel = are_unrecorded(tensors) and are_resolved(targets)
            else:
                values = self.independent(arrays, values)
        if index.backwards:
            self._write_backwards(arrays, index, values, add)
        elif is_basic and suits_list_kernel:
            foreach_copy_(views, values)
        else:
            is_plain_scatter = is_simple and not (add or len(index.basic) or index.order)
            if is_plain_scatter and max(map(Tensor.numel, values)) >= _FEWEST_WIDENED:
                views, values = _widened(views, index, values)
            self._write_each(views, index, values, add)
        return arrays

    def _write_each(self, views: list[Tensor], index: Index, values: list[Any], add: bool) -> None:
        """Write into the results of the basic part of an index, one after another."""
        if index.order is not None:
            views = self.permute(views, index.order)
        has_leading_rows = bool(index.arrays and index.arrays[0].ndim and not index.at)
        for x, value, rows in zip(views, values, _positions_for(views, index.arrays)):
            if x.requires_grad:
                _refresh_grad_fn(x)
            if x.dtype in SIGNED:
                x, value = x.view(SIGNED[x.dtype]), value.view(SIGNED[x.dtype])
            if has_leading_rows:
                torch.index_put_(x, rows, value, add)
            elif rows:
                _scatter(x, index.at, rows, value, add)
            elif add:
                x.add_(value)
            else:
                x.copy_(value)

    def _write_backwards(
        self, arrays: list[Tensor], index: Index, values: list[Any], add: bool
    ) -> None:
        """Write at a slice with a negative step, for which torch has no view."""
        basic, flipped = _forwards(index)
        for x, value in zip(arrays, values):
            (view,) = _sliced([x], basic)
            result = _as_signed(torch.flip, view, flipped)
            self._write_each([result], index, [value], add)
            view.copy_(_as_signed(torch.flip, result, flipped))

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
        if foreach_clone is not None and len(arrays) > 1 and are_unrecorded(arrays):
            return list(foreach_clone(arrays))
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
        # While a worker is being spawned, a copy would be freed before the worker has received it.
        is_sent = get_spawning_popen() is not None or (array.is_cpu and array.is_shared())  # type: ignore[no-untyped-call]
        return array if is_sent and type(array) is Tensor else self.compact(array)

    def astype(self, arrays: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
        return [x if x.dtype == dtype else x.to(dtype=dtype) for x in arrays]

    def elementwise(self, name: str, *operands: Any) -> list[Tensor]:
        first, *others = operands
        # For one tensor, a list kernel helps only with several operands, as in `addcmul`.
        if isinstance(first, list) and max(len(first), len(others)) > 1 and not is_compiling():
            kernel = kernel_for(name, first, others, in_place=False)
            if kernel is not None and are_unrecorded(tensors_in(operands)):
                return list(kernel(*operands))
            if name in _COMPARISONS and not is_transformed():
                operand = as_operand(others[0], first)
                if operand is not others[0]:
                    others = [[operand] * len(first)]
        return super().elementwise(name, first, *others)

    def elementwise_in_place(self, name: str, arrays: list[Tensor], *operands: Any) -> list[Tensor]:
        if is_transformed():
            return self._update_through_results(name, arrays, *operands)
        tensors = distinct_tensors(arrays, operands)
        fails = name in _PARTIAL_ON_INTEGERS and not all(map(Tensor.is_floating_point, arrays))
        suits_kernel, overlap = True, False
        if not are_simple(arrays, tensors[len(arrays) :]):
            is_packed = are_contiguous(tensors)
            if not are_unrecorded(tensors) or not (is_packed or are_strided(tensors)):
                return self._update_through_results(name, arrays, *operands)
            # If elements of a tensor overlap, as after `unfold`, a kernel would update them twice.
            suits_kernel = (is_packed or are_contiguous(arrays)) and are_resolved(arrays)
            if not are_on_cpu(tensors) and len({x.device for x in tensors}) > 1:
                fails = True  # Any operand could be on the wrong device.
            overlap = may_overlap(tensors, is_packed)
        if suits_kernel:
            kernel = kernel_for(name, arrays, operands, in_place=True) or partial(
                _update_each, IN_PLACE.get(name) or self.function(name)
            )
        else:
            kernel = partial(_update_each, self.function(name))
        return self.update_with(kernel, arrays, operands, fails_on_values=fails, overlap=overlap)

    def _update_through_results(
        self, name: str, arrays: list[Tensor], *operands: Any
    ) -> list[Tensor]:
        """Compute and then write, for sparse operands and under autograd or a transform."""
        # Autograd may save the inputs for the backward pass, and the write would spoil them.
        columns = (arrays, *operands)
        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors_in(columns)):
            columns = tuple([self.copy(c) if isinstance(c, list) else c for c in columns])
        results = self.elementwise(name, *columns)
        _check_views(arrays, results)
        if not is_transformed() and self.may_overlap(arrays):
            return super().elementwise_in_place(name, arrays, *operands)
        for x, result in zip(arrays, results):
            _refresh_grad_fn(x)
            x.copy_(result)
        return arrays

    def reduce_with_indices(
        self, name: str, arrays: list[Tensor], dim: int, keep: bool
    ) -> list[tuple[Tensor, Tensor]]:
        function = getattr(torch, name)
        if name in ("cummax", "cummin"):
            return [function(x, dim) for x in arrays]
        return [function(x, dim, keep) for x in arrays]

    def reduce_segments(
        self, name: str, arrays: list[Tensor], ids: Tensor, count: int
    ) -> list[Tensor]:
        ids, results = ids.long(), []
        for x in arrays:
            shape = (count, *x.shape[1:])
            if name == "sum":
                # `index_add` sums sequentially. In 32 bits, a million terms give an error of 1%.
                wide = x if x.is_mps else x.to(_DOUBLED.get(x.dtype, x.dtype))
                results.append(wide.new_zeros(shape).index_add(0, ids, wide).to(x.dtype))
                continue
            # With `include_self=False`, an initial value equal to the maximum shares its gradient.
            lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
            places = ids.reshape(-1, *[1] * (x.ndim - 1)).expand(x.shape)
            results.append(x.new_full(shape, lowest).scatter_reduce(0, places, x, "amax"))
        return results

    def function(self, name: str) -> Callable[..., Tensor]:
        return FUNCTIONS[name] if name in FUNCTIONS else super().function(name)

    def reduction(self, name: str) -> Callable[..., Tensor]:
        return REDUCTIONS[name] if name in REDUCTIONS else super().reduction(name)


def _on_target_devices(arrays: list[Tensor], values: list[Any]) -> list[Tensor]:
    """Return numbers and tensors as tensors on the devices of their targets."""
    tensors = []
    for x, value in zip(arrays, values):
        if not isinstance(value, Tensor):
            value = x.new_full((), value)
        elif not (value.is_cpu and x.is_cpu) and value.device != x.device:
            value = value.to(x.device)
        tensors.append(value)
    return tensors


def _refresh_grad_fn(x: Tensor) -> None:
    """Refresh `x.grad_fn`, which is stale after a recorded write into another view of its base.

    Otherwise torch treats `x` as a leaf that requires a gradient, and refuses to write into it.
    """
    if not is_compiling():
        _ = x.grad_fn


def _fill(arrays: list[Tensor], numbers: list[Any]) -> None:
    """Write one number into all of each tensor."""
    # -0.0 equals 0, but is not what `zero_` writes.
    is_zero = not any(numbers) and min(map(math.copysign, repeat(1), numbers), default=-1) > 0
    if is_zero and are_unrecorded(arrays) and are_resolved(arrays):
        foreach_zero_(arrays)
    else:
        for x, number in zip(arrays, numbers):
            x.fill_(number)


def _update_each(function: Callable[..., Tensor], arrays: list[Tensor], *operands: Any) -> None:
    """Replace the values of each tensor by those of a function, one tensor at a time."""
    columns = [c if isinstance(c, list) else [c] * len(arrays) for c in operands]
    for row in zip(arrays, *columns):
        result = function(*row)
        if result is not row[0]:
            row[0].copy_(result)
        del result  # Before the next one is allocated.


def _widened(
    targets: list[Tensor], index: Index, values: list[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """View tensors that `are_simple` as the widest dtype, where whole rows are written.

    The CPU kernel copies one element at a time, so fewer and wider elements halve its time.
    """
    targets, values = list(targets), list(values)
    for place, (x, value) in enumerate(zip(targets, values)):
        has_whole_rows = x.ndim > index.ndim and value.shape[-1:] == x.shape[-1:]
        if x.is_cpu and has_whole_rows and _can_widen(x) and _can_widen(value):
            targets[place], values[place] = x.view(_WIDEST), value.view(_WIDEST)
    return targets, values


def _can_widen(x: Tensor) -> bool:
    size, step = x.element_size(), _WIDEST.itemsize
    if x.is_conj() or x.is_neg() or not x.numel() or x.stride(-1) != 1:
        return False
    counts = (x.storage_offset(), x.shape[-1], *x.stride()[:-1])
    return not x.data_ptr() % step and not any(count * size % step for count in counts)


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
        is_recorded = x.requires_grad or getattr(value, "requires_grad", False)
        if is_recorded and refuses_recorded_writes(x):
            raise BackendError(
                "Autograd cannot record a write into a result of unbind, or into a view made "
                "under no_grad. Write into the original container instead: td[index] = value."
            )


def _check_unusual(x: Tensor) -> None:
    """Raise if a tensor cannot be written."""
    base = base_of(x)
    # A view of a tensor that requires no gradient can be a leaf of its own.
    is_leaf = base.is_leaf if base.requires_grad else x.is_leaf
    if x.requires_grad and torch.is_grad_enabled() and is_leaf:
        raise BackendError(
            "Cannot write in place into a leaf tensor that requires a gradient. "
            "Write under torch.no_grad(), or into a clone()."
        )
    if x.layout is not torch.strided:
        raise BackendError("Cannot write in place into a sparse tensor. Replace it with set().")
    if not x.is_contiguous() and any(n > 1 and not step for step, n in zip(x.stride(), x.shape)):
        raise BackendError(
            "Cannot write in place into a tensor whose elements share memory, as after expand(). "
            "Write into a clone()."
        )
    if x.is_inference() and not torch.is_inference_mode_enabled():
        raise BackendError(
            "A tensor that was created in inference mode cannot be modified outside that mode. "
            "Write into a clone()."
        )
