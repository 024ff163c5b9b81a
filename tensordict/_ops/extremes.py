"""Largest and smallest values, and where they are."""

from typing import Any, NamedTuple

from tensordict._errors import DimError
from tensordict._ops.reduce import Dims
from tensordict._ops.reducing import Reduction
from tensordict._ops.structure import StructureOps
from tensordict._plan.dims import to_int


class Extremes(NamedTuple):
    """What `max`, `min`, `cummax` and `cummin` give along a dimension."""

    values: Any
    indices: Any


class ExtremeOps(StructureOps):
    """The reductions that pick an element. NaN is both the largest and the smallest."""

    def _located(self, name: str, dim: Any, keep: bool, together: Any, indices: bool) -> Any:
        if dim is None or not indices:
            return Reduction(name, keep=keep).of(self, dim, together)
        if not isinstance(dim, str):
            dim = to_int(dim, "dim")
        elif not together:
            raise DimError(f"{name} gives indices along one batch dimension. Use a{name} instead.")
        arrays = self.filter_non_tensor_data()
        return Extremes(
            *[Reduction(n, keep=keep).of(arrays, dim, together) for n in (name, "arg" + name)]
        )

    def max(
        self,
        dim: int | str | None = None,
        keepdim: bool = False,
        *,
        reduce: bool | None = None,
        return_indices: bool = True,
    ) -> Any:
        """Return the largest element of each array, or `(values, indices)` along `dim`.

        That pair has no non-tensor entries, and gives the first index at a tie. With
        `return_indices=False` this is `amax`. See `sum` for the other arguments.

        Example:
            >>> values, indices = TensorDict(x=np.array([3, 9, 4]), batch_size=[3]).max(0)
            >>> values["x"], indices["x"]
            (array(9), array(1))
        """
        return self._located("max", dim, keepdim, reduce, return_indices)

    def min(
        self,
        dim: int | str | None = None,
        keepdim: bool = False,
        *,
        reduce: bool | None = None,
        return_indices: bool = True,
    ) -> Any:
        """Return the smallest element of each array. See `max`."""
        return self._located("min", dim, keepdim, reduce, return_indices)

    def amax(self, dim: Dims = None, keepdim: bool = False, *, reduce: bool | None = None) -> Any:
        """Return the largest values of each array. See `sum`."""
        return Reduction("max", keep=keepdim).of(self, dim, reduce)

    def amin(self, dim: Dims = None, keepdim: bool = False, *, reduce: bool | None = None) -> Any:
        """Return the smallest values of each array. See `sum`."""
        return Reduction("min", keep=keepdim).of(self, dim, reduce)

    def cummax(self, dim: int, *, reduce: bool | None = None, return_indices: bool = True) -> Any:
        """Return the running maximum along a batch dimension, and the last index that has it."""
        return self._located("cummax", to_int(dim, "dim"), False, reduce, return_indices)

    def cummin(self, dim: int, *, reduce: bool | None = None, return_indices: bool = True) -> Any:
        """Return the running minimum along a batch dimension, and the last index that has it."""
        return self._located("cummin", to_int(dim, "dim"), False, reduce, return_indices)
