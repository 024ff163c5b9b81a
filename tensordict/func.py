"""Loops, maps, compilation and gradients that you write once and run on every backend.

Arguments and results are *trees*: arrays, numbers, containers, None, strings, and tuples, lists or
dicts of those. Each function uses the backend of its arguments. Numbers and NumPy arrays are
converted to the backend of the other arrays.
"""

from __future__ import annotations  # torch.compile cannot evaluate inner functions' annotations.

from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar, overload

from tensordict._core.dispatch import sole_backend
from tensordict._core.node import Node
from tensordict._func import gradients, mapping, scanning
from tensordict._func.flat_calls import compile_flat
from tensordict._func.leaves import Home
from tensordict._func.trees import sample_arrays
from tensordict._plan.dims import to_ints
from tensordict.backend._base import Backend
from tensordict.backend._builtin import ADAPTERS
from tensordict.backend._registry import available_backends, compiling_backend

__all__ = ["grad", "jit", "scan", "value_and_grad", "vmap"]

_P = ParamSpec("_P")
_R = TypeVar("_R")
# Only a container is sure to keep its type. A number, for example, comes back as an array.
_Container = TypeVar("_Container", bound=Node)


def _check_callable(f: object, caller: str) -> None:
    if not callable(f):
        raise TypeError(
            f"The first argument of {caller} must be a function, got {type(f).__name__}."
        )


def _named_after(f: Callable[..., Any], wrapper: Callable[_P, _R]) -> Callable[_P, _R]:
    # A compiler cannot trace `wraps`. `updated=()` avoids copying a callable object's attributes.
    return wrapper if compiling_backend() is not None else wraps(f, updated=())(wrapper)


@overload
def scan(
    f: Callable[[_Container, Any], tuple[_Container, Any]],
    carry: _Container,
    xs: Any = None,
    *,
    dim: int = 0,
    reverse: bool = False,
    length: int | None = None,
) -> tuple[_Container, Any]: ...
@overload
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any,
    xs: Any = None,
    *,
    dim: int = 0,
    reverse: bool = False,
    length: int | None = None,
) -> tuple[Any, Any]: ...
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any,
    xs: Any = None,
    *,
    dim: int = 0,
    reverse: bool = False,
    length: int | None = None,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each row `x` of `xs`.

    On JAX this is `lax.scan`, which compiles `f` once for any number of steps. On other backends it
    is a Python loop. `f` may write into its carry and its row without changing the arrays that you
    passed.

    Args:
        f: The step function. It must return a carry with the same keys, shapes and dtypes as the
            carry that it received.
        carry: The initial state. A Python number in it becomes an array, with the dtype that `f`
            returns for it.
        xs: A tree whose arrays and containers all have the same size along `dim`, or None.
        dim: The dimension to loop over. For a container, it is a batch dimension. The `y` are
            stacked along the same dimension, or along their last one if they have too few
            dimensions.
        reverse: Whether to start at the last row. Each `y` still has the position of its `x`.
        length: The number of steps. It is required if `xs` is None.

    Returns:
        The last carry, and all the `y` stacked.

    Example:
        >>> from tensordict import func
        >>> def add(total, x):
        ...     return total + x, total
        >>> func.scan(add, 0.0, np.array([1.0, 2.0, 3.0]))
        (array(6.), array([0., 1., 3.]))
    """
    _check_callable(f, "scan")
    return scanning.scan(f, carry, xs, dim, bool(reverse), length)


@overload
def vmap(
    f: Callable[..., _Container], in_dims: Any = 0, out_dims: Any = 0
) -> Callable[..., _Container]: ...
@overload
def vmap(f: Callable[..., Any], in_dims: Any = 0, out_dims: Any = 0) -> Callable[..., Any]: ...
def vmap(f: Callable[..., Any], in_dims: Any = 0, out_dims: Any = 0) -> Callable[..., Any]:
    """Return a function that applies `f` to each row of its arguments, and stacks the results.

    On torch and JAX this uses the framework's own `vmap`. On other backends it is a Python loop.
    `f` must not write into the arrays of its arguments. Keyword arguments are not mapped.

    Args:
        f: A function that takes and returns trees.
        in_dims: The dimension to map, or None for an argument that is not mapped. Pass one value
            for all arguments, or a tuple with one for each. For a container it is a batch
            dimension, and a negative value counts from the end of the batch size.
        out_dims: The position of the mapped dimension in the results. Pass one value for all
            results, or a tuple with one for each.

    Example:
        >>> from tensordict import func
        >>> td = TensorDict(x=np.array([[1, 2], [3, 4]]), batch_size=[2])
        >>> weighted_sum = func.vmap(lambda row, weights: row["x"] @ weights, in_dims=(0, None))
        >>> weighted_sum(td, np.array([10, 1]))
        array([12, 34])
    """
    _check_callable(f, "vmap")
    mapping.check_dims(in_dims, "in_dims", may_skip=True)
    mapping.check_dims(out_dims, "out_dims", may_skip=False)

    def mapped(*args: Any, **kwargs: Any) -> Any:
        return mapping.vmap(f, in_dims, out_dims, args, kwargs)

    return _named_after(f, mapped)


def _check_options(options: dict[str, Any]) -> None:
    for name, keywords in options.items():
        if not isinstance(keywords, Mapping):
            raise TypeError(
                f"options[{name!r}] must be a dict of keywords for that backend's compiler, as in "
                f"{{'torch': {{'fullgraph': True}}}}. Got {keywords!r}."
            )
        # Only a likely typo raises: an unknown name may be a backend that only some users install.
        if name not in ADAPTERS and name not in available_backends():
            from difflib import get_close_matches

            similar = get_close_matches(name.lower(), ADAPTERS, n=1, cutoff=0.75)
            if similar:
                raise ValueError(
                    f"options names the unknown backend {name!r}. Did you mean {similar[0]!r}?"
                )


def jit(
    f: Callable[_P, _R],
    *,
    donate_argnums: int | Sequence[int] = (),
    options: Mapping[str, Mapping[str, Any]] | None = None,
) -> Callable[_P, _R]:
    """Return a function that compiles `f` for the backend of the arguments that it is called with.

    This uses `jax.jit` on JAX and `torch.compile` on torch. On a backend without a compiler, it
    calls `f` directly.

    Arguments that are Python integers, booleans, strings or other objects are compile-time
    constants. You can use them as sizes and in conditions, but each new value compiles `f` again.
    On JAX, the caller does not see writes into an argument, so `f` must return everything that it
    changes.

    Args:
        f: The function to compile.
        donate_argnums: The positions of arguments that you do not use after the call. JAX then
            reuses their memory, so that a write into a large buffer does not copy it.
        options: Keyword arguments for each backend's compiler, as in `{"torch": {"fullgraph":
            True}}`.

    Example:
        >>> from tensordict import func
        >>> @func.jit
        ... def double_first(td, count):
        ...     return td[:count] * 2
        >>> double_first(TensorDict(x=np.arange(3), batch_size=[3]), 2)["x"]
        array([0, 2])
    """
    _check_callable(f, "jit")
    if compiling_backend() is not None:
        return f
    donated, settings = to_ints(donate_argnums, "donate_argnums"), dict(options or {})
    _check_options(settings)
    if min(donated, default=0) < 0:
        raise ValueError(f"donate_argnums cannot be negative, got {donate_argnums}.")
    needed = max(donated, default=-1) + 1
    compiled: dict[Backend, Callable[..., Any]] = {}

    def call(*args: Any, **kwargs: Any) -> _R:
        if compiling_backend() is not None:  # `f` is compiled as a part of its caller.
            return f(*args, **kwargs)
        if len(args) < needed:
            raise TypeError(
                f"donate_argnums={donated} needs {needed} positional arguments, got {len(args)}."
            )
        arrays = sample_arrays((*args, *kwargs.values()), [])
        backend = sole_backend(arrays)
        if backend is None:
            if not arrays:
                return f(*args, **kwargs)
            home = Home(arrays, "jit")
            backend, (args, kwargs) = home.backend, home.followed((args, kwargs))
        if backend not in compiled:
            make = partial(compile_flat, backend) if backend.flattens_arguments else backend.compile
            compiled[backend] = make(f, donated, settings.get(backend.name, {}))
        return compiled[backend](*args, **kwargs)  # type: ignore[no-any-return]

    return _named_after(f, call)


def value_and_grad(f: Callable[_P, Any], has_aux: bool = False) -> Callable[_P, tuple[Any, Any]]:
    """Return a function that computes `(value, gradient)` of `f`.

    The gradient is taken with respect to the first argument, and has the same structure. The arrays
    in that argument must be floating-point or complex. On a backend without automatic
    differentiation, such as NumPy, the returned function raises `BackendError`.

    Args:
        f: A function that returns a real array of shape `()`.
        has_aux: Whether `f` returns a pair `(value, aux)`, where `aux` is any tree. The result is
            then `((value, aux), gradient)`.

    Example:
        >>> from tensordict import func
        >>> params = TensorDict(w=3.0, backend="jax")
        >>> value, grads = func.value_and_grad(lambda params: params["w"] ** 2)(params)
        >>> print(value, grads["w"])
        9.0 6.0
    """
    _check_callable(f, "value_and_grad")

    def with_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        value, aux, gradient = gradients.value_and_grad(f, has_aux, args, kwargs)
        if has_aux:
            return (value, aux), gradient
        return value, gradient

    return _named_after(f, with_gradient)


def grad(f: Callable[_P, Any], has_aux: bool = False) -> Callable[_P, Any]:
    """Return a function that computes the gradient of `f` with respect to its first argument.

    The gradient has the same structure as that argument, whose arrays must be floating-point or
    complex. On a backend without automatic differentiation, such as NumPy, the returned function
    raises `BackendError`.

    Args:
        f: A function that returns a real array of shape `()`.
        has_aux: Whether `f` returns a pair `(value, aux)`, where `aux` is any tree. The result is
            then `(gradient, aux)`.

    Example:
        >>> from tensordict import func
        >>> params = TensorDict(w=3.0, backend="jax")
        >>> grads = func.grad(lambda params: params["w"] ** 2)(params)
        >>> print(grads["w"])
        6.0
    """
    _check_callable(f, "grad")

    def gradient_of(*args: Any, **kwargs: Any) -> Any:
        _, aux, gradient = gradients.value_and_grad(f, has_aux, args, kwargs)
        return (gradient, aux) if has_aux else gradient

    return _named_after(f, gradient_of)
