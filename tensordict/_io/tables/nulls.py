"""The option `nulls=`, which chooses what missing values are read as."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensordict._io.tables.table import objects_of
from tensordict._keys import to_key, to_path
from tensordict._typing import Array, NestedKey, Path

_MODES = ("keep", "raise", "fill", "mask")
EXACT = 2**53
"""float64 represents every integer up to this magnitude exactly."""


class Nulls:
    """Applies one `nulls=` option to the columns of a table.

    Attributes:
        masks: For each column that needs one, an entry that is True where there is a value.
    """

    def __init__(self, mode: str, mask_key: NestedKey | None = None) -> None:
        if mode not in _MODES:
            raise ValueError(f"nulls must be one of {list(_MODES)}, got {mode!r}.")
        if mask_key is not None and mode != "mask":
            raise ValueError(f"mask_key needs nulls='mask', got nulls={mode!r}.")
        self.mode = mode
        self.mask_key = to_path("_mask" if mask_key is None else mask_key)
        self.masks: dict[Path, Any] = {}

    def objects(self, path: Path, items: list[Any], inside: bool = False) -> Any:
        """Return a non-tensor column. `inside` tells whether some items contain nested nulls."""
        if self.mode in ("raise", "mask"):
            rows = np.array([item is not None for item in items], bool)
            if not rows.all():
                self._note(path, rows)
            elif inside and self.mode == "raise":
                raise self._refusal(path, "inside its values")
        return objects_of(items)

    def dense(self, path: Path, values: Array, present: Array, as_objects: Any) -> Any:
        """Return the entry for a numeric column. `present` is False at nulls, or is None."""
        if present is None or present.all():
            return values
        each = present.reshape(len(present), -1)
        rows = each.all(1)
        mask = rows if (rows == each.any(1)).all() else present
        return self.numbers(path, values, present, mask, as_objects)

    def ragged(
        self,
        path: Path,
        values: Array,
        present: Array,
        rows: Array,
        wrap: Callable[[Array], Any],
        as_objects: Callable[[], list[Any]],
    ) -> Any:
        """Return the entry for a column of lists that differ in length.

        Args:
            path: The key of the column.
            values: The elements of all the lists, in one buffer.
            present: False for each null element, or None if there are none.
            rows: False for each row that is itself null.
            wrap: Makes a nested tensor from a buffer of the shape of `values`.
            as_objects: Returns the rows as Python objects.
        """
        if not rows.all() and self.mode == "keep":
            return objects_of(as_objects())
        if present is None or present.all():
            if not rows.all():
                self._note(path, rows)
            return wrap(values)
        result = self.numbers(path, values, present, wrap(present), as_objects)
        return wrap(result) if isinstance(result, np.ndarray) else result

    def numbers(self, path: Path, values: Array, present: Array, mask: Any, as_objects: Any) -> Any:
        """Fill `values` where `present` is False, and record `mask` or raise as the mode says.

        With "keep", a missing value must stay visible as NaN. If the values cannot become floats
        unchanged, the result is a non-tensor column of `as_objects()`.
        """
        self._note(path, mask)
        kind = values.dtype.kind
        if self.mode == "keep" and kind in "biu":
            known = values[present]
            if kind == "b" or max(int(known.max(initial=0)), -int(known.min(initial=0))) > EXACT:
                return objects_of(as_objects())
            values = values.astype(np.float64)
        filled = values.copy()
        filled[~present] = 0 if filled.dtype.kind in "biu" else np.nan
        return filled

    def _note(self, path: Path, mask: Any) -> None:
        if self.mode == "raise":
            by_row = isinstance(mask, np.ndarray)
            where = f"first in row {np.argwhere(~mask)[0, 0]}" if by_row else "inside its lists"
            raise self._refusal(path, where)
        if self.mode == "mask":
            self.masks[path] = mask

    def _refusal(self, path: Path, where: str) -> ValueError:
        return ValueError(
            f"The column {to_key(path)!r} has null values, {where}. Pass nulls='keep' to get NaN "
            "or None, nulls='fill' to fill them, or nulls='mask' to fill them and get a mask."
        )
