"""Loops, maps, compilation and gradients that are written once and run on every backend.

The functions take *trees*: arrays, containers, and tuples, lists or dicts of those. Each runs on
the backend of its arguments. Numbers and NumPy arrays follow the other arrays.
"""

from __future__ import annotations  # torch.compile cannot evaluate those of inner functions.

from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from tensordict._core.dispatch import sole_backend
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


def _check_callable(f: object, caller: str) -> None:
    if not callable(f):
        raise TypeError(f"{caller} takes a function first, got a {type(f).__name__}.")


def _named_after(f: Callable[..., Any], wrapper: Callable[_P, _R]) -> Callable[_P, _R]:
    # A compiler cannot follow `wraps`. The attributes of a callable object are not copied.
    return wrapper if compiling_backend() is not None else wraps(f, updated=())(wrapper)


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any,
    xs: Any = None,
    *,
    dim: int = 0,
    reverse: bool = False,
    length: int | None = None,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each row `x` of `xs`, and return the carry and all the `y`.

    On JAX this is `lax.scan`, which compiles `f` once for any number of steps. Elsewhere it is a
    loop. `f` may write into its carry and its row: the caller's arrays stay as they are.

    Args:
        f: The step. The carry that it returns has the keys, shapes and dtypes of the one it got.
        carry: The first carry. A Python number in it takes the dtype that `f` gives it.
        xs: A tree whose arrays and containers have the same size along `dim`.
        dim: The dimension of an array, or the batch dimension of a container, to run along. Each
            `y` gets it at the same position, or last if it has too few dimensions.
        reverse: Start at the last row. Each `y` still goes to the row of its `x`.
        length: The number of steps. It is needed if `xs` is None.

    Example:
        >>> from tensordict import func
        >>> def add(total, x):
        ...     return total + x, total
        >>> func.scan(add, 0.0, np.array([1.0, 2.0, 3.0]))
        (array(6.), array([0., 1., 3.]))
    """
    _check_callable(f, "scan")
    return scanning.scan(f, carry, xs, dim, bool(reverse), length)


def vmap(f: Callable[..., Any], in_dims: Any = 0, out_dims: Any = 0) -> Callable[..., Any]:
    """Return a function that applies `f` to each row of its arguments, and stacks the results.

    On torch and JAX this is their own `vmap`. Elsewhere it is a loop. `f` must not write into its
    arguments' arrays. Keyword arguments are passed whole.

    Args:
        f: A function of trees.
        in_dims: The dimension to map, or None to pass a value whole: one for all arguments, or a
            tuple with one for each. For a container it is a batch dimension, and a negative one
            counts from the end of the batch size.
        out_dims: Where the results get the mapped dimension: one for all, or one for each.

    Example:
        >>> from tensordict import func
        >>> td = TensorDict(x=np.array([[1, 2], [3, 4]]), batch_size=[2])
        >>> func.vmap(lambda row, w: row["x"] @ w, in_dims=(0, None))(td, np.array([10, 1]))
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
        # Any other name may be that of a backend which only some users install.
        if name not in ADAPTERS and name not in available_backends():
            from difflib import get_close_matches

            for meant in get_close_matches(name.lower(), ADAPTERS, n=1, cutoff=0.75):
                raise ValueError(f"options has no backend {name!r}. Did you mean {meant!r}?")


def jit(
    f: Callable[_P, _R],
    *,
    donate_argnums: int | Sequence[int] = (),
    options: Mapping[str, Mapping[str, Any]] | None = None,
) -> Callable[_P, _R]:
    """Return a function that compiles `f` for the backend of the arguments that it is called with.

    That is `jax.jit` on JAX and `torch.compile` on torch. On a backend without a compiler, `f` is
    called as it is. Python integers, booleans, strings and other objects are constants, so they
    can be sizes or conditions, and a new value compiles again. On JAX, `f` gets copies of its
    arguments: return what it changes.

    Args:
        f: Any function.
        donate_argnums: The positions of arguments that the caller does not use again. JAX then
            reuses their memory, so that writing into a large buffer does not copy it.
        options: Keywords for the compilers, by the name of the backend:
            `{"torch": {"fullgraph": True}}`.

    Example:
        >>> from tensordict import func
        >>> func.jit(lambda td, n: td[:n] * 2)(TensorDict(x=np.arange(3), batch_size=[3]), 2)["x"]
        array([0, 2])
    """
    _check_callable(f, "jit")
    if compiling_backend() is not None:
        return f
    donated, settings = to_ints(donate_argnums, "donate_argnums"), dict(options or {})
    _check_options(settings)
    if min(donated, default=0) < 0:
        raise ValueError(f"donate_argnums counts from 0, got {donate_argnums}.")
    needed = max(donated, default=-1) + 1
    compiled: dict[Backend, Callable[..., Any]] = {}

    def call(*args: Any, **kwargs: Any) -> _R:
        if compiling_backend() is not None:  # It becomes a part of the caller.
            return f(*args, **kwargs)
        if len(args) < needed:
            raise TypeError(
                f"donate_argnums={donated} needs {needed} arguments by position, got {len(args)}."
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
    """Return a function that gives the value of `f`, and its gradient for the first argument.

    The gradient is a tree like that argument, whose arrays must be floating-point or complex.
    A backend without automatic differentiation, such as NumPy, raises `BackendError`.

    Args:
        f: A function that returns a real array of shape `()`.
        has_aux: `f` returns `(value, aux)`, where `aux` is any tree, and the result is
            `((value, aux), gradient)`.
    """
    _check_callable(f, "value_and_grad")

    def with_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        value, aux, gradient = gradients.value_and_grad(f, has_aux, args, kwargs)
        return (value, aux) if has_aux else value, gradient

    return _named_after(f, with_gradient)


def grad(f: Callable[_P, Any], has_aux: bool = False) -> Callable[_P, Any]:
    """Like `value_and_grad`, but give only the gradient, or with `has_aux` `(gradient, aux)`."""
    _check_callable(f, "grad")

    def gradient_of(*args: Any, **kwargs: Any) -> Any:
        _, aux, gradient = gradients.value_and_grad(f, has_aux, args, kwargs)
        return (gradient, aux) if has_aux else gradient

    return _named_after(f, gradient_of)
