"""The primitives for libraries that copy NumPy's own interface."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensordict.backend import Backend, BackendError, Index

Array = Any
Shape = tuple[int, ...]
ALL = slice(None)


class NumpyLikeBackend(Backend):
    """A base class for the adapter of a library whose arrays copy NumPy's methods and indexing.

    Args:
        name: The name that users pass as `backend=`.
        xp: The library's array API namespace.
        module: The library's own module. It is used where it is faster than `xp`.
    """

    def __init__(self, name: str, xp: Any, module: Any) -> None:
        super().__init__(name, xp)
        self.module = module
        self._dtype_names: dict[Any, str] = {}

    def dtype(self, name: str) -> Any:
        if name.startswith(("bfloat", "float8", "float4")):
            try:
                import ml_dtypes  # noqa: F401 (teaches NumPy these names)
            except ImportError as error:
                raise BackendError(
                    f"{self.name} needs the package ml_dtypes for {name}. "
                    "Install it, or cast to float32 first."
                ) from error
        try:
            return np.dtype(name)
        except TypeError as error:
            raise BackendError(f"{self.name} has no dtype {name!r}. Use another dtype.") from error

    def dtype_name(self, dtype: Any) -> str | None:
        if isinstance(dtype, type) and issubclass(dtype, np.generic):
            dtype = np.dtype(dtype)
        if not isinstance(dtype, np.dtype):
            return None
        name = self._dtype_names.get(dtype)
        if name is None:  # NumPy works the name out in Python, on every access.
            name = dtype.name
            if dtype.kind in "biufc":
                self._dtype_names[dtype] = name
        return name

    def reshape(self, arrays: list[Array], ndim: int, shape: Shape) -> list[Array]:
        return [x.reshape(shape + x.shape[ndim:]) for x in arrays]

    def view(self, arrays: list[Array], ndim: int, shape: Shape) -> list[Array]:
        try:
            return [x.reshape(shape + x.shape[ndim:], copy=False) for x in arrays]
        except ValueError as error:
            raise BackendError(
                "The array's memory layout does not allow a view of this shape. "
                "Use reshape, which copies when it has to."
            ) from error

    def permute(self, arrays: list[Array], order: Shape) -> list[Array]:
        return [x.transpose(order + tuple(range(len(order), x.ndim))) for x in arrays]

    def positions_for(self, array: Array, positions: tuple[Array, ...]) -> tuple[Array, ...]:
        """Convert NumPy index arrays so that they can index arrays on the device of `array`."""
        return positions

    def take(self, arrays: list[Array], at: int, positions: tuple[Array, ...]) -> list[Array]:
        rows = self.positions_for(arrays[0], positions)
        key = (ALL,) * at + rows + (...,)
        if len(rows) > 1 or not rows[0].ndim:
            return [x[key] for x in arrays]
        # `take` is several times faster than indexing, and far slower if it has to copy first.
        return [x.take(rows[0], at) if x.flags.c_contiguous else x[key] for x in arrays]

    def write(
        self,
        arrays: list[Array],
        index: Index,
        values: list[Any],
        *,
        add: bool = False,
        donate: bool = False,
    ) -> list[Array]:
        values = self.independent(arrays, values)
        key, targets = (*index.basic, ...), arrays
        if index.arrays or add:
            if index.basic:
                targets = [x[key] for x in arrays]
            if index.order is not None:
                targets = self.permute(targets, index.order)
        if index.arrays:
            key = (ALL,) * index.at + self.positions_for(arrays[0], index.arrays)
        for target, value in zip(targets, values):
            if not target.size:  # It may be read-only.
                continue
            if index.arrays:
                (self.add_at if add else self._set_at)(target, key, value)
            elif add:
                target += value
            else:
                target[key] = value
        return arrays

    def _set_at(self, target: Array, key: tuple[Any, ...], value: Any) -> None:
        target[key] = value

    def add_at(self, target: Array, key: tuple[Any, ...], value: Any) -> None:
        """Add `value` to `target[key]`, once for each time that `key` selects an element."""
        self.module.add.at(target, key, value)

    def independent(self, arrays: list[Array], values: list[Any]) -> list[Any]:
        return [
            value.copy()
            if hasattr(value, "shape")
            and any(self.module.may_share_memory(value, x) for x in arrays)
            else value
            for value in values
        ]

    def copy(self, arrays: list[Array]) -> list[Array]:
        return [x.copy() for x in arrays]

    def is_contiguous(self, array: Array) -> bool:
        return bool(array.flags.c_contiguous)

    def reinterpret(self, arrays: list[Array], dtype: Any) -> list[Array]:
        return [x.view(dtype) for x in arrays]

    def contiguous(self, arrays: list[Array]) -> list[Array]:
        return [x if x.flags.c_contiguous else self.copy([x])[0] for x in arrays]

    def astype(self, arrays: list[Array], dtype: Any) -> list[Array]:
        return [x if x.dtype == dtype else x.astype(dtype) for x in arrays]

    def stack(self, groups: list[list[Array]], dim: int) -> list[Array]:
        return [self.module.stack(group, dim) for group in groups]

    def concat(self, groups: list[list[Array]], dim: int) -> list[Array]:
        return [self.module.concatenate(group, dim) for group in groups]

    def reduction(self, name: str) -> Callable[..., Array]:
        if name in ("mean", "prod", "sum"):
            return partial(self._accumulated, name)
        if name in ("all", "any", "max", "min"):
            return lambda x, axes, keep: getattr(x, name)(axis=axes, keepdims=keep)
        return super().reduction(name)

    def _accumulated(self, name: str, x: Array, axes: Shape, keep: bool) -> Array:
        if x.dtype.itemsize > 2 or x.dtype.kind in "biu":
            return getattr(x, name)(axis=axes, keepdims=keep)
        # A running float16 total stops growing at 2048, and a bfloat16 one at 256.
        return getattr(x, name)(axis=axes, keepdims=keep, dtype=np.float32).astype(x.dtype)

    def reduce(
        self, name: str, arrays: list[Array], dims: tuple[Shape, ...], keep: bool, *args: Any
    ) -> list[Array]:
        return [self.module.asarray(x) for x in super().reduce(name, arrays, dims, keep, *args)]
