"""What the buffers and the riders of a fused container get from the operands of an operation.

Each function returns None if its operand does not match the buffers, as when it has other keys or
must broadcast within a row. The operation then works by key.
"""

from typing import Any

from tensordict._core.fill import fitted_number
from tensordict._core.node import Node
from tensordict._core.pairing import over_batch
from tensordict._entries.base import Entry
from tensordict._entries.holding import Write
from tensordict._fusion.buffers import Buffers
from tensordict._fusion.entries import ColumnHolding, Entries, plain_container
from tensordict._fusion.gathering import Gathered
from tensordict._plan.dims import broadcast_shapes
from tensordict._typing import SCALAR_TYPES, Array, Shape
from tensordict.backend._registry import compiling_backend
from tensordict.backend._transfer import with_rank

Parts = tuple[Any, Any]
"""An operand for the buffers, and one for the riders."""


def _if_fused_alike(buffers: Buffers, other: Node) -> Parts | None:
    holding = other._holding
    entries = holding.usable(other) if isinstance(holding, ColumnHolding) else None
    if entries is None:
        return None
    theirs = entries.buffers
    is_like = theirs.layout is buffers.layout or (
        compiling_backend() is None and theirs.layout.is_like(buffers.layout)
    )
    return (
        (theirs.arrays, entries.riders) if is_like and theirs.backend is buffers.backend else None
    )


def of_container(buffers: Buffers, other: Node) -> Parts | None:
    """Return the parts of a container. Its arrays are joined, unless it is fused alike."""
    parts = _if_fused_alike(buffers, other)
    if parts is not None:
        return parts
    gathered = Gathered(buffers, other, other._shape)
    arrays = gathered.joined()
    if arrays is None or gathered.would_spread_gradients():
        return None
    return arrays, gathered.riders


def for_function(entries: Entries, operands: list[Any]) -> tuple[list[Any], list[Any]] | None:
    """Return the parts of the operands of an element-wise function, as two lists."""
    columns, others, batch = [], [], entries.state[0]
    for operand in operands:
        parts: Parts | None
        if type(operand) in SCALAR_TYPES:
            parts = (operand, operand)
        elif isinstance(operand, Node):
            fits = operand._shape == batch or _broadcasts(entries.buffers, operand._shape, batch)
            parts = of_container(entries.buffers, operand) if fits else None
        elif isinstance(operand, (Entry, *SCALAR_TYPES)):
            parts = None  # An unbatched array meets each entry's own last dimensions.
        else:
            parts = _of_array(entries, operand)
        if parts is None:
            return None
        columns.append(parts[0])
        others.append(parts[1])
    return columns, others


def _broadcasts(buffers: Buffers, own: Shape, batch: Shape) -> bool:
    """Tell whether `_core/align.py` would broadcast an operand that has like columns."""
    is_plain = len(own) == len(batch) or not buffers.layout.has_riders
    return is_plain and broadcast_shapes(own, batch) == batch


def _of_array(entries: Entries, value: Array) -> Parts | None:
    batch, arrays = entries.state[0], entries.buffers.arrays
    if broadcast_shapes(tuple(value.shape), batch) != batch:
        return None
    # Torch promotes an array without dimensions in another way, and a buffer always has one.
    for array, buffer in zip(arrays, entries.buffers.layout.buffers):
        if not batch and array.dtype is not value.dtype and () in buffer.shapes:
            return None
    over = with_rank(value, 0, len(batch)) if value.ndim else value
    return over_batch(plain_container({}, entries.state), arrays, over, batched=True), value


def for_write(buffers: Buffers, value: Any, write: Write) -> Parts | None:
    """Return the parts of a value for writing. Those for the buffers have their dtypes."""
    batch = own = write.index.shape
    if isinstance(value, Node):
        own = value._shape
        if own != batch and (buffers.layout.has_riders or own != batch[len(batch) - len(own) :]):
            return None
        parts = _if_fused_alike(buffers, value)
        if parts is not None:
            for target, array in zip(buffers.arrays, parts[0]):
                if target.dtype != array.dtype:
                    break
            else:
                return parts
    elif type(value) in SCALAR_TYPES:
        return [fitted_number(value, array) for array in buffers.arrays], value
    elif type(value) is not dict:
        return None
    gathered = Gathered(buffers, value, own)
    arrays = gathered.joined()
    # By key, compiled code or an immutable buffer would have to copy all the rows.
    if arrays is None and own == batch and (not buffers.backend.mutable or compiling_backend()):
        arrays = gathered.written_over_rows(write.index, write.add)
    return None if arrays is None else (arrays, gathered.riders)
