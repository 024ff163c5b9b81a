"""Reductions, and the largest and smallest values."""

from typing import Any, Self, overload

from tensordict._errors import DimError, EntryError
from tensordict._methods.keys import KeyMethods
from tensordict._ops.extremes import Extremes
from tensordict._ops.output import write_out
from tensordict._ops.reductions import (
    INTERPOLATIONS,
    Dims,
    Reduction,
    Rename,
    has_truth,
    to_fractions,
)
from tensordict._plan.dims import to_int


class ReductionMethods(KeyMethods):
    """Reductions. Unbatched arrays, and non-tensor values that all rows share, are kept.

    To the methods that pick an element, NaN is both the largest and the smallest.
    """

    # Section: Reductions.

    def sum(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: bool | None = None,
        key_transform: Rename = None,
    ) -> Any:
        """Return the sum of each array.

        Args:
            dim: Batch dimensions; or "feature" for all the others; or None for everything.
            keepdim: Keep the reduced dimensions, with size 1.
            dtype: Cast to it first.
            reduce: Sum across the entries too, and return one array.
            key_transform: Renames every key of the result.

        Example:
            >>> td = TensorDict(x=np.ones((2, 3)), y=np.ones(2), batch_size=[2])
            >>> td.sum(0)["x"], td.sum("feature")["x"], td.sum(reduce=True)
            (array([2., 2., 2.]), array([3., 3.]), array(8.))
        """
        return Reduction("sum", keep=keepdim, dtype=dtype).of(self, dim, reduce, key_transform)

    def mean(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: bool | None = None,
        key_transform: Rename = None,
    ) -> Any:
        """Return the mean of each array, which must be floating-point. See `sum`."""
        return Reduction("mean", keep=keepdim, dtype=dtype).of(self, dim, reduce, key_transform)

    def prod(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: bool | None = None,
    ) -> Any:
        """Return the product of each array. See `sum`."""
        return Reduction("prod", keep=keepdim, dtype=dtype).of(self, dim, reduce)

    def nansum(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: bool | None = None,
    ) -> Any:
        """Like `sum`, but leave out NaN."""
        return Reduction("nansum", keep=keepdim, dtype=dtype).of(self, dim, reduce)

    def nanmean(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: bool | None = None,
    ) -> Any:
        """Like `mean`, but leave out NaN."""
        return Reduction("nanmean", keep=keepdim, dtype=dtype).of(self, dim, reduce)

    def var(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        correction: float = 1,
        reduce: bool | None = None,
        key_transform: Rename = None,
    ) -> Any:
        """Return the variance of each array, over its count less `correction`. See `sum`."""
        return Reduction("var", correction, keep=keepdim).of(self, dim, reduce, key_transform)

    def std(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        correction: float = 1,
        reduce: bool | None = None,
        key_transform: Rename = None,
    ) -> Any:
        """Return the square root of `var`."""
        return Reduction("std", correction, keep=keepdim).of(self, dim, reduce, key_transform)

    def quantile(
        self,
        q: Any,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
        reduce: bool | None = None,
        key_transform: Rename = None,
    ) -> Any:
        """Return a quantile of each array.

        Args:
            q: A fraction, or a sequence of them, which adds a leading dimension.
            dim: As for `sum`.
            keepdim: As for `sum`.
            interpolation: "linear", "lower", "higher", "midpoint" or "nearest".
            reduce: As for `sum`.
            key_transform: As for `sum`.
        """
        if interpolation not in INTERPOLATIONS:
            raise EntryError(f"interpolation is {interpolation!r}. Use one of {INTERPOLATIONS}.")
        quantile = Reduction("quantile", to_fractions(q), interpolation, keep=keepdim)
        return quantile.of(self, dim, reduce, key_transform)

    def norm(self, *, out: Any = None, dtype: Any = None, key_transform: Rename = None) -> Any:
        """Return the Euclidean norm of all the elements of each array."""
        return write_out(Reduction("norm", dtype=dtype).of(self, None, None, key_transform), out)

    def logsumexp(self, dim: Dims = None, keepdim: bool = False, *, out: Any = None) -> Self:
        """Return `log(sum(exp(x)))` without overflow, by default over all batch dimensions."""
        return write_out(Reduction("logsumexp", keep=keepdim).per_entry(self, dim, False), out)

    def softmax(self, dim: int, dtype: Any = None) -> Self:
        """Return the exponentials, scaled to add up to 1 along a batch dimension."""
        result: Self = Reduction("softmax", dtype=dtype).of(self, to_int(dim, "dim"))
        return result

    @overload
    def all(self, dim: None = None) -> bool: ...
    @overload
    def all(self, dim: int) -> Self: ...
    def all(self, dim: int | None = None) -> Any:
        """Tell whether every element is true, or return that along one batch dimension."""
        if dim is None:
            return not has_truth(self, "all", False)
        return Reduction("all", dtype="bool").per_entry(self, dim)

    @overload
    def any(self, dim: None = None) -> bool: ...
    @overload
    def any(self, dim: int) -> Self: ...
    def any(self, dim: int | None = None) -> Any:
        """Tell whether any element is true, or return that along one batch dimension."""
        if dim is None:
            return has_truth(self, "any", True)
        return Reduction("any", dtype="bool").per_entry(self, dim)

    def _located(self, name: str, dim: Any, keep: bool, together: Any, indices: bool) -> Any:
        if dim is None or not indices:
            return Reduction(name, keep=keep).of(self, dim, together)
        if not isinstance(dim, str):
            dim = to_int(dim, "dim")
        elif not together:
            raise DimError(f"{name} gives indices along one batch dimension. Use a{name} instead.")
        arrays = self.filter_non_tensor_data()
        if not together:
            return Extremes(*Reduction(name, keep=keep).with_indices(arrays, dim))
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
