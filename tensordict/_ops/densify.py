"""Converting lazy stacks to nested tensors (`densify`), and those to padded arrays."""

from collections.abc import Callable
from typing import Any

from tensordict._core.fill import filled
from tensordict._core.join import join
from tensordict._core.node import Node
from tensordict._core.padding import refuse_number_lists
from tensordict._entries.base import Entry, loaded
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import PartsOnDisk
from tensordict._entries.parts import Parts
from tensordict._entries.ragged import Ragged
from tensordict._entries.stacked import Stacked
from tensordict._entries.traced_parts import TracedParts
from tensordict._errors import EntryError, ShapeError
from tensordict._keys import ENTRY_FAULTS, at_key, show
from tensordict._ops.padding import PadOptions
from tensordict._ops.regroup import as_nested, padded, padding_mask
from tensordict._plan.dims import compact, even_prefix, resized
from tensordict._typing import Path, Scalar, Shape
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
            f"Only some members of the lazy stack have {show(path)}. It has no dimension after the "
            "batch dimensions, so it cannot be left empty in the other members. Exclude the entry, "
            "or set it in every member."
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
        return densified(Node._stack_class._of(entries, dim), native, path)
    entries = [entry.folded(len(lead)) if type(entry) is NonTensor else entry for entry in entries]
    is_dense = [not isinstance(entry, Entry) for entry in entries]
    if any(isinstance(entry, Ragged) for entry in entries) or (
        all(is_dense) and len({tuple(entry.shape) for entry in entries}) > 1
    ):
        try:
            if not lead:
                return as_nested(Stacked(entries, dim, list), native)
            entries = [
                Ragged._public_class._of(Parts.of_dense(entry, len(lead)), lead, native)
                if dense
                else entry
                for entry, dense in zip(entries, is_dense)
            ]
        except ENTRY_FAULTS as error:
            raise at_key(error, path) from error
    rows = [members[0]._plain({key: entry}, lead) for entry in entries]
    return join(rows, dim, stack=True)._data[key]


def densified(node: Node, native: str | None, path: Path) -> Any:
    """Replace each lazy stack by a dense container, with nested tensors where shapes differ.

    `native` names the framework's own layout in which users get those nested tensors, if any.
    """
    if node._members is None:
        data = {
            key: densified(entry, native, (*path, key))
            if isinstance(entry, Node)
            else loaded(entry)
            for key, entry in node._data.items()
        }
        return node._derive(data, node._shape, node._names)
    members, dim = [densified(member, native, path) for member in node._members], node._stack_dim
    shape = even_prefix(node._shape)
    lead = shape[:dim] + shape[dim + 1 :]
    keys = dict.fromkeys([key for member in members for key in member._data])
    data = {key: _column(members, key, lead, dim, native, (*path, key)) for key in keys}
    return node._derive(data, shape, compact(resized(node._names, len(shape))))


def with_padded_entries(
    node: Node,
    value_of: Callable[[Path], Scalar],
    options: PadOptions,
    masks: list[tuple[Path, Ragged]],
    path: Path,
) -> Any:
    """Pad every nested tensor in a container, and append each original to `masks`."""
    data = {}
    for key, entry in node._data.items():
        if isinstance(entry, Node):
            entry = with_padded_entries(entry, value_of, options, masks, (*path, key))
        elif isinstance(entry, (Ragged, PartsOnDisk)):
            entry = loaded(entry)
            masks.append(((*path, key), entry))
            entry = padded(entry, value_of((*path, key)), options, (*path, key))
        else:
            refuse_number_lists([entry], (*path, key))
        data[key] = entry
    return node._derive(data, node._shape, node._names)


def shared_mask(found: list[tuple[Path, Any]], options: PadOptions) -> Any:
    """Return one padding mask for several nested tensors, which must have the same lengths."""
    if not found:
        raise EntryError(
            "mask_key was given, but no entry needs padding, so there is no mask. Omit mask_key."
        )
    first = found[0][1]._parts()
    for path, entry in found:
        parts = entry._parts()
        if parts.is_traced or first.is_traced:
            first = TracedParts.of(first).agreeing_with(TracedParts.of(parts))
        elif (
            parts.head != first.head
            or (parts.sizes[:, : parts.head] != first.sizes[:, : first.head]).any()
        ):
            raise ShapeError(
                f"mask_key stores a single mask, but {show(found[0][0])} and {show(path)} have "
                "different lengths. Use pad_sequence with return_mask=True, which returns a mask "
                "for each entry."
            )
    return padding_mask(found[0][1]._like(first), options, found[0][0])
