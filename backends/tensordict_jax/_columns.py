"""JAX's primitives for arrays that are the columns of one buffer."""

from typing import Any

import jax

from tensordict.backend import Groups
from tensordict_jax._arrays import Array, JaxArrays, is_key
from tensordict_jax._fused import Primitive, fused
from tensordict_jax._rare import is_rare, on_host


@jax.tree_util.register_static
class _Runs(tuple[Any, ...]):
    """`Groups` that travel beside their buffer, as a constant."""


_TRACED = JaxArrays()


def _with_own_memory(primitive: Primitive) -> Primitive:
    """Copy the results. A lone column would be its buffer, and be deleted when that is donated."""
    return lambda *args: jax.tree.map(lambda x: x.copy(), primitive(*args))


_join = fused(_with_own_memory(_TRACED.join_columns), 2)
_split = fused(_with_own_memory(_TRACED.split_columns))


def _lasting(primitive: Primitive, *args: Any) -> list[Any]:
    """Run a primitive so that arrays with values give such arrays, also under a transform."""
    results = primitive(*args)
    first = results[0][0] if isinstance(results[0], list) else results[0]
    if not isinstance(first, jax.core.Tracer):
        return results
    with jax.ensure_compile_time_eval():
        return primitive(*args)


class JaxColumns(JaxArrays):
    """The part of the JAX backend that fused containers need."""

    def can_be_column(self, array: Array) -> bool:
        return not is_key(array) and not self.is_sharded(array)

    def join_columns(
        self, columns: list[list[Array]], groups: list[Groups], ndim: int
    ) -> list[Array]:
        if not columns:
            return []
        if is_rare(("join_columns", columns[0][0].shape, *groups)):
            buffers = on_host("join_columns", columns, groups, ndim)
            if buffers is not None:
                return buffers
        return _lasting(_join, columns, list(map(_Runs, groups)), ndim)

    def split_columns(self, buffers: list[Array], groups: list[Groups]) -> list[list[Array]]:
        if is_rare(("split_columns", buffers[0].shape, *groups)):
            columns = on_host("split_columns", buffers, groups)
            if columns is not None:
                return columns
        return _lasting(_split, buffers, list(map(_Runs, groups)))
