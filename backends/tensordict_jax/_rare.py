"""Moving elements without compiling, for shapes that may not occur again.

One compilation costs as much as dozens of NumPy calls. On the CPU, where NumPy can read the arrays
directly, an operation therefore runs in NumPy until its shapes have occurred a few times. This
applies only to operations that move elements, because their results are the same either way.
"""

import os
import warnings
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from tensordict.backend import get_backend
from tensordict_jax._arrays import Array, is_key
from tensordict_jax._fused import has_one_device


def _calls_before_compiling() -> int:
    setting = os.environ.get("TENSORDICT_JAX_COMPILE_AFTER") or "4"
    try:
        return int(setting)
    except ValueError:
        # An error here would stop containers from being registered as pytrees.
        warnings.warn(
            f"TENSORDICT_JAX_COMPILE_AFTER must be an integer, got {setting!r}. Using 4.",
            stacklevel=1,
        )
        return 4


_PATIENCE = _calls_before_compiling()
_MOST_BYTES = 1 << 24  # For larger results, the extra copy costs more than compiling.
_MOST_FORMS = 4096
_CALLS: dict[Hashable, int] = {}


def is_rare(form: Hashable) -> bool:
    """Count a call with the signature `form`, and tell whether it is too early to compile."""
    count = _CALLS.get(form, 0)
    if count >= _PATIENCE or not has_one_device():
        return False
    if len(_CALLS) >= _MOST_FORMS:
        _CALLS.clear()
    _CALLS[form] = count + 1
    return True


def _is_plain(x: Array) -> bool:
    if isinstance(x, jax.core.Tracer) or is_key(x) or x.weak_type:
        return False
    return x.sharding.num_devices == 1 and not isinstance(x.sharding, jax.sharding.NamedSharding)


def on_host(name: str, items: list[Any], *args: Any, share: float = 1) -> list[Array] | None:
    """Run the NumPy backend's primitive `name`, or return None if the arrays need JAX.

    `items` holds arrays, or lists of arrays. `share` is the size of the results divided by the size
    of the arrays.
    """
    groups = [item if isinstance(item, list) else [item] for item in items]
    if not all(_is_plain(x) and x.dtype == group[0].dtype for group in groups for x in group):
        return None
    if share * sum(x.nbytes for group in groups for x in group) > _MOST_BYTES:
        return None
    hosts = jax.tree.map(np.asarray, items)
    # Copies, because device_put may alias its argument.
    results = getattr(get_backend("numpy"), name)(hosts, *args)
    results = jax.tree.map(lambda x: np.array(x, order="C"), results)
    devices = [next((x.device for x in group if x.committed), None) for group in groups]
    return jax.device_put(results, devices)  # type: ignore[no-any-return]
