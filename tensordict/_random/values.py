"""Formulas for `Backend.draw` that turn Threefry's 32-bit words into keys and numbers.

Users rely on a key producing the same numbers in every release, so do not change their results.
"""

import math
from typing import Any

from tensordict._plan.dims import numel
from tensordict._typing import Array, Shape
from tensordict.backend._base import Backend
from tensordict.backend._dtypes import EXACT_BITS, itemsize

# The first word of Threefry's counter. Each use of a key has its own, so that no new key repeats
# another, or a drawn number. Integers and permutations also use the stream after `DRAW`.
SPLIT, FOLD, DRAW = range(3)


def _shaped(backend: Backend, array: Array, shape: Shape) -> Array:
    return backend.reshape([array], array.ndim, shape)[0]


def key_of(backend: Backend, seed: Array) -> Array:
    """Return the key for an integer array: its value as 64 bits, the upper word first."""
    xp, dtype = backend.xp, backend.dtype_name(seed.dtype) or ""
    lower = xp.astype(seed, xp.int32)
    if itemsize(dtype) == 8:
        upper = xp.astype(xp.astype(seed, xp.int64) >> 32, xp.int32)
    else:
        upper = xp.zeros_like(lower) if dtype.startswith("u") else lower >> 31
    return xp.stack([upper, lower])


def split(backend: Backend, shape: Shape, key: Array) -> Array:
    """Return new keys."""
    return _shaped(backend, backend.random_words(key, SPLIT, 2 * numel(shape)), (*shape, 2))


def fold_in(backend: Backend, key: Array, data: Array | int) -> Array:
    """Return a new key that depends on the 32-bit integer `data`."""
    counters = _shaped(backend, _as_array(backend, data, backend.xp.int32, key), (1,))
    return backend.threefry(key, FOLD, counters)[0, :]


def _as_array(backend: Backend, value: Any, dtype: Any, key: Array) -> Array:
    if isinstance(value, (int, float)):
        return backend.xp.full((), value, dtype=dtype, device=backend.device_of(key))
    return backend.astype([value], dtype)[0]


def _fractions(backend: Backend, dtype: str, words: Array) -> Array:
    """Return uniform values from 0 up to 1, with as many bits as `dtype` holds."""
    xp, bits = backend.xp, EXACT_BITS[dtype]
    if dtype == "float64":
        found = xp.astype(words[::2] & ((1 << (bits - 24)) - 1), xp.float64) * 2.0**24
        found += xp.astype(words[1::2] & 0xFFFFFF, xp.float64)
    else:
        found = xp.astype(words & ((1 << bits) - 1), xp.float32)
    found *= 2.0**-bits
    return found


def _words_for(dtype: str, count: int) -> int:
    return 2 * count if dtype == "float64" else count


def uniform(backend: Backend, shape: Shape, dtype: str, key: Array) -> Array:
    """Return uniform values. For a 16-bit dtype they are float32, and the caller casts them."""
    count = _words_for(dtype, numel(shape))
    found = backend.from_words(lambda words: _fractions(backend, dtype, words), key, DRAW, count)
    return _shaped(backend, found, shape)


def normal(backend: Backend, shape: Shape, dtype: str, key: Array) -> Array:
    """Return float32 or float64 normal values, by Box-Muller: the standard has no inverse erf."""
    xp, count = backend.xp, numel(shape)
    wide = "float64" if dtype == "float64" else "float32"

    def box_muller(words: Array) -> Array:
        fractions = _fractions(backend, wide, words)
        pairs = _shaped(backend, fractions, (fractions.shape[0] // 2, 2))
        radius, angle = xp.sqrt(xp.log(1.0 - pairs[:, 0]) * -2.0), pairs[:, 1] * (2 * math.pi)
        return _shaped(
            backend,
            xp.stack([radius * xp.cos(angle), radius * xp.sin(angle)], axis=1),
            tuple(fractions.shape),
        )

    found = backend.from_words(box_muller, key, DRAW, _words_for(wide, count + count % 2))
    return _shaped(backend, found[:count], shape)


def randint(backend: Backend, shape: Shape, dtype: str, key: Array, low: Any, span: Any) -> Array:
    """Return `low` plus a random integer below `span`.

    Both broadcast to `shape`, and may have wrapped around into a signed dtype.
    """
    xp, count = backend.xp, numel(shape)
    wide = xp.int64 if itemsize(dtype) == 8 else xp.int32
    spans = _as_array(backend, span, xp.int32, key)
    spans = _shaped(backend, xp.broadcast_to(spans, shape), (count,)) if spans.ndim else spans[None]
    found = backend.random_below(key, DRAW, spans, count, wide)
    if isinstance(low, int):
        found += low
    else:
        low = xp.astype(low, wide)
        if low.ndim:
            low = _shaped(backend, xp.broadcast_to(low, shape), (count,))
        found = found + low
    return backend.astype([_shaped(backend, found, shape)], backend.dtype(dtype))[0]


def randint_between(
    backend: Backend, shape: Shape, dtype: str, lost: int, key: Array, low: Any, high: Any
) -> Array:
    """Like `randint`, when at least one bound is an array. An empty range returns its `low`.

    A bound that is a Python integer has been wrapped into the backend's default integer dtype.
    `lost` is the amount by which that reduced `high - low`.
    """
    xp, wide = backend.xp, backend.dtype(backend.default_integer())
    first = _as_array(backend, low, wide, key)
    span = xp.subtract(_as_array(backend, high, wide, key), first)
    has_values = span > 0
    if wide == xp.int32:  # A wide span wraps to negative in int32, so check its sign in floats.
        ends = [_as_array(backend, bound, xp.float32, key) for bound in (low, high)]
        rough = ends[1] - ends[0] + float(lost)
        has_values = xp.where(xp.abs(rough) > 2.0**16, rough > 0, has_values)
    return randint(backend, shape, dtype, key, first, xp.where(has_values, span, 1))


def bernoulli(backend: Backend, shape: Shape, key: Array, p: Any) -> Array:
    """Return booleans."""
    # With one more dimension, because NumPy would give a scalar for shape ().
    found = uniform(backend, (1, *shape), "float32", key)
    limit = p if isinstance(p, float) else backend.astype([p], backend.xp.float32)[0]
    return (found < limit)[0, ...]


def exponentials(backend: Backend, shape: Shape, key: Array) -> Array:
    """Return values of the standard exponential distribution, none of which is 0."""
    xp = backend.xp

    def negative_logs(words: Array) -> Array:
        return -xp.log(_fractions(backend, "float32", words | 1))

    return _shaped(backend, backend.from_words(negative_logs, key, DRAW, numel(shape)), shape)


def categorical(backend: Backend, shape: Shape, dtype: str, key: Array, logits: Array) -> Array:
    """Return the class whose logit is the largest once Gumbel noise is added."""
    xp = backend.xp
    # Large logits would leave no digits for the noise.
    (logits,) = backend.astype([logits - xp.max(logits, axis=-1, keepdims=True)], xp.float32)
    scores = logits - xp.log(exponentials(backend, (1, *shape, logits.shape[-1]), key))
    return backend.astype([xp.argmax(scores, axis=-1)[0, ...]], backend.dtype(dtype))[0]
