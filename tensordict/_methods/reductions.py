"""Reductions, and the largest and smallest values."""

from typing import Any, Literal, Self, overload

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
from tensordict._typing import Array


class ReductionMethods(KeyMethods):
    """Reductions. The docstring of `sum` has the rules that they share."""

    # Section: Reductions.

    @overload
    def sum(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: Literal[False] | None = None,
        key_transform: Rename = None,
    ) -> Self: ...
    @overload
    def sum(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: bool | None,
        key_transform: Rename = None,
    ) -> Array: ...
    def sum(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: bool | None = None,
        key_transform: Rename = None,
    ) -> Any:
        """Sum each array, and return a container of the sums.

        An `UnbatchedTensor` is passed to the result unchanged. A non-tensor entry is kept if its
        value is the same along the reduced dimensions, and raises an error if the values differ.

        Args:
            dim: The batch dimension to reduce, or a tuple of batch dimensions. "feature" reduces
                all the dimensions that come after the batch dimensions. The default, None, reduces
                each array to one number.
            keepdim: Keep the reduced dimensions, with size 1. You cannot combine this with
                `dim="feature"`.
            dtype: Cast the arrays to this dtype before reducing them.
            reduce: Also reduce across the entries, and return one array instead of a container.
            key_transform: A function that renames the keys of the result. It is called with each
                string key, at every level of nesting.

        Example:
            >>> td = TensorDict(x=np.ones((2, 3)), y=np.ones(2), batch_size=[2])
            >>> td.sum(0)["x"]
            array([2., 2., 2.])
            >>> td.sum("feature")["x"]
            array([3., 3.])
            >>> td.sum(reduce=True)
            array(8.)
        """
        return Reduction("sum", keep=keepdim, dtype=dtype).of(self, dim, reduce, key_transform)

    @overload
    def mean(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: Literal[False] | None = None,
        key_transform: Rename = None,
    ) -> Self: ...
    @overload
    def mean(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: bool | None,
        key_transform: Rename = None,
    ) -> Array: ...
    def mean(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: bool | None = None,
        key_transform: Rename = None,
    ) -> Any:
        """Average each array, and return a container of the means.

        See `sum` for the arguments. Integer and boolean arrays raise an error, unless you pass a
        floating-point `dtype`.

        Example:
            >>> td = TensorDict(x=np.array([[1.0, 2.0], [3.0, 6.0]]), batch_size=[2])
            >>> td.mean(0)["x"]
            array([2., 4.])
            >>> td.mean()["x"]
            array(3.)
        """
        return Reduction("mean", keep=keepdim, dtype=dtype).of(self, dim, reduce, key_transform)

    @overload
    def prod(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: Literal[False] | None = None,
    ) -> Self: ...
    @overload
    def prod(
        self, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None, reduce: bool | None
    ) -> Array: ...
    def prod(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: bool | None = None,
    ) -> Any:
        """Return the product of the elements of each array. See `sum` for the arguments."""
        return Reduction("prod", keep=keepdim, dtype=dtype).of(self, dim, reduce)

    @overload
    def nansum(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: Literal[False] | None = None,
    ) -> Self: ...
    @overload
    def nansum(
        self, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None, reduce: bool | None
    ) -> Array: ...
    def nansum(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: bool | None = None,
    ) -> Any:
        """Sum each array, ignoring NaN values. See `sum` for the arguments."""
        return Reduction("nansum", keep=keepdim, dtype=dtype).of(self, dim, reduce)

    @overload
    def nanmean(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: Literal[False] | None = None,
    ) -> Self: ...
    @overload
    def nanmean(
        self, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None, reduce: bool | None
    ) -> Array: ...
    def nanmean(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: bool | None = None,
    ) -> Any:
        """Average each array, ignoring NaN values. See `sum` for the arguments."""
        return Reduction("nanmean", keep=keepdim, dtype=dtype).of(self, dim, reduce)

    @overload
    def var(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        correction: float = 1,
        reduce: Literal[False] | None = None,
        key_transform: Rename = None,
    ) -> Self: ...
    @overload
    def var(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        correction: float = 1,
        reduce: bool | None,
        key_transform: Rename = None,
    ) -> Array: ...
    def var(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        correction: float = 1,
        reduce: bool | None = None,
        key_transform: Rename = None,
    ) -> Any:
        """Return the variance of each array.

        For `n` elements, the divisor is `n - correction`. The default of 1 gives the sample
        variance on every backend, as in torch. Pass `correction=0` to match `numpy.var`. See `sum`
        for the other arguments.
        """
        return Reduction("var", correction, keep=keepdim).of(self, dim, reduce, key_transform)

    @overload
    def std(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        correction: float = 1,
        reduce: Literal[False] | None = None,
        key_transform: Rename = None,
    ) -> Self: ...
    @overload
    def std(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        correction: float = 1,
        reduce: bool | None,
        key_transform: Rename = None,
    ) -> Array: ...
    def std(
        self,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        correction: float = 1,
        reduce: bool | None = None,
        key_transform: Rename = None,
    ) -> Any:
        """Return the standard deviation of each array.

        For `n` elements, the divisor is `n - correction`. The default of 1 gives the sample
        standard deviation on every backend, as in torch. Pass `correction=0` to match `numpy.std`.
        See `sum` for the other arguments.

        Example:
            >>> td = TensorDict(x=np.array([1.0, 3.0, 5.0]), batch_size=[3])
            >>> ((td - td.mean(0)) / td.std(0))["x"]
            array([-1.,  0.,  1.])
        """
        return Reduction("std", correction, keep=keepdim).of(self, dim, reduce, key_transform)

    @overload
    def quantile(
        self,
        q: Any,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
        reduce: Literal[False] | None = None,
        key_transform: Rename = None,
    ) -> Self: ...
    @overload
    def quantile(
        self,
        q: Any,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
        reduce: bool | None,
        key_transform: Rename = None,
    ) -> Array: ...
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
            q: A number from 0 to 1, or a sequence of such numbers. With a sequence, each result has
                an extra first dimension, with one item for each number.
            dim: The dimensions to reduce. See `sum`.
            keepdim: Keep the reduced dimensions, with size 1.
            interpolation: How to compute a quantile that falls between two elements. The choices
                are "linear", "lower", "higher", "midpoint" and "nearest", as in `numpy.quantile`.
            reduce: Also reduce across the entries, and return one array instead of a container.
            key_transform: A function that renames the keys of the result. See `sum`.

        Example:
            >>> td = TensorDict(x=np.array([1.0, 2.0, 9.0]), batch_size=[3])
            >>> td.quantile(0.5, dim=0)["x"]
            array(2.)
        """
        if interpolation not in INTERPOLATIONS:
            raise EntryError(f"interpolation is {interpolation!r}. Use one of {INTERPOLATIONS}.")
        quantile = Reduction("quantile", to_fractions(q), interpolation, keep=keepdim)
        return quantile.of(self, dim, reduce, key_transform)

    def norm(self, *, out: Any = None, dtype: Any = None, key_transform: Rename = None) -> Self:
        """Return a container with the Euclidean norm of each array, taken over all its elements.

        Args:
            out: A container to write the result into. It is then returned.
            dtype: Cast the arrays to this dtype first.
            key_transform: A function that renames the keys of the result. See `sum`.

        Example:
            >>> TensorDict(w=np.array([3.0, 4.0])).norm()["w"]
            array(5.)
        """
        result: Self = Reduction("norm", dtype=dtype).of(self, None, None, key_transform)
        return write_out(result, out)

    def logsumexp(self, dim: Dims = None, keepdim: bool = False, *, out: Any = None) -> Self:
        """Return `log(sum(exp(x)))` for each array, computed in a way that avoids overflow.

        Args:
            dim: The dimensions to reduce, as in `sum`. Unlike in `sum`, the default reduces only
                the batch dimensions.
            keepdim: Keep the reduced dimensions, with size 1.
            out: A container to write the result into. It is then returned.
        """
        return write_out(Reduction("logsumexp", keep=keepdim).per_entry(self, dim, False), out)

    def softmax(self, dim: int, dtype: Any = None) -> Self:
        """Return the softmax of each array along the batch dimension `dim`.

        If you pass `dtype`, the arrays are cast to that dtype first.
        """
        result: Self = Reduction("softmax", dtype=dtype).of(self, to_int(dim, "dim"))
        return result

    @overload
    def all(self, dim: None = None) -> bool: ...
    @overload
    def all(self, dim: int) -> Self: ...
    def all(self, dim: int | None = None) -> Any:
        """Return True if every element of every array is true.

        With `dim`, reduce only that batch dimension, and return a container of boolean arrays.

        Example:
            >>> td = TensorDict(x=np.array([[1, 2], [0, 3]]), batch_size=[2, 2])
            >>> (td > 0).all()
            False
            >>> (td > 0).all(1)["x"]
            array([ True, False])
        """
        if dim is None:
            return not has_truth(self, "all", False)
        return Reduction("all", dtype="bool").per_entry(self, dim)

    @overload
    def any(self, dim: None = None) -> bool: ...
    @overload
    def any(self, dim: int) -> Self: ...
    def any(self, dim: int | None = None) -> Any:
        """Return True if at least one element of any array is true.

        With `dim`, reduce only that batch dimension, and return a container of boolean arrays.

        Example:
            >>> TensorDict(x=np.array([1.0, np.nan])).isnan().any()
            True
        """
        if dim is None:
            return has_truth(self, "any", True)
        return Reduction("any", dtype="bool").per_entry(self, dim)

    def _located(self, name: str, dim: Any, keep: bool, together: Any, indices: bool) -> Any:
        """Run `max`, `min`, `cummax` or `cummin`, and add the indices if they apply."""
        if dim is None or not indices:
            return Reduction(name, keep=keep).of(self, dim, together)
        if not isinstance(dim, str):
            dim = to_int(dim, "dim")
        elif not together:
            raise DimError(
                f"{name} returns indices, so dim must be one batch dimension, got {dim!r}. "
                f"Use a{name} to get only the values."
            )
        arrays = self.filter_non_tensor_data()
        if not together:
            return Extremes(*Reduction(name, keep=keep).with_indices(arrays, dim))
        values = Reduction(name, keep=keep).of(arrays, dim, together)
        return Extremes(values, Reduction("arg" + name, keep=keep).of(arrays, dim, together))

    @overload
    def max(
        self,
        dim: None = None,
        keepdim: bool = False,
        *,
        reduce: Literal[False] | None = None,
        return_indices: bool = True,
    ) -> Self: ...
    @overload
    def max(
        self,
        dim: int,
        keepdim: bool = False,
        *,
        reduce: Literal[False] | None = None,
        return_indices: Literal[True] = True,
    ) -> Extremes[Self]: ...
    @overload
    def max(
        self,
        dim: int | str | None = None,
        keepdim: bool = False,
        *,
        reduce: Literal[False] | None = None,
        return_indices: Literal[False],
    ) -> Self: ...
    @overload
    def max(
        self,
        dim: int | str,
        keepdim: bool = False,
        *,
        reduce: Literal[True],
        return_indices: Literal[True] = True,
    ) -> Extremes[Array]: ...
    @overload
    def max(
        self,
        dim: int | str | None = None,
        keepdim: bool = False,
        *,
        reduce: bool | None = None,
        return_indices: bool = True,
    ) -> Any: ...
    def max(
        self,
        dim: int | str | None = None,
        keepdim: bool = False,
        *,
        reduce: bool | None = None,
        return_indices: bool = True,
    ) -> Any:
        """Return the largest element of each array, or the values and indices along `dim`.

        With `dim`, the result is a named tuple `(values, indices)` of two containers, as in torch.
        These containers have no non-tensor entries. If the maximum occurs several times, you get
        its first index. The maximum of values that include NaN is NaN.

        Args:
            dim: The batch dimension to reduce. By default each array is reduced to one number, and
                no indices are returned.
            keepdim: Keep the reduced dimension, with size 1.
            reduce: Also reduce across the entries, and return arrays instead of containers.
            return_indices: Pass False to get only the values, as `amax` returns them.

        Example:
            >>> td = TensorDict(x=np.array([3, 9, 4]), batch_size=[3])
            >>> td.max()["x"]
            array(9)
            >>> values, indices = td.max(0)
            >>> indices["x"]
            array(1)
        """
        return self._located("max", dim, keepdim, reduce, return_indices)

    @overload
    def min(
        self,
        dim: None = None,
        keepdim: bool = False,
        *,
        reduce: Literal[False] | None = None,
        return_indices: bool = True,
    ) -> Self: ...
    @overload
    def min(
        self,
        dim: int,
        keepdim: bool = False,
        *,
        reduce: Literal[False] | None = None,
        return_indices: Literal[True] = True,
    ) -> Extremes[Self]: ...
    @overload
    def min(
        self,
        dim: int | str | None = None,
        keepdim: bool = False,
        *,
        reduce: Literal[False] | None = None,
        return_indices: Literal[False],
    ) -> Self: ...
    @overload
    def min(
        self,
        dim: int | str,
        keepdim: bool = False,
        *,
        reduce: Literal[True],
        return_indices: Literal[True] = True,
    ) -> Extremes[Array]: ...
    @overload
    def min(
        self,
        dim: int | str | None = None,
        keepdim: bool = False,
        *,
        reduce: bool | None = None,
        return_indices: bool = True,
    ) -> Any: ...
    def min(
        self,
        dim: int | str | None = None,
        keepdim: bool = False,
        *,
        reduce: bool | None = None,
        return_indices: bool = True,
    ) -> Any:
        """Return the smallest element of each array, or the values and indices along `dim`.

        See `max` for the arguments and the result. The minimum of values that include NaN is NaN.
        """
        return self._located("min", dim, keepdim, reduce, return_indices)

    @overload
    def amax(
        self, dim: Dims = None, keepdim: bool = False, *, reduce: Literal[False] | None = None
    ) -> Self: ...
    @overload
    def amax(self, dim: Dims = None, keepdim: bool = False, *, reduce: bool | None) -> Array: ...
    def amax(self, dim: Dims = None, keepdim: bool = False, *, reduce: bool | None = None) -> Any:
        """Return the maximum of each array, without indices. See `sum` for the arguments."""
        return Reduction("max", keep=keepdim).of(self, dim, reduce)

    @overload
    def amin(
        self, dim: Dims = None, keepdim: bool = False, *, reduce: Literal[False] | None = None
    ) -> Self: ...
    @overload
    def amin(self, dim: Dims = None, keepdim: bool = False, *, reduce: bool | None) -> Array: ...
    def amin(self, dim: Dims = None, keepdim: bool = False, *, reduce: bool | None = None) -> Any:
        """Return the minimum of each array, without indices. See `sum` for the arguments."""
        return Reduction("min", keep=keepdim).of(self, dim, reduce)

    @overload
    def cummax(
        self,
        dim: int,
        *,
        reduce: Literal[False] | None = None,
        return_indices: Literal[True] = True,
    ) -> Extremes[Self]: ...
    @overload
    def cummax(
        self, dim: int, *, reduce: Literal[False] | None = None, return_indices: Literal[False]
    ) -> Self: ...
    @overload
    def cummax(
        self, dim: int, *, reduce: Literal[True], return_indices: Literal[True] = True
    ) -> Extremes[Array]: ...
    @overload
    def cummax(
        self, dim: int, *, reduce: bool | None = None, return_indices: bool = True
    ) -> Any: ...
    def cummax(self, dim: int, *, reduce: bool | None = None, return_indices: bool = True) -> Any:
        """Return the running maximum along a batch dimension, as `(values, indices)`.

        Each index is the last position so far at which the maximum occurred. After a NaN, the
        running maximum is NaN.

        Args:
            dim: The batch dimension.
            reduce: Concatenate all the arrays along `dim` first, and return arrays instead of
                containers.
            return_indices: Pass False to get only the values.

        Example:
            >>> td = TensorDict(x=np.array([3, 9, 4]), batch_size=[3])
            >>> td.cummax(0).values["x"]
            array([3, 9, 9])
        """
        return self._located("cummax", to_int(dim, "dim"), False, reduce, return_indices)

    @overload
    def cummin(
        self,
        dim: int,
        *,
        reduce: Literal[False] | None = None,
        return_indices: Literal[True] = True,
    ) -> Extremes[Self]: ...
    @overload
    def cummin(
        self, dim: int, *, reduce: Literal[False] | None = None, return_indices: Literal[False]
    ) -> Self: ...
    @overload
    def cummin(
        self, dim: int, *, reduce: Literal[True], return_indices: Literal[True] = True
    ) -> Extremes[Array]: ...
    @overload
    def cummin(
        self, dim: int, *, reduce: bool | None = None, return_indices: bool = True
    ) -> Any: ...
    def cummin(self, dim: int, *, reduce: bool | None = None, return_indices: bool = True) -> Any:
        """Return the running minimum along a batch dimension, as `(values, indices)`.

        See `cummax` for the arguments and the result.
        """
        return self._located("cummin", to_int(dim, "dim"), False, reduce, return_indices)
