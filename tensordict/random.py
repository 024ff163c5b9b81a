"""Random numbers that are the same on every backend, and have no hidden state.

Every function takes a *key*, an int32 array of shape `(2,)`, and gives the same result whenever
it gets that key. Use a key once, and `split` it for more. Results lie on the key's backend and
device, except that a NumPy key follows the other arrays.

Arguments that are arrays are checked where they lie on the CPU, and not when they are traced or
on an accelerator.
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
from tensordict._typing import Array, Shape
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


def key(seed: int | Array, backend: str | None = None, device: Any = None) -> Array:
    """Return the key for a seed.

    Args:
        seed: An integer that fits 64 bits, or an integer array of shape `()`, which may be traced.
        backend: By default, that of an array `seed`, or else the one that numbers take in
            `TensorDict(device=device)`.
        device: A device object or its name.

    Example:
        >>> from tensordict import random
        >>> first, second = random.split(random.key(0, "numpy"))
        >>> random.uniform(first, (2,))
        array([0.9379456, 0.944747 ], dtype=float32)
    """
    seed, place = to_integers(seed, "seed"), to_device(device)
    if isinstance(seed, int):
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"A seed must fit 64 bits, got {seed}. Use seed % 2**64.")
        home = TensorDict(device=device, backend=backend)._home()
        native = None if place is None else place.on(home)
        with home.on_device(native):
            words = [wrapped(seed >> 32), wrapped(seed)]
            return home.xp.asarray(words, dtype=home.xp.int32, device=native)
    if seed.ndim:
        raise ShapeError(
            f"A seed has shape [], got {list(seed.shape)}. Map over several with func.vmap."
        )
    own = backend_of(seed)
    home = own if backend is None else get_backend(backend)
    home = home if place is None or backend is not None else place.host_for(home)
    made = own.fused(values.key_of, (), seed)
    return convert(made, home, None if place is None else place.on(home))


def split(key: Array, n: int | Shape = 2) -> Array:
    """Return `n` new keys, as an array of shape `(n, 2)`. `n` can be a shape too."""
    backend, (key,) = with_key(key, [], "split")
    return backend.draw(values.split, (to_draw_shape(n, "n"),), key)


def fold_in(key: Array, data: int | Array) -> Array:
    """Return a new key for a number, such as a step count, that fits 32 bits and may be traced."""
    data = to_integers(data, "data")
    if not isinstance(data, int) and data.ndim:
        raise ShapeError(
            f"data has shape {list(data.shape)}. Pass one number, or map with func.vmap."
        )
    known = data if isinstance(data, int) else values_at_hand(data)
    if known is not None and not -(2**31) <= int(known) < 2**32:
        raise ValueError(f"data must fit 32 bits, got {known}. Fold in its halves in turn.")
    backend, operands = with_key(key, [wrapped(data) if isinstance(data, int) else data], "fold_in")
    return backend.draw(values.fold_in, (), *operands)


def uniform(key: Array, shape: int | Shape = (), *, dtype: Any = "float32") -> Array:
    """Return values that are uniform from 0 up to, but not including, 1."""
    return _floats(values.uniform, key, shape, dtype)


def normal(key: Array, shape: int | Shape = (), *, dtype: Any = "float32") -> Array:
    """Return values of the standard normal distribution. Backends agree on them to rounding."""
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
    """Return integers that are uniform from `low` up to, but not including, `high`.

    Args:
        key: A key.
        shape: The shape of the result.
        low: An integer, or an integer array that broadcasts to `shape` and may be traced.
        high: Like `low`, and at most `2**32` more. An empty range raises an error, or gives `low`
            if it cannot be checked.
        dtype: By default, the one that the backend indexes with: int64, or int32 on JAX.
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
    """Raise for bounds that give no value, or one that is out of reach."""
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
            f"high can be at most 2**32 more than low, and is {widest} more. "
            "Draw the upper and the lower bits with two keys."
        )
    arguments.check_holds(dtype, least, greatest)


def bernoulli(key: Array, p: float | Array = 0.5, shape: int | Shape | None = None) -> Array:
    """Return booleans that are true with probability `p`. The default shape is that of `p`.

    `p` counts in steps of `2**-24`, rounded up.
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
    """Return classes, each drawn with the probabilities `softmax(logits)` of the last dimension.

    Backends differ only where rounding decides between two classes, about once in a million draws.

    Args:
        key: A key.
        logits: Logarithms of probabilities, up to a constant. `-inf` rules a class out.
        shape: The shape of the result, which ends with the default, `logits.shape[:-1]`.
        dtype: As for `randint`.
    """
    logits = to_reals(logits, "logits")
    if not logits.ndim or not logits.shape[-1]:
        raise ShapeError(
            f"logits has shape {list(logits.shape)}. Give it a last dimension of classes."
        )
    own = tuple(logits.shape[:-1])
    shape = to_draw_shape(own if shape is None else shape)
    arguments.check_count((*shape, logits.shape[-1]), "the shape with the classes")
    arguments.check_fits(own, shape, "logits, without its classes,")
    known = values_at_hand(logits)
    if known is not None and not (np.isfinite(known).all() or np.isfinite(known.max(-1)).all()):
        raise ValueError("Each row of logits needs a finite value, and cannot have NaN or +inf.")
    backend, (key, logits) = with_key(key, [logits], "categorical")
    dtype = arguments.to_integer_dtype(dtype, backend)
    arguments.check_holds(dtype, 0, logits.shape[-1] - 1)
    return backend.draw(values.categorical, (shape, dtype), key, logits)


def permutation(key: Array, n: int, *, dtype: Any = None) -> Array:
    """Return the integers from 0 up to `n` in random order. `dtype` is as for `randint`.

    `td[permutation(key, len(td))]` shuffles a container.
    """
    backend, (key,) = with_key(key, [], "permutation")
    count, dtype = arguments.to_count(n), arguments.to_integer_dtype(dtype, backend)
    arguments.check_holds(dtype, 0, count - 1)
    return backend.draw(rows.permutation, (count, dtype), key)


def sample(key: Array, td: _Rows, n: int, *, replace: bool = True, weights: Any = None) -> _Rows:
    """Return `n` rows drawn from the first batch dimension of a container.

    Without weights, the cost does not grow with the size of the container.

    Args:
        key: A key.
        td: A container, or an array.
        n: How many rows to draw.
        replace: Whether a row can be drawn again.
        weights: A vector with a weight for each row, or the key of such an entry. They need not
            add up to 1, and a row of weight 0 is never drawn. With weights, backends differ only
            where rounding decides between two rows.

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
        # Before they go to the key's backend, which may lack float64.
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
            f"weights has shape {list(weights.shape)}. Give one for each of {td._shape[0]} rows."
        )
    known = values_at_hand(weights)
    if known is not None and numel(known.shape):
        if not 0 <= known.min() <= known.max() < np.inf:
            raise ValueError("The weights must be finite, and none of them negative.")
        if np.count_nonzero(known) < needed:
            raise ValueError(
                f"This draw needs at least {needed} rows with a positive weight, and there are "
                f"{np.count_nonzero(known)}."
            )
    return weights
