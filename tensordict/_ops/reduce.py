"""Reductions."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, Self, overload

from tensordict._core.dispatch import dispatch
from tensordict._core.fill import to_scalar
from tensordict._core.node import Node
from tensordict._errors import BackendError, EntryError
from tensordict._ops.output import write_out
from tensordict._ops.reducing import Reduction
from tensordict._plan.dims import to_int
from tensordict.backend._registry import backend_of, compiling_backend

Dims = int | Iterable[int] | Literal["feature"] | None
Rename = Callable[[str], str] | None

_INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")


def _fractions(q: Any) -> Any:
    """Return the argument of `quantile` as a number or a tuple of numbers."""
    many = isinstance(q, (list, tuple)) or getattr(q, "ndim", 0) > 0
    items = [q[i] for i in range(q.shape[0] if hasattr(q, "shape") else len(q))] if many else [q]
    fractions: Any = tuple([to_scalar(item, "q") for item in items])
    if not fractions or not all(0 <= fraction <= 1 for fraction in fractions):
        raise EntryError(f"q must be one or more numbers from 0 to 1, got {list(fractions)}.")
    return fractions if many else fractions[0]


def _has_truth(node: Node, name: str, wanted: bool) -> bool:
    """Tell whether the reduction `name` of one of the arrays gives `wanted`."""
    arrays = node._arrays([])
    if not arrays:
        return False
    backend = backend_of(arrays[0])
    if not backend.is_concrete(arrays[0]) and not compiling_backend():
        raise BackendError(f"{name}() gives a bool, which traced arrays lack. Use {name}(dim).")
    # The first array often settles it. Lazy arrays may share work, so they are computed together.
    for part in [arrays] if backend.is_lazy else [arrays[:1], arrays[1:]]:
        dims = [tuple(range(array.ndim)) for array in part]
        flags = dispatch(Reduction(name).on_arrays, part, dims)
        flags = dispatch(lambda own, x: own.evaluate(x) if own.is_lazy else x, flags)
        if any(bool(flag) is wanted for flag in flags):
            return True
    return False


class ReduceOps(Node):
    """Reductions. Unbatched arrays, and non-tensor values that all rows share, are kept."""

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
        if interpolation not in _INTERPOLATIONS:
            raise EntryError(f"interpolation is {interpolation!r}. Use one of {_INTERPOLATIONS}.")
        quantile = Reduction("quantile", _fractions(q), interpolation, keep=keepdim)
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
            return not _has_truth(self, "all", False)
        return Reduction("all", dtype="bool").per_entry(self, dim)

    @overload
    def any(self, dim: None = None) -> bool: ...
    @overload
    def any(self, dim: int) -> Self: ...
    def any(self, dim: int | None = None) -> Any:
        """Tell whether any element is true, or return that along one batch dimension."""
        if dim is None:
            return _has_truth(self, "any", True)
        return Reduction("any", dtype="bool").per_entry(self, dim)
