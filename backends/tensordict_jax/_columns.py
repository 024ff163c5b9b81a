"""JAX's primitives for arrays that are the columns of one buffer."""

from typing import Any

import jax

from tensordict.backend import Groups
from tensordict_jax._arrays import Array, JaxArrays, is_key
from tensordict_jax._fused import Primitive, fused
from tensordict_jax._rare import is_rare, on_host


@jax.tree_util.register_static
class _Runs(tuple[Any, ...]):
    """`Groups` that `jax.jit` treats as static, even inside a list."""


_TRACED = JaxArrays()


def _with_own_memory(primitive: Primitive) -> Primitive:
    """Copy the results. Otherwise a lone column aliases its buffer, and donation deletes both."""
    return lambda *args: jax.tree.map(lambda x: x.copy(), primitive(*args))


_join = fused(_with_own_memory(_TRACED.join_columns), 2)
_split = fused(_with_own_memory(_TRACED.split_columns))


def _run(name: str, compiled: Primitive, items: list[Any], groups: list[Groups], *args: Any) -> Any:
    """Run a primitive: compiled, unless its shapes are rare."""
    first = items[0][0] if isinstance(items[0], list) else items[0]
    results = on_host(name, items, groups, *args) if is_rare((name, first.shape, *groups)) else None
    return compiled(items, list(map(_Runs, groups)), *args) if results is None else results


def _lasting(
    name: str, compiled: Primitive, items: list[Any], groups: list[Groups], *args: Any
) -> list[Any]:
    """Like `_run`, but concrete inputs produce concrete results even inside a transform.

    The container caches the results, so they must not be tracers that outlive the transform.
    """
    results: list[Any] = _run(name, compiled, items, groups, *args) if items else []
    for place, (item, result) in enumerate(zip(items, results)):
        if _is_traced(result) and not any(map(_is_traced, jax.tree.leaves(item))):
            with jax.ensure_compile_time_eval():
                (results[place],) = _run(name, compiled, [item], [groups[place]], *args)
    return results


def _is_traced(item: Any) -> bool:
    return isinstance(item[0] if isinstance(item, list) else item, jax.core.Tracer)


class JaxColumns(JaxArrays):
    """The part of the JAX backend that fused containers need."""

    def can_be_column(self, array: Array) -> bool:
        return not is_key(array) and not self.is_sharded(array)

    def join_columns(
        self, columns: list[list[Array]], groups: list[Groups], ndim: int
    ) -> list[Array]:
        return _lasting("join_columns", _join, columns, groups, ndim)

    def split_columns(self, buffers: list[Array], groups: list[Groups]) -> list[list[Array]]:
        return _lasting("split_columns", _split, buffers, groups)
