"""The Threefry random generator in NumPy.

Threefry needs about 120 operations for each pair of 32-bit words. Large inputs go through ufuncs,
in blocks that stay in the CPU's cache. For small inputs, the overhead of 120 ufunc calls would
dominate, so all the words are packed into one Python integer and processed together.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy import add, bitwise_or, bitwise_xor, left_shift, right_shift

from tensordict.backend import Backend
from tensordict_numpy._like import Array

_BLOCK = 1 << 15
_MOST_IN_AN_INTEGER = 128

_PARITY = Backend.threefry_parity
_GROUPS = [(group, Backend.threefry_rotations[(group - 1) % 2]) for group in range(1, 6)]
# A ufunc takes a 0-d array in half the time that it needs for a number.
_WORDS = [np.array(number, np.uint32) for number in range(32)]


def _mix_block(keys: Array, stream: int, counters: Array, out: Array) -> None:
    """Write the words for some counters into `out`. `keys` has one key, or one for each counter."""
    own = keys[0] if len(keys) == 1 else keys.T
    schedule = [own[0, ...], own[1, ...], np.asarray(own[0] ^ own[1] ^ _PARITY)]
    first, second, spare = np.empty((3, len(counters)), np.uint32)
    add(schedule[0], _WORDS[stream], first)
    add(schedule[1], counters, second)
    for group, rotations in _GROUPS:
        for bits in rotations:
            add(first, second, first)
            left_shift(second, _WORDS[bits], spare)
            right_shift(second, _WORDS[32 - bits], second)
            bitwise_or(second, spare, second)
            bitwise_xor(second, first, second)
        add(first, schedule[group % 3], first)
        add(second, np.asarray(add(schedule[(group + 1) % 3], _WORDS[group])), second)
    out[:, 0], out[:, 1] = first, second


def _side_by_side(words: Array, ones: int) -> int:
    """Pack words into one Python integer, 64 bits apart. A single word fills every slot."""
    if len(words) == 1:
        return int(words.item()) * ones
    return int.from_bytes(words.astype("<u8").tobytes(), "little")


def _mixed_in_an_integer(keys: Array, stream: int, counters: Array) -> Array:
    """Return the words for a few counters. Each has a 64-bit slot, so carries stay inside it."""
    ones = int.from_bytes((1).to_bytes(8, "little") * len(counters), "little")
    upper, lower, second = [_side_by_side(x, ones) for x in (keys[:, 0], keys[:, 1], counters)]
    schedule, mask = (upper, lower, upper ^ lower ^ _PARITY * ones), 0xFFFFFFFF * ones
    first, second = upper + stream * ones, (second + lower) & mask
    for group, rotations in _GROUPS:
        for bits in rotations:
            first += second
            second = ((second << bits | second >> 32 - bits) ^ first) & mask
        first += schedule[group % 3]
        second = (second + schedule[(group + 1) % 3] + group * ones) & mask
    packed = (first & mask | second << 32).to_bytes(8 * len(counters), "little")
    return np.frombuffer(packed, "<i4").astype(np.int32)


def threefry(key: Array, stream: int, counters: Array) -> Array:
    """See `Backend.threefry`."""
    if key.ndim > 1:
        shape = np.broadcast_shapes((*key.shape[:-1], 1), counters.shape)
        key, counters = (
            np.broadcast_to(key[..., None, :], (*shape, 2)),
            np.broadcast_to(counters, shape),
        )
    keys, flat = key.reshape(-1, 2).view(np.uint32), counters.reshape(-1).view(np.uint32)
    if len(flat) <= _MOST_IN_AN_INTEGER:
        return _mixed_in_an_integer(keys, stream, flat).reshape(*counters.shape, 2)
    words = np.empty((len(flat), 2), np.uint32)
    for start in range(0, len(flat), _BLOCK):
        block = slice(start, start + _BLOCK)
        _mix_block(keys if len(keys) == 1 else keys[block], stream, flat[block], words[block])
    return words.view(np.int32).reshape(*counters.shape, 2)


def _blocks(key: Array, stream: int, count: int) -> Iterator[tuple[slice, Array]]:
    """Yield the result of `Backend.random_words` as one or more `(slice, block)` pairs."""
    for start in range(0, max(count, 1), 2 * _BLOCK):
        stop = min(start + 2 * _BLOCK, count)
        counters = np.arange(start // 2, (stop + 1) // 2, dtype=np.int32)
        words = threefry(key, stream, counters).reshape(*key.shape[:-1], 2 * len(counters))
        yield slice(start, stop), words[..., : stop - start]


def from_words(function: Callable[[Array], Array], key: Array, stream: int, count: int) -> Array:
    """See `Backend.from_words`."""
    result = None
    for place, words in _blocks(key, stream, count):
        values = function(words)
        if len(words) == count:
            return values
        share = len(words) // len(values)
        result = np.empty(count // share, values.dtype) if result is None else result
        result[place.start // share : place.stop // share] = values
    return result


def random_below(key: Array, stream: int, spans: Array, count: int, dtype: np.dtype) -> Array:
    """See `Backend.random_below`. A lower word is made only where it can change the result."""
    lead = key.shape[:-1] and np.broadcast_shapes(key.shape[:-1], spans.shape[:-1])
    result = np.empty((*lead, count), dtype)
    for place, words in _blocks(key, stream, count):
        own = (spans if spans.shape[-1] == 1 else spans[..., place]).view(np.uint32)
        wide = (own - _WORDS[1]).astype(np.uint64) + 1
        products = words.view(np.uint32) * wide
        # The lower word adds less than one span to a product, so it seldom reaches the upper half.
        is_close = products.astype(np.uint32) > -own
        (columns,) = (is_close.any(tuple(range(len(lead)))) if lead else is_close).nonzero()
        if len(columns):
            pairs = threefry(key, stream + 1, ((place.start + columns) >> 1).astype(np.int32))
            lower = pairs.view(np.uint32)[..., np.arange(len(columns)), columns & 1]
            products[..., columns] += (
                lower * (wide if wide.shape[-1] == 1 else wide[..., columns]) >> 32
            )
        products >>= 32
        result[..., place] = products
    return result
