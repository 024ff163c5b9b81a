"""What a spec says about one key."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tensordict._entries.outline import OBJECT
from tensordict._errors import SpecError
from tensordict._spec.dtypes import to_dtype

if TYPE_CHECKING:
    from tensordict._spec.spec import Spec

Sizes = tuple[int | str | None, ...]
RAGGED = -1


@dataclass(frozen=True, init=False, repr=False)
class SpecEntry:
    """The expected shape and dtype of one entry in a `Spec`. Refer to it as `Spec.Entry`.

    Args:
        shape: The sizes after the batch dimensions, or None for any shape. A size is an int, a
            name that must stand for one size throughout the spec, -1 for a size that may differ
            from row to row, or None for any.
        dtype: A name, a library's dtype, a family such as "floating" or "integer", "object" for
            non-tensor data, or None for any. Pass a `Spec` or a dict to describe a nested
            container. `shape` then lists the batch dimensions that it has beyond its parent's.
        optional: Whether the key may be absent.
        unbatched: Whether the entry is an `UnbatchedTensor`. `shape` is then its full shape.

    Example:
        >>> spec = Spec(mask=Spec.Entry(("time",), "bool", optional=True))
        >>> spec.check(TensorDict())
        {}
    """

    if TYPE_CHECKING:
        _spec_class: ClassVar[type[Spec]]  # Its module, which imports this one, sets it.

    shape: Sizes | None
    dtype: "str | Spec | None"
    optional: bool
    unbatched: bool

    def __init__(
        self, shape: Any, dtype: Any, *, optional: bool = False, unbatched: bool = False
    ) -> None:
        if isinstance(dtype, (Mapping, self._spec_class)):
            dtype = self._spec_class(dtype)
        elif dtype is not None:
            dtype = to_dtype(dtype)
        if not (isinstance(optional, bool) and isinstance(unbatched, bool)):
            raise SpecError(
                f"optional and unbatched must be True or False, got {optional!r} and {unbatched!r}."
            )
        is_nested = isinstance(dtype, self._spec_class)
        if unbatched and (is_nested or dtype == OBJECT):
            raise SpecError("Only an array can be unbatched. Drop unbatched=True.")
        if is_nested and shape is None:
            raise SpecError("A nested container needs a shape. Use () for no further dimensions.")
        object.__setattr__(self, "shape", None if shape is None else _to_sizes(shape))
        object.__setattr__(self, "dtype", dtype)
        object.__setattr__(self, "optional", optional)
        object.__setattr__(self, "unbatched", unbatched)

    @property
    def _nested(self) -> "Spec | None":
        """The spec of the nested container that the entry describes, if it describes one."""
        return None if self.dtype is None or isinstance(self.dtype, str) else self.dtype

    @property
    def _flags(self) -> dict[str, bool]:
        """The keywords that are set."""
        return {name: True for name in ("optional", "unbatched") if getattr(self, name)}

    def __repr__(self) -> str:
        flags = "".join([f", {name}=True" for name in self._flags])
        return f"Spec.Entry({self.shape!r}, {self.dtype!r}{flags})"


def _to_sizes(shape: Any) -> Sizes:
    if not isinstance(shape, (tuple, list)):
        raise SpecError(f"A shape is a tuple of sizes, got {shape!r}. For one size, write (n,).")
    return tuple([_to_size(size) for size in shape])


def _to_size(size: Any) -> int | str | None:
    if size is None or (isinstance(size, str) and size.isidentifier()):
        return size
    if is_whole_number(size) and size >= RAGGED:
        return operator.index(size)
    raise SpecError(
        f"{size!r} is not a size. Use an int, a name such as 'd', -1 for a ragged size, "
        "or None for any."
    )


def is_whole_number(value: Any) -> bool:
    """Tell whether a value is an int of Python or of NumPy."""
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool)
