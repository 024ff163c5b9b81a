"""Running a primitive on all of a container's arrays in one compiled call."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax

from tensordict_jax._mesh import Rule, mesh_of, on_mesh

Array = Any
Primitive = Callable[..., list[Array]]


@cache
def has_one_device() -> bool:
    """Tell whether the only device is one CPU, so that all arrays are on the same device."""
    return jax.device_count() == 1 and jax.default_backend() == "cpu"


def _placement(item: Any) -> Any:
    array = item[0] if isinstance(item, list) else item
    return None if isinstance(array, jax.core.Tracer) else frozenset(array.sharding.device_set)


def fused(
    function: Primitive, *static: int, rule: Rule | None = None, donate: bool = False
) -> Primitive:
    """Jit a primitive whose list arguments have one item for each result.

    Args:
        function: The primitive.
        *static: The positions of the arguments that compiled code depends on.
        rule: Which dimensions of the first argument stay sharded. By default XLA decides.
        donate: Give the first argument's memory away.
    """
    # A result that needs no value of its array, such as an empty one, must still take its device.
    compiled: Primitive = jax.jit(
        function, static_argnums=static, donate_argnums=(0,) if donate else (), keep_unused=True
    )
    spread = on_mesh(function, static, rule, donate)

    def call(*args: Any) -> list[Array]:
        if has_one_device():
            try:
                return compiled(*args)
            except Exception:  # Explicit axes refuse indices even on a mesh of one device.
                if not any(mesh_of(arg) for arg in args):
                    raise
        # One call cannot span arrays that lie on different devices.
        first, *others = [arg for arg in args if isinstance(arg, list)]
        groups: dict[Any, list[int]] = {}
        for place, item in enumerate(first):
            mesh = mesh_of([item, *[other[place] for other in others]])
            groups.setdefault(mesh or _placement(item), []).append(place)
        results: list[Array] = [None] * len(first)
        for home, places in groups.items():
            parts = [[a[p] for p in places] if isinstance(a, list) else a for a in args]
            found = spread(home, *parts) if isinstance(home, jax.sharding.Mesh) else None
            for place, result in zip(places, found or compiled(*parts)):
                results[place] = result
        return results

    return call
