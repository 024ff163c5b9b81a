"""Rearranging the batch dimensions."""

from typing import Any, Self

from tensordict._core.dispatch import copied, map_arrays
from tensordict._core.node import Node
from tensordict._core.resize import resize
from tensordict._core.transform import transform
from tensordict._entries.base import Entry
from tensordict._entries.rows import Rows
from tensordict._errors import BackendError, EntryError, ShapeError
from tensordict._keys import at_key, missing_key
from tensordict._ops.blocks import reversible
from tensordict._ops.output import deliver
from tensordict._plan import shape as plans
from tensordict._plan.dims import spread, to_ints, to_shape
from tensordict._typing import Path
from tensordict.backend._casts import find_dtype
from tensordict.backend._registry import BY_TYPE, backend_of, compiling_backend
from tensordict.backend._transfer import with_rank


def _rearranged_back(result: Any, source: Node, plan: plans.Plan) -> Any:
    if isinstance(plan, plans.Permute):
        return result.permute([plan.sources.index(dim) for dim in range(plan.ndim)])
    return result.reshape(source._shape)


def _expanded_like(node: Any, model: Node, path: Path) -> Any:
    """Broadcast each array to the shape of its match in `model`."""
    result = (node if node._shape == model._shape else node.broadcast_to(model._shape))._shallow()
    for key, entry in result._data.items():
        other = model._data.get(key)
        if isinstance(entry, Entry) and not entry._has_arrays():
            continue
        if other is None:
            raise missing_key((*path, key), model._data, "Give the other container that key.")
        if isinstance(entry, Node) and isinstance(other, Node):
            # A container with batch dimensions of its own may have to broadcast those too.
            inner = entry if entry._shape == other._shape else node._data[key]
            result._data[key] = _expanded_like(inner, other, (*path, key))
        elif not isinstance(entry, Entry) and entry.shape != other.shape:
            array = with_rank(entry, len(model._shape), other.ndim)
            try:
                plan = plans.expand(tuple(array.shape), tuple(other.shape))
            except ShapeError as error:
                raise at_key(error, (*path, key)) from None
            (result._data[key],) = plan._run(backend_of(array), [array])
    return result


class ShapeOps(Node):
    """The shape methods. They act on the batch dimensions, and entries keep their others.

    After a `with` block on the result of a reshape or a permutation, its entries are put back
    into the source in the source's shape.
    """

    def _arranged(self, plan: plans.Plan) -> Self:
        if isinstance(plan, plans.Reshape) and self._has_rows() and not compiling_backend():
            result = self._with_whole_rows(plan)
        else:
            result = transform(self, plan)
        if isinstance(plan, plans.Broadcast):
            return result._locked_like(self)
        return reversible(self, result._locked_like(self), _rearranged_back, plan)

    def _has_rows(self) -> bool:
        for value in self._data.values() if self._members is None else ():
            if type(value) in BY_TYPE:
                continue
            if isinstance(value, Rows) or (isinstance(value, ShapeOps) and value._has_rows()):
                return True
        return False

    def _with_whole_rows(self, plan: plans.Reshape) -> Self:
        """Reshape so that a write to the result reaches all the entries of a row, or none."""
        general = plans.Reshape(plan.ndim, plan.shape, plan.sources)
        if not all(backend.mutable for backend in self._backends()):
            return transform(self, general if type(plan) is plans.View else plan)
        if type(plan) is not plans.Reshape:
            return transform(self, plan)
        try:
            return transform(self, plans.View(plan.ndim, plan.shape, plan.sources))
        except (BackendError, EntryError):
            return transform(copied(self), plan)

    def _resized(self, plan: plans.Plan) -> Self:
        if plan.shape == self._shape:
            return reversible(self, self, _rearranged_back, plan)
        return self._arranged(plan)

    def _at_least(self, ndim: int) -> Self:
        return self._resized(plans.at_least(self._shape, ndim))

    def _lifted(self, ndim: int) -> Self:
        """Like `_at_least`, but a `NonTensorData` stays one value."""
        plan = plans.at_least(self._shape, ndim)
        return self._resized(plans.Reshape(plan.ndim, plan.shape, plan.sources))

    def reshape(self, *sizes: Any, shape: Any = None, inplace: bool = False) -> Self:
        """Return the same elements under another batch size, without names. One size may be -1.

        Example:
            >>> TensorDict(x=np.zeros((6, 5)), batch_size=[6]).reshape(2, -1)["x"].shape
            (2, 3, 5)
        """
        result = self._resized(plans.reshape(self._shape, spread(sizes, shape, "the shape")))
        return self._become(result) if inplace and result is not self else result

    def view(self, *shape: Any, size: Any = None, batch_size: Any = None) -> Self:
        """Like `reshape`, but raise if a mutable array would have to be copied.

        Given a dtype instead, read the bytes of each array as that dtype. If that changes the
        size of a batch dimension, pass the new `batch_size`.
        """
        dtype = find_dtype(shape[0]) if len(shape) == 1 and type(shape[0]) is not int else None
        if dtype is not None:
            result = map_arrays(self, lambda b, xs: b.reinterpret(xs, b.dtype(dtype)), share=True)
            resize(result, self._shape if batch_size is None else to_shape(batch_size))
            return result._locked_like(self)
        if batch_size is not None:
            raise TypeError("batch_size goes with a dtype. Give the new shape alone.")
        target = spread(shape, size, "the shape")
        return self._resized(plans.reshape(self._shape, target, plans.View))

    def flatten(
        self, start_dim: int | None = None, end_dim: int | None = None, *, inplace: bool = False
    ) -> Self:
        """Merge the batch dimensions from `start_dim` to `end_dim`, by default all of them."""
        plan = plans.flatten(self._shape, start_dim or 0, -1 if end_dim is None else end_dim)
        return deliver(self, self._arranged(plan), inplace=inplace)

    def unflatten(self, dim: int, unflattened_size: Any, *, inplace: bool = False) -> Self:
        """Split one batch dimension into several. One size may be -1."""
        plan = plans.unflatten(self._shape, dim, unflattened_size)
        return deliver(self, self._arranged(plan), inplace=inplace)

    def squeeze(self, dim: int | None = None) -> Self:
        """Drop batch dimension `dim` if its size is 1, or by default all such dimensions."""
        return self._resized(plans.squeeze(self._shape, dim))

    def unsqueeze(self, dim: int) -> Self:
        """Insert a batch dimension of size 1."""
        return self._arranged(plans.unsqueeze(self._shape, dim))

    def permute(self, *order: Any, dims: Any = None) -> Self:
        """Reorder the batch dimensions."""
        return self._arranged(plans.permute(self._shape, spread(order, dims, "the dimensions")))

    def transpose(self, dim0: int, dim1: int) -> Self:
        """Swap two batch dimensions."""
        return self._arranged(plans.transpose(self._shape, dim0, dim1))

    def swapaxes(self, axis0: int, axis1: int) -> Self:
        """The same as `transpose`."""
        return self.transpose(axis0, axis1)

    swapdims = swapaxes

    def movedim(self, source: Any, destination: Any) -> Self:
        """Move one batch dimension, or several, and keep the order of the others."""
        return self._arranged(plans.move(self._shape, source, destination))

    moveaxis = movedim

    def atleast_1d(self) -> Self:
        """Give a container without batch dimensions one of size 1."""
        return self._at_least(1)

    def atleast_2d(self) -> Self:
        """Add leading batch dimensions of size 1 until there are two."""
        return self._at_least(2)

    def atleast_3d(self) -> Self:
        """Add leading batch dimensions of size 1 until there are three."""
        return self._at_least(3)

    def expand(self, *sizes: Any, shape: Any = None) -> Self:
        """Broadcast to a batch size, in which -1 keeps a dimension. Clone it before writing."""
        return self._resized(plans.expand(self._shape, spread(sizes, shape, "the shape")))

    def broadcast_to(self, shape: Any) -> Self:
        """Like `expand`, but a `NonTensorData` stays one value."""
        target = plans.expand(self._shape, to_ints(shape, "shape")).shape
        return self._lifted(len(target)).expand(target)

    def expand_as(self, other: Any) -> Self:
        """Broadcast the batch to the shape of an array, or each entry to that of its match."""
        if not isinstance(other, Node):
            return self.broadcast_to(tuple(other.shape))
        result: Self = _expanded_like(self._dense(), other._dense(), ())
        return result
