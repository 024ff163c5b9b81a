"""The keys, shapes and dtypes of an entry, which are known without reading its data."""

from typing import Any, NamedTuple

from tensordict._plan.dims import common_sizes
from tensordict._typing import Shape
from tensordict.backend._casts import native_dtype_name
from tensordict.backend._registry import find_backend

OBJECT = "object"
"""The dtype of non-tensor data."""


class Outline(NamedTuple):
    """An entry without its values.

    Attributes:
        shape: The whole shape, or the batch size of a container, with -1 for a size that varies.
        dtype: The name of the dtype. It is empty for a container.
        has_rows: Whether the shape starts with the batch size.
        entries: For a container, the outline of each entry.
        is_partial: Whether only some members of a lazy stack have the entry.
        others: What other members have in its place, if that differs in more than its sizes.
    """

    shape: Shape
    dtype: str
    has_rows: bool = True
    entries: dict[str, "Outline"] | None = None
    is_partial: bool = False
    others: tuple["Outline", ...] = ()

    def features(self, ndim: int) -> Shape:
        """Return the shape without the first `ndim` batch dimensions."""
        return self.shape[ndim:] if self.has_rows else self.shape


def array_outline(array: Any) -> Outline:
    """Return the outline of an array, or of what a framework's transform has put in its place."""
    backend = find_backend(array)
    if backend is not None:
        return Outline(tuple(array.shape), backend.dtype_name(array.dtype) or str(array.dtype))
    if hasattr(array, "shape") and hasattr(array, "dtype"):
        return Outline(tuple(array.shape), native_dtype_name(array.dtype) or str(array.dtype))
    return Outline((), OBJECT, has_rows=False)


def stacked_outline(
    members: list[Outline], dim: int, count: int, is_partial: bool = False
) -> Outline:
    """Return the outline of a stack of `count` members, given those of the ones that have it."""
    groups: dict[tuple[str, bool, int], list[Outline]] = {}
    for member in members:
        for form in (member, *member.others):
            # Containers and objects can always be read with fewer dimensions, and arrays cannot.
            rank = 0 if form.dtype in ("", OBJECT) else len(form.shape)
            groups.setdefault((form.dtype, form.has_rows, rank), []).append(form)
    first, *others = [_stacked_alike(group, dim, count) for group in groups.values()]
    is_partial = is_partial or any(member.is_partial for member in members)
    return Outline(
        first.shape, first.dtype, first.has_rows, first.entries, is_partial, tuple(others)
    )


def _stacked_alike(members: list[Outline], dim: int, count: int) -> Outline:
    first, sizes = members[0], common_sizes([member.shape for member in members])
    shape = (*sizes[:dim], count, *sizes[dim:]) if first.has_rows else sizes
    if first.entries is None:
        return Outline(shape, first.dtype, first.has_rows)
    columns: dict[str, list[Outline]] = {}
    for member in members:
        for key, inner in (member.entries or {}).items():
            columns.setdefault(key, []).append(inner)
    entries = {
        key: stacked_outline(column, dim, count, is_partial=len(column) < len(members))
        for key, column in columns.items()
    }
    return Outline(shape, "", entries=entries)
