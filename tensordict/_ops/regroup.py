"""Reading an entry whose rows may differ in shape as a list, a padded array or a nested tensor."""

from typing import Any

from tensordict._core.fill import scalar_for, to_scalar
from tensordict._core.node import Node
from tensordict._core.transform import unbind
from tensordict._entries.base import Entry, kind_name, loaded
from tensordict._entries.parts import Parts
from tensordict._entries.ragged import Ragged, as_native, pack_parts
from tensordict._entries.stacked import Stacked
from tensordict._errors import BackendError, EntryError, ShapeError
from tensordict._keys import ENTRY_FAULTS, at_key, show
from tensordict._ops.padding import PadOptions
from tensordict._typing import Array, Path, Scalar, Shape


def layout_name(layout: Any) -> str | None:
    """Return "jagged" or "strided" for one of torch's layouts, or None for None."""
    name = None if layout is None else str(layout).rpartition(".")[2]
    if name not in (None, "jagged", "strided"):
        raise BackendError(
            f"Nested tensors have no layout {layout!r}. Use the jagged or the strided layout, "
            "or omit layout."
        )
    return name


def _arrays_of(entry: Any) -> tuple[list[Array], Shape]:
    """Return the arrays of an entry of (possibly nested) lazy stacks, and the stacks' lengths."""
    entry = loaded(entry)
    if isinstance(entry, Ragged):
        return entry._parts().arrays(), entry._shape
    if type(entry) is not Stacked:
        if isinstance(entry, Entry):
            raise EntryError(
                "as_padded_tensor and as_nested_tensor need arrays, but this entry is "
                f"{kind_name(entry)}. Call get without those options."
            )
        return [entry], ()
    found = [_arrays_of(inner) for inner in entry.entries]
    if len({shape for _, shape in found}) > 1:
        raise ShapeError(
            "The inner lazy stacks have different lengths, so their arrays do not form one "
            "padded or nested tensor. Use as_list=True."
        )
    return [array for arrays, _ in found for array in arrays], (len(found), *found[0][1])


def as_nested(entry: Any, native: str | None = None) -> Any:
    """Return a stacked, ragged or dense entry as a nested tensor, with the stacks first."""
    if isinstance(entry, Ragged):
        return entry if native is None else entry._over(entry._store, entry._layout, native)
    if not isinstance(entry, Entry):
        if entry.ndim < 2:
            raise ShapeError(
                f"The rows of an array of shape {list(entry.shape)} have no dimensions to pad or "
                "nest. Call get without as_padded_tensor and as_nested_tensor."
            )
        return Ragged._public_class._of(Parts.of_dense(entry, 1), (entry.shape[0],), native)
    arrays, shape = _arrays_of(entry)
    return Ragged._public_class._of(pack_parts(arrays), shape, native)


def padded(
    entry: Ragged, value: Scalar, options: PadOptions, path: Path, size: Shape | None = None
) -> Array:
    """Pad each part to the shape `size`, or as `options` say, and return one dense array."""
    parts = entry._parts()
    number = scalar_for(value, parts.values, path, "Pad with another value.")
    size = options.shape_for(parts, path) if size is None else size
    return entry._by_row(parts.padded(size, number, options.left))


def padding_mask(entry: Ragged, options: PadOptions, path: Path) -> Array:
    """Return the mask of real data for `padded`. It has no dimensions after the last ragged one."""
    parts = entry._parts()
    shape = options.shape_for(parts, path)[: parts.head]
    return entry._by_row(parts.mask_array(shape, options.left))


def _as_list(holder: Node, entry: Any) -> list[Any]:
    if type(entry) is Stacked:
        return [
            _as_list(holder, e) if type(e) is Stacked else holder._exposed(e) for e in entry.entries
        ]
    if isinstance(entry, Node) and entry._members is not None:
        return list(entry._members)
    shape = entry._shape[:1] if isinstance(entry, Entry) else tuple(entry.shape[:1])
    if not shape:
        raise ShapeError(
            "The entry has no dimensions, so it cannot be split into a list. "
            "Call get without as_list."
        )
    rows = unbind(holder._plain({"item": entry}, shape), 0)
    return [row._exposed(row._data["item"]) for row in rows]


def regrouped(
    holder: Node,
    entry: Any,
    path: Path,
    *,
    as_list: bool = False,
    as_padded_tensor: bool = False,
    as_nested_tensor: bool = False,
    padding_value: Any = None,
    padding_side: str | None = None,
    length: int | None = None,
    pad_to_multiple_of: int | None = None,
    layout: Any = None,
) -> Any:
    """Return an entry in the form that the keywords of `get` ask for."""
    if bool(as_list) + bool(as_padded_tensor) + bool(as_nested_tensor) > 1:
        raise TypeError(
            f"Pass only one of as_list, as_padded_tensor and as_nested_tensor to read {show(path)}."
        )
    for_padding = (padding_value, padding_side, length, pad_to_multiple_of)
    if not as_padded_tensor and any(option is not None for option in for_padding):
        raise TypeError(
            "length, pad_to_multiple_of, padding_value and padding_side can only be used with "
            "as_padded_tensor=True."
        )
    if not as_nested_tensor and layout is not None:
        raise TypeError("layout can only be used with as_nested_tensor=True.")
    entry, options = loaded(entry), PadOptions(padding_side or "right", length, pad_to_multiple_of)
    value = to_scalar(0 if padding_value is None else padding_value, "padding_value")
    try:
        if as_list:
            return _as_list(holder, entry)
        if as_nested_tensor:
            nested = as_nested(entry, layout_name(layout))
            native = as_native(nested)
            if layout is not None and native is nested:
                raise BackendError(
                    f"The backend of this entry cannot store it with layout={layout!r}. "
                    "Omit layout to get a NestedTensor."
                )
            return native
        if as_padded_tensor and (isinstance(entry, Entry) or options.sets_length):
            is_of_numbers = type(entry) is Stacked and _arrays_of(entry)[0][0].ndim == 0
            if is_of_numbers and not options.sets_length:
                return entry._stored()
            return padded(as_nested(entry), value, options, ())
    except ENTRY_FAULTS as error:
        raise at_key(error, path) from error
    return holder._exposed(entry)
