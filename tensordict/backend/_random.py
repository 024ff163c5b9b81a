"""The part of a backend that makes random bits.

The generator is Threefry-2x32 with 20 rounds, from "Parallel Random Numbers: As Easy as 1, 2, 3"
(Salmon, Moraes, Dror and Shaw, 2011). A *word* is 32 bits. Words are held as int32, because torch
cannot add unsigned integers and JAX has no 64-bit ones by default. Their sums and products wrap.
"""

from collections.abc import Callable
from typing import Any

from tensordict._typing import Array
from tensordict.backend._transforms import TransformSupport

_SIGN_BIT = -(2**31)


def _shifted_down(words: Array, bits: int) -> Array:
    """Shift right, with zeros coming in."""
    return (words >> bits) & ((1 << (32 - bits)) - 1)


def _upper_product(first: Array, second: Array) -> Array:
    """Return the upper word of the 64-bit product of two unsigned words."""
    first_low, first_high = first & 0xFFFF, _shifted_down(first, 16)
    second_low, second_high = second & 0xFFFF, _shifted_down(second, 16)
    inner = first_high * second_low + _shifted_down(first_low * second_low, 16)
    outer = first_low * second_high + (inner & 0xFFFF)
    return first_high * second_high + _shifted_down(inner, 16) + _shifted_down(outer, 16)


class RandomSupport(TransformSupport):
    """The methods that `tensordict.random` calls. See `Backend`.

    An override must produce exactly the same bits as the default.
    """

    threefry_parity = 0x1BD11BDA
    """The constant that Threefry combines with the two words of a key to make a third."""

    threefry_rotations = ((13, 15, 26, 6), (17, 29, 16, 24))
    """The rotation amounts of Threefry. Groups of four rounds alternate between the two tuples."""

    def draw(
        self, function: Callable[..., Array], constants: tuple[Any, ...], *operands: Any
    ) -> Array:
        """Like `fused`, for a formula of `tensordict.random`. No gradient flows through it."""
        return self.fused(function, constants, *operands)

    def threefry(self, key: Array, stream: int, counters: Array) -> Array:
        """Apply Threefry-2x32 with `key` to the pair `(stream, counter)`, for each counter.

        A *word* is 32 bits, stored as int32. `key` and `counters` may have extra leading dimensions
        that broadcast together, and the result then has those too.

        Args:
            key: Two words.
            stream: A small integer that separates different uses of one key.
            counters: A vector of words.

        Returns:
            Two words for each counter, in a new last dimension.
        """
        keys = [key[..., :1], key[..., 1:]]
        keys.append(keys[0] ^ keys[1] ^ self.threefry_parity)
        first, second = keys[0] + stream, keys[1] + counters
        for group in range(1, 6):
            for bits in self.threefry_rotations[(group - 1) % 2]:
                first = first + second
                second = ((second << bits) | _shifted_down(second, 32 - bits)) ^ first
            first = first + keys[group % 3]
            second = second + (keys[(group + 1) % 3] + group)
        return self.xp.stack([first, second], axis=-1)

    def random_words(self, key: Array, stream: int, count: int) -> Array:
        """Return the first `count` words that `threefry` produces for the counters 0, 1, 2, ..."""
        xp, pairs = self.xp, (count + 1) // 2
        counters = xp.arange(pairs, dtype=xp.int32, device=self.device_of(key))
        words = self.threefry(key, stream, counters)
        return self.reshape([words], words.ndim, (*key.shape[:-1], 2 * pairs))[0][..., :count]

    def from_words(
        self, function: Callable[[Array], Array], key: Array, stream: int, count: int
    ) -> Array:
        """Return `function(random_words(key, stream, count))`, for a single key.

        `function` returns one value for each word, or one for each two words. Each value depends
        only on its own group of four words, so an override may call `function` on one block at a
        time.
        """
        return function(self.random_words(key, stream, count))

    def random_below(self, key: Array, stream: int, spans: Array, count: int, dtype: Any) -> Array:
        """Return `count` random integers, each from 0 up to but not including its span.

        Each result is its span times a random 64-bit fraction, rounded down. The upper word of the
        fraction comes from `stream`, and the lower word from `stream + 1`. With only one word, some
        results would be up to twice as likely as others.

        `key` and `spans` may have extra leading dimensions that broadcast together.

        Args:
            key: Two words.
            stream: The same as for `threefry`.
            spans: A vector of `count` words, or of one word for all results. The words are read as
                unsigned, and 0 means 2**32.
            count: The length of the result.
            dtype: int64, or int32 to get the unsigned results as words.
        """
        xp = self.xp
        upper = self.random_words(key, stream, count)
        lower = self.random_words(key, stream + 1, count)
        remainder = upper * spans
        total = remainder + _upper_product(lower, spans)
        has_carry = (total ^ _SIGN_BIT) < (remainder ^ _SIGN_BIT)
        found = _upper_product(upper, spans) + xp.astype(has_carry, xp.int32)
        found = xp.where(spans == 0, upper, found)
        return found if dtype == xp.int32 else xp.astype(found, dtype) & 0xFFFFFFFF
