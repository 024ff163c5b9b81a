"""Choosing positions at random. The public functions are formulas for `Backend.draw`.

Users rely on a key producing the same numbers in every release, so do not change their results.
"""

from tensordict._random.values import DRAW, exponentials, uniform
from tensordict._typing import Array
from tensordict.backend._base import Backend

_MOST_IN_ONE_SORT = 1 << 20
"""Longer permutations are sorted twice.

Equal random words keep their order in a sort. Beyond this length, there are enough ties for a
statistical test to detect the bias.
"""


def permutation(backend: Backend, count: int, dtype: str, key: Array) -> Array:
    """Return the positions up to `count` in the order of random words."""
    order = backend.sort_order(backend.random_words(key, DRAW, count))
    if count > _MOST_IN_ONE_SORT:
        order = order[backend.sort_order(backend.random_words(key, DRAW + 1, count))]
    return backend.astype([order], backend.dtype(dtype))[0]


def distinct(backend: Backend, count: int, length: int, key: Array) -> Array:
    """Return `count` different positions below `length`, at a cost that depends only on `count`.

    The result equals that of a Fisher-Yates shuffle whose step `i` swaps position `i` with
    `picks[i]`. The swaps are not carried out. Each result is traced back through the earlier swaps
    instead.
    """
    if length <= max(8 * count, 1024) or not count:  # Shuffling them all costs no more.
        return permutation(backend, length, "int32", key)[:count]
    xp = backend.xp
    steps = xp.arange(count, dtype=xp.int32, device=backend.device_of(key))
    picks = steps + backend.random_below(key, DRAW, length - steps, count, xp.int32)
    order = xp.astype(backend.sort_order(picks), xp.int32)
    ordered = picks[order]

    # Step `i` moves a value away from position `i`: the one that the last step to pick that
    # position moved there, or else `i` itself. Each pass follows twice as many of those links.
    last = xp.clip(xp.searchsorted(ordered, steps, side="right") - 1, 0, None)
    moved = xp.where(ordered[last] == steps, order[last], steps)
    for _ in range((count - 1).bit_length()):
        moved = moved[moved]

    # A step finds at its pick what the previous step with that pick moved there.
    previous = xp.clip(steps - 1, 0, None)
    is_repeat = (steps > 0) & (ordered[previous] == ordered)
    return xp.where(is_repeat, moved[order[previous]], ordered)[backend.sort_order(order)]


def relative(backend: Backend, weights: Array) -> Array:
    """Return weights as float32, scaled so that the largest is 1 and no positive one vanishes."""
    xp, largest = backend.xp, backend.xp.max(weights, keepdims=True)
    # A compiler may multiply by the reciprocal, and that of a huge number is flushed to zero.
    shrink = xp.where(largest > 2.0**64, 2.0**-32, xp.ones_like(largest))
    scaled = xp.astype(weights * shrink / (largest * shrink), xp.float32)
    return xp.where((scaled < 2.0**-100) & (weights > 0), 2.0**-100, scaled)


def weighted(backend: Backend, count: int, key: Array, weights: Array) -> Array:
    """Draw positions in proportion to `weights`, the result of `relative`, using a tree of sums.

    A search in the cumulative sum would need less code. But in float32 that sum loses small
    weights, and each backend rounds it differently, so backends would choose different rows.
    """
    xp, device, depth = backend.xp, backend.device_of(key), (weights.shape[0] - 1).bit_length()
    padding = xp.zeros((1 << depth) - weights.shape[0], dtype=xp.float32, device=device)
    levels = [xp.concat([weights, padding])]
    for level in range(depth - 1, -1, -1):
        levels.insert(0, levels[0][: 1 << level] + levels[0][1 << level :])
    draws = uniform(backend, (depth, count), "float32", key)
    nodes = xp.zeros(count, dtype=backend.dtype(backend.default_integer()), device=device)
    for level in range(depth):
        takes_second = draws[level, :] * levels[level][nodes] >= levels[level + 1][nodes]
        nodes = xp.where(takes_second, nodes + (1 << level), nodes)
    # Only weights that could not be checked, such as all zeros, lead into the padding.
    return xp.clip(nodes, None, weights.shape[0] - 1)


def weighted_distinct(backend: Backend, count: int, key: Array, weights: Array) -> Array:
    """Draw different positions: those with the largest weight divided by an exponential variate."""
    speeds = weights / exponentials(backend, tuple(weights.shape), key)
    return backend.sort_order(-speeds)[:count]
