"""Between lazy stacks, nested tensors and padded arrays."""

from collections.abc import Callable, Mapping
from typing import Any

from tensordict._core.edit import Edit
from tensordict._core.fill import filled
from tensordict._core.join import join
from tensordict._core.node import Node, Public
from tensordict._core.padding import refuse_number_lists
from tensordict._core.routes import check_even
from tensordict._core.transform import unbind
from tensordict._entries.base import Entry, loaded
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import PartsOnDisk
from tensordict._entries.parts import Parts
from tensordict._entries.ragged import Ragged
from tensordict._entries.stacked import Stacked
from tensordict._errors import EntryError, ShapeError
from tensordict._keys import ENTRY_FAULTS, at_key, show, to_path
from tensordict._ops.padding import pad_sequence, padding_values
from tensordict._ops.regroup import as_nested, layout_name, padded
from tensordict._plan.dims import compact, even_prefix, resized, to_dim
from tensordict._typing import NestedKey, Path, Scalar, Shape
from tensordict.backend._registry import backend_of


def _stand_in(model: Any, member: Node, path: Path) -> Any:
    """Return an entry without data, for a member that lacks the key of `model`."""
    if isinstance(model, Node):
        return member._child()
    if isinstance(model, Entry):
        return filled(model, len(member._shape), member._shape, 0, path)
    ndim = len(member._shape)
    if model.ndim == ndim:
        raise EntryError(
            f"Only some members have {show(path)}, which has no dimension that could be empty "
            "in the others. Exclude it, or set it in every member."
        )
    shape = (*member._shape, 0, *model.shape[ndim + 1 :])
    return backend_of(model).full([model], [shape], [0])[0]


def _column(
    members: list[Node], key: str, lead: Shape, dim: int, native: str | None, path: Path
) -> Any:
    """Join one key of the members. `lead` is the part of their batch size that they share."""
    model = next(member._data[key] for member in members if key in member._data)
    entries = [m._data[key] if key in m._data else _stand_in(model, m, path) for m in members]
    if all(isinstance(entry, Node) for entry in entries):
        return _densified(Public.lazy._of(entries, dim), native, path)
    entries = [entry.folded(len(lead)) if type(entry) is NonTensor else entry for entry in entries]
    is_dense = [not isinstance(entry, Entry) for entry in entries]
    if any(isinstance(entry, Ragged) for entry in entries) or (
        all(is_dense) and len({tuple(entry.shape) for entry in entries}) > 1
    ):
        try:
            if not lead:
                return as_nested(Stacked(entries, dim, list), native)
            entries = [
                Public.nested._of(Parts.of_dense(entry, len(lead)), lead, native)
                if dense
                else entry
                for entry, dense in zip(entries, is_dense)
            ]
        except ENTRY_FAULTS as error:
            raise at_key(error, path) from error
    rows = [members[0]._derive({key: entry}, lead, None, Public.dense) for entry in entries]
    return join(rows, dim, stack=True)._data[key]


def _densified(node: Node, native: str | None, path: Path) -> Any:
    if node._members is None:
        data = {
            key: _densified(entry, native, (*path, key))
            if isinstance(entry, Node)
            else loaded(entry)
            for key, entry in node._data.items()
        }
        return node._derive(data, node._shape, node._names)
    members, dim = [_densified(member, native, path) for member in node._members], node._stack_dim
    shape = even_prefix(node._shape)
    lead = shape[:dim] + shape[dim + 1 :]
    keys = dict.fromkeys([key for member in members for key in member._data])
    data = {key: _column(members, key, lead, dim, native, (*path, key)) for key in keys}
    return node._derive(data, shape, compact(resized(node._names, len(shape))))


def _padded(
    node: Node, value_of: Callable[[Path], Scalar], masks: list[tuple[Path, Ragged]], path: Path
) -> Any:
    data = {}
    for key, entry in node._data.items():
        if isinstance(entry, Node):
            entry = _padded(entry, value_of, masks, (*path, key))
        elif isinstance(entry, (Ragged, PartsOnDisk)):
            entry = loaded(entry)
            masks.append(((*path, key), entry))
            entry = padded(entry, value_of((*path, key)), False, (*path, key))
        else:
            refuse_number_lists([entry], (*path, key))
        data[key] = entry
    return node._derive(data, node._shape, node._names)


def _shared_mask(found: list[tuple[Path, Any]]) -> Any:
    if not found:
        raise EntryError("Nothing is padded, so there is no mask. Leave mask_key out.")
    first = found[0][1]._parts()
    for path, entry in found:
        parts = entry._parts()
        if (
            parts.head != first.head
            or (parts.sizes[:, : parts.head] != first.sizes[:, : first.head]).any()
        ):
            raise ShapeError(
                f"One mask cannot serve {show(found[0][0])} and {show(path)}, whose lengths "
                "differ. Use pad_sequence with return_mask=True, which gives one for each."
            )
    return found[0][1].mask()


class DensifyOps(Node):
    """Changing how variable-size data is held."""

    def to_lazystack(self, dim: int = 0) -> Any:
        """Return a lazy stack of the views along a batch dimension."""
        dim = to_dim(dim, self._shape)
        if self._members is not None and dim == self._stack_dim:
            return self
        check_even(self._shape, dim)
        if not self._shape[dim]:
            raise ShapeError(f"Dimension {dim} is empty, so a lazy stack would lose the keys.")
        return Public.lazy._of(unbind(self, dim), dim, resized(self._names, len(self._shape))[dim])

    def densify(self, layout: Any = None) -> Any:
        """Return the container with its lazy stacks really stacked.

        Arrays that differ in shape become nested tensors. A member that lacks a key gives an
        empty part, or None for non-tensor data. If the members differ in batch size, that of the
        result stops before the first size that differs.

        Args:
            layout: A torch layout, to get torch's own nested tensors instead of `NestedTensor`.

        Example:
            >>> lazy_stack([TensorDict(x=np.ones(n)) for n in (1, 2)]).densify()["x"].tolist()
            [[1.0], [1.0, 1.0]]
        """
        native = layout_name(layout)
        if all(node._members is None for _, node in self._tree()):
            return self
        return _densified(self, native, ())

    def to_padded_tensor(
        self, padding: float | Mapping[NestedKey, float] = 0.0, mask_key: NestedKey | None = None
    ) -> Any:
        """Return a dense container with each nested tensor, or uneven lazy entry, padded.

        Args:
            padding: One number, or one by key, with 0 for the keys left out.
            mask_key: Where to store the mask of the positions that hold data. All the padded
                entries must then have the same lengths.
        """
        found = list[tuple[Path, Ragged]]()
        if self._shape.count(-1) == 1 and self._stack_dim == 0 and self._members:
            # The padded dimension is a batch dimension, which non-tensor entries have too.
            dim = self._shape.index(-1) - 1
            result: Any = pad_sequence(self._members, dim, padding)
            lengths = [member._shape[dim] for member in self._members]
            like = result._arrays([])[:1] or [result._home().from_python(0)]
            mask = backend_of(like[0]).length_mask(like[0], lengths, dim + 1, result._shape, False)
        else:
            dense = self.densify()
            result = _padded(dense, padding_values(padding, dense, "padding"), found, ())
            mask = None if mask_key is None else _shared_mask(found)
        if mask_key is not None:
            path = to_path(mask_key)
            if result._find(path) is not None:
                raise ValueError(f"The mask would replace {show(path)}. Choose another mask_key.")
            with Edit(result, None) as edit:
                edit.placer.keep_backends()
                edit.set(result, path, mask)
        return result
