"""JAX's loops, compiler and transforms, as `tensordict.func` and `tensordict.random` use them."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import threefry2x32_p

from tensordict import is_tensor_collection
from tensordict_jax._arrays import Array, JaxArrays

Arrays = list[Array]

_TRACED = (jax.Array, jax.core.Tracer, np.ndarray, np.number, float, complex)
_MOST_COMPILATIONS = 8


def _is_same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    return type(first) is type(second) and type(first) in (int, float, str) and first == second


@jax.tree_util.register_static
class _Constant:
    """An argument or a result that compiled code depends on, such as a string or an integer.

    An object that compares by identity, such as the `self` of a method, counts as a different
    constant after one of its attributes is assigned.
    """

    __slots__ = ("_attributes", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        equals: object = type(value).__eq__
        attributes = getattr(value, "__dict__", {}) if equals is object.__eq__ else {}
        self._attributes = list(attributes.values())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Constant) or type(self.value) is not type(other.value):
            return False  # 1 and True are different constants.
        ours, theirs = self._attributes, other._attributes
        is_unchanged = len(ours) == len(theirs) and all(map(_is_same, ours, theirs))
        return is_unchanged and bool(self.value == other.value)

    def __hash__(self) -> int:
        return hash(self.value)


_WITHOUT_CONSTANTS: set[type] = set()
"""The classes of arrays and containers seen so far, which most arguments have."""


def _hidden(leaf: Any) -> Any:
    if isinstance(leaf, _TRACED) or is_tensor_collection(leaf):
        _WITHOUT_CONSTANTS.add(type(leaf))
        return leaf
    try:
        hash(leaf)
    except TypeError:
        raise TypeError(
            f"jit cannot pass a {type(leaf).__name__}, which is neither an array nor hashable. "
            "Pass arrays in a container, and settings in a dataclass with frozen=True."
        ) from None
    return _Constant(leaf)


def _is_leaf(value: Any) -> bool:
    return type(value) is _Constant or is_tensor_collection(value)


def _may_have_constants(arguments: tuple[Any, ...]) -> bool:
    """Return False if all arguments are lists of known array types, or dicts of such lists."""
    for argument in arguments:
        for leaves in argument.values() if type(argument) is dict else (argument,):
            if type(leaves) is not list or not _WITHOUT_CONSTANTS.issuperset(map(type, leaves)):
                return True
    return False


def _hide_constants(tree: Any) -> Any:
    return jax.tree.map(_hidden, tree, is_leaf=_is_leaf)


def _show_constants(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.value if type(x) is _Constant else x, tree, is_leaf=_is_leaf)


def _warn_of_changing_constants(name: str, seen: set[Any], arguments: Any) -> None:
    """Warn once if changing constants make a function compile many times."""
    leaves = jax.tree.leaves(arguments, is_leaf=_is_leaf)
    constants = tuple([leaf for leaf in leaves if type(leaf) is _Constant])
    if constants not in seen and len(seen) < _MOST_COMPILATIONS:
        seen.add(constants)
        if len(seen) == _MOST_COMPILATIONS:
            warnings.warn(
                f"jit has compiled {name} {len(seen)} times, because each new value of a Python "
                "integer or object among its arguments compiles it again. Pass values that "
                "change, such as a step count, as arrays.",
                stacklevel=1,
            )


@partial(jax.jit, static_argnums=(0, 1, 2), keep_unused=True)
def _fused(function: Any, backend: Any, constants: tuple[Any, ...], *operands: Any) -> Any:
    return function(backend, *constants, *operands)


class JaxFunc(JaxArrays):
    """The part of the JAX backend that loops, maps, compiles, differentiates and draws."""

    flattens_arguments = True

    def scan(
        self,
        step: Callable[[Arrays, Arrays], tuple[Arrays, Arrays]],
        carry: Arrays,
        xs: Arrays,
        length: int,
        reverse: bool,
    ) -> tuple[Arrays, Arrays]:
        return lax.scan(step, carry, xs, length, reverse)

    def vmap(self, function: Callable[[Arrays], Arrays], xs: Arrays, length: int) -> Arrays:
        return jax.vmap(function, axis_size=length)(xs)

    def compile(
        self, function: Callable[..., Any], donated: tuple[int, ...], options: Mapping[str, Any]
    ) -> Callable[..., Any]:
        seen: set[Any] = set()

        @wraps(function, ("__name__",), ())
        def traced(*args: Any, **kwargs: Any) -> Any:
            _warn_of_changing_constants(traced.__name__, seen, (args, kwargs))
            args, kwargs = _show_constants((args, kwargs))
            result = _hide_constants(function(*args, **kwargs))
            has_constants = _Constant in map(type, jax.tree.leaves(result, is_leaf=_is_leaf))
            # A list in place of a tuple tells `call` that the result has constants to unwrap.
            return [result] if has_constants else (result,)

        compiled = jax.jit(traced, donate_argnums=donated, **options)

        def call(*args: Any, **kwargs: Any) -> Any:
            if kwargs or _may_have_constants(args):
                args, kwargs = _hide_constants((args, kwargs))
            boxed = compiled(*args, **kwargs)
            return _show_constants(boxed[0]) if type(boxed) is list else boxed[0]

        return call

    def fused(
        self, function: Callable[..., Any], constants: tuple[Any, ...], *operands: Any
    ) -> Any:
        return _fused(function, self, constants, *operands)

    def value_and_grad(
        self, function: Callable[[Arrays], tuple[Array, Arrays]], arrays: Arrays
    ) -> tuple[Array, Arrays, Arrays]:
        (value, others), grads = jax.value_and_grad(function, has_aux=True)(arrays)
        for at, device in enumerate(map(self.device_of, arrays)):
            if device is not None and self.is_concrete(grads[at]):  # A constant is on any device.
                (grads[at],) = self.to_device([grads[at]], device, None)
        # JAX gives the conjugate of the direction of steepest ascent.
        return value, others, [x.conj() if jnp.iscomplexobj(x) else x for x in grads]

    def threefry(self, key: Array, stream: int, counters: Array) -> Array:
        # JAX's rule for vmap fails if only some words are mapped, so each depends on all.
        zeros = (key[..., :1] | counters) & 0
        words = [key[..., :1], key[..., 1:], stream, counters]
        unsigned = [(word + zeros).astype(jnp.uint32) for word in words]
        mixed = threefry2x32_p.bind(*unsigned)  # type: ignore[no-untyped-call]
        return jnp.stack(mixed, axis=-1).astype(jnp.int32)
