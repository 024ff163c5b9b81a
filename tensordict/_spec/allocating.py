"""Making a container of zeros for a spec."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensordict._core.near_misses import listed
from tensordict._core.node import Node
from tensordict._entries.non_tensor import STACK, NonTensor
from tensordict._entries.outline import OBJECT
from tensordict._entries.parts import Parts, head_of
from tensordict._entries.ragged import Ragged
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._errors import BackendError, SpecError
from tensordict._keys import at_key, to_key
from tensordict._plan.dims import even_prefix, numel
from tensordict._spec.dtypes import FAMILIES
from tensordict._spec.entry import RAGGED, SpecEntry
from tensordict._typing import Array, Path, Shape


def fill_with_zeros(root: Node, entries: Mapping[str, SpecEntry], sizes: Mapping[str, int]) -> None:
    """Give an empty container the entries of a spec, or raise before allocating any."""
    problems = _open_questions(entries, sizes, ())
    if problems:
        title = "The spec does not say what to allocate"
        raise SpecError(listed(title, problems, "zeros needs every size and exact dtypes."))
    _Allocation(root, sizes).fill(root, entries, root._shape, ())


def _open_questions(
    entries: Mapping[str, SpecEntry], sizes: Mapping[str, int], path: Path
) -> list[str]:
    """Return a line for each size or dtype that the spec leaves undecided."""
    lines = []
    for key, entry in entries.items():
        problems = []
        if entry.shape is None or None in entry.shape:
            problems.append(
                f"the shape {entry.shape} is not exact. Give each size a number or a name."
            )
        elif entry.unbatched and RAGGED in entry.shape:
            problems.append("an unbatched array cannot be ragged. Replace the -1 with a size.")
        for size in entry.shape or ():
            if isinstance(size, str) and size not in sizes:
                problems.append(f"the size {size!r} has no value. Pass sizes={{{size!r}: ...}}.")
        if entry._nested is not None:
            lines += _open_questions(entry._nested._entries, sizes, (*path, key))
        elif entry.dtype is None or entry.dtype in FAMILIES:
            problems.append(f"the dtype {entry.dtype!r} is not exact. Name one, such as 'float32'.")
        lines += [f"{to_key((*path, key))!r}: {problem}" for problem in problems]
    return lines


class _Allocation:
    """The state of one call of `Spec.zeros`."""

    def __init__(self, root: Node, sizes: Mapping[str, Any]) -> None:
        self._sizes = sizes
        self._backend = root._home()
        self._device = None if root._device is None else root._device.on(self._backend)
        self._models: dict[str, Array] = {}

    def fill(self, node: Node, entries: Mapping[str, SpecEntry], lead: Shape, path: Path) -> None:
        """Allocate entries whose shapes start with `lead`, a batch size that may contain -1."""
        for key, entry in entries.items():
            own = [self._sizes[n] if isinstance(n, str) else n for n in entry.shape or ()]
            shape: Any = tuple(own) if entry.unbatched else (*lead, *own)
            here, dtype = (*path, key), entry.dtype
            if entry._nested is not None:
                node._data[key] = child = node._plain({}, even_prefix(shape))
                child._level = len(here)
                self.fill(child, entry._nested._entries, shape, here)
            elif dtype == OBJECT:
                node._data[key] = NonTensor.constant(None, even_prefix(shape), STACK)
            elif entry.unbatched:
                node._data[key] = UnbatchedTensor(self._array(shape, str(dtype), here), node._shape)
            elif RAGGED in shape:
                node._data[key] = self._ragged(node._shape, shape, str(dtype), here)
            else:
                node._data[key] = self._array(shape, str(dtype), here)

    def _array(self, shape: Shape, dtype: str, path: Path) -> Array:
        backend = self._backend
        if dtype not in self._models:
            try:
                native = backend.dtype(dtype)
            except BackendError as error:
                raise at_key(error, path) from None
            self._models[dtype] = backend.xp.zeros((), dtype=native, device=self._device)
        return backend.full([self._models[dtype]], [shape], [0])[0]

    def _ragged(self, batch: Shape, shape: Shape, dtype: str, path: Path) -> Any:
        """Return a nested tensor with empty rows, or an empty array if there is no batch."""
        rows = batch if len(batch) else even_prefix(shape)
        dims = shape[len(rows) :]
        empty = tuple([max(size, 0) for size in dims])
        if not len(rows):
            return self._array(empty, dtype, path)
        values = self._array((0, *dims[head_of(dims) :]), dtype, path)
        sizes = np.tile(np.array(empty, np.int64), (numel(rows), 1))
        return Ragged._public_class._of(Parts(values, sizes, dims), rows)
