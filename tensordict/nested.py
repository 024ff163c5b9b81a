"""Nested tensors, which store arrays of different shapes in one buffer, on every backend.

A nested tensor has one array for each row. These arrays are called its parts. A dimension in which
the parts differ is called ragged, and has size -1 in the shape.
"""

from collections.abc import Iterable
from typing import Any

from tensordict._containers.dense import TensorDict
from tensordict._containers.from_lengths import between_offsets, without_padding
from tensordict._containers.nested import NestedTensor
from tensordict._containers.nested_operators import to_nested_operand
from tensordict._core.edit import read_nested
from tensordict._core.join import join
from tensordict._entries.lists import numeric_shape
from tensordict._entries.parts import Parts
from tensordict._entries.ragged import is_native
from tensordict._errors import BackendError, ShapeError
from tensordict._keys import ENTRY_FAULTS, at_key
from tensordict._ops.padding import is_left
from tensordict._ops.part_joins import cat_inside
from tensordict._ops.part_operands import where_in_parts
from tensordict._plan.dims import to_dim
from tensordict._typing import Array
from tensordict.backend._casts import cast_like, check_integers_kept, dtype_of, promoted
from tensordict.backend._registry import backend_of, find_backend

__all__ = [
    "NestedTensor",
    "as_nested_tensor",
    "cat",
    "from_offsets",
    "from_padded",
    "nested_tensor",
    "to_padded_tensor",
    "where",
]


def _check_layout(layout: Any) -> None:
    if layout is not None and layout != 0 and str(layout).rpartition(".")[2] != "strided":
        raise BackendError(
            f"Only the strided layout is supported, got {layout!r}. Omit layout. To get a torch "
            "tensor with the jagged layout, call to_native() on the result."
        )


def _pack(items: Any, dtype: Any, device: Any) -> NestedTensor:
    """Copy a list of arrays into one buffer, with the dtype and device of the first by default."""
    if not isinstance(items, (list, tuple)):
        raise TypeError(f"Expected a list or a tuple of arrays, got {type(items).__name__}.")
    if not items:
        raise ShapeError(
            "A nested tensor needs at least one part to get its dtype from, but the list is "
            "empty. To get a nested tensor without rows, slice an existing one with [:0]."
        )
    arrays = list(items)
    if len({type(item) for item in arrays}) > 1 or find_backend(arrays[0]) is None:
        # A container converts lists and NumPy arrays to the backend of its other arrays.
        box = TensorDict({f"part {place}": item for place, item in enumerate(items)})
        if box.backend is None or len(box._batched([])) != len(items):
            raise TypeError("The parts must be arrays of one backend, or lists of numbers.")
        arrays = box._batched([])
    first, backend = arrays[0], backend_of(arrays[0])
    if dtype is not None:
        arrays = [TensorDict(part=x, backend=backend.name).to(dtype=dtype)["part"] for x in arrays]
    elif numeric_shape(items[0]) is not None:
        arrays = promoted(arrays)  # Lists have no dtype to keep.
    elif any(array.dtype != first.dtype for array in arrays):
        for place, array in enumerate(arrays):
            try:
                check_integers_kept([array], dtype_of(first))
                arrays[place] = cast_like(array, first)
            except ENTRY_FAULTS as error:
                fix = "The first part decides the dtype. Pass a dtype that can hold all the parts."
                raise at_key(error, (f"part {place}",), fix) from error
    home = backend.device_of(first)
    if home is not None:
        arrays = backend.to_device(arrays, home, None)
    packed = NestedTensor._of(Parts.of_arrays(arrays), (len(arrays),))
    return packed if device is None else packed.to(device=device)


def as_nested_tensor(
    ts: Any, *, dtype: Any = None, device: Any = None, layout: Any = None
) -> NestedTensor:
    """Make a nested tensor that keeps the autograd history of its input.

    Args:
        ts: One of three things. A list or tuple of arrays with the same number of dimensions is
            copied. A dense array with at least two dimensions is wrapped without a copy. A
            `NestedTensor` is returned unchanged, and torch's own nested tensor is converted,
            without a copy if its layout allows.
        dtype: The dtype of the result. By default, that of the first part.
        device: The device of the result. By default, that of the first part.
        layout: None or the strided layout.

    Example:
        >>> nested.as_nested_tensor([np.ones((2, 4)), np.ones((3, 4))]).values().shape
        (5, 4)
    """
    _check_layout(layout)
    if is_native(ts):
        entry = read_nested(ts)
        ts = entry._over(entry._store, entry._layout, None)
    elif not isinstance(ts, NestedTensor):
        if find_backend(ts) is None:
            return _pack(ts, dtype, device)
        if ts.ndim < 2:
            raise ShapeError(
                "A dense array needs at least two dimensions to become a nested tensor, got shape "
                f"{list(ts.shape)}. To use it as the only part, put it in a list."
            )
        ts = NestedTensor._of(Parts.of_dense(ts, 1), (ts.shape[0],))
    given: NestedTensor = ts
    if dtype is None and device is None:
        return given
    result = given.to(device=device, dtype=dtype)
    # JAX may return a new array even if nothing changes, so compare instead of testing identity.
    before, after = [(x.backend, x.dtype, getattr(x, "device", None)) for x in (given, result)]
    return given if before == after else result


def nested_tensor(
    ts: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    layout: Any = None,
    pin_memory: bool = False,
) -> NestedTensor:
    """Copy arrays of different shapes into a new nested tensor.

    The result has no autograd history. To keep the history, use `as_nested_tensor`.

    Args:
        ts: A list or tuple of arrays, or of lists of numbers. All must have the same number of
            dimensions.
        dtype: The dtype of the result. By default, that of the first part.
        device: The device of the result. By default, that of the first part.
        requires_grad: Make the buffer require a gradient. Only torch supports this.
        layout: None or the strided layout.
        pin_memory: Put the buffer in page-locked memory. Only torch supports this.

    Example:
        >>> nt = nested.nested_tensor([[1], [2, 3, 4]])
        >>> nt.shape
        (2, -1)
        >>> nt[1].tolist()
        [2, 3, 4]
    """
    _check_layout(layout)
    box = _pack(ts, dtype, device)._boxed().detach()
    box = box.pin_memory() if pin_memory else box
    (result,) = (box.requires_grad_() if requires_grad else box)._data.values()
    return result  # type: ignore[no-any-return]


def from_offsets(values: Array, offsets: Any) -> NestedTensor:
    """Make a nested tensor whose part `i` is `values[offsets[i]:offsets[i + 1]]`, without a copy.

    The offsets may be traced by `jax.jit` or `torch.compile`. A function that takes the result then
    compiles once for each shape of `values` and `offsets`, not once for each set of lengths. See
    also `NestedTensor.with_capacity`.

    Args:
        values: All the parts, concatenated along the first dimension. Anything before the first
            offset or after the last is ignored.
        offsets: A vector or a list of integers that never decrease. There is one more offset than
            there are parts.

    Example:
        >>> nested.from_offsets(np.arange(6), [0, 2, 2, 5]).tolist()
        [[0, 1], [], [2, 3, 4]]
    """
    return between_offsets(values, offsets)


def from_padded(array: Array, lengths: Any, *, padding_side: str = "right") -> NestedTensor:
    """Copy a padded array into a nested tensor, without the padding.

    This reverses `to_padded_tensor`.

    Args:
        array: The padded rows.
        lengths: The length of each row, as an array or a list. It may be traced. Its shape must
            match the leading dimensions of `array`, and the next dimension is the padded one.
        padding_side: The side on which `array` has its padding: "right" or "left".

    Example:
        >>> nested.from_padded(np.array([[1, 2, 0], [3, 0, 0]]), [2, 1]).tolist()
        [[1, 2], [3]]
    """
    return without_padding(array, lengths, is_left(padding_side))


def to_padded_tensor(
    input: Any,
    padding: float,
    output_size: Iterable[int] | None = None,
    *,
    padding_side: str = "right",
    length: int | None = None,
    pad_to_multiple_of: int | None = None,
) -> Array:
    """Pad the parts of a nested tensor to the same shape, and return them as a new dense array.

    Args:
        input: A nested tensor.
        padding: The value of the padding, which the dtype must be able to hold.
        output_size: The shape of the result. By default, the smallest that holds every part.
        padding_side: "right", or "left" to put the padding first.
        length: Pad each ragged dimension to this size. A longer part raises an error.
        pad_to_multiple_of: Round each padded size up to a multiple of this number, so that compiled
            code sees fewer different shapes.

    Example:
        >>> nested.to_padded_tensor(nested.nested_tensor([np.ones(1), np.ones(2)]), -1).tolist()
        [[1.0, -1.0], [1.0, 1.0]]
    """
    if not isinstance(input, NestedTensor) and not is_native(input):
        raise TypeError(f"Expected a nested tensor, got {type(input).__name__}.")
    return as_nested_tensor(input).to_padded_tensor(
        padding,
        output_size,
        padding_side=padding_side,
        length=length,
        pad_to_multiple_of=pad_to_multiple_of,
    )


def cat(tensors: Iterable[Any], dim: int = 0) -> NestedTensor:
    """Concatenate nested tensors into a new buffer.

    Args:
        tensors: The nested tensors. You can include dense arrays, whose rows are used as parts.
        dim: With 0, the result has the rows of all the tensors. With a later dimension, the parts
            in the same row are concatenated along that dimension.

    Example:
        >>> prompts = nested.nested_tensor([[1, 2], [3]])
        >>> answers = nested.nested_tensor([[4], []])
        >>> nested.cat([prompts, answers, np.zeros((2, 1), int)], dim=1).tolist()
        [[1, 2, 4, 0], [3, 0]]
    """
    given = list(tensors)
    if not given:
        raise ShapeError("cat needs at least one nested tensor, and got none.")
    entries = [as_nested_tensor(tensor) for tensor in given]
    place, ndim = to_dim(dim, entries[0].shape), len(entries[0]._shape)
    if place >= ndim:
        return cat_inside(list(entries), place - ndim)  # type: ignore[no-any-return]
    (result,) = join([entry._boxed() for entry in entries], place, stack=False)._data.values()
    return result  # type: ignore[no-any-return]


def where(condition: Any, input: Any, other: Any) -> NestedTensor:
    """Take the elements of `input` where a condition is true, and elsewhere those of `other`.

    Each argument can be a nested tensor, an array or a number, and at least one must be a nested
    tensor. Arrays broadcast as they do in arithmetic with a nested tensor.

    Example:
        >>> ids = nested.nested_tensor([[5, 6, 7], [8, 9]])
        >>> nested.where(ids.positions() < np.array([2, 1]), -100, ids).tolist()
        [[-100, -100, 7], [-100, 9]]
    """
    operands = []
    for name, value in {"condition": condition, "input": input, "other": other}.items():
        operands.append(to_nested_operand(value))
        if operands[-1] is None:
            raise TypeError(
                f"{name} must be a nested tensor, an array or a number, got {type(value).__name__}."
            )
    return where_in_parts(*operands)  # type: ignore[no-any-return]
