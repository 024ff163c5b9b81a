"""Optional shortcuts for a library that is fastest when it is called on one array at a time."""

from collections.abc import Callable

from tensordict._keys import ENTRY_FAULTS
from tensordict._plan.index import Index
from tensordict._typing import Array, Shape
from tensordict.backend._primitives import Primitives


class LoopSupport(Primitives):
    """Shortcuts for a library that runs each call immediately. See `Backend`."""

    def reshaper(self, ndim: int, shape: Shape) -> Callable[[Array], Array] | None:
        """Return a function that does `reshape` for one array, or None to use `reshape` itself.

        Override this if calling that function in a loop is faster.
        """
        return None

    def indexer(self, index: Index, like: Array) -> Callable[[Array], Array] | None:
        """Return a function that does `index` for one array, or None to use `index` itself.

        For an index without arrays, the function must return views. It may raise an error for an
        array that differs from `like`, for example in its device. The container then calls `index`
        instead.
        """
        return None

    def reorderer(self, name: str, dim: int, amount: int) -> Callable[[Array], Array] | None:
        """Return a function that reorders one array along `dim` into a copy, or None to use `take`.

        Args:
            name: "flip", "roll" or "repeat".
            dim: The dimension to reorder.
            amount: The shift for "roll". For "repeat", the number of times to tile the dimension.
        """
        return None

    def reduce_with_indices(
        self, name: str, arrays: list[Array], dim: int, keep: bool
    ) -> list[tuple[Array, Array]]:
        """Return `(values, indices)` of "max", "min", "cummax" or "cummin" for each array."""
        dims = ((dim,),) * len(arrays)
        values = self.reduce(name, arrays, dims, keep)
        return list(zip(values, self.reduce(f"arg{name}", arrays, dims, keep)))

    def keeps_last_value(self, arrays: list[Array], index: Index, values: list[Array]) -> bool:
        """Tell whether `write` is sure to keep the last value when `index` repeats a position.

        If not, the container first replaces all the values for such a position with the last one.
        """
        return False

    def try_write(self, arrays: list[Array], index: Index, values: list[Array]) -> bool:
        """Write into mutable arrays and return True, or write nothing and return False.

        Each value must have its target's dtype and the selection's shape, and no position may
        repeat. Containers do not call this method, so overriding it has no effect on them. They
        call `check_write` and `write`.
        """
        try:
            self.check_write(arrays, values)
        except ENTRY_FAULTS:
            return False
        self.write(arrays, index, values)
        return True

    def combiner(self, name: str, like: Array) -> Callable[[Array, Array], Array] | None:
        """Return a function that does `elementwise` for two arrays that are not 0-d, or None.

        Containers do not call this method, so overriding it has no effect on them. They call
        `elementwise`.
        """
        return None
