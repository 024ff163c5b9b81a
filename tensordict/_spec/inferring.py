"""Finding the spec that a container has."""

from collections.abc import Mapping
from typing import Any

from tensordict._entries.outline import Outline
from tensordict._errors import SpecError
from tensordict._keys import show
from tensordict._plan.dims import common_sizes
from tensordict._spec.entry import SpecEntry, is_whole_number
from tensordict._typing import Path


def entries_for(outlines: Mapping[str, Outline], ndim: int, path: Path) -> dict[str, SpecEntry]:
    """Return the strictest spec entries that match a container with `ndim` batch dimensions."""
    return {key: _entry_for(outline, ndim, (*path, key)) for key, outline in outlines.items()}


def _entry_for(outline: Outline, ndim: int, path: Path) -> SpecEntry:
    forms = (outline, *outline.others)
    if len({(form.entries is None, form.has_rows) for form in forms}) > 1:
        raise SpecError(
            f"The members of the lazy stack hold different kinds of entry as {show(path)}, so no "
            "spec fits them all. Exclude the entry, or take the spec of each member."
        )
    shapes = [form.features(ndim) for form in forms]
    shape = None
    if len({len(each) for each in shapes}) == 1:
        sizes = common_sizes(shapes) if outline.others else shapes[0]
        # A lazy array may not know a size yet, and a tracer may have a symbol for it.
        shape = [size if is_whole_number(size) else None for size in sizes]
    dtype: Any = None
    if outline.entries is not None:
        dtype = entries_for(outline.entries, len(outline.shape), path)
    elif all(form.dtype == outline.dtype for form in forms):
        dtype = outline.dtype
    try:
        return SpecEntry(shape, dtype, optional=outline.is_partial, unbatched=not outline.has_rows)
    except SpecError as error:
        raise SpecError(f"No spec fits {show(path)}, so exclude it. {error}") from None
