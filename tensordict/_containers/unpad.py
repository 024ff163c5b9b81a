"""Splitting a padded batch back into its samples."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from tensordict._containers.base import TensorDictBase
from tensordict._containers.lazy import LazyStackedTensorDict
from tensordict._core.node import Node
from tensordict._core.transform import transform, unbind
from tensordict._entries.base import Entry
from tensordict._errors import DimError, ShapeError
from tensordict._keys import as_path, show
from tensordict._plan.dims import to_int
from tensordict._plan.index import ALL, narrow
from tensordict._typing import Array, Path
from tensordict.backend._registry import backend_of, find_backend
from tensordict.backend._transfer import peek

if TYPE_CHECKING:
    from tensordict._records.base import Record

Runs = list[tuple[int, int]]
"""For each sample, where its data starts and stops along the padded dimension."""


def _runs(valid: Array | None, axis: int, length: int, count: int, path: Path) -> Runs:
    """Return where the data of each row starts and stops, from a mask whose `axis` is padded."""
    if (
        valid is None
        or (valid.dtype.kind != "b" and not np.isin(valid, (0, 1)).all())
        or valid.ndim <= axis
        or (valid.shape[0], valid.shape[axis]) != (count, length)
    ):
        raise ShapeError(
            f"The mask for {show(path)} must be a concrete array of booleans, or of 0 and 1, with "
            f"{count} rows and length {length}. Use the masks and the pad_dim of pad_sequence."
        )
    valid = valid.any(tuple([dim for dim in range(1, valid.ndim) if dim != axis]))
    starts, sizes = valid.argmax(1) if length else np.zeros(count, int), valid.sum(1)
    steps = np.arange(length)
    broken = (valid != ((steps >= starts[:, None]) & (steps < (starts + sizes)[:, None]))).any(1)
    if broken.any():
        raise ShapeError(
            f"Row {broken.argmax()} of the mask for {show(path)} has a gap. "
            "The true values in each row must be consecutive."
        )
    return list(zip(starts.tolist(), (starts + sizes).tolist()))


class _Unpadder:
    """The state of one call of `unpad_sequence`."""

    def __init__(self, root: Node, mask: Any, pad_dim: int) -> None:
        self.mask = mask
        self.pad_dim = pad_dim
        self.count = root._shape[0]
        self.ndim = len(root._shape)
        self.known_runs: dict[Hashable, Runs] = {}

    def cuts(self, array: Array, path: Path) -> tuple[int, Runs]:
        """Return the padded dimension of a sample's array, and the run of each sample."""
        if not -(array.ndim - 1) <= self.pad_dim < array.ndim - 1:
            raise DimError(
                f"pad_dim {self.pad_dim} is out of range for {show(path)}, whose samples have "
                f"shape {list(array.shape[1:])}. Pass the pad_dim that you gave to pad_sequence."
            )
        dim, mask, axis = self.pad_dim % (array.ndim - 1), self.mask, 1
        if isinstance(mask, Node):
            holder = mask._holder(path, "Give a mask for it, or exclude it from the batch.")
            mask, axis = holder._data[path[-1]], min(dim + 1, self.ndim)
        valid, length = peek(mask) if find_backend(mask) is not None else None, array.shape[dim + 1]
        # Entries usually have equal masks, and comparing one is far quicker than analysing it.
        content = None if valid is None else (valid.dtype, valid.shape, valid.tobytes())
        key = (content, axis, length)
        if key not in self.known_runs:
            self.known_runs[key] = _runs(valid, axis, length, self.count, path)
        return dim, self.known_runs[key]

    def samples(self, node: Node, path: Path, batch: tuple[int, Runs] | None) -> list[Node]:
        """Return the samples of a container. `batch` says how its parent's batch is cut."""
        found = {
            key: self.cuts(entry, (*path, key))
            for key, entry in node._data.items()
            if not isinstance(entry, Entry) and entry.ndim > 1
        }
        batch = self._batch_cuts(node, path, batch)
        rest = {k: v for k, v in node._data.items() if k not in found and not isinstance(v, Node)}
        rows = unbind(node._derive(rest, node._shape, node._names), 0)
        if batch is not None:
            dim, runs = batch
            rows = [
                transform(row, narrow(row._shape, dim, slice(*run))) for row, run in zip(rows, runs)
            ]
        columns: dict[str, list[Any]] = {}
        for key, entry in node._data.items():
            if key in found:
                dim, runs = found[key]
                if batch is not None and found[key] != batch:
                    raise ShapeError(
                        f"The mask for {show((*path, key))} differs from the others, although "
                        "pad_dim is a batch dimension. Give them all one mask."
                    )
                keys = [(row, *(ALL,) * dim, slice(*run)) for row, run in enumerate(runs)]
                columns[key] = backend_of(entry).cut(entry, keys)
            elif isinstance(entry, Node):
                columns[key] = self.samples(entry, (*path, key), batch)
            else:
                columns[key] = [row._data[key] for row in rows]
        if not columns:
            return [node._derive({}, row._shape, row._names) for row in rows]
        data = [dict(zip(columns, values)) for values in zip(*columns.values())]
        return [node._derive(own, row._shape, row._names) for own, row in zip(data, rows)]

    def _batch_cuts(self, node: Node, path: Path, given: Any) -> tuple[int, Runs] | None:
        """Return how to cut the batch of `node`, if every array is padded along one of its dims."""
        if given is not None:
            return given  # type: ignore[no-any-return]
        places = [(inner, holder._data[key]) for inner, holder, key in node._locate(path, True)]
        places = [(inner, array) for inner, array in places if array.ndim > 1]
        dims = {self.pad_dim % (array.ndim - 1) for _, array in places}
        if len(dims) == 1 and min(dims) < len(node._shape) - 1:
            return self.cuts(places[0][1], places[0][0])
        return None


# A stack of records is both a record and a lazy stack, and no annotation can say that.
@overload
def unpad_sequence(padded: "Record", mask: Any = None, *, pad_dim: int = 0) -> Any: ...
@overload
def unpad_sequence(
    padded: TensorDictBase, mask: Any = None, *, pad_dim: int = 0
) -> LazyStackedTensorDict: ...
def unpad_sequence(padded: TensorDictBase, mask: Any = None, *, pad_dim: int = 0) -> Any:
    """Undo `pad_sequence`: remove the padding, and return a lazy stack of the samples.

    The samples are views of `padded` on backends that have views. An entry with one number for
    each sample, such as a label, needs no mask.

    Args:
        padded: The batch, with the samples along its first dimension.
        mask: A container with a mask for each array, or one array of shape `(samples, length)`
            for all of them. You can also pass the key under which `padded` holds the mask. The
            default is the key "masks". That key is left out of the result.
        pad_dim: The `pad_dim` that you passed to `pad_sequence`.

    Example:
        >>> batch = pad_sequence([TensorDict(x=np.ones(n)) for n in (1, 2)], return_mask=True)
        >>> [sample["x"].shape for sample in unpad_sequence(batch)]
        [(1,), (2,)]
    """
    if not padded._shape:
        raise ValueError(
            "unpad_sequence needs the samples along a batch dimension. Set batch_size."
        )
    padded = padded._dense()
    path = as_path("masks" if mask is None else mask)
    if path is not None:
        if path not in padded:
            raise ValueError(
                f"The batch has no {show(path)}. Pad with return_mask=True, or pass mask."
            )
        mask, padded = padded[path], padded.exclude(path)
    mask = mask._dense() if isinstance(mask, Node) else mask
    unpadder = _Unpadder(padded, mask, to_int(pad_dim, "pad_dim"))
    samples: list[Any] = unpadder.samples(padded, (), None)
    if not samples:
        return LazyStackedTensorDict(batch_size=padded._shape[1:])
    return LazyStackedTensorDict._of(samples, 0, padded.names[0])
