"""The part of a backend for a library whose calls are quickest one array at a time."""

from collections.abc import Callable

from tensordict._keys import ENTRY_FAULTS
from tensordict._plan.index import Index
from tensordict._typing import Array, Shape
from tensordict.backend._primitives import Primitives


class LoopSupport(Primitives):
    """What saves time in a library that runs each call at once. See `Backend`."""

    def reshaper(self, ndim: int, shape: Shape) -> Callable[[Array], Array] | None:
        """Return `reshape` as a function of one array, if a loop over that is the faster way."""
        return None

    def indexer(self, index: Index, like: Array) -> Callable[[Array], Array] | None:
        """Like `reshaper`, for `index`. A basic index must then give views that share memory.

        The function may raise for an array that is not like `like`, and `index` then runs.
        """
        return None

    def reorderer(self, name: str, dim: int, amount: int) -> Callable[[Array], Array] | None:
        """Like `indexer`, for a copy along `dim` that a kernel makes faster than `take` does.

        `name` is "flip", "roll" by `amount` positions, or "repeat" the whole `amount` times.
        """
        return None

    def reduce_with_indices(
        self, name: str, arrays: list[Array], dim: int, keep: bool
    ) -> list[tuple[Array, Array]]:
        """Return "max", "min", "cummax" or "cummin" of each array, and where the values are."""
        dims = ((dim,),) * len(arrays)
        values = self.reduce(name, arrays, dims, keep)
        return list(zip(values, self.reduce(f"arg{name}", arrays, dims, keep)))

    def keeps_last_value(self, arrays: list[Array], index: Index, values: list[Array]) -> bool:
        """Tell whether `write` keeps the last of the values for a position that repeats.

        If it may keep any, the container first gives all those positions the last value.
        """
        return False

    def try_write(self, arrays: list[Array], index: Index, values: list[Array]) -> bool:
        """Check mutable arrays and write into them, or do nothing and return False.

        Each value has its target's dtype and the selection's shape, and no position repeats.
        Containers call `check_write` and `write` themselves, so an override changes nothing there.
        """
        try:
            self.check_write(arrays, values)
        except ENTRY_FAULTS:
            return False
        self.write(arrays, index, values)
        return True

    def combiner(self, name: str, like: Array) -> Callable[[Array, Array], Array] | None:
        """Like `indexer`, for `elementwise` on two arrays that have dimensions.

        Containers call `elementwise` itself, so an override changes nothing there.
        """
        return None
