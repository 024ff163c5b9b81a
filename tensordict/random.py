"""Random numbers that are the same on every backend, with no global state.

Every function takes a *key*, an int32 array of shape `(2,)`, and returns the same result for the
same key. Use each key only once, and call `split` to get more.

Results have the backend and the device of the key. The exception is a NumPy key, which is converted
to match the other arrays of the call.

The values of array arguments are checked on the CPU, but not if they are traced or on an
accelerator.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tensordict._containers.dense import TensorDict
from tensordict._core.node import Node
from tensordict._errors import ShapeError
from tensordict._keys import as_path
from tensordict._ops.by_rows import as_batch, back_from_batch
from tensordict._ops.order import array_at, picked_rows
from tensordict._plan.dims import numel, to_dim
from tensordict._random import arguments, rows, values
from tensordict._random.arguments import to_draw_shape, to_integers, to_reals, with_key, wrapped
from tensordict._typing import Array, DeviceType, Shape
from tensordict.backend._devices import to_device
from tensordict.backend._dtypes import itemsize
from tensordict.backend._operands import values_at_hand
from tensordict.backend._registry import backend_of, get_backend
from tensordict.backend._transfer import convert

__all__ = [
    "bernoulli",
    "categorical",
    "fold_in",
    "key",
    "normal",
    "permutation",
    "randint",
    "sample",
    "split",
    "uniform",
]

_Rows = TypeVar("_Rows")


def key(seed: int | Array, backend: str | None = None, device: DeviceType = None) -> Array:
    """Return the random key for a seed.

    Args:
        seed: An integer that fits in 64 bits, or an integer array of shape `()`, which may be
            traced.
        backend: The name of the key's backend. If `seed` is an array, the default is its backend.
            Otherwise the default is the backend that `TensorDict(device=device)` uses for numbers.
        device: A device object or its name.

    Example:
        >>> from tensordict import random
        >>> random.key(42, "numpy")
        array([ 0, 42], dtype=int32)
    """
    seed, place = to_integers(seed, "seed"), to_device(device)
    if isinstance(seed, int):
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"A seed must fit in 64 bits, got {seed}. Use seed % 2**64.")
        home = TensorDict(device=device, backend=backend)._home()
        native = None if place is None else place.on(home)
        with home.on_device(native):
            words = [wrapped(seed >> 32), wrapped(seed)]
            return home.xp.asarray(words, dtype=home.xp.int32, device=native)
    if seed.ndim:
        raise ShapeError(
            f"A seed must be a single integer, got an array of shape {list(seed.shape)}. "
            "To make several keys, use split, or map over the seeds with func.vmap."
        )
    own = backend_of(seed)
    if backend is not None:
        home = get_backend(backend)
    elif place is not None:
        home = place.host_for(own)
    else:
        home = own
    made = own.fused(values.key_of, (), seed)
    return convert(made, home, None if place is None else place.on(home))


def split(key: Array, n: int | Shape = 2) -> Array:
    """Return `n` new keys, as an array of shape `(n, 2)`.

    If `n` is a shape, the result has the shape `(*n, 2)`.

    Example:
        >>> from tensordict import random
        >>> first, second = random.split(random.key(0, "numpy"))
        >>> random.uniform(first, (2,))
        array([0.9379456, 0.944747 ], dtype=float32)
    """
    backend, (key,) = with_key(key, [], "split")
    return backend.draw(values.split, (to_draw_shape(n, "n"),), key)


def fold_in(key: Array, data: int | Array) -> Array:
    """Return a new key that is derived from `key` and an integer, such as a step count.

    `data` must fit in 32 bits. It can be an array of shape `()`, and may be traced.

    Example:
        >>> from tensordict import random
        >>> random.fold_in(random.key(0, "numpy"), 3)
        array([ 967050713, 1272950319], dtype=int32)
    """
    data = to_integers(data, "data")
    if not isinstance(data, int) and data.ndim:
        raise ShapeError(
            f"data must be a single integer, got an array of shape {list(data.shape)}. "
            "To fold in several numbers, map over them with func.vmap."
        )
    known = data if isinstance(data, int) else values_at_hand(data)
    if known is not None and not -(2**31) <= int(known) < 2**32:
        raise ValueError(
            f"data must fit in 32 bits, got {known}. Call fold_in twice: once with the upper 32 "
            "bits, and once with the lower 32 bits."
        )
    backend, operands = with_key(key, [wrapped(data) if isinstance(data, int) else data], "fold_in")
    return backend.draw(values.fold_in, (), *operands)


def uniform(key: Array, shape: int | Shape = (), *, dtype: Any = "float32") -> Array:
    """Return floats that are uniformly distributed from 0 up to, but not including, 1.

    Example:
        >>> from tensordict import random
        >>> random.uniform(random.key(0, "numpy"), (2,))
        array([0.6490314 , 0.08553237], dtype=float32)
    """
    return _floats(values.uniform, key, shape, dtype)


def normal(key: Array, shape: int | Shape = (), *, dtype: Any = "float32") -> Array:
    """Return floats from the standard normal distribution.

    The results of different backends are equal up to rounding.

    Example:
        >>> from tensordict import random
        >>> random.normal(random.key(0, "numpy"), (2,)).round(2)
        array([1.24, 0.74], dtype=float32)
    """
    return _floats(values.normal, key, shape, dtype)


def _floats(formula: Callable[..., Array], key: Array, shape: Any, dtype: Any) -> Array:
    key = arguments.to_key(key)
    backend = backend_of(key)
    dtype = arguments.to_float_dtype(dtype, backend)
    found = backend.draw(formula, (to_draw_shape(shape), dtype), key)
    return found if itemsize(dtype) > 2 else backend.astype([found], backend.dtype(dtype))[0]


def randint(
    key: Array, shape: int | Shape, low: int | Array, high: int | Array, *, dtype: Any = None
) -> Array:
    """Return integers that are uniformly distributed from `low` up to, but not including, `high`.

    An empty range raises an error. If the bounds are traced or on an accelerator, they cannot be
    checked, and an empty range returns `low`.

    Args:
        key: A random key.
        shape: The shape of the result.
        low: An integer, or an integer array that broadcasts to `shape` and may be traced.
        high: Like `low`. `high - low` can be at most `2**32`.
        dtype: An integer dtype. The default is int64, or int32 on JAX without 64-bit types.

    Example:
        >>> from tensordict import random
        >>> random.randint(random.key(0, "numpy"), (4,), 0, 10)
        array([3, 9, 3, 1])
    """
    shape, bounds = to_draw_shape(shape), [to_integers(low, "low"), to_integers(high, "high")]
    backend, (key, low, high) = with_key(key, bounds, "randint")
    dtype = arguments.to_integer_dtype(dtype, backend)
    for name, bound in (("low", low), ("high", high)):
        arguments.check_fits(() if isinstance(bound, int) else tuple(bound.shape), shape, name)
    _check_range(low, high, dtype)
    if isinstance(low, int) and isinstance(high, int):
        start = wrapped(low, 64 if itemsize(dtype) == 8 else 32)
        return backend.draw(values.randint, (shape, dtype), key, start, wrapped(high - low))
    bits, lost = 8 * itemsize(backend.default_integer()), 0
    if isinstance(low, int):
        low, lost = wrapped(low, bits), wrapped(low, bits) - low
    if isinstance(high, int):
        high, lost = wrapped(high, bits), high - wrapped(high, bits)
    return backend.draw(values.randint_between, (shape, dtype, lost), key, low, high)


def _check_range(low: Any, high: Any, dtype: str) -> None:
    """Raise if a range is empty, is wider than 2**32, or does not fit `dtype`."""
    known = [bound if isinstance(bound, int) else values_at_hand(bound) for bound in (low, high)]
    if isinstance(low, int) and isinstance(high, int):
        least, greatest, narrowest, widest = low, high - 1, high - low, high - low
    elif known[0] is None or known[1] is None:
        inside = [b - step for b, step in ((low, 0), (high, 1)) if isinstance(b, int)]
        arguments.check_holds(dtype, min([0, *inside]), max([0, *inside]))
        return
    else:
        lows, highs = [np.asarray(bound).astype(np.int64) for bound in known]
        spans = np.subtract(highs, lows)
        if not spans.size:
            return
        least, greatest = int(lows.min()), int(highs.max()) - 1
        narrowest, widest = int(spans.min()), int(spans.max())
    if narrowest < 1:
        raise ValueError(f"high must be greater than low, got low={known[0]} and high={known[1]}.")
    if widest > 2**32:
        raise ValueError(
            f"high - low can be at most 2**32, got {widest}. For a wider range, draw the upper "
            "and the lower bits separately, with two keys."
        )
    arguments.check_holds(dtype, least, greatest)


def bernoulli(key: Array, p: float | Array = 0.5, shape: int | Shape | None = None) -> Array:
    """Return booleans that are true with probability `p`.

    Args:
        key: A random key.
        p: A probability, or an array of them. It is rounded up to a multiple of `2**-24`.
        shape: The shape of the result, to which `p` must broadcast. The default is the shape of
            `p`.

    Example:
        >>> from tensordict import random
        >>> random.bernoulli(random.key(0, "numpy"), 0.5, (4,))
        array([False,  True, False, False])
    """
    p = float(p) if isinstance(p, (int, float)) else to_reals(p, "p")
    own = () if isinstance(p, float) else tuple(p.shape)
    shape = to_draw_shape(own if shape is None else shape)
    arguments.check_fits(own, shape, "p")
    if isinstance(p, float):
        is_valid = 0 <= p <= 1
    else:
        known = values_at_hand(p)
        is_valid = known is None or ((known >= 0) & (known <= 1)).all()
    if not is_valid:
        raise ValueError("p must lie between 0 and 1. For logits, apply a sigmoid first.")
    backend, operands = with_key(key, [p], "bernoulli")
    return backend.draw(values.bernoulli, (shape,), *operands)


def categorical(
    key: Array, logits: Array, shape: int | Shape | None = None, *, dtype: Any = None
) -> Array:
    """Draw class indices with the probabilities `softmax(logits)` along the last dimension.

    Backends return different results only when two classes tie within rounding, which happens about
    once in a million draws.

    Args:
        key: A random key.
        logits: Log-probabilities, which need not be normalised. A class with `-inf` is never drawn.
        shape: The shape of the result, to which `logits.shape[:-1]` must broadcast. The default is
            `logits.shape[:-1]`.
        dtype: An integer dtype. The default is int64, or int32 on JAX without 64-bit types.

    Example:
        >>> from tensordict import random
        >>> random.categorical(random.key(0, "numpy"), np.log([0.1, 0.9]), (5,))
        array([1, 1, 1, 1, 1])
    """
    logits = to_reals(logits, "logits")
    if not logits.ndim or not logits.shape[-1]:
        raise ShapeError(
            f"logits needs a last dimension with at least one class, got shape "
            f"{list(logits.shape)}."
        )
    own = tuple(logits.shape[:-1])
    shape = to_draw_shape(own if shape is None else shape)
    arguments.check_count((*shape, logits.shape[-1]), "shape followed by the number of classes")
    arguments.check_fits(own, shape, "logits, without its last dimension,")
    known = values_at_hand(logits)
    if known is not None and not (np.isfinite(known).all() or np.isfinite(known.max(-1)).all()):
        raise ValueError("Each row of logits needs a finite value, and cannot have NaN or +inf.")
    backend, (key, logits) = with_key(key, [logits], "categorical")
    dtype = arguments.to_integer_dtype(dtype, backend)
    arguments.check_holds(dtype, 0, logits.shape[-1] - 1)
    return backend.draw(values.categorical, (shape, dtype), key, logits)


def permutation(key: Array, n: int, *, dtype: Any = None) -> Array:
    """Return the integers from 0 to `n - 1` in random order.

    To shuffle a container, use `td[permutation(key, len(td))]`.

    Args:
        key: A random key.
        n: The length of the result.
        dtype: An integer dtype. The default is int64, or int32 on JAX without 64-bit types.

    Example:
        >>> from tensordict import random
        >>> random.permutation(random.key(0, "numpy"), 4)
        array([1, 3, 2, 0])
    """
    backend, (key,) = with_key(key, [], "permutation")
    count, dtype = arguments.to_count(n), arguments.to_integer_dtype(dtype, backend)
    arguments.check_holds(dtype, 0, count - 1)
    return backend.draw(rows.permutation, (count, dtype), key)


def sample(key: Array, td: _Rows, n: int, *, replace: bool = True, weights: Any = None) -> _Rows:
    """Draw `n` random rows from the first batch dimension of a container.

    Without weights, the cost does not grow with the size of the container, and every backend draws
    the same rows. With weights, rounding can decide a near tie between two rows differently.

    Args:
        key: A random key.
        td: A container, or an array.
        n: The number of rows to draw.
        replace: Whether the same row can be drawn more than once.
        weights: A vector with one weight for each row, or the name of an entry of `td` that holds
            the weights. They need not add up to 1. A row with weight 0 is never drawn.

    Example:
        >>> from tensordict import random
        >>> td = TensorDict(x=np.arange(4), p=np.array([0.0, 1.0, 0.0, 3.0]), batch_size=[4])
        >>> random.sample(random.key(0), td, 5, weights="p")["x"]
        array([3, 1, 1, 3, 1])
    """
    node = as_batch(td, "sample")
    return back_from_batch(picked_rows(node, _positions(key, node, n, replace, weights)), td)


def _positions(key: Array, td: Node, n: int, replace: bool, weights: Any) -> Array:
    length, count = td._shape[to_dim(0, td._shape)], arguments.to_count(n)
    if count > length and not (replace and length):
        fix = "Pass replace=True, or draw fewer." if length else "The container is empty."
        raise ShapeError(f"Cannot draw {count} of {length} rows. {fix}")
    if weights is not None:
        weights = _to_weights(td, weights, min(count, 1) if replace else count)
    if weights is not None and count:
        # Scale the weights before they move to the key's backend, which may lack float64.
        weights = backend_of(weights).draw(rows.relative, (), weights)
        backend, (key, weights) = with_key(key, [weights], "sample")
        choose = rows.weighted if replace else rows.weighted_distinct
        return backend.draw(choose, (count,), key, weights)
    if replace:
        return randint(key, (count,), 0, max(length, 1))
    backend, (key,) = with_key(key, [], "sample")
    return backend.draw(rows.distinct, (count, arguments.to_count(length)), key)


def _to_weights(td: Node, weights: Any, needed: int) -> Array:
    """Return the weights of the rows, of which `needed` must be positive."""
    weights = to_reals(weights if as_path(weights) is None else array_at(td, weights), "weights")
    if tuple(weights.shape) != td._shape[:1]:
        raise ShapeError(
            f"weights has shape {list(weights.shape)}, but there are {td._shape[0]} rows. "
            "Pass a vector with one weight for each row."
        )
    known = values_at_hand(weights)
    if known is not None and numel(known.shape):
        if not 0 <= known.min() <= known.max() < np.inf:
            raise ValueError("The weights must be finite and not negative.")
        if np.count_nonzero(known) < needed:
            raise ValueError(
                f"This draw needs at least {needed} rows with a positive weight, but there are "
                f"{np.count_nonzero(known)}."
            )
        if known.max() < 2.0**-64:
            return known  # NumPy must scale these, because JAX reads subnormal numbers as 0.
    return weights
