"""The implementation of reductions such as `sum`, `max` and `quantile`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeVar

from tensordict._core.dispatch import dispatch, paths_of, run, sole_backend
from tensordict._core.edit import given_twice
from tensordict._core.fill import to_scalar
from tensordict._core.node import Node
from tensordict._core.transform import recomputed
from tensordict._entries.ragged import Ragged
from tensordict._errors import BackendError, DimError, EntryError, NoElementsError, ShapeError
from tensordict._keys import show
from tensordict._ops.casting import cast
from tensordict._plan import shape as plans
from tensordict._plan.dims import numel, to_dim, to_ints
from tensordict._plan.shape import DIMS
from tensordict._typing import Array, Path, Shape
from tensordict.backend._base import Backend
from tensordict.backend._casts import check_integers_fit, dtype_of, one_of_each_dtype, to_dtype
from tensordict.backend._dtypes import FLOAT, kind_of
from tensordict.backend._registry import BY_TYPE, backend_of, compiling_backend
from tensordict.backend._transfer import with_rank

N = TypeVar("N", bound=Node)
Dims = int | Iterable[int] | Literal["feature"] | None
Rename = Callable[[str], str] | None

INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")

_NEED_FLOATS = ("mean", "nanmean", "norm", "quantile", "softmax", "std", "var")
_NEED_ELEMENTS = ("argmax", "argmin", "max", "min", "quantile")
_KEEP_SHAPE = ("argcummax", "argcummin", "cummax", "cummin", "cumprod", "cumsum", "softmax")


def batch_dims(node: Node, dim: Any) -> Shape:
    """Convert the argument `dim`, an integer or several, to non-negative batch dimensions."""
    if isinstance(dim, str):
        raise DimError(f"dim must be integers, 'feature' or None, got {dim!r}.")
    return tuple([to_dim(d, node._shape) for d in to_ints(dim, "dim")])


class Reduction:
    """A reduction and its options, ready to apply to a container.

    Args:
        name: The name of the reduction, as `Backend.reduction` knows it.
        *args: Its parameters. If the first is a tuple, as for several quantiles, the result gets a
            leading dimension of that length.
        keep: Keep the reduced dimensions, with size 1.
        dtype: The dtype to compute in.
    """

    def __init__(self, name: str, *args: Any, keep: bool = False, dtype: Any = None) -> None:
        self.name = name
        self.args = args
        self.keep = keep
        self.dtype = None if dtype is None else to_dtype(dtype)
        self.lead = (len(args[0]),) if len(args) and isinstance(args[0], tuple) else ()

    def of(self, node: Node, dim: Any, together: Any = None, rename: Any = None) -> Any:
        """Reduce a container. `together` and `rename` are `sum`'s `reduce` and `key_transform`."""
        dim = None if isinstance(dim, (list, tuple)) and not dim else dim
        if self.keep and isinstance(dim, str):
            raise TypeError("keepdim applies to batch dimensions. Leave it out with dim='feature'.")
        if together and rename is not None:
            raise TypeError(
                "key_transform cannot be combined with reduce=True, because the result is one "
                "array and has no keys."
            )
        if self.dtype is not None:
            node = cast(node, self.dtype)
        if together:
            return self._together(node, dim)
        result = self.per_entry(node, dim)
        return result if rename is None else result._memberwise(_renamed, rename, ())

    def on_arrays(self, backend: Backend, arrays: list[Array], dims: list[Shape]) -> list[Array]:
        """Reduce each array over its item of `dims`."""
        name, keep = self.name, self.keep
        self._check(arrays, dims)
        # Some frameworks read "no dimensions" as "all of them", so give those arrays one.
        has_bare = () in dims
        if has_bare:
            arrays = [x if a else backend.reshape([x], 0, (1,))[0] for x, a in zip(arrays, dims)]
        found = backend.reduce(name, arrays, tuple([a or (0,) for a in dims]), keep, *self.args)
        if keep and has_bare:
            ndim = len(self.lead) + 1
            found = [
                r if a else backend.reshape([r], ndim, self.lead)[0] for r, a in zip(found, dims)
            ]
        return found if self.dtype is None else backend.astype(found, backend.dtype(self.dtype))

    def _check(self, arrays: list[Array], dims: list[Shape]) -> None:
        name = self.name
        if name in _NEED_FLOATS:
            for array in one_of_each_dtype(arrays):
                if kind_of(dtype_of(array)) < FLOAT:
                    raise EntryError(
                        f"A {name} needs floating-point values, got {dtype_of(array)}. "
                        "Cast to a dtype such as 'float32', or exclude the entry."
                    )
        if name in _NEED_ELEMENTS:
            for array, axes in zip(arrays, dims):
                if 0 in array.shape and any(array.shape[axis] == 0 for axis in axes):
                    raise NoElementsError(
                        f"The array of shape {list(array.shape)} has no elements to take the "
                        f"{name} of. Exclude the entry."
                    )

    def with_indices(self, node: N, dim: int) -> tuple[N, N]:
        """Return the values that the reduction picks along a batch dimension, and their indices."""
        node, dim = node._dense(), to_dim(dim, node._shape)

        def call(backend: Backend, arrays: list[Array]) -> list[tuple[Array, Array]]:
            self._check(arrays, [(dim,)] * len(arrays))
            return backend.reduce_with_indices(self.name, arrays, dim, self.keep)

        plan = plans.reduce(node._shape, () if self.name in _KEEP_SHAPE else (dim,), self.keep)
        plan.for_ragged = lambda entry: self._of_parts(entry, dim)
        pairs = run(call, paths_of(node, True), node._batched([]))
        values, indices = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        return recomputed(node, plan, values), recomputed(node, plan, indices)

    def per_entry(self, node: N, dim: Any, rest: bool = True) -> N:
        """Reduce each array separately.

        If `dim` is None, all dimensions are reduced, or only the batch dimensions if `rest` is
        False.
        """
        if isinstance(dim, str) and not self.lead:  # The members may differ in their features.
            return node._memberwise(self._per_dense_entry, dim, rest)  # type: ignore[no-any-return]
        return self._per_dense_entry(node, dim, rest)

    def _per_dense_entry(self, node: N, dim: Any, rest: bool) -> N:
        node = node._dense()
        arrays, shape = node._batched([]), node._shape
        plan: plans.Recompute
        if dim is None and rest:
            plan = plans.Collapse(len(shape), self.keep and not self.lead)
            dims = [DIMS[: array.ndim] for array in arrays]
        elif isinstance(dim, str) and dim == "feature":
            plan = plans.reduce(shape, (), self.keep)
            holders = [holder for _, holder, _ in node._locate((), batched=True)]
            dims = [tuple(range(len(h._shape), array.ndim)) for h, array in zip(holders, arrays)]
        else:
            axes = tuple(range(len(shape))) if dim is None else batch_dims(node, dim)
            plan = plans.reduce(shape, () if self.name in _KEEP_SHAPE else axes, self.keep)
            dims = [axes] * len(arrays)
        if self.lead and dim is not None:
            plan.shape, plan.sources = self.lead + plan.shape, (None, *plan.sources)
        plan.for_ragged = lambda entry: self._of_parts(entry, dim if rest else 0)
        return recomputed(node, plan, run(self.on_arrays, paths_of(node, True), arrays, dims))

    def _of_parts(self, entry: Any, dim: Any) -> Array:
        """Reduce a nested tensor: all of it, or each part."""
        if dim is None:
            values = self._elements_of(entry)
            flat = Reduction(self.name, *self.args, dtype=self.dtype)
            (result,) = dispatch(flat.on_arrays, [values], [tuple(range(values.ndim))])
            return with_rank(result, 0, entry.ndim) if self.keep else result
        if isinstance(dim, str) and self.name in ("max", "mean", "min", "sum"):
            return getattr(entry, self.name)()
        where = "within each of" if isinstance(dim, str) else "across"
        raise EntryError(
            f"A container cannot compute the {self.name} of a nested tensor {where} its rows. "
            "Pad the entry, or exclude it."
        )

    def _elements_of(self, entry: Ragged) -> Array:
        """Return the buffer of a nested tensor, for a reduction of all its elements."""
        parts = entry._parts()
        if parts.is_traced and self.name not in ("nansum", "sum"):
            raise EntryError(
                f"A container cannot compute the {self.name} of a nested tensor whose lengths are "
                "traced. Read the entry and call the nested tensor's own methods, which reduce "
                "each row."
            )
        return parts.summable()

    def _together(self, node: Node, dim: Any) -> Array:
        """Reduce all the arrays to one."""
        if dim is None:
            places = node._locate((), batched=False)
            arrays = [
                self._elements_of(holder) if isinstance(holder, Ragged) else holder._data[key]
                for _, holder, key in places
                if holder._has_rows
            ]
        else:
            node = node._dense()
            for path, holder, _ in node._locate((), batched=False):
                if isinstance(holder, Ragged):
                    raise EntryError(
                        f"reduce=True with a dim does not support {show(path)}, which is a nested "
                        "tensor. Pad the entry, or exclude it."
                    )
            arrays = node._batched([])
        backend = sole_backend(arrays)
        if backend is None:
            raise BackendError(
                "reduce=True needs at least one array, and all on one backend. Use to_backend."
            )
        if dim is None or (isinstance(dim, str) and dim == "feature"):
            lead = () if dim is None else node._shape
            axes: Shape = (len(lead),)
            arrays = [
                backend.reshape([x], x.ndim, (*lead, numel(tuple(x.shape)[len(lead) :])))[0]
                for x in arrays
            ]
        else:
            axes = batch_dims(node, dim)
            rest = [tuple(x.shape[: axes[0]]) + tuple(x.shape[axes[0] + 1 :]) for x in arrays]
            if any(shape != rest[0] for shape in rest):
                raise ShapeError(
                    "reduce=True along a batch dimension needs entries of one shape. "
                    "Select entries that have the same shape, or reduce without dim."
                )
        (joined,) = backend.concat([arrays], axes[0])
        for array in arrays:
            if array.dtype != joined.dtype:
                check_integers_fit(array, dtype_of(joined))
        return self.on_arrays(backend, [joined], [axes])[0]


def _renamed(node: Any, rename: Callable[[str], str], path: Path) -> Any:
    data = {}
    for key, entry in node._data.items():
        new = rename(key)
        if not isinstance(new, str):
            raise TypeError(f"key_transform must return a string, got {new!r} for {key!r}.")
        if new in data:
            raise given_twice((*path, new), "Make key_transform give distinct keys.")
        is_node = isinstance(entry, Node)
        data[new] = entry._memberwise(_renamed, rename, (*path, key)) if is_node else entry
    return node._derive(data, node._shape, node._names)


def to_fractions(q: Any) -> Any:
    """Return the argument of `quantile` as a number or a tuple of numbers."""
    many = isinstance(q, (list, tuple)) or getattr(q, "ndim", 0) > 0
    items = [q[i] for i in range(q.shape[0] if hasattr(q, "shape") else len(q))] if many else [q]
    fractions: Any = tuple([to_scalar(item, "q") for item in items])
    if not fractions or not all(0 <= fraction <= 1 for fraction in fractions):
        raise EntryError(f"q must be one or more numbers from 0 to 1, got {list(fractions)}.")
    return fractions if many else fractions[0]


def has_truth(node: Node, name: str, wanted: bool) -> bool:
    """Tell whether the reduction `name` of one of the arrays gives `wanted`."""
    first = node._first_model()
    if first is None:
        return False
    backend = backend_of(first)
    if not backend.is_concrete(first) and not compiling_backend():
        raise BackendError(
            f"{name}() returns a Python bool, which cannot be computed from traced arrays, as "
            f"under jit. Use {name}(dim), which returns a container."
        )
    # The first array often decides the answer. Lazy arrays may share work, so they go together.
    for arrays in [node._arrays([])] if backend.is_lazy else _arrays_in_turn(node):
        if wanted in dispatch(_truths, arrays, name):
            return True
    return False


def _arrays_in_turn(node: Node) -> Iterator[list[Array]]:
    """Yield a list of the first ordinary array, and then a list of all the other arrays."""
    plain = (x for _, holder in node._holders() for x in holder._contents() if type(x) in BY_TYPE)
    first = next(plain, None)
    if first is not None:
        yield [first]
    yield [array for array in node._arrays([]) if array is not first]


def _truths(backend: Backend, arrays: list[Array], name: str) -> list[bool]:
    flags = Reduction(name).on_arrays(backend, arrays, [DIMS[: array.ndim] for array in arrays])
    return [bool(flag) for flag in (backend.evaluate(flags) if backend.is_lazy else flags)]
