"""Running primitives on arrays that are sharded over a mesh of devices.

By default, XLA replicates the result of a gather, and a mesh with explicit axes rejects most
indices. Each primitive therefore runs on the same devices with automatic axes, and a *rule* says
which dimensions of its result stay sharded.
"""

from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

Array = Any
Shape = tuple[int, ...]
Rule = Callable[..., Sequence[Sequence[int]] | None]
"""Says where each dimension of an array may end up in the result of a primitive.

`rule(shape, result_shape, *static_args)` returns a list of result dimensions for each dimension of
the array, or None to let XLA decide.
"""


def mesh_of(value: Any) -> Any:
    """Return the mesh of a concrete array, or of the first in a list that has one, or None."""
    if isinstance(value, list):
        return next(filter(None, map(mesh_of, value)), None)
    if isinstance(value, jax.core.Tracer) or not isinstance(value, jax.Array):
        return None
    return value.sharding.mesh if isinstance(value.sharding, NamedSharding) else None


def axes_of(entry: Any) -> tuple[Any, ...]:
    """Return the mesh axes in one entry of a `PartitionSpec`."""
    if entry is None:
        return ()
    return entry if isinstance(entry, tuple) else (entry,)


def on(mesh: Any, entries: Sequence[Any] = ()) -> NamedSharding:
    """Return the sharding with a spec of these entries."""
    return NamedSharding(mesh, PartitionSpec(*entries))  # type: ignore[no-untyped-call]


def same_dims(shape: Shape, result: Shape, *_: Any) -> list[list[int]]:
    """The rule of a primitive that moves no dimension."""
    return [[dim] for dim in range(min(len(shape), len(result)))]


def elementwise_dims(shape: Shape, result: Shape, *_: Any) -> list[list[int]] | None:
    """The rule of element-wise work. Where the array is broadcast, XLA decides."""
    return same_dims(shape, result) if shape == result else None


def joined_dims(shape: Shape, result: Shape, at: int, stack: bool) -> list[list[int]]:
    """The rule of a join."""
    return [[dim + 1 if stack and dim >= at else dim] for dim in range(len(shape))]


def reshaped_dims(shape: Shape, result: Shape, *_: Any) -> list[list[int]]:
    """The rule of a reshape: a dimension goes to those that it is split or merged into."""
    return [
        [
            new
            for new in range(len(result))
            if prod(result[:new]) < prod(shape[: old + 1])
            and prod(shape[:old]) < prod(result[: new + 1])
        ]
        for old in range(len(shape))
    ]


def _followed(sharding: Any, targets: Sequence[Sequence[int]], shape: Shape) -> NamedSharding:
    """Return the sharding of a result of `shape`, given the `targets` that a rule returned.

    Each mesh axis goes to the first target of its dimension whose size it divides.
    """
    axes: list[tuple[Any, ...]] = [()] * len(shape)
    for entry, dims in zip(sharding.spec, targets):
        for axis in axes_of(entry):
            for dim in dims:
                if shape[dim] % prod(sharding.mesh.shape[a] for a in (*axes[dim], axis)) == 0:
                    axes[dim] += (axis,)
                    break
    while axes and not axes[-1]:
        axes.pop()
    return on(sharding.mesh, [each or None for each in axes])


@cache
def _automatic(mesh: Any) -> Any:
    return Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))


def _moved(value: Any, mesh: Any) -> Any:
    """Return an array or a number on `mesh`. An array that is on the same devices is not copied."""
    own = mesh_of(value)
    if own is None:
        # Across processes, JAX would compare the values, which jit does not.
        return value if mesh.is_multi_process else jax.device_put(value, on(mesh))
    if own == mesh or _automatic(own) != _automatic(mesh):
        return value
    sharding = value.sharding.update(mesh=mesh)
    if getattr(value, "weak_type", False):
        # Only this keeps the type weak. Across processes, it copies.
        return jax.device_put(value, sharding)
    pieces = [shard.data for shard in value.addressable_shards]
    return jax.make_array_from_single_device_arrays(value.shape, sharding, pieces)


def _leading(items: Sequence[Any]) -> Array:
    """Return the array whose sharding a result follows: the first that is split, if any is."""
    return next((x for x in items if mesh_of(x) and not x.is_fully_replicated), items[0])


def on_mesh(
    function: Callable[..., list[Array]], static: Shape, rule: Rule | None, donate: bool
) -> Callable[..., list[Array] | None]:
    """Wrap a primitive as `call(mesh, *args)`, which returns None inside a JAX transform."""

    def constrained(sources: tuple[Any, ...], *args: Any) -> list[Array]:
        results = function(*args)
        for place, (shape, sharding) in enumerate(sources):
            result = results[place]
            targets = rule and rule(shape, result.shape, *[args[at] for at in static])
            if targets is not None and isinstance(sharding, NamedSharding):
                wanted = _followed(sharding, targets, result.shape)
                results[place] = jax.lax.with_sharding_constraint(result, wanted)  # type: ignore[no-untyped-call]
        return results

    compiled = jax.jit(
        constrained,
        static_argnums=(0, *[at + 1 for at in static]),
        donate_argnums=(1,) if donate else (),
        keep_unused=True,  # Without its arguments, a result would not know the mesh.
    )

    def call(mesh: Any, *args: Any) -> list[Array] | None:
        dynamic = [None if at in static else arg for at, arg in enumerate(args)]
        leaves, tree = jax.tree.flatten(dynamic)
        inner = _automatic(mesh)
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            leaves = [_moved(leaf, inner) for leaf in leaves]
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return None
        dynamic = jax.tree.unflatten(tree, leaves)
        moved = [args[at] if at in static else arg for at, arg in enumerate(dynamic)]
        lists = [arg for arg in moved if isinstance(arg, list)]
        if rule is elementwise_dims:
            firsts = [_leading(operands) for operands in zip(*lists)]
        elif rule is not None:
            firsts = [_leading(x) if isinstance(x, list) else x for x in lists[0]]
        else:
            firsts = []
        sources = tuple([(np.shape(x), getattr(x, "sharding", None)) for x in firsts])
        with jax.sharding.use_abstract_mesh(inner.abstract_mesh):
            results = compiled(sources, *moved)
        if isinstance(jax.tree.leaves(results)[0], jax.core.Tracer):
            return None
        return results if inner == mesh else jax.tree.map(lambda x: _moved(x, mesh), results)  # type: ignore[no-any-return]

    return call
