"""Padding samples to a common length and stacking them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tensordict._core.fill import filled, scalar_for
from tensordict._core.join import groups_by_key, join_entries, shared_names
from tensordict._core.node import Node
from tensordict._entries.base import Entry, array_shape, holds_objects, kind_name
from tensordict._entries.lists import numeric_shape
from tensordict._entries.rows import Rows
from tensordict._errors import DimError, EntryError, ShapeError
from tensordict._keys import ENTRY_FAULTS, at_key, show, to_key
from tensordict._plan.dims import compact
from tensordict._typing import Array, Path, Scalar, Shape
from tensordict.backend._casts import promoted
from tensordict.backend._registry import backend_of

N = TypeVar("N", bound=Node)


def _array_shapes(node: Node, path: Path = ()) -> dict[Path, Shape]:
    shapes: dict[Path, Shape] = {}
    for key, entry in node._dense_if_lazy()._data.items():
        if isinstance(entry, Node):
            shapes |= _array_shapes(entry, (*path, key))
        elif kind_name(entry) == "an array":
            shapes[(*path, key)] = array_shape(entry) or ()
    return shapes


def _keys_for_collate(samples: Sequence[Node]) -> tuple[list[Path], list[Path]]:
    """Return the `pad_keys` and `nested_keys` with which `collate` can batch the samples."""
    if any(sample._shape for sample in samples):
        return [], []
    found = [_array_shapes(sample) for sample in samples]
    shapes = {path: {own.get(path, ()) for own in found} for path in found[0]}
    sequences = [
        path for path, group in shapes.items() if () not in group and len(set(map(len, group))) == 1
    ]
    uneven = [path for path in sequences if len(shapes[path]) > 1]
    nested = [path for path in uneven if len({shape[1:] for shape in shapes[path]}) > 1]
    pads = [path for path in uneven or sequences if path not in nested]
    # Ranks that differ need a lazy stack, which holds no nested tensor.
    needs_stack = any(len(group) > 1 and path not in uneven for path, group in shapes.items())
    return pads, [] if needs_stack else nested


def refuse_number_lists(entries: Sequence[Any], path: Path) -> None:
    """Raise for lists of numbers of different lengths, which look as if they could be padded."""
    if not all(map(holds_objects, entries)):
        return
    values = [value for entry in entries for value in entry.flat()]
    if any(type(value) is not list for value in values):
        return
    shapes = [numeric_shape(value) for value in values]
    if None not in shapes and any(shape != shapes[0] for shape in shapes):
        raise EntryError(
            f"Cannot pad {show(path)}: lists of different lengths are non-tensor data. To pad "
            "them, store nested.nested_tensor(lists). To keep them unpadded, store tuples."
        )


class Padder:
    """Pads and stacks samples along one dimension of their entries.

    Args:
        pad_dim: Counts from the first dimension of each entry, or from its last if negative.
        value_of: Gives the padding value for a path.
        left: Put the padding before the data.
        with_masks: Also make the mask of each array.
        length_for: Gives the padded length, from the longest that there is and the path.
    """

    def __init__(
        self,
        pad_dim: int,
        value_of: Callable[[Path], Scalar],
        left: bool,
        with_masks: bool,
        length_for: Callable[[int, Path], int],
    ) -> None:
        self.pad_dim = pad_dim
        self.value_of = value_of
        self.left = left
        self.with_masks = with_masks
        self.length_for = length_for
        self.samples: Sequence[Node] = ()

    def _use_collate(self) -> str:
        """Spell out the call of `collate` that batches the samples, for an error message."""
        pads, nested = _keys_for_collate(self.samples)
        if not pads and not nested:
            return "collate(samples) batches them without padding."
        arguments = ["samples"]
        if pads:
            values = {to_key(path): self.value_of(path) for path in pads}
            arguments.append(f"pad_keys={values if any(values.values()) else list(values)}")
        if nested:
            arguments.append(f"nested_keys={[to_key(path) for path in nested]}")
        if pads and self.with_masks:
            arguments.append("mask_key='masks'")
        if pads and self.left:
            arguments.append("padding_side='left'")
        return (
            f"collate({', '.join(arguments)}) pads only the entries that it names, and stacks the "
            "others as they are. It also accepts length and pad_to_multiple_of."
        )

    def _padded_shape(self, shapes: Sequence[Shape], dim: int | None, path: Path) -> Shape:
        """Return the largest of shapes that may differ only along `dim`."""
        first = shapes[0]
        cut = len(first) if dim is None else dim
        before, after = first[:cut], first[cut + 1 :]
        for shape in shapes:
            if shape != first and (
                len(shape) != len(first) or shape[:cut] != before or shape[cut + 1 :] != after
            ):
                raise ShapeError(
                    f"Cannot pad {show(path)}: it has shape {list(first)} in sample 0 and "
                    f"{list(shape)} in sample {shapes.index(shape)}. Shapes may differ only along "
                    "pad_dim; choose another pad_dim, or make the other dimensions match. "
                    f"Otherwise, {self._use_collate()}"
                )
        return first if dim is None else (*before, max([shape[dim] for shape in shapes]), *after)

    def dim_of(self, ndim: int, path: Path) -> int:
        """Return the padded dimension of an array, counted from the front."""
        if not -ndim <= self.pad_dim < ndim:
            fix = (
                "Choose another pad_dim. Otherwise,"
                if ndim
                else "pad_sequence pads every entry, but"
            )
            raise DimError(
                f"pad_dim {self.pad_dim} is out of range for {show(path)}, which has {ndim} "
                f"dimensions. {fix} {self._use_collate()}"
            )
        return self.pad_dim % ndim

    def _batch_dim(self, nodes: Sequence[Node]) -> int | None:
        """Return the batch dimension along which these containers may differ."""
        if self.pad_dim >= 0:
            return self.pad_dim if self.pad_dim < len(nodes[0]._shape) else None
        ranks: set[int] = {array.ndim for array in nodes[0]._batched([])}
        if len(ranks) == 1 and 0 <= min(ranks) + self.pad_dim < len(nodes[0]._shape):
            return min(ranks) + self.pad_dim
        for node in nodes:
            for dim, (size, other) in enumerate(zip(node._shape, nodes[0]._shape)):
                if size != other:
                    return dim
        return None

    def pad(self, samples: Sequence[N]) -> tuple[N, Node]:
        """Return the padded stack of containers, and the masks of its arrays."""
        self.samples = samples
        return self._nodes(samples, (), None)

    def _nodes(self, nodes: Sequence[N], path: Path, ndim: int | None) -> tuple[N, Node]:
        nodes = [node._dense_if_lazy() for node in nodes]
        dim = self._batch_dim(nodes)
        batch = self._padded_shape([node._shape for node in nodes], dim, path)
        if dim is not None:
            batch = (*batch[:dim], self.length_for(batch[dim], path), *batch[dim + 1 :])
        shape = (len(nodes), *batch)
        ndim = len(batch) if ndim is None else ndim
        data: dict[str, Any] = groups_by_key(nodes, path)
        masks = {}
        for key, group in list(data.items()):
            here = (*path, key)
            if isinstance(group[0], Node):
                data[key], inner = self._nodes(group, here, ndim)
                if inner._data:
                    masks[key] = inner
            elif isinstance(group[0], Entry):
                data[key] = self._entries(group, batch, dim, here)._fitted(shape)
            else:
                data[key], masks[key] = self._arrays(group, shape[: ndim + 1], here)
        names = shared_names(nodes)
        names = None if names is None else (None, *names)
        result = nodes[0]._derive(data, shape, names)
        lead = None if names is None else compact(names[: ndim + 1])
        return result, result._plain(masks, shape[: ndim + 1], lead)

    def _entries(self, group: list[Any], batch: Shape, dim: int | None, path: Path) -> Any:
        if dim is None:
            refuse_number_lists(group, path)
        elif isinstance(group[0], Rows):
            group = [self._rows(entry, batch[dim], dim) for entry in group]
        else:  # It has nothing for each row, so it only takes the new batch size.
            group = [entry._fitted(batch) for entry in group]
        return join_entries(group, len(batch), 0, True, path)

    def _rows(self, entry: Rows, length: int, dim: int) -> Rows:
        own = entry._shape
        if own[dim] == length:
            return entry
        gap = filled(entry, dim + 1, (*own[:dim], length - own[dim]), 0, ())
        return entry._joined([gap, entry] if self.left else [entry, gap], dim, False)

    def _arrays(self, group: list[Array], batch: Shape, path: Path) -> tuple[Array, Array]:
        backend = backend_of(group[0])
        shapes = [tuple(array.shape) for array in group]
        dim = self.dim_of(len(shapes[0]), path)
        length = self.length_for(self._padded_shape(shapes, dim, path)[dim], path)
        if dim + 1 < len(batch) and length != batch[dim + 1]:
            raise ShapeError(
                f"pad_dim {self.pad_dim} is a batch dimension of {show(path)}, but not of the "
                "other entries, so it cannot be padded. Use a pad_dim that is not negative. "
                f"Otherwise, {self._use_collate()}"
            )
        lengths = [shape[dim] for shape in shapes]
        fix = f"Give it its own value: padding_value={{{to_key(path)!r}: 0, ...}}."
        try:
            group = promoted(group)
            value = scalar_for(self.value_of(path), group[0], (), fix)
            padded = backend.pad_stack(group, dim, lengths, length, value, self.left)
        except ENTRY_FAULTS as error:
            raise at_key(error, path) from error
        if not self.with_masks:
            return padded, None
        shape = (*batch[: dim + 1], length, *batch[dim + 2 :])
        return padded, backend.length_mask(
            padded, lengths, min(dim + 1, len(batch)), shape, self.left
        )
